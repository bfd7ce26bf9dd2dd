//! Turns a properties file and `--override` flags into keys and values that know where they stand.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::error::{ConfigError, InvalidSetting, Origin};

/// Kafka's own example is 6 KiB.
const FILE_BYTES_MAX: u64 = 1 << 20;

/// Not `Debug`: the value may be a password.
pub(super) struct Entry {
    /// In lower case, as every known key is.
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Entry {
    fn new(key: &str, value: &str, origin: Origin) -> Self {
        Self { key: key.trim().to_ascii_lowercase(), value: value.trim().to_owned(), origin }
    }

    pub fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        let setting = InvalidSetting::new(&self.key, problem);
        ConfigError::Invalid { origin: self.origin.clone(), setting }
    }

    /// Leaves the value out: it may be a password.
    pub fn warning(&self, problem: impl Into<String>) -> String {
        self.invalid(problem).to_string()
    }
}

pub(super) fn read_file(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    let entry = |(key, value, line): (String, String, usize)| {
        Entry::new(&key, &value, Origin::File { path: path.to_owned(), line })
    };
    Ok(read_properties(path)?.into_iter().map(entry).collect())
}

/// Each key and value of a properties file, as Java reads them, and the line that it is on.
pub fn read_properties(path: &Path) -> Result<Vec<(String, String, usize)>, ConfigError> {
    let unreadable = |cause| ConfigError::Unreadable { path: path.to_owned(), cause };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(unreadable(std::io::Error::other("a properties file may be 1 MiB at most")));
    }
    let text = as_java_reads_it(&UTF_8.decode(&bytes).0);

    let origin = |line| Origin::File { path: path.to_owned(), line };
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = line.map_err(|error| ConfigError::Malformed {
            origin: origin(error.line_number().unwrap_or(1)),
            problem: r"\u must be followed by the four hex digits of a character; \\ is a backslash",
        })?;
        if let LineContent::KVPair(key, value) = line.content() {
            entries.push((key.clone(), value.clone(), line.line_number()));
        }
    }
    Ok(entries)
}

/// Unlike Java, the parser refuses a comment such as `# C:\users`, and drops a last line that ends
/// in a backslash.
fn as_java_reads_it(text: &str) -> String {
    let lines = text.split_inclusive(['\n', '\r']).map(|line| {
        let is_comment = line.trim_start().starts_with(['#', '!']);
        if is_comment { line.replace(r"\u", "u") } else { line.to_owned() }
    });
    lines.chain(["\n".to_owned()]).collect()
}

pub(super) fn read_override(text: &str) -> Result<Entry, ConfigError> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok(Entry::new(key, value, Origin::Override))
        }
        _ => Err(ConfigError::Invalid {
            origin: Origin::Override,
            setting: InvalidSetting::new(text, "expected key=value"),
        }),
    }
}
