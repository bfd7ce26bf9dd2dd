//! Followers' fetchers. Each core runs one for every leader that its replicas follow, and each
//! carries all those partitions in one fetch session on one connection.
//!
//! Replicas decide what to do with an answer; this only asks, waits and tries again.

mod fetcher;
mod link;
mod session;

use std::rc::{Rc, Weak};

use foldhash::HashMap;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::shard::{Followers, Replica, Shard};
use crate::types::NodeId;
use fetcher::Fetcher;

/// Runs on the shard's core for ever.
pub async fn run(shard: Rc<Shard>, mut followers: Followers) {
    let mut fetchers: HashMap<NodeId, mpsc::UnboundedSender<Weak<Replica>>> = HashMap::default();
    while let Some((leader, replica)) = followers.recv().await {
        let fetcher = fetchers.entry(leader).or_insert_with(|| {
            let (add, added) = mpsc::unbounded_channel();
            spawn_local(Fetcher::new(Rc::clone(&shard), leader, add.clone(), added).run());
            add
        });
        fetcher.send(replica).expect("a fetcher never ends");
    }
}
