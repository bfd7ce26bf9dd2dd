//! The settings that turn ACLs on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::{ConfigError, quote};
use super::statics::Statics;
use super::table::node as row;

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthorizerConfig {
    /// Each with its type, as in `User:admin`.
    pub super_users: BTreeSet<String>,
    pub allows_if_no_acl: bool,
}

/// `None` if everybody may do everything.
pub(super) fn read(statics: &mut Statics) -> Result<Option<Arc<AuthorizerConfig>>, ConfigError> {
    match statics.text(&row::AUTHORIZER) {
        STANDARD_AUTHORIZER => {}
        "" => {
            for setting in [&row::SUPER_USERS, &row::ALLOW_IF_NO_ACL] {
                if statics.is_set(setting) {
                    statics.warn(setting, "has no effect without authorizer.class.name");
                }
            }
            return Ok(None);
        }
        other => {
            let problem = format!(
                "ringroad cannot run {}; its only authorizer is {STANDARD_AUTHORIZER}",
                quote(other)
            );
            return Err(statics.invalid(&row::AUTHORIZER, problem));
        }
    }
    let users = statics.text(&row::SUPER_USERS).split(';').map(str::trim);
    let super_users: BTreeSet<_> = users.filter(|it| !it.is_empty()).map(str::to_owned).collect();
    if let Some(user) = super_users.iter().find(|user| !user.contains(':')) {
        let problem = format!("expected User:NAME, with ; between users, found {}", quote(user));
        return Err(statics.invalid(&row::SUPER_USERS, problem));
    }
    // Kafka takes these in silence. A certificate's name has commas, so they cannot separate.
    let is_doubtful = |user: &&String| {
        user.strip_prefix("User:").is_none_or(|name| name == "*" || name.contains("User:"))
    };
    if let Some(user) = super_users.iter().find(is_doubtful) {
        let problem = format!("{} will match nobody; write User:NAME;User:NAME", quote(user));
        statics.warn(&row::SUPER_USERS, problem);
    }
    let allows_if_no_acl: bool = statics.get(&row::ALLOW_IF_NO_ACL);
    if super_users.is_empty() && !allows_if_no_acl {
        statics.warn(&row::AUTHORIZER, "without super.users, nobody can create the first ACL");
    }
    Ok(Some(Arc::new(AuthorizerConfig { super_users, allows_if_no_acl })))
}
