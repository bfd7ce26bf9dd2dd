//! Setting and lifting quotas.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Command, Draft, Refusal};
use crate::metadata::{Flow, QuotaEntity, Record};

const QUOTAS_MAX: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    /// `None` lifts one.
    pub rates: Vec<(Flow, Option<u64>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterQuotas(pub Vec<QuotaChange>);

impl Command for AlterQuotas {
    /// For each change.
    type Outcome = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        self.0.into_iter().map(|change| apply(draft, change)).collect()
    }
}

fn apply(draft: &mut Draft, QuotaChange { entity, mut rates }: QuotaChange) -> Result<(), Refusal> {
    let quotas = draft.image.quotas();
    rates.retain(|&(flow, rate)| quotas.get(&entity, flow) != rate);
    let added = rates.iter().filter(|(flow, _)| quotas.get(&entity, *flow).is_none()).count();
    if quotas.len() + added > QUOTAS_MAX {
        let message = format!("A cluster holds {QUOTAS_MAX} quotas at most.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    for (flow, bytes_per_second) in rates {
        draft.push(Record::Quota { entity: entity.clone(), flow, bytes_per_second });
    }
    Ok(())
}
