//! A broker's CPU costs: real nodes of this binary on one core, loaded from another over loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io, thread};

use anyhow::{Context, bail};
use ringroad::io::gauge;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Scratch, Session};
use crate::plan::load::{self, POLL_INTERVAL};
use crate::plan::model::CALIBRATION_RECORD_BYTES;
use crate::plan::profile::{CpuCosts, Curve};
use crate::plan::stop;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const FETCHED_LOG_BYTES: u64 = 256 << 20;
/// A run that ends before its first reply is repeated, for longer each time.
const ATTEMPTS_MAX: u32 = 4;
/// A byte costs less when a few files take all writes, which is not so on a real broker.
const SPREAD: &str = "--connections 16 --partitions 16";

/// Sizes are in KiB; a batch of 0 is one record of 100 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Produce(u32),
    Replicate(u32),
    Fetch(u32),
    TinyRecords,
    Compressed,
    RoundTrip,
}

pub const CASES: [Case; 14] = [
    Case::Produce(0),
    Case::Produce(4),
    Case::Produce(16),
    Case::Produce(64),
    Case::Produce(256),
    Case::Produce(1024),
    Case::Replicate(0),
    Case::Replicate(16),
    Case::Replicate(1024),
    Case::Fetch(16),
    Case::Fetch(1024),
    Case::TinyRecords,
    Case::Compressed,
    Case::RoundTrip,
];

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Produce(0) => write!(f, "cpu: producing single records"),
            Self::Produce(kib) => write!(f, "cpu: producing batches of {kib} KiB"),
            Self::Replicate(0) => write!(f, "cpu: replicating single records"),
            Self::Replicate(kib) => write!(f, "cpu: replicating batches of {kib} KiB"),
            Self::Fetch(kib) => write!(f, "cpu: fetches of {kib} KiB"),
            Self::TinyRecords => write!(f, "cpu: tiny records"),
            Self::Compressed => write!(f, "cpu: compressed batches"),
            Self::RoundTrip => write!(f, "cpu: one request at a time"),
        }
    }
}

impl Case {
    fn nodes(self) -> usize {
        if matches!(self, Self::Replicate(_)) { 2 } else { 1 }
    }

    fn flags(self) -> String {
        let usual = format!("--record-size {CALIBRATION_RECORD_BYTES}");
        let single = "--record-size 100 --batch-size 0";
        match self {
            Self::Produce(0) | Self::Replicate(0) => format!("{single} {SPREAD}"),
            Self::Produce(kib) | Self::Replicate(kib) => {
                let spread = if kib > 256 { "--connections 4" } else { SPREAD };
                format!("{usual} --batch-size {kib}KiB {spread}")
            }
            Self::Fetch(kib) => format!("{usual} --mode consume --fetch-size {kib}KiB"),
            Self::TinyRecords => format!("--record-size 10 --batch-size 16KiB {SPREAD}"),
            Self::Compressed => format!("{usual} --batch-size 64KiB --compression zstd"),
            Self::RoundTrip => format!("{single} --connections 1 --in-flight 1"),
        }
    }
}

/// One average request.
#[derive(Clone, Copy, Debug)]
struct Sample {
    bytes: f64,
    records: f64,
    cpu_seconds: f64,
    latency_seconds: f64,
}

pub(super) fn measure(session: &Session<'_>, folder: &Path) -> anyhow::Result<CpuCosts> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, whose CPU costs are several times a release build's.");
    }
    let cores = Cores::new()?;
    let patiently = |case: &Case| {
        for attempt in 0..ATTEMPTS_MAX {
            let time = session.args.duration * 4u32.pow(attempt);
            if let Some(sample) = sample(*case, folder, &cores, (time, session.args.size))? {
                return Ok(sample);
            }
        }
        bail!("no request was answered in time: raise --duration and --size")
    };
    let samples = session.medians(&CASES, patiently, |sample| sample.cpu_seconds / sample.bytes)?;
    let of = |wanted: fn(Case) -> bool| {
        CASES.into_iter().zip(samples.clone()).filter(move |it| wanted(it.0)).map(|it| it.1)
    };
    let one = |wanted| of(wanted).next().expect("every case was measured");
    let curve = |wanted| Curve::new(of(wanted).map(|it| (it.bytes, it.cpu_seconds)));

    let produce = curve(|case| matches!(case, Case::Produce(_)));
    let extra = |sample: Sample| (sample.cpu_seconds - produce.seconds(sample.bytes)).max(0.0);
    // Whatever the noise, a follower has the same bytes to receive and write as its leader.
    let follower = |it: Sample| (it.bytes, extra(it).max(it.bytes * produce.ends().1));
    let (tiny, packed) = (one(|it| it == Case::TinyRecords), one(|it| it == Case::Compressed));
    Ok(CpuCosts {
        replicate: Curve::new(of(|case| matches!(case, Case::Replicate(_))).map(follower)),
        fetch: curve(|case| matches!(case, Case::Fetch(_))),
        record_seconds: extra(tiny) / tiny.records,
        decompressed_byte_seconds: extra(packed) / (packed.records * CALIBRATION_RECORD_BYTES),
        round_trip_seconds: one(|case| case == Case::RoundTrip).latency_seconds,
        produce,
    })
}

