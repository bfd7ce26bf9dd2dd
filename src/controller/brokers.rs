//! What brokers ask for themselves: a registration, and producer ids.

use std::ops::Range;

use super::{Command, Draft};
use crate::metadata::{Broker, BrokerState, Endpoint, Record};
use crate::types::{BrokerEpoch, Incarnation, NodeId, ProducerId};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// Sent once each time that a broker starts.
pub struct RegisterBroker {
    pub id: NodeId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

impl Command for RegisterBroker {
    type Outcome = ();

    fn decide(self, draft: &mut Draft) {
        let Self { id, rack, endpoints } = self;
        if draft.image.broker(id).is_some() {
            // After a power loss it may write other records at offsets that consumers have read.
            // A new leader epoch is how they find out.
            draft.push(Record::LeadershipRenewed { broker: id });
        }
        let epoch = BrokerEpoch(draft.image.version() as i64 + 1);
        let (state, incarnation) = (BrokerState::Active, Incarnation::random());
        draft.push(Record::Broker(Broker { id, epoch, state, incarnation, rack, endpoints }));
    }
}

/// Takes a block of producer ids that nobody has had, and nobody else will.
pub struct AllocateProducerIds;

impl Command for AllocateProducerIds {
    type Outcome = Range<i64>;

    fn decide(self, draft: &mut Draft) -> Range<i64> {
        let first = draft.image.next_producer_id();
        let next = first.0 + PRODUCER_IDS_PER_BLOCK;
        draft.push(Record::ProducerIds { next: ProducerId(next) });
        first.0..next
    }
}
