//! Text that must reach no log, error or reply.

use std::fmt;
use std::sync::Arc;

/// A password, a private key, or text that holds one. It has no `Display` and no `Serialize`, and
/// its `Debug` shows nothing of it. `==` is for settings: it does not take constant time.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// Only for the code that uses the secret. Never quote the result.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}
