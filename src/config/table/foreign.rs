//! Kafka's broker keys that ringroad does not honour: those that it ignores with a warning, and
//! those that it cannot ignore without leaving the node more open than its owner believes.

pub(super) const NO_GROUPS: &str = "ringroad has no share or streams groups";
pub(super) const NO_TIERS: &str = "ringroad has no tiered storage";

/// Why, and which keys. A final `*` stands for any ending.
#[rustfmt::skip]
pub(in crate::config) const IGNORED: &[(&str, &[&str])] = &[
    ("ringroad runs one thread on each core (see ringroad.cores)", &[
        "background.threads", "num.io.threads", "num.network.threads",
        "num.recovery.threads.per.data.dir", "queued.max.requests",
    ]),
    (NO_GROUPS, &["errors.deadletterqueue.*", "group.share.*", "group.streams.*", "share.*"]),
    ("it bounds the settings of single groups, which ringroad does not have", &[
        "group.consumer.max.assignment.interval.ms", "group.consumer.max.heartbeat.interval.ms",
        "group.consumer.max.session.timeout.ms", "group.consumer.min.*",
    ]),
    ("the classic and the consumer protocol are always on", &[
        "group.coordinator.rebalance.protocols",
    ]),
    ("it tunes a part of Kafka's group coordinator that ringroad does in another way", &[
        "group.consumer.assignor.offload.enable", "group.consumer.regex.refresh.interval.ms",
        "group.coordinator.*", "offsets.commit.required.acks", "offsets.load.buffer.size",
        "offsets.topic.compression.codec",
    ]),
    ("it tunes a part of Kafka's transaction coordinator that ringroad does in another way", &[
        "add.partitions.to.txn.retry.backoff.ms", "transaction.state.log.load.buffer.size",
    ]),
    ("ringroad has no two-phase commit", &["transaction.two.phase.commit.enable"]),
    ("compaction's buffers have a fixed size and load", &[
        "log.cleaner.io.buffer.load.factor", "log.cleaner.io.buffer.size",
    ]),
    ("ringroad's throttles measure no windows", &[
        "alter.log.dirs.replication.quota.*", "replication.quota.*",
    ]),
    ("it tunes a part of Kafka's clustering that ringroad does in another way", &[
        "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms",
        "controller.quorum.append.linger.ms", "controller.quorum.auto.join.enable",
        "controller.quorum.election.backoff.max.ms", "controller.quorum.fetch.max.bytes",
        "controller.quorum.fetch.snapshot.max.bytes", "controller.quorum.request.timeout.ms",
        "controller.quorum.retry.backoff.ms", "controller.socket.timeout.ms",
        "early.start.listeners", "follower.fetch.*", "initial.broker.registration.timeout.ms",
        "leader.imbalance.per.broker.percentage", "num.replica.*",
        "replica.fetch.min.bytes", "replica.high.watermark.checkpoint.interval.ms",
        "request.timeout.ms", "socket.connection.setup.*",
        "unclean.leader.election.interval.ms",
    ]),
    (NO_TIERS, &["remote.*", "rlmm.config.*", "rsm.config.*"]),
    ("ringroad logs in only by PLAIN and SCRAM", &[
        "delegation.token.*", "sasl.kerberos.*", "sasl.login.*", "sasl.oauthbearer.*",
    ]),
    ("it chooses a part of Java's security, and ringroad has its own", &[
        "principal.builder.class", "sasl.client.callback.handler.class",
        "sasl.server.callback.handler.class", "security.providers", "ssl.allow.*",
        "ssl.engine.factory.class", "ssl.keymanager.algorithm", "ssl.provider",
        "ssl.secure.random.implementation", "ssl.trustmanager.algorithm",
    ]),
    ("all listeners share the node's value of that setting", &["listener.name.*"]),
    ("ringroad's quotas are only for bytes", &[
        "client.quota.callback.class", "controller.quota.*", "max.connection.creation.rate",
    ]),
    ("ringroad loads no Java plug-ins and has no JMX", &[
        "alter.config.policy.class.name", "config.providers", "config.providers.*",
        "create.topic.policy.class.name", "kafka.metrics.*", "metric.reporters", "metrics.*",
        "telemetry.max.bytes",
    ]),
    ("it tunes a part of Kafka that ringroad does not share", &[
        "controller.performance.*",
        "delete.records.purgatory.purge.interval.requests",
        "fetch.purgatory.purge.interval.requests", "internal.metadata.*",
        "log.dir.failure.timeout.ms", "log.flush.start.offset.checkpoint.interval.ms",
        "log.initial.task.delay.ms", "metadata.log.max.*", "metadata.log.segment.*",
        "metadata.max.*", "producer.id.expiration.check.interval.ms",
        "producer.purgatory.purge.interval.requests", "server.max.startup.time.ms", "unstable.*",
    ]),
    ("it belongs to Kafka 3 and earlier", &[
        "advertised.host.name", "advertised.port", "broker.id.generation.enable",
        "control.plane.listener.name", "host.name", "inter.broker.protocol.version",
        "log.message.downconversion.enable", "log.message.format.version",
        "log.message.timestamp.difference.max.ms", "password.encoder.*", "port",
        "reserved.broker.max.id", "zookeeper.*",
    ]),
];

/// A key that, with some values, asks for protection that ringroad cannot give.
pub(in crate::config) struct Protection {
    pub name: &'static str,
    is_asked_by: fn(&str) -> bool,
    /// What would happen if the node started regardless.
    pub exposure: &'static str,
}

pub(in crate::config) const PROTECTIONS: &[Protection] = &[
    Protection {
        name: "create.topic.policy.class.name",
        is_asked_by: |class| !class.is_empty(),
        exposure: "ringroad cannot run a Java policy, so any topic could be created",
    },
    Protection {
        name: "alter.config.policy.class.name",
        is_asked_by: |class| !class.is_empty(),
        exposure: "ringroad cannot run a Java policy, so any setting could be changed",
    },
];

/// Classes that would decide who a client is. They stop the start if a secured listener has one.
pub(in crate::config) const IDENTITY_CLASSES: [&str; 3] =
    ["principal.builder.class", "sasl.server.callback.handler.class", "ssl.engine.factory.class"];

pub(in crate::config) fn why_ignored(name: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == *pattern,
    };
    IGNORED.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
}

pub(in crate::config) fn exposure(name: &str, value: &str) -> Option<&'static str> {
    let protection = PROTECTIONS.iter().find(|protection| protection.name == name)?;
    (protection.is_asked_by)(value).then_some(protection.exposure)
}

/// The ignored keys that are spelt out in full.
pub(in crate::config) fn names() -> impl Iterator<Item = &'static str> {
    IGNORED.iter().flat_map(|(_, patterns)| patterns.iter().copied()).filter(|p| !p.ends_with('*'))
}
