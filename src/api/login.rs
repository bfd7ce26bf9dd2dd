//! SaslHandshake and SaslAuthenticate, and the gate that keeps all else from a connection that has
//! not logged in or whose login has expired.
//!
//! A login's frames hold back those behind them, so each meets the state that the last one left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::Request;

use super::{Context, Hangup, Order, Outcome, Pending, api_versions};
use crate::config::{Logins, Offer};
use crate::sasl::{Denied, Users, Verdict, Verifier};
use crate::security::Principal;
use crate::wire::{self, Preamble, Response};

/// Why a connection's login ends it.
#[derive(Debug, thiserror::Error)]
pub enum LoginFailure {
    #[error("it sent API {0} without having logged in; is its security.protocol right?")]
    OutOfTurn(i16),
    #[error("it asked for a SASL mechanism that the listener does not offer")]
    Mechanism,
    #[error("it asked for another SASL mechanism than the one that it first logged in with")]
    OtherMechanism,
    #[error("its login failed: {}", .0.escape_debug())]
    Denied(String),
    #[error("its login has expired (connections.max.reauth.ms)")]
    Expired,
}

/// Where one connection stands.
pub struct Gate {
    /// `None` on a listener without SASL.
    logins: Option<Arc<Logins>>,
    /// False once no frame needs to be looked at.
    is_watching: Cell<bool>,
    /// What the first login was by.
    admitted: Cell<Option<Offer>>,
    stage: RefCell<Stage>,
}

enum Stage {
    /// Kafka answers one ApiVersions before the handshake.
    Greeting {
        has_versions: bool,
    },
    Tokens {
        offer: Offer,
        framing: Framing,
        verifier: Verifier,
    },
    /// As in Kafka, a handshake for another mechanism is answered, and the next frame is not.
    OtherMechanism,
    Open {
        since: Instant,
    },
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// After version 0 of the handshake, a frame is a token and nothing else.
    Bare,
    Requests,
}

/// A failure, and the reply that goes before the close.
type Refused = (LoginFailure, Option<Response>);

impl Gate {
    pub fn new(logins: Option<Arc<Logins>>) -> Self {
        let stage = RefCell::new(Stage::Greeting { has_versions: false });
        Self { is_watching: Cell::new(logins.is_some()), logins, admitted: Cell::new(None), stage }
    }

    /// Also on a listener without SASL.
    pub fn has_logged_in(&self) -> bool {
        self.logins.is_none() || self.admitted.get().is_some()
    }

    /// The limit on frames, until the connection has logged in.
    pub fn frame_bytes_max(&self) -> Option<usize> {
        self.logins.as_ref().filter(|_| !self.has_logged_in()).map(|it| it.frame_bytes_max)
    }
}

/// `None` lets the frame through to the handlers.
#[inline]
pub(super) fn intercept(context: &Rc<Context>, frame: &Bytes) -> Option<Pending> {
    context.gate.is_watching.get().then(|| inspect(context, frame)).flatten()
}

fn inspect(context: &Rc<Context>, frame: &Bytes) -> Option<Pending> {
    let gate = &context.gate;
    if let (Stage::Open { since }, Some(offer)) = (&*gate.stage.borrow(), gate.admitted.get())
        && !frame.starts_with(&SaslHandshakeRequest::KEY.to_be_bytes())
    {
        let has_expired = offer.lifetime.is_some_and(|lifetime| since.elapsed() > lifetime);
        return has_expired.then(|| super::settled(Err(hangup((LoginFailure::Expired, None)))));
    }
    let (context, frame, logins) = (Rc::clone(context), frame.clone(), gate.logins.clone()?);
    let outcome = async move {
        let outcome = advance(&context, &logins, frame).await;
        if outcome.is_err() {
            tokio::time::sleep(logins.failure_delay).await;
        }
        outcome
    };
    Some(Pending { outcome: outcome.boxed_local(), order: Order::HoldsBack })
}

fn hangup((why, reply): Refused) -> Hangup {
    Hangup::Login(Box::new(why), reply.unwrap_or_default().memory.into())
}

async fn advance(context: &Context, logins: &Logins, frame: Bytes) -> Outcome {
    let (response, next) = match context.gate.stage.replace(Stage::Failed) {
        Stage::Tokens { offer, framing: Framing::Bare, verifier } => {
            let judged = judge(context, logins, (offer, Framing::Bare), verifier, &frame);
            let (token, next) = judged.map_err(|why| hangup((LoginFailure::Denied(why), None)))?;
            let memory = [&(token.len() as u32).to_be_bytes()[..], &token].concat();
            (Response { memory, ..Response::default() }, next)
        }
        Stage::Tokens { offer, verifier, .. } => {
            authenticate(context, logins, offer, verifier, frame)?
        }
        Stage::Greeting { has_versions: false }
            if Preamble::peek(&frame)?.api_key == ApiVersionsRequest::KEY =>
        {
            versions(context, frame).await?
        }
        Stage::Greeting { .. } | Stage::Open { .. } => handshake(&context.gate, logins, frame)?,
        Stage::OtherMechanism | Stage::Failed => {
            return Err(hangup((LoginFailure::OtherMechanism, None)));
        }
    };
    context.gate.stage.replace(next);
    Ok(Some(response))
}

fn is<R: Request>(preamble: Preamble) -> bool {
    preamble.api_key == R::KEY && (R::VERSIONS.min..=R::VERSIONS.max).contains(&preamble.version)
}

