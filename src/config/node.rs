//! The node's settings as typed values, checked against each other.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::authorizer::{self, AuthorizerConfig};
use super::cluster::ClusterConfig;
use super::error::{ConfigError, quote};
use super::groups::GroupConfig;
use super::http::{self, HttpListener};
use super::input;
use super::kind::items;
use super::layers::Overrides;
use super::listeners::{self, Listener};
use super::protocol::ClientSecurity;
use super::security;
use super::statics::Statics;
use super::table::security::BROKER_MECHANISM;
use super::table::{Setting, node as row};
use super::transactions::TransactionConfig;
use crate::sasl::Login;
use crate::types::NodeId;

/// What a node starts with. `docs/configuration.md` says what each setting means.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeConfig {
    pub node_id: NodeId,
    pub rack: Option<String>,
    pub cluster: ClusterConfig,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    /// `None` while ACLs are off.
    pub authorizer: Option<Arc<AuthorizerConfig>>,
    /// Those for clients. Empty exactly when the node is no broker.
    pub listeners: Vec<Listener>,
    /// The listener of other brokers from which this one fetches.
    pub inter_broker_listener: String,
    /// How it connects to that listener. A node that runs alone never does.
    pub to_brokers: &'static ClientSecurity,
    /// The SCRAM users that a new cluster begins with.
    pub first_users: Vec<Login>,
    /// `None` if it is turned off.
    pub http: Option<HttpListener>,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_dir: PathBuf,
    /// `None` for every core that the process may use.
    pub cores: Option<usize>,
    pub io: IoChoice,
    pub scrub_interval: Option<Duration>,
    /// Zero for never.
    pub core_balance_interval: Duration,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    /// `None` leaves the size to the kernel.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` leaves the size to the kernel.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_request_bytes_max: usize,
    pub socket_listen_backlog: i32,
    pub connection_idle_max: Option<Duration>,
    pub handshake_timeout: Duration,
    /// For all connections together. `None` gives each core the default.
    pub connection_memory_bytes: Option<usize>,
    /// How much of its quota a client may save up.
    pub quota_burst: Duration,
    pub fetch_bytes_max: usize,
    pub fetch_sessions_max: usize,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub describe_partitions_max: usize,
    pub partitions_max: usize,
    pub batch_decompressed_bytes_max: usize,
    pub replica_lag_max: Duration,
    pub replica_fetch_wait_max: Duration,
    pub replica_fetch_bytes_max: usize,
    pub replica_fetch_response_bytes_max: usize,
    pub replica_fetch_backoff: Duration,
    pub replica_socket_timeout: Duration,
    /// `None` leaves the size to the kernel.
    pub replica_socket_receive_buffer_bytes: Option<usize>,
    /// Whether a consumer is sent to a replica in its own rack.
    pub reads_from_rack: bool,
    /// What the file and the flags set, for topic defaults and DescribeConfigs.
    pub(super) statics: Overrides,
}

#[derive(Debug)]
pub struct Loaded {
    pub config: NodeConfig,
    /// One line each, to be logged.
    pub warnings: Vec<String>,
}

/// Reads a `server.properties`, then applies `key=value` overrides to it.
pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    let mut entries = file.map(input::read_file).transpose()?.unwrap_or_default();
    let empty_file = file.filter(|_| entries.is_empty());
    for text in overrides {
        entries.push(input::read_override(text)?);
    }
    let mut statics = Statics::check(entries)?;
    statics.warnings.extend(empty_file.map(|path| format!("{path:?} holds no settings")));
    let config = NodeConfig::new(&mut statics)?;
    Ok(Loaded { config, warnings: statics.warnings })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoChoice {
    Auto,
    Uring,
    Epoll,
}

