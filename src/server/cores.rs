//! Starts one pinned thread, with its own ring, for each core.

use std::sync::{Arc, Once, mpsc};
use std::thread;

use tokio::sync::Semaphore;

use super::ServeError;
use crate::config::{IoChoice, NodeConfig};
use crate::io::ring::{Engine, Ring};
use crate::replication;
use crate::shard::{CLEANER_SHARES, Mailboxes, Shard};

/// The CPU for each core. By default there are as many as the affinity mask and the quota allow.
pub fn choose_cpus(wanted: Option<usize>) -> Vec<usize> {
    let allowed = core_affinity::get_core_ids().unwrap_or(vec![core_affinity::CoreId { id: 0 }]);
    let usable = thread::available_parallelism().map_or(1, usize::from);
    let count = wanted.unwrap_or(usable);
    if count > usable {
        tracing::warn!(
            "ringroad.cores is {count}, and only {usable} can run at once; they will share"
        );
    }
    allowed.iter().map(|cpu| cpu.id).cycle().take(count).collect()
}

/// Returns once every ring is known to work.
pub fn start(cpus: &[usize], config: &Arc<NodeConfig>) -> Result<Mailboxes, ServeError> {
    let mailboxes = Mailboxes::new(cpus.len());
    let cleaners = Arc::new(Semaphore::new(CLEANER_SHARES));
    let (report, reports) = mpsc::channel();
    for (core, &cpu) in mailboxes.cores().zip(cpus) {
        let (mailboxes, config, report) = (mailboxes.clone(), Arc::clone(config), report.clone());
        let cleaners = Arc::clone(&cleaners);
        let run = move || match ring_on(cpu, config.io) {
            Ok(ring) => {
                let _ = report.send(Ok(()));
                ring.block_on(async {
                    let (shard, followers) = Shard::new(core, mailboxes, config);
                    tokio::task::spawn_local(replication::run(shard.clone(), followers));
                    tokio::task::spawn_local(crate::courier::run(shard.clone()));
                    shard.run(cleaners).await;
                });
            }
            Err(error) => drop(report.send(Err(error))),
        };
        thread::Builder::new()
            .name(format!("core-{core}"))
            .spawn(run)
            .map_err(ServeError::Resources)?;
    }
    reports.iter().take(cpus.len()).collect::<Result<(), _>>()?;
    Ok(mailboxes)
}

fn ring_on(cpu: usize, choice: IoChoice) -> Result<Ring, ServeError> {
    static WARNED: Once = Once::new();
    if choice != IoChoice::Epoll {
        match Ring::pinned_to(cpu, Engine::Uring).map_err(ServeError::Ring) {
            Err(error) if choice == IoChoice::Auto => {
                WARNED.call_once(|| tracing::warn!("{error}. Using epoll, which takes more CPU"));
            }
            made => return made,
        }
    }
    Ring::pinned_to(cpu, Engine::Epoll).map_err(ServeError::Resources)
}
