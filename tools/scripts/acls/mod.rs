//! `ringroad acls`.

mod args;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use ringroad::security::{Acl, AclFilter, PatternFilter};

use super::output::{joined, say_line, tame};
use crate::admin::Admin;
pub use args::Args;
use args::Entry;

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (resources, admin) = (args.resources()?, args.connect.admin("acls")?);
    if !args.add && !args.remove {
        let mut acls = BTreeSet::new();
        let all = resources.is_empty().then(AclFilter::default);
        for filter in resources.into_iter().map(|(filter, _)| filter).chain(all) {
            acls.append(&mut admin.acls(&filter).await?);
        }
        return list(&acls, &args.principal).map(|()| ExitCode::SUCCESS);
    }
    for (resource, entries) in resources {
        match args.add {
            true => add(&admin, &resource, entries).await?,
            false => remove(&admin, &resource, &entries, args.force).await?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(acls: &BTreeSet<Acl>, principals: &[Arc<str>]) -> anyhow::Result<()> {
    for principal in principals.iter().map(Some).chain(principals.is_empty().then_some(None)) {
        principal
            .map(|it| say_line(format_args!("ACLs for principal `{}`", tame(it))))
            .transpose()?;
        let mut by_resource = BTreeMap::<_, BTreeSet<_>>::new();
        for acl in acls.iter().filter(|acl| principal.is_none_or(|it| acl.principal == *it)) {
            let (resource, entry) = split(acl.clone());
            by_resource.entry(title(&resource)).or_default().insert(entry);
        }
        for (title, entries) in by_resource {
            say_line(format_args!("Current ACLs for resource `{title}`:\n{}\n", lines(&entries)))?;
        }
    }
    Ok(())
}

async fn add(
    admin: &Admin,
    resource: &AclFilter,
    mut entries: BTreeSet<Entry>,
) -> anyhow::Result<()> {
    for (_, present) in admin.acls(resource).await?.into_iter().map(split) {
        if entries.remove(&present) {
            say_line(format_args!(
                "Acl (pattern={}, entry={}) already exists.",
                title(resource),
                line(&present)
            ))?;
        }
    }
    let acl = |Entry { principal, host, operation, permission }| {
        let PatternFilter::Only(pattern) = resource.pattern else { return None };
        let (resource, name) = (resource.resource?, resource.name.clone()?);
        Some(Acl { principal, resource, pattern, name, host, operation, permission })
    };
    if !entries.is_empty() {
        say_line(format_args!(
            "Adding ACLs for resource `{}`: \n {}\n",
            title(resource),
            lines(&entries)
        ))?;
    }
    Ok(admin.create_acls(&entries.into_iter().filter_map(acl).collect::<Vec<_>>()).await?)
}

async fn remove(
    admin: &Admin,
    resource: &AclFilter,
    entries: &BTreeSet<Entry>,
    is_forced: bool,
) -> anyhow::Result<()> {
    let what = match entries.is_empty() {
        true => "delete all ACLs for".to_owned(),
        false => format!("remove ACLs: \n{}\n from", lines(entries)),
    };
    if !is_forced {
        say_line(format_args!(
            "Are you sure you want to {what} resource filter `{}`? (y/n)",
            title(resource)
        ))?;
        let mut answer = String::new();
        ensure!(std::io::stdin().read_line(&mut answer)? > 0, "there is no answer; pass --force");
        if !answer.trim().eq_ignore_ascii_case("y") {
            return Ok(());
        }
    }
    let exact = entries.iter().cloned().map(|entry| AclFilter {
        principal: Some(entry.principal),
        host: Some(entry.host),
        operation: Some(entry.operation),
        permission: Some(entry.permission),
        ..resource.clone()
    });
    let filters: Vec<_> = exact.chain(entries.is_empty().then(|| resource.clone())).collect();
    Ok(admin.delete_acls(&filters).await?)
}

fn split(acl: Acl) -> (AclFilter, Entry) {
    let Acl { principal, resource, pattern, name, host, operation, permission } = acl;
    let (resource, pattern, name) = (Some(resource), PatternFilter::Only(pattern), Some(name));
    (
        AclFilter { resource, pattern, name, ..AclFilter::default() },
        Entry { principal, host, operation, permission },
    )
}

fn title(filter: &AclFilter) -> String {
    let pattern = match filter.pattern {
        PatternFilter::Only(pattern) => pattern.to_string(),
        other => format!("{other:?}").to_uppercase(),
    };
    let (kind, name) =
        (joined(filter.resource, ""), tame(filter.name.as_deref().unwrap_or_default()));
    format!("ResourcePattern(resourceType={kind}, name={name}, patternType={pattern})")
}

fn line(Entry { principal, host, operation, permission }: &Entry) -> String {
    tame(&format!(
        "(principal={principal}, host={host}, operation={operation}, permissionType={permission})"
    ))
}

fn lines(entries: &BTreeSet<Entry>) -> String {
    joined(entries.iter().map(|entry| format!("\t{}", line(entry))), "\n")
}
