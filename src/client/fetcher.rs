//! Reads a fixed set of partitions from their leaders, with one fetch in flight to each.
//!
//! It never gives up on a failure that may pass. A partition in trouble sits out until the next
//! look at the metadata, while the others go on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep_until};

use super::fetch::{self, Delivery, Limits};
use super::{
    Address, Backoff, Bookmarks, Cluster, Connection, Error, IfMissing, LogEdge, Ticket,
    TopicPartition, Topics, by_topic, check,
};
use crate::types::{Offset, Timestamp, TopicName};

/// Where to start in a partition that has no bookmark, or one outside its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    Latest,
    Ago(Duration),
    Fail,
}

#[derive(Clone, Copy, Debug)]
pub struct FetcherSettings {
    pub limits: Limits,
    pub reset: Reset,
    pub missing: IfMissing,
}

#[derive(Debug)]
struct Link {
    connection: Connection,
    /// The fetch in flight, and where it starts in each partition.
    pending: Option<(Ticket<FetchRequest>, Bookmarks)>,
}

#[derive(Debug)]
pub struct Fetcher<'a> {
    cluster: &'a Cluster,
    settings: FetcherSettings,
    partitions: Vec<TopicPartition>,
    bookmarks: &'a RefCell<Bookmarks>,
    topics: Topics,
    /// The leader of each partition that has a bookmark and is not in trouble.
    routes: BTreeMap<TopicPartition, Address>,
    links: Vec<Link>,
    /// When to look at the metadata. `None` while every partition has its route.
    look_at: Option<Instant>,
    backoff: Backoff,
    fetches: usize,
}

impl<'a> Fetcher<'a> {
    /// The owner moves `bookmarks` on as it reads. The fetcher only supplies those that are missing
    /// or out of range.
    pub fn new(
        cluster: &'a Cluster,
        settings: FetcherSettings,
        partitions: Vec<TopicPartition>,
        bookmarks: &'a RefCell<Bookmarks>,
    ) -> Self {
        let (topics, routes, links) = Default::default();
        let look_at = (!partitions.is_empty()).then(Instant::now);
        let (backoff, fetches) = (Backoff::new(Duration::MAX), 0);
        Self {
            cluster,
            settings,
            partitions,
            bookmarks,
            topics,
            routes,
            links,
            look_at,
            backoff,
            fetches,
        }
    }

