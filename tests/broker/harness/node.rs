use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, wait_until};

pub fn ringroad() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ringroad"))
}

/// A node with a scratch folder of its own, which is also its working folder. It keeps its address
/// across restarts, and is killed when dropped.
pub struct Node {
    child: Option<Child>,
    /// `host:port`.
    pub address: String,
    /// `key=value` overrides for the next start.
    pub settings: Vec<String>,
    /// What it printed when it was last ready.
    pub banner: String,
    scratch: TempDir,
}

impl Node {
    /// Two cores unless `settings` says otherwise, so that requests cross between them.
    pub fn start(settings: &[&str]) -> Self {
        let mut node = Self::stopped(settings);
        node.boot();
        node
    }

    pub fn stopped(settings: &[&str]) -> Self {
        // A loopback address of its own, so that nobody takes its port during a restart.
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
        let settings = ["ringroad.cores=2"].iter().chain(settings).map(|s| s.to_string()).collect();
        Self {
            child: None,
            address: format!("127.{a}.{b}.{c}:0"),
            settings,
            banner: String::new(),
            scratch: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        }
    }

    pub fn boot(&mut self) {
        if let Err(log) = self.try_boot() {
            panic!("the node did not start:\n{log}");
        }
    }

    /// On a refusal, returns the node's log.
    pub fn try_boot(&mut self) -> Result<(), String> {
        self.try_boot_with(ringroad())
    }

    /// `command` is `ringroad`, or something that ends by running it in the same process.
    pub fn try_boot_with(&mut self, mut command: Command) -> Result<(), String> {
        assert!(self.child.is_none());
        let listener = format!("listeners=PLAINTEXT://{}", self.address);
        command.arg("serve").current_dir(self.scratch());
        for setting in [&listener].into_iter().chain(&self.settings) {
            command.args(["--override", setting]);
        }
        let log = File::create(self.scratch().join("stderr")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        self.banner = lines.take(5).map(|line| line.unwrap() + "\n").collect();
        let Some((_, rest)) = self.banner.split_once("PLAINTEXT://") else {
            assert_eq!(child.wait().unwrap().code(), Some(1), "{}", self.log());
            return Err(self.log());
        };
        self.address = rest.split([',', '\n']).next().unwrap().to_owned();
        self.child = Some(child);
        Ok(())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let mut child = self.child.take().unwrap();
        assert!(child.try_wait().unwrap().is_none(), "the node had died:\n{}", self.log());
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// SIGTERM.
    pub fn stop(&mut self) -> ExitStatus {
        kill_process(self.pid(), Signal::TERM).unwrap();
        let child = self.child.as_mut().unwrap();
        wait_until("the node has stopped", || child.try_wait().unwrap().is_some());
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.boot();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    /// A path under `/proc/<pid>`.
    pub fn proc(&self, name: &str) -> PathBuf {
        Path::new("/proc").join(self.pid().as_raw_nonzero().to_string()).join(name)
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// The default data folder.
    pub fn data(&self) -> PathBuf {
        self.scratch().join("ringroad-data")
    }

    /// Standard error since the last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch().join("stderr")).unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- the node's log ---\n{}", self.log());
        }
    }
}
