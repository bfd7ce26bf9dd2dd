//! Who may call what. Each row of the handler table names a [`Guard`], which sees the request
//! before the handler does, and only while ACLs are on. The checks, their order and the refusals
//! are Kafka's.

mod access;
pub(super) mod cluster;
pub(super) mod configs;
pub(super) mod groups;
pub(super) mod offsets;
pub(super) mod own;
mod permits;
pub(super) mod topics;
pub(super) mod transactions;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::protocol::Request;

pub(super) use access::Access;
pub use permits::Permits;
pub(super) use permits::{Gate, Stamp};

use super::{Context, Outcome};
use crate::wire::{self, Preamble, Response};

/// Takes the request's version too. It may take the forbidden parts out of the request.
pub(super) type Guard<R> = fn(&Access, &mut R, i16) -> Verdict<<R as Request>::Response>;

type Amendment<T> = Box<dyn FnOnce(&Access, &mut T)>;

pub(super) enum Verdict<T> {
    Allow,
    /// The handler never runs.
    Refuse(T),
    /// The handler runs. This then answers the parts that were taken out, or hides what the caller
    /// may not see.
    Amend(Amendment<T>),
}

impl<T> Verdict<T> {
    fn allow_if(is_allowed: bool, refusal: impl FnOnce() -> T) -> Self {
        if is_allowed { Self::Allow } else { Self::Refuse(refusal()) }
    }

    fn amend(amendment: impl FnOnce(&Access, &mut T) + 'static) -> Self {
        Self::Amend(Box::new(amendment))
    }
}

/// For an API that needs no permission.
pub(super) fn anybody<R: Request>(_: &Access, _: &mut R, _: i16) -> Verdict<R::Response> {
    Verdict::Allow
}

/// For an API whose checks steer its work, so that the handler makes them with [`Access::of`].
pub(super) fn in_handler<R: Request>(_: &Access, _: &mut R, _: i16) -> Verdict<R::Response> {
    Verdict::Allow
}

/// What a row of the table must give. Only [`serve`] makes one, and that takes a guard.
pub(super) struct Guarded(LocalBoxFuture<'static, Outcome>);

impl Guarded {
    pub fn into_outcome(self) -> LocalBoxFuture<'static, Outcome> {
        self.0
    }
}

pub(super) fn serve<R: Request + 'static>(
    context: Rc<Context>,
    preamble: Preamble,
    frame: Bytes,
    guard: Guard<R>,
    handle: impl AsyncFnOnce(&Context, R) -> R::Response + 'static,
) -> Guarded {
    Guarded(Box::pin(async move {
        let Preamble { version, correlation_id, .. } = preamble;
        let mut request = wire::decode_request::<R>(frame, version)?;
        let access = Access::of::<R>(&context);
        let verdict = access.as_ref().map_or(Verdict::Allow, |it| guard(it, &mut request, version));
        let response = match verdict {
            Verdict::Refuse(response) => response,
            verdict => {
                let mut response = handle(&context, request).await;
                if let (Verdict::Amend(amend), Some(access)) = (verdict, &access) {
                    amend(access, &mut response);
                }
                response
            }
        };
        Ok(Some(Response::encode(correlation_id, &response, version)?))
    }))
}

/// The answers to the parts that were taken out of a request, each with the place that it had.
struct Withheld<A>(Vec<(usize, A)>);

/// Takes out each part for which `refuse` has an answer.
fn withhold<P, A>(parts: &mut Vec<P>, mut refuse: impl FnMut(&P) -> Option<A>) -> Withheld<A> {
    let (mut answers, mut places) = (Vec::new(), 0..);
    parts.retain(|part| {
        places.next().zip(refuse(part)).map(|answer| answers.push(answer)).is_none()
    });
    Withheld(answers)
}

impl<A: 'static> Withheld<A> {
    fn answers(self) -> impl Iterator<Item = A> {
        self.0.into_iter().map(|(_, answer)| answer)
    }

    /// For a handler that answers part by part, in order.
    fn put_back(self, answered: &mut Vec<A>) {
        let mut others = std::mem::take(answered).into_iter();
        for (place, answer) in self.0 {
            answered.extend(others.by_ref().take(place.saturating_sub(answered.len())));
            answered.push(answer);
        }
        answered.extend(others);
    }

    fn in_place<T: 'static>(self, list: fn(&mut T) -> &mut Vec<A>) -> Verdict<T> {
        Verdict::amend(move |_, response| self.put_back(list(response)))
    }

    fn at_the_end<T: 'static>(self, list: fn(&mut T) -> &mut Vec<A>) -> Verdict<T> {
        Verdict::amend(move |_, response| list(response).extend(self.answers()))
    }
}
