//! Transactions over three replicated partitions, each a [`World`] with faults of its own. One is
//! of `__transaction_state`, and each node that believes itself its leader runs the real coordinator.
//! What passes between clients, coordinators and leaders is lost, delayed and repeated.

mod clients;
mod coordinators;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::checker::Coverage;
use super::replica::{Replica, marker_in, with_marker};
use super::world::World;
use crate::coordinator::transactions::Enlist;
use crate::partition::{Acks, Guard, Uptime};
use crate::record::{Author, BatchHeader, Ending, Outcome, Protocol};
use crate::types::{NodeId, Offset, Timestamp};
use clients::{Client, Intent};
use coordinators::Coordinators;

const SEEDS: u64 = 24;
const FAULTY_STEPS: u32 = 2500;
const HEALING_STEPS: u32 = 3000;
const PARTITIONS: usize = 2;
/// After this a request is sent again.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
struct Write {
    client: usize,
    partition: usize,
    header: BatchHeader,
    protocol: Protocol,
}

#[derive(Clone, Copy, Debug)]
enum Question {
    Init,
    Enlist(Author, usize, Enlist),
    End(Author, Outcome, Protocol),
}

/// Who awaits a coordinator's answer.
#[derive(Clone, Copy, Debug)]
enum Asker {
    /// With the number of its request.
    Client(u32),
    Leader(NodeId, Write, Guard),
}

#[derive(Clone, Copy, Debug)]
enum Message {
    /// About the transactional id of the client with this number.
    Ask(usize, Question, Asker),
    Answer(usize, Result<Author, ResponseError>, Asker),
    Write(Write),
    /// For a partition, with the number of its errand.
    Marker(usize, Ending, u32),
}

type Outbox = Rc<RefCell<Vec<Message>>>;

struct System {
    random: Rng,
    coordinators: Coordinators,
    partitions: Vec<World>,
    clients: Vec<Client>,
    outbox: Outbox,
    in_transit: BTreeMap<(Uptime, u32), Message>,
    serial: u32,
    is_healed: bool,
    is_replayed: bool,
    /// The errand of each marker, by partition and label.
    markers: BTreeMap<(usize, u32), u32>,
    /// Every record that a `read_committed` consumer could have had, by partition and label.
    seen: BTreeSet<(usize, u32)>,
    coverage: Coverage,
}

fn world(seed: u64) -> World {
    let mut world = World::new(seed);
    // Consumers and coordinators here read from offset zero.
    world.faults.deletes = false;
    world
}

/// The labels that a consumer gets from this replica, by the rules that clients follow.
fn consume(replica: &Replica) -> Vec<u32> {
    let stable = replica.producers.last_stable(Offset(0), replica.role.high_watermark());
    let (mut labels, mut aborting) = (Vec::new(), BTreeSet::new());
    for header in replica.disk.batches.iter().take_while(|it| it.base_offset < stable) {
        let begins = replica.aborted.iter().filter(|it| it.first == header.base_offset);
        aborting.extend(begins.map(|it| it.producer));
        match marker_in(header).map(|it| it.outcome) {
            Some(Outcome::Abort) => _ = aborting.remove(&header.producer_id),
            None if !aborting.contains(&header.producer_id) => labels.push(header.crc),
            _ => {}
        }
    }
    labels
}

impl System {
    fn new(seed: u64) -> Self {
        let (mut random, outbox) = (Rng::with_seed(seed), Outbox::default());
        let kinds = [Protocol::Bumping, Protocol::Verifying].map(|it| [(it, 10), (it, 500)]);
        Self {
            coordinators: Coordinators::new(world(random.u64(..)), Rc::clone(&outbox)),
            partitions: (0..PARTITIONS).map(|_| world(random.u64(..))).collect(),
            clients: kinds.into_iter().flatten().enumerate().map(Client::new).collect(),
            random,
            outbox,
            in_transit: BTreeMap::new(),
            serial: 0,
            is_healed: false,
            is_replayed: super::number("SIMULATION_SEED").is_some(),
            markers: BTreeMap::new(),
            seen: BTreeSet::new(),
            coverage: Coverage::default(),
        }
    }

