use super::*;

const CONSUMER_SESSION_MS: i32 = 45_000;

/// Two members with two partitions each.
fn pair(world: &mut World) -> (Modern, Modern) {
    let (mut a, mut b) = (Modern::new("a"), Modern::new("b"));
    assert_eq!(a.beat(world), Ok(4));
    assert_eq!(b.beat(world), Ok(0));
    assert_eq!(a.beat(world), Ok(2));
    assert_eq!(b.beat(world), Ok(0), "a has not yet said that it has let go");
    assert_eq!((a.beat(world), b.beat(world)), (Ok(2), Ok(2)));
    (a, b)
}

fn all_of_t(world: &World) -> Bytes {
    let topic = world.topic_id("t");
    let all: Vec<_> = (0..4).map(|index| PartitionId { topic, index }).collect();
    embedded::encode_assignment(&all, &[0, 1], &world.image)
}

#[test]
fn heartbeats_of_a_stable_group_store_nothing() {
    let world = &mut World::new(&[]);
    let (mut a, _) = pair(world);
    let stored = world.log.len();
    world.create_topic("other", 1);
    world.reload();
    assert_eq!((a.beat(world), world.log.len()), (Ok(2), stored));
    world.check_state("consumer Stable");
}

#[test]
fn a_silent_members_partitions_go_to_the_others() {
    let world = &mut World::new(&[]);
    let (mut a, mut b) = pair(world);
    world.pass(CONSUMER_SESSION_MS - 1);
    assert_eq!(a.beat(world), Ok(2));
    world.pass(1);
    assert_eq!((a.beat(world), b.beat(world)), (Ok(4), Err(UnknownMemberId)));
}

#[test]
fn a_member_that_will_not_let_go_is_removed_after_its_rebalance_timeout() {
    let world = &mut World::new(&[]);
    let (mut a, mut b) = (Modern::new("a"), Modern::new("b"));
    a.beat(world).unwrap();
    for _ in 0..2 {
        assert_eq!(b.beat(world), Ok(0));
        assert_eq!(a.send(world).error_code, 0);
        world.pass(REBALANCE_MS / 2);
    }
    assert_eq!((b.beat(world), a.beat(world)), (Ok(4), Err(UnknownMemberId)));
}

#[test]
fn a_static_member_that_has_left_for_now_keeps_its_partitions_for_one_session() {
    let world = &mut World::new(&[]);
    let (mut a, mut b) = pair(world);
    b.request.instance_id = Some("i".into());
    b.request.member_epoch = 0;
    b.owned.clear();
    b.beat(world).unwrap();
    let held = b.owned.clone();
    b.leave(world, -2);
    world.reload();
    b.request.member_id = "restarted".into();
    assert_eq!((a.beat(world), b.beat(world), &b.owned), (Ok(2), Ok(2), &held));
    b.leave(world, -2);
    world.pass(CONSUMER_SESSION_MS - 1);
    assert_eq!(a.beat(world), Ok(2));
    world.pass(1);
    assert_eq!(a.beat(world), Ok(4));
}

#[test]
fn members_that_come_close_together_share_one_assignment() {
    let world = &mut World::new(&["group.consumer.assignment.interval.ms=1000"]);
    let mut a = Modern::new("a");
    assert_eq!(a.beat(world), Ok(4));
    ["b", "c", "d"].into_iter().for_each(|id| assert_eq!(Modern::new(id).beat(world), Ok(0)));
    world.pass(999);
    assert_eq!(a.beat(world), Ok(4));
    world.check_state("consumer Assigning");
    world.pass(1);
    assert_eq!(a.beat(world), Ok(1));
}

#[test]
fn a_pattern_follows_the_topics_whose_whole_names_match() {
    let (world, mut member) = (&mut World::new(&[]), Modern::new("a"));
    member.request.subscribed_topic_names = Some(vec![]);
    member.request.subscribed_topic_regex = Some(r"t|logs\.\w+".into());
    assert_eq!(member.beat(world), Ok(4));
    for name in ["tt", "old.logs.web", "logs.web"] {
        world.create_topic(name, 1);
    }
    assert_eq!(member.beat(world), Ok(5));
    world.delete_topic("t");
    world.add_partitions("logs.web", 1);
    member.beat(world).unwrap();
    assert_eq!(member.beat(world), Ok(2));
    member.request.subscribed_topic_regex = Some("".into());
    assert_eq!(member.beat(world), Ok(0));
}

