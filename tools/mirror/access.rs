//! Copies ACLs and quotas, and names the SCRAM users, whose passwords no API gives out.

use anyhow::Context;
use ringroad::security::AclFilter;

use super::Args;
use crate::admin::Admin;

/// It adds and replaces, and deletes nothing.
pub async fn copy(args: &Args, source: &Admin, target: &Admin) -> anyhow::Result<()> {
    if args.acls {
        copy_acls(source, target).await.context("cannot copy the ACLs")?;
    }
    if args.quotas {
        copy_quotas(source, target).await.context("cannot copy the quotas")?;
    }
    if (args.acls || args.quotas)
        && let Err(error) = name_missing_users(source, target).await
    {
        tracing::warn!("cannot list the SCRAM users: {error}");
    }
    Ok(())
}

async fn copy_acls(source: &Admin, target: &Admin) -> anyhow::Result<()> {
    let wanted = source.acls(&AclFilter::default()).await.context("the source")?;
    let present = target.acls(&AclFilter::default()).await.context("the target")?;
    // Denials first, so that a copy cut short allows no more than the source does.
    let mut missing: Vec<_> = wanted.difference(&present).cloned().collect();
    missing.sort_by_key(|acl| acl.permission);
    target.create_acls(&missing).await.context("the target")?;
    tracing::info!("the target has the source's {} ACLs; {} were new", wanted.len(), missing.len());
    Ok(())
}

async fn copy_quotas(source: &Admin, target: &Admin) -> anyhow::Result<()> {
    let mut copied = 0;
    for (entity, values) in source.quotas().await.context("the source")? {
        for (key, value) in values {
            match target.alter_quotas(&entity, &[(&key, Some(value))]).await {
                Ok(()) => copied += 1,
                Err(error)
                    if error.code() == Some(kafka_protocol::ResponseError::InvalidRequest) =>
                {
                    tracing::warn!("the target does not take {key:?} for {entity:?}: {error}");
                }
                Err(error) => return Err(error).context("the target"),
            }
        }
    }
    tracing::info!("copied {copied} quotas");
    Ok(())
}

async fn name_missing_users(source: &Admin, target: &Admin) -> anyhow::Result<()> {
    let present = target.scram_users(None).await?;
    for (user, credentials) in source.scram_users(None).await? {
        let known = present.get(&user).into_iter().flatten().flatten();
        for (hash, _) in credentials? {
            if known.clone().all(|(other, _)| *other != hash) {
                tracing::warn!("make the user {user:?} again at the target, for {}", hash.name());
            }
        }
    }
    Ok(())
}
