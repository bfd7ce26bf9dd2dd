//! The client's end.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::scram::{are_equal, decode, encode, escape_name, fresh_nonce, xor};
use super::{ITERATIONS, Jaas, JaasError, Mechanism, ScramCredential, ScramHash, fresh_salt};
use crate::types::Secret;

/// A cluster has one salt for a user, and each controller one more.
const SALTS_REMEMBERED_MAX: usize = 16;

/// A mechanism, and whom to log in as. Its clones share what PBKDF2 has given.
#[derive(Clone)]
pub struct Login(Arc<Account>);

struct Account {
    mechanism: Mechanism,
    user: String,
    password: Secret,
    /// Oldest first.
    salted: Mutex<VecDeque<(Salting, Vec<u8>)>>,
}

#[derive(Clone, PartialEq, Eq)]
struct Salting {
    hash: ScramHash,
    salt: Vec<u8>,
    iterations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the server's SCRAM message cannot be read")]
    Malformed,
    #[error("the server asks for {0} SCRAM iterations, and {ITERATIONS:?} are allowed")]
    Iterations(u32),
    #[error("the server could not prove that it knows this user's password")]
    Impostor,
}

impl Login {
    pub fn new(mechanism: Mechanism, user: &str, password: Secret) -> Self {
        let (user, salted) = (user.to_owned(), Mutex::default());
        Self(Arc::new(Account { mechanism, user, password, salted }))
    }

    /// From the value of `sasl.jaas.config`.
    pub fn from_jaas(mechanism: Mechanism, text: &Secret) -> Result<Self, JaasError> {
        let jaas = Jaas::parse(text)?;
        jaas.account().map(|(user, password)| Self::new(mechanism, user, password.clone()))
    }

    pub fn mechanism(&self) -> Mechanism {
        self.0.mechanism
    }

    pub fn user(&self) -> &str {
        &self.0.user
    }

    /// What a server needs to admit this account by SCRAM. Runs PBKDF2.
    pub fn credential(&self, hash: ScramHash) -> ScramCredential {
        ScramCredential::derive(hash, &self.0.password, &fresh_salt(), *ITERATIONS.start())
    }

    /// With the first token to send.
    pub fn begin(&self) -> (Attempt, Vec<u8>) {
        self.begin_with(fresh_nonce())
    }

    pub(crate) fn begin_with(&self, nonce: String) -> (Attempt, Vec<u8>) {
        let Account { mechanism, user, password, .. } = &*self.0;
        let (state, token) = match *mechanism {
            Mechanism::Plain => (State::Plain, format!("\0{user}\0{}", password.expose())),
            Mechanism::Scram(hash) => {
                let bare = format!("n={},r={nonce}", escape_name(user));
                let token = format!("n,,{bare}");
                (State::Opened { hash, nonce, bare }, token)
            }
        };
        (Attempt { login: self.clone(), state }, token.into_bytes())
    }

    fn salted(&self) -> MutexGuard<'_, VecDeque<(Salting, Vec<u8>)>> {
        self.0.salted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        let (own, other) = (&*self.0, &*other.0);
        (own.mechanism, &own.user, &own.password) == (other.mechanism, &other.user, &other.password)
    }
}

impl Eq for Login {}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} by {}", self.0.user, self.0.mechanism)
    }
}

/// One login, which awaits the server's next token.
pub struct Attempt {
    login: Login,
    state: State,
}

enum State {
    Plain,
    Opened { hash: ScramHash, nonce: String, bare: String },
    Proved { server_signature: Vec<u8> },
}

pub enum Turn {
    Send(Attempt, Vec<u8>),
    /// The next token takes PBKDF2.
    Derive(Derivation),
    Done,
}

pub struct Derivation {
    login: Login,
    salting: Salting,
    /// The last message without its proof, and all that the proof signs.
    unproved: String,
    signed: String,
}

impl Attempt {
    pub fn answer(self, token: &[u8]) -> Result<Turn, LoginError> {
        let message = str::from_utf8(token).map_err(|_| LoginError::Malformed)?;
        match self.state {
            State::Plain => Ok(Turn::Done),
            State::Opened { hash, nonce, bare } => {
                let (nonce, salt, iterations) =
                    server_first(message, &nonce).ok_or(LoginError::Malformed)?;
                // Too few would make the proof cheap to attack, and too many would stall us.
                if !ITERATIONS.contains(&iterations) {
                    return Err(LoginError::Iterations(iterations));
                }
                let unproved = format!("c=biws,r={nonce}");
                let signed = format!("{bare},{message},{unproved}");
                let salting = Salting { hash, salt, iterations };
                let known = self.login.salted().iter().find(|(it, _)| *it == salting).cloned();
                let derivation = Derivation { login: self.login, salting, unproved, signed };
                Ok(match known {
                    Some((_, salted)) => {
                        let (attempt, token) = derivation.prove(&salted);
                        Turn::Send(attempt, token)
                    }
                    None => Turn::Derive(derivation),
                })
            }
            State::Proved { server_signature } => {
                let shown = message.split(',').next().and_then(|it| decode(it.strip_prefix("v=")?));
                let is_true = shown.is_some_and(|shown| are_equal(&shown, &server_signature));
                is_true.then_some(Turn::Done).ok_or(LoginError::Impostor)
            }
        }
    }
}

/// `r=NONCE,s=SALT,i=COUNT`.
fn server_first<'a>(message: &'a str, own_nonce: &str) -> Option<(&'a str, Vec<u8>, u32)> {
    let mut fields = message.split(',');
    let nonce = fields.next()?.strip_prefix("r=").filter(|it| it.starts_with(own_nonce))?;
    let salt = decode(fields.next()?.strip_prefix("s=")?)?;
    Some((nonce, salt, fields.next()?.strip_prefix("i=")?.parse().ok()?))
}

impl Derivation {
    /// Takes milliseconds, so it is for a helper thread. Returns the token to send.
    pub fn run(self) -> (Attempt, Vec<u8>) {
        let Salting { hash, salt, iterations } = &self.salting;
        let salted = hash.salted_password(&self.login.0.password, salt, *iterations);
        let mut known = self.login.salted();
        known.retain(|(salting, _)| *salting != self.salting);
        if known.len() == SALTS_REMEMBERED_MAX {
            known.pop_front();
        }
        known.push_back((self.salting.clone(), salted.clone()));
        drop(known);
        self.prove(&salted)
    }

    fn prove(self, salted: &[u8]) -> (Attempt, Vec<u8>) {
        let Self { login, salting: Salting { hash, salt, iterations }, unproved, signed } = self;
        let keys = ScramCredential::new(hash, salted, &salt, iterations);
        let proof = xor(&hash.client_key(salted), &hash.sign(&keys.stored_key, &signed));
        let state = State::Proved { server_signature: hash.sign(&keys.server_key, &signed) };
        (Attempt { login, state }, format!("{unproved},p={}", encode(&proof)).into_bytes())
    }
}
