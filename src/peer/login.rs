//! SASL before the greeting. Each side opens with `ringsasl`. The caller names its mechanism, and
//! each of its tokens is answered with a token or a refusal.

use super::connection::{GREETING_BYTES_MAX, LOGIN_MAGIC};
use super::{Connection, PeerError};
use crate::config::Logins;
use crate::sasl::{Login, ScramCredential, ScramHash, Turn, Users, Verdict, Verifier};

type Answer = Result<Vec<u8>, String>;

impl Connection {
    pub(super) async fn log_in(&mut self, login: &Login) -> Result<(), PeerError> {
        self.write(&LOGIN_MAGIC).await?;
        self.expect(LOGIN_MAGIC).await?;
        self.send(&login.mechanism().name()).await?;
        let (mut attempt, mut token) = login.begin();
        loop {
            self.send(&token).await?;
            let answer: Answer = self.receive_within(GREETING_BYTES_MAX).await?;
            let turn = attempt.answer(&answer.map_err(PeerError::Login)?);
            (attempt, token) = match turn.map_err(|why| PeerError::Login(why.to_string()))? {
                Turn::Send(attempt, token) => (attempt, token),
                Turn::Derive(work) => tokio::task::spawn_blocking(|| work.run())
                    .await
                    .map_err(std::io::Error::other)?,
                Turn::Done => return Ok(()),
            };
        }
    }

    /// Returns the user that the caller has proved to be.
    pub async fn demand_login(
        &mut self,
        logins: &Logins,
        scram: impl Fn(&str, ScramHash) -> Option<ScramCredential>,
    ) -> Result<String, PeerError> {
        self.write(&LOGIN_MAGIC).await?;
        self.expect(LOGIN_MAGIC).await?;
        let asked: String = self.receive_within(GREETING_BYTES_MAX).await?;
        let offer = logins.offers.iter().find(|it| it.mechanism.name() == asked);
        let mut verifier = offer.map(|it| Verifier::new(it.mechanism));
        let why = loop {
            let token: Vec<u8> = self.receive_within(GREETING_BYTES_MAX).await?;
            let users = || Users { plain: &logins.passwords, scram: &scram };
            let verdict = verifier.map(|it| it.judge(&token, &users()));
            match verdict {
                Some(Ok(Verdict::Challenge(token, next))) => {
                    self.send(&Answer::Ok(token)).await?;
                    verifier = Some(next);
                }
                Some(Ok(Verdict::Admitted(token, user))) => {
                    return self.send(&Answer::Ok(token)).await.map(|()| user);
                }
                Some(Err(denied)) => break denied.to_string(),
                None => break "the listener does not offer that mechanism".to_owned(),
            }
        };
        tokio::time::sleep(logins.failure_delay).await;
        self.send(&Answer::Err(why.clone())).await?;
        Err(PeerError::Login(why))
    }
}
