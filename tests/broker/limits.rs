//! Quotas, the limits on connections, and the memory that a hostile crowd can take.

use std::io::Write;
use std::process::Command;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use ringroad::types::Codec;

use crate::harness::*;

fn configure(node: &Node, line: &str) {
    let mut command: Command = ringroad();
    command.args(["configs", "--bootstrap-server", &node.address, "--alter"]).args(line.split(' '));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn is_served(client: &mut Client) -> bool {
    let frame = client.frame(0, &ApiVersionsRequest::default());
    let _ = client.stream.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat());
    client.receive_frame().is_some()
}

fn is_silent(client: &Client) -> bool {
    client.stream.set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    client.stream.peek(&mut [0]).is_err()
}

#[test]
fn a_client_past_its_quota_is_told_to_wait_and_gains_nothing_by_connecting_again() {
    let node = Node::start(&["ringroad.cores=2"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    configure(&node, "--user-defaults --add-config producer_byte_rate=1000,consumer_byte_rate=500");
    let write = |bytes| produce_request("t", 0, batch(&[vec![7; bytes]]));
    assert_eq!(client.call(PRODUCE, &write(5000)).throttle_time_ms, 0);
    // The first ten seconds' worth are free.
    let throttle_ms = client.call(PRODUCE, &write(505_000)).throttle_time_ms;
    assert!((440_000..501_000).contains(&throttle_ms), "{throttle_ms}");
    for mut client in [client, node.client(), node.client()] {
        client.send(PRODUCE, &write(1));
        assert!(is_silent(&client));
    }

    let reply = node.client().call(FETCH, &fetch_request("t", &[(0, 1)]));
    assert!((940_000..1_001_000).contains(&reply.throttle_time_ms), "{}", reply.throttle_time_ms);
    configure(&node, "--user ANONYMOUS --add-config producer_byte_rate=1000000");
    let reply = node.client().call(PRODUCE, &write(505_000));
    assert_eq!(
        (reply.throttle_time_ms, reply.responses[0].partition_responses[0].base_offset),
        (0, 2)
    );
}

#[test]
fn connections_are_limited_by_address_and_by_listener() {
    let node =
        Node::start(&["max.connections.per.ip=1", "max.connections.per.ip.overrides=localhost:2"]);
    let mut clients = [(); 3].map(|()| node.client());
    assert_eq!(clients.each_mut().map(is_served), [true, true, false]);
    node.await_log("max.connections.per.ip");
    drop(clients);
    wait_until("a place is free", || is_served(&mut node.client()));

    for setting in ["max.connections.per.ip=1", "listener.name.plaintext.max.connections=1"] {
        let node = Node::start(&[setting]);
        assert_eq!([(); 2].map(|()| node.client()).each_mut().map(is_served), [true, false]);
    }
}

#[test]
fn a_hostile_crowd_stays_within_the_memory_and_a_good_client_keeps_working() {
    const BUDGET_MIB: u64 = 64;
    let limit = ringroad::io::process::raise_open_file_limit().unwrap_or(u64::MAX);
    let crowd = (limit * 6 / 10).min(10_000);
    let node = Node::start(&[
        "ringroad.cores=1",
        &format!("queued.max.request.bytes={}", BUDGET_MIB << 20),
        "socket.listen.backlog.size=4096",
        "socket.send.buffer.bytes=8192",
        "socket.receive.buffer.bytes=32768",
        "ringroad.batch.decompressed.max.bytes=8000000",
    ]);
    let mut good = node.client();
    good.create_topic("t", 1, &[]);
    let value = vec![7; 500_000];
    good.produce("t", 0, batch(&[&value]));
    let before = node.kibibytes("VmHWM");

    let framed = |frame: Vec<u8>| [&(frame.len() as u32).to_be_bytes()[..], &frame].concat();
    let bomb = batch_of(&[vec![0; 64 << 20]], now_ms(), Codec::Zstd, None);
    let names = (0..200).map(|n| {
        metadata_request::MetadataRequestTopic::default()
            .with_name(Some(name(&format!("{n:0240}"))))
    });
    let wide = MetadataRequest::default()
        .with_topics(Some(names.collect()))
        .with_allow_auto_topic_creation(false);
    let slow_sender = [&50_000_000u32.to_be_bytes()[..], &[0; 60_000]].concat();
    let stalled_fetcher = framed(good.frame(FETCH, &fetch_request("t", &[(0, 0)]))).repeat(20);
    let stalled_asker = framed(good.frame(12, &wide)).repeat(2);
    let bomber = framed(good.frame(PRODUCE, &produce_request("t", 0, bomb.clone())));
    let mut hostile = Vec::new();
    for n in 0..crowd {
        let mut client = node.client();
        socket2::SockRef::from(&client.stream).set_recv_buffer_size(4096).unwrap();
        client.stream.set_nonblocking(true).unwrap();
        // As much as the kernel takes.
        let _ = client.stream.write(match n % 100 {
            0 => &bomber,
            1..10 => &stalled_asker,
            10..30 => &stalled_fetcher,
            _ => &slow_sender,
        });
        hostile.push(client);
        if n % 500 == 0 {
            good.produce("t", 0, batch(&[&value]));
        }
    }
    let mut latecomer = node.client();
    let offset = latecomer.produce("t", 0, batch(&[&value]));
    assert!(values_in(&good.fetch("t", 0, offset).records.unwrap()) == [(offset, value)]);
    assert_eq!(good.try_produce("t", 0, bomb).error_code, ResponseError::MessageTooLarge.code());
    node.await_log("queued.max.request.bytes");

    // As docs/limits.md adds it up: the budget, the spare buffers, one batch, and each connection.
    let allowed = ((BUDGET_MIB + 32 + 10) << 10) + crowd * 16;
    let grown = node.kibibytes("VmHWM") - before;
    println!("{crowd} connections took {grown} KiB of {allowed}");
    assert!(grown < allowed);
}
