//! The one task that changes the metadata. It commits one change at a time, so each command is
//! decided on an image that holds all those before it. Urgent commands go first, and together.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::cluster::protocol::Answer;
use crate::cluster::{DEFAULT_TIMEOUT, QUEUED_COMMANDS_MAX, busy, stopping, timed_out};
use crate::config::NodeConfig;
use crate::controller::{AnyCommand, Draft, Refusal};
use crate::quorum::{Quorum, QuorumError};

const URGENT_PER_CHANGE_MAX: usize = 64;

struct Job {
    command: AnyCommand,
    deadline: Instant,
    answer: oneshot::Sender<Result<Answer, Refusal>>,
}

pub(super) struct Decider {
    urgent: mpsc::Sender<Job>,
    others: mpsc::Sender<Job>,
}

impl Decider {
    /// The future does the work.
    pub(super) fn new(
        config: Arc<NodeConfig>,
        quorum: Arc<Quorum>,
    ) -> (Self, impl Future<Output = ()>) {
        let (urgent, mut urgent_jobs) = mpsc::channel(QUEUED_COMMANDS_MAX);
        let (others, mut other_jobs) = mpsc::channel(QUEUED_COMMANDS_MAX);
        let work = async move {
            loop {
                let mut jobs = Vec::new();
                tokio::select! {
                    biased;
                    1.. = urgent_jobs.recv_many(&mut jobs, URGENT_PER_CHANGE_MAX) => {}
                    Some(job) = other_jobs.recv() => jobs.push(job),
                    else => return,
                }
                commit(&config, &quorum, jobs).await;
            }
        };
        (Self { urgent, others }, work)
    }

    pub(super) async fn decide(
        &self,
        command: AnyCommand,
        deadline: Instant,
    ) -> Result<Answer, Refusal> {
        let queue = if command.is_urgent() { &self.urgent } else { &self.others };
        let (answer, answered) = oneshot::channel();
        match queue.try_send(Job { command, deadline, answer }) {
            Ok(()) => answered.await.map_err(|_| stopping())?,
            Err(TrySendError::Full(_)) => Err(busy()),
            Err(TrySendError::Closed(_)) => Err(stopping()),
        }
    }
}

async fn commit(config: &NodeConfig, quorum: &Quorum, jobs: Vec<Job>) {
    let ready = quorum.revive().await.and_then(|()| match quorum.view().is_active {
        true => Ok(()),
        false => Err(QuorumError::NotLeader),
    });
    let (mut result, images) = (ready.map_err(refusal), quorum.images());
    let mut draft = Draft::new(config, &images.borrow());
    let mut decided = Vec::new();
    for Job { command, deadline, answer } in jobs {
        // A sender that has given up may since have sent the command elsewhere.
        if Instant::now() >= deadline || answer.is_closed() {
            let _ = answer.send(Err(timed_out()));
        } else {
            decided.push((result.clone().map(|()| command.decide(&mut draft)), answer));
        }
    }
    if let Some(change) = draft.finish() {
        // Not the senders' deadlines: to stop waiting early would only make the next command be
        // decided on an image that is about to change.
        result = quorum.propose(change, DEFAULT_TIMEOUT).await.map_err(refusal);
    }
    let version = images.borrow().version();
    for (outcome, answer) in decided {
        let _ = answer.send(result.clone().and(outcome).map(|outcome| Answer { outcome, version }));
    }
}

pub(super) fn refusal(error: QuorumError) -> Refusal {
    let code = match error {
        QuorumError::Store { .. } | QuorumError::Stopped(_) | QuorumError::NotAlone(_) => {
            ResponseError::KafkaStorageError
        }
        QuorumError::TimedOut(_) => ResponseError::RequestTimedOut,
        // Brokers and admin clients send the request again at once.
        QuorumError::Superseded | QuorumError::NotLeader => ResponseError::NotController,
    };
    Refusal::new(code, error)
}
