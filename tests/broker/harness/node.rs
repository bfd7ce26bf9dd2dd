use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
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
    /// The override that keeps it off the default HTTP port, which all nodes would want.
    pub http: Option<String>,
    /// What it printed when it was last ready.
    pub banner: String,
    is_frozen: bool,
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
            http: Some(format!("ringroad.http.listen=127.{a}.{b}.{c}:0")),
            banner: String::new(),
            is_frozen: false,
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
    pub fn try_boot_with(&mut self, command: Command) -> Result<(), String> {
        self.launch_with(command);
        self.await_ready()
    }

    /// Starts the process and does not wait for it.
    pub fn launch(&mut self) {
        self.launch_with(ringroad());
    }

    pub fn launch_with(&mut self, mut command: Command) {
        assert!(self.child.is_none());
        let listener = format!("listeners=PLAINTEXT://{}", self.address);
        command.arg("serve").current_dir(self.scratch());
        let io = std::env::var("RINGROAD_TEST_IO").ok().map(|it| format!("ringroad.io={it}"));
        for setting in [&listener].into_iter().chain(&io).chain(&self.http).chain(&self.settings) {
            command.args(["--override", setting]);
        }
        let [out, log] =
            ["stdout", "stderr"].map(|it| File::create(self.scratch().join(it)).unwrap());
        self.child = Some(command.stdout(out).stderr(log).spawn().unwrap());
        self.is_frozen = false;
    }

    /// On a refusal, returns the node's log.
    pub fn await_ready(&mut self) -> Result<(), String> {
        let (out, child) = (self.scratch().join("stdout"), self.child.as_mut().unwrap());
        wait_until("the node is ready or has stopped", || {
            let has_stopped = child.try_wait().unwrap().is_some();
            self.banner = fs::read_to_string(&out).unwrap();
            has_stopped || self.banner.matches('\n').count() >= 5
        });
        if self.banner.is_empty() {
            assert_eq!(self.await_exit().code(), Some(1), "{}", self.log());
            return Err(self.log());
        }
        if let Some((_, rest)) = self.banner.split_once("PLAINTEXT://") {
            self.address = rest.split([',', '\n']).next().unwrap().to_owned();
        }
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
        self.signal(Signal::TERM);
        self.await_exit()
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().unwrap();
        wait_until("the node has stopped", || child.try_wait().unwrap().is_some());
        self.child.take().unwrap().wait().unwrap()
    }

    /// SIGSTOP. Returns once every thread has stopped, which on a busy machine takes a while.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let seen = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), seen).unwrap();
        self.is_frozen = true;
    }

    /// SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
        self.is_frozen = false;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        wait_until(&format!("the log says {words:?}"), || self.log().contains(words));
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

    /// A field of `/proc/<pid>/status`.
    pub fn kibibytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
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
            eprintln!("--- the log of the node at {} ---\n{}", self.address, self.log());
        }
    }
}
