//! The calls that `ringroad bench` makes before and after the measured window.

use anyhow::{Context, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{
    Encodable, HeaderVersion, Request, decode_request_header_from_buffer,
};
use ringroad::client::LogEdge;

use super::data::{FETCH_VERSION, PRODUCE_VERSION, Store};
use super::framed;

const VERSIONS: [(ApiKey, i16); 7] = [
    (ApiKey::Produce, PRODUCE_VERSION),
    (ApiKey::Fetch, FETCH_VERSION),
    (ApiKey::ApiVersions, 3),
    (ApiKey::Metadata, 4),
    (ApiKey::ListOffsets, 1),
    (ApiKey::CreateTopics, 4),
    (ApiKey::DeleteTopics, 1),
];

struct Call<'a> {
    header: RequestHeader,
    body: Bytes,
    replies: &'a mut Vec<u8>,
}

pub fn answer(
    frame: &[u8],
    store: &mut Store,
    port: u16,
    replies: &mut Vec<u8>,
) -> anyhow::Result<()> {
    let mut body = Bytes::copy_from_slice(frame);
    let header = decode_request_header_from_buffer(&mut body)?;
    let key = header.request_api_key;
    let call = Call { header, body, replies };
    match ApiKey::try_from(key) {
        Ok(ApiKey::ApiVersions) => call.answer(|_: ApiVersionsRequest| Ok(versions())),
        Ok(ApiKey::Metadata) => call.answer(|request| Ok(metadata(request, store, port))),
        Ok(ApiKey::ListOffsets) => call.answer(|request| offsets(request, store)),
        Ok(ApiKey::CreateTopics) => call.answer(|request: CreateTopicsRequest| {
            store.create(&request.topics[0].name, request.topics[0].num_partitions)?;
            Ok(CreateTopicsResponse::default().with_topics(vec![CreatableTopicResult::default()]))
        }),
        Ok(ApiKey::DeleteTopics) => call.answer(|request: DeleteTopicsRequest| {
            store.delete(&request.topic_names[0])?;
            Ok(DeleteTopicsResponse::default()
                .with_responses(vec![DeletableTopicResult::default()]))
        }),
        _ => bail!("API {key} is not served"),
    }
}

impl Call<'_> {
    fn answer<R: Request>(
        mut self,
        handle: impl FnOnce(R) -> anyhow::Result<R::Response>,
    ) -> anyhow::Result<()> {
        let version = self.header.request_api_version;
        let reply = handle(R::decode(&mut self.body, version)?)?;
        let header = ResponseHeader::default().with_correlation_id(self.header.correlation_id);
        framed(self.replies, |out| {
            header.encode(out, R::Response::header_version(version))?;
            reply.encode(out, version)
        })
    }
}

fn versions() -> ApiVersionsResponse {
    let offers = VERSIONS.map(|(key, version)| {
        let offer = ApiVersion::default().with_api_key(key as i16);
        offer.with_min_version(version).with_max_version(version)
    });
    ApiVersionsResponse::default().with_api_keys(offers.into())
}

/// Node 0 is the only broker, the controller and every leader.
fn metadata(request: MetadataRequest, store: &mut Store, port: u16) -> MetadataResponse {
    let names = request.topics.into_iter().flatten().filter_map(|topic| topic.name);
    let topics = names.map(|name| {
        let partition = |index| MetadataResponsePartition::default().with_partition_index(index);
        let topic = MetadataResponseTopic::default().with_name(Some(name.clone()));
        match store.logs(name.as_bytes()) {
            Some(logs) => topic.with_partitions((0..logs.len() as i32).map(partition).collect()),
            None => topic.with_error_code(ResponseError::UnknownTopicOrPartition.code()),
        }
    });
    let broker = MetadataResponseBroker::default().with_host("127.0.0.1".into());
    MetadataResponse::default()
        .with_brokers(vec![broker.with_port(port.into())])
        .with_controller_id(BrokerId(0))
        .with_topics(topics.collect())
}

fn offsets(request: ListOffsetsRequest, store: &mut Store) -> anyhow::Result<ListOffsetsResponse> {
    let topic = &request.topics[0];
    let logs = store.logs(topic.name.as_bytes()).context("no such topic")?;
    let answers = topic.partitions.iter().map(|query| {
        let end = logs[query.partition_index as usize].end_offset;
        ListOffsetsPartitionResponse::default()
            .with_partition_index(query.partition_index)
            .with_offset(if query.timestamp == LogEdge::End as i64 { end } else { 0 })
    });
    let answer = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
    Ok(ListOffsetsResponse::default().with_topics(vec![answer.with_name(topic.name.clone())]))
}
