//! ringroad's own APIs, which travel on a client listener beside Kafka's.
//!
//! [`own_api!`] makes two serde types a request and its reply, which the handler table and the
//! client then treat like any of Kafka's. After Kafka's header (version 1 for a request, 0 for a
//! reply) comes a 32-bit length and that much JSON. Unknown fields are ignored, so a field with a
//! default may be added without a new version. JSON declares no lengths, and its parser bounds
//! nesting, so the size limit bounds the memory that a message takes.

pub mod layout;
pub mod load;
pub mod mirror;

use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Other vendors use keys from 10,000 too, with versions from 0. So their brokers share no version with
/// our client, and are never sent what they would misread.
pub const FIRST_VERSION: i16 = 1000;

const REQUEST_BYTES_MAX: usize = 4 << 20;
const REPLY_BYTES_MAX: usize = 128 << 20;

/// What `kafka-protocol`'s traits return.
type Coded<T> = anyhow::Result<T>;

fn encode(message: &impl Serialize, buffer: &mut impl ByteBufMut, limit: usize) -> Coded<()> {
    let json = serde_json::to_vec(message)?;
    check_size(json.len(), limit)?;
    buffer.put_i32(json.len() as i32);
    buffer.put_slice(&json);
    Ok(())
}

fn decode<T: DeserializeOwned>(buffer: &mut impl ByteBuf, limit: usize) -> Coded<T> {
    // The guard may show a stand-in for the length, so it is the bytes that are measured.
    let length = usize::try_from(buffer.try_get_i32()?)?;
    let json = buffer.try_get_bytes(length)?;
    check_size(json.len(), limit)?;
    Ok(serde_json::from_slice(&json)?)
}

fn check_size(bytes: usize, limit: usize) -> Coded<()> {
    anyhow::ensure!(bytes <= limit, "it is {bytes} bytes long, and the limit is {limit}");
    Ok(())
}

/// `own_api!(KEY, NEWEST_VERSION, Request => Reply)`, in a file of this folder.
macro_rules! own_api {
    ($key:expr, $newest:expr, $request:ty => $reply:ty) => {
        impl kafka_protocol::protocol::Request for $request {
            const KEY: i16 = $key;
            type Response = $reply;
        }
        own_api!(@message $request, $newest, 1, super::REQUEST_BYTES_MAX);
        own_api!(@message $reply, $newest, 0, super::REPLY_BYTES_MAX);
    };
    (@message $message:ty, $newest:expr, $header_version:expr, $limit:expr) => {
        const _: () = {
            use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
            use kafka_protocol::protocol::{
                Decodable, Encodable, HeaderVersion, Message, VersionRange,
            };

            impl Message for $message {
                const VERSIONS: VersionRange =
                    VersionRange { min: super::FIRST_VERSION, max: $newest };
                const DEPRECATED_VERSIONS: Option<VersionRange> = None;
            }

            impl HeaderVersion for $message {
                fn header_version(_: i16) -> i16 {
                    $header_version
                }
            }

            impl Encodable for $message {
                fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> super::Coded<()> {
                    super::encode(self, buffer, $limit)
                }

                fn compute_size(&self, _: i16) -> super::Coded<usize> {
                    Ok(size_of::<i32>() + serde_json::to_vec(self)?.len())
                }
            }

            impl Decodable for $message {
                fn decode<B: ByteBuf>(buffer: &mut B, _: i16) -> super::Coded<Self> {
                    super::decode(buffer, $limit)
                }
            }
        };
    };
}
use own_api;
