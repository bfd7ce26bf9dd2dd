//! The client against scripted peers. `tests/broker/bench.rs` takes it to a real broker.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, decode_request_header_from_buffer};

use super::*;

const SETTINGS: Settings = Settings {
    client_id: "test",
    timeout: Duration::from_secs(60),
    security: crate::config::ClientSecurity::PLAINTEXT,
};

struct Peer(TcpStream);

impl Peer {
    fn request(&mut self) -> RequestHeader {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        decode_request_header_from_buffer(&mut Bytes::from(frame)).unwrap()
    }

    fn reply<T: Encodable + HeaderVersion>(&mut self, to: &RequestHeader, body: &T) {
        let version = to.request_api_version;
        let mut frame = Vec::new();
        let header = ResponseHeader::default().with_correlation_id(to.correlation_id);
        header.encode(&mut frame, T::header_version(version)).unwrap();
        body.encode(&mut frame, version).unwrap();
        self.write_frame(&frame);
    }

    fn write_frame(&mut self, frame: &[u8]) {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    /// Answers ApiVersions. Its Fetch is too new for us.
    fn greet(&mut self) {
        let offer = |key: ApiKey, min, max| {
            ApiVersion::default()
                .with_api_key(key as i16)
                .with_min_version(min)
                .with_max_version(max)
        };
        let offers = vec![
            offer(ApiKey::Metadata, 4, 9),
            offer(ApiKey::DeleteTopics, 1, 5),
            offer(ApiKey::Fetch, 90, 99),
        ];
        let request = self.request();
        self.reply(&request, &ApiVersionsResponse::default().with_api_keys(offers));
    }

    fn wait_for_close(&mut self) {
        let _ = self.0.read_to_end(&mut Vec::new());
    }
}

/// Runs `script` on the first connection.
fn peer(script: impl FnOnce(&mut Peer) + Send + 'static) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    std::thread::spawn(move || script(&mut Peer(listener.accept().unwrap().0)));
    address
}

#[test]
fn addresses_are_read_as_users_write_them() {
    for (text, shown) in [
        ("localhost:9092", "localhost:9092"),
        (" 10.0.0.1:1 ", "10.0.0.1:1"),
        ("[::1]:9092", "[::1]:9092"),
        ("PLAINTEXT://kafka-1.example:9092", "kafka-1.example:9092"),
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
    }
    for text in ["", "localhost", ":9092", "host:", "host:0", "host:65536", "a b:1", "[::1]"] {
        assert!(text.parse::<Address>().is_err(), "{text:?}");
    }
}

#[tokio::test]
async fn the_highest_shared_version_is_used() {
    let connection = Connection::open(&peer(Peer::greet), SETTINGS).await.unwrap();
    assert_eq!(connection.version::<MetadataRequest>().unwrap(), 9);
    let error = connection.version::<FetchRequest>().unwrap_err();
    assert!(error.to_string().contains("no version of Fetch"), "{error}");
    assert!(connection.version::<ProduceRequest>().is_err());
}

#[tokio::test]
async fn an_old_broker_is_asked_again_in_version_zero() {
    let address = peer(|peer| {
        let request = peer.request().with_request_api_version(0);
        peer.reply(&request, &ApiVersionsResponse::default().with_error_code(35));
        peer.greet();
    });
    let connection = Connection::open(&address, SETTINGS).await.unwrap();
    assert_eq!(connection.version::<MetadataRequest>().unwrap(), 9);
}

#[tokio::test]
async fn pipelined_requests_outgrow_the_socket_buffers_without_deadlock() {
    const REQUESTS: i32 = 600;
    let long = "x".repeat(30_000);
    let reply = MetadataResponse::default().with_cluster_id(Some(long.clone().into()));
    let address = peer(move |peer| {
        peer.greet();
        for number in 0..REQUESTS {
            let request = peer.request();
            peer.reply(&request, &reply.clone().with_throttle_time_ms(number));
        }
    });
    let mut connection = Connection::open(&address, SETTINGS).await.unwrap();
    let topic =
        metadata_request::MetadataRequestTopic::default().with_name(Some(TopicName(long.into())));
    let request = MetadataRequest::default().with_topics(Some(vec![topic]));
    let tickets: Vec<_> = (0..REQUESTS).map(|_| connection.send(&request).unwrap()).collect();
    for (number, ticket) in (0..).zip(&tickets) {
        assert_eq!(connection.receive(ticket).await.unwrap().throttle_time_ms, number);
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_encoded_leaves_the_connection_usable() {
    let address = peer(|peer| {
        peer.greet();
        let request = peer.request();
        peer.reply(&request, &MetadataResponse::default().with_throttle_time_ms(7));
    });
    let mut connection = Connection::open(&address, SETTINGS).await.unwrap();
    let bad = DeleteTopicsRequest::default().with_topics(vec![Default::default()]);
    assert!(matches!(connection.send(&bad), Err(Error::Encode { .. })));
    assert_eq!(connection.call(&MetadataRequest::default()).await.unwrap().throttle_time_ms, 7);
}

#[tokio::test]
async fn a_silent_peer_times_out() {
    let settings = Settings { timeout: Duration::from_millis(20), ..SETTINGS };
    let error = Connection::open(&peer(Peer::wait_for_close), settings).await.unwrap_err();
    assert!(matches!(error, Error::Connect { fault: Fault::TimedOut(_), .. }), "{error}");
    assert!(error.is_retriable());
}

#[tokio::test]
async fn replies_that_are_not_kafkas_are_errors() {
    let scripts: [fn(&mut Peer, i32); 4] = [
        |peer, _| peer.0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap(),
        |peer, _| peer.write_frame(&[0]),
        |peer, id| peer.write_frame(&(id + 1).to_be_bytes()),
        |peer, id| {
            // No error, then an array that claims two thousand million entries.
            let mut frame = id.to_be_bytes().to_vec();
            frame.put_slice(&[0, 0, 0xff, 0xff, 0xff, 0xff, 0x07]);
            peer.write_frame(&frame);
        },
    ];
    for script in scripts {
        let address = peer(move |peer| {
            let id = peer.request().correlation_id;
            script(peer, id);
            peer.wait_for_close();
        });
        let error = Connection::open(&address, SETTINGS).await.unwrap_err();
        assert!(matches!(error, Error::Connect { fault: Fault::Malformed(_), .. }), "{error}");
        assert!(!error.is_retriable());
    }
}

#[tokio::test]
async fn partitions_are_routed_to_their_leaders_past_a_dead_bootstrap_server() {
    let leaders = [peer(Peer::greet), peer(Peer::greet)];
    let brokers = (0..).zip(&leaders).map(|(id, address)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(id))
            .with_host(address.host.clone().into())
            .with_port(address.port.into())
    });
    let partitions = [(2, 1), (0, 1), (1, 0), (3, -1)].map(|(index, leader)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(BrokerId(leader))
    });
    let metadata = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_topics(vec![MetadataResponseTopic::default().with_partitions(partitions.into())]);
    let live = peer(move |peer| {
        peer.greet();
        let request = peer.request();
        peer.reply(&request, &metadata);
    });
    let cluster = Cluster { bootstrap: vec![peer(|_| ()), live], settings: SETTINGS };

