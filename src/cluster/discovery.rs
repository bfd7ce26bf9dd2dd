//! How a node with empty folders finds its cluster, or founds it.
//!
//! It joins whatever cluster a listed controller is in. A cluster is founded only when every listed
//! controller answers, has none, and lists the same others: a mere majority could be two nodes that
//! have lost their disks while the third is away. The one with the lowest id then chooses the id.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::control::Door;
use crate::config::ListedController;
use crate::peer::{self, Caller, Welcome};
use crate::quorum::Members;
use crate::types::{ClusterId, VoterId};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A sole controller founds a cluster only if no member of one has called it for this long.
const SOLE_FOUNDER_WAIT: Duration = Duration::from_millis(500);

/// Says why a start takes long: soon, and then now and again.
pub(super) struct Reminder(Instant);

impl Reminder {
    pub(super) fn new() -> Self {
        Self(Instant::now() + Duration::from_secs(1))
    }

    pub(super) fn is_due(&mut self) -> bool {
        let is_due = Instant::now() >= self.0;
        if is_due {
            self.0 = Instant::now() + Duration::from_secs(10);
        }
        is_due
    }
}

/// The cluster, and its first voters if this node is to found it. A controller gives its `door`.
pub(super) async fn discover(
    listed: &[ListedController],
    caller: &Caller,
    door: Option<&Door>,
) -> (ClusterId, Members) {
    let (began, mut reminder) = (Instant::now(), Reminder::new());
    loop {
        let greetings = join_all(listed.iter().map(|it| peer::greet(&it.address, caller))).await;
        let answers = listed.iter().zip(greetings).map(|(listed, greeting)| {
            let address = &listed.address;
            let (_, welcome) = greeting.map_err(|error| format!("{address}: {error}"))?;
            match listed.id.filter(|&id| id != welcome.voter.node) {
                Some(id) => Err(format!("{address} is node {}, not {id}", welcome.voter.node)),
                None => Ok((listed, welcome)),
            }
        });
        match conclude(answers.collect(), door, began) {
            Ok(found) => return found,
            Err(why) if reminder.is_due() => tracing::info!("waiting for the controllers: {why}"),
            Err(_) => {}
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn conclude(
    answers: Vec<Result<(&ListedController, Welcome), String>>,
    door: Option<&Door>,
    began: Instant,
) -> Result<(ClusterId, Members), String> {
    let welcomes = || answers.iter().flatten();
    let clusters: BTreeSet<_> = welcomes().filter_map(|(_, welcome)| welcome.cluster).collect();
    match clusters.first() {
        Some(&cluster) if clusters.len() == 1 => return Ok((cluster, Members::new())),
        Some(_) => return Err("they belong to different clusters".to_owned()),
        None => {}
    }
    let silent: Vec<_> = answers.iter().filter_map(|answer| answer.clone().err()).collect();
    if !silent.is_empty() {
        return Err(format!("all must be up to found a cluster. {}", silent.join("; ")));
    }
    let members: Members =
        welcomes().map(|(listed, welcome)| (welcome.voter, listed.address.clone())).collect();
    let founders: BTreeSet<VoterId> = members.keys().copied().collect();
    if let Some((twin, _)) =
        founders.iter().zip(founders.iter().skip(1)).find(|(a, b)| a.node == b.node)
    {
        return Err(format!("two of them have node.id {}", twin.node));
    }
    let waiting = || "they have yet to found the cluster".to_owned();
    let door = door.ok_or_else(waiting)?;
    let own = door.show_founders(founders.clone());
    if let Some((listed, _)) = welcomes().find(|(_, welcome)| welcome.founders != founders) {
        return Err(format!("{} lists other controllers, or cannot reach them", listed.address));
    }
    if founders.first() != Some(&own) {
        return Err(waiting());
    }
    if founders.len() == 1 {
        match door.last_member_call() {
            Some((at, node, cluster)) if at.elapsed() < SOLE_FOUNDER_WAIT => {
                return Err(format!(
                    "node {node} takes this node for a controller of cluster {cluster}, so it \
                     founds no other. List that cluster's other controllers, or restore the \
                     metadata store, or stop that node"
                ));
            }
            _ if began.elapsed() < SOLE_FOUNDER_WAIT => return Err(waiting()),
            _ => {}
        }
    }
    Ok((ClusterId::random(), members))
}
