//! `--describe`: a group's offsets and lag, its members, or its state.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ringroad::client::{Bookmarks, GroupDescription, LogEdge, TopicPartition, by_topic};

use super::table::Width::{Fit, Fixed};
use super::table::{MISSING, Table, or_missing, tame};
use super::{Admin, Offsets, as_exception, say, say_error, say_failure};

impl Admin<'_> {
    pub(super) async fn describe(&self) -> anyhow::Result<()> {
        let shows_offsets = !self.args.members && self.args.state.is_none();
        let groups = self.each_group(async |coordinator| {
            let group = coordinator.describe().await?;
            let committed =
                if shows_offsets { coordinator.committed().await? } else { Bookmarks::new() };
            Ok((group, committed))
        });
        let groups = groups.await?;
        let mut ends = Offsets::new();
        if shows_offsets {
            // After the commits, so that a lag is never negative.
            let found = groups.iter().filter_map(|(_, found)| found.as_ref().ok());
            let partitions =
                found.flat_map(|(group, committed)| assigned(group).chain(committed.keys()));
            ends = self.offsets_at(&partitions.cloned().collect(), LogEdge::End.into()).await?;
        }
        for (id, found) in &groups {
            match found {
                Err(refusal) => say_failure(&as_exception(refusal))?,
                Ok((group, _)) if group.state == "Dead" => {
                    say_error(&format!("Consumer group '{id}' does not exist."))?;
                }
                Ok((group, committed)) => {
                    remark_on(id, group);
                    let table = match () {
                        () if shows_offsets => self.offsets(id, group, committed, &ends),
                        () if self.args.members => self.members(id, group),
                        () => self.state(id, group),
                    };
                    if table.has_rows() || self.args.members {
                        say(&format!("\n{}", table.render()))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn offsets(
        &self,
        id: &str,
        group: &GroupDescription,
        committed: &Bookmarks,
        ends: &Offsets,
    ) -> Table {
        let mut table = Table::new(&[
            ("GROUP", Fit(15)),
            ("TOPIC", Fit(15)),
            ("PARTITION", Fixed(10)),
            ("LEADER-EPOCH", Fixed(15)),
            ("CURRENT-OFFSET", Fixed(15)),
            ("LOG-END-OFFSET", Fixed(15)),
            ("LAG", Fixed(15)),
            ("CONSUMER-ID", Fit(15)),
            ("HOST", Fit(15)),
            ("CLIENT-ID", Fixed(0)),
        ]);
        let mut add = |partition: &TopicPartition, [member, host, client]: [&str; 3]| {
            let (bookmark, end) = (committed.get(partition), ends.get(partition));
            table.add(&[
                &id,
                &partition.topic,
                &partition.index,
                &or_missing(bookmark.map(|it| it.epoch).filter(|epoch| epoch.0 >= 0)),
                &or_missing(bookmark.map(|it| it.offset)),
                &or_missing(end),
                &or_missing(bookmark.zip(end).map(|(bookmark, end)| *end - bookmark.offset)),
                &member,
                &host,
                &client,
            ]);
        };
        let mut members: Vec<_> = group.members.iter().collect();
        members.sort_by_key(|member| Reverse(member.assignment.len()));
        for member in members {
            let owner = [&*member.id, &member.host, &member.client_id];
            member.assignment.iter().for_each(|partition| add(partition, owner));
        }
        let owned: BTreeSet<_> = assigned(group).collect();
        committed.keys().filter(|it| !owned.contains(it)).for_each(|it| add(it, [MISSING; 3]));
        if !self.args.verbose {
            table.drop_columns(&["LEADER-EPOCH"]);
        }
        table
    }

    fn members(&self, id: &str, group: &GroupDescription) -> Table {
        let columns = [
            ("GROUP", Fit(15)),
            ("CONSUMER-ID", Fit(15)),
            ("GROUP-INSTANCE-ID", Fit(17)),
            ("HOST", Fit(15)),
            ("CLIENT-ID", Fit(15)),
            ("#PARTITIONS", Fixed(if self.args.verbose { 15 } else { 15 + 1 })),
            ("CURRENT-EPOCH", Fixed(15)),
            ("CURRENT-ASSIGNMENT", Fit(20)),
            ("TARGET-EPOCH", Fixed(15)),
            ("TARGET-ASSIGNMENT", Fit(20)),
            ("UPGRADED", Fixed(0)),
        ];
        let mut table = Table::new(&columns);
        for member in &group.members {
            table.add(&[
                &id,
                &member.id,
                &member.instance_id.as_deref().unwrap_or_default(),
                &member.host,
                &member.client_id,
                &member.assignment.len(),
                &or_missing(member.epoch),
                &in_brief(&member.assignment),
                &or_missing(group.target_epoch),
                &in_brief(&member.target),
                &or_missing(member.upgraded),
            ]);
        }
        if group.members.iter().all(|member| member.instance_id.is_none()) {
            table.drop_columns(&["GROUP-INSTANCE-ID"]);
        }
        let protocols: BTreeSet<_> = group.members.iter().filter_map(|it| it.upgraded).collect();
        if protocols.len() < 2 {
            table.drop_columns(&["UPGRADED"]);
        }
        if !self.args.verbose {
            table.drop_columns(&columns.map(|(title, _)| title)[6..]);
        }
        table
    }

    fn state(&self, id: &str, group: &GroupDescription) -> Table {
        let mut table = Table::new(&[
            ("GROUP", Fit(15)),
            ("COORDINATOR (ID)", Fit(25)),
            ("ASSIGNMENT-STRATEGY", Fixed(20)),
            ("STATE", Fixed(20)),
            ("GROUP-EPOCH", Fixed(15)),
            ("TARGET-ASSIGNMENT-EPOCH", Fixed(25)),
            ("#MEMBERS", Fixed(0)),
        ]);
        let (node, address) = &group.coordinator;
        table.add(&[
            &id,
            &format!("{}:{}  ({node})", address.host, address.port),
            &or_missing(Some(&group.assignor).filter(|name| !name.is_empty())),
            &group.state,
            &or_missing(group.epoch),
            &or_missing(group.target_epoch),
            &group.members.len(),
        ]);
        if !self.args.verbose {
            table.drop_columns(&["GROUP-EPOCH", "TARGET-ASSIGNMENT-EPOCH"]);
        }
        table
    }
}

fn assigned(group: &GroupDescription) -> impl Iterator<Item = &TopicPartition> {
    group.members.iter().flat_map(|member| &member.assignment)
}

fn remark_on(id: &str, group: &GroupDescription) {
    match &*group.state {
        "Stable" => {}
        "Empty" => eprintln!("\nConsumer group '{}' has no active members.", tame(id)),
        _ => eprintln!("\nWarning: Consumer group '{}' is rebalancing.", tame(id)),
    }
}

/// Such as `orders:0,1;refunds:0`.
fn in_brief(partitions: &[TopicPartition]) -> String {
    let topics = by_topic(partitions).into_iter().map(|(topic, indexes)| {
        format!("{topic}:{}", indexes.iter().map(i32::to_string).collect::<Vec<_>>().join(","))
    });
    or_missing(topics.reduce(|all, topic| all + ";" + &topic))
}
