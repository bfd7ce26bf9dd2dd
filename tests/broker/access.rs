//! Who may call ringroad's own APIs, and who may be a node. `tests/interop` has Kafka's APIs.

use kafka_protocol::ResponseError::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::*;
use ringroad::security::{CLUSTER_NAME, Operation, ResourceType};
use ringroad::types::{NodeId, TopicId};
use ringroad::wire::own::FIRST_VERSION;
use ringroad::wire::own::layout::*;
use ringroad::wire::own::load::DescribeLoadRequest;

use crate::harness::*;
use crate::mirror::append;

const GUARDED: [&str; 6] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:admin",
    "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms=PLAIN",
    "connection.failed.authentication.delay.ms=0",
    "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
     username=admin password=hush user_admin=hush user_guest=hush;",
];

fn log_in(client: &mut Client, user: &str) -> SaslAuthenticateResponse {
    client.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    client.call(
        2,
        &SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0hush").into()),
    )
}

fn logged_in(node: &Node, user: &str) -> Client {
    let mut client = node.client();
    assert_eq!(log_in(&mut client, user).error_code, 0);
    client
}

fn grant(admin: &mut Client, operation: Operation, resource: ResourceType, name: &str) {
    let rule = AclCreation::default()
        .with_resource_type(resource as i8)
        .with_resource_name(text(name))
        .with_principal(text("User:guest"))
        .with_host(text("*"))
        .with_operation(operation as i8)
        .with_permission_type(3);
    let reply = admin.call(3, &CreateAclsRequest::default().with_creations(vec![rule]));
    assert_eq!(reply.results[0].error_code, 0);
}

#[test]
fn each_of_our_own_apis_needs_its_permission() {
    let node = Node::start(&[&GUARDED[..], &["node.id=1"]].concat());
    let (mut admin, mut guest) = (logged_in(&node, "admin"), logged_in(&node, "guest"));
    let topic = admin.create_topic("copy", 1, &[append::MARKED]);
    let denied = ClusterAuthorizationFailed.code();
    let mut check = |operation, ask: &dyn Fn(&mut Client) -> i16| {
        assert_eq!(ask(&mut guest), denied, "{operation}");
        grant(&mut admin, operation, ResourceType::Cluster, CLUSTER_NAME);
        assert_ne!(ask(&mut guest), denied, "{operation}");
    };
    check(Operation::Describe, &|client| {
        let (layout, load) = (
            client.call(FIRST_VERSION, &DescribeLayoutRequest::default()),
            client.call(FIRST_VERSION, &DescribeLoadRequest {}),
        );
        assert_eq!(layout.error_code, load.error_code);
        assert_eq!(format!("{layout:?}").contains("copy"), layout.error_code == 0);
        assert_eq!(load.cores.is_empty(), load.error_code != 0);
        load.error_code
    });
    let (topic_id, from) = (TopicId(topic), vec![NodeId(1)]);
    let moves = vec![Move { topic_id, partition: 0, to: from.clone(), from, redirects: false }];
    check(Operation::Alter, &|it| {
        it.call(FIRST_VERSION, &MoveReplicasRequest { moves: moves.clone() }).error_code
    });
    check(Operation::AlterConfigs, &|it| {
        it.call(FIRST_VERSION, &CordonBrokerRequest::default()).error_code
    });
    let copy = |it: &mut Client| {
        it.call(FIRST_VERSION, &append::request(topic, 0, &[1, 4], 6)).partitions[0].error_code
    };
    check(Operation::ClusterAction, &copy);
    assert_eq!(copy(&mut guest), TopicAuthorizationFailed.code());
    assert_eq!(admin.list_offset("copy", 0, -1).offset, 0);
    grant(&mut admin, Operation::Write, ResourceType::Topic, "copy");
    assert_eq!(copy(&mut guest), 0);
}

#[test]
fn a_login_must_come_in_time_be_renewed_and_keep_its_user() {
    let node = Node::start(&[&GUARDED[..], &["connections.max.reauth.ms=50"]].concat());
    let mut client = node.client();
    assert_eq!(log_in(&mut client, "guest").session_lifetime_ms, 50);
    wait_until("the login has expired", || {
        client.send(0, &ApiVersionsRequest::default());
        client.receive_frame().is_none()
    });
    let mut client = logged_in(&node, "guest");
    assert_eq!(log_in(&mut client, "guest").error_code, 0);
    assert_eq!(log_in(&mut client, "admin").error_code, 58);
    assert_eq!(client.receive_frame(), None);

    let node = Node::start(&[&GUARDED[..], &["ringroad.handshake.timeout.ms=50"]].concat());
    assert_eq!(node.client().receive_frame(), None);
    node.await_log("ringroad.handshake.timeout.ms");
}

#[test]
fn a_node_without_the_password_or_the_permission_is_kept_out() {
    let mut cluster = Cluster::stopped(1, &GUARDED);
    cluster.boot(&[1]);
    let account = |it| GUARDED[5].replace("username=admin password=hush", it);
    for (setting, complaint) in [
        (account("username=admin password=wrong"), "Invalid username or password"),
        (account("username=guest password=hush"), "User:guest lacks ClusterAction"),
        (
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned(),
            "only one of the two",
        ),
    ] {
        // A controller warns of one refusal in ten seconds.
        cluster[1].kill_and_restart();
        let id = cluster.add("broker");
        cluster[id].settings.push(setting);
        cluster[id].launch();
        cluster[1].await_log(complaint);
        assert_eq!(logged_in(&cluster[1], "admin").brokers(), [1]);
        cluster[id].kill();
        assert!(!(cluster[1].log() + &cluster[id].log()).contains("hush"));
    }
}

#[test]
fn a_listener_that_anybody_can_reach_is_warned_of() {
    let warning = "without authentication";
    // It fails to start at its second listener, so that it never serves.
    let open = [
        "listeners=PLAINTEXT://0.0.0.0:0,B://192.0.2.1:0",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,B:PLAINTEXT",
    ];
    let mut node = Node::stopped(&open);
    assert!(node.try_boot().is_err());
    assert!(node.log().contains(warning));
    assert!(!Node::start(&[]).log().contains(warning));
}