    /// Waits until a leader sends records.
    pub async fn next(&mut self) -> Result<Vec<Delivery>, Error> {
        loop {
            if self.look_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.find_routes().await?;
            }
            self.send()?;
            let Some((place, reply)) = self.first_reply().await else { continue };
            let (_, asked) = self.links[place].pending.take().expect("its reply has just come");
            match reply.and_then(|reply| check(reply.error_code, None).map(|()| reply)) {
                Ok(reply) => match self.deliveries(reply, &asked)? {
                    none if none.is_empty() => {}
                    deliveries => return Ok(deliveries),
                },
                Err(error) => {
                    let lost = self.links.swap_remove(place).connection;
                    self.routes.retain(|_, leader| leader != lost.address());
                    self.look_later(error)?;
                }
            }
        }
    }

    /// Hands `error` back unless it may pass.
    fn look_later(&mut self, error: Error) -> Result<(), Error> {
        let pause = self.backoff.judge_aloud(error)?;
        self.look_at.get_or_insert(Instant::now() + pause);
        Ok(())
    }

    async fn find_routes(&mut self) -> Result<(), Error> {
        let names = by_topic(&self.partitions).into_keys();
        match self.cluster.topics(names, self.settings.missing).await {
            Ok(topics) => self.topics = topics,
            Err(error) => return self.look_later(error),
        }
        self.routes.clear();
        let mut led: Vec<(Address, Vec<TopicPartition>)> = Vec::new();
        for partition in self.partitions.clone() {
            let topic = self.topics.get(&partition.topic);
            let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition.into());
            match topic.and_then(|topic| topic.leader(partition.index).cloned()) {
                Err(error) => self.look_later(error)?,
                Ok(leader) => match led.iter_mut().find(|(known, _)| *known == leader) {
                    Some((_, partitions)) => partitions.push(partition),
                    None => led.push((leader, vec![partition])),
                },
            }
        }
        for (leader, partitions) in led {
            match self.prepare(&leader, &partitions).await {
                Ok(()) => self.routes.extend(partitions.into_iter().map(|it| (it, leader.clone()))),
                Err(error) => self.look_later(error)?,
            }
        }
        Ok(())
    }

    /// Connects to a leader, and sees that all its partitions have bookmarks.
    async fn prepare(&mut self, leader: &Address, led: &[TopicPartition]) -> Result<(), Error> {
        if !self.links.iter().any(|link| link.connection.address() == leader) {
            let connection = Connection::open(leader, self.cluster.settings).await?;
            self.links.push(Link { connection, pending: None });
        }
        let unmarked = by_topic(led.iter().filter(|it| !self.bookmarks.borrow().contains_key(it)));
        for (topic, indexes) in unmarked {
            for (&index, offset) in indexes.iter().zip(self.starts(topic, &indexes).await?) {
                self.bookmarks
                    .borrow_mut()
                    .insert(TopicPartition::new(topic, index), offset.into());
            }
        }
        Ok(())
    }

    async fn starts(&self, name: &TopicName, indexes: &[i32]) -> Result<Vec<Offset>, Error> {
        let (topic, isolation) = (&self.topics[name], self.settings.limits.isolation);
        let at = async |time| self.cluster.offsets_at(topic, indexes, time, isolation).await;
        match self.settings.reset {
            Reset::Earliest => at(LogEdge::Start.into()).await,
            Reset::Latest => at(LogEdge::End.into()).await,
            Reset::Fail => Err(Error::NoOffset(TopicPartition::new(name, indexes[0]))),
            Reset::Ago(age) => {
                let then = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
                // The ends first, so that a record that arrives in between is not missed.
                let ends = at(LogEdge::End.into()).await?.into_iter();
                let both = ends.zip(at(Timestamp(then.as_millis() as i64)).await?);
                Ok(both
                    .map(|(end, found)| if found == Offset::NONE { end } else { found })
                    .collect())
            }
        }
    }

    fn send(&mut self) -> Result<(), Error> {
        let bookmarks = self.bookmarks.borrow();
        for link in self.links.iter_mut().filter(|link| link.pending.is_none()) {
            let led = self.routes.iter().filter(|(_, leader)| *leader == link.connection.address());
            let asked: Bookmarks =
                led.filter_map(|(it, _)| Some((it.clone(), *bookmarks.get(it)?))).collect();
            if asked.is_empty() {
                continue;
            }
            self.fetches += 1;
            let rotated = asked.iter().cycle().skip(self.fetches % asked.len()).take(asked.len());
            let wanted = rotated.map(|(it, from)| (&self.topics[&it.topic], it.index, from.offset));
            let ticket = link.connection.send(&fetch::request(&self.settings.limits, wanted))?;
            link.pending = Some((ticket.held_for(self.settings.limits.wait), asked));
        }
        Ok(())
    }

    /// A reply, and its link's place. `None` if it is time to look at the metadata.
    async fn first_reply(&mut self) -> Option<(usize, Result<FetchResponse, Error>)> {
        // So that a leader that always has a reply ready cannot starve the others.
        let turn = self.links.len().min(1);
        self.links.rotate_left(turn);
        let waiting = self.links.iter_mut().enumerate().filter_map(|(place, link)| {
            let (connection, (ticket, _)) = (&mut link.connection, link.pending.as_ref()?);
            Some(async move { (place, connection.receive(ticket).await) })
        });
        let mut waiting: FuturesUnordered<_> = waiting.collect();
        let look_at = self.look_at;
        let due = async {
            match look_at {
                Some(at) => sleep_until(at).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Some(reply) = waiting.next() => Some(reply),
            () = due => None,
        }
    }

    fn deliveries(
        &mut self,
        reply: FetchResponse,
        asked: &Bookmarks,
    ) -> Result<Vec<Delivery>, Error> {
        let mut deliveries = Vec::new();
        for answer in reply.responses {
            // A reply has names or ids, by its version.
            let known = self.topics.iter().find(|(_, topic)| match answer.topic.is_empty() {
                true => topic.id.0 == answer.topic_id,
                false => topic.name == answer.topic,
            });
            let Some(topic) = known.map(|(name, _)| name.clone()) else { continue };
            for data in answer.partitions {
                let partition = TopicPartition::new(&topic, data.partition_index);
                // Meanwhile a new leader may have sent the same records.
                let now = self.bookmarks.borrow().get(&partition).copied();
                let Some(bookmark) = now.filter(|now| asked.get(&partition) == Some(now)) else {
                    continue;
                };
                let Err(error) = check(data.error_code, None) else {
                    if data.records.as_ref().is_some_and(|records| !records.is_empty()) {
                        deliveries.push(Delivery { partition, bookmark, data });
                    }
                    continue;
                };
                self.routes.remove(&partition);
                if error.code() == Some(ResponseError::OffsetOutOfRange) {
                    tracing::warn!("offset {} is outside the log of {partition}", bookmark.offset);
                    self.bookmarks.borrow_mut().remove(&partition);
                    self.look_at = Some(Instant::now());
                } else if error.is_retriable() {
                    self.look_later(error)?;
                } else {
                    let (offset, reason) = (bookmark.offset, error.to_string());
                    return Err(Error::Unreadable { partition, offset, reason });
                }
            }
        }
        if self.look_at.is_none() {
            self.backoff = Backoff::new(Duration::MAX);
        }
        Ok(deliveries)
    }
}
