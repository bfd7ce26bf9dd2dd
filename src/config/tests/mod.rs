mod alter;
mod docs;
mod files;
mod start;
mod topics;

use super::*;

fn try_start(settings: &[&str]) -> Result<Loaded, ConfigError> {
    load(None, &settings.iter().map(|text| text.to_string()).collect::<Vec<_>>())
}

fn start(settings: &[&str]) -> NodeConfig {
    try_start(settings).unwrap().config
}

fn overrides(settings: &[&str]) -> Overrides {
    let pairs = settings.iter().map(|text| text.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[track_caller]
fn assert_says(message: impl ToString, expected: &str) {
    let message = message.to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
