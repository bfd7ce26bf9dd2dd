//! The table of settings. A topic setting's row also declares the broker keys that set its default.

pub(super) mod foreign;
pub(super) mod node;
pub(super) mod security;
pub(super) mod topic;

use std::sync::LazyLock;

use super::error::clip;
use super::kind::{Kind, Range};

#[derive(Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    /// In canonical spelling.
    pub default: Option<&'static str>,
    /// What Kafka does without the setting, where that differs.
    pub kafka_default: Option<&'static str>,
    /// The broker keys that give a topic setting its default, strongest first.
    pub fallbacks: &'static [Fallback],
    doc: &'static str,
    /// Why the value changes nothing, for a setting that is only stored.
    pub inert: Option<&'static str>,
    /// Whether a node setting can change while the node runs. `LiveConfig` reads those.
    is_dynamic: bool,
    /// Whether `listener.name.<name>.` may stand before it. `ListenerSettings` reads those.
    pub is_per_listener: bool,
    /// Whether one broker may change it for one listener while it runs.
    pub is_reloadable: bool,
}

#[derive(Debug)]
pub(super) struct Fallback {
    pub name: &'static str,
    /// How many of the topic setting's units one of this key's makes.
    pub scale: i64,
    /// `None` if the key takes the same values as the topic setting.
    kind: Option<Kind>,
}

/// A key of `server.properties`: a node setting, or one fallback of a topic setting.
#[derive(Debug)]
pub(super) struct BrokerKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<String>,
    pub setting: &'static Setting,
}

/// Sorted by name.
pub(super) static BROKER_KEYS: LazyLock<Vec<BrokerKey>> = LazyLock::new(|| {
    let own = node::ALL.iter().chain(security::ALL).map(|&setting| BrokerKey {
        name: setting.name,
        kind: setting.kind,
        default: setting.default.map(str::to_owned),
        setting,
    });
    let fallbacks = topic::ALL.iter().flat_map(|&setting| {
        setting.fallbacks.iter().map(move |fallback| BrokerKey::of_fallback(setting, fallback))
    });
    let mut keys: Vec<_> = own.chain(fallbacks).collect();
    keys.sort_by_key(|key| key.name);
    keys
});

pub(super) fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    let index = BROKER_KEYS.binary_search_by_key(&name, |key| key.name).ok()?;
    Some(&BROKER_KEYS[index])
}

pub(super) fn topic_setting(name: &str) -> Option<&'static Setting> {
    topic::ALL.iter().copied().find(|setting| setting.name == name)
}

/// Ends a message with the name that was most likely meant.
pub(super) fn hint(name: &str, known: impl Iterator<Item = &'static str>) -> String {
    let name = clip(name).to_ascii_lowercase();
    let scored = known.map(|known| (strsim::normalized_levenshtein(&name, known), known));
    let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, known)| format!("; the nearest name is {known}")).unwrap_or_default()
}

impl BrokerKey {
    fn of_fallback(setting: &'static Setting, fallback: &Fallback) -> Self {
        // Only the weakest key has a default: a stronger one's would hide it.
        let is_weakest = setting.fallbacks.last().is_some_and(|last| last.name == fallback.name);
        let default =
            setting.default.filter(|_| is_weakest).map(|text| match text.parse::<i64>() {
                Ok(number) => (number / fallback.scale).to_string(),
                Err(_) => text.to_owned(),
            });
        Self { name: fallback.name, kind: fallback.kind.unwrap_or(setting.kind), default, setting }
    }

    /// As in Kafka, of the keys for one topic default only the strongest can change while running.
    pub fn is_dynamic(&self) -> bool {
        self.setting.is_dynamic
            || self.setting.fallbacks.first().is_some_and(|first| first.name == self.name)
    }

    pub fn doc(&self) -> String {
        match self.setting.fallbacks {
            [] => self.setting.doc(),
            _ => format!("The default for {}. {}", self.setting.name, self.setting.doc()),
        }
    }
}

impl Setting {
    pub fn doc(&self) -> String {
        let mut doc = self.doc.to_owned();
        if let Some(reason) = self.inert {
            doc += &format!(" Stored, but has no effect, because {reason}.");
        }
        if self.is_dynamic {
            doc += " It can change while the node runs.";
        }
        if self.is_reloadable {
            doc += " A listener may have its own, which can change while the node runs.";
        } else if self.is_per_listener {
            doc += " A listener may have its own.";
        }
        if let Some(default) = self.kafka_default {
            doc += &format!(" In Kafka: {default}.");
        }
        doc
    }

    const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    const fn in_kafka(self, default: &'static str) -> Self {
        Self { kafka_default: Some(default), ..self }
    }

    const fn or_else(self, fallbacks: &'static [Fallback]) -> Self {
        Self { fallbacks, ..self }
    }

    const fn inert(self, reason: &'static str) -> Self {
        Self { inert: Some(reason), ..self }
    }

    const fn dynamic(self) -> Self {
        Self { is_dynamic: true, ..self }
    }

    const fn reloadable(self) -> Self {
        Self { is_reloadable: true, ..self.per_listener() }
    }

    const fn per_listener(self) -> Self {
        Self { is_per_listener: true, ..self }
    }

    const fn means(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }
}

const fn setting(name: &'static str, kind: Kind) -> Setting {
    Setting {
        name,
        kind,
        default: None,
        kafka_default: None,
        fallbacks: &[],
        doc: "",
        inert: None,
        is_dynamic: false,
        is_per_listener: false,
        is_reloadable: false,
    }
}

const fn int(min: i64) -> Kind {
    int_between(min, i32::MAX as i64)
}

const fn int_between(min: i64, max: i64) -> Kind {
    Kind::Int(Range { min, max, special: None })
}

const fn long(min: i64) -> Kind {
    Kind::Long(Range { min, max: i64::MAX, special: None })
}

const POSITIVE_INT_OR_NONE: Kind =
    Kind::Int(Range { min: 1, max: i32::MAX as i64, special: Some(-1) });

/// Declares each row as a static, for the code that reads it, and all of them as `ALL`.
macro_rules! settings {
    ($($row:ident = $setting:expr;)*) => {
        $(pub(in crate::config) static $row: super::Setting = $setting;)*
        pub(in crate::config) static ALL: &[&super::Setting] = &[$(&$row),*];
    };
}
use settings;
