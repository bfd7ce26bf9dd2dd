//! DescribeClientQuotas and AlterClientQuotas, with Kafka's checks and messages.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};

use super::Context;
use super::admin::status;
use crate::controller::{AlterQuotas, QuotaChange, Refusal};
use crate::metadata::{Flow, QuotaEntity, QuotaName};

const USER: &str = "user";
const CLIENT: &str = "client-id";
const IP: &str = "ip";
const NAME_BYTES_MAX: usize = 1024;
/// Kafka has these too.
const LACKED_KEYS: [&str; 3] =
    ["request_percentage", "controller_mutation_rate", "connection_creation_rate"];

fn invalid(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

pub async fn describe(
    context: &Context,
    request: DescribeClientQuotasRequest,
    _version: i16,
) -> DescribeClientQuotasResponse {
    let filter = match filter_of(&request.components) {
        Ok(filter) => filter,
        Err(refusal) => return refuse_describe(refusal),
    };
    let fits = |kind: &str, name: &Option<QuotaName>| match filter.get(kind) {
        None => !request.strict || name.is_none(),
        Some(wanted) => name.is_some() && (wanted.is_none() || wanted == name),
    };
    let (image, mut found) = (context.image(), BTreeMap::<_, Vec<_>>::new());
    for (entity, flow, rate) in image.quotas().iter() {
        if fits(USER, &entity.user) && fits(CLIENT, &entity.client) && fits(IP, &None) {
            let value = described::ValueData::default().with_key(flow.key().into());
            found.entry(entity).or_default().push(value.with_value(rate as f64));
        }
    }
    let entry = |(entity, values): (&QuotaEntity, _)| {
        let part = |(kind, name): (&'static str, &Option<QuotaName>)| {
            let name = match name.as_ref()? {
                QuotaName::Default => None,
                QuotaName::Named(name) => Some(name.clone().into()),
            };
            Some(
                described::EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name),
            )
        };
        let parts = [(CLIENT, &entity.client), (USER, &entity.user)].into_iter().filter_map(part);
        described::EntryData::default().with_entity(parts.collect()).with_values(values)
    };
    DescribeClientQuotasResponse::default()
        .with_entries(Some(found.into_iter().map(entry).collect()))
}

/// By type of entity. `None` matches any name, and the default.
fn filter_of(components: &[ComponentData]) -> Result<BTreeMap<&str, Option<QuotaName>>, Refusal> {
    let mut filter = BTreeMap::new();
    for ComponentData { entity_type, match_type, _match: name, .. } in components {
        let kind = entity_type.as_str();
        if kind.is_empty() {
            return Err(invalid("Invalid empty entity type."));
        } else if filter.contains_key(kind) {
            return Err(invalid(format!(
                "Entity type {kind} cannot appear more than once in the filter."
            )));
        } else if ![USER, CLIENT, IP].contains(&kind) {
            let message = format!("Unsupported entity type {kind}");
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        let wanted = match (match_type, name) {
            (0, Some(name)) => Some(QuotaName::Named(name.to_string())),
            (1, None) => Some(QuotaName::Default),
            (2, None) => None,
            (0, None) => {
                return Err(invalid(
                    "Request specified MATCH_TYPE_EXACT, but set match string to null.",
                ));
            }
            (1 | 2, Some(_)) => {
                let name = if *match_type == 1 { "DEFAULT" } else { "SPECIFIED" };
                return Err(invalid(format!(
                    "Request specified MATCH_TYPE_{name}, but also specified a match string."
                )));
            }
            (other, _) => return Err(invalid(format!("Unknown match type {other}"))),
        };
        filter.insert(kind, wanted);
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        return Err(invalid(
            "Invalid entity filter component combination. IP filter component should not be used \
             with user or clientId filter component.",
        ));
    }
    Ok(filter)
}

pub(super) fn refuse_describe(Refusal { error, message }: Refusal) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(message))
        .with_entries(None)
}

