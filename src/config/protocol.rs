//! How a connection is protected, and what the side that connects needs for that.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::sasl::Login;
use crate::tls::ClientContext;

/// Kafka's security protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// How a command reaches a cluster, or a node its peers. One lasts as long as the process, so it
/// is handed round as a `&'static`.
#[derive(Debug, PartialEq, Eq)]
pub struct ClientSecurity {
    pub tls: Option<Arc<ClientContext>>,
    pub login: Option<Login>,
}

impl ClientSecurity {
    pub const PLAINTEXT: &'static Self = &Self { tls: None, login: None };

    pub fn leak(self) -> &'static Self {
        Box::leak(Box::new(self))
    }
}
