//! The server's end. It costs a few hashes: only a client runs PBKDF2.

use std::collections::BTreeMap;
use std::fmt;

use super::scram::{are_equal, decode, encode, fresh_nonce, unescape_name, xor};
use super::{Jaas, Mechanism, ScramCredential, ScramHash};

/// Bounds what a connection holds between two tokens.
const SCRAM_TOKEN_BYTES_MAX: usize = 8 << 10;

/// PLAIN's users. It holds digests, so that comparing takes no longer for a longer password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Passwords(BTreeMap<String, Vec<u8>>);

impl Passwords {
    pub fn of(jaas: &Jaas) -> Self {
        Self(jaas.users().map(|(name, it)| (name.to_owned(), digest(it.expose()))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn admits(&self, user: &str, password: &str) -> bool {
        let known = self.0.get(user);
        are_equal(known.map_or(&[0; 32][..], Vec::as_slice), &digest(password)) & known.is_some()
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} users", self.0.len())
    }
}

fn digest(password: &str) -> Vec<u8> {
    ScramHash::Sha256.digest(password.as_bytes())
}

/// Who may log in.
pub struct Users<'a> {
    pub plain: &'a Passwords,
    pub scram: &'a dyn Fn(&str, ScramHash) -> Option<ScramCredential>,
}

/// Worded as Kafka words them, and safe to tell the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("Invalid SASL/PLAIN response: expected 3 tokens, got {0}")]
    Fields(usize),
    #[error("Authentication failed: username not specified")]
    NoUser,
    #[error("Authentication failed: password not specified")]
    NoPassword,
    #[error("Authentication failed: Invalid username or password")]
    Password,
    #[error(
        "Authentication failed: Client requested an authorization id that is different from \
         username"
    )]
    OtherIdentity,
    /// Whatever else goes wrong with SCRAM.
    #[error("invalid credentials")]
    Credentials,
}

/// Each holds the token to answer with.
pub enum Verdict {
    Challenge(Vec<u8>, Verifier),
    Admitted(Vec<u8>, String),
}

/// One login, which awaits the client's next token.
pub struct Verifier(State);

enum State {
    Fresh(Mechanism),
    Challenged(Box<Challenge>),
}

struct Challenge {
    hash: ScramHash,
    user: String,
    credential: ScramCredential,
    nonce: String,
    /// The two messages so far, as the proof signs them.
    transcript: String,
}

impl Verifier {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(State::Fresh(mechanism))
    }

    pub fn judge(self, token: &[u8], users: &Users) -> Result<Verdict, Denied> {
        self.judge_with(token, users, fresh_nonce)
    }

    pub(super) fn judge_with(
        self,
        token: &[u8],
        users: &Users,
        nonce: fn() -> String,
    ) -> Result<Verdict, Denied> {
        let message = str::from_utf8(token).ok().filter(|it| it.len() <= SCRAM_TOKEN_BYTES_MAX);
        let message = message.ok_or(Denied::Credentials);
        match self.0 {
            State::Fresh(Mechanism::Plain) => plain(token, users.plain),
            State::Fresh(Mechanism::Scram(hash)) => challenge(hash, message?, users, &nonce()),
            State::Challenged(challenge) => challenge.judge(message?).ok_or(Denied::Credentials),
        }
    }
}

fn plain(token: &[u8], passwords: &Passwords) -> Result<Verdict, Denied> {
    let text = String::from_utf8_lossy(token);
    match text.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [_, "", _] => Err(Denied::NoUser),
        [_, _, ""] => Err(Denied::NoPassword),
        [_, user, password] if !passwords.admits(user, password) => Err(Denied::Password),
        [other, user, _] if !other.is_empty() && other != user => Err(Denied::OtherIdentity),
        [_, user, _] => Ok(Verdict::Admitted(Vec::new(), user.to_owned())),
        ref fields => Err(Denied::Fields(fields.len())),
    }
}

struct ClientFirst<'a> {
    identity: Option<String>,
    user: String,
    nonce: &'a str,
    bare: &'a str,
}

/// `n,[a=NAME],n=NAME,r=NONCE[,KEY=VALUE]...`. As in Kafka, there is no channel binding.
fn client_first(message: &str) -> Option<ClientFirst<'_>> {
    let (identity, bare) = message.strip_prefix("n,")?.split_once(',')?;
    let identity = match identity {
        "" => None,
        named => Some(unescape_name(named.strip_prefix("a=")?)?),
    };
    let mut fields = bare.split(',');
    let user = unescape_name(fields.next()?.strip_prefix("n=")?)?;
    let nonce = fields.next()?.strip_prefix("r=")?;
    let is_harmless = |extension: &str| {
        extension.contains('=') && !extension.eq_ignore_ascii_case("tokenauth=true")
    };
    (!nonce.is_empty() && nonce.bytes().all(|it| it.is_ascii_graphic()) && fields.all(is_harmless))
        .then_some(ClientFirst { identity, user, nonce, bare })
}

fn challenge(
    hash: ScramHash,
    message: &str,
    users: &Users,
    own_nonce: &str,
) -> Result<Verdict, Denied> {
    let ClientFirst { identity, user, nonce, bare } =
        client_first(message).ok_or(Denied::Credentials)?;
    let credential = (users.scram)(&user, hash).ok_or(Denied::Credentials)?;
    if identity.is_some_and(|identity| identity != user) {
        return Err(Denied::OtherIdentity);
    }
    let nonce = format!("{nonce}{own_nonce}");
    let reply = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
    let transcript = format!("{bare},{reply}");
    let challenge = Box::new(Challenge { hash, user, credential, nonce, transcript });
    Ok(Verdict::Challenge(reply.into_bytes(), Verifier(State::Challenged(challenge))))
}

impl Challenge {
    /// `c=BASE64,r=NONCE[,KEY=VALUE]...,p=PROOF`.
    fn judge(self, message: &str) -> Option<Verdict> {
        let Self { hash, user, credential, nonce, transcript } = self;
        let (unproved, proof) = message.rsplit_once(",p=")?;
        let mut fields = unproved.split(',');
        decode(fields.next()?.strip_prefix("c=")?)?;
        // Older librdkafka puts its own part in front once more.
        fields.next()?.strip_prefix("r=")?.strip_suffix(&nonce)?;
        let signed = format!("{transcript},{unproved}");
        let signature = hash.sign(&credential.stored_key, &signed);
        let proof = decode(proof).filter(|proof| proof.len() == signature.len())?;
        are_equal(&hash.digest(&xor(&proof, &signature)), &credential.stored_key).then(|| {
            let reply = format!("v={}", encode(&hash.sign(&credential.server_key, &signed)));
            Verdict::Admitted(reply.into_bytes(), user)
        })
    }
}
