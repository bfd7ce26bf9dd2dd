//! Gathers one snapshot of the node. A core gives it a bounded step at a time, between requests.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::changes::{Changes, Standing};
use super::lag::{self, Ends, Lags};
use super::ledger::{Ledger, Totals};
use super::machine::{Folder, Process, Space};
use super::{Phase, Subject};
use crate::api::meters::Meters;
use crate::cluster::Control;
use crate::config::NodeConfig;
use crate::metadata::Image;
use crate::shard::{Mailboxes, View};
use crate::types::{ClusterId, CoreId, PartitionId};

const PARTITIONS_PER_STEP: usize = 256;

#[derive(Debug)]
pub(super) struct Snapshot {
    pub config: Arc<NodeConfig>,
    pub started: Duration,
    pub is_ready: bool,
    pub process: Process,
    pub folders: Vec<(String, Option<Space>)>,
    pub connections: Option<usize>,
    /// `None` until the node has joined.
    pub cluster: Option<ClusterState>,
    /// Empty unless the node is a broker.
    pub cores: Vec<CoreState>,
    /// `None` unless the node is a broker whose logs are open.
    pub logs: Option<Logs>,
}

#[derive(Debug)]
pub(super) struct CoreState {
    pub cpu: Duration,
    pub messages: u64,
    pub meters: Meters,
}

#[derive(Debug)]
pub(super) struct ClusterState {
    pub id: ClusterId,
    pub image: Arc<Image>,
    pub control: Control,
    pub standing: Standing,
    pub changes: Changes,
}

#[derive(Debug)]
pub(super) struct Logs {
    pub totals: Totals,
    pub offline_replicas: u64,
    pub lags: Lags,
}

pub(super) struct Scraper {
    config: Arc<NodeConfig>,
    mailboxes: Option<Mailboxes>,
    subject: watch::Receiver<Subject>,
    changes: Rc<Cell<Changes>>,
    started: Duration,
    folders: Vec<Folder>,
    ledger: RefCell<Ledger>,
}

impl Scraper {
    pub fn new(
        config: Arc<NodeConfig>,
        mailboxes: Option<Mailboxes>,
        subject: watch::Receiver<Subject>,
        changes: Rc<Cell<Changes>>,
    ) -> Self {
        let paths = config.log_dirs.iter().chain([&config.metadata_dir]);
        let paths = paths.map(|it| std::path::absolute(it).unwrap_or_else(|_| it.clone()));
        let folders = BTreeSet::from_iter(paths).into_iter().map(Folder::new).collect();
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { config, mailboxes, subject, changes, started, folders, ledger: RefCell::default() }
    }

    pub async fn scrape(&mut self) -> Snapshot {
        let subject = self.subject.borrow().clone();
        let (mut cores, mut logs) = (Vec::new(), None);
        if let Some(mailboxes) = &self.mailboxes {
            let read = |core| {
                mailboxes.call(core, async |it| CoreState {
                    cpu: it.cpu_time(),
                    messages: it.messages.get(),
                    meters: Meters::read(),
                })
            };
            cores = join_all(mailboxes.cores().map(read)).await;
            if matches!(subject.phase, Phase::Registering | Phase::Serving) {
                logs = Some(self.survey(mailboxes).await);
            }
        }
        let cluster = subject.cluster.as_ref().map(|cluster| {
            let (image, mut standing) =
                (Arc::clone(&cluster.images().borrow()), Standing::default());
            image.topics().for_each(|topic| standing.add(self.config.node_id, topic));
            let (id, control, changes) = (cluster.id(), cluster.control(), self.changes.get());
            ClusterState { id, image, control, standing, changes }
        });
        Snapshot {
            config: Arc::clone(&self.config),
            started: self.started,
            is_ready: subject.readiness(&self.config).is_ok(),
            process: Process::read(),
            folders: join_all(self.folders.iter_mut().map(Folder::measure)).await,
            connections: subject.connections.as_ref().map(|it| it.load(Ordering::Relaxed)),
            cluster,
            cores,
            logs,
        }
    }

    async fn survey(&self, mailboxes: &Mailboxes) -> Logs {
        let view = mailboxes.call(CoreId(0), async |shard| View::clone(&shard.view())).await;
        let mut shares = vec![Vec::new(); mailboxes.cores().len()];
        for (id, home) in view.routes().flat_map(|route| route.partitions()) {
            shares[home.core.0].push(id);
        }
        self.ledger.borrow_mut().begin(self.config.node_id, &view.image, shares.len());

        let (ends, offline_replicas) = (RefCell::new(Ends::default()), Cell::new(0));
        let walk = async |(core, share): (CoreId, &Vec<PartitionId>)| {
            for ids in share.chunks(PARTITIONS_PER_STEP) {
                let asked = ids.to_vec();
                let answers = mailboxes.call(core, async move |it| it.survey(&asked).await).await;
                for (&id, answer) in ids.iter().zip(answers) {
                    match (answer, view.by_id(id.topic)) {
                        (Ok(figures), Ok(route)) => {
                            self.ledger.borrow_mut().enter(&route.topic.name, id, core, &figures);
                            ends.borrow_mut()
                                .extend(figures.leads.then_some((id, figures.committed)));
                        }
                        (Err(kafka_protocol::ResponseError::KafkaStorageError), _) => {
                            offline_replicas.update(|count| count + 1);
                        }
                        // It has just been deleted, or has left this node.
                        _ => {}
                    }
                }
            }
        };
        join_all(mailboxes.cores().zip(&shares).map(walk)).await;

        let lags = lag::measure(mailboxes, &view, &self.config, ends.take()).await;
        let totals = self.ledger.borrow().totals.clone();
        Logs { totals, offline_replicas: offline_replicas.get(), lags }
    }
}
