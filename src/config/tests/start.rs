use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::config::kind::Kind;
use crate::config::table::{self, BROKER_KEYS, foreign};
use crate::config::{Assignor, BalanceConfig, Balancing, GroupConfig, HttpListener, Migration};
use crate::config::{ClientSecurity, ConnectionLimits, Protocol};
use crate::types::{Address, NodeId};

#[track_caller]
fn check_refused(settings: &[&str], expected: &str) {
    assert_says(try_start(settings).unwrap_err(), expected);
}

#[track_caller]
fn check_warns(settings: &[&str], expected: &str) {
    let warnings = try_start(settings).unwrap().warnings;
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_says(&warnings[0], expected);
}

fn listener(name: &str, bound: (&str, u16), advertised: (&str, u16)) -> Listener {
    Listener {
        protocol: Protocol::Plaintext,
        protection: Default::default(),
        name: name.into(),
        host: bound.0.into(),
        port: bound.1,
        advertised_host: advertised.0.into(),
        advertised_port: advertised.1,
    }
}

#[test]
fn no_settings_give_a_local_node() {
    let Loaded { config, warnings } = try_start(&[]).unwrap();
    assert_eq!(warnings, [""; 0]);
    let local = ("127.0.0.1", 9092);
    assert_eq!(config.listeners, [listener("PLAINTEXT", local, local)]);
    assert_eq!(config.node_id, NodeId(1));
    assert_eq!(config.log_dirs, [PathBuf::from("./ringroad-data")]);
    assert_eq!(config.metadata_dir, config.log_dirs[0]);
    assert_eq!((config.cores, config.rack), (None, None));
    assert_eq!(config.connection_idle_max, Some(Duration::from_secs(600)));
}

