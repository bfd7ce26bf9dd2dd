//! DescribeLogDirs: each data folder's space, and the size of the partitions in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Context;
use crate::io::blocking::{self, Lane};
use crate::shard::{Asks, Route, View};

pub async fn handle(
    context: &Context,
    request: DescribeLogDirsRequest,
    _version: i16,
) -> DescribeLogDirsResponse {
    let (view, mut asks) = (context.shard.view(), Asks::default());
    let wanted = select(&view, &request);
    for (route, indexes) in wanted.values() {
        indexes.iter().for_each(|&index| asks.push(route.locate(index), ()));
    }
    let sizes = asks.send(&context.shard, |replica, (), slot| slot.fill(Ok(replica.size_bytes())));
    let mut sizes = sizes.await.into_iter();

    let folders = context.config.log_dirs.clone();
    let describe_all = move || folders.iter().map(|folder| describe_folder(folder)).collect();
    let mut results: Vec<DescribeLogDirsResult> =
        blocking::run(Lane::Foreground, describe_all).await;
    for (name, (route, indexes)) in wanted {
        // A partition that is unknown or offline is left out, as in Kafka.
        for (index, size) in indexes.into_iter().zip(&mut sizes) {
            let Ok(size_bytes) = size else { continue };
            let home = route.homes[index as usize].expect("a replica answered");
            let topics = &mut results[home.folder].topics;
            if topics.last().is_none_or(|topic| topic.name.as_str() != name) {
                topics.push(
                    DescribeLogDirsTopic::default().with_name(TopicName(name.to_owned().into())),
                );
            }
            let partition = DescribeLogDirsPartition::default().with_partition_index(index);
            let topic = topics.last_mut().expect("one was just ensured");
            topic.partitions.push(partition.with_partition_size(size_bytes as i64));
        }
    }
    DescribeLogDirsResponse::default().with_results(results)
}

fn select<'a>(
    view: &'a View,
    request: &DescribeLogDirsRequest,
) -> BTreeMap<&'a str, (&'a Route, BTreeSet<i32>)> {
    let mut wanted = BTreeMap::new();
    let mut add = |route: &'a Route, indexes: &mut dyn Iterator<Item = i32>| {
        let entry = wanted.entry(route.topic.name.as_str()).or_insert((route, BTreeSet::new()));
        entry.1.extend(indexes);
    };
    match &request.topics {
        None => view.routes().for_each(|route| add(route, &mut (0..route.homes.len() as i32))),
        Some(topics) => {
            for topic in topics {
                if let Ok(route) = view.by_name(&topic.topic) {
                    add(route, &mut topic.partitions.iter().copied());
                }
            }
        }
    }
    wanted
}

fn describe_folder(folder: &Path) -> DescribeLogDirsResult {
    let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let result =
        DescribeLogDirsResult::default().with_log_dir(absolute.display().to_string().into());
    match rustix::fs::statvfs(folder) {
        Ok(space) => result
            .with_total_bytes((space.f_blocks * space.f_frsize) as i64)
            .with_usable_bytes((space.f_bavail * space.f_frsize) as i64),
        Err(_) => result.with_error_code(ResponseError::KafkaStorageError.code()),
    }
}
