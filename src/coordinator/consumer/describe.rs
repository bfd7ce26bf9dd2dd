//! What admins are told of a group of the consumer protocol.

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{
    self as response, Assignment, DescribedGroup, TopicPartitions,
};

use super::Consumer;
use crate::coordinator::groups::Env;
use crate::coordinator::{by_topic, text};
use crate::metadata::Image;
use crate::types::PartitionId;

impl Consumer {
    pub fn state_name(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.epoch.number > self.target_epoch.number {
            "Assigning"
        } else if self.members.values().all(|member| self.is_settled(member)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, env: &Env) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let (profile, client) = (&member.profile, &member.profile.client);
            let topics = profile.topics.iter().map(|topic| TopicName(text(topic)));
            let target = self.targets.get(id).into_iter().flatten();
            response::Member::default()
                .with_member_id(text(id))
                .with_instance_id(client.instance.as_deref().map(text))
                .with_rack_id(profile.rack.as_deref().map(text))
                .with_member_epoch(member.current.epoch)
                .with_client_id(text(&client.id))
                .with_client_host(text(&client.host))
                .with_subscribed_topic_names(topics.collect())
                .with_subscribed_topic_regex(Some(text(&profile.pattern)))
                .with_assignment(assignment(member.current.assigned.keys(), &env.image))
                .with_target_assignment(assignment(target, &env.image))
                .with_member_type(profile.classic.is_none().into())
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch.number)
            .with_assignment_epoch(self.target_epoch.number)
            .with_assignor_name(self.assignor(env).name().into())
            .with_members(members.collect())
    }
}

fn assignment<'a>(partitions: impl Iterator<Item = &'a PartitionId>, image: &Image) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = TopicName(text(image.topic_by_id(id)?.name.as_str()));
        let topic = TopicPartitions::default().with_topic_id(id.0).with_topic_name(name);
        Some(topic.with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
