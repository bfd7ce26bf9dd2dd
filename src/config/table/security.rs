//! The node's settings for TLS and SASL. Their values are checked only where a listener uses them.

use super::{int, long, setting, settings};
use crate::config::kind::Kind;

settings! {
    KEYSTORE_TYPE = setting("ssl.keystore.type", Kind::Text)
        .default("JKS").reloadable()
        .means("PKCS12 or PEM. With JKS too the file must be PKCS#12.");
    KEYSTORE = setting("ssl.keystore.location", Kind::Text)
        .reloadable()
        .means("The file with the node's key and certificates.");
    KEYSTORE_PASSWORD = setting("ssl.keystore.password", Kind::Password)
        .reloadable()
        .means("Opens that file, if it is PKCS#12.");
    KEY_PASSWORD = setting("ssl.key.password", Kind::Password)
        .reloadable()
        .means("Opens a PEM key that is encrypted.");
    KEY = setting("ssl.keystore.key", Kind::Password)
        .reloadable()
        .means("The key as PEM text, in place of a file.");
    CHAIN = setting("ssl.keystore.certificate.chain", Kind::Password)
        .reloadable()
        .means("The certificates of that key as PEM text, the node's own first.");
    TRUSTSTORE_TYPE = setting("ssl.truststore.type", Kind::Text)
        .default("JKS").reloadable()
        .means("As ssl.keystore.type.");
    TRUSTSTORE = setting("ssl.truststore.location", Kind::Text)
        .reloadable()
        .means("The file with the authorities that sign clients' and other nodes' certificates.");
    TRUSTSTORE_PASSWORD = setting("ssl.truststore.password", Kind::Password)
        .reloadable()
        .means("Opens that file, if it is PKCS#12.");
    AUTHORITIES = setting("ssl.truststore.certificates", Kind::Password)
        .reloadable()
        .means("The authorities as PEM text, in place of a file.");
    CLIENT_AUTH = setting("ssl.client.auth", Kind::Text)
        .default("none").per_listener()
        .means("Whether a client's certificate is required, requested or none. A SASL_SSL listener \
            goes only by its own.");
    MAPPING_RULES = setting("ssl.principal.mapping.rules", Kind::Text)
        .default("DEFAULT").per_listener()
        .means("Turn a certificate's name into a user's.");
    PROTOCOLS = setting("ssl.enabled.protocols", Kind::List)
        .default("TLSv1.2,TLSv1.3").per_listener()
        .means("The versions of TLS. Older ones than these are passed over.");
    PROTOCOL = setting("ssl.protocol", Kind::Text)
        .default("TLSv1.3").per_listener()
        .means("With TLSv1.2, the node connects to others by that version.");
    CIPHERS = setting("ssl.cipher.suites", Kind::List)
        .default("").per_listener()
        .means("The cipher suites, by their standard names. Those without AES-GCM or ChaCha20, or \
            without forward secrecy, are passed over.");
    IDENTIFICATION = setting("ssl.endpoint.identification.algorithm", Kind::Text)
        .default("https").per_listener()
        .means("If it is empty, another node's certificate need not name its host.");

    MECHANISMS = setting("sasl.enabled.mechanisms", Kind::List)
        .in_kafka("GSSAPI").per_listener()
        .means("Any of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.");
    JAAS = setting("sasl.jaas.config", Kind::Password)
        .per_listener()
        .means("PLAIN's users, and the account with which this node logs in to others. A \
            mechanism's name may follow the listener's.");
    BROKER_MECHANISM = setting("sasl.mechanism.inter.broker.protocol", Kind::Text)
        .in_kafka("GSSAPI")
        .means("How this node logs in to brokers. Without it, by the listener's first mechanism.");
    CONTROLLER_MECHANISM = setting("sasl.mechanism.controller.protocol", Kind::Text)
        .in_kafka("GSSAPI")
        .means("How this node logs in to controllers. Without it, by the listener's first \
            mechanism.");
    FIRST_USERS = setting("ringroad.scram.first.users", Kind::Password)
        .means("SCRAM users to make, once in the life of a cluster, as `SCRAM- \
            SHA-256=[name=NAME,password=TEXT]` with semicolons between.");
    REAUTH_MS = setting("connections.max.reauth.ms", long(0))
        .default("0").per_listener()
        .means("How long a login lasts before the client must repeat it. 0 sets no limit.");
    LOGIN_BYTES_MAX = setting("sasl.server.max.receive.size", int(1))
        .default("524288").per_listener()
        .means("A larger request before the login closes its connection.");
    FAILURE_DELAY_MS = setting("connection.failed.authentication.delay.ms", int(0))
        .default("100")
        .means("How long a failed login waits for its answer.");
}
