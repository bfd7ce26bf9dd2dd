//! Kafka's framing around `kafka-protocol`: decoding that no input can abort, and replies made of
//! memory and file parts. Knows nothing of sockets or of what any API means.

mod encoder;
mod fetch;
mod guard;
pub mod own;
mod produce;
mod request;
mod response;

#[cfg(test)]
mod tests;

pub use kafka_protocol::messages::fetch_response::NodeEndpoint;

pub use encoder::TopicKey;
pub use fetch::{FetchReply, FetchedPartition};
pub use guard::decode;
pub use produce::{Explanation, Produce, ProducedPartition, encode_produce_reply};
pub use request::{
    Preamble, client_id, decode_request, decode_response, encode_request, peek_client_id,
};
pub use response::Response;

/// Every frame begins with its length in this many bytes.
pub const LENGTH_BYTES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("malformed message: {0}")]
    Malformed(String),
    #[error("the message has more than {} fields", guard::READS_MAX)]
    TooManyFields,
    #[error("cannot encode the reply: {0}")]
    Unencodable(String),
}
