//! DescribeLoad, one of ringroad's own: the counters of every replica, by core.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Context;
use crate::io::blocking::{self, Lane};
use crate::wire::own::load::{DescribeLoadRequest, DescribeLoadResponse};

pub async fn handle(context: &Context, _: DescribeLoadRequest, _: i16) -> DescribeLoadResponse {
    let folders = context.config.log_dirs.clone();
    let (disk_total_bytes, disk_free_bytes) =
        blocking::run(Lane::Foreground, move || space(&folders)).await;
    let cores = context.shard.load_of_node().await;
    DescribeLoadResponse {
        error_code: 0,
        node: context.config.node_id,
        disk_total_bytes,
        disk_free_bytes,
        cores,
    }
}

/// The total and the free bytes, without those reserved for root. Folders may share a file system.
fn space(folders: &[PathBuf]) -> (u64, u64) {
    let measure = |folder: &PathBuf| {
        Some((rustix::fs::stat(folder).ok()?.st_dev, rustix::fs::statvfs(folder).ok()?))
    };
    let systems: BTreeMap<_, _> = folders.iter().filter_map(measure).collect();
    systems.values().fold((0, 0), |(total, free), it| {
        let usable = it.f_blocks.saturating_sub(it.f_bfree) + it.f_bavail;
        (total + usable * it.f_frsize, free + it.f_bavail * it.f_frsize)
    })
}
