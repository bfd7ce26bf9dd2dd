//! `ringroad configs`.

mod args;
mod quotas;
mod scram;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure};
use kafka_protocol::ResponseError;
use ringroad::types::NodeId;

use super::output::{joined, refusal, say, say_line, tame};
use crate::admin::{Admin, Change, Resource, Setting, Source, all};
pub use args::Args;
use args::Kind;

/// Java's names for the sources, by the protocol's number.
const SOURCES: [&str; 9] = [
    "UNKNOWN",
    "DYNAMIC_TOPIC_CONFIG",
    "DYNAMIC_BROKER_CONFIG",
    "DYNAMIC_DEFAULT_BROKER_CONFIG",
    "STATIC_BROKER_CONFIG",
    "DEFAULT_CONFIG",
    "DYNAMIC_BROKER_LOGGER_CONFIG",
    "DYNAMIC_CLIENT_METRICS_CONFIG",
    "DYNAMIC_GROUP_CONFIG",
];

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (entity, changes) = (args.entity()?, args.changes()?);
    let (kind, name) = entity[0];
    if kind.has_quotas() {
        let admin = args.connect.admin("configs")?;
        match args.describe {
            true => quotas::describe(&admin, &entity).await?,
            false => quotas::alter(&admin, &entity, &changes).await?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let resource = name.map(|name| kind.resource(name)).transpose()?;
    let admin = args.connect.admin("configs")?;
    match resource {
        Some(resource) if !args.describe => alter(&admin, kind, resource, changes).await?,
        resource => describe(args, &admin, kind, resource).await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Kind {
    fn has_quotas(self) -> bool {
        matches!(self, Self::Users | Self::Clients)
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Topics => "topic",
            Self::Brokers => "broker",
            Self::BrokerLoggers => "broker-logger",
            Self::Groups => "group",
            Self::Users => "user",
            Self::Clients => "client",
        }
    }

    fn resource(self, name: &str) -> anyhow::Result<Resource> {
        let broker = || {
            let noun = self.noun();
            name.parse().map(NodeId).map_err(|_| {
                anyhow!("The entity name for {noun}s must be a valid integer broker id: {name:?}")
            })
        };
        let invalid = |why| refusal(ResponseError::InvalidTopicException, why);
        Ok(match self {
            Self::Topics => Resource::Topic(name.parse().map_err(invalid)?),
            Self::Brokers if name.is_empty() => Resource::BrokerDefaults,
            Self::Brokers => Resource::Broker(broker()?),
            Self::BrokerLoggers => Resource::Loggers(broker()?),
            Self::Groups => Resource::Group(name.to_owned()),
            Self::Users | Self::Clients => bail!("{}s have only quotas", self.noun()),
        })
    }

    async fn existing(self, admin: &Admin) -> anyhow::Result<Vec<Resource>> {
        Ok(match self {
            Self::Topics => admin.topics().await?.into_keys().map(Resource::Topic).collect(),
            Self::Brokers => {
                let brokers = admin.live_brokers().await?.into_keys().map(Resource::Broker);
                brokers.chain([Resource::BrokerDefaults]).collect()
            }
            Self::BrokerLoggers => {
                admin.live_brokers().await?.into_keys().map(Resource::Loggers).collect()
            }
            Self::Groups => admin.groups().await?.into_iter().map(Resource::Group).collect(),
            Self::Users | Self::Clients => Vec::new(),
        })
    }
}

async fn alter(
    admin: &Admin,
    kind: Kind,
    resource: Resource,
    changes: Vec<Change>,
) -> anyhow::Result<()> {
    if kind == Kind::BrokerLoggers {
        for loggers in admin.settings([&resource]).await?.into_values() {
            let loggers = loggers?;
            let names = changes.iter().map(|(Change::Set(name, _) | Change::Delete(name))| name);
            let unknown = joined(names.filter(|&it| loggers.iter().all(|l| l.name != *it)), ",");
            ensure!(unknown.is_empty(), "Invalid broker logger(s): {}", tame(&unknown));
        }
    }
    let whose = match &resource {
        Resource::BrokerDefaults => "default config for brokers in the cluster".to_owned(),
        _ => format!("config for {} {}", kind.noun(), tame(&resource.name())),
    };
    all(admin.alter_settings(&BTreeMap::from([(resource, changes)])).await?)?;
    say_line(format_args!("Completed updating {whose}."))
}

async fn describe(
    args: &Args,
    admin: &Admin,
    kind: Kind,
    chosen: Option<Resource>,
) -> anyhow::Result<()> {
    let (noun, which) = (kind.noun(), if args.all { "All" } else { "Dynamic" });
    let resources = match chosen {
        None => kind.existing(admin).await?,
        Some(it) if args.all || kind.existing(admin).await?.contains(&it) => vec![it],
        Some(it) => {
            let name = tame(&it.name());
            let line =
                format!("The {noun} '{name}' doesn't exist and doesn't have dynamic config.");
            return say_line(line);
        }
    };
    for (resource, settings) in admin.settings(&resources).await? {
        say_line(match &resource {
            Resource::BrokerDefaults => {
                "Default configs for brokers in the cluster are:".to_owned()
            }
            _ => format!("{which} configs for {noun} {} are:", tame(&resource.name())),
        })?;
        let mut text = String::new();
        for setting in settings?.iter().filter(|it| args.all || it.source == resource.own_source())
        {
            writeln!(text, "  {}", tame(&line(setting)))?;
        }
        say(&text)?;
    }
    Ok(())
}

fn line(setting: &Setting) -> String {
    let synonyms = setting.synonyms.iter().map(|(Source(source), name, value)| {
        let source = usize::try_from(*source).ok().and_then(|it| SOURCES.get(it));
        format!("{}:{name}={}", source.unwrap_or(&SOURCES[0]), value.as_deref().unwrap_or("null"))
    });
    format!("{setting} sensitive={} synonyms={{{}}}", setting.is_sensitive, joined(synonyms, ", "))
}