#[test]
fn each_setting_reaches_its_own_field() {
    let config = start(&[
        "node.id=7",
        "broker.rack=r1",
        "listeners=PLAINTEXT://:0",
        "log.dir=/unused",
        "log.dirs=/a, /b,",
        "metadata.log.dir=/m",
        "ringroad.cores=3",
        "ringroad.core.balance.interval.ms=71",
        "num.partitions=4",
        "default.replication.factor=5",
        "auto.create.topics.enable=FALSE",
        "socket.send.buffer.bytes=-1",
        "socket.receive.buffer.bytes=6",
        "socket.request.max.bytes=8",
        "socket.listen.backlog.size=9",
        "max.connections=10",
        "connections.max.idle.ms=-1",
        "fetch.max.bytes=1111",
        "max.incremental.fetch.session.cache.slots=12",
        "log.retention.check.interval.ms=13",
        "log.flush.offset.checkpoint.interval.ms=14",
        "producer.id.expiration.ms=15",
        "max.request.partition.size.limit=16",
        "ringroad.partitions.max=17",
        "ringroad.batch.decompressed.max.bytes=18",
        "replica.lag.time.max.ms=19",
        "replica.fetch.wait.max.ms=20",
        "replica.fetch.max.bytes=21",
        "replica.fetch.response.max.bytes=22",
        "replica.fetch.backoff.ms=23",
        "replica.socket.timeout.ms=24",
        "replica.socket.receive.buffer.bytes=25",
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
        "broker.heartbeat.interval.ms=26",
        "broker.session.timeout.ms=27",
        "controller.quorum.fetch.timeout.ms=28",
        "controller.quorum.election.timeout.ms=29",
        "leader.imbalance.check.interval.seconds=30",
        "controlled.shutdown.enable=false",
        "log.cleaner.threads=34",
        "log.cleaner.backoff.ms=31",
        "log.cleaner.dedupe.buffer.size=32",
        "log.cleaner.io.max.bytes.per.second=3.3E7",
        "leader.replication.throttled.rate=35",
        "follower.replication.throttled.rate=9223372036854775807",
        "replica.alter.log.dirs.io.max.bytes.per.second=36",
        "ringroad.reassign.throttle.rate=137",
        "ringroad.balance.continuous=leaders",
        "ringroad.balance.interval.ms=138",
        "ringroad.rebuild.after.ms=139",
    ]);
    let live = LiveConfig {
        connections: ConnectionLimits {
            total: 10,
            by_listener: Default::default(),
            per_address: i32::MAX as usize,
            by_host: Vec::new(),
        },
        cleaner: CleanerConfig {
            threads: 34,
            backoff: Duration::from_millis(31),
            key_map_bytes: 32,
            bytes_per_second: 33e6,
        },
        producer_expiration: Duration::from_millis(15),
        leader_rate: Some(35),
        follower_rate: None,
        folder_rate: Some(36),
        reassign_rate: Some(137),
        balance: BalanceConfig {
            continuous: Some(Balancing::Leaders),
            interval: Duration::from_millis(138),
            rebuild_after: Some(Duration::from_millis(139)),
        },
    };
    assert_eq!(config.live(Layers::EMPTY), live);
    let expected = NodeConfig {
        authorizer: None,
        node_id: NodeId(7),
        to_brokers: ClientSecurity::PLAINTEXT,
        transactions: config.transactions.clone(),
        groups: config.groups.clone(),
        rack: Some("r1".into()),
        listeners: vec![listener("PLAINTEXT", ("", 0), ("", 0))],
        http: Some(HttpListener {
            address: Address { host: "127.0.0.1".into(), port: 9750 },
            is_default: true,
        }),
        log_dirs: vec!["/a".into(), "/b".into()],
        metadata_dir: "/m".into(),
        cores: Some(3),
        io: IoChoice::Auto,
        scrub_interval: Some(Duration::from_secs(7 * 24 * 3600)),
        core_balance_interval: Duration::from_millis(71),
        num_partitions: 4,
        default_replication_factor: 5,
        auto_create_topics: false,
        delete_topics: true,
        socket_send_buffer_bytes: None,
        socket_receive_buffer_bytes: Some(6),
        socket_request_bytes_max: 8,
        socket_listen_backlog: 9,
        connection_idle_max: None,
        first_users: Vec::new(),
        handshake_timeout: Duration::from_secs(30),
        connection_memory_bytes: None,
        quota_burst: Duration::from_secs(10),
        fetch_bytes_max: 1111,
        fetch_sessions_max: 12,
        retention_check_interval: Duration::from_millis(13),
        checkpoint_interval: Duration::from_millis(14),
        describe_partitions_max: 16,
        partitions_max: 17,
        batch_decompressed_bytes_max: 18,
        inter_broker_listener: "PLAINTEXT".into(),
        replica_lag_max: Duration::from_millis(19),
        replica_fetch_wait_max: Duration::from_millis(20),
        replica_fetch_bytes_max: 21,
        replica_fetch_response_bytes_max: 22,
        replica_fetch_backoff: Duration::from_millis(23),
        replica_socket_timeout: Duration::from_millis(24),
        replica_socket_receive_buffer_bytes: Some(25),
        reads_from_rack: true,
        cluster: ClusterConfig {
            to_controllers: ClientSecurity::PLAINTEXT,
            roles: Roles::Both,
            controllers: Vec::new(),
            listener_name: "CONTROLLER".into(),
            listener: None,
            heartbeat_interval: Duration::from_millis(26),
            session_timeout: Duration::from_millis(27),
            controller_timeout: Duration::from_millis(28),
            election_timeout: Duration::from_millis(29),
            rebalance_interval: Some(Duration::from_secs(30)),
            controlled_shutdown: false,
        },
        statics: config.statics.clone(),
    };
    assert_eq!(config, expected);
}

#[test]
fn broker_id_is_another_name_for_node_id() {
    assert_eq!(start(&["broker.id=0"]).node_id, NodeId(0));
    assert_eq!(start(&["broker.id=-1", "node.id=4"]).node_id, NodeId(4));
    check_refused(&["broker.id=2", "node.id=1"], "broker.id: differs from node.id, 1");
}

#[test]
fn listeners_pair_with_their_advertised_addresses() {
    let config = start(&[
        "listeners=inside://[::1]:1, OUTSIDE://0.0.0.0:2, ALL://[::]:3, PEERS://:4",
        "advertised.listeners=outside://kafka.example.com:443,PEERS://localhost:4",
        "listener.security.protocol.map=INSIDE:plaintext, OUTSIDE:PLAINTEXT,ALL:PLAINTEXT,PEERS:SSL",
        "controller.listener.names=peers",
    ]);
    let expected = [
        listener("INSIDE", ("::1", 1), ("::1", 1)),
        listener("OUTSIDE", ("0.0.0.0", 2), ("kafka.example.com", 443)),
        listener("ALL", ("::", 3), ("", 3)),
    ];
    assert_eq!(config.listeners, expected);
}

