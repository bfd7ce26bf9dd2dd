//! What consumers rely on when they fetch.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::*;

use crate::harness::*;

const BATCH_BYTES: i32 = 1070;
/// Longer than the harness waits, so a poll that is not woken fails its test.
const FOR_EVER_MS: i32 = 600_000;

/// Three partitions of three batches each.
fn filled() -> (Node, Client) {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 3, &[]);
    for partition in [0, 1, 2].repeat(3) {
        assert_eq!(batch(&[[7; 1000]]).len(), BATCH_BYTES as usize);
        client.produce("t", partition, batch(&[[7; 1000]]));
    }
    (node, client)
}

/// Each partition's index, error and bytes. Panics on null records.
fn shape(reply: &FetchResponse) -> Vec<(i32, i16, i32)> {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|p| (p.partition_index, p.error_code, p.records.as_ref().unwrap().len() as i32))
        .collect()
}

#[test]
fn a_full_reply_lists_what_was_asked_and_empty_or_failed_partitions_carry_zero_bytes() {
    let (_node, mut client) = filled();
    let reply = client.call(FETCH, &fetch_request("t", &[(2, 3), (7, 0), (0, 4), (1, 2)]));
    assert_eq!(shape(&reply), [(2, 0, 0), (7, 3, 0), (0, 1, 0), (1, 0, BATCH_BYTES)]);
    assert_eq!(shape(&client.call(FETCH, &fetch_request("none", &[(0, 0)]))), [(0, 3, 0)]);
}

#[test]
fn the_first_batch_goes_whole_and_the_rest_obey_the_limits() {
    let (_node, mut client) = filled();
    let whole = client.fetch("t", 2, 0).records.unwrap();
    let mut sizes = |reply_max: i32, partition_max: i32| {
        let mut request = fetch_request("t", &[(0, 3), (1, 0), (2, 0)]).with_max_bytes(reply_max);
        request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = partition_max);
        let reply = client.call(FETCH, &request);
        assert!(whole.starts_with(reply.responses[0].partitions[2].records.as_ref().unwrap()));
        shape(&reply).into_iter().map(|(_, _, bytes)| bytes).collect::<Vec<_>>()
    };
    assert_eq!(sizes(1, i32::MAX), [0, BATCH_BYTES, 0]);
    assert_eq!(sizes(i32::MAX, 1), [0, BATCH_BYTES, 0]);
    assert_eq!(sizes(i32::MAX, BATCH_BYTES + 9), [0, BATCH_BYTES + 9, BATCH_BYTES + 9]);
    assert_eq!(sizes(4 * BATCH_BYTES - 1, i32::MAX), [0, 3 * BATCH_BYTES, 0]);
    assert_eq!(sizes(5 * BATCH_BYTES, i32::MAX), [0, 3 * BATCH_BYTES, 2 * BATCH_BYTES]);
}

#[test]
fn only_read_committed_gets_an_aborted_list_and_only_records_take_offsets() {
    let (mut node, _) = filled();
    node.kill_and_restart();
    for (level, aborted) in [(0, None), (1, Some(vec![]))] {
        let request = fetch_request("t", &[(0, 0)]).with_isolation_level(level);
        let partition =
            node.client().call(FETCH, &request).responses.remove(0).partitions.remove(0);
        assert_eq!(partition.aborted_transactions, aborted);
        assert_eq!((partition.high_watermark, partition.last_stable_offset), (3, 3));
    }
}

#[test]
fn a_long_poll_ends_when_its_minimum_has_arrived_across_cores() {
    let (node, mut producer) = filled();
    let mut consumer = node.client();
    let request = fetch_request("t", &[(0, 2), (1, 3), (2, 3)]).with_max_wait_ms(FOR_EVER_MS);
    let id = consumer.send(FETCH, &request.with_min_bytes(3 * BATCH_BYTES));
    producer.produce("t", 1, batch(&[[7; 1000]]));
    producer.produce("t", 2, batch(&[[7; 1000]]));
    let reply = consumer.receive::<FetchRequest>(FETCH, id);
    assert_eq!(shape(&reply), [0, 1, 2].map(|index| (index, 0, BATCH_BYTES)));
}

