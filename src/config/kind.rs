//! What values a setting takes, and their one canonical spelling.

use std::collections::HashSet;
use std::fmt;

use super::error::quote;

/// The longest string that every version of the protocol can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

/// The numbers are those in a DescribeConfigs reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Unknown = 0,
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    /// A switch for something that is not here, with the reason why it must stay off.
    Off(&'static str),
    Int(Range),
    Long(Range),
    Ratio,
    /// An amount each second.
    Rate,
    Text,
    /// Text that is never shown.
    Password,
    OneOf(&'static [&'static str]),
    List,
    SomeOf(&'static [&'static str]),
    /// `partition:node` pairs, or `*`.
    Replicas,
    /// `host:count` pairs.
    Counts,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub min: i64,
    pub max: i64,
    /// One more value, outside the range, with a meaning of its own.
    pub special: Option<i64>,
}

impl Kind {
    pub fn value_type(self) -> ValueType {
        match self {
            Self::Boolean | Self::Off(_) => ValueType::Boolean,
            Self::Int(_) => ValueType::Int,
            Self::Long(_) => ValueType::Long,
            Self::Ratio | Self::Rate => ValueType::Double,
            Self::Text | Self::OneOf(_) | Self::Counts => ValueType::String,
            Self::Password => ValueType::Password,
            Self::List | Self::SomeOf(_) | Self::Replicas => ValueType::List,
        }
    }

    /// The value as DescribeConfigs spells it, or what is wrong with it.
    pub fn canonical(self, text: &str) -> Result<String, String> {
        if text.len() > VALUE_BYTES_MAX {
            return Err(format!("the value is longer than {VALUE_BYTES_MAX} bytes"));
        }
        let text = text.trim();
        let boolean = || text.to_ascii_lowercase().parse::<bool>().ok();
        let list_if = |valid: bool| valid.then(|| distinct(items(text)).join(","));
        let value = match self {
            Self::Off(reason) if boolean() == Some(true) => {
                return Err(format!("cannot be turned on, because {reason}"));
            }
            Self::Boolean | Self::Off(_) => boolean().map(|value| value.to_string()),
            Self::Int(range) | Self::Long(range) => {
                text.parse().ok().filter(|&number| range.allows(number)).map(|n| n.to_string())
            }
            Self::Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio.map(|ratio| format!("{ratio:?}"))
            }
            Self::Rate => {
                let rate = text.parse::<f64>().ok().filter(|rate| (1.0..=f64::MAX).contains(rate));
                rate.map(|rate| format!("{rate:?}").to_uppercase())
            }
            Self::Text | Self::Password => Some(text.to_owned()),
            Self::OneOf(choices) => choices.contains(&text).then(|| text.to_owned()),
            Self::List => Some(items(text).collect::<Vec<_>>().join(",")),
            // A blank item is refused, or a stray "," would turn retention off.
            Self::SomeOf(choices) => {
                list_if(text.is_empty() || text.split(',').all(|c| choices.contains(&c.trim())))
            }
            Self::Replicas => list_if(text == "*" || items(text).all(is_replica)),
            Self::Counts => list_if(items(text).all(|item| host_and_count(item).is_some())),
        };
        value.ok_or_else(|| format!("expected {self}, found {}", quote(text)))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("true or false"),
            Self::Off(_) => f.write_str("false"),
            Self::Int(range) | Self::Long(range) => range.fmt(f),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Rate => f.write_str("a number from 1"),
            Self::Text => f.write_str("text"),
            Self::Password => f.write_str("secret text"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::List => f.write_str("a list with commas"),
            Self::SomeOf(choices) => write!(f, "any of {}", choices.join(", ")),
            Self::Replicas => f.write_str("partition:node pairs with commas, or *"),
            Self::Counts => f.write_str("host:count pairs with commas"),
        }
    }
}

impl Range {
    fn allows(self, number: i64) -> bool {
        (self.min..=self.max).contains(&number) || self.special == Some(number)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.min, self.max) {
            (i64::MIN, i64::MAX) => f.write_str("a whole number")?,
            (min, i64::MAX) => write!(f, "a whole number from {min}")?,
            (min, max) => write!(f, "a whole number from {min} to {max}")?,
        }
        self.special.map_or(Ok(()), |special| write!(f, ", or {special}"))
    }
}

/// The items of a list, without the spaces and blanks that people leave between commas.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The first of each, in order.
pub(super) fn distinct<'a>(items: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(*item)).collect()
}

fn is_replica(item: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    item.split_once(':').is_some_and(|(partition, node)| is_number(partition) && is_number(node))
}

pub(super) fn host_and_count(item: &str) -> Option<(String, usize)> {
    let (host, count) = item.rsplit_once(':')?;
    let host = Some(host.trim().trim_matches(['[', ']'])).filter(|host| !host.is_empty())?;
    Some((host.to_owned(), count.trim().parse().ok()?))
}
