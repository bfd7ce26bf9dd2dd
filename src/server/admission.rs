//! The limits on the number of connections: in all, to each listener, and from each address.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::config::{ConnectionLimits, NodeConfig};
use crate::io::process;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error("max.connections is reached")]
    Node,
    #[error("its own max.connections is reached")]
    Listener,
    #[error("{0} has reached max.connections.per.ip, or its override")]
    Address(IpAddr),
    #[error("connections have three quarters of the limit on open files, {0}")]
    Descriptors(usize),
}

pub struct Admission {
    pub open: Arc<AtomicUsize>,
    counts: Mutex<Counts>,
    /// As in Kafka, clients cannot lock other brokers out of a listener that is theirs alone.
    exempt_listener: Option<String>,
    open_file_limit: usize,
}

#[derive(Default)]
struct Counts {
    by_listener: HashMap<Arc<str>, usize>,
    by_address: HashMap<IpAddr, usize>,
}

/// A connection counts until this is dropped.
pub struct Ticket {
    admission: Arc<Admission>,
    listener: Arc<str>,
    address: IpAddr,
}

/// `max.connections.per.ip.overrides`, with its names looked up.
#[derive(Default)]
pub struct Overrides {
    by_host: Vec<(String, usize)>,
    by_address: HashMap<IpAddr, usize>,
}

impl Overrides {
    pub async fn follow(&mut self, by_host: &[(String, usize)]) {
        if self.by_host == by_host {
            return;
        }
        let look_up = async |(host, limit): &(String, usize)| {
            let name = (host.trim_matches(['[', ']']), 0);
            let Ok(Ok(found)) = timeout(LOOKUP_TIMEOUT, lookup_host(name)).await else {
                tracing::warn!("max.connections.per.ip.overrides: {host:?} has no address");
                return Vec::new();
            };
            found.map(|it| (it.ip().to_canonical(), *limit)).collect()
        };
        self.by_address =
            join_all(by_host.iter().map(look_up)).await.into_iter().flatten().collect();
        self.by_host = by_host.to_vec();
    }
}

impl Admission {
    pub fn new(config: &NodeConfig) -> Arc<Self> {
        Arc::new(Self {
            open: Arc::default(),
            counts: Mutex::default(),
            exempt_listener: (config.listeners.len() > 1)
                .then(|| config.inter_broker_listener.clone()),
            open_file_limit: process::open_file_limit(),
        })
    }

    pub fn admit(
        self: &Arc<Self>,
        listener: &Arc<str>,
        address: IpAddr,
        limits: &ConnectionLimits,
        overrides: &Overrides,
    ) -> Result<Ticket, Full> {
        let (mut counts, address) = (self.counts(), address.to_canonical());
        let open = self.open.load(Ordering::Relaxed);
        let is_exempt = self.exempt_listener.as_deref() == Some(listener);
        let has = |count: Option<&usize>, limit: usize| count.copied().unwrap_or(0) >= limit;
        let listener_max = limits.by_listener.get(&listener.to_uppercase()).copied();
        let address_max = overrides.by_address.get(&address).copied();
        if open >= limits.total && !is_exempt {
            return Err(Full::Node);
        } else if open >= self.open_file_limit / 4 * 3 && !is_exempt {
            return Err(Full::Descriptors(self.open_file_limit));
        } else if has(counts.by_listener.get(listener), listener_max.unwrap_or(usize::MAX)) {
            return Err(Full::Listener);
        } else if has(counts.by_address.get(&address), address_max.unwrap_or(limits.per_address)) {
            return Err(Full::Address(address));
        }
        *counts.by_listener.entry(Arc::clone(listener)).or_default() += 1;
        *counts.by_address.entry(address).or_default() += 1;
        self.open.fetch_add(1, Ordering::Relaxed);
        Ok(Ticket { admission: Arc::clone(self), listener: Arc::clone(listener), address })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
            if let Some(count @ 2..) = counts.remove(&key) {
                counts.insert(key, count - 1);
            }
        }
        let mut counts = self.admission.counts();
        count_down(&mut counts.by_listener, Arc::clone(&self.listener));
        count_down(&mut counts.by_address, self.address);
        self.admission.open.fetch_sub(1, Ordering::Relaxed);
    }
}