#[test]
fn a_long_poll_ends_at_its_deadline_or_when_its_topic_is_deleted() {
    let (node, mut admin) = filled();
    let request = fetch_request("t", &[(0, 3)]).with_min_bytes(1);
    assert_eq!(shape(&admin.call(FETCH, &request.clone().with_max_wait_ms(20))), [(0, 0, 0)]);

    let mut consumer = node.client();
    let id = consumer.send(FETCH, &request.with_max_wait_ms(FOR_EVER_MS));
    admin.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]));
    let error = shape(&consumer.receive::<FetchRequest>(FETCH, id))[0].1;
    assert!(kafka_protocol::ResponseError::try_from_code(error).unwrap().is_retriable());
}

#[test]
fn a_session_lists_only_news_and_serves_its_partitions_in_turn() {
    let (_node, mut client) = filled();
    let opened =
        client.call(FETCH, &fetch_request("t", &[(0, 3), (1, 3), (2, 3)]).with_session_epoch(0));
    assert_eq!(shape(&opened), [(0, 0, 0), (1, 0, 0), (2, 0, 0)]);
    let next = |epoch, changed: &[(i32, i64)]| {
        fetch_request("t", changed).with_session_id(opened.session_id).with_session_epoch(epoch)
    };
    assert_eq!(shape(&client.call(FETCH, &next(1, &[]))), []);
    client.produce("t", 1, batch(&[[7; 1000]]));
    assert_eq!(shape(&client.call(FETCH, &next(2, &[]))), [(1, 0, BATCH_BYTES)]);
    assert_eq!(client.call(FETCH, &next(2, &[])).error_code, 71);

    let mut served = Vec::new();
    for (epoch, changed) in [(3, &[(0, 0), (2, 0)][..]), (4, &[]), (5, &[])] {
        served.extend(shape(&client.call(FETCH, &next(epoch, changed).with_max_bytes(1))));
    }
    served.sort();
    assert_eq!(served, [0, 1, 2].map(|index| (index, 0, BATCH_BYTES)));

    let forgotten = ForgottenTopic::default().with_topic(name("t")).with_partitions(vec![0, 2]);
    let request = next(6, &[]).with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(shape(&client.call(FETCH, &request)), [(1, 0, BATCH_BYTES)]);
    assert_eq!(client.call(FETCH, &next(-1, &[])).session_id, 0);
    assert_eq!(client.call(FETCH, &next(7, &[])).error_code, 70);
}

#[test]
fn without_a_free_slot_a_fetch_is_served_outside_any_session() {
    let node = Node::start(&["max.incremental.fetch.session.cache.slots=1"]);
    let (mut first, mut second) = (node.client(), node.client());
    first.create_topic("t", 1, &[]);
    let request = fetch_request("t", &[(0, 0)]).with_session_epoch(0);
    assert_ne!(first.call(FETCH, &request).session_id, 0);
    let reply = second.call(FETCH, &request);
    assert_eq!((reply.session_id, shape(&reply)), (0, vec![(0, 0, 0)]));
    drop(first);
    wait_until("the slot is free", || second.call(FETCH, &request).session_id != 0);
}

#[test]
fn an_old_topic_id_never_reads_the_topic_that_took_its_name() {
    let node = Node::start(&[]);
    let mut client = node.client();
    let old = client.create_topic("t", 1, &[]);
    client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]));
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["new"]));
    let mut request = fetch_request("t", &[(0, 0)]);
    request.topics[0].topic_id = old;
    assert_eq!(shape(&client.call(17, &request)), [(0, 100, 0)]);
}
