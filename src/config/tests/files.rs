use std::path::Path;

use super::*;

/// The keys and values that Kafka 4 ships in `config/server.properties`.
const STOCK: &str = "\
# A comment
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

fn load_file(content: impl AsRef<[u8]>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.properties");
    std::fs::write(&path, content).unwrap();
    load(Some(&path), overrides)
}

#[test]
fn kafkas_stock_file_starts_a_node() {
    let Loaded { config, warnings } = load_file(STOCK, &[]).unwrap();
    let [Listener { host, port: 9092, advertised_host, .. }] = &config.listeners[..] else {
        panic!("{:?}", config.listeners)
    };
    assert_eq!((host.as_str(), advertised_host.as_str()), ("", "localhost"));
    assert_eq!(config.log_dirs, [Path::new("/tmp/kraft-combined-logs")]);
    assert_eq!(warnings.len(), 5);
    assert_says(&warnings[0], "server.properties:10: num.network.threads");
    warnings.iter().for_each(|warning| assert_says(warning, "has no effect"));
}

#[test]
fn the_production_example_loads_without_warnings() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tuning/server.properties");
    assert_eq!(load(Some(Path::new(path)), &[]).unwrap().warnings, [""; 0]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "log.dirs=/é,/b\nnum.partitions=3\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [&[u8]; _] = [
        "\u{feff}log.dirs=/é,/b\r\nnum.partitions=3\r\n".as_bytes(),
        "log.dirs=/é,/b\rnum.partitions=3".as_bytes(),
        "\n  LOG.DIRS = /é , /b  \n\t\nNum.Partitions: 3\t\n\n".as_bytes(),
        b"# caf\xe9 in C:\\users\\\n! too\nlog.dirs=/\\u00e9,\\\n    /b\nnum.partitions 3\\",
        &utf16,
    ];
    let expected = load_file(clean, &[]).unwrap().config;
    assert_eq!((expected.num_partitions, expected.log_dirs[0].to_str()), (3, Some("/é")));
    for variant in variants {
        let Loaded { config, warnings } = load_file(variant, &[]).unwrap();
        assert_eq!((&config, warnings), (&expected, vec![]), "{}", variant.escape_ascii());
    }
}

#[test]
fn errors_name_the_file_the_line_and_the_key() {
    let refusal = |content: &[u8]| load_file(content, &[]).unwrap_err();
    assert_says(refusal(b"#\r\na=\\\nb\nnode.id=x"), "server.properties:4: node.id: expected");
    assert_says(refusal(b"\nlisteners=PLAINTEXT://:x"), "server.properties:2: listeners: ");
    assert_says(refusal(b"log.dirs=/caf\xe9"), ":1: log.dirs: the value is not valid UTF-8");
    assert_says(refusal(b"\nlog.dirs=C:\\users"), r"server.properties:2: \u must be followed");
    assert_says(refusal(&vec![b'#'; (1 << 20) + 1]), "1 MiB at most");
    assert_says(load(Some(Path::new("/no/such")), &[]).unwrap_err(), "cannot read \"/no/such\"");
}

#[test]
fn a_file_without_settings_gets_a_warning() {
    assert_says(&load_file("# node.id=2\n", &[]).unwrap().warnings[0], "holds no settings");
}

#[test]
fn the_last_value_counts() {
    let Loaded { config, warnings } = load_file("node.id=2\nnode.id=3", &[]).unwrap();
    assert_eq!((config.node_id.0, warnings.len()), (3, 1));
    assert_says(&warnings[0], ":2: node.id: replaces another value, at ");

    let Loaded { config, warnings } = load_file("node.id=x", &["node.id=4".into()]).unwrap();
    assert_eq!((config.node_id.0, warnings.len()), (4, 0));
}
