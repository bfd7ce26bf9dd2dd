//! `--delete` and `--delete-offsets`.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use ringroad::client::TopicPartition;

use super::table::Width::{Fit, Fixed};
use super::table::{Table, or_missing, tame};
use super::{Admin, answered, as_exception, say, say_error, wording};

impl Admin<'_> {
    pub(super) async fn delete(&self) -> anyhow::Result<()> {
        let (mut deleted, mut refusals) = (Vec::new(), String::new());
        for (id, outcome) in self.each_group(async |group| group.delete_group().await).await? {
            let id = format!("'{}'", tame(&id));
            match outcome.map_err(|refusal| as_exception(&refusal)) {
                Ok(()) => deleted.push(id),
                Err(why) => {
                    refusals += &format!("* Group {id} could not be deleted due to: {why}\n")
                }
            }
        }
        let list = deleted.join(", ");
        if refusals.is_empty() {
            return say(&format!(
                "Deletion of requested consumer groups ({list}) was successful.\n"
            ));
        }
        say_error("Deletion of some consumer groups failed:")?;
        if !deleted.is_empty() {
            refusals += &format!("\nThese consumer groups were deleted successfully: {list}\n");
        }
        say(&refusals)
    }

    pub(super) async fn delete_offsets(&self) -> anyhow::Result<()> {
        let group = &self.args.group[0];
        let (partitions, unknown_topics) = self.named_partitions().await?;
        let partitions: Vec<TopicPartition> = partitions.into_iter().collect();
        let outcome = answered(self.coordinator(group).delete_offsets(&partitions).await)?;

        let unknown = as_exception(&ResponseError::UnknownTopicOrPartition.into());
        let mut errors = BTreeMap::new();
        errors.extend(unknown_topics.iter().map(|topic| ((topic, None), Some(unknown.clone()))));
        for partition in &partitions {
            let error = match outcome.as_ref().map(|verdicts| verdicts.get(partition)) {
                Ok(Some(Ok(()))) => None,
                Ok(Some(Err(refusal))) | Err(refusal) => Some(as_exception(refusal)),
                Ok(None) => Some("the broker's reply leaves it out".to_owned()),
            };
            errors.insert((&partition.topic, Some(partition.index)), error);
        }
        let is_partial =
            errors.iter().any(|((_, index), error)| index.is_some() && error.is_some());
        match outcome.as_ref().err().and_then(|refusal| refusal.code()) {
            Some(code) => say_error(&wording(code).1)?,
            None if is_partial => {
                say_error("Encountered some partition-level error, see the follow-up details.")?;
            }
            None => say(&format!(
                "Request succeeded for deleting offsets from group {}.\n",
                tame(group)
            ))?,
        }
        let mut table =
            Table::new(&[("TOPIC", Fit(15)), ("PARTITION", Fixed(10)), ("STATUS", Fixed(15))]);
        for ((topic, index), error) in errors {
            let status = error.map_or("Successful".to_owned(), |error| format!("Error: {error}"));
            table.add(&[topic, &or_missing(index), &status]);
        }
        say(&format!("\n{}", table.render()))
    }
}
