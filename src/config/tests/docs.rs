//! Writes the reference part of `docs/configuration.md` from the table.

use crate::config::table::{Setting, foreign, node, security, topic};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- The rest is generated from src/config/table: \
    UPDATE_DOCS=1 cargo test --lib config::tests::docs -->\n";

#[test]
fn the_page_matches_the_table() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).unwrap();
    let fresh = [prose, MARKER, &reference()].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, fresh).unwrap();
    } else {
        assert!(page == fresh, "{PAGE} is stale: run this test with UPDATE_DOCS=1");
    }
}

fn reference() -> String {
    let differing = node::ALL.iter().chain(security::ALL).chain(topic::ALL).filter_map(|setting| {
        Some([code([setting.name]), default(setting), setting.kafka_default?.to_owned()])
    });
    let nodes = |rows: &'static [&Setting]| {
        rows.iter().map(|row| [code([row.name]), default(row), row.kind.to_string(), row.doc()])
    };
    let node_columns = ["Key", "Default", "Values", "Meaning"];
    let topics = |rows: Vec<&'static Setting>| {
        rows.into_iter().map(|row| {
            let keys = code(row.fallbacks.iter().map(|fallback| fallback.name));
            [code([row.name]), keys, default(row), row.kind.to_string(), row.doc()]
        })
    };
    let (stored, honoured) = topic::ALL.iter().partition(|row| row.inert.is_some());
    let topic_columns = ["Topic key", "Broker keys", "Default", "Values", "Meaning"];
    let refused = foreign::PROTECTIONS.iter().map(|one| [code([one.name]), one.exposure.into()]);
    let ignored =
        foreign::IGNORED.iter().map(|(why, keys)| [code(keys.iter().copied()), why.to_string()]);
    [
        section("Defaults that differ from Kafka's", ["Key", "ringroad", "Kafka 4.4"], differing),
        section("Node settings", node_columns, nodes(node::ALL)),
        section("TLS and SASL", node_columns, nodes(security::ALL)),
        section("Topic settings", topic_columns, topics(honoured)),
        section("Topic settings that are only stored", topic_columns, topics(stored)),
        section("Kafka settings that can stop the start", ["Key", "Why"], refused),
        section("Other Kafka settings, ignored with a warning", ["Keys", "Why"], ignored),
    ]
    .concat()
}

fn section<const N: usize>(
    title: &str,
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("\n## {title}\n\n| {} |\n|{}\n{rows}", columns.join(" | "), "---|".repeat(N))
}

fn code<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn default(setting: &Setting) -> String {
    match setting.default {
        None => "not set".into(),
        Some("") => "empty".into(),
        Some("9223372036854775807") => "2⁶³−1".into(),
        Some(value) => code([value]),
    }
}
