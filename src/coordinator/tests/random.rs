//! Members of both protocols come and go, answers are lost, and the coordinator fails over.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const MEMBERS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Beat(usize),
    LoseAnswer(usize),
    Leave(usize),
    Resubscribe(usize),
    Classic(usize),
    ClassicLeave(usize),
    AddPartition,
    RecreateTopic,
    Pass,
    /// After compacting this many tenths of the log.
    FailOver(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let member = || 0..MEMBERS;
    let step = prop_oneof![
        8 => member().prop_map(Step::Beat),
        2 => member().prop_map(Step::LoseAnswer),
        3 => member().prop_map(Step::Leave),
        1 => member().prop_map(Step::Resubscribe),
        20 => member().prop_map(Step::Classic),
        1 => member().prop_map(Step::ClassicLeave),
        1 => Just(Step::AddPartition),
        1 => Just(Step::RecreateTopic),
        2 => Just(Step::Pass),
        2 => (0..=10usize).prop_map(Step::FailOver),
    ];
    vec(step, 0..150)
}

/// An eager consumer of "t": it gives everything up before it joins.
struct Eager {
    member: Old,
    owned: Partitions,
    phase: Phase,
}

enum Phase {
    Outside,
    Joining(Awaited<JoinGroupResponse>),
    Syncing(Awaited<SyncGroupResponse>),
    Working,
}

impl Eager {
    fn new() -> Self {
        let member = Old { version: 4, ..Old::new() };
        Self { member, owned: Partitions::new(), phase: Phase::Outside }
    }

    fn step(&mut self, world: &mut World) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Outside) {
            Phase::Outside => Phase::Joining(self.member.join(world)),
            Phase::Joining(it) if it.waits() => Phase::Joining(it),
            Phase::Syncing(it) if it.waits() => Phase::Syncing(it),
            Phase::Joining(it) => {
                let answer = it.answer();
                self.member.generation = answer.generation_id;
                self.member.request.member_id = match error_of(answer.error_code) {
                    Some(UnknownMemberId) => StrBytes::default(),
                    _ => answer.member_id.clone(),
                };
                match answer.error_code {
                    0 => Phase::Syncing(self.member.sync(world, &shares(&answer, world))),
                    _ => Phase::Outside,
                }
            }
            Phase::Syncing(it) => {
                let answer = it.answer();
                self.owned = embedded::assignment(&answer.assignment, &world.image).unwrap();
                if answer.error_code == 0 { Phase::Working } else { Phase::Outside }
            }
            Phase::Working if self.member.heartbeat(world).is_ok() => Phase::Working,
            Phase::Working => {
                self.owned.clear();
                Phase::Outside
            }
        };
    }
}

/// What a leader assigns.
fn shares<'a>(answer: &'a JoinGroupResponse, world: &World) -> Vec<(&'a str, Bytes)> {
    let (topic, count) = (world.image.topic("t").unwrap(), answer.members.len());
    let share = |(place, member): (usize, &'a join_group_response::JoinGroupResponseMember)| {
        let indexes = (place as i32..topic.partitions.len() as i32).step_by(count);
        let share: Vec<_> = indexes.map(|index| PartitionId { topic: topic.id, index }).collect();
        (member.member_id.as_str(), embedded::encode_assignment(&share, &[0, 1], &world.image))
    };
    answer.members.iter().enumerate().map(share).collect()
}

struct Run {
    world: World,
    new: [Modern; MEMBERS],
    old: [Eager; MEMBERS],
}

impl Run {
    fn take(&mut self, step: Step) {
        let Self { world, new, old } = self;
        match step {
            Step::Beat(at) => drop(new[at].beat(world)),
            Step::LoseAnswer(at) => drop(new[at].send(world)),
            Step::Leave(at) => new[at].leave(world, -1),
            Step::Resubscribe(at) => {
                let pattern = &mut new[at].request.subscribed_topic_regex;
                *pattern = Some(if pattern.as_deref() == Some("u.*") { "" } else { "u.*" }.into());
            }
            Step::Classic(at) => old[at].step(world),
            Step::ClassicLeave(at) => {
                let _ = std::mem::replace(&mut old[at], Eager::new()).member.leave(world);
            }
            Step::AddPartition => world.add_partitions("u", 1),
            Step::RecreateTopic => {
                world.delete_topic("u");
                world.create_topic("u", 2);
            }
            // Too little for a session to end, which may leave a member unaware for a while.
            Step::Pass => world.pass(20),
            Step::FailOver(tenths) => {
                let before = world.groups.describe_consumer(GROUP);
                world.compact(world.log.len() * tenths / 10);
                world.reload();
                assert_eq!(world.groups.describe_consumer(GROUP), before);
                for eager in old {
                    match &eager.phase {
                        Phase::Joining(it) if it.waits() => eager.phase = Phase::Outside,
                        Phase::Syncing(it) if it.waits() => eager.phase = Phase::Outside,
                        _ => {}
                    }
                }
            }
        }
        let mut owned = self.owned();
        let count = owned.len();
        owned.dedup();
        assert_eq!(owned.len(), count, "a partition has two owners after {step:?}");
    }

    fn owned(&self) -> Vec<PartitionId> {
        let owned = self.new.iter().map(|it| &it.owned).chain(self.old.iter().map(|it| &it.owned));
        let mut owned: Vec<_> = owned.flatten().copied().collect();
        owned.sort();
        owned
    }
}

proptest! {
    #![proptest_config(crate::seeded::cases(100))]

    #[test]
    fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one(steps in steps()) {
        let mut world = World::new(&["group.consumer.assignment.interval.ms=30"]);
        world.create_topic("u", 3);
        let (new, old) = (["a", "b", "c"].map(Modern::new), [(); MEMBERS].map(|()| Eager::new()));
        let mut run = Run { world, new, old };
        steps.into_iter().for_each(|step| run.take(step));

        // Long enough for the sessions of members that a failover brought back to end.
        for _ in 0..30 {
            (0..MEMBERS).flat_map(|at| [Step::Beat(at), Step::Classic(at)]).for_each(|it| run.take(it));
            run.world.pass(1000);
        }
        run.world.check_state("consumer Stable");
        let reads_u = run.new.iter().any(|it| it.request.subscribed_topic_regex == Some("u.*".into()));
        let expected = if reads_u { run.world.image.partition_count() } else { 4 };
        prop_assert_eq!(run.owned().len(), expected);
    }
}