impl NodeConfig {
    fn new(statics: &mut Statics) -> Result<Self, ConfigError> {
        let node_id = node_id(statics)?;
        let cluster = ClusterConfig::new(statics, node_id)?;
        let listeners = listeners::client_listeners(statics, cluster.roles)?;
        if !cluster.is_standalone() {
            check_fetch_wait(statics)?;
        }
        let inter_broker_listener = listeners::inter_broker(statics, &listeners)?;
        let to_brokers = match listeners.iter().find(|it| it.name == inter_broker_listener) {
            Some(own) if !cluster.is_standalone() => {
                security::towards(statics, (&own.name, own.protocol), &BROKER_MECHANISM)?
            }
            _ => ClientSecurity::PLAINTEXT,
        };
        let mut used: Vec<_> = listeners.iter().map(|it| (&*it.name, it.protocol)).collect();
        if !cluster.is_standalone() {
            let name = &cluster.listener_name;
            used.push((name, listeners::controller_protocol(statics, name)?));
        }
        security::warn_of_unused(statics, &used);
        let log_dirs = log_dirs(statics)?;
        let authorizer = authorizer::read(statics)?;
        let millis = |setting| Duration::from_millis(statics.get(setting));
        let unless_negative = |setting| usize::try_from(statics.get::<i64>(setting)).ok();
        let mut values = statics.values();
        for name in [row::NODE_ID.name, row::BROKER_ID.name] {
            values.insert(name.to_owned(), node_id.to_string());
        }
        Ok(Self {
            node_id,
            rack: Some(statics.text(&row::RACK).to_owned()).filter(|rack| !rack.is_empty()),
            cluster,
            groups: GroupConfig::new(statics)?,
            transactions: TransactionConfig::new(statics),
            authorizer,
            inter_broker_listener,
            to_brokers,
            first_users: security::first_users(statics)?,
            listeners,
            http: http::listener(statics)?,
            metadata_dir: match statics.text(&row::METADATA_DIR) {
                "" => log_dirs[0].clone(),
                text => folder(statics, &row::METADATA_DIR, text)?,
            },
            log_dirs,
            cores: statics.is_set(&row::CORES).then(|| statics.get(&row::CORES)),
            io: match statics.text(&row::IO) {
                "io_uring" => IoChoice::Uring,
                "epoll" => IoChoice::Epoll,
                _ => IoChoice::Auto,
            },
            scrub_interval: Some(millis(&row::SCRUB_MS)).filter(|it| !it.is_zero()),
            core_balance_interval: millis(&row::CORE_BALANCE_MS),
            num_partitions: statics.get(&row::NUM_PARTITIONS),
            default_replication_factor: statics.get(&row::REPLICATION_FACTOR),
            auto_create_topics: statics.get(&row::AUTO_CREATE_TOPICS),
            delete_topics: statics.get(&row::DELETE_TOPICS),
            socket_send_buffer_bytes: unless_negative(&row::SEND_BUFFER_BYTES),
            socket_receive_buffer_bytes: unless_negative(&row::RECEIVE_BUFFER_BYTES),
            socket_request_bytes_max: statics.get(&row::REQUEST_BYTES_MAX),
            socket_listen_backlog: statics.get(&row::LISTEN_BACKLOG),
            connection_idle_max: unless_negative(&row::IDLE_MAX_MS)
                .map(|_| millis(&row::IDLE_MAX_MS)),
            handshake_timeout: millis(&row::HANDSHAKE_MS),
            connection_memory_bytes: unless_negative(&row::MEMORY_BYTES).filter(|&it| it > 0),
            quota_burst: Duration::from_secs(
                (statics.get::<u64>(&row::QUOTA_WINDOWS) - 1).max(1)
                    * statics.get::<u64>(&row::QUOTA_WINDOW_SECONDS),
            ),
            fetch_bytes_max: statics.get(&row::FETCH_BYTES_MAX),
            fetch_sessions_max: statics.get(&row::FETCH_SESSIONS_MAX),
            retention_check_interval: millis(&row::RETENTION_CHECK_MS),
            checkpoint_interval: millis(&row::CHECKPOINT_MS),
            describe_partitions_max: statics.get(&row::DESCRIBE_PARTITIONS_MAX),
            partitions_max: statics.get(&row::PARTITIONS_MAX),
            batch_decompressed_bytes_max: statics.get(&row::DECOMPRESSED_BYTES_MAX),
            replica_lag_max: millis(&row::REPLICA_LAG_MS),
            replica_fetch_wait_max: millis(&row::REPLICA_WAIT_MS),
            replica_fetch_bytes_max: statics.get(&row::REPLICA_FETCH_BYTES),
            replica_fetch_response_bytes_max: statics.get(&row::REPLICA_RESPONSE_BYTES),
            replica_fetch_backoff: millis(&row::REPLICA_BACKOFF_MS),
            replica_socket_timeout: millis(&row::REPLICA_TIMEOUT_MS),
            replica_socket_receive_buffer_bytes: unless_negative(&row::REPLICA_BUFFER_BYTES),
            reads_from_rack: statics.text(&row::REPLICA_SELECTOR) == row::RACK_AWARE_SELECTOR,
            statics: values,
        })
    }
}

fn node_id(statics: &Statics) -> Result<NodeId, ConfigError> {
    let node_id = statics.get(&row::NODE_ID);
    match statics.get(&row::BROKER_ID) {
        -1 => Ok(NodeId(node_id)),
        broker_id if broker_id == node_id || !statics.is_set(&row::NODE_ID) => {
            Ok(NodeId(broker_id))
        }
        _ => Err(statics.invalid(&row::BROKER_ID, format!("differs from node.id, {node_id}"))),
    }
}

/// An idle follower would otherwise drop out of the ISR, or give up on each fetch.
fn check_fetch_wait(statics: &Statics) -> Result<(), ConfigError> {
    for limit in [&row::REPLICA_LAG_MS, &row::REPLICA_TIMEOUT_MS] {
        let limit_ms: u64 = statics.get(limit);
        if statics.get::<u64>(&row::REPLICA_WAIT_MS) > limit_ms {
            let problem = format!("must not be above {}, {limit_ms}", limit.name);
            return Err(statics.invalid(&row::REPLICA_WAIT_MS, problem));
        }
    }
    Ok(())
}

fn log_dirs(statics: &Statics) -> Result<Vec<PathBuf>, ConfigError> {
    let setting = if statics.is_set(&row::LOG_DIRS) { &row::LOG_DIRS } else { &row::LOG_DIR };
    let plain = |path: &Path| -> PathBuf {
        path.components().filter(|part| *part != Component::CurDir).collect()
    };
    let mut folders: Vec<PathBuf> = Vec::new();
    for text in items(statics.text(setting)) {
        let folder = folder(statics, setting, text)?;
        if folders.iter().any(|earlier| plain(earlier) == plain(&folder)) {
            return Err(statics.invalid(setting, format!("names {} twice", quote(text))));
        }
        folders.push(folder);
    }
    if folders.is_empty() {
        return Err(statics.invalid(setting, "names no folder"));
    }
    Ok(folders)
}

/// Refuses shell habits, which would otherwise put the data in an oddly named new folder.
fn folder(statics: &Statics, setting: &Setting, text: &str) -> Result<PathBuf, ConfigError> {
    let problem = if text.starts_with(['"', '\'']) {
        "write it without quotes"
    } else if text.starts_with(['~', '$']) {
        "nothing is expanded here, so write the path in full"
    } else if text.contains(" #") || text.contains("\t#") {
        "a comment needs a line of its own"
    } else if text.contains(char::is_control) {
        r"it holds a control character; \\ is a backslash"
    } else {
        return Ok(text.into());
    };
    Err(statics.invalid(setting, format!("{} is not a folder: {problem}", quote(text))))
}
