//! Users and clients: their quotas, and through `scram` their credentials.

use anyhow::{Context, ensure};

use super::args::Kind;
use super::scram;
use crate::admin::{Admin, Change, QuotaEntity};
use crate::scripts::output::{joined, say_line, tame};

const USER: &str = "user";
const CLIENT: &str = "client-id";

/// An empty name stands for the default, and none for all.
pub type Choice<'a> = [(Kind, Option<&'a str>)];

fn type_of(kind: Kind) -> &'static str {
    if kind == Kind::Users { USER } else { CLIENT }
}

fn own_name(name: &str) -> Option<String> {
    Some(name.to_owned()).filter(|it| !it.is_empty())
}

pub async fn alter(admin: &Admin, choice: &Choice<'_>, changes: &[Change]) -> anyhow::Result<()> {
    if scram::is_asked(changes) {
        let user = if let [(Kind::Users, name)] = choice {
            name.filter(|it| !it.is_empty())
        } else {
            None
        };
        return scram::alter(admin, user, changes).await;
    }
    let part =
        |&(kind, name): &(Kind, Option<&str>)| (type_of(kind).to_owned(), name.and_then(own_name));
    let entity: QuotaEntity = choice.iter().map(part).collect();
    let present = admin.quotas().await?.remove(&entity).unwrap_or_default();
    let mut values = Vec::new();
    for change in changes {
        values.push(match change {
            Change::Delete(key) => {
                ensure!(present.contains_key(key), "Invalid config(s): {}", tame(key));
                (key.as_str(), None)
            }
            // The value is not shown: it may be a password under a mistyped mechanism.
            Change::Set(key, value) => {
                let number = value.parse().ok();
                (
                    key.as_str(),
                    Some(number.with_context(|| {
                        format!("Cannot parse quota configuration value for {key}")
                    })?),
                )
            }
        });
    }
    admin.alter_quotas(&entity, &values).await?;
    match choice[0] {
        (kind, Some("") | None) => say_line(format_args!(
            "Completed updating default config for {}s in the cluster.",
            kind.noun()
        )),
        (kind, Some(name)) => {
            say_line(format_args!("Completed updating config for {} {}.", kind.noun(), tame(name)))
        }
    }
}

pub async fn describe(admin: &Admin, choice: &Choice<'_>) -> anyhow::Result<()> {
    for (entity, values) in admin.quotas().await? {
        let fits = |&(kind, wanted): &(Kind, Option<&str>)| {
            entity
                .get(type_of(kind))
                .is_some_and(|name| wanted.is_none_or(|it| own_name(it) == *name))
        };
        if entity.len() == choice.len() && choice.iter().all(fits) {
            let parts = [(USER, "user-principal"), (CLIENT, CLIENT)].into_iter().filter_map(
                |(kind, noun)| {
                    Some(match entity.get(kind)? {
                        Some(name) => format!("{noun} '{name}'"),
                        None => format!("the default {noun}"),
                    })
                },
            );
            let values =
                values.iter().map(|(key, &value)| format!("{key}={}", as_java_prints(value)));
            say_line(tame(&format!(
                "Quota configs for {} are {}",
                joined(parts, ", "),
                joined(values, ", ")
            )))?;
        }
    }
    match choice {
        [(Kind::Users, name)] if *name != Some("") => scram::describe(admin, *name).await,
        _ => Ok(()),
    }
}

fn as_java_prints(value: f64) -> String {
    match format!("{value:E}") {
        _ if value < 1e7 => format!("{value:?}"),
        text if text.contains('.') => text,
        text => text.replace('E', ".0E"),
    }
}