fn sample(
    case: Case,
    folder: &Path,
    cores: &Cores,
    (time, size): (Duration, u64),
) -> anyhow::Result<Option<Sample>> {
    let scratch = Scratch::within(folder)?;
    cores.move_to(cores.broker)?;
    let (nodes, address) = Node::start_all(case.nodes(), &scratch.0)?;
    cores.move_to(cores.load)?;

    let written = if matches!(case, Case::Fetch(_)) { size.min(FETCHED_LOG_BYTES) } else { size };
    let flags = format!(
        "{} --replication-factor {} --max-bytes {} --duration {}ms --warm-up {}ms --keep-topic",
        case.flags(),
        nodes.len(),
        written / nodes.len() as u64,
        time.as_millis(),
        time.as_millis() / 8,
    );
    let mut clock = Vec::new();
    let mut read_clock = || {
        let used = nodes.iter().map(|node| gauge::cpu_time(node.0.id()));
        let used = used.sum::<io::Result<Duration>>()?;
        clock.push((SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64(), used.as_secs_f64()));
        Ok(())
    };
    read_clock()?;
    let report = load::run(&address, None, &[flags], read_clock)?.remove(0);
    let flow = report.produce.or(report.consume).context("the load reported nothing")?;

    let began = flow.started_unix_us as f64 / 1e6;
    // A curve over time here, in place of size.
    let clock = Curve::new(clock);
    let cpu_seconds = clock.seconds(began + flow.seconds) - clock.seconds(began);
    let requests = flow.requests as f64;
    Ok((flow.requests > 0 && cpu_seconds > 0.0).then(|| Sample {
        bytes: flow.bytes as f64 / requests,
        records: flow.records as f64 / requests,
        cpu_seconds: cpu_seconds / requests,
        latency_seconds: flow.latency_ms.map_or(0.0, |latency| latency.mean / 1e3),
    }))
}

/// A child runs where this thread did when it was started. Dropping frees the thread again.
struct Cores {
    allowed: CpuSet,
    broker: usize,
    load: usize,
}

impl Cores {
    fn new() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let last = *cpus.last().context("no core is allowed")?;
        Ok(Self { allowed, broker: last, load: cpus[0] })
    }

    fn move_to(&self, cpu: usize) -> io::Result<()> {
        let mut set = CpuSet::new();
        set.set(cpu);
        Ok(sched_setaffinity(None, &set)?)
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.allowed);
    }
}

/// Killed when dropped.
struct Node(Child);

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Node {
    /// Returns a cluster that is ready, and its first node's address.
    fn start_all(count: usize, folder: &Path) -> anyhow::Result<(Vec<Self>, String)> {
        // An address of their own, so that nobody takes the ports between here and their start.
        let host = format!("127.{}.{}.1", fastrand::u8(1..255), fastrand::u8(1..255));
        let held = (0..=count).map(|_| TcpListener::bind((host.as_str(), 0)));
        let held = held.collect::<io::Result<Vec<_>>>().context("cannot listen on loopback")?;
        let addresses =
            held.into_iter().map(|it| it.local_addr()).collect::<io::Result<Vec<_>>>()?;
        let controller = addresses[0];

        let mut nodes = Vec::new();
        for (id, address) in addresses.iter().enumerate().skip(1) {
            let (roles, extra) = match id {
                1 => ("broker,controller", format!(",CONTROLLER://{controller}")),
                _ => ("broker", String::new()),
            };
            let settings = [
                format!("node.id={id}"),
                format!("process.roles={roles}"),
                format!("listeners=PLAINTEXT://{address}{extra}"),
                format!("controller.quorum.voters=1@{controller}"),
                format!("log.dirs=node-{id}"),
                "controller.listener.names=CONTROLLER".to_owned(),
                "ringroad.cores=1".to_owned(),
                "ringroad.http.listen=off".to_owned(),
            ];
            let mut command = crate::serve::child_command(&settings)?;
            let log = File::create(folder.join(format!("node-{id}.log")))?;
            command.current_dir(folder);
            let child = command.stdout(log.try_clone()?).stderr(log).spawn();
            nodes.push(Self(child.context("cannot start a node")?));
        }
        for (node, id) in nodes.iter_mut().zip(1..) {
            node.await_ready(&folder.join(format!("node-{id}.log")))?;
        }
        Ok((nodes, addresses[1].to_string()))
    }

    fn await_ready(&mut self, log: &Path) -> anyhow::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let has_ended = self.0.try_wait()?.is_some();
            let said = fs::read_to_string(log)?;
            if said.contains(" is ready\n") {
                return Ok(());
            }
            if has_ended || Instant::now() > deadline {
                bail!("a node did not start:\n{said}");
            }
            stop::check()?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}
