use super::*;

/// A stable group of a leader that has "one" and a follower that has "two".
fn pair(world: &mut World, first: Old, mut second: Old) -> (Old, Old) {
    let mut first = first.settle(world, "all");
    let joining = second.join(world);
    assert_eq!(first.join_at_once(world).members.len(), 2);
    second.accept(joining);
    let syncing = second.sync(world, &[]);
    assert!(syncing.waits());
    first.sync(world, &[(first.id(), "one".into()), (second.id(), "two".into())]);
    assert_eq!(syncing.answer().assignment, "two");
    (first, second)
}

fn keep_alive(world: &mut World, member: &Old, ms: i32) {
    for _ in 0..ms / 1000 {
        let _ = member.heartbeat(world);
        world.pass(1000);
    }
}

#[test]
fn a_member_id_is_demanded_only_from_version_4_and_only_of_dynamic_members() {
    let answer = |member: Old| error_of(member.join(&mut World::new(&[])).answer().error_code);
    assert_eq!(answer(Old { version: 3, ..Old::new() }), None);
    assert_eq!(answer(Old { version: 4, ..Old::new() }), Some(MemberIdRequired));
    assert_eq!(answer(Old::of_instance("i")), None);
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_up_for_one_session() {
    let world = &mut World::new(&[]);
    let mut member = Old::new().settle(world, "all");
    Old { version: 4, ..Old::new() }.join(world);
    let joining = member.join(world);
    world.pass(SESSION_MS - 1);
    assert!(joining.waits());
    world.pass(1);
    assert_eq!(member.accept(joining).members.len(), 1);
}

#[test]
fn the_first_rebalance_waits_for_as_long_as_members_keep_coming() {
    let world = &mut World::new(&["group.initial.rebalance.delay.ms=3000"]);
    let first = Old::new().join(world);
    world.pass(2999);
    Old::new().join(world);
    world.pass(3000);
    assert!(first.waits());
    world.pass(1);
    assert_eq!(first.answer().members.len(), 2);
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let world = &mut World::new(&[]);
    let (mut first, second) = pair(world, Old::new(), Old::new());
    keep_alive(world, &first, SESSION_MS - 1000);
    assert_eq!(first.heartbeat(world), Ok(()));
    world.pass(1000);
    assert_eq!(first.heartbeat(world), Err(RebalanceInProgress));
    assert_eq!(first.join_at_once(world).members.len(), 1);
    assert_eq!(second.commit(world, "t", 1), Err(UnknownMemberId));
}

#[test]
fn a_member_that_does_not_join_in_time_is_left_out_while_one_that_waits_outlasts_its_session() {
    let world = &mut World::new(&[]);
    let (stuck, mut second) = (Old::new().settle(world, "all"), Old::new());
    let joining = second.join(world);
    keep_alive(world, &stuck, REBALANCE_MS - 1000);
    assert!(joining.waits());
    keep_alive(world, &stuck, 1000);
    let answer = second.accept(joining);
    assert_eq!((answer.leader.as_str(), answer.members.len()), (second.id(), 1));
    assert_eq!(stuck.heartbeat(world), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let world = &mut World::new(&[]);
    let (mut leader, mut second) = pair(world, Old::new(), Old::new());
    let joining = leader.join(world);
    second.join_at_once(world);
    leader.accept(joining);
    let syncing = second.sync(world, &[]);
    keep_alive(world, &leader, REBALANCE_MS);
    assert_eq!(error_of(syncing.answer().error_code), Some(RebalanceInProgress));
    assert_eq!(leader.heartbeat(world), Err(UnknownMemberId));
}

#[test]
fn a_static_member_that_rejoins_a_stable_group_causes_no_rebalance() {
    let world = &mut World::new(&[]);
    let (first, second) = pair(world, Old::of_instance("a"), Old::of_instance("b"));
    let mut successor = Old::of_instance("b");
    assert_eq!(successor.join_at_once(world).generation_id, second.generation);
    world.reload();
    assert_eq!(successor.sync(world, &[]).answer().assignment, "two");
    assert_eq!(first.heartbeat(world), Ok(()));
    assert_eq!(second.heartbeat(world), Err(FencedInstanceId));
}

#[test]
fn a_static_member_that_rejoins_in_mid_rebalance_causes_another() {
    let world = &mut World::new(&[]);
    let (mut first, mut second) = pair(world, Old::of_instance("a"), Old::of_instance("b"));
    let joining = first.join(world);
    second.join_at_once(world);
    first.accept(joining);
    let (syncing, joining) = (second.sync(world, &[]), Old::of_instance("b").join(world));
    assert_eq!(error_of(syncing.answer().error_code), Some(FencedInstanceId));
    assert!(joining.waits());
    assert_eq!(first.heartbeat(world), Err(RebalanceInProgress));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place() {
    let world = &mut World::new(&[]);
    let (mut first, absent) = pair(world, Old::new(), Old::of_instance("b"));
    let joining = first.join(world);
    keep_alive(world, &absent, REBALANCE_MS);
    assert_eq!(first.accept(joining).members.len(), 2);
}

#[test]
fn a_stable_group_carries_on_under_the_next_coordinator_and_a_rebalance_starts_again() {
    let world = &mut World::new(&[]);
    let (first, second) = pair(world, Old::new(), Old::new());
    let before = world.groups.describe_classic(GROUP);
    Old::new().join(world);
    world.pass(SESSION_MS - 1);
    world.reload();
    assert_eq!(world.groups.describe_classic(GROUP), before);
    world.pass(SESSION_MS - 1);
    assert_eq!(first.heartbeat(world), Ok(()));
    world.pass(1);
    assert_eq!(second.heartbeat(world), Err(UnknownMemberId));
}

#[test]
fn a_full_group_refuses_members_and_shrinks_to_a_lowered_limit() {
    let world = &mut World::new(&["group.max.size=2"]);
    let (mut first, second) = pair(world, Old::new(), Old::new());
    assert_eq!(error_of(Old::new().join(world).answer().error_code), Some(GroupMaxSizeReached));
    assert_eq!(first.heartbeat(world), Ok(()));
    world.config.groups.classic_members_max = 1;
    world.reload();
    let joining = first.join(world);
    assert_eq!(error_of(second.join(world).answer().error_code), Some(GroupMaxSizeReached));
    assert_eq!(first.accept(joining).members.len(), 1);
}

#[test]
fn what_could_not_be_stored_is_refused_and_leaves_no_group() {
    let long = text(&"x".repeat(40_000));
    let check = |edit: &dyn Fn(&mut JoinGroupRequest), expected| {
        let (world, mut member) = (&mut World::new(&[]), Old::new());
        edit(&mut member.request);
        assert_eq!(error_of(member.join(world).answer().error_code), Some(expected));
        assert!(world.log.is_empty() && world.groups.groups.is_empty());
    };
    check(&|it| it.group_id = GroupId(long.clone()), InvalidGroupId);
    check(&|it| it.group_instance_id = Some(long.clone()), InvalidRequest);
    check(&|it| it.protocol_type = long.clone(), InvalidRequest);
    check(&|it| it.protocols[0].name = long.clone(), InvalidRequest);
    check(&|it| it.protocols = vec![it.protocols[0].clone(); 65], InvalidRequest);
    check(&|it| it.protocols[0].metadata = vec![0; STORED_BYTES_MAX].into(), GroupMaxSizeReached);
}
