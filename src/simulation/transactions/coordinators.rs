//! Runs the coordinator on each leader of one replicated partition, as the shard and the courier do.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ListTransactionsRequest;

use super::{Asker, Message, Outbox, PATIENCE, Question};
use crate::config::{self, TransactionConfig};
use crate::coordinator::transactions::Filter;
use crate::coordinator::{Decision, Machine, Now, Release, Reply, Tick, Transactions};
use crate::partition::{Acks, Duty, Uptime};
use crate::record::{Ending, Marker, single_batch};
use crate::simulation::checker::Coverage;
use crate::simulation::replica::batch;
use crate::simulation::world::World;
use crate::types::{NodeId, Offset, ProducerId, Timestamp};

const TIMEOUT_MS: i32 = 4000;

pub struct Coordinators {
    pub world: World,
    config: TransactionConfig,
    hosts: BTreeMap<NodeId, Host>,
    /// The batches whose headers are in the logs, by label.
    bodies: BTreeMap<u32, Bytes>,
    outbox: Outbox,
}

struct Host {
    tenure: u64,
    machine: Transactions,
    held: VecDeque<(Offset, Vec<Release>, Vec<Decision>)>,
    /// Each with the time at which its markers are next sent.
    errands: BTreeMap<u32, (Decision, Uptime)>,
}

fn now_at(uptime: Uptime) -> Now {
    Now { wall: Timestamp(uptime.as_millis() as i64), tick: Tick(uptime.as_millis() as u64) }
}

impl Coordinators {
    pub fn new(world: World, outbox: Outbox) -> Self {
        let often = "transaction.abort.timed.out.transaction.cleanup.interval.ms=100".to_owned();
        let config = config::load(None, &[often]).unwrap().config.transactions;
        Self { world, config, hosts: BTreeMap::new(), bodies: BTreeMap::new(), outbox }
    }

    pub fn ask(&mut self, client: usize, question: Question, asker: Asker) {
        let fresh = Some(ProducerId(self.world.next_serial().into()));
        let Some(node) = self.world.any_leader() else { return };
        let Some(host) = self.hosts.get_mut(&node) else { return };
        if let Asker::Leader(.., guard) = asker
            && let Duty::Lead(epoch) = self.world.nodes[&node].replica.role.duty()
            && !guard.believes(epoch)
        {
            return;
        }
        let (id, outbox) = (client.to_string(), Rc::clone(&self.outbox));
        let act = move |it: &mut Transactions| {
            let id = client.to_string();
            let answer = match question {
                Question::Init => it.init(&id, TIMEOUT_MS, None, fresh).map(Option::unwrap),
                Question::End(author, outcome, protocol) => {
                    it.end(&id, author, outcome, protocol, fresh).map(Option::unwrap)
                }
                Question::Enlist(author, partition, how) => {
                    let partitions = [("t".parse().unwrap(), partition as i32)];
                    it.enlist(&id, author, &partitions, how).and_then(|it| it[0]).map(|()| author)
                }
            };
            let send =
                move |answer| outbox.borrow_mut().push(Message::Answer(client, answer, asker));
            it.output().reply(Reply::new(send), answer);
        };
        match question {
            Question::End(..) => act(&mut host.machine),
            _ => host.machine.once_settled(&id, act),
        }
    }

    pub fn marker_written(&mut self, errand: u32, partition: usize) {
        let errands = self.hosts.values_mut().filter_map(|host| host.errands.get_mut(&errand));
        errands.for_each(|(it, _)| it.partitions.retain(|it| it.1 != partition as i32));
    }

    pub fn are_idle(&self) -> bool {
        let unfinished = ["Ongoing", "PrepareCommit", "PrepareAbort"].map(Into::into).into();
        let request = ListTransactionsRequest::default().with_state_filters(unfinished);
        let filter = Filter::new(&request).unwrap();
        !self.hosts.is_empty() && self.hosts.values().all(|it| it.machine.list(&filter).is_empty())
    }

    pub fn work(&mut self, coverage: &mut Coverage) {
        for node in self.world.nodes.keys().copied().collect::<Vec<_>>() {
            let tenure = self.world.nodes[&node].replica.tenure;
            let host = self.hosts.remove(&node).filter(|it| it.tenure == tenure);
            let host = host.or_else(|| self.load(node, coverage));
            let host = host.and_then(|host| self.serve(node, host));
            self.hosts.extend(host.map(|host| (node, host)));
            self.world.judge(node);
        }
    }

    fn load(&self, node: NodeId, coverage: &mut Coverage) -> Option<Host> {
        let replica = &self.world.nodes[&node].replica;
        let leadership = replica.role.leadership().ok()?;
        if leadership.assigned() > replica.disk.end() || !leadership.has_enough_replicas() {
            return None;
        }
        let mut machine = Transactions::new(&self.config, now_at(self.world.now));
        for header in &replica.disk.batches {
            let batch = single_batch(&self.bodies[&header.crc]).unwrap();
            for record in batch.records(&mut Vec::new(), usize::MAX).unwrap().flatten() {
                machine.replay(record.key.unwrap(), record.value).unwrap();
            }
        }
        machine.loaded();
        let owed = machine.output().take_decisions();
        owed.iter().for_each(|_| coverage.note("markers left to the next coordinator"));
        let held = [(replica.disk.end(), Vec::new(), owed)].into();
        Some(Host { tenure: replica.tenure, machine, held, errands: BTreeMap::new() })
    }

    /// `None` once its state is ahead of its log for good.
    fn serve(&mut self, node: NodeId, mut host: Host) -> Option<Host> {
        let now = self.world.now;
        if self.world.nodes[&node].is_frozen {
            return Some(host);
        }
        host.machine.set_time(now_at(now));
        while host.machine.expire_one() {}
        for (_, (done, _)) in host.errands.extract_if(.., |_, it| it.0.partitions.is_empty()) {
            host.machine.markers_written(&done.id);
        }
        let (batches, releases) = host.machine.output().take();
        for bytes in batches {
            let label = self.world.next_serial();
            let replica = &mut self.world.nodes.get_mut(&node).unwrap().replica;
            replica.role.leadership().ok().filter(|it| it.has_enough_replicas())?;
            replica.append(batch(-1, -1, 1, label), Acks::All, now);
            self.bodies.insert(label, bytes);
        }
        let role = &self.world.nodes[&node].replica.role;
        let (Duty::Lead(coordinator_epoch), committed) = (role.duty(), role.high_watermark())
        else {
            return None;
        };
        let decisions = host.machine.output().take_decisions();
        host.held.push_back((role.leadership().ok()?.assigned(), releases, decisions));
        while let Some((_, releases, decisions)) = host.held.pop_front_if(|it| it.0 <= committed) {
            releases.into_iter().for_each(|release| release());
            host.errands
                .extend(decisions.into_iter().map(|it| (self.world.next_serial(), (it, now))));
        }
        for (&errand, (decision, due)) in host.errands.iter_mut().filter(|it| it.1.1 <= now) {
            *due = now + PATIENCE;
            let Decision { author, outcome, protocol, .. } = *decision;
            let ending = Ending { author, marker: Marker { outcome, coordinator_epoch }, protocol };
            let markers =
                decision.partitions.iter().map(|it| Message::Marker(it.1 as usize, ending, errand));
            self.outbox.borrow_mut().extend(markers);
        }
        Some(host)
    }
}