    fn worlds(&mut self) -> impl Iterator<Item = &mut World> {
        self.partitions.iter_mut().chain([&mut self.coordinators.world])
    }

    fn run(&mut self) {
        for step in 0..FAULTY_STEPS {
            if step % 12 == 0 {
                self.worlds().for_each(World::inject_fault);
            }
            let now = self.coordinators.world.now;
            for client in &mut self.clients {
                let message = client.act(now, &mut self.random, &mut self.partitions);
                self.outbox.borrow_mut().extend(message);
            }
            self.step();
            if step % 16 == 0 {
                self.look();
            }
        }
        // The clients are gone, so only timeouts end what they have begun.
        self.is_healed = true;
        self.worlds().for_each(World::heal);
        let has_settled = (0..HEALING_STEPS).any(|_| {
            self.step();
            self.in_transit.is_empty()
                && self.worlds().all(|it| it.has_settled())
                && self.coordinators.are_idle()
        });
        assert!(has_settled, "a transaction never ends");
        self.look();
        self.judge();
    }

    fn step(&mut self) {
        self.worlds().for_each(World::step);
        let now = self.coordinators.world.now;
        while let Some(due) = self.in_transit.first_entry().filter(|it| it.key().0 <= now) {
            let message = due.remove();
            if self.is_replayed {
                println!("{now:?}: {message:?}");
            }
            self.receive(message);
        }
        for (partition, world) in self.partitions.iter_mut().enumerate() {
            for label in world.acknowledged.drain(..) {
                match self.markers.get(&(partition, label)) {
                    Some(&errand) => self.coordinators.marker_written(errand, partition),
                    None => self.clients.iter_mut().for_each(|it| it.written(partition, label)),
                }
            }
        }
        self.coordinators.work(&mut self.coverage);
        for message in self.outbox.take() {
            let delay_ms = match self.random.u8(..25) {
                0 if !self.is_healed => continue,
                1 | 2 if !self.is_healed => self.random.u64(..1000),
                _ => self.random.u64(..30),
            };
            self.serial += 1;
            self.in_transit.insert((now + Duration::from_millis(delay_ms), self.serial), message);
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Ask(client, question, asker) => self.coordinators.ask(client, question, asker),
            Message::Answer(client, answer, Asker::Client(request)) => {
                self.clients[client].answered(request, answer, &mut self.coverage);
            }
            Message::Answer(_, Ok(_), Asker::Leader(node, write, guard)) => {
                self.append(node, write, guard)
            }
            Message::Answer(..) => self.coverage.note("write refused by the coordinator"),
            Message::Write(write) => self.guard(write),
            Message::Marker(partition, ending, errand) => self.mark(partition, ending, errand),
        }
    }

    fn guard(&mut self, write: Write) {
        let (world, header) = (&mut self.partitions[write.partition], write.header);
        let Some(node) = world.any_leader() else { return };
        let Replica { role, producers, .. } = &mut world.nodes.get_mut(&node).unwrap().replica;
        let leadership = role.leadership_mut().unwrap();
        match leadership.guard(header.author(), header.base_sequence, write.protocol, producers) {
            Ok(guard) if guard.is_open => self.append(node, write, guard),
            Ok(guard) => {
                let how = match write.protocol {
                    Protocol::Bumping => Enlist::Add(Protocol::Bumping),
                    Protocol::Verifying => Enlist::Verify,
                };
                let question = Question::Enlist(header.author(), write.partition, how);
                let asker = Asker::Leader(node, write, guard);
                self.outbox.borrow_mut().push(Message::Ask(write.client, question, asker));
            }
            Err(_) => {}
        }
    }