#[test]
fn what_is_too_large_is_refused_and_leaves_no_group() {
    let long = text(&"x".repeat(40_000));
    let check = |edit: &dyn Fn(&mut ConsumerGroupHeartbeatRequest), expected| {
        let (world, mut member) = (&mut World::new(&[]), Modern::new("a"));
        edit(&mut member.request);
        assert_eq!(member.beat(world), Err(expected));
        assert!(world.log.is_empty() && world.groups.groups.is_empty());
    };
    let pattern = |it: &mut ConsumerGroupHeartbeatRequest, pattern: &str| {
        it.subscribed_topic_regex = Some(text(pattern));
    };
    check(&|it| it.group_id = GroupId(long.clone()), InvalidGroupId);
    check(&|it| it.member_id = long.clone(), InvalidRequest);
    check(&|it| it.rack_id = Some(long.clone()), InvalidRequest);
    check(&|it| it.subscribed_topic_names = Some(vec![topic_name(&long)]), InvalidRequest);
    check(&|it| pattern(it, &long), InvalidRequest);
    check(&|it| pattern(it, "((a{1000}){1000}){1000}"), InvalidRegularExpression);
    check(&|it| pattern(it, &("(".repeat(9000) + &")".repeat(9000))), InvalidRegularExpression);
}

#[test]
fn a_pattern_may_repeat_a_class_as_often_as_a_name_is_long() {
    let (world, mut member) = (&mut World::new(&[]), Modern::new("a"));
    member.request.subscribed_topic_names = None;
    for pattern in [r"\w{1,249}", r".{1,249}", r"[^.]+", r"(?i)T", r"\pL"] {
        member.request.subscribed_topic_regex = Some(pattern.into());
        assert_eq!(member.beat(world), Ok(4), "{pattern}");
    }
}

#[test]
fn a_pattern_may_quote_as_in_re2() {
    let cases = [
        (r"\Qa.b\E", Ok(1)),
        (r"\Qa.\E.", Ok(1)),
        (r"\Qa.b", Ok(1)),
        (r"a.b|\\Q", Ok(3)),
        ("a\\", Err(InvalidRegularExpression)),
    ];
    for (pattern, expected) in cases {
        let (world, mut member) = (&mut World::new(&[]), Modern::new("a"));
        world.create_topic("a.b", 1);
        world.create_topic("a-b", 2);
        member.request.subscribed_topic_names = None;
        member.request.subscribed_topic_regex = Some(pattern.into());
        assert_eq!(member.beat(world), expected, "{pattern}");
    }
}

#[test]
fn a_full_group_refuses_members() {
    let world = &mut World::new(&["group.consumer.max.size=2"]);
    pair(world);
    assert_eq!(Modern::new("c").beat(world), Err(GroupMaxSizeReached));
}

#[test]
fn the_policy_says_which_way_a_group_with_members_may_move() {
    let cases = [
        ("bidirectional", Ok(0), "classic PreparingRebalance"),
        ("upgrade", Ok(0), "consumer Assigning"),
        ("downgrade", Err(GroupIdNotFound), "classic Stable"),
        ("disabled", Err(GroupIdNotFound), "classic Stable"),
    ];
    for (policy, joined, state) in cases {
        let world = &mut World::new(&[&format!("group.consumer.migration.policy={policy}")]);
        let (all, mut new) = (all_of_t(world), Modern::new("a"));
        Old::new().settle(world, all);
        assert_eq!(new.beat(world), joined);
        new.leave(world, -1);
        world.reload();
        world.check_state(state);
    }
}

#[test]
fn an_empty_group_takes_either_protocol_and_keeps_its_offsets() {
    let world = &mut World::new(&["group.consumer.migration.policy=disabled"]);
    let old = Old::new().settle(world, "not an assignment");
    old.commit(world, "t", 7).unwrap();
    let mut new = Modern::new("a");
    assert_eq!(new.beat(world), Err(GroupIdNotFound));
    old.leave(world).unwrap();
    assert_eq!(new.beat(world), Ok(4));
    new.leave(world, -1);
    Old::new().settle(world, "all");
    world.compact(world.log.len());
    world.reload();
    world.check_state("classic Stable");
    assert_eq!((world.offsets(), world.log.len()), (vec![("t".into(), 0, 7)], 2));
}

#[test]
fn an_upgrade_does_not_hand_out_what_a_cooperative_member_is_still_giving_up() {
    let (world, mut old) = (&mut World::new(&[]), Old::new());
    old.request.protocols[0].metadata = subscription(&["t"], &[0, 1, 2, 3].map(|it| ("t", it)));
    let (mut old, mut new) = (old.settle(world, ""), Modern::new("a"));
    assert_eq!(new.beat(world), Ok(0));
    assert_eq!(old.heartbeat(world), Err(RebalanceInProgress));
    old.request.protocols[0].metadata = subscription(&["t"], &[]);
    old.join_at_once(world);
    assert_eq!(new.beat(world), Ok(2));
}
