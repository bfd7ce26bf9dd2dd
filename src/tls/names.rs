//! From a certificate to a user's name, spelt as Kafka spells it so that ACLs carry over.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use x509_parser::asn1_rs::{FromDer, Tag, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::{AttributeTypeAndValue, RelativeDistinguishedName};

/// All that Java has words for in RFC 2253's form.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
];

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"((?:\\.|[^\\/])*)";
    Regex::new(&format!(r"^(?:DEFAULT|RULE:{part}/{part}/([LU]?))\s*(?:,\s*|$)"))
        .expect("the pattern is valid")
});
/// What means something in a Java replacement.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\(.)|\$([0-9]+)").expect("the pattern is valid"));

pub(super) fn distinguished_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let part = |part: &RelativeDistinguishedName| {
        Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"))
    };
    let mut parts = certificate.subject().iter_rdn().map(part).collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|&(_, word)| word);
    let text = match value.tag() {
        Tag::BmpString => encoding_rs::UTF_16BE.decode_without_bom_handling(value.data).0.into(),
        Tag::T61String => encoding_rs::mem::decode_latin1(value.data).into(),
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            Some(str::from_utf8(value.data).ok()?.into())
        }
        _ => None,
    };
    Some(match keyword.zip(text) {
        Some((keyword, text)) => format!("{keyword}={}", escape(&text)),
        None => {
            let bytes = value.to_der_vec().ok()?;
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{hex}", keyword.unwrap_or(&oid))
        }
    })
}

fn escape(text: &str) -> String {
    let edges = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(edges).len();
    let inner = start..text.trim_end_matches(edges).len();
    let escaped = text.char_indices().map(|(at, c)| match c {
        '\0' => r"\00".to_owned(),
        _ if r#",=+<>#;"\"#.contains(c) || !inner.contains(&at) => format!(r"\{c}"),
        _ => c.to_string(),
    });
    escaped.collect()
}

/// `ssl.principal.mapping.rules`. The first that matches the whole name counts.
#[derive(Debug)]
pub(super) struct Rules {
    text: String,
    /// `None` is `DEFAULT`, which keeps any name.
    rules: Vec<Option<Rule>>,
}

#[derive(Debug)]
struct Rule {
    whole: Regex,
    pattern: Regex,
    replacement: String,
    recase: fn(&str) -> String,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = RULE.captures(rest).ok_or_else(|| {
                format!("expected DEFAULT or RULE:pattern/replacement/[LU], found {rest:?}")
            })?;
            rules.push(
                found.get(1).map(|_| Rule::new(&found[1], &found[2], &found[3])).transpose()?,
            );
            rest = &rest[found[0].len()..];
        }
        Ok(Self { text: text.to_owned(), rules })
    }

    pub fn apply(&self, name: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| match rule {
            None => Some(name.to_owned()),
            Some(Rule { whole, pattern, replacement, recase }) => {
                whole.is_match(name).then(|| recase(&pattern.replace_all(name, replacement)))
            }
        })
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Rules {}

impl Rule {
    fn new(pattern: &str, replacement: &str, case: &str) -> Result<Self, String> {
        let compile = |text: &str| {
            let unreadable = |_| format!("{pattern:?} is no pattern, or has look-around or \\1");
            Regex::new(text).map_err(unreadable)
        };
        let (whole, pattern) = (compile(&format!("^(?:{pattern})$"))?, compile(pattern)?);
        let replacement = REFERENCE.replace_all(replacement, |found: &Captures| {
            let Some(digits) = found.get(2).map(|it| it.as_str()) else {
                return found[1].replace('$', "$$");
            };
            // Java takes as many digits as name a group.
            let is_group = |&end: &usize| {
                digits[..end].parse().is_ok_and(|it: usize| it < pattern.captures_len())
            };
            match (1..=digits.len()).rfind(is_group) {
                Some(end) => format!("${{{}}}{}", &digits[..end], &digits[end..]),
                None => format!("$${digits}"),
            }
        });
        let recase = match case {
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => str::to_owned,
        };
        Ok(Self { replacement: replacement.into_owned(), whole, pattern, recase })
    }
}
