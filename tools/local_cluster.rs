//! `ringroad serve --nodes N`: a cluster to try, as child processes of this one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener};
use std::process::{Child, ExitCode, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, anyhow, bail, ensure};
use ringroad::config::{self, HttpListener, Listener};
use ringroad::server::stop_signal;
use ringroad::types::Address;
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

/// A node's controller listener is this far above its listener for clients.
const CONTROLLER_PORT_OFFSET: u16 = 100;
/// What differs from node to node, or makes them one cluster.
const CHOSEN_HERE: [&str; 8] = [
    "node.id",
    "broker.id",
    "process.roles",
    "advertised.listeners",
    "metadata.log.dir",
    "controller.listener.names",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
];

enum Event {
    Ready,
    Ended(usize),
    Signalled,
}

struct Node {
    address: Address,
    settings: Vec<String>,
    /// `None` once it has ended.
    child: Option<Child>,
}

/// In a child: stops it as SIGTERM would, however its parent ends.
pub fn follow_parent(parent: i32) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::TERM))?;
    ensure!(getppid() == Pid::from_raw(parent), "the process that started this node has ended");
    Ok(())
}

pub fn run(count: u16, overrides: &[String]) -> anyhow::Result<ExitCode> {
    let mut nodes = plan(count, overrides)?;
    let (tell, events) = mpsc::channel();
    watch_signals(tell.clone())?;
    // From the main thread: a child is signalled when the thread that started it ends.
    for (index, node) in nodes.iter_mut().enumerate() {
        node.child = Some(spawn(index, &node.settings, tell.clone())?);
    }
    let (mut ready, mut is_stopping, mut has_failed) = (0, false, false);
    while nodes.iter().any(|node| node.child.is_some()) {
        let was_stopping = is_stopping;
        match events.recv()? {
            Event::Ready => {
                ready += 1;
                if ready == count {
                    announce(&nodes);
                }
            }
            Event::Signalled => is_stopping = true,
            Event::Ended(index) => {
                let node = &mut nodes[index];
                let status = node.child.take().expect("a node ends once").wait()?;
                if is_stopping || ready < count {
                    // One that had only just started has yet to catch signals.
                    has_failed |= !is_stopping || status.code().is_some_and(|code| code != 0);
                    is_stopping = true;
                } else {
                    let flags = node.settings.iter().map(|it| format!(" --override {}", quote(it)));
                    let (id, flags) = (index + 1, flags.collect::<String>());
                    say(&format!("node {id} has ended ({status}). To start it again:"));
                    say(&format!("  ringroad serve{flags}"));
                }
            }
        }
        if is_stopping && !was_stopping {
            for child in nodes.iter().filter_map(|node| node.child.as_ref()) {
                kill_process(Pid::from_child(child), Signal::TERM)?;
            }
        }
    }
    Ok(if is_stopping && !has_failed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// `listeners` and `log.dirs` say where the first port and the nodes' folders are.
fn plan(count: u16, overrides: &[String]) -> anyhow::Result<Vec<Node>> {
    let key = |text: &str| text.split('=').next().unwrap_or_default().trim().to_owned();
    if let Some(key) = overrides.iter().map(|it| key(it)).find(|it| CHOSEN_HERE.contains(&&**it)) {
        bail!("--nodes chooses {key} itself. To set it, start each node with its own settings");
    }
    let base = config::load(None, overrides).map_err(|error| anyhow!("{error}"))?.config;
    let [Listener { name, host, port: port @ 1..=65_000, .. }] = &base.listeners[..] else {
        bail!("with --nodes, `listeners` is the first node's one listener, on a port up to 65000");
    };
    let at = |host: &str, port| Address { host: host.to_owned(), port };
    let is_wildcard = ["", "0.0.0.0", "::"].contains(&host.as_str());
    let near = if is_wildcard { "127.0.0.1" } else { host };
    let controller = |index| at(near, port + CONTROLLER_PORT_OFFSET + index);
    let voters: Vec<_> = (0..count).map(|at| format!("{}@{}", at + 1, controller(at))).collect();
    let defaults = [
        format!("default.replication.factor={}", count.min(3)),
        format!("min.insync.replicas={}", if count < 3 { 1 } else { 2 }),
    ];
    let node = |index: u16| {
        let id = index + 1;
        let folders = base.log_dirs.iter().map(|dir| format!("{}/node-{id}", dir.display()));
        let own = [
            format!("node.id={id}"),
            format!(
                "listeners={name}://{},CONTROLLER://{}",
                at(host, port + index),
                controller(index)
            ),
            format!("log.dirs={}", folders.collect::<Vec<_>>().join(",")),
            format!("controller.quorum.voters={}", voters.join(",")),
            format!("ringroad.http.listen={}", http_address(base.http.as_ref(), near, index)),
        ];
        let lacks =
            |settings: &[String], it: &str| settings.iter().all(|other| key(other) != key(it));
        let defaults = defaults.iter().filter(|it| lacks(overrides, it));
        let shared = overrides.iter().filter(|it| lacks(&own, it) && key(it) != "log.dir");
        let settings = own.iter().chain(defaults).chain(shared).cloned().collect();
        Node { address: at(near, port + index), settings, child: None }
    };
    Ok((0..count).map(node).collect())
}

/// The nodes' HTTP ports follow each other, as their other ports do.
fn http_address(first: Option<&HttpListener>, near: &str, index: u16) -> String {
    let Some(HttpListener { address, is_default }) = first else { return "off".to_owned() };
    let port = if address.port == 0 { 0 } else { address.port.saturating_add(index) };
    let is_loopback = near.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let host = if *is_default && is_loopback { near } else { &address.host };
    let address = Address { host: host.to_owned(), port };
    if *is_default && let Err(error) = TcpListener::bind((host, port)) {
        say(&format!("node {} has no metrics: cannot listen on {address}: {error}", index + 1));
        return "off".to_owned();
    }
    address.to_string()
}

fn spawn(index: usize, settings: &[String], tell: Sender<Event>) -> anyhow::Result<Child> {
    let mut command = crate::serve::child_command(settings)?;
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start a node")?;
    let (banner, log) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let tell_ready = tell.clone();
    thread::spawn(move || {
        let mut banner = lines(banner);
        if banner.next().is_some() {
            let _ = tell_ready.send(Event::Ready);
        }
        banner.for_each(drop);
    });
    thread::spawn(move || {
        lines(log).for_each(|line| say(&format!("[node {}] {line}", index + 1)));
        let _ = tell.send(Event::Ended(index));
    });
    Ok(child)
}

fn lines(pipe: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}

fn watch_signals(tell: Sender<Event>) -> anyhow::Result<()> {
    let runtime = crate::runtime()?;
    let signalled = {
        let _context = runtime.enter();
        stop_signal()?
    };
    thread::spawn(move || {
        runtime.block_on(signalled);
        let _ = tell.send(Event::Signalled);
    });
    Ok(())
}

fn announce(nodes: &[Node]) {
    let mut text = format!("ringroad {} is ready\n", env!("CARGO_PKG_VERSION"));
    for (node, id) in nodes.iter().zip(1..) {
        let process = node.child.as_ref().map_or(0, Child::id);
        text += &format!("  node {id}:    {} (process {process})\n", node.address);
    }
    let addresses: Vec<_> = nodes.iter().map(|node| node.address.to_string()).collect();
    text += &format!("  bootstrap: {}\n", addresses.join(","));
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// For a POSIX shell.
fn quote(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=.,:/@".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
