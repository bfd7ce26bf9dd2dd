//! Listing, describing and deleting groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    GroupId, ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::embedded::CONSUMER;
use super::groups::Kind;
use super::{Groups, text};

const STATES: [&str; 6] =
    ["Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Stable"];
const CLASSIC: &str = "classic";

/// The states and types of group that a ListGroups asks for.
#[derive(Clone, Debug)]
pub struct Listing {
    states: Vec<&'static str>,
    types: Vec<&'static str>,
}

impl Listing {
    pub fn new(request: &ListGroupsRequest) -> Self {
        let chosen = |all: &[&'static str], asked: &[StrBytes]| {
            let is_asked =
                |name: &&str| asked.iter().any(|it| it.trim().eq_ignore_ascii_case(name));
            all.iter().copied().filter(|name| asked.is_empty() || is_asked(name)).collect()
        };
        Self {
            states: chosen(&STATES, &request.states_filter),
            types: chosen(&[CLASSIC, CONSUMER], &request.types_filter),
        }
    }
}

impl Groups {
    pub fn list(&self, listing: &Listing) -> Vec<ListedGroup> {
        let listed = self.groups.iter().filter_map(|(id, group)| {
            let (kind, state, protocol_type) = match &group.kind {
                Kind::Classic(classic) => (CLASSIC, classic.state_name(), &*classic.protocol_type),
                Kind::Consumer(consumer) => (CONSUMER, consumer.state_name(), CONSUMER),
            };
            (listing.types.contains(&kind) && listing.states.contains(&state)).then(|| {
                ListedGroup::default()
                    .with_group_id(GroupId(text(id)))
                    .with_protocol_type(text(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(kind.into())
            })
        });
        listed.collect()
    }

    pub fn describe_classic(
        &self,
        id: &str,
    ) -> Result<describe_groups_response::DescribedGroup, ResponseError> {
        match self.groups.get(id).map(|group| &group.kind) {
            Some(Kind::Classic(classic)) => Ok(classic.describe()),
            _ => Err(ResponseError::GroupIdNotFound),
        }
    }

    pub fn describe_consumer(
        &self,
        id: &str,
    ) -> Result<consumer_group_describe_response::DescribedGroup, ResponseError> {
        super::membership::named(id)?;
        match self.groups.get(id).map(|group| &group.kind) {
            Some(Kind::Consumer(consumer)) => Ok(consumer.describe(&self.env)),
            _ => Err(ResponseError::GroupIdNotFound),
        }
    }

    pub fn delete(&mut self, id: &str) -> Result<(), ResponseError> {
        let (group, env) = self.find(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !group.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        group.offsets.delete_where(id, env, |_, _| true);
        group.erase_kind(env);
        self.groups.remove(id);
        Ok(())
    }
}
