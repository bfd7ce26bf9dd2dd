//! The command line: whose settings, and which changes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use clap::ArgGroup;
use ringroad::config::read_properties;

use crate::admin::Change;
use crate::scripts::flags::{Connect, refuse_unused};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Topics,
    Brokers,
    BrokerLoggers,
    Groups,
    Users,
    Clients,
}

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("action").required(true).args(["describe", "alter"])))]
#[command(group(ArgGroup::new("kind").required(true).multiple(true).args([
    "entity_type", "topic", "broker", "broker_defaults", "broker_logger", "group", "user",
    "user_defaults", "client", "client_defaults",
]
)))]
pub struct Args {
    // First, since the fields that it looks at take their values away.
    #[command(flatten)]
    order: Order,
    #[command(flatten)]
    pub(super) connect: Connect,
    /// Show the settings that were changed while running
    #[arg(long)]
    pub(super) describe: bool,
    /// With --describe: every setting
    #[arg(long)]
    pub(super) all: bool,
    /// Change settings, all of them or none
    #[arg(long)]
    alter: bool,
    /// Square brackets keep a value's commas, as in cleanup.policy=[compact,delete]
    #[arg(long, value_name = "KEY=VALUE,...")]
    add_config: Option<String>,
    /// A properties file of settings to set
    #[arg(long, value_name = "FILE", conflicts_with = "add_config")]
    add_config_file: Option<PathBuf>,
    /// Settings to return to their defaults
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    delete_config: Vec<String>,

    /// The kind of thing. Give both users and clients for one user's client
    #[arg(long, value_name = "TYPE", help_heading = "Whose settings")]
    entity_type: Vec<Kind>,
    /// Its name or id. Without one, --describe shows all of the kind
    #[arg(long, value_name = "NAME", help_heading = "Whose settings")]
    entity_name: Vec<String>,
    /// The defaults of all brokers, users or clients
    #[arg(long, help_heading = "Whose settings", num_args = 0, default_missing_value = "")]
    #[arg(id = "entity_default", action = clap::ArgAction::Append)]
    entity_default: Vec<String>,
    /// Short for --entity-type users --entity-name NAME
    #[arg(long, value_name = "NAME", help_heading = "Whose settings")]
    user: Option<String>,
    /// Short for --entity-type users --entity-default
    #[arg(long, help_heading = "Whose settings")]
    user_defaults: bool,
    /// Short for --entity-type clients --entity-name ID
    #[arg(long, value_name = "ID", help_heading = "Whose settings")]
    client: Option<String>,
    /// Short for --entity-type clients --entity-default
    #[arg(long, help_heading = "Whose settings")]
    client_defaults: bool,
    /// Short for --entity-type topics --entity-name NAME
    #[arg(long, value_name = "NAME", help_heading = "Whose settings")]
    topic: Option<String>,
    /// Short for --entity-type brokers --entity-name ID
    #[arg(long, value_name = "ID", help_heading = "Whose settings")]
    broker: Option<String>,
    /// Short for --entity-type brokers --entity-default
    #[arg(long, help_heading = "Whose settings")]
    broker_defaults: bool,
    /// Short for --entity-type broker-loggers --entity-name ID
    #[arg(long, value_name = "ID", help_heading = "Whose settings")]
    broker_logger: Option<String>,
    /// Short for --entity-type groups --entity-name ID
    #[arg(long, value_name = "ID", help_heading = "Whose settings")]
    group: Option<String>,
}

/// Names go with types in the order in which they were given.
#[derive(Debug)]
struct Order {
    is_default_first: bool,
}

impl clap::FromArgMatches for Order {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            is_default_first: matches.index_of("entity_default") < matches.index_of("entity_name"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|order| *self = order)
    }
}

impl clap::Args for Order {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}

impl Args {
    /// One kind with its name, or a user and a client. An empty name stands for the default, and
    /// none for all.
    pub(super) fn entity(&self) -> anyhow::Result<Vec<(Kind, Option<&str>)>> {
        let mut names: Vec<_> =
            self.entity_name.iter().chain(&self.entity_default).map(String::as_str).collect();
        if self.order.is_default_first {
            names.reverse();
        }
        let short = [
            (Kind::Topics, self.topic.as_deref()),
            (Kind::Brokers, self.broker.as_deref()),
            (Kind::Brokers, self.broker_defaults.then_some("")),
            (Kind::BrokerLoggers, self.broker_logger.as_deref()),
            (Kind::Groups, self.group.as_deref()),
            (Kind::Users, self.user.as_deref()),
            (Kind::Users, self.user_defaults.then_some("")),
            (Kind::Clients, self.client.as_deref()),
            (Kind::Clients, self.client_defaults.then_some("")),
        ];
        let long =
            self.entity_type.iter().enumerate().map(|(at, &kind)| (kind, names.get(at).copied()));
        let entity: Vec<_> =
            long.chain(short.into_iter().filter(|(_, name)| name.is_some())).collect();
        let (kind, name) = entity[0];
        let is_pair = matches!(entity[..], [(one, _), (other, _)] if one != other && one.has_quotas() && other.has_quotas());
        let has_changes = self.add_config.is_some()
            || self.add_config_file.is_some()
            || !self.delete_config.is_empty();
        refuse_unused(&[
            (entity.len() > 1, is_pair, "only users and clients can be given together"),
            (
                !names.is_empty(),
                names.len() <= self.entity_type.len(),
                "--entity-name and --entity-default need --entity-type",
            ),
            (
                name == Some(""),
                kind == Kind::Brokers || kind.has_quotas(),
                "only brokers, users and clients have a default; give a name",
            ),
            (
                self.alter,
                entity.iter().all(|(_, name)| name.is_some()),
                "--alter needs --entity-name, or --entity-default",
            ),
            (kind == Kind::BrokerLoggers, name.is_some(), "broker-loggers needs --entity-name"),
            (self.all, self.describe, "--all needs --describe"),
            (has_changes, self.alter, "--add-config and --delete-config need --alter"),
            (
                self.alter,
                has_changes,
                "--alter needs --add-config, --add-config-file or --delete-config",
            ),
        ])?;
        Ok(entity)
    }

    pub(super) fn changes(&self) -> anyhow::Result<Vec<Change>> {
        let mut settings = self.add_config.as_deref().map(pairs).transpose()?.unwrap_or_default();
        if let Some(file) = &self.add_config_file {
            let entries = read_properties(file).map_err(|error| anyhow!("{error}"))?;
            settings.extend(entries.into_iter().map(|(key, value, _)| (key, value)));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "$._-".contains(c);
        for key in settings.keys() {
            ensure!(key.chars().all(is_allowed), "Invalid character found for config key: {key:?}");
        }
        let deletes = self.delete_config.iter().map(|key| Change::Delete(key.trim().to_owned()));
        Ok(deletes.chain(settings.into_iter().map(|(key, it)| Change::Set(key, it))).collect())
    }
}

fn pairs(text: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let pair = |text| match split_outside_brackets(text, '=')[..] {
        [key, value] => {
            Ok((key.trim().to_owned(), value.replace(['[', ']'], "").trim().to_owned()))
        }
        _ => bail!(
            "Invalid entity config: all configs to be added must be in the format \"key=val\" or \
             \"key=[val1,val2]\" to group values which contain commas."
        ),
    };
    split_outside_brackets(text.trim_end_matches(','), ',').into_iter().map(pair).collect()
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut is_inside = false;
    let splits = |c| {
        is_inside = c == '[' || is_inside && c != ']';
        c == separator && !is_inside
    };
    text.split(splits).collect()
}
