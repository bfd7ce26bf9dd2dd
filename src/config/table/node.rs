//! The settings of the node itself. Unless `dynamic`, they are read once, at the start.

use super::{POSITIVE_INT_OR_NONE, int, int_between, long, setting, settings};
use crate::config::kind::{Kind, Range};

pub(in crate::config) const RACK_AWARE_SELECTOR: &str =
    "org.apache.kafka.common.replica.RackAwareReplicaSelector";

settings! {
    NODE_ID = setting("node.id", int(0))
        .default("1").in_kafka("required")
        .means("This node's id. Its data folders remember it.");
    BROKER_ID = setting("broker.id", int(-1))
        .default("-1")
        .means("An older name for node.id. -1 leaves it unset.");
    RACK = setting("broker.rack", Kind::Text)
        .means("The rack that this node is in. A partition's replicas are spread over racks.");
    ROLES = setting("process.roles", Kind::SomeOf(&["broker", "controller"]))
        .default("broker,controller").in_kafka("required")
        .means("A broker holds partitions and serves clients. A controller keeps the metadata.");
    QUORUM_VOTERS = setting("controller.quorum.voters", Kind::List)
        .default("")
        .means("The controllers, as id@host:port. With neither this nor the next setting, the \
            node runs alone.");
    QUORUM_BOOTSTRAP = setting("controller.quorum.bootstrap.servers", Kind::List)
        .default("")
        .means("The controllers, as host:port.");
    HEARTBEAT_MS = setting("broker.heartbeat.interval.ms", int(1))
        .default("250").in_kafka("2000")
        .means("The longest time between a node's heartbeats to each controller.");
    SESSION_TIMEOUT_MS = setting("broker.session.timeout.ms", int(1))
        .default("3000").in_kafka("9000")
        .means("A controller fences a broker that is silent for this long. One whose process has \
            ended is fenced at once.");
    CONTROLLER_TIMEOUT_MS = setting("controller.quorum.fetch.timeout.ms", int(1))
        .default("2000")
        .means("An active controller that is silent for this long is replaced. One whose process \
            has ended is replaced at once.");
    ELECTION_TIMEOUT_MS = setting("controller.quorum.election.timeout.ms", int(1))
        .default("1000")
        .means("How long an election of the active controller may take before another begins.");
    REBALANCE = setting("auto.leader.rebalance.enable", Kind::Boolean)
        .default("true")
        .means("Whether preferred replicas that are in sync get their leaderships back.");
    REBALANCE_SECONDS = setting("leader.imbalance.check.interval.seconds", int(1))
        .default("300")
        .means("How often they do.");
    CONTROLLED_SHUTDOWN = setting("controlled.shutdown.enable", Kind::Boolean)
        .default("true")
        .means("Whether a broker that is told to stop first hands its leaderships over.");

    REPLICA_LAG_MS = setting("replica.lag.time.max.ms", int(1))
        .default("30000")
        .means("A follower that has not caught up for this long leaves the ISR.");
    REPLICA_WAIT_MS = setting("replica.fetch.wait.max.ms", int(0))
        .default("500")
        .means("How long a leader may hold a follower's fetch while it has no new records.");
    REPLICA_FETCH_BYTES = setting("replica.fetch.max.bytes", int(0))
        .default("1048576")
        .means("The bytes of one partition in a follower's fetch. A larger first batch still \
            comes whole.");
    REPLICA_RESPONSE_BYTES = setting("replica.fetch.response.max.bytes", int(0))
        .default("10485760")
        .means("The bytes of all partitions in a follower's fetch.");
    REPLICA_BACKOFF_MS = setting("replica.fetch.backoff.ms", int(0))
        .default("1000")
        .means("The longest that a follower waits after a fetch has failed.");
    REPLICA_TIMEOUT_MS = setting("replica.socket.timeout.ms", int(1))
        .default("30000")
        .means("A follower connects again if its leader does not answer for this long.");
    REPLICA_BUFFER_BYTES = setting("replica.socket.receive.buffer.bytes", POSITIVE_INT_OR_NONE)
        .default("-1").in_kafka("65536")
        .means("SO_RCVBUF of a follower's connections. With -1 the kernel sizes it to the traffic.");
    REPLICA_SELECTOR = setting("replica.selector.class", Kind::OneOf(&[RACK_AWARE_SELECTOR]))
        .means("Sends a consumer that sets client.rack to an in-sync replica in that rack. \
            Without it, consumers read from the leader.");
    LEADER_RATE = setting("leader.replication.throttled.rate", long(0))
        .dynamic()
        .means("The bytes each second that this node sends from its \
            leader.replication.throttled.replicas to followers that are not in sync.");
    FOLLOWER_RATE = setting("follower.replication.throttled.rate", long(0))
        .dynamic()
        .means("The bytes each second that this node fetches for those of its \
            follower.replication.throttled.replicas that are not in sync.");
    FOLDER_RATE = setting("replica.alter.log.dirs.io.max.bytes.per.second", long(0))
        .dynamic()
        .means("The bytes each second that this node copies between its data folders.");

    LISTENERS = setting("listeners", Kind::List)
        .default("PLAINTEXT://127.0.0.1:9092").in_kafka("PLAINTEXT://:9092")
        .means("Where to listen, as NAME://host:port. An empty host means every interface, and \
            port 0 any free port.");
    ADVERTISED = setting("advertised.listeners", Kind::List)
        .means("The address that each listener gives to clients, as NAME://host:port. A listener \
            that is left out gives its own, with the machine's host name for every interface.");
    PROTOCOL_MAP = setting("listener.security.protocol.map", Kind::Text)
        .default("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT")
        .means("Each listener's protocol, as NAME:PROTOCOL.");
    CONTROLLER_LISTENERS = setting("controller.listener.names", Kind::List)
        .default("CONTROLLER").in_kafka("required")
        .means("The listeners that are not for clients. A controller in a cluster opens the first.");
    INTER_BROKER = setting("inter.broker.listener.name", Kind::Text)
        .means("The listener through which followers fetch. Without it the one that the next \
            setting names, or PLAINTEXT, or else the first one for clients.");
    INTER_BROKER_PROTOCOL = setting("security.inter.broker.protocol", Kind::Text)
        .means("Another way to name that listener, if it is called after its protocol.");
    SEND_BUFFER_BYTES = setting("socket.send.buffer.bytes", POSITIVE_INT_OR_NONE)
        .default("102400")
        .means("Each connection's SO_SNDBUF. With -1 the kernel sizes it to the traffic.");
    RECEIVE_BUFFER_BYTES = setting("socket.receive.buffer.bytes", POSITIVE_INT_OR_NONE)
        .default("102400")
        .means("Each connection's SO_RCVBUF. With -1 the kernel sizes it to the traffic.");
    REQUEST_BYTES_MAX = setting("socket.request.max.bytes", int(1))
        .default("104857600")
        .means("A larger request closes its connection.");
    LISTEN_BACKLOG = setting("socket.listen.backlog.size", int(1))
        .default("50")
        .means("The connections that may wait to be accepted. net.core.somaxconn caps it.");
    CONNECTIONS_MAX = setting("max.connections", int(0))
        .default("2147483647").dynamic().per_listener()
        .means("The connections that may be open at once. Where there are several listeners, that \
            for brokers is bound only by its own.");
    ADDRESS_CONNECTIONS_MAX = setting("max.connections.per.ip", int(0))
        .default("2147483647").dynamic()
        .means("The connections that may be open from one address.");
    ADDRESS_OVERRIDES = setting("max.connections.per.ip.overrides", Kind::Counts)
        .default("").dynamic()
        .means("Other limits for some addresses or host names.");
    HANDSHAKE_MS = setting("ringroad.handshake.timeout.ms", int(1))
        .default("30000")
        .means("A connection that has not finished TLS and its login by then is closed.");
    MEMORY_BYTES = setting("queued.max.request.bytes", long(-1))
        .default("-1")
        .means("The memory for all connections' requests and replies, shared evenly by the cores. \
            With -1 or 0, each core has 256 MiB.");
    QUOTA_WINDOWS = setting("quota.window.num", int(1))
        .default("11")
        .means("A client may save up its quota for this many windows, less one.");
    QUOTA_WINDOW_SECONDS = setting("quota.window.size.seconds", int(1))
        .default("1")
        .means("The length of such a window.");
    IDLE_MAX_MS = setting("connections.max.idle.ms",
            Kind::Long(Range { min: 1, max: i64::MAX, special: Some(-1) }))
        .default("600000")
        .means("A connection that is idle for this long is closed. -1 sets no limit.");

    LOG_DIRS = setting("log.dirs", Kind::List)
        .means("The data folders. Takes the place of log.dir.");
    LOG_DIR = setting("log.dir", Kind::List)
        .default("./ringroad-data").in_kafka("/tmp/kafka-logs")
        .means("The data folders, if log.dirs is not set.");
    METADATA_DIR = setting("metadata.log.dir", Kind::Text)
        .means("The folder for the cluster's metadata. Without it, the first data folder.");
    RETENTION_CHECK_MS = setting("log.retention.check.interval.ms", long(1))
        .default("300000")
        .means("How often retention looks for segments to delete.");
    CHECKPOINT_MS = setting("log.flush.offset.checkpoint.interval.ms", int(1))
        .default("60000")
        .means("How often logs with much unsynced data are synced and checkpointed, which bounds \
            what recovery must check. Idle files are closed and quiet producers forgotten then too.");
    CLEANER_ENABLE = setting("log.cleaner.enable", Kind::Boolean)
        .default("true")
        .means("Whether this node compacts logs. If not, __consumer_offsets too grows for ever.");
    CLEANER_THREADS = setting("log.cleaner.threads", int(0))
        .default("1").dynamic()
        .means("The logs that this node compacts at once. Each core takes one at most.");
    CLEANER_BACKOFF_MS = setting("log.cleaner.backoff.ms", long(0))
        .default("15000").dynamic()
        .means("How long a core waits before it looks again, when no log needs compacting.");
    CLEANER_MAP_BYTES = setting("log.cleaner.dedupe.buffer.size", long(1))
        .default("134217728").dynamic()
        .means("The memory for compaction's keys, 30 bytes each, shared by log.cleaner.threads. \
            More keys than fit take more passes.");
    CLEANER_BYTES_PER_SECOND = setting("log.cleaner.io.max.bytes.per.second", Kind::Rate)
        .default("1.7976931348623157E308").dynamic()
        .means("The bytes that compaction may read and write, shared by log.cleaner.threads.");

    NUM_PARTITIONS = setting("num.partitions", int(1))
        .default("1")
        .means("The partitions of a new topic that does not state its own count.");
    REPLICATION_FACTOR = setting("default.replication.factor", int_between(1, i16::MAX as i64))
        .default("1")
        .means("The replicas of a new topic that does not state its own count.");
    AUTO_CREATE_TOPICS = setting("auto.create.topics.enable", Kind::Boolean)
        .default("true")
        .means("Whether a client may create a topic by asking for its metadata.");
    DELETE_TOPICS = setting("delete.topic.enable", Kind::Boolean)
        .default("true")
        .means("Whether topics may be deleted.");
    FETCH_BYTES_MAX = setting("fetch.max.bytes", int(1024))
        .default("57671680")
        .means("The record bytes in one fetch reply. A larger first batch is still sent whole.");
    FETCH_SESSIONS_MAX = setting("max.incremental.fetch.session.cache.slots", int(0))
        .default("1000")
        .means("The fetch sessions that are kept. Consumers without one send full requests.");
    PRODUCER_EXPIRATION_MS = setting("producer.id.expiration.ms", int(1))
        .default("86400000").dynamic()
        .means("How long a partition remembers an idempotent producer that has gone quiet.");
    DESCRIBE_PARTITIONS_MAX = setting("max.request.partition.size.limit", int(1))
        .default("2000")
        .means("The partitions in one DescribeTopicPartitions reply.");

    SESSION_MIN_MS = setting("group.min.session.timeout.ms", int(0))
        .default("6000")
        .means("The shortest session timeout that a member of a classic group may ask for.");
    SESSION_MAX_MS = setting("group.max.session.timeout.ms", int(0))
        .default("1800000")
        .means("The longest session timeout that a member of a classic group may ask for.");
    INITIAL_DELAY_MS = setting("group.initial.rebalance.delay.ms", int(0))
        .default("3000")
        .means("How long an empty classic group waits for more members after the first has come.");
    CLASSIC_SIZE_MAX = setting("group.max.size", int(1))
        .default("2147483647")
        .means("The members of one classic group.");
    CONSUMER_SESSION_MS = setting("group.consumer.session.timeout.ms", int(2))
        .default("45000")
        .means("A member with group.protocol=consumer that is silent for this long is removed.");
    CONSUMER_HEARTBEAT_MS =
        setting("group.consumer.heartbeat.interval.ms", int_between(1, i32::MAX as i64 - 1))
        .default("5000")
        .means("How often members with group.protocol=consumer are told to send heartbeats.");
    CONSUMER_SIZE_MAX = setting("group.consumer.max.size", int(1))
        .default("2147483647")
        .means("The members of one group of the consumer protocol.");
    ASSIGNMENT_INTERVAL_MS = setting("group.consumer.assignment.interval.ms", int(0))
        .default("1000")
        .means("The least time between two assignments for one group of the consumer protocol.");
    ASSIGNORS = setting("group.consumer.assignors", Kind::List)
        .default("uniform,range")
        .means("The assignors that members may ask for, of uniform and range. The first is the \
            default.");
    MIGRATION = setting("group.consumer.migration.policy", Kind::Text)
        .default("bidirectional")
        .means("Whether a group with members may move to the consumer protocol (upgrade), back \
            (downgrade), both ways (bidirectional) or neither (disabled).");
    OFFSET_METADATA_MAX = setting("offset.metadata.max.bytes", int_between(0, i16::MAX as i64))
        .default("4096")
        .means("The longest text that a commit may store with an offset.");
    OFFSETS_RETENTION_MINUTES = setting("offsets.retention.minutes", int(1))
        .default("10080")
        .means("How long a committed offset is kept once no member subscribes to its topic.");
    OFFSETS_CHECK_MS = setting("offsets.retention.check.interval.ms", long(1))
        .default("600000")
        .means("How often old offsets, and empty groups that have none, are removed.");
    COMMIT_TIMEOUT_MS = setting("offsets.commit.timeout.ms", int(1))
        .default("5000")
        .means("How long a request waits for the replicas of __consumer_offsets or \
            __transaction_state.");
    OFFSETS_PARTITIONS = setting("offsets.topic.num.partitions", int(1))
        .default("50")
        .means("The partitions of __consumer_offsets, when it is created.");
    OFFSETS_REPLICATION_FACTOR =
        setting("offsets.topic.replication.factor", int_between(1, i16::MAX as i64))
        .default("3")
        .means("The replicas of __consumer_offsets. It is not created, and no group works, until \
            that many brokers are up. A node that runs alone uses 1.");
    OFFSETS_SEGMENT_BYTES = setting("offsets.topic.segment.bytes", int(1 << 20))
        .default("104857600")
        .means("The segment.bytes of __consumer_offsets, when it is created. Smaller segments \
            are compacted sooner, and so load faster.");

    AUTHORIZER = setting("authorizer.class.name", Kind::Text)
        .default("")
        .means("With org.apache.kafka.metadata.authorizer.StandardAuthorizer, ACLs decide who may \
            do what. Any other class stops the start.");
    SUPER_USERS = setting("super.users", Kind::Text)
        .means("The principals to whom no ACL applies, as User:NAME with semicolons between.");
    ALLOW_IF_NO_ACL = setting("allow.everyone.if.no.acl.found", Kind::Boolean)
        .default("false")
        .means("Whether a resource that no ACL covers is open to everybody.");

    TRANSACTION_TIMEOUT_MAX_MS = setting("transaction.max.timeout.ms", int(1))
        .default("900000")
        .means("The longest transaction.timeout.ms that a producer may ask for.");
    TRANSACTION_TIMEOUT_CHECK_MS =
        setting("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1))
        .default("10000")
        .means("How often transactions that have outlived their timeout are aborted.");
    TRANSACTIONAL_ID_EXPIRATION_MS = setting("transactional.id.expiration.ms", int(1))
        .default("604800000")
        .means("How long a transactional id is remembered after its last transaction.");
    TRANSACTION_EXPIRY_CHECK_MS =
        setting("transaction.remove.expired.transaction.cleanup.interval.ms", int(1))
        .default("3600000")
        .means("How often expired transactional ids are removed.");
    TRANSACTION_PATIENCE_MS = setting("add.partitions.to.txn.retry.backoff.max.ms", int(0))
        .default("100")
        .means("How long the start of a transaction waits for the markers of the one before. \
            After that the client is told to try again.");
    TRANSACTION_VERIFICATION = setting("transaction.partition.verification.enable", Kind::Boolean)
        .default("true")
        .means("Whether a leader asks the coordinator before it lets a client of the older \
            protocol open a transaction. Without that, a late write can leave one hanging.");
    TRANSACTION_PARTITIONS = setting("transaction.state.log.num.partitions", int(1))
        .default("50")
        .means("The partitions of __transaction_state, when it is created.");
    TRANSACTION_REPLICATION_FACTOR =
        setting("transaction.state.log.replication.factor", int_between(1, i16::MAX as i64))
        .default("3")
        .means("The replicas of __transaction_state. It is not created, and no transaction \
            works, until that many brokers are up. A node that runs alone uses 1.");
    TRANSACTION_MIN_ISR = setting("transaction.state.log.min.isr", int(1))
        .default("2")
        .means("The min.insync.replicas of __transaction_state, when it is created. A node that \
            runs alone uses 1.");
    TRANSACTION_SEGMENT_BYTES = setting("transaction.state.log.segment.bytes", int(1 << 20))
        .default("104857600")
        .means("The segment.bytes of __transaction_state, when it is created.");

    CORES = setting("ringroad.cores", int(1))
        .means("The cores to run on. Without it, all that the affinity mask and CPU quota allow.");
    IO = setting("ringroad.io", Kind::OneOf(&["auto", "io_uring", "epoll"]))
        .default("auto")
        .means("How the cores wait for the kernel. With auto, by io_uring where that is allowed.");
    SCRUB_MS = setting("ringroad.scrub.interval.ms", long(0))
        .default("604800000")
        .means("All records are read and checked about this often, at an even pace. With 0 they \
            never are.");
    CORE_BALANCE_MS = setting("ringroad.core.balance.interval.ms", int(0))
        .default("10000")
        .means("How often partitions are weighed, and moved from the busiest core to the idlest. \
            0 leaves each where it was opened.");
    HTTP_LISTEN = setting("ringroad.http.listen", Kind::Text)
        .default("127.0.0.1:9750")
        .means("Where /metrics, /health and /ready are served, as host:port, or off. If it is not \
            set and that port is taken, the node starts without them.");
    CORDON = setting(crate::config::CORDON_SETTING, Kind::List)
        .default("").dynamic()
        .means("With `*`, the broker gets no new replicas. It counts only as one broker's dynamic \
            setting, and cannot name single folders.");
    BALANCE = setting("ringroad.balance.continuous", Kind::OneOf(&["off", "leaders", "all"]))
        .default("off").dynamic()
        .means("What the cluster moves by itself to even out the brokers' load.");
    BALANCE_INTERVAL_MS = setting("ringroad.balance.interval.ms", int(100))
        .default("60000").dynamic()
        .means("How often continuous balancing measures. It acts after three uneven intervals, \
            and leaves a partition that was moved alone for sixty.");
    REBUILD_AFTER_MS = setting("ringroad.rebuild.after.ms", long(-1))
        .default("-1").dynamic()
        .means("How long a broker may be dead before its replicas are rebuilt on others. With -1 \
            they never are.");
    REASSIGN_RATE = setting("ringroad.reassign.throttle.rate", long(1))
        .dynamic()
        .means("The bytes each second that this node fetches for replicas that reassignments add, \
            unless follower.replication.throttled.rate covers them.");
    PARTITIONS_MAX = setting("ringroad.partitions.max", int(1))
        .default("100000")
        .means("The partitions of all topics together. Creating more is refused.");
    DECOMPRESSED_BYTES_MAX = setting("ringroad.batch.decompressed.max.bytes", int(1))
        .default("134217728")
        .means("A batch that decompresses to more than this is refused.");
}
