//! The value of `sasl.jaas.config`: `MODULE FLAG key=value ... ;`, split as Java splits it.
//!
//! An error quotes nothing, since after a stray quote any word may be part of a password.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use crate::types::Secret;

/// Either does for any mechanism: all that Java's do is hand over the options.
const MODULES: [&str; 2] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JaasError {
    #[error("it must begin with {} or {}", MODULES[0], MODULES[1])]
    Module,
    #[error("the login module must be followed by required, requisite, sufficient or optional")]
    Flag,
    #[error("option {0} is not of the form key=\"value\"")]
    Option(usize),
    #[error("a quote is not closed")]
    Quote,
    #[error("it must end with a semicolon. If it goes on in the next line, end this one with \\")]
    Unfinished,
    #[error("it may hold only one login module, and nothing after the semicolon")]
    Several,
    #[error("it needs a username and a password to log in with")]
    NoAccount,
    #[error("tokenauth asks for delegation tokens, which ringroad does not have")]
    Token,
}

/// The options of one login module.
pub struct Jaas(BTreeMap<String, Secret>);

enum Token {
    Text(String),
    Equals,
    End,
}

impl Jaas {
    pub fn parse(text: &Secret) -> Result<Self, JaasError> {
        let mut tokens = split(text.expose())?.into_iter();
        match tokens.next() {
            Some(Token::Text(module)) if MODULES.contains(&module.as_str()) => {}
            _ => return Err(JaasError::Module),
        }
        match tokens.next() {
            Some(Token::Text(flag)) if FLAGS.contains(&flag.to_ascii_lowercase().as_str()) => {}
            _ => return Err(JaasError::Flag),
        }
        let (mut options, mut place) = (BTreeMap::new(), 0);
        loop {
            place += 1;
            match (tokens.next(), tokens.next(), tokens.next()) {
                (None, ..) => return Err(JaasError::Unfinished),
                (Some(Token::End), None, _) => return Ok(Self(options)),
                (Some(Token::End), ..) => return Err(JaasError::Several),
                (Some(Token::Text(key)), Some(Token::Equals), Some(Token::Text(value))) => {
                    options.insert(key, Secret::new(&value));
                }
                _ => return Err(JaasError::Option(place)),
            }
        }
    }

    /// The name and password to log in with.
    pub(super) fn account(&self) -> Result<(&str, &Secret), JaasError> {
        let option = |key: &str| self.0.get(key).filter(|value| !value.expose().is_empty());
        if option("tokenauth").is_some_and(|it| it.expose().eq_ignore_ascii_case("true")) {
            return Err(JaasError::Token);
        }
        option("username").map(Secret::expose).zip(option("password")).ok_or(JaasError::NoAccount)
    }

    /// Each `user_NAME="password"`.
    pub(super) fn users(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().filter_map(|(key, password)| Some((key.strip_prefix("user_")?, password)))
    }
}

fn split(text: &str) -> Result<Vec<Token>, JaasError> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            ..=' ' => {}
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, first)?)),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().is_some_and(|c| c != '*' || chars.next_if_eq(&'/').is_none()) {}
            }
            // To Java a single slash begins a comment too.
            '/' => while chars.next_if(|c| !"\n\r".contains(*c)).is_some() {},
            _ => {
                let rest = || chars.next_if(|&c| c > ' ' && !"=;\"'/".contains(c));
                let word = [first].into_iter().chain(std::iter::from_fn(rest));
                tokens.push(Token::Text(word.collect()));
            }
        }
    }
    Ok(tokens)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Result<String, JaasError> {
    let mut text = String::new();
    loop {
        match chars.next().filter(|c| !"\n\r".contains(*c)).ok_or(JaasError::Quote)? {
            '\\' => text.push(escaped(chars).ok_or(JaasError::Quote)?),
            c if c == quote => return Ok(text),
            c => text.push(c),
        }
    }
}

fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
            let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
            char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
        }
        other => other,
    })
}
