use std::fs;

use super::{Finished, QUICK_GROUPS, Running, described, numbered, produce, run};
use crate::harness::{Node, batch_of, now_ms, wait_until};

fn groups(node: &Node, flags: &str) -> Finished {
    run(node, &format!("consumer-groups {flags}"))
}

/// Ten records in each of the two partitions of "t", and these groups at offset 4.
fn node_with(ids: &str) -> Node {
    let node = Node::start(&QUICK_GROUPS);
    node.client().create_topic("t", 2, &[]);
    for (partition, old) in [(0, 3), (1, 6)] {
        let day_old =
            batch_of(&vec!["x"; old], now_ms() - 86_400_000, ringroad::types::Codec::None, None);
        node.client().produce("t", partition, day_old);
        produce(&node, &format!("--topic t --partition {partition}"), &numbered(old..10)).output();
    }
    groups(&node, &format!("--reset-offsets {ids} --topic t --to-offset 4 --execute")).output();
    node
}

fn offsets(node: &Node, group: &str) -> String {
    described(node, &format!("--group {group}"), "CURRENT-OFFSET").join(" ")
}

#[test]
fn a_reset_changes_offsets_only_with_execute() {
    let node = node_with("--group g");
    assert_eq!(described(&node, "--group g", "LAG"), ["6", "6"]);
    for (flags, expected) in [
        ("--topic t:1 --shift-by 3", "4 7"),
        ("--all-topics --shift-by -5", "0 2"),
        ("--topic t --to-latest", "10 10"),
        ("--topic t --by-duration PT1H", "3 6"),
        ("--topic t:0 --to-offset 99", "10 6"),
        ("--topic t --to-earliest", "0 0"),
        ("--topic t:0 --to-datetime 2999-01-01T00:00:00.000", "10 0"),
    ] {
        let (before, flags) = (offsets(&node, "g"), format!("--reset-offsets --group g {flags}"));
        let unsaid = groups(&node, &flags);
        assert!(unsaid.stderr.contains("--execute option is missing"), "{unsaid:?}");
        assert_eq!(groups(&node, &format!("{flags} --dry-run")).output(), unsaid.stdout);
        assert_eq!(offsets(&node, "g"), before);
        assert_eq!(groups(&node, &format!("{flags} --execute")).output(), unsaid.stdout);
        assert_eq!(offsets(&node, "g"), expected, "{flags}");
    }
}

#[test]
fn an_export_restores_every_group_and_a_bad_file_changes_none() {
    let node = node_with("--group a --group b");
    let file = node.scratch().join("plan.csv");
    let restore = format!("--reset-offsets --all-groups --from-file {} --execute", file.display());
    let all = "--reset-offsets --all-groups --all-topics";
    let saved = groups(&node, &format!("{all} --to-current --export --dry-run")).output();
    assert_eq!(saved, "a,t,0,4\na,t,1,4\nb,t,0,4\nb,t,1,4\n\n");
    groups(&node, &format!("{all} --to-latest --execute")).output();

    fs::write(&file, saved.replace("b,t,1,4", "b,t,1,four")).unwrap();
    groups(&node, &restore).assert_fails("line 4: the offset \"four\"");
    fs::write(&file, saved.replace("b,t,1,4", "b,t,9,4")).unwrap();
    assert!(groups(&node, &restore).output().contains("\"t-9\" do not exist"));
    fs::write(&file, &saved).unwrap();
    groups(&node, &format!("{restore} --topic t:0")).assert_fails("which --topic leaves out");
    let shift = "--reset-offsets --group a --group new --topic t --shift-by -1 --execute";
    groups(&node, shift).assert_fails("no committed offset");
    assert_eq!([offsets(&node, "a"), offsets(&node, "b")], ["10 10"; 2]);

    let only_a = groups(&node, &restore.replace("--all-groups", "--group a"));
    assert!(only_a.stderr.contains("group \"b\" are left out"), "{only_a:?}");
    assert_eq!([offsets(&node, "a"), offsets(&node, "b")], ["4 4", "10 10"]);
    groups(&node, &restore).output();
    assert_eq!([offsets(&node, "a"), offsets(&node, "b")], ["4 4"; 2]);
}

#[test]
fn a_group_with_members_is_neither_reset_nor_deleted() {
    let node = node_with("--group live --group idle");
    let line =
        "console-consumer --topic t --group live --command-property enable.auto.commit=false";
    let _member = Running::start(&node.address, line);
    wait_until("it has joined", || {
        groups(&node, "--list --state stable").output().contains("live")
    });

    let reset = groups(&node, "--reset-offsets --all-groups --topic t --to-earliest --execute");
    assert!(reset.output().contains("'live' is inactive, but the current state is Stable"));
    assert_eq!([offsets(&node, "live"), offsets(&node, "idle")], ["4 4", "0 0"]);
    let refusal = groups(&node, "--delete-offsets --group live --topic t").output();
    assert!(refusal.contains("GroupSubscribedToTopicException"), "{refusal}");
    groups(&node, "--delete-offsets --group idle --topic t:0").output();
    assert_eq!([offsets(&node, "live"), offsets(&node, "idle")], ["4 4", "0"]);

    assert!(groups(&node, "--delete --all-groups").output().contains("GroupNotEmptyException"));
    assert_eq!(groups(&node, "--list").output(), "live\n");
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let node = node_with("--group \u{1b}[2Jg");
    for flags in ["--list", "--list --type", "--describe --all-groups", "--delete --all-groups"] {
        let Finished { stdout, stderr, .. } = groups(&node, flags);
        assert!(
            stdout.contains("\\u{1b}[2Jg") && !(stdout + &stderr).contains('\u{1b}'),
            "{flags}"
        );
    }
}
