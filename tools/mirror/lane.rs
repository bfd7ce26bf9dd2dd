//! Copies the partitions that one source broker and one target broker lead. Each round fetches
//! while it writes what the last round fetched, so a lane holds two fetches at most.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ringroad::client::fetch::{self, Limits};
use ringroad::client::{Address, Bookmark, Connection, Error, Isolation, Settings, Topic, check};
use ringroad::record::Stretch;
use ringroad::types::{LeaderEpoch, Offset};
use tokio::time::sleep;

use super::resume::{self, Edges};
use super::state::{Mirror, Partition, Trouble};
use super::{committed, write};

const FIRST_FETCH_VERSION_WITH_EPOCHS: i16 = 12;
/// Also how long a partition that has just joined may wait for its first fetch.
const FETCH_WAIT: Duration = Duration::from_millis(250);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
const PARTITION_BYTES_MIN: usize = 1 << 20;
const DOUBTS_MAX: u8 = 3;

pub struct Lane {
    mirror: Rc<Mirror>,
    number: u64,
    /// The source's broker, and the target's.
    pub ends: [Address; 2],
    members: RefCell<Vec<Member>>,
    fetch_bytes: Cell<usize>,
}

#[derive(Clone)]
pub struct Member {
    pub partition: Rc<Partition>,
    pub source: Rc<Topic>,
    pub target: Rc<Topic>,
}

/// What has been fetched of one partition, and is yet to be written.
pub struct Parcel {
    pub member: Member,
    pub stretch: Stretch,
    pub source_start: Offset,
}

/// A partition in a fetch.
struct Asked {
    member: Member,
    from: Bookmark,
}

/// The source has no such place as the one that was asked for.
struct Refused {
    asked: Asked,
    /// Where the source's log departs from what was read, if it says so.
    departure: Option<Offset>,
}

/// A connection that is opened when it is needed. It is lost with any call that fails.
pub struct Link<'a> {
    settings: Settings,
    address: &'a Address,
    connection: Option<Connection>,
}

impl Link<'_> {
    pub async fn with<T>(
        &mut self,
        exchange: impl AsyncFnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(self.address, self.settings).await?,
        };
        let outcome = exchange(&mut connection).await?;
        self.connection = Some(connection);
        Ok(outcome)
    }
}

impl Parcel {
    pub fn end(&self) -> Bookmark {
        Bookmark { offset: self.stretch.until, epoch: self.stretch.epoch }
    }
}

impl Lane {
    pub fn new(mirror: Rc<Mirror>, number: u64, ends: [Address; 2]) -> Self {
        Self { mirror, number, ends, members: RefCell::default(), fetch_bytes: Cell::new(0) }
    }

    pub fn take_on(&self, members: Vec<Member>, fetch_bytes: usize) {
        members.iter().for_each(|member| member.partition.lane.set(Some(self.number)));
        self.members.replace(members);
        self.fetch_bytes.set(fetch_bytes);
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        partition.lane.get() == Some(self.number) && !partition.pair.is_stopped.get()
    }

    /// In the order of their topics.
    pub fn members(&self) -> Vec<Member> {
        self.members.borrow().iter().filter(|it| self.holds(&it.partition)).cloned().collect()
    }

    pub async fn run(self: Rc<Self>) {
        let mirror = &*self.mirror;
        let [mut source, mut target] =
            [(&mirror.source, &self.ends[0]), (&mirror.target, &self.ends[1])].map(
                |(side, address)| Link {
                    settings: side.admin().cluster.settings,
                    address,
                    connection: None,
                },
            );
        let mut parcels: Vec<Parcel> = Vec::new();
        for round in (1..).take_while(|_| !mirror.is_stopping.get()) {
            self.make_sure().await;
            parcels.retain(|it| self.is_next(&it.member.partition, it.stretch.from));
            let asked = self.plan_fetch(&parcels);
            if asked.is_empty() {
                sleep(IDLE_PAUSE).await;
                continue;
            }
            let fetching = source.with(async |connection| self.fetch(connection, &asked).await);
            let (reply, ()) = join(fetching, write::write(mirror, &mut target, parcels)).await;
            // Only now may a partition be set aside: its next lane must not overtake the write.
            parcels = match reply {
                Ok(reply) => self.unpack(reply, asked, round).await,
                Err(error) => {
                    self.set_aside(asked.iter().map(|it| &it.member), error.into());
                    Vec::new()
                }
            };
        }
    }

