use super::*;

#[test]
fn no_settings_give_a_local_node() {
    let Loaded { config, warnings } = load(None, &[]).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!((config.listeners[0].host.as_str(), config.listeners[0].port), ("127.0.0.1", 9092));
    assert_eq!(config.topic_config(Layers::EMPTY), TopicConfig::default());
}
