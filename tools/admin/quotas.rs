//! Quotas of users and clients.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_response as described;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use ringroad::client::{Error, check};

use super::{Admin, verdict};

/// A name for each of its types, such as `user`. `None` is the default.
pub type QuotaEntity = BTreeMap<String, Option<String>>;
pub type Quotas = BTreeMap<QuotaEntity, BTreeMap<String, f64>>;

impl Admin {
    pub async fn quotas(&self) -> Result<Quotas, Error> {
        let request = DescribeClientQuotasRequest::default();
        let reply = self.retry(async || self.ask_any(&request).await).await?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let own = |entry: described::EntryData| {
            let parts = entry.entity.into_iter();
            let parts = parts
                .map(|it| (it.entity_type.to_string(), it.entity_name.map(|it| it.to_string())));
            (
                parts.collect(),
                entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect(),
            )
        };
        Ok(reply.entries.into_iter().flatten().map(own).collect())
    }

    /// A value of `None` lifts that quota.
    pub async fn alter_quotas(
        &self,
        entity: &QuotaEntity,
        values: &[(&str, Option<f64>)],
    ) -> Result<(), Error> {
        let parts = entity.iter().map(|(kind, name)| {
            let part = EntityData::default().with_entity_type(kind.clone().into());
            part.with_entity_name(name.clone().map(Into::into))
        });
        let operations = values.iter().map(|&(key, value)| {
            let operation = OpData::default().with_key(key.to_owned().into());
            operation.with_value(value.unwrap_or_default()).with_remove(value.is_none())
        });
        let entry =
            EntryData::default().with_entity(parts.collect()).with_ops(operations.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        self.retry(async || {
            let reply = self.ask_any(&request).await?;
            let result = reply.entries.first().ok_or(Error::Omitted("the entity"))?;
            verdict(result.error_code, &result.error_message)
        })
        .await?
    }
}
