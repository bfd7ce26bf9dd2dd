//! Acts on what replicas report. A report that is stale or does not fit is passed over in silence.

use serde::{Deserialize, Serialize};

use super::elections::Revising;
use super::revise::Revised;
use super::{Command, Draft};
use crate::metadata::{LogEnd, Report};
use crate::types::{BrokerEpoch, NodeId, PartitionId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyReports {
    pub from: NodeId,
    /// The sender's when it made the reports.
    pub epoch: BrokerEpoch,
    pub reports: Vec<Report>,
}

impl Command for ApplyReports {
    type Outcome = ();

    fn decide(self, draft: &mut Draft) {
        if draft.standing(self.from, self.epoch).is_none() {
            return;
        }
        let mut revised = Revised::default();
        for report in &self.reports {
            let edit = |partition: &mut Revising| apply(draft, partition, self.from, report);
            draft.revise(&mut revised, report.partition(), edit);
        }
        draft.push_revised(revised);
    }
}

/// Says that replicas which had failed are online again, with new logs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenewReplicas {
    pub from: NodeId,
    pub epoch: BrokerEpoch,
    pub partitions: Vec<PartitionId>,
}

impl Command for RenewReplicas {
    type Outcome = ();

    fn decide(self, draft: &mut Draft) {
        if draft.standing(self.from, self.epoch).is_none() {
            return;
        }
        let mut revised = Revised::default();
        for &id in &self.partitions {
            draft.revise(&mut revised, id, |partition: &mut Revising| {
                if partition.state.failed.contains(&self.from) {
                    partition.state.failed.retain(|&other| other != self.from);
                    // In a new epoch the leader forgets how far the old log had come.
                    partition.set_leader(partition.state.leader);
                }
            });
        }
        draft.push_revised(revised);
    }
}

fn apply(draft: &Draft, partition: &mut Revising, from: NodeId, report: &Report) {
    let state = &partition.state;
    match *report {
        Report::Isr { leader_epoch, partition_epoch, ref isr, ref joining, .. } => {
            let is_current = (state.leader, state.leader_epoch, state.partition_epoch)
                == (Some(from), leader_epoch, partition_epoch);
            let may_join = |node: NodeId| {
                let vouched = |&(id, epoch): &_| id == node && draft.standing(id, epoch).is_some();
                state.replicas.contains(&node)
                    && partition.can_serve(node)
                    && joining.iter().any(vouched)
            };
            if is_current
                && isr.contains(&from)
                && isr.iter().all(|&node| state.isr.contains(&node) || may_join(node))
            {
                partition.set_isr(isr);
                // Even if the ISR is the same: the leader waits for the epoch to move.
                partition.state.partition_epoch.0 += 1;
            }
        }
        Report::LogEnd { leader_epoch, last_epoch, end, .. } => {
            if leader_epoch == state.leader_epoch && state.awaits_log_end_of(from) {
                partition.set_log_end(from, Some(LogEnd { last_epoch, end }));
            }
        }
        Report::Stalled { .. } => {
            if state.can_spare(from) {
                partition.remove_from_isr(from);
            }
        }
        Report::LogFailed { .. } => {
            if state.replicas.contains(&from) && !state.failed.contains(&from) {
                partition.state.failed.push(from);
                partition.distrust(from);
            }
        }
    }
}
