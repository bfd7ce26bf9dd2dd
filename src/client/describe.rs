//! Lists and describes consumer groups, in one shape whichever protocol they use.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::Assignment;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
};

use super::assignor::{decode_assignment, flatten};
use super::member::PROTOCOL_TYPE;
use super::{Address, Cluster, Connection, Coordinator, Error, TopicPartition, check};
use crate::types::NodeId;

#[derive(Debug)]
pub struct GroupListing {
    pub id: String,
    /// Empty from a broker too old to say.
    pub state: String,
    /// `classic` or `consumer`.
    pub kind: String,
}

/// Epochs and targets exist only under the newer protocol.
#[derive(Debug)]
pub struct GroupDescription {
    pub coordinator: (NodeId, Address),
    pub state: String,
    pub assignor: String,
    pub epoch: Option<i32>,
    pub target_epoch: Option<i32>,
    pub members: Vec<MemberDescription>,
}

#[derive(Debug)]
pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<TopicPartition>,
    pub target: Vec<TopicPartition>,
    pub epoch: Option<i32>,
    /// Whether it speaks the newer protocol itself, in a group that has moved to it.
    pub upgraded: Option<bool>,
}

impl Cluster {
    /// In the order of their ids. Groups of other kinds, such as Connect's, are left out.
    pub async fn consumer_groups(&self) -> Result<Vec<GroupListing>, Error> {
        let mut groups = BTreeMap::new();
        for broker in self.brokers().await? {
            let mut connection = Connection::open(&broker, self.settings).await?;
            let reply = connection.call(&ListGroupsRequest::default()).await?;
            check(reply.error_code, None)?;
            for group in reply.groups {
                let kind = match group.group_type.to_ascii_lowercase() {
                    unsaid if unsaid.is_empty() => "classic".to_owned(),
                    kind => kind,
                };
                if is_for_consumers(&group.protocol_type)
                    && matches!(&*kind, "classic" | "consumer")
                {
                    let (id, state) = (group.group_id.to_string(), group.group_state.to_string());
                    groups.insert(id.clone(), GroupListing { id, state, kind });
                }
            }
        }
        Ok(groups.into_values().collect())
    }
}

impl Coordinator {
    /// A group that does not exist is `GroupIdNotFound`, or from an older broker in state `Dead`.
    pub async fn describe(&mut self) -> Result<GroupDescription, Error> {
        let group = self.group.clone();
        let try_classic = [ResponseError::GroupIdNotFound, ResponseError::UnsupportedVersion];
        self.ask(async |node, connection| match newer(&group, node, connection).await {
            Err(Error::Unsupported { .. }) => classic(&group, node, connection).await,
            Err(Error::Refused { code, .. }) if try_classic.contains(&code) => {
                classic(&group, node, connection).await
            }
            outcome => outcome,
        })
        .await
    }
}

/// A group that only stores offsets has no protocol.
fn is_for_consumers(protocol_type: &str) -> bool {
    protocol_type.is_empty() || protocol_type == PROTOCOL_TYPE
}

async fn newer(
    group: &GroupId,
    node: NodeId,
    connection: &mut Connection,
) -> Result<GroupDescription, Error> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
    let reply = connection.call(&request).await?;
    let group = reply.groups.first().ok_or(Error::Omitted("the group"))?;
    check(group.error_code, group.error_message.as_deref())?;
    let partitions = |assignment: &Assignment| {
        let topics = assignment.topic_partitions.iter();
        flatten(topics.map(|topic| (topic.topic_name.as_str(), &topic.partitions)))
    };
    let members = group.members.iter().map(|member| {
        Ok(MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: partitions(&member.assignment)?,
            target: partitions(&member.target_assignment)?,
            epoch: Some(member.member_epoch),
            upgraded: (member.member_type >= 0).then_some(member.member_type == 1),
        })
    });
    Ok(GroupDescription {
        coordinator: (node, connection.address().clone()),
        state: group.group_state.to_string(),
        assignor: group.assignor_name.to_string(),
        epoch: Some(group.group_epoch),
        target_epoch: Some(group.assignment_epoch),
        members: members.collect::<Result<_, Error>>()?,
    })
}

async fn classic(
    group: &GroupId,
    node: NodeId,
    connection: &mut Connection,
) -> Result<GroupDescription, Error> {
    let request = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
    let reply = connection.call(&request).await?;
    let group = reply.groups.first().ok_or(Error::Omitted("the group"))?;
    check(group.error_code, group.error_message.as_deref())?;
    if !is_for_consumers(&group.protocol_type) {
        return Err(Error::NotConsumers(group.protocol_type.to_string()));
    }
    let members = group.members.iter().map(|member| {
        Ok(MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: decode_assignment(member.member_assignment.clone())?,
            target: Vec::new(),
            epoch: None,
            upgraded: None,
        })
    });
    Ok(GroupDescription {
        coordinator: (node, connection.address().clone()),
        state: group.group_state.to_string(),
        assignor: group.protocol_data.to_string(),
        epoch: None,
        target_epoch: None,
        members: members.collect::<Result<_, Error>>()?,
    })
}