#[test]
fn listeners_that_cannot_work_are_refused() {
    check_refused(&["listeners=localhost:9092"], "expected NAME://host:port");
    check_refused(&["listeners=PLAINTEXT://:65536"], "expected NAME://host:port");
    check_refused(&["listeners=PLAINTEXT://a b:1"], "expected NAME://host:port");
    check_refused(&["listeners=CONTROLLER://:9093"], "no listener for clients");
    check_refused(&["listeners=PLAINTEXT://:1,plaintext://:2"], "names PLAINTEXT twice");
    check_refused(&["listeners=INSIDE://:1"], "add INSIDE:PLAINTEXT");
    check_refused(&["advertised.listeners=OTHER://a:1"], "OTHER is not among the listeners");
    check_refused(&["advertised.listeners=PLAINTEXT://0.0.0.0:1"], "cannot connect to 0.0.0.0");
    let map = "listener.security.protocol.map=A:PLAINTEXT";
    check_refused(&["listeners=PLAINTEXT://:1,A://:1", map], "both use port 1");
    assert_eq!(start(&["listeners=PLAINTEXT://:0,A://:0", map]).listeners.len(), 2);
    check_warns(&["advertised.listeners=PLAINTEXT://kafka1:9092"], "only this machine can connect");
}

#[test]
fn protection_that_cannot_be_given_stops_the_start() {
    check_refused(&["listeners=PLAINTEXT://:1,SSL://:2"], "ssl.keystore");
    check_refused(&["listener.security.protocol.map=PLAINTEXT:SASL_SSL"], "ssl.keystore");
    check_refused(&["listener.security.protocol.map=PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT"], "twice");
    check_refused(&["listener.security.protocol.map=PLAINTEXT:TLS"], "found \"PLAINTEXT:TLS\"");
    check_refused(&["Authorizer.Class.Name=a.B"], "authorizer.class.name: ringroad cannot run");
    check_refused(&["create.topic.policy.class.name=a.B"], "any topic could be created");
    check_refused(&["alter.config.policy.class.name=a.B"], "any setting could be changed");
    check_refused(&["security.inter.broker.protocol=SSL"], "security.inter.broker.protocol");
    check_warns(&["super.users=User:a"], "has no effect without authorizer.class.name");
}

#[test]
fn a_node_with_one_role_does_not_start_alone() {
    check_refused(&["process.roles=broker"], "needs the controllers of its cluster");
    check_refused(&["process.roles=controller,controller"], "needs the controllers");
    check_refused(&["process.roles="], "names no role");
    check_warns(&["default.replication.factor=3"], "will fail");
}

const BOTH_LISTENERS: &str = "listeners=PLAINTEXT://a:1,CONTROLLER://:2";
const VOTERS: &str = "controller.quorum.voters=1@a:2, 2@[::1]:3,1@A:2";

#[test]
fn only_a_controller_in_a_cluster_has_a_controller_listener() {
    assert_eq!(start(&[BOTH_LISTENERS]).cluster.listener, None);
    let cluster = start(&[BOTH_LISTENERS, VOTERS, "advertised.listeners=CONTROLLER://b:4"]).cluster;
    assert_eq!(cluster.listener, Some(listener("CONTROLLER", ("", 2), ("b", 4))));
    let listed = cluster.controllers.iter().map(|it| format!("{}@{}", it.id.unwrap(), it.address));
    assert!(listed.eq(["1@a:2", "2@[::1]:3"]));
    assert_eq!(start(&[VOTERS, "node.id=3", "process.roles=broker"]).cluster.listener, None);
    let controller = start(&[VOTERS, "listeners=CONTROLLER://:2", "process.roles=controller"]);
    assert_eq!(controller.listeners, []);
}

