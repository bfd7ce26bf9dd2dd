//! The name that a connection has proved.

use std::fmt;
use std::sync::Arc;

/// Always of Kafka's type `User`. The name is the peer's text, so log it with `{:?}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(name.into())
    }

    /// Whoever has shown neither a certificate nor a password.
    pub fn anonymous() -> Self {
        Self::user(crate::tls::ANONYMOUS)
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "User:{}", self.0)
    }
}
