//! What a process is allowed: open files, locked memory and io_uring. All of it is advice, since
//! limits come from whatever starts the node, and whether io_uring is open is a matter of policy.

use anyhow::ensure;
use ringroad::io::ring::{Engine, Ring};

use super::sysctl::OPEN_FILES;
use super::{Finding, Host, cpu};

const LOCKED_BYTES: u64 = 64 << 20;
/// A core's ring, twice over.
const LOCKED_BYTES_PER_CPU: u64 = 128 << 10;
const OLDEST_KERNEL: [u32; 2] = [5, 15];

pub fn check(host: &Host, pid: Option<u32>) -> anyhow::Result<Vec<Finding>> {
    let process = pid.map_or("self".to_owned(), |pid| pid.to_string());
    let limits = host.read(format!("proc/{process}/limits"));
    ensure!(limits.is_some() || pid.is_none(), "there is no process {process}");
    // After its name, a line has the soft limit and the hard one.
    let judge = |finding: Finding, name: &str, column: usize, least: u64| {
        let line = limits.iter().flat_map(|it| it.lines()).find_map(|it| it.strip_prefix(name));
        let Some(limit) = line.and_then(|it| it.split_whitespace().nth(column)) else {
            return finding;
        };
        finding.judge(limit, limit == "unlimited" || limit.parse().is_ok_and(|it: u64| it >= least))
    };
    let files = Finding::new(
        "open files (hard limit)",
        OPEN_FILES,
        "Segments, connections and pipes all count. Set LimitNOFILE, or nofile in limits.conf.",
    );
    let locked = Finding::new(
        "locked memory (soft limit)",
        LOCKED_BYTES,
        "Some kernels count each core's ring. Set LimitMEMLOCK, or memlock in limits.conf.",
    );
    Ok(vec![
        judge(files, "Max open files", 1, OPEN_FILES / 2),
        judge(locked, "Max locked memory", 0, LOCKED_BYTES_PER_CPU * cpu::count(host) as u64),
        kernel(host),
        policy(host),
        ring(host),
    ])
}

fn kernel(host: &Host) -> Finding {
    let why = "The node needs 5.15. From 6.5 it can tell what is cached, and send that sooner.";
    let finding = Finding::new("kernel", "5.15 or later", why);
    let Some(release) = host.read("proc/sys/kernel/osrelease") else { return finding };
    let numbers =
        release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    finding.judge(&release, numbers.take(2).ge(OLDEST_KERNEL))
}

fn policy(host: &Host) -> Finding {
    let why = "The node cannot run without io_uring. 1 will do, with the node's group in \
        kernel.io_uring_group.";
    let finding = Finding::new("kernel.io_uring_disabled", 0, why);
    match (
        host.number("proc/sys/kernel/io_uring_disabled"),
        host.number("proc/sys/kernel/io_uring_group"),
    ) {
        (Some(1), Some(group)) => finding.judge(format!("1, open to group {group}"), true),
        (Some(value), _) => finding.judge(value, value == 0),
        (None, _) => finding,
    }
}

fn ring(host: &Host) -> Finding {
    let why = "Whether this command can make a ring. A container's seccomp profile may forbid it.";
    let finding = Finding::new("io_uring", "works", why);
    match host.is_this_machine().then(|| Ring::new(Engine::Uring)) {
        Some(Ok(_)) => finding.judge("works", true),
        Some(Err(error)) => finding.judge(error, false),
        None => finding,
    }
}