#[test]
fn cluster_settings_that_cannot_work_are_refused() {
    let check = |setting, expected| check_refused(&[BOTH_LISTENERS, VOTERS, setting], expected);
    check("controller.quorum.voters=a:1", "expected id@host:port");
    check("controller.quorum.voters=1@a:1,1@b:1", "comes again");
    check("controller.quorum.voters=1@a:1,2@a:1", "comes again");
    check("controller.quorum.bootstrap.servers=:1", "expected host:port");
    check("process.roles=broker", "lists this node");
    check("process.roles=controller", "PLAINTEXT is for clients");
    check("listeners=PLAINTEXT://:1", "add one such as CONTROLLER://");
    check("listeners=PLAINTEXT://:1,CONTROLLER://:1", "both use port 1");
    check("listener.security.protocol.map=CONTROLLER:SSL", "ssl.keystore");
    check("inter.broker.listener.name=controller", "not among the listeners for clients");
    check("broker.heartbeat.interval.ms=3000", "below broker.session.timeout.ms");
    check("replica.lag.time.max.ms=499", "not be above replica.lag.time.max.ms");
    check("replica.selector.class=my.Selector", "RackAwareReplicaSelector");
}

#[test]
fn bad_values_name_the_flag_and_the_key() {
    check_refused(&["num.partitions=0"], "--override: num.partitions: expected a whole number");
    check_refused(&["num.partitions"], "--override: num.partitions: expected key=value");
    check_refused(&["log.retention.hours=0"], "from 1 to 2147483647, or -1, found \"0\"");
    check_refused(&["log.segment.bytes=1GB"], "found \"1GB\"");
    check_refused(&["delete.topic.enable=yes"], "expected true or false");
    check_refused(&["log.dirs="], "names no folder");
    check_refused(&["log.dirs=a,./a/"], "twice");
    check_refused(&["log.dirs=\"/data\""], "without quotes");
    check_refused(&["log.dirs=~/data"], "write the path in full");
    check_refused(&["log.dirs=/data # fast disk"], "a line of its own");
    check_refused(&["broker.rack=${env:RACK}"], "does not expand");
}

#[test]
fn each_unused_key_gets_one_warning() {
    check_warns(&["log.retension.hours=1"], "the nearest name is log.retention.hours");
    check_warns(&["ringroad.core=1", "ringroad.core=2"], "the nearest name is ringroad.cores");
    check_warns(&["retention.ms=1"], "its default is log.retention.ms");
    check_warns(&["num.io.threads=8"], "num.io.threads: has no effect");
    check_warns(&["group.share.max.size=9"], "no share or streams groups");
    check_warns(&["log.preallocate=true"], "preallocates nothing");
    check_warns(&["a\nb=1"], r"a\nb: unknown");
}

#[test]
fn passwords_are_neither_logged_nor_kept() {
    let loaded = try_start(&["ssl.key.password=hunter2", "sasl.jas.confg=hunter2"]).unwrap();
    assert_eq!(loaded.warnings.len(), 2);
    assert!(!format!("{loaded:?}").contains("hunter2"));
}

#[test]
fn the_table_is_consistent() {
    assert!(BROKER_KEYS.windows(2).all(|pair| pair[0].name < pair[1].name), "a key is there twice");
    let brokers = BROKER_KEYS.iter().map(|key| (key.kind, key.default.as_deref()));
    let topics = table::topic::ALL.iter().map(|setting| (setting.kind, setting.default));
    for (kind, default) in brokers.chain(topics) {
        assert_eq!(default.map(|text| kind.canonical(text).unwrap()).as_deref(), default);
    }
    assert_eq!(foreign::names().find(|name| table::broker_key(name).is_some()), None);
    // A broker key's default, scaled, is its topic setting's.
    let defaults = BROKER_KEYS.iter().filter_map(|key| Some((key.name, key.default.as_ref()?)));
    let spelt_out: Vec<_> = defaults.map(|(name, value)| format!("{name}={value}")).collect();
    let config = load(None, &spelt_out).unwrap().config;
    assert_eq!(config.topic_config(Layers::EMPTY), TopicConfig::default());
}

#[test]
fn both_ends_of_every_range_fit_their_fields() {
    for key in BROKER_KEYS.iter() {
        let (Kind::Int(range) | Kind::Long(range)) = key.kind else { continue };
        for number in [range.min, range.max].into_iter().chain(range.special) {
            // Of two settings that must be in order, the other gets out of the way.
            let other = match key.name {
                "group.min.session.timeout.ms" => "group.max.session.timeout.ms=2147483647",
                "group.max.session.timeout.ms" => "group.min.session.timeout.ms=0",
                "group.consumer.session.timeout.ms" => "group.consumer.heartbeat.interval.ms=1",
                _ => "group.consumer.session.timeout.ms=2147483647",
            };
            start(&[other, &format!("{}={number}", key.name)]).topic_config(Layers::EMPTY);
        }
        for number in [i128::from(range.min) - 1, i128::from(range.max) + 1] {
            check_refused(&[&format!("{}={number}", key.name)], key.name);
        }
    }
}

