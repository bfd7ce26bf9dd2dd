use super::*;

#[test]
fn topic_names_follow_kafkas_rules() {
    let check = |name: &str| name.parse::<TopicName>().map(drop);
    assert_eq!(check("Orders.v2_eu-1"), Ok(()));
    assert_eq!(check("..."), Ok(()));
    assert_eq!(check(&"a".repeat(249)), Ok(()));
    assert_eq!(check(&"a".repeat(250)), Err(InvalidTopicName::TooLong(250)));
    assert_eq!(check(""), Err(InvalidTopicName::Empty));
    assert_eq!(check(".."), Err(InvalidTopicName::Dots));
    assert_eq!(check("../etc"), Err(InvalidTopicName::Character('/')));
    assert_eq!(check("café"), Err(InvalidTopicName::Character('é')));
}

#[test]
fn ids_are_written_as_kafka_writes_them() {
    let one = TopicId(uuid::Uuid::from_u128(1));
    assert_eq!(one.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse::<TopicId>().unwrap(), one);
    assert!("AAAA".parse::<TopicId>().is_err());
}
