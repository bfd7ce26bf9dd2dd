//! Logging in over Kafka's protocol, as frames in and frames out, whatever carries them.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;
use tokio::time::Instant;

use crate::sasl::{Attempt, Login, LoginError, Turn};
use crate::wire::{self, WireError};

/// Of both requests. Kafka has had them since 2.2.
const VERSION: i16 = 1;
/// No other request has a negative one.
const CORRELATION_ID: i32 = -17;
/// A login is renewed once this much of its life has passed.
const RENEWAL_SHARE: f64 = 0.8;
/// A longer life counts as this, which every clock can add.
const LIFETIME_MAX: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, thiserror::Error)]
pub enum LoginFault {
    #[error("the listener takes no SASL login; is security.protocol right?")]
    NoSasl,
    #[error("the listener does not offer {asked}, only {offered:?}")]
    Mechanism { asked: &'static str, offered: Vec<String> },
    #[error("the login as {user:?} was refused: {message:?}")]
    Refused { user: String, message: String },
    #[error(transparent)]
    Scram(#[from] LoginError),
    #[error(transparent)]
    Wire(#[from] WireError),
}

/// One login, which awaits a reply.
pub(crate) struct Dialogue {
    login: Login,
    client_id: &'static str,
    /// `None` until the handshake is answered.
    attempt: Option<Attempt>,
    /// Of the last request. The broker starts its clock no earlier.
    sent_at: Instant,
}

impl std::fmt::Debug for Dialogue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.login.fmt(formatter)
    }
}

pub(crate) enum Next {
    /// A frame with its length.
    Send(Dialogue, Vec<u8>),
    /// With the time at which to log in again.
    Done(Option<Instant>),
}

/// Work that may take milliseconds.
pub(crate) type Slow = Box<dyn FnOnce() -> Result<Next, LoginFault> + Send>;

pub(crate) enum Step {
    Ready(Next),
    Slow(Slow),
}

impl Dialogue {
    pub fn begin(login: &Login, client_id: &'static str) -> Result<Next, LoginFault> {
        let dialogue =
            Self { login: login.clone(), client_id, attempt: None, sent_at: Instant::now() };
        let mechanism = login.mechanism().name().into();
        dialogue.ask(&SaslHandshakeRequest::default().with_mechanism(mechanism))
    }

    /// Whether a frame, without its length, answers a login's request.
    pub fn is_reply(frame: &[u8]) -> bool {
        frame.starts_with(&CORRELATION_ID.to_be_bytes())
    }

    pub fn take(mut self, frame: Bytes) -> Result<Step, LoginFault> {
        let Some(attempt) = self.attempt.take() else {
            self.check_handshake(frame)?;
            let first = self.login.begin();
            return self.send_token(first).map(Step::Ready);
        };
        let reply = wire::decode_response::<SaslAuthenticateRequest>(frame, VERSION)?;
        if let Some(code) = ResponseError::try_from_code(reply.error_code) {
            let message = reply.error_message.map_or(code.to_string(), |it| it.to_string());
            return Err(LoginFault::Refused { user: self.login.user().to_owned(), message });
        }
        Ok(match attempt.answer(&reply.auth_bytes)? {
            Turn::Send(attempt, token) => Step::Ready(self.send_token((attempt, token))?),
            Turn::Derive(work) => Step::Slow(Box::new(|| self.send_token(work.run()))),
            Turn::Done => {
                let millis = u64::try_from(reply.session_lifetime_ms).ok().filter(|&it| it > 0);
                let lifetime = millis.map(|it| Duration::from_millis(it).min(LIFETIME_MAX));
                Step::Ready(Next::Done(lifetime.map(|it| self.sent_at + it.mul_f64(RENEWAL_SHARE))))
            }
        })
    }

    fn check_handshake(&self, frame: Bytes) -> Result<(), LoginFault> {
        let reply = wire::decode_response::<SaslHandshakeRequest>(frame, VERSION)?;
        match ResponseError::try_from_code(reply.error_code) {
            None => Ok(()),
            Some(ResponseError::UnsupportedSaslMechanism) => Err(LoginFault::Mechanism {
                asked: self.login.mechanism().name(),
                offered: reply.mechanisms.iter().map(|it| it.to_string()).collect(),
            }),
            Some(_) => Err(LoginFault::NoSasl),
        }
    }

    fn send_token(self, (attempt, token): (Attempt, Vec<u8>)) -> Result<Next, LoginFault> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
        Self { attempt: Some(attempt), ..self }.ask(&request)
    }

    fn ask<R: Request>(self, request: &R) -> Result<Next, LoginFault> {
        let frame = wire::encode_request(request, VERSION, CORRELATION_ID, self.client_id)?;
        Ok(Next::Send(Self { sent_at: Instant::now(), ..self }, frame))
    }
}

/// Logs in through `exchange`, which sends a frame and returns the next for which `is_reply` holds.
/// Returns the time at which to log in again.
pub(crate) async fn log_in<E: From<LoginFault> + From<io::Error>>(
    login: &Login,
    client_id: &'static str,
    mut exchange: impl AsyncFnMut(Vec<u8>) -> Result<Bytes, E>,
) -> Result<Option<Instant>, E> {
    let mut next = Dialogue::begin(login, client_id)?;
    loop {
        next = match next {
            Next::Done(renewal) => return Ok(renewal),
            Next::Send(dialogue, frame) => match dialogue.take(exchange(frame).await?)? {
                Step::Ready(next) => next,
                Step::Slow(work) => {
                    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)??
                }
            },
        };
    }
}
