//! The operator's commands, where they go beyond what Kafka's scripts can be compared with.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use super::{Finished, Running, numbered, produce, run};
use crate::harness::{Cluster, Node, ringroad, wait_until};

fn file(node: &Node, content: impl AsRef<[u8]>) -> String {
    let path: PathBuf = node.scratch().join(format!("{}.json", fastrand::u64(..)));
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// Against an address where nothing listens.
fn offline(node: &Node, line: &str) -> Finished {
    Running::start(&node.address.replace(":0", ":1"), line).finish()
}

#[test]
fn zookeeper_gets_a_pointer_to_the_bootstrap_server() {
    let commands = "console-producer,console-consumer,consumer-groups,topics,configs,log-dirs,\
        reassign-partitions,leader-election,delete-records,get-offsets,metadata-quorum,cluster,\
        cluster cluster-id";
    for command in commands.split(',') {
        for flag in ["--zookeeper zk:2181", "--zookeeper=zk:2181", "--bootstrap-controller c:1"] {
            let done = ringroad().args(command.split(' ').chain(flag.split(' '))).output().unwrap();
            let said = String::from_utf8(done.stderr).unwrap();
            assert!(said.contains("Use --bootstrap-server"), "{command} {flag}: {said}");
            assert_eq!(done.status.code(), Some(1));
        }
    }
}

#[test]
fn a_flag_that_the_action_has_no_use_for_is_refused() {
    let node = Node::stopped(&[]);
    let hurry = file(&node, "default.api.timeout.ms=20");
    for (line, complaint) in [
        ("topics --delete --topic t --topic-id AAAAAAAAAAAAAAAAAAAAAg", "need --describe"),
        ("topics --delete --topic .* --exclude-internal", "needs --list or --describe"),
        ("topics --alter --topic t --config a=b", "ringroad configs"),
        ("topics --alter --topic t --replication-factor 2", "reassign-partitions"),
        ("topics --create --topic t --partitions 1 --replica-assignment 1", "either"),
        ("configs --describe --entity-type ips", "possible values: topics"),
        ("configs --describe --topic t --add-config a=b", "need --alter"),
        ("configs --alter --entity-type brokers --add-config a=b", "--entity-default"),
        ("reassign-partitions --verify --reassignment-json-file f --throttle 9", "need --execute"),
        ("reassign-partitions --cancel", "--reassignment-json-file"),
        ("leader-election --election-type unclean --all-topic-partitions --partition 0", "--topic"),
        ("get-offsets --time -6", "latest-tiered"),
        (&format!("topics --list --command-config {hurry}"), "cannot connect to"),
    ] {
        offline(&node, line).assert_fails(complaint);
    }
}

#[test]
fn a_silent_bootstrap_server_is_not_waited_for() {
    let (node, silent) = (Node::start(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let patient = file(&node, "request.timeout.ms=9000000\ndefault.api.timeout.ms=9000000");
    let bootstrap = format!("{},{}", silent.local_addr().unwrap(), node.address);
    let asking = Running::start(&bootstrap, &format!("cluster cluster-id -c {patient}"));
    assert!(asking.finish().output().starts_with("Cluster ID: "));
}

#[test]
fn a_json_file_is_read_as_it_was_meant_or_refused() {
    let node = Node::start(&[]);
    produce(&node, "--topic t", &numbered(0..10)).output();
    let cut = |text: &[u8]| {
        run(&node, &format!("delete-records --offset-json-file {}", file(&node, text)))
    };
    let entry = |fields: &str| format!(r#"{{"partitions": [{{"topic": "t", {fields}}}]}}"#);
    for (text, complaint) in [
        (entry(r#""partition": 0, "offset": "5""#), "invalid type: string \"5\""),
        (entry(r#""partition": 0, "offset": 5.5"#), "floating point"),
        (entry(r#""partition": 0, "offset": 5, "offset": 6"#), "duplicate field `offset`"),
        (entry(r#""partition": 0, "offset": 5, "Offset": 6"#), "should be spelt \"offset\""),
        (entry(r#""partition": 0"#), "missing field `offset` at line 1"),
        (entry(r#""partition": 0, "offset": 5,"#), "not valid JSON: trailing comma"),
        (entry(r#""partition": 0, "offset": 5"#).repeat(2), "trailing characters"),
        (r#"{"version": 2, "partitions": []}"#.to_owned(), "version field value 2"),
        ("[".repeat(100_000), "expected an object"),
        (String::new(), "not valid JSON"),
    ] {
        cut(text.as_bytes()).assert_fails(complaint);
    }
    assert_eq!(run(&node, "get-offsets --topic t --time earliest").output(), "t:0:0\n");

    let noted =
        |offset| entry(&format!("\r\n\"why\": [1],\r\n\"partition\": 0, \"offset\": {offset}"));
    assert!(
        cut(format!("\u{feff}{}", noted(3)).as_bytes()).output().ends_with("low_watermark: 3\n")
    );
    let wide = format!("\u{feff}{}", noted(4));
    let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(cut(&wide).output().ends_with("low_watermark: 4\n"));

    for (fields, complaint) in [
        (r#""logDirs": ["/a"]"#, "should be spelt \"log_dirs\""),
        (r#""log_dirs": ["any."]"#, "neither \"any\" nor an absolute path"),
        (r#""log_dirs": [" /nowhere/ "]"#, "\"/nowhere\" is not among the folders"),
    ] {
        let plan = file(&node, entry(&format!(r#""partition": 0, "replicas": [1], {fields}"#)));
        let done =
            run(&node, &format!("reassign-partitions --execute --reassignment-json-file {plan}"));
        assert!(done.status == 1 && done.stdout.starts_with("Error: "), "{done:?}");
        assert!(done.stdout.contains(complaint), "{done:?}");
    }
}

#[test]
fn a_generated_plan_drains_a_broker_and_copies_nothing_else() {
    let cluster = Cluster::start(3, &[]);
    let node = &cluster[1];
    cluster.create_topic("t", &[&[1, 2], &[2, 3], &[3, 1], &[2, 1]], &[]);
    produce(node, "--topic t --partition 1", &numbered(0..100)).output();
    let topics = file(node, r#"{"topics": [{"topic": "t"}]}"#);
    let generate = format!("reassign-partitions --generate --topics-to-move-json-file {topics}");
    let generated = run(node, &format!("{generate} --broker-list 1,2,7"));
    assert!(generated.stderr.contains("broker 7 is not live"), "{generated:?}");
    let plan = file(node, generated.output().lines().last().unwrap());

    let reassign = |action| {
        run(node, &format!("reassign-partitions --reassignment-json-file {plan} {action}")).output()
    };
    reassign("--execute");
    let verify = || reassign("--verify --preserve-throttles");
    wait_until("the moves are done", || verify().matches("is completed").count() == 4);
    let described = run(node, "topics --describe --topic t").output();
    let lists = described.split('\t').filter_map(|it| it.strip_prefix("Replicas: "));
    assert_eq!(Vec::from_iter(lists), ["1,2", "2,1", "1,2", "2,1"]);
    assert_eq!(run(node, "get-offsets --topic-partitions t:1").output(), "t:1:100\n");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = ringroad().args(["completions", "bash"]).output().unwrap().stdout;
    let node = Node::stopped(&[]);
    let script = file(&node, script);
    let complete = |words: &str| {
        let ask = r#"source "$0"; COMP_WORDS=(ringroad "$@"); COMP_CWORD=$#
            _ringroad ringroad "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let done = Command::new("bash").args(["-c", ask, &script]).args(words.split(' ')).output();
        String::from_utf8(done.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("reas"), "reassign-partitions\n");
    assert_eq!(complete("reassign-partitions --gen"), "--generate\n");
    assert_eq!(complete("leader-election --election-type un"), "unclean\n");
}

#[test]
fn a_controller_is_added_by_its_own_settings_and_removed_again() {
    let mut cluster = Cluster::start(1, &[]);
    let id = cluster.add("controller");
    cluster[id].launch();
    let quorum = |line: &str| {
        let mut command = ringroad();
        command.args(["metadata-quorum", "--bootstrap-server", &cluster[1].address]);
        let done = command.args(line.split(' ')).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    let role = || {
        let table = quorum("describe --replication");
        let row: Vec<_> = table.lines().nth(2)?.split_whitespace().map(str::to_owned).collect();
        Some((row[6].clone(), row[1].clone()))
    };
    wait_until("it observes", || role().is_some_and(|(role, _)| role == "Observer"));
    let own =
        format!("controller.listener.names=CONTROLLER\nlog.dirs={}", cluster[id].data().display());
    let settings = file(&cluster[id], format!("{}\n{own}", cluster[id].settings.join("\n")));
    let added = quorum(&format!("--command-config {settings} add-controller"));
    let (now, store) = role().unwrap();
    assert_eq!(now, "Follower");
    assert!(added.starts_with(&format!("Added controller 2 with directory id {store} and ")));
    quorum(&format!("remove-controller -i 2 -d {store}"));
    assert!(role().is_none_or(|(role, _)| role == "Observer"));
}
