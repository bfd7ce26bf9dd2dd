//! The command line: which resources, and which rules for each.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::ArgGroup;
use ringroad::security::{
    AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission, ResourceType,
    WILDCARD,
};

use crate::scripts::flags::{Connect, refuse_unused};
use crate::scripts::output::joined;
use crate::scripts::properties::choose;

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("action").required(true).args(["add", "remove", "list"])))]
pub struct Args {
    #[command(flatten)]
    pub(super) connect: Connect,
    /// Add rules
    #[arg(long)]
    pub(super) add: bool,
    /// Remove rules, or all those of a resource
    #[arg(long)]
    pub(super) remove: bool,
    /// Show rules
    #[arg(long)]
    list: bool,
    /// Do not ask before removing
    #[arg(long)]
    pub(super) force: bool,
    /// With --list: only the rules for it
    #[arg(long, value_name = "User:NAME", value_parser = principal)]
    pub(super) principal: Vec<Arc<str>>,

    /// A topic, or * for all
    #[arg(long, value_name = "NAME", help_heading = "Resources")]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(long, value_name = "ID", help_heading = "Resources")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID", help_heading = "Resources")]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long, help_heading = "Resources")]
    cluster: bool,
    /// A delegation token. ringroad has none, but stores the rule
    #[arg(long, value_name = "ID", help_heading = "Resources")]
    delegation_token: Vec<String>,
    /// A user, as the owner of delegation tokens
    #[arg(long, value_name = "User:NAME", help_heading = "Resources")]
    user_principal: Vec<String>,
    /// literal or prefixed; to list or remove, also any or match
    #[arg(long, value_name = "TYPE", help_heading = "Resources")]
    #[arg(default_value = "literal", value_parser = pattern)]
    resource_pattern_type: PatternFilter,

    /// Whom to allow. User:* is everybody
    #[arg(long, value_name = "User:NAME", help_heading = "Rules", value_parser = principal)]
    allow_principal: Vec<Arc<str>>,
    /// Whom to deny, whatever other rules allow
    #[arg(long, value_name = "User:NAME", help_heading = "Rules", value_parser = principal)]
    deny_principal: Vec<Arc<str>>,
    /// From which address [default: *]
    #[arg(long, value_name = "IP", help_heading = "Rules")]
    allow_host: Vec<String>,
    /// From which address [default: *]
    #[arg(long, value_name = "IP", help_heading = "Rules")]
    deny_host: Vec<String>,
    /// Such as Read, Write, Create, Describe or DescribeConfigs [default: All]
    #[arg(long, value_name = "NAME", help_heading = "Rules", value_parser = operation)]
    operation: Vec<Operation>,
    /// Short for what a producer needs on --topic and --transactional-id
    #[arg(long, help_heading = "Rules", conflicts_with_all = ["operation", "deny_principal", "deny_host", "list"])]
    producer: bool,
    /// With --producer: also IdempotentWrite on the cluster
    #[arg(long, help_heading = "Rules", requires = "producer")]
    idempotent: bool,
    /// Short for what a consumer needs on --topic and --group
    #[arg(long, help_heading = "Rules", conflicts_with_all = ["operation", "deny_principal", "deny_host", "list"])]
    consumer: bool,
}

/// What an ACL says of its resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub principal: Arc<str>,
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

fn principal(text: &str) -> Result<Arc<str>, String> {
    let problem = "expected a string in format principalType:principalName";
    text.contains(':').then(|| text.trim().into()).ok_or(problem.to_owned())
}

fn pattern(text: &str) -> Result<PatternFilter, String> {
    let [literal, prefixed] =
        [PatternType::Literal, PatternType::Prefixed].map(PatternFilter::Only);
    let (any, covering) = (PatternFilter::Any, PatternFilter::Match);
    choose(
        text.trim(),
        &[("literal", literal), ("prefixed", prefixed), ("any", any), ("match", covering)],
    )
}

fn operation(text: &str) -> Result<Operation, String> {
    let name = text.trim().replace('_', "");
    let found = Operation::VALUES.iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&name));
    let names = Operation::VALUES.iter().map(|it| format!("{it:?}"));
    found.copied().ok_or_else(|| format!("expected one of {}", joined(names, ", ")))
}

