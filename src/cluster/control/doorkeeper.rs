//! Who may use the controller listener: whoever passes its TLS and its login and, with ACLs on, has
//! ClusterAction on the cluster.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::config::{NodeConfig, Protection};
use crate::metadata::{CLUSTER_NAME, Image, Operation, ResourceType};
use crate::peer::{Connection, PeerError};
use crate::sasl::{Mechanism, ScramCredential, ScramHash};
use crate::security::{Principal, Subject};
use crate::tls;

pub(super) struct Doorkeeper {
    config: Arc<NodeConfig>,
    protection: Protection,
    /// This node's own SCRAM account, which others may share before any user is stored.
    own: Option<(String, ScramHash, ScramCredential)>,
}

pub(super) struct Visitor {
    user: String,
    /// `None` while ACLs are off.
    subject: Option<Subject>,
}

impl Doorkeeper {
    pub fn new(config: &Arc<NodeConfig>) -> Self {
        let protection = config.cluster.listener.as_ref().map(|it| it.protection.clone());
        let own = config.cluster.to_controllers.login.as_ref().and_then(|login| {
            let Mechanism::Scram(hash) = login.mechanism() else { return None };
            Some((login.user().to_owned(), hash, login.credential(hash)))
        });
        Self { config: Arc::clone(config), protection: protection.unwrap_or_default(), own }
    }

    pub async fn admit(
        &self,
        stream: TcpStream,
        from: IpAddr,
        image: &Image,
    ) -> Result<(Connection, Visitor), PeerError> {
        let (transport, certified) = tls::accept(stream, self.protection.tls.as_ref()).await?;
        let mut connection = Connection::new(transport);
        let scram = |user: &str, hash| {
            let own = self.own.as_ref().filter(|own| own.0 == user && own.1 == hash);
            own.map(|own| &own.2).or(image.scram().get(user, hash)).cloned()
        };
        let user = match &self.protection.logins {
            Some(logins) => connection.demand_login(logins, scram).await?,
            None => certified?,
        };
        let subject = self
            .config
            .authorizer
            .as_ref()
            .map(|it| Subject::new(it, &Principal::user(&user), from));
        let visitor = Visitor { user, subject };
        visitor.check(image).map(|()| (connection, visitor))
    }
}

impl Visitor {
    pub fn check(&self, image: &Image) -> Result<(), PeerError> {
        let may = |it: &Subject| {
            it.decide(image.acls(), Operation::ClusterAction, ResourceType::Cluster, CLUSTER_NAME)
                .allows()
        };
        let is_allowed = self.subject.as_ref().is_none_or(may);
        if is_allowed { Ok(()) } else { Err(PeerError::Forbidden(self.user.clone())) }
    }
}