async fn versions(context: &Context, frame: Bytes) -> Result<(Response, Stage), Hangup> {
    let preamble @ Preamble { version, correlation_id, .. } = Preamble::peek(&frame)?;
    if !is::<ApiVersionsRequest>(preamble) {
        let refusal = api_versions::refuse_version(preamble)?;
        return Ok((refusal, Stage::Greeting { has_versions: false }));
    }
    let request = wire::decode_request::<ApiVersionsRequest>(frame, version)?;
    let reply = api_versions::handle(context, request, version).await;
    let next = Stage::Greeting { has_versions: reply.error_code == 0 };
    Ok((Response::encode(correlation_id, &reply, version)?, next))
}

fn handshake(gate: &Gate, logins: &Logins, frame: Bytes) -> Result<(Response, Stage), Hangup> {
    let preamble @ Preamble { api_key, version, correlation_id } = Preamble::peek(&frame)?;
    if !is::<SaslHandshakeRequest>(preamble) {
        return Err(hangup((LoginFailure::OutOfTurn(api_key), None)));
    }
    let asked = wire::decode_request::<SaslHandshakeRequest>(frame, version)?.mechanism;
    let names = logins.offers.iter().map(|offer| offer.mechanism.name().into()).collect();
    let reply = SaslHandshakeResponse::default().with_mechanisms(names);
    let Some(&offer) = logins.offers.iter().find(|offer| offer.mechanism.name() == &*asked) else {
        let reply = reply.with_error_code(ResponseError::UnsupportedSaslMechanism.code());
        let reply = Response::encode(correlation_id, &reply, version)?;
        return Err(hangup((LoginFailure::Mechanism, Some(reply))));
    };
    let framing = if version == 0 { Framing::Bare } else { Framing::Requests };
    let next = match gate.admitted.get() {
        Some(earlier) if earlier != offer => Stage::OtherMechanism,
        _ => Stage::Tokens { offer, framing, verifier: Verifier::new(offer.mechanism) },
    };
    Ok((Response::encode(correlation_id, &reply, version)?, next))
}

fn authenticate(
    context: &Context,
    logins: &Logins,
    offer: Offer,
    verifier: Verifier,
    frame: Bytes,
) -> Result<(Response, Stage), Hangup> {
    let preamble @ Preamble { api_key, version, correlation_id } = Preamble::peek(&frame)?;
    if !is::<SaslAuthenticateRequest>(preamble) {
        let code = ResponseError::IllegalSaslState.code();
        let reply = if is::<SaslHandshakeRequest>(preamble) {
            let reply = SaslHandshakeResponse::default().with_error_code(code);
            Some(Response::encode(correlation_id, &reply, version)?)
        } else if is::<ApiVersionsRequest>(preamble) {
            let reply = ApiVersionsResponse::default().with_error_code(code);
            Some(Response::encode(correlation_id, &reply, version)?)
        } else {
            None
        };
        return Err(hangup((LoginFailure::OutOfTurn(api_key), reply)));
    }
    let token = wire::decode_request::<SaslAuthenticateRequest>(frame, version)?.auth_bytes;
    let reply = SaslAuthenticateResponse::default();
    match judge(context, logins, (offer, Framing::Requests), verifier, &token) {
        Ok((token, next)) => {
            let is_told = version >= 1 && matches!(next, Stage::Open { .. });
            let lifetime = offer.lifetime.filter(|_| is_told).unwrap_or_default();
            let reply = reply
                .with_auth_bytes(token.into())
                .with_session_lifetime_ms(lifetime.as_millis() as i64);
            Ok((Response::encode(correlation_id, &reply, version)?, next))
        }
        Err(why) => {
            let reply = reply
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(why.clone().into()));
            let reply = Response::encode(correlation_id, &reply, version)?;
            Err(hangup((LoginFailure::Denied(why), Some(reply))))
        }
    }
}

/// The token to answer with, or what to tell the client.
fn judge(
    context: &Context,
    logins: &Logins,
    (offer, framing): (Offer, Framing),
    verifier: Verifier,
    token: &[u8],
) -> Result<(Vec<u8>, Stage), String> {
    let (gate, image) = (&context.gate, context.image());
    let scram = |user: &str, hash| image.scram().get(user, hash).cloned();
    let is_again = gate.admitted.get().is_some();
    match verifier.judge(token, &Users { plain: &logins.passwords, scram: &scram }) {
        Ok(Verdict::Challenge(token, verifier)) => {
            Ok((token, Stage::Tokens { offer, framing, verifier }))
        }
        Ok(Verdict::Admitted(token, user)) => {
            let mut principal = context.principal.borrow_mut();
            if is_again && principal.name() != user {
                return Err(format!(
                    "Cannot change principals during re-authentication from User.{}: User.{user}",
                    principal.name()
                ));
            }
            *principal = Principal::user(&user);
            gate.admitted.set(Some(offer));
            gate.is_watching.set(offer.lifetime.is_some());
            Ok((token, Stage::Open { since: Instant::now() }))
        }
        Err(Denied::Credentials) => Err(format!(
            "Authentication failed during {}authentication due to invalid credentials with SASL \
             mechanism {}",
            if is_again { "re-" } else { "" },
            offer.mechanism
        )),
        Err(denied) => Err(denied.to_string()),
    }
}

/// For one that the gate lets through: there is no login to make.
pub async fn late_handshake(
    _: &Context,
    _: SaslHandshakeRequest,
    _version: i16,
) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

pub async fn late_token(
    _: &Context,
    _: SaslAuthenticateRequest,
    _version: i16,
) -> SaslAuthenticateResponse {
    let message = "SaslAuthenticate request received after successful authentication";
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some(message.into()))
}