    let topic = cluster.topic(&"t".parse().unwrap()).await.unwrap();
    let connections = cluster.connect_to_leaders(&topic, 0..3).await.unwrap();
    let addresses: Vec<_> = connections.iter().map(Connection::address).collect();
    assert_eq!(addresses, [&leaders[1], &leaders[0]]);
    assert_eq!(topic.leader(3).unwrap_err().code(), Some(ResponseError::LeaderNotAvailable));
}

#[tokio::test]
async fn backoff_gives_up_on_final_errors_and_when_patience_ends() {
    let mut patient = Backoff::new(Duration::from_secs(60));
    assert!(patient.pause_after(ResponseError::NotLeaderOrFollower.into()).await.is_ok());
    assert!(patient.pause_after(ResponseError::MessageTooLarge.into()).await.is_err());
    let mut impatient = Backoff::new(Duration::ZERO);
    assert!(impatient.pause_after(ResponseError::NotLeaderOrFollower.into()).await.is_err());
}

#[test]
fn assignors_divide_partitions_as_javas_do() {
    let topics = |names: &str| names.split(' ').map(|name| name.parse().unwrap()).collect();
    let members = [topics("a"), topics("a b"), topics("a b gone")];
    let counts = [("a", 4), ("b", 3), ("unread", 1)].map(|(it, n)| (it.parse().unwrap(), n)).into();
    for (assignor, expected) in [
        (Assignor::Range, ["a-0 a-1", "a-2 b-0 b-1", "a-3 b-2"]),
        (Assignor::RoundRobin, ["a-0 a-3", "a-1 b-0 b-2", "a-2 b-1"]),
    ] {
        let shares = assignor.assign(&members, &counts).into_iter();
        let shown =
            shares.map(|it| it.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "));
        assert_eq!(shown.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_delivery_hides_markers_aborted_records_and_those_before_its_bookmark() {
    use crate::record::{Batch, BatchBuilder, BatchHeader, HEADER_BYTES, ProducerStamp};
    use crate::types::{self, Codec, Offset, Timestamp};
    const TRANSACTIONAL: u16 = 0x10;
    const MARKER: u16 = 0x30;

    let log: [(i64, u16, &[&[u8]]); 7] = [
        (-1, 0, &[b"before", b"plain"]),
        (7, TRANSACTIONAL, &[b"aborted"]),
        (8, TRANSACTIONAL, &[b"other"]),
        (7, MARKER, &[&[0, 0, 0, 0]]),
        (7, TRANSACTIONAL, &[b"committed"]),
        (7, MARKER, &[&[0, 0, 0, 1]]),
        (8, MARKER, &[&[0, 0, 0, 1]]),
    ];
    let (mut records, mut next) = (Vec::new(), Offset(0));
    for (producer, attributes, keys) in log {
        let mut builder = BatchBuilder::new();
        keys.iter().for_each(|key| builder.push(Timestamp(0), Some(key), None, &[]));
        let stamp = ProducerStamp { id: types::ProducerId(producer), epoch: 0, base_sequence: 0 };
        let bytes = builder.finish(Codec::None.into(), Some(stamp));
        let header = BatchHeader::parse(bytes.first_chunk().unwrap()).unwrap();
        let header = BatchHeader { base_offset: next, attributes, ..header };
        let mut batch = Batch { header, body: bytes.slice(HEADER_BYTES..) };
        batch.reseal();
        records.extend(batch.to_bytes());
        next = header.next_offset();
    }
    let abort = fetch_response::AbortedTransaction::default().with_producer_id(ProducerId(7));
    let data = fetch_response::PartitionData::default()
        .with_records(Some(records.into()))
        .with_aborted_transactions(Some(vec![abort.with_first_offset(2)]));
    let partition = TopicPartition::new(&"t".parse().unwrap(), 0);
    let mut delivery = fetch::Delivery { partition, bookmark: Offset(1).into(), data };
    let mut seen = Vec::new();
    let read = delivery.read(&mut Vec::new(), |_, record| {
        seen.push(record.key.unwrap().escape_ascii().to_string());
        std::ops::ControlFlow::<()>::Continue(())
    });
    assert!(read.unwrap().is_continue());
    assert_eq!((seen.join(" "), delivery.bookmark.offset), ("plain other committed".into(), next));
}