pub async fn alter(
    context: &Context,
    request: AlterClientQuotasRequest,
    _version: i16,
) -> AlterClientQuotasResponse {
    let mut seen = BTreeSet::new();
    let check = |entry: &EntryData| {
        let entity = entity_of(&entry.entity)?;
        if !seen.insert(entity.clone()) {
            return Err(invalid("Ignoring duplicate entity"));
        }
        Ok(QuotaChange { entity, rates: rates_of(&entry.ops)? })
    };
    let checked: Vec<_> = request.entries.iter().map(check).collect();
    let changes: Vec<_> = checked.iter().flatten().cloned().collect();
    let decided = match request.validate_only {
        true => Ok(vec![Ok(()); changes.len()]),
        false => context.cluster.submit(AlterQuotas(changes)).await,
    };
    match decided.map(Vec::into_iter) {
        Ok(mut decided) => {
            let outcome = |it: Result<_, _>| it.and_then(|_| decided.next().unwrap_or(Ok(())));
            reply(&request, checked.into_iter().map(outcome))
        }
        Err(refusal) => refuse_alter(&request, refusal),
    }
}

pub(super) fn refuse_alter(
    request: &AlterClientQuotasRequest,
    refusal: Refusal,
) -> AlterClientQuotasResponse {
    reply(request, std::iter::repeat(Err(refusal)))
}

fn reply(
    request: &AlterClientQuotasRequest,
    outcomes: impl Iterator<Item = Result<(), Refusal>>,
) -> AlterClientQuotasResponse {
    let entry = |(asked, outcome): (&EntryData, _)| {
        let part = |it: &EntityData| {
            let part = altered::EntityData::default().with_entity_type(it.entity_type.clone());
            part.with_entity_name(it.entity_name.clone())
        };
        let (code, message) = status(&outcome);
        let entry = altered::EntryData::default().with_error_code(code).with_error_message(message);
        entry.with_entity(asked.entity.iter().map(part).collect())
    };
    let entries = request.entries.iter().zip(outcomes).map(entry).collect();
    AlterClientQuotasResponse::default().with_entries(entries)
}

fn entity_of(parts: &[EntityData]) -> Result<QuotaEntity, Refusal> {
    let mut entity = QuotaEntity::default();
    for EntityData { entity_type: kind, entity_name, .. } in parts {
        let place = match kind.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            IP => {
                return Err(invalid(
                    "ringroad has no quotas by address; see max.connections.per.ip",
                ));
            }
            _ => return Err(invalid(format!("Unhandled client quota entity type: {kind}"))),
        };
        *place = Some(match entity_name.as_deref() {
            None => QuotaName::Default,
            Some("") => return Err(invalid(format!("Empty {kind} not supported"))),
            Some(name) if name.len() > NAME_BYTES_MAX => {
                return Err(invalid(format!("A name may have {NAME_BYTES_MAX} bytes at most")));
            }
            Some(name) => QuotaName::Named(name.to_owned()),
        });
    }
    if parts.is_empty() { Err(invalid("Invalid empty client quota entity")) } else { Ok(entity) }
}

fn rates_of(operations: &[OpData]) -> Result<Vec<(Flow, Option<u64>)>, Refusal> {
    let mut rates = BTreeMap::new();
    for &OpData { ref key, value, remove, .. } in operations {
        let Some(flow) = Flow::ALL.into_iter().find(|it| it.key() == key.as_str()) else {
            match (remove, LACKED_KEYS.contains(&key.as_str())) {
                (true, _) => continue,
                (_, true) => {
                    return Err(invalid(format!(
                        "ringroad has no {key}, only producer_byte_rate and consumer_byte_rate"
                    )));
                }
                _ => return Err(invalid(format!("Invalid configuration key {key}"))),
            }
        };
        if !remove && value <= 0.0 {
            return Err(invalid(format!("Quota {key} must be greater than 0")));
        } else if !remove && value > i64::MAX as f64 {
            return Err(invalid(format!("Proposed value for {key} is too large for a LONG.")));
        } else if !remove && value.fract() != 0.0 {
            return Err(invalid(format!("{key} cannot be a fractional value.")));
        } else if rates.insert(flow, (!remove).then_some(value as u64)).is_some() {
            return Err(invalid(format!("Duplicate quota key {key}")));
        }
    }
    Ok(rates.into_iter().collect())
}
