//! `--reset-offsets`. Every group's new offsets are worked out before any is committed, so a
//! mistake in the request changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use kafka_protocol::ResponseError;
use ringroad::client::{Bookmarks, LogEdge, TopicPartition};
use ringroad::types::{Offset, Timestamp, TopicName};

use super::plan_file::{self, Plan};
use super::table::Width::{Fit, Fixed};
use super::table::{Table, tame};
use super::{Admin, Offsets, answered, as_exception, say, say_error, say_failure, wording};

type Partitions = BTreeSet<TopicPartition>;

/// What the logs of all the partitions concerned look like.
struct Logs {
    starts: Offsets,
    ends: Offsets,
    /// The first offsets from the time asked for, if one was.
    timed: Offsets,
}

impl Admin<'_> {
    pub(super) async fn reset_offsets(&self) -> anyhow::Result<()> {
        let args = self.args;
        let sole_group = args.group.first().filter(|_| args.group.len() == 1).map(String::as_str);
        let file =
            args.from_file.as_ref().map(|path| plan_file::read(path, sole_group)).transpose()?;
        if !args.dry_run && !args.execute {
            eprintln!("WARN: No action will be performed as the --execute option is missing.");
        }
        let (named, unknown_topics) = self.named_partitions().await?;
        if let Some(topic) = unknown_topics.first() {
            tracing::warn!("topic {topic} does not exist");
            return self.complain(&wording(ResponseError::UnknownTopicOrPartition).1, say_failure);
        }

        let groups = self.inactive_groups().await?;
        // It may be a chosen group's name, mistyped.
        for id in file.iter().flat_map(Plan::keys).filter(|id| !groups.contains_key(*id)) {
            tracing::warn!(
                "the file's rows for group {id:?} are left out: it is not among those chosen"
            );
        }
        let mut scopes = BTreeMap::new();
        for (id, committed) in &groups {
            let scope: Partitions = match (committed, &file) {
                (None, _) => Partitions::new(),
                (Some(_), Some(file)) => self.scope_in_file(id, file, &named)?,
                (Some(committed), None) if args.all_topics => committed.keys().cloned().collect(),
                (Some(_), None) => named.clone(),
            };
            scopes.insert(id, scope);
        }
        let all: Partitions = scopes.values().flatten().cloned().collect();
        let logs = self.logs(&all).await?;
        if let Some(problem) = self.unusable(&all, &logs).await? {
            return self.complain(&problem, say_failure);
        }

        let mut plan = Plan::new();
        for (id, scope) in scopes {
            let mut offsets = Offsets::new();
            for partition in scope {
                let current =
                    groups[id].as_ref().and_then(|it| it.get(&partition)).map(|it| it.offset);
                let listed = file.as_ref().map(|file| file[id][&partition]);
                offsets.insert(
                    partition.clone(),
                    self.new_offset(&partition, current, listed, &logs)?,
                );
            }
            plan.insert(id.clone(), offsets);
        }
        // Whatever happens, the output lists just what was committed.
        let mut done = Plan::new();
        let outcome = self.carry_out(plan, &mut done).await;
        say(&if args.export { plan_file::write(&done, sole_group) } else { render(&done) })?;
        outcome
    }

    /// The partitions that `--topic` names, and the whole topics that it names in vain.
    pub(super) async fn named_partitions(
        &self,
    ) -> anyhow::Result<(Partitions, BTreeSet<TopicName>)> {
        let topics = self.topics(self.args.topic.iter().map(|scope| &scope.topic)).await?;
        let (mut partitions, mut unknown) = (Partitions::new(), BTreeSet::new());
        for scope in &self.args.topic {
            let whole =
                topics.get(&scope.topic).map(|topic| (0..topic.partition_count()).collect());
            match scope.partitions.clone().or(whole) {
                Some(indexes) => {
                    partitions.extend(
                        indexes.into_iter().map(|it| TopicPartition::new(&scope.topic, it)),
                    );
                }
                None => drop(unknown.insert(scope.topic.clone())),
            }
        }
        Ok((partitions, unknown))
    }

    /// Each group's committed offsets, or `None`, with a complaint, if it cannot be reset.
    async fn inactive_groups(&self) -> anyhow::Result<BTreeMap<String, Option<Bookmarks>>> {
        let groups = self.each_group(async |coordinator| match coordinator.describe().await {
            Ok(group) if !matches!(&*group.state, "Empty" | "Dead") => Ok(Err(group.state)),
            Err(error) if error.code() != Some(ResponseError::GroupIdNotFound) => Err(error),
            _ => coordinator.committed().await.map(Ok),
        });
        let mut inactive = BTreeMap::new();
        for (id, outcome) in groups.await? {
            match &outcome {
                Ok(Ok(_)) => {}
                Ok(Err(state)) => {
                    let message = format!(
                        "Assignments can only be reset if the group '{id}' is inactive, but the \
                         current state is {state}."
                    );
                    self.complain(&message, say_error)?;
                }
                Err(refusal) => self.complain(&as_exception(refusal), say_failure)?,
            }
            inactive.insert(id, outcome.ok().and_then(Result::ok));
        }
        Ok(inactive)
    }

    /// Kafka's script would reset all that the file lists, whatever `--topic` says.
    fn scope_in_file(
        &self,
        id: &str,
        file: &Plan,
        named: &Partitions,
    ) -> anyhow::Result<Partitions> {
        let Some(listed) = file.get(id) else {
            self.complain(&format!("No reset plan for group {id} found."), say_error)?;
            return Ok(Partitions::new());
        };
        for partition in listed.keys() {
            let is_meant = named.is_empty() || named.contains(partition);
            ensure!(
                is_meant,
                "the file lists {partition}, which --topic leaves out: drop one of them"
            );
        }
        Ok(listed.keys().cloned().collect())
    }

    async fn logs(&self, partitions: &Partitions) -> anyhow::Result<Logs> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        let ago =
            self.args.by_duration.map(|age| Timestamp(now.saturating_sub(age).as_millis() as i64));
        let starts = self.offsets_at(partitions, LogEdge::Start.into()).await?;
        // Before the search by time, so that a record that arrives in between is not skipped.
        let ends = self.offsets_at(partitions, LogEdge::End.into()).await?;
        let timed = match self.args.to_datetime.or(ago) {
            Some(time) => self.offsets_at(partitions, time).await?,
            None => ends.clone(),
        };
        Ok(Logs { starts, ends, timed })
    }

    /// Names the partitions whose logs could not be looked at.
    async fn unusable(
        &self,
        partitions: &Partitions,
        logs: &Logs,
    ) -> anyhow::Result<Option<String>> {
        let is_known =
            |it| [&logs.starts, &logs.ends, &logs.timed].iter().all(|all| all.contains_key(it));
        let lost: Vec<_> = partitions.iter().filter(|it| !is_known(it)).collect();
        if lost.is_empty() {
            return Ok(None);
        }
        let topics = self.topics(lost.iter().map(|it| &it.topic)).await?;
        let (leaderless, missing): (Vec<&TopicPartition>, Vec<_>) =
            lost.into_iter().partition(|it| {
                topics.get(&it.topic).is_some_and(|topic| it.index < topic.partition_count())
            });
        let (list, problem) = match missing.is_empty() {
            true => (leaderless, "have no leader"),
            false => (missing, "do not exist"),
        };
        let list: Vec<_> = list.iter().map(ToString::to_string).collect();
        Ok(Some(format!("The partitions \"{}\" {problem}", list.join(","))))
    }

    fn new_offset(
        &self,
        partition: &TopicPartition,
        current: Option<Offset>,
        listed: Option<Offset>,
        logs: &Logs,
    ) -> anyhow::Result<Offset> {
        let (args, start, end) = (self.args, logs.starts[partition], logs.ends[partition]);
        let shift = |by| {
            let shifted = current.map(|current| current + by);
            shifted.with_context(|| format!("cannot shift {partition}: it has no committed offset"))
        };
        let stated =
            listed.or(args.to_offset.map(Offset)).or(args.shift_by.map(shift).transpose()?);
        Ok(match stated {
            Some(offset) => {
                let within = offset.max(start).min(end);
                if within != offset {
                    tracing::warn!(
                        "offset {offset} is outside the log of {partition}; using {within}"
                    );
                }
                within
            }
            None if args.to_earliest => start,
            None if args.to_latest => end,
            None if args.to_current => current.unwrap_or(end),
            None if logs.timed[partition] == Offset::NONE => {
                let TopicPartition { topic, index } = partition;
                let warning = format!(
                    "\nWarn: Partition {index} from topic {topic} is empty. Falling back to latest \
                     known offset.\n"
                );
                if args.export {
                    eprint!("{warning}")
                } else {
                    say(&warning)?
                }
                end
            }
            None => logs.timed[partition],
        })
    }

    async fn carry_out(&self, plan: Plan, done: &mut Plan) -> anyhow::Result<()> {
        for (id, offsets) in plan {
            if self.args.execute {
                let bookmarks =
                    offsets.iter().map(|(it, &offset)| (it.clone(), offset.into())).collect();
                let outcome = answered(self.coordinator(&id).overwrite(&bookmarks).await);
                if let Err(refusal) =
                    outcome.with_context(|| format!("cannot reset group {id:?}"))?
                {
                    self.complain(&as_exception(&refusal), say_failure)?;
                    continue;
                }
            }
            done.insert(id, offsets);
        }
        Ok(())
    }

    /// With `--export` standard output is a file to be read back, and complaints stay out of it.
    fn complain(&self, message: &str, say: fn(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        if !self.args.export {
            return say(message);
        }
        eprintln!("Error: {}", tame(message));
        Ok(())
    }
}

fn render(plan: &Plan) -> String {
    let width = plan.keys().map(|id| id.chars().count()).fold(15, usize::max);
    let mut table = Table::new(&[
        ("GROUP", Fit(width)),
        ("TOPIC", Fit(15)),
        ("PARTITION", Fixed(10)),
        ("NEW-OFFSET", Fixed(0)),
    ]);
    for (id, offsets) in plan {
        for (partition, offset) in offsets {
            table.add(&[id, &partition.topic, &partition.index, offset]);
        }
    }
    format!("\n{}", if plan.is_empty() { String::new() } else { table.render() })
}
