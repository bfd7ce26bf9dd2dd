//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::Context;
use super::admin::status;
use crate::controller::{AlterScram, Refusal, ScramChange};
use crate::metadata::ScramUsers;
use crate::sasl::{ITERATIONS, NAME_BYTES_MAX, SALT_BYTES_MAX, ScramCredential, ScramHash};

/// Each takes three hashes on the core.
const CHANGES_PER_REQUEST_MAX: usize = 10_000;

pub async fn describe(
    context: &Context,
    request: DescribeUserScramCredentialsRequest,
    _version: i16,
) -> DescribeUserScramCredentialsResponse {
    let image = context.image();
    let mut is_repeated = BTreeMap::new();
    for user in request.users.iter().flatten() {
        is_repeated.entry(&*user.name).and_modify(|it| *it = true).or_insert(false);
    }
    if is_repeated.is_empty() {
        is_repeated.extend(image.scram().names().map(|name| (name, false)));
    }
    let result = |(user, is_repeated): (&str, bool)| {
        let infos = if is_repeated { Err(repeated(user)) } else { infos(image.scram(), user) };
        let (code, message) = status(&infos);
        DescribeUserScramCredentialsResult::default()
            .with_user(user.to_owned().into())
            .with_error_code(code)
            .with_error_message(message.or(Some("".into())))
            .with_credential_infos(infos.unwrap_or_default())
    };
    let results = is_repeated.into_iter().map(result).collect();
    DescribeUserScramCredentialsResponse::default().with_results(results)
}

fn repeated(user: &str) -> Refusal {
    let message = "Cannot describe SCRAM credentials for the same user twice in a single request";
    Refusal::new(ResponseError::DuplicateResource, format!("{message}: {user}"))
}

fn infos(users: &ScramUsers, user: &str) -> Result<Vec<CredentialInfo>, Refusal> {
    let info = |hash| {
        let info = CredentialInfo::default().with_mechanism(hash as i8);
        Some(info.with_iterations(users.get(user, hash)?.iterations as i32))
    };
    let infos: Vec<_> = ScramHash::ALL.into_iter().filter_map(info).collect();
    if infos.is_empty() {
        let message = format!("Attempt to describe a user credential that does not exist: {user}");
        return Err(Refusal::new(ResponseError::ResourceNotFound, message));
    }
    Ok(infos)
}

pub async fn alter(
    context: &Context,
    request: AlterUserScramCredentialsRequest,
    _version: i16,
) -> AlterUserScramCredentialsResponse {
    if request.deletions.len() + request.upsertions.len() > CHANGES_PER_REQUEST_MAX {
        let message = format!("A request may alter {CHANGES_PER_REQUEST_MAX} credentials at most.");
        return refuse(&request, Refusal::new(ResponseError::PolicyViolation, message));
    }
    let deletions = request.deletions.iter().map(|it| {
        let hash = check_names(&it.name, it.mechanism);
        (it.name.to_string(), hash.map(|hash| ScramChange { hash, credential: None }))
    });
    let upsertions = request.upsertions.iter().map(|it| (it.name.to_string(), upsertion(it)));
    match context.cluster.submit(AlterScram(deletions.chain(upsertions).collect())).await {
        Ok(outcomes) => reply(outcomes),
        Err(refusal) => refuse(&request, refusal),
    }
}

pub(super) fn refuse(
    request: &AlterUserScramCredentialsRequest,
    refusal: Refusal,
) -> AlterUserScramCredentialsResponse {
    let deleted = request.deletions.iter().map(|it| &it.name);
    let users = deleted.chain(request.upsertions.iter().map(|it| &it.name));
    reply(users.map(|user| (user.to_string(), Err(refusal.clone()))).collect())
}

fn reply(outcomes: BTreeMap<String, Result<(), Refusal>>) -> AlterUserScramCredentialsResponse {
    let result = |(user, outcome): (String, Result<(), Refusal>)| {
        let (code, message) = status(&outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(user.into());
        result.with_error_code(code).with_error_message(message)
    };
    let results = outcomes.into_iter().map(result).collect();
    AlterUserScramCredentialsResponse::default().with_results(results)
}

fn unacceptable(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(ResponseError::UnacceptableCredential, message)
}

fn check_names(user: &str, mechanism: i8) -> Result<ScramHash, Refusal> {
    let unknown =
        || Refusal::new(ResponseError::UnsupportedSaslMechanism, "Unknown SCRAM mechanism");
    match user.len() {
        0 => Err(unacceptable("Username must not be empty")),
        1..=NAME_BYTES_MAX => ScramHash::of_code(mechanism).ok_or_else(unknown),
        _ => Err(unacceptable(format!("A username may have {NAME_BYTES_MAX} bytes at most"))),
    }
}

fn upsertion(asked: &ScramCredentialUpsertion) -> Result<ScramChange, Refusal> {
    let hash = check_names(&asked.name, asked.mechanism)?;
    let iterations = u32::try_from(asked.iterations).unwrap_or(0);
    if iterations < *ITERATIONS.start() {
        return Err(unacceptable("Too few iterations"));
    } else if iterations > *ITERATIONS.end() {
        return Err(unacceptable("Too many iterations"));
    } else if asked.salt.len() > SALT_BYTES_MAX {
        return Err(unacceptable(format!("A salt may have {SALT_BYTES_MAX} bytes at most")));
    } else if asked.salted_password.is_empty() {
        return Err(unacceptable("The salted password must not be empty"));
    }
    let credential = ScramCredential::new(hash, &asked.salted_password, &asked.salt, iterations);
    Ok(ScramChange { hash, credential: Some(credential) })
}
