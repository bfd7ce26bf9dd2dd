use super::*;

fn check(scope: Scope, settings: &[&str]) -> Result<(), InvalidSetting> {
    Alteration::Replace(overrides(settings)).apply(scope, &Overrides::new()).map(drop)
}

fn edit(
    scope: Scope,
    current: &[&str],
    key: &str,
    edit: Edit,
) -> Result<Overrides, InvalidSetting> {
    Alteration::Edit([(key.to_owned(), edit)].into()).apply(scope, &overrides(current))
}

#[test]
fn edits_keep_the_other_settings_and_a_replacement_does_not() {
    let current = ["flush.ms=1", "segment.ms=2"];
    let set = edit(Scope::Topic, &current, "flush.ms", Edit::Set("3".into()));
    assert_eq!(set, Ok(overrides(&["flush.ms=3", "segment.ms=2"])));
    let deleted = edit(Scope::Topic, &current, "flush.ms", Edit::Delete);
    assert_eq!(deleted, Ok(overrides(&["segment.ms=2"])));
    assert_eq!(edit(Scope::Topic, &current, "unknown", Edit::Delete), Ok(overrides(&current)));
    let only = overrides(&["retention.ms=4"]);
    assert_eq!(
        Alteration::Replace(only.clone()).apply(Scope::Topic, &overrides(&current)),
        Ok(only)
    );
}

#[test]
fn lists_are_appended_to_and_subtracted_from() {
    for (scope, key) in [(Scope::Topic, "cleanup.policy"), (Scope::Broker, "log.cleanup.policy")] {
        let after =
            |current: &[&str], change| edit(scope, current, key, change).unwrap()[key].clone();
        let both = format!("{key}=compact, delete");
        assert_eq!(after(&[], Edit::Append("compact".into())), "delete,compact");
        assert_eq!(after(&[&both], Edit::Append("delete".into())), "compact,delete");
        assert_eq!(after(&[&both], Edit::Subtract(" delete".into())), "compact");
        assert_eq!(after(&[], Edit::Subtract("delete".into())), "");
        assert_says(edit(scope, &[], key, Edit::Append("shred".into())).unwrap_err(), "shred");
    }
    let refusal = edit(Scope::Topic, &[], "flush.ms", Edit::Append("1".into())).unwrap_err();
    assert_says(refusal, "only a list");
}

#[test]
fn topic_settings_are_checked() {
    let refusal = |settings: &[&str]| check(Scope::Topic, settings).unwrap_err();
    assert_says(refusal(&["retention.mss=1"]), "the nearest name is retention.ms");
    assert_says(refusal(&["retention.ms=-2"]), "retention.ms: expected a whole number from -1");
    assert_says(refusal(&["segment.bytes=1048575"]), "from 1048576");
    assert_says(refusal(&["compression.gzip.level=0"]), "from 1 to 9, or -1");
    assert_says(refusal(&["compression.type=GZIP"]), "one of producer");
    assert_says(refusal(&["cleanup.policy=,"]), "any of delete, compact");
    assert_says(refusal(&["min.cleanable.dirty.ratio=NaN"]), "from 0 to 1");
    assert_says(refusal(&["leader.replication.throttled.replicas=0"]), "partition:node");
    assert_says(refusal(&["remote.storage.enable=True"]), "no tiered storage");
    assert_says(refusal(&["min.compaction.lag.ms=5", "max.compaction.lag.ms=4"]), "not be above");
}

#[test]
fn what_streams_connect_and_the_reassignment_tool_set_is_accepted() {
    let settings = [
        "cleanup.policy=compact,delete",
        "retention.ms=-1",
        "segment.bytes=52428800",
        "message.timestamp.type=CreateTime",
        "min.compaction.lag.ms=86400000",
        "min.cleanable.dirty.ratio=0.01",
        "unclean.leader.election.enable=false",
        "remote.storage.enable=false",
        "leader.replication.throttled.replicas=0:1,1:1",
        "follower.replication.throttled.replicas=*",
    ];
    assert_eq!(check(Scope::Topic, &settings), Ok(()));
}

#[test]
fn a_broker_key_that_cannot_change_is_refused() {
    let check = |settings: &[&str]| check(Scope::Broker, settings);
    assert_eq!(check(&["log.retention.ms=1", "message.max.bytes=5"]), Ok(()));
    assert_says(check(&["node.id=2"]).unwrap_err(), "cannot be changed dynamically");
    assert_says(check(&["log.retention.hours=2"]).unwrap_err(), "set log.retention.ms");
    assert_says(check(&["log.retention.ms=0"]).unwrap_err(), "from 1, or -1");
    assert_says(check(&["num.io.threads=2"]).unwrap_err(), "would have no effect");
    assert_says(check(&["retention.ms=2"]).unwrap_err(), "the nearest name is log.retention.ms");
}

#[test]
fn a_refusal_stays_short_and_a_list_cannot_grow_for_ever() {
    let long = "\u{1}".repeat(30_000);
    for setting in [format!("{long}=1"), format!("flush.ms={long}")] {
        let refusal = check(Scope::Topic, &[&setting]).unwrap_err().to_string();
        assert!(refusal.len() < 1000 && !refusal.contains(char::is_control), "{refusal:?}");
    }
    let key = "leader.replication.throttled.replicas";
    let replicas = |node| (0..4000).map(|index| format!("{index}:{node},")).collect::<String>();
    let current = format!("{key}={}", replicas(1));
    assert_eq!(check(Scope::Topic, &[&current]), Ok(()));
    let refusal = edit(Scope::Topic, &[&current], key, Edit::Append(replicas(2))).unwrap_err();
    assert_says(refusal, "longer than 32767 bytes");
}

#[test]
fn every_dynamic_node_setting_changes_what_the_node_goes_by() {
    use crate::config::table::BROKER_KEYS;
    let config = start(&[]);
    for key in BROKER_KEYS.iter().filter(|key| key.is_dynamic() && key.setting.fallbacks.is_empty())
    {
        // The controller goes by this one.
        if key.name == crate::config::CORDON_SETTING {
            continue;
        }
        let values = ["7", "700", "true", "false", "*", "all", "a:1"];
        let mut values = values.iter().map(|it| format!("{}={it}", key.name));
        let has_effect = |setting: String| {
            let live = config.live(Layers { cluster: &overrides(&[&setting]), ..Layers::EMPTY });
            check(Scope::Broker, &[&setting]).is_ok() && live != LiveConfig::default()
        };
        assert!(values.any(has_effect), "{}", key.name);
    }
}

#[test]
fn a_node_setting_comes_from_the_strongest_layer_that_is_valid() {
    let config = start(&["max.connections=3"]);
    let limit = |cluster: &[&str], broker: &[&str]| {
        let (cluster, broker) = (&overrides(cluster), &overrides(broker));
        config.live(Layers { cluster, broker, ..Layers::EMPTY }).connections.total
    };
    assert_eq!(limit(&[], &[]), 3);
    assert_eq!(limit(&["max.connections=4"], &["max.connections=many"]), 4);
    assert_eq!(limit(&["max.connections=4"], &["max.connections= 5"]), 5);
}