    fn append(&mut self, node: NodeId, Write { partition, header, .. }: Write, guard: Guard) {
        let world = &mut self.partitions[partition];
        let replica = &mut world.nodes.get_mut(&node).unwrap().replica;
        let Ok(leadership) = replica.role.leadership_mut() else { return };
        match leadership.admit(header.author(), header.base_sequence, guard, &replica.producers) {
            Ok(()) => replica.append(header, Acks::All, world.now),
            Err(ResponseError::InvalidTxnState) => {
                self.coverage.note("write overtaken by a marker")
            }
            Err(_) => {}
        }
        world.judge(node);
    }

    fn mark(&mut self, partition: usize, ending: Ending, errand: u32) {
        let world = &mut self.partitions[partition];
        let (Some(node), crc) = (world.any_leader(), world.next_serial()) else { return };
        let replica = &mut world.nodes.get_mut(&node).unwrap().replica;
        match replica.role.leadership().unwrap().admit_marker(ending, &replica.producers) {
            Ok(()) => {
                let header = ending.marker.to_batch(ending.author, Timestamp(0)).header;
                self.markers.insert((partition, crc), errand);
                replica.append(
                    with_marker(BatchHeader { crc, ..header }, ending.marker),
                    Acks::All,
                    world.now,
                );
            }
            Err(ResponseError::InvalidProducerEpoch) => {
                self.coverage.note("late marker refused");
                self.coordinators.marker_written(errand, partition);
            }
            Err(_) => self.coverage.note("coordinator fenced"),
        }
        world.judge(node);
    }

    fn look(&mut self) {
        for (partition, world) in self.partitions.iter().enumerate() {
            let labels = world.nodes.values().flat_map(|node| consume(&node.replica));
            self.seen.extend(labels.map(|label| (partition, label)));
        }
    }

    fn judge(&mut self) {
        for (partition, world) in self.partitions.iter().enumerate() {
            let seen = self.seen.iter().filter(|it| it.0 == partition).map(|it| it.1);
            for node in &world.metadata.partition().replicas {
                let replica = &world.nodes[node].replica;
                let end = replica.disk.end();
                assert_eq!(
                    replica.producers.last_stable(Offset(0), end),
                    end,
                    "a transaction hangs in partition {partition}: {:?}",
                    replica.producers.summaries()
                );
                let mut labels = consume(replica);
                labels.sort_unstable();
                assert!(
                    labels.into_iter().eq(seen.clone()),
                    "consumers do not all see the same, once"
                );
            }
        }
        // In the older protocol a late request may join or end the next transaction, as in Kafka.
        let bumping = self.clients.iter().filter(|it| it.protocol == Protocol::Bumping);
        for (records, intent) in bumping.flat_map(|it| &it.transactions) {
            let seen = records.iter().filter(|it| self.seen.contains(it)).count();
            match intent {
                Intent::None => assert_eq!(seen, 0, "{records:?} were never committed"),
                Intent::Commits => {
                    assert!(seen == 0 || seen == records.len(), "{records:?} are split")
                }
                Intent::Committed => assert_eq!(seen, records.len(), "{records:?} are lost"),
            }
        }
    }
}

#[test]
fn transactions_are_whole_and_all_end_through_random_faults() {
    let replayed = super::number("SIMULATION_SEED");
    let count = super::number("SIMULATION_SEEDS").unwrap_or(SEEDS);
    let mut seen = Coverage::default();
    for seed in replayed.map_or(0..count, |it| it..it + 1) {
        let mut system = System::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| system.run()));
        assert!(outcome.is_ok(), "to replay: SIMULATION_SEED={seed} cargo test --lib simulation");
        seen.add(&system.coverage);
    }
    println!("{seen:?}");
    let paths = [
        "committed",
        "aborted",
        "producer fenced",
        "markers left to the next coordinator",
        "write refused by the coordinator",
        "write overtaken by a marker",
        "late marker refused",
    ];
    assert!(replayed.is_some() || paths.iter().all(|it| seen.has(it)), "the faults miss a path");
}
