//! The side that connects.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Caller, Connection, PeerError, Welcome};
use crate::tls;
use crate::types::Address;

/// To connect and be greeted. Neither waits for a disk.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks who is at `address`, whether or not it would admit this node.
pub async fn greet(address: &Address, caller: &Caller) -> Result<(Connection, Welcome), PeerError> {
    let greeting = async {
        let transport = tls::connect(&address.host, address.port, caller.security.tls.as_ref());
        let mut connection = Connection::new(transport.await?);
        if let Some(login) = &caller.security.login {
            connection.log_in(login).await?;
        }
        let welcome = connection.greet(&caller.hello).await?;
        Ok((connection, welcome))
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
            self.idle.take_if(|it| !it.is_open());
            let mut connection = match self.idle.take() {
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