#[test]
fn each_group_setting_reaches_its_own_field() {
    let config = start(&[
        "group.min.session.timeout.ms=1",
        "group.max.session.timeout.ms=2",
        "group.initial.rebalance.delay.ms=3",
        "group.max.size=4",
        "group.consumer.heartbeat.interval.ms=5",
        "group.consumer.session.timeout.ms=6",
        "group.consumer.max.size=7",
        "group.consumer.assignment.interval.ms=8",
        "group.consumer.assignors=org.apache.kafka.coordinator.group.assignor.RangeAssignor, uniform",
        "group.consumer.migration.policy=UPGRADE",
        "offset.metadata.max.bytes=9",
        "offsets.retention.minutes=10",
        "offsets.retention.check.interval.ms=11",
        "offsets.commit.timeout.ms=12",
        "offsets.topic.num.partitions=13",
        "offsets.topic.replication.factor=14",
        "offsets.topic.segment.bytes=15000000",
    ]);
    let millis = Duration::from_millis;
    let expected = GroupConfig {
        classic_session_timeouts: millis(1)..=millis(2),
        initial_rebalance_delay: millis(3),
        classic_members_max: 4,
        consumer_heartbeat_interval: millis(5),
        consumer_session_timeout: millis(6),
        consumer_members_max: 7,
        assignment_interval: millis(8),
        assignors: vec![Assignor::Range, Assignor::Uniform],
        migration: Migration::Upgrade,
        metadata_bytes_max: 9,
        retention: millis(600_000),
        retention_check_interval: millis(11),
        commit_timeout: millis(12),
        topic_partitions: 13,
        topic_replication_factor: 14,
        topic_segment_bytes: 15_000_000,
    };
    assert_eq!(config.groups, expected);
}

#[test]
fn each_transaction_setting_reaches_its_own_field() {
    let config = start(&[
        "transaction.max.timeout.ms=1",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=2",
        "transactional.id.expiration.ms=3",
        "transaction.remove.expired.transaction.cleanup.interval.ms=4",
        "add.partitions.to.txn.retry.backoff.max.ms=5",
        "transaction.partition.verification.enable=false",
        "transaction.state.log.num.partitions=6",
        "transaction.state.log.replication.factor=7",
        "transaction.state.log.min.isr=8",
        "transaction.state.log.segment.bytes=9000000",
    ]);
    let expected = crate::config::TransactionConfig {
        timeout_max_ms: 1,
        timeout_check_interval: Duration::from_millis(2),
        id_expiration_ms: 3,
        expiry_check_interval: Duration::from_millis(4),
        patience: Duration::from_millis(5),
        verifies_partitions: false,
        topic_partitions: 6,
        topic_replication_factor: 7,
        topic_min_isr: 8,
        topic_segment_bytes: 9_000_000,
    };
    assert_eq!(config.transactions, expected);
}

#[test]
fn group_settings_that_cannot_work_are_refused() {
    check_refused(&["group.max.session.timeout.ms=5"], "not be above group.max.session.timeout.ms");
    check_refused(&["group.consumer.session.timeout.ms=5000"], "be below group.consumer.session");
    check_refused(&["group.consumer.assignors=com.example.Mine"], "expected uniform, range or");
    check_refused(&["group.consumer.assignors="], "expected uniform, range or");
    check_refused(&["group.consumer.migration.policy=sideways"], "expected bidirectional");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_value_starts_a_node_or_gets_one_line_that_says_why_not(
        key in 0..BROKER_KEYS.len(),
        value in r"(PLAINTEXT|://|[-0-9]{1,20}|[\[\]:@,%. \n]|true|compact|\PC){0,6}",
    ) {
        match try_start(&[&format!("{}={value}", BROKER_KEYS[key].name)]) {
            Ok(Loaded { config, .. }) => prop_assert!(config.topic_config(Layers::EMPTY).segment_ms > 0),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