impl Args {
    /// Each resource, as a filter that says nothing else, with its rules.
    pub(super) fn resources(&self) -> anyhow::Result<Vec<(AclFilter, BTreeSet<Entry>)>> {
        let has_rules = !self.allow_principal.is_empty() || !self.deny_principal.is_empty();
        let has_details = self.operation.len() + self.allow_host.len() + self.deny_host.len() > 0;
        let (has_topic, has_group) = (!self.topic.is_empty(), !self.group.is_empty());
        let is_concrete = matches!(self.resource_pattern_type, PatternFilter::Only(_));
        refuse_unused(&[
            (self.list, !has_rules && !has_details, "--list takes only resources and --principal"),
            (
                !self.principal.is_empty(),
                self.list,
                "The --principal option is only available if --list is set",
            ),
            (
                self.add || has_details || self.producer || self.consumer,
                has_rules,
                "You must specify one of: --allow-principal, --deny-principal",
            ),
            (self.add, is_concrete, "--add needs --resource-pattern-type literal or prefixed"),
            (self.producer, has_topic, "With --producer you must specify a --topic"),
            (
                self.consumer,
                has_topic && has_group,
                "With --consumer you must specify a --topic and a --group",
            ),
            (
                self.consumer && !self.producer,
                !self.cluster && self.transactional_id.is_empty(),
                "With --consumer no --cluster or --transactional-id option should be specified",
            ),
        ])?;
        let cluster =
            Vec::from_iter((self.cluster || self.idempotent).then(|| CLUSTER_NAME.to_owned()));
        let mut resources = Vec::new();
        for (resource, names) in [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::Cluster, &cluster),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::DelegationToken, &self.delegation_token),
            (ResourceType::User, &self.user_principal),
        ] {
            let pattern = match resource {
                ResourceType::Cluster => PatternFilter::Only(PatternType::Literal),
                _ => self.resource_pattern_type,
            };
            for name in names {
                let (name, entries) = (Some(name.trim().into()), self.entries(resource)?);
                // A resource that the role has no use for must not lose all its rules.
                if has_rules != entries.is_empty() {
                    resources.push((
                        AclFilter {
                            resource: Some(resource),
                            pattern,
                            name,
                            ..AclFilter::default()
                        },
                        entries,
                    ));
                }
            }
        }
        ensure!(
            self.list || !resources.is_empty(),
            "You must provide at least one resource: --topic <topic> or --cluster or --group <group>"
        );
        Ok(resources)
    }

    fn entries(&self, resource: ResourceType) -> anyhow::Result<BTreeSet<Entry>> {
        let (operations, mut entries) = (self.operations(resource)?, BTreeSet::new());
        for (permission, principals, hosts) in [
            (Permission::Allow, &self.allow_principal, &self.allow_host),
            (Permission::Deny, &self.deny_principal, &self.deny_host),
        ] {
            let hosts =
                hosts.iter().map(|it| it.trim()).chain(hosts.is_empty().then_some(WILDCARD));
            for (host, principal) in
                hosts.flat_map(|host| principals.iter().map(move |it| (host, it)))
            {
                entries.extend(operations.iter().map(|&operation| Entry {
                    principal: Arc::clone(principal),
                    host: host.into(),
                    operation,
                    permission,
                }));
            }
        }
        Ok(entries)
    }

    fn operations(&self, resource: ResourceType) -> anyhow::Result<Vec<Operation>> {
        use Operation::*;
        if self.producer || self.consumer {
            let roles: [(bool, ResourceType, &[Operation]); 5] = [
                (self.producer, ResourceType::Topic, &[Write, Describe, Create]),
                (self.producer, ResourceType::TransactionalId, &[Write, Describe]),
                (self.idempotent, ResourceType::Cluster, &[IdempotentWrite]),
                (self.consumer, ResourceType::Topic, &[Read, Describe]),
                (self.consumer, ResourceType::Group, &[Read]),
            ];
            let needed = roles.into_iter().filter(|&(is_asked, on, _)| is_asked && on == resource);
            return Ok(needed.flat_map(|(.., it)| it).copied().collect());
        }
        let valid = resource.operations();
        if self.operation.iter().any(|it| *it != All && !valid.contains(it)) {
            bail!(
                "ResourceType {resource} only supports operations [{}, ALL]",
                joined(valid, ", ")
            );
        }
        Ok(if self.operation.is_empty() { vec![All] } else { self.operation.clone() })
    }
}
