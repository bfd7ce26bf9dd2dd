//! The side that connects.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Caller, Connection, PeerError, Welcome};
use crate::types::Address;

/// To connect and be greeted. Neither waits for a disk.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks who is at `address`, whether or not it would admit this node.
pub async fn greet(address: &Address, caller: &Caller) -> Result<(Connection, Welcome), PeerError> {
    let greeting = async {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        Connection::open(stream, &caller.hello).await
    };
    timeout(GREETING_TIMEOUT, greeting).await?
}

/// Connects when it needs to.
pub struct Client {
    address: Address,
    caller: Caller,
    idle: Option<Connection>,
}

impl Client {
    pub fn new(address: Address, caller: Caller) -> Self {
        Self { address, caller, idle: None }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// A call that fails or is dropped closes its connection, so no reply is taken for another's.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        within: Duration,
    ) -> Result<T, PeerError> {
        let calling = async {
            let mut connection = match self.idle.take().filter(Connection::is_open) {
                Some(connection) => connection,
                None => {
                    let (connection, welcome) = greet(&self.address, &self.caller).await?;
                    welcome.admits(&self.caller.hello)?;
                    connection
                }
            };
            connection.send(request).await?;
            let reply = connection.receive().await?;
            self.idle = Some(connection);
            Ok(reply)
        };
        timeout(within, calling).await?
    }
}