    fn is_ready(&self, partition: &Partition) -> bool {
        self.holds(partition) && partition.progress.get().is_sure
    }

    fn is_next(&self, partition: &Partition, offset: Offset) -> bool {
        self.is_ready(partition) && partition.progress.get().at.offset == offset
    }

    fn set_aside<'a>(&self, members: impl IntoIterator<Item = &'a Member>, trouble: Trouble) {
        for member in members.into_iter().filter(|it| self.holds(&it.partition)) {
            self.mirror.set_aside(&member.partition, trouble.clone());
        }
    }

    async fn make_sure(&self) {
        let mut unsure = self.members();
        unsure.retain(|it| !it.partition.progress.get().is_sure);
        for topic in unsure.chunk_by(|a, b| Rc::ptr_eq(&a.target, &b.target)) {
            let partitions: Vec<_> = topic.iter().map(|it| Rc::clone(&it.partition)).collect();
            if let Err(trouble) = resume::resume(&self.mirror, &topic[0].target, &partitions).await
            {
                self.set_aside(topic, trouble);
            }
        }
    }

    /// The partitions that have waited longest come first, since a reply fills up in order.
    fn plan_fetch(&self, parcels: &[Parcel]) -> Vec<Asked> {
        let ahead: HashMap<_, _> =
            parcels.iter().map(|it| (Rc::as_ptr(&it.member.partition), it.end())).collect();
        let ready = self.members().into_iter().filter(|it| self.is_ready(&it.partition));
        let ask = |member: Member| {
            let from = ahead.get(&Rc::as_ptr(&member.partition)).copied();
            Asked { from: from.unwrap_or(member.partition.progress.get().at), member }
        };
        let mut asked: Vec<_> = ready.map(ask).collect();
        asked.sort_by_key(|it| it.member.partition.progress.get().served);
        asked
    }

    async fn fetch(
        &self,
        connection: &mut Connection,
        asked: &[Asked],
    ) -> Result<FetchResponse, Error> {
        let bytes = self.fetch_bytes.get();
        let all_confirmed = asked.iter().all(|it| it.member.partition.progress.get().is_confirmed);
        let limits = Limits {
            bytes_min: 1,
            bytes_max: bytes as i32,
            partition_bytes_max: (bytes / asked.len()).max(PARTITION_BYTES_MIN) as i32,
            wait: if all_confirmed { FETCH_WAIT } else { Duration::ZERO },
            isolation: Isolation::ReadCommitted,
        };
        let wanted =
            asked.iter().map(|it| (&*it.member.source, it.member.partition.index, it.from.offset));
        let mut request = fetch::request(&limits, wanted);
        if connection.version::<FetchRequest>()? >= FIRST_FETCH_VERSION_WITH_EPOCHS {
            let partitions = request.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions
                .zip(asked)
                .for_each(|(it, asked)| it.last_fetched_epoch = asked.from.epoch.0);
        }
        let ticket = connection.send(&request)?.held_for(limits.wait);
        let reply = connection.receive(&ticket).await?;
        check(reply.error_code, None).map(|()| reply)
    }

    async fn unpack(&self, reply: FetchResponse, asked: Vec<Asked>, round: u64) -> Vec<Parcel> {
        let mut answers = HashMap::new();
        for topic in &reply.responses {
            for data in &topic.partitions {
                answers.insert((topic.topic.as_str(), topic.topic_id, data.partition_index), data);
            }
        }
        let (mut parcels, mut refused) = (Vec::new(), Vec::new());
        for asked in
            asked.into_iter().filter(|it| self.is_next(&it.member.partition, it.from.offset))
        {
            let Member { partition, source, .. } = &asked.member;
            // A reply has names or ids, by its version.
            let keys = [("", source.id.0), (source.name.as_str(), uuid::Uuid::nil())];
            let find = |(name, id)| answers.get(&(name, id, partition.index)).copied();
            let Some(data) = keys.into_iter().find_map(find) else { continue };
            let departure = Some(Offset(data.diverging_epoch.end_offset)).filter(|it| it.0 >= 0);
            if departure.is_some() || data.error_code == ResponseError::OffsetOutOfRange.code() {
                refused.push(Refused { asked, departure });
                continue;
            }
            match parcel(&asked, data, round) {
                Ok(parcel) => parcels.extend(parcel),
                Err(trouble) => self.set_aside([&asked.member], trouble),
            }
        }
        refused.sort_by(|a, b| a.asked.member.source.name.cmp(&b.asked.member.source.name));
        for topic in
            refused.chunk_by(|a, b| a.asked.member.source.name == b.asked.member.source.name)
        {
            parcels.extend(self.look_into(topic).await);
        }
        parcels
    }

    /// Only a leader tells its edges, so a deposed one's refusal leads to no verdict.
    async fn look_into(&self, refused: &[Refused]) -> Vec<Parcel> {
        let members = || refused.iter().map(|it| &it.asked.member);
        let indexes: Vec<_> = members().map(|it| it.partition.index).collect();
        let source = &refused[0].asked.member.source;
        let edges = resume::edges(&self.mirror.source, source, &indexes).await;
        let edges = edges.map_err(|error| self.set_aside(members(), error.into()));
        let mut parcels = Vec::new();
        for (refused, edges) in refused.iter().zip(edges.unwrap_or_default()) {
            match self.judge(refused, edges) {
                Ok(parcel) => parcels.extend(parcel),
                Err(trouble) => self.set_aside([&refused.asked.member], trouble),
            }
        }
        parcels
    }

    fn judge(&self, refused: &Refused, edges: Edges) -> Result<Option<Parcel>, Trouble> {
        let Refused { asked: Asked { member, from }, departure } = refused;
        let (partition, offset) = (&member.partition, from.offset);
        if offset < edges.start {
            self.report_skip(partition, offset, edges.start);
            let stretch = committed::gap(*from, edges.start);
            return Ok(Some(Parcel { member: member.clone(), stretch, source_start: edges.start }));
        }
        // The source may have forgotten the epoch along with its records.
        if offset == edges.start && from.epoch != LeaderEpoch::NONE {
            partition.update(|it| it.at.epoch = LeaderEpoch::NONE);
            return Ok(None);
        }
        partition.update(|it| it.doubts += 1);
        let what = match departure {
            Some(departure) => format!("has lost what it held from offset {departure} on"),
            None if offset > edges.end => format!("now ends at offset {}", edges.end),
            None if partition.progress.get().doubts < DOUBTS_MAX => {
                return Err(Error::from(ResponseError::OffsetNotAvailable).into());
            }
            None => format!("does not know its own leader epoch {}", from.epoch),
        };
        Err(Trouble::Final(format!(
            "the source was truncated: partition {} {what}, and was copied up to {offset}",
            partition.index
        )))
    }

    fn report_skip(&self, partition: &Partition, from: Offset, start: Offset) {
        let (progress, name) = (partition.progress.get(), partition.name());
        partition.update(|it| it.missed_until = start);
        let from = from.max(progress.missed_until);
        if from < start && progress.is_blank {
            tracing::info!("{name} starts at offset {start}");
        } else if from < start {
            self.mirror.is_incomplete.set(true);
            tracing::error!(
                "{name}: the source deleted offsets {from} to {} before they were copied; going on \
                 from {start}",
                start + -1
            );
        }
    }
}

/// `None` if there is nothing to write.
fn parcel(asked: &Asked, data: &PartitionData, round: u64) -> Result<Option<Parcel>, Trouble> {
    let Asked { member, from } = asked;
    let subject = || format!("partition {} of the source", member.partition.index);
    check(data.error_code, None).map_err(|error| Trouble::from(error).about(subject()))?;
    let stretch = committed::stretch(data, *from).map_err(|why| {
        Trouble::Final(format!("{} cannot be read from offset {}: {why}", subject(), from.offset))
    })?;
    let has_moved = stretch.until > stretch.from;
    member.partition.update(|it| {
        (it.source_end, it.doubts) = (Offset(data.high_watermark), 0);
        it.is_held = (0..data.high_watermark).contains(&data.last_stable_offset)
            && data.last_stable_offset <= stretch.until.0;
        it.served = if has_moved { round } else { it.served };
    });
    let is_due = has_moved || !member.partition.progress.get().is_confirmed;
    let source_start = Offset(data.log_start_offset);
    Ok(is_due.then(|| Parcel { member: member.clone(), stretch, source_start }))
}
