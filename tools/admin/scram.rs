//! Users' SCRAM credentials.

use std::cell::Cell;

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use ringroad::client::{Error, check};
use ringroad::sasl::{ScramHash, fresh_salt};
use ringroad::types::Secret;

use super::{Admin, Outcomes, verdict};

pub enum ScramChange {
    Set { hash: ScramHash, iterations: u32, password: Secret },
    Delete(ScramHash),
}

impl Admin {
    /// Each user's mechanisms with their iterations, of one user or of all.
    pub async fn scram_users(
        &self,
        user: Option<&str>,
    ) -> Result<Outcomes<String, Vec<(ScramHash, i32)>>, Error> {
        let named = user.map(|user| vec![UserName::default().with_name(user.to_owned().into())]);
        let request = DescribeUserScramCredentialsRequest::default().with_users(named);
        let reply = self.retry(async || self.ask_any(&request).await).await?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let outcomes = reply.results.into_iter().map(|result| {
            let infos = result.credential_infos.iter();
            let known =
                infos.filter_map(|it| ScramHash::of_code(it.mechanism).zip(Some(it.iterations)));
            let outcome = check(result.error_code, result.error_message.as_deref());
            (result.user.to_string(), outcome.map(|()| known.collect()))
        });
        Ok(outcomes.collect())
    }

    /// A request may name a user only once, so there is one for each change. They share a
    /// connection, which stays logged in even if the caller changes its own password.
    pub async fn alter_scram(&self, user: &str, changes: &[ScramChange]) -> Result<(), Error> {
        let requests: Vec<_> = changes.iter().map(|change| request(user, change)).collect();
        let done = Cell::new(0);
        self.retry(async || {
            let mut connection = self.cluster.connect_to_any().await?;
            for request in &requests[done.get()..] {
                let reply = connection.call(request).await?;
                let result = reply.results.first().ok_or(Error::Omitted("the user"))?;
                if let Err(refusal) = verdict(result.error_code, &result.error_message)? {
                    return Ok(Err(refusal));
                }
                done.update(|it| it + 1);
            }
            Ok(Ok(()))
        })
        .await?
    }
}

/// The password is salted here, and never sent.
fn request(user: &str, change: &ScramChange) -> AlterUserScramCredentialsRequest {
    let (name, request) = (user.to_owned().into(), AlterUserScramCredentialsRequest::default());
    match *change {
        ScramChange::Delete(hash) => {
            let deletion = ScramCredentialDeletion::default().with_name(name);
            request.with_deletions(vec![deletion.with_mechanism(hash as i8)])
        }
        ScramChange::Set { hash, iterations, ref password } => {
            let salt = fresh_salt();
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(name)
                .with_mechanism(hash as i8)
                .with_iterations(iterations as i32)
                .with_salted_password(hash.salted_password(password, &salt, iterations).into());
            request.with_upsertions(vec![upsertion.with_salt(salt.into())])
        }
    }
}
