//! Users' SCRAM credentials, which `kafka-configs.sh` treats as settings named after the mechanism.

use anyhow::{Context, ensure};
use kafka_protocol::ResponseError;
use ringroad::sasl::{ITERATIONS, ScramHash};
use ringroad::types::Secret;

use crate::admin::{Admin, Change, ScramChange};
use crate::scripts::output::{joined, say_line, tame};

fn hash_of(change: &Change) -> Option<ScramHash> {
    let (Change::Set(key, _) | Change::Delete(key)) = change;
    ScramHash::ALL.into_iter().find(|hash| hash.name() == key)
}

/// Whether any of the changes is to a credential.
pub fn is_asked(changes: &[Change]) -> bool {
    changes.iter().any(|change| hash_of(change).is_some())
}

/// `user` is `None` unless the entity is one user, by name.
pub async fn alter(admin: &Admin, user: Option<&str>, changes: &[Change]) -> anyhow::Result<()> {
    let user = user.context("SCRAM credentials belong to one user, who must be named")?;
    let checked: Vec<_> = changes.iter().map(check).collect::<anyhow::Result<_>>()?;
    admin.alter_scram(user, &checked).await?;
    say_line(format_args!("Completed updating config for user {}.", tame(user)))
}

/// No message quotes the value.
fn check(change: &Change) -> anyhow::Result<ScramChange> {
    let hash = hash_of(change).context(
        "Cannot alter both quota and SCRAM credential configs simultaneously for 'users' using \
         --bootstrap-server.",
    )?;
    let Change::Set(name, value) = change else { return Ok(ScramChange::Delete(hash)) };
    let (iterations, password) = parse(value).with_context(|| {
        format!("Invalid credential property: expected {name}=[iterations=COUNT,password=TEXT]")
    })?;
    let (least, most) = ITERATIONS.into_inner();
    ensure!(
        iterations >= least,
        "Iterations {iterations} is less than the minimum {least} required for {name}"
    );
    ensure!(iterations <= most, "Iterations {iterations} is more than the maximum {most}");
    ensure!(!password.is_empty(), "Password must not be empty");
    Ok(ScramChange::Set { hash, iterations, password: Secret::new(password) })
}

/// `[iterations=COUNT,]password=TEXT`, in which -1 is the default count.
fn parse(value: &str) -> Option<(u32, &str)> {
    // A file's value may keep the brackets that the command line's has lost.
    let value = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(value);
    let (count, rest) = match value.strip_prefix("iterations=") {
        Some(rest) => rest.split_once(',')?,
        None => ("-1", value),
    };
    let iterations = if count == "-1" { *ITERATIONS.start() } else { count.parse().ok()? };
    Some((iterations, rest.strip_prefix("password=")?))
}

/// Of one user, or of all. One without a credential gets no line.
pub async fn describe(admin: &Admin, user: Option<&str>) -> anyhow::Result<()> {
    for (user, credentials) in admin.scram_users(user).await? {
        let mut credentials = match credentials {
            Err(error) if error.code() == Some(ResponseError::ResourceNotFound) => continue,
            other => other?,
        };
        credentials.sort();
        let each = credentials.iter().map(|(hash, it)| format!("{}=iterations={it}", hash.name()));
        let (user, all) = (tame(&user), joined(each, ", "));
        say_line(format_args!("SCRAM credential configs for user-principal '{user}' are {all}"))?;
    }
    Ok(())
}
