use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use openraft::StorageError;
use openraft::storage::RaftLogStorage;
use openraft::testing::log::{StoreBuilder, Suite};
use redb::{BackendError, ReadableTable, StorageBackend};
use tempfile::{TempDir, tempdir};
use uuid::Uuid;

use super::file::StoreFile;
use super::state_machine::StateMachine;
use super::store::{LOG, STATE, Store};
use super::stored::Identity;
use super::voter::{ENTRIES_PER_SNAPSHOT, Types};
use super::*;
use crate::metadata::Record;
use crate::types::{ClusterId, FolderId, NodeId, ProducerId};

const CLUSTER: ClusterId = ClusterId(Uuid::from_u128(7));
const ME: (NodeId, ClusterId) = (NodeId(1), CLUSTER);
const TIMEOUT: Duration = Duration::from_secs(120);

/// For `openraft`'s suite.
impl From<u64> for VoterId {
    fn from(node: u64) -> Self {
        Self { node: NodeId(node as i32), store: FolderId(Uuid::nil()) }
    }
}

async fn try_start(
    (node, cluster): (NodeId, ClusterId),
    dir: &TempDir,
) -> Result<Quorum, QuorumError> {
    let mut seat = Seat::open(node, dir.path().to_owned()).await?;
    seat.enrol(cluster, [(seat.voter(), Address::default())].into()).await?;
    Quorum::start(seat, Company::Alone).await
}

async fn start(dir: &TempDir) -> Quorum {
    try_start(ME, dir).await.unwrap()
}

async fn start_error(identity: (NodeId, ClusterId), dir: &TempDir) -> StoreError {
    match try_start(identity, dir).await.err().unwrap() {
        QuorumError::Store { cause, .. } => cause,
        other => panic!("{other}"),
    }
}

fn change(base_version: u64, mark: i64) -> Change {
    Change { base_version, records: vec![Record::ProducerIds { next: ProducerId(mark) }] }
}

/// The published version, and the mark that the last change left.
fn state(quorum: &Quorum) -> (u64, i64) {
    let image = Arc::clone(&quorum.images().borrow());
    (image.version(), image.next_producer_id().0)
}

async fn mark(quorum: &Quorum, mark: i64) -> Result<(), QuorumError> {
    quorum.propose(change(state(quorum).0, mark), TIMEOUT).await
}

fn new_store(dir: &Path) -> Store {
    let founders = vec![(1.into(), Address::default())];
    let identity = Identity { voter: 1.into(), cluster: Some(CLUSTER), founders };
    file::create(dir, |file| Store::format(file, &identity)).unwrap();
    Store::open(StoreFile::open(dir).unwrap()).unwrap().0
}

fn files(dir: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// Writes fail once this many more have succeeded.
    FullAfter(usize),
    /// Only writes above one page fail, which here are snapshots.
    NoRoomForLargeWrites,
}

#[derive(Debug)]
struct FaultyFile(StoreFile, Arc<Mutex<Fault>>);

impl StorageBackend for FaultyFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let full = Err(io::Error::from(rustix::io::Errno::NOSPC).into());
        match &mut *self.1.lock().unwrap() {
            Fault::FullAfter(0) => return full,
            Fault::FullAfter(writes) => *writes -= 1,
            Fault::NoRoomForLargeWrites if data.len() > 64 << 10 => return full,
            _ => {}
        }
        self.0.write(offset, data)
    }
}

async fn start_faulty(dir: &TempDir) -> (Quorum, Arc<Mutex<Fault>>) {
    new_store(dir.path()).close().await;
    let fault = Arc::new(Mutex::new(Fault::None));
    let (path, shared) = (dir.path().to_owned(), Arc::clone(&fault));
    let open = move || Store::open(FaultyFile(StoreFile::open(&path)?, Arc::clone(&shared)));
    let seat = Seat::open_with(dir.path().to_owned(), Arc::new(open)).await.unwrap();
    (Quorum::start(seat, Company::Alone).await.unwrap(), fault)
}

struct Stores;

impl StoreBuilder<Types, Store, StateMachine, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
        let dir = tempdir().unwrap();
        let store = new_store(dir.path());
        Ok((dir, store.clone(), StateMachine::load(store, Arc::default()).await.unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Stores).await.unwrap();
}

#[tokio::test]
async fn changes_survive_a_restart_and_a_crash() {
    let (dir, crashed) = (tempdir().unwrap(), tempdir().unwrap());
    assert!(!exists(dir.path()).unwrap() && !exists(&dir.path().join("absent")).unwrap());
    let quorum = start(&dir).await;
    assert!(exists(dir.path()).unwrap());
    mark(&quorum, 10).await.unwrap();
    mark(&quorum, 20).await.unwrap();
    assert_eq!(state(&quorum), (2, 20));
    fs::copy(dir.path().join("quorum-v1.redb"), crashed.path().join("quorum-v1.redb")).unwrap();
    quorum.shutdown().await;
    assert_eq!(state(&start(&dir).await), (2, 20));
    assert_eq!(state(&start(&crashed).await), (2, 20));
}

#[tokio::test]
async fn a_change_decided_on_an_old_image_never_applies() {
    let dir = tempdir().unwrap();
    let quorum = start(&dir).await;
    mark(&quorum, 10).await.unwrap();
    let late = quorum.propose(change(0, 99), TIMEOUT).await;
    assert!(matches!(late, Err(QuorumError::Superseded)), "{late:?}");
    quorum.shutdown().await;
    assert_eq!(state(&start(&dir).await), (1, 10));
}

#[tokio::test]
async fn a_proposal_gives_up_at_its_deadline_while_the_disk_hangs() {
    let dir = tempdir().unwrap();
    let (quorum, fault) = start_faulty(&dir).await;
    let (hung, is_hung) = std::sync::mpsc::channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let _disk = fault.lock().unwrap();
        hung.send(()).unwrap();
        released.recv().unwrap_err();
    });
    is_hung.recv().unwrap();
    let result = quorum.propose(change(0, 10), Duration::from_millis(1)).await;
    assert!(matches!(result, Err(QuorumError::TimedOut(_))), "{result:?}");
    assert_eq!(state(&quorum), (0, 0));
    drop(release);
    quorum.images().wait_for(|image| image.version() == 1).await.unwrap();
}

#[tokio::test]
async fn snapshots_replace_the_log() {
    let dir = tempdir().unwrap();
    let quorum = start(&dir).await;
    let count = 3 * ENTRIES_PER_SNAPSHOT;
    for number in 1..=count {
        mark(&quorum, number as i64).await.unwrap();
    }
    quorum.shutdown().await;
    let (mut store, _) = Store::open(StoreFile::open(dir.path()).unwrap()).unwrap();
    let purged = store.get_log_state().await.unwrap().last_purged_log_id.unwrap().index;
    let first = store.read(|read| Ok(read.open_table(LOG)?.first()?.unwrap().0.value())).await;
    assert!(purged >= ENTRIES_PER_SNAPSHOT);
    assert_eq!(first.unwrap(), purged + 1);
    store.close().await;
    assert_eq!(state(&start(&dir).await), (count, count as i64));
}

#[tokio::test]
async fn a_disk_that_fills_at_any_write_fails_proposals_until_there_is_room() {
    for writes in 0.. {
        let dir = tempdir().unwrap();
        let (quorum, fault) = start_faulty(&dir).await;
        mark(&quorum, 10).await.unwrap();
        *fault.lock().unwrap() = Fault::FullAfter(writes);
        let Err(first) = mark(&quorum, 20).await else {
            assert!(writes > 0);
            return;
        };
        let second = mark(&quorum, 30).await.unwrap_err();
        for error in [first, second] {
            assert!(error.to_string().contains("No space left on device"), "{writes}: {error}");
        }
        assert_eq!(state(&quorum), (1, 10));

        *fault.lock().unwrap() = Fault::None;
        mark(&quorum, 40).await.unwrap();
        assert_eq!(state(&quorum), (2, 40));
        quorum.shutdown().await;
        assert_eq!(state(&start(&dir).await), (2, 40));
    }
}

#[tokio::test]
async fn a_disk_that_fills_at_any_write_of_a_recovery_loses_nothing() {
    let dir = tempdir().unwrap();
    let (quorum, fault) = start_faulty(&dir).await;
    mark(&quorum, 10).await.unwrap();
    for writes in 0.. {
        *fault.lock().unwrap() = Fault::FullAfter(writes);
        let Err(error) = mark(&quorum, 20).await else { break };
        assert!(error.to_string().contains("No space left on device"), "{writes}: {error}");
        assert_eq!(state(&quorum), (1, 10));
    }
    assert_eq!(state(&quorum), (2, 20));
}

#[tokio::test]
async fn small_changes_still_commit_when_a_snapshot_does_not_fit() {
    let dir = tempdir().unwrap();
    let (quorum, fault) = start_faulty(&dir).await;
    for node in 0..100 {
        let settings = BTreeMap::from([("key".to_owned(), "x".repeat(2000))]);
        let records = vec![Record::BrokerSettings { broker: NodeId(node), settings }];
        quorum.propose(Change { base_version: node as u64, records }, TIMEOUT).await.unwrap();
    }
    *fault.lock().unwrap() = Fault::NoRoomForLargeWrites;
    let mut failed_snapshots = 0;
    while failed_snapshots < 3 {
        mark(&quorum, 1).await.unwrap();
        // Entry 0 is the membership and entry 1 the first leader's blank.
        if state(&quorum).0 + 1 >= ENTRIES_PER_SNAPSHOT {
            while quorum.voter().is_some_and(|voter| voter.failure().is_none()) {
                tokio::task::yield_now().await;
            }
            failed_snapshots += 1;
        }
    }
    let before = state(&quorum);
    quorum.shutdown().await;
    assert_eq!(state(&start(&dir).await), before);
}

#[tokio::test]
async fn a_store_takes_a_later_format_only_with_a_record_that_needs_it() {
    let dir = TempDir::new().unwrap();
    let has = |name: &str| dir.path().join(name).exists();
    let quorum = start(&dir).await;
    mark(&quorum, 1).await.unwrap();
    assert!(has("quorum-v1.redb"));
    let records = vec![Record::BrokerUnregistered { broker: NodeId(9) }];
    quorum.propose(Change { base_version: 1, records }, Duration::from_secs(60)).await.unwrap();
    assert!(has("quorum-v2.redb") && !has("quorum-v1.redb"));
    mark(&quorum, 2).await.unwrap();
    quorum.shutdown().await;
    assert_eq!(state(&start(&dir).await), (3, 2));
}

#[tokio::test]
async fn a_newer_store_is_refused_untouched() {
    let dir = tempdir().unwrap();
    start(&dir).await.shutdown().await;
    fs::rename(dir.path().join("quorum-v1.redb"), dir.path().join("quorum-v4.redb")).unwrap();
    let before = files(&dir);
    assert!(exists(dir.path()).unwrap());
    assert!(matches!(start_error(ME, &dir).await, StoreError::Newer(4)));
    assert!(files(&dir) == before);
}

#[tokio::test]
async fn another_nodes_store_is_refused() {
    let dir = tempdir().unwrap();
    start(&dir).await.shutdown().await;
    let error = start_error((NodeId(2), CLUSTER), &dir).await;
    assert!(matches!(error, StoreError::OtherNode { found: NodeId(1), .. }));
    let error = start_error((NodeId(1), ClusterId::random()), &dir).await;
    assert!(matches!(error, StoreError::OtherCluster { found: CLUSTER, .. }));
}

#[tokio::test]
async fn damage_is_reported_and_never_taken_for_an_older_store() {
    let dir = tempdir().unwrap();
    let quorum = start(&dir).await;
    mark(&quorum, 123_456_789).await.unwrap();
    let crashed = files(&dir).pop_first().unwrap().1;
    quorum.shutdown().await;
    let (path, closed) = files(&dir).pop_first().unwrap();
    for bytes in [crashed, closed] {
        let mut flipped = bytes.clone();
        for at in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"123456789")) {
            flipped[at] = b'7';
        }
        for damaged in [&flipped, &bytes[..8192], &bytes[..100], &[], &[b'x'; 8192]] {
            fs::write(&path, damaged).unwrap();
            let error = start_error(ME, &dir).await;
            assert!(matches!(error, StoreError::Damaged(_)), "{} bytes: {error}", damaged.len());
        }
    }
}

#[tokio::test]
async fn a_crash_while_the_store_is_made_leaves_no_store() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("quorum.partial"), b"half a header").unwrap();
    assert!(!exists(dir.path()).unwrap());
    assert_eq!(state(&start(&dir).await), (0, 0));
}

/// The values of a store as the first release writes them. They must open for ever.
#[tokio::test]
async fn a_store_of_the_first_format_opens() {
    const VOTER: &str = r#"{"node":1,"store":"00000000-0000-0000-0000-000000000009"}"#;
    let state_rows = [
        (
            "identity",
            r#"{"v1":{"voter":ME,"cluster":"00000000-0000-0000-0000-000000000007","founders":[]}}"#,
        ),
        ("vote", r#"{"v1":{"term":2,"node":ME,"committed":true}}"#),
        ("purged", r#"{"v1":{"term":1,"node":ME,"index":5}}"#),
        (
            "snapshot_head",
            r#"{"v1":{"last":{"term":1,"node":ME,"index":5},
            "membership_at":{"term":0,"node":ME,"index":0},
            "membership":{"voters":[[ME]],"addresses":[[ME,{"host":"","port":0}]]}}}"#,
        ),
        ("snapshot_image", r#"{"v1":{"version":4,"records":[{"producer_ids.v1":{"next":9}}]}}"#),
    ];
    let log_rows = [
        r#"{"v1":{"id":{"term":2,"node":ME,"index":6},"payload":"blank"}}"#,
        r#"{"v1":{"id":{"term":2,"node":ME,"index":7},
        "payload":{"membership":{"voters":[[ME]],"addresses":[[ME,{"host":"","port":0}]]}}}}"#,
        r#"{"v1":{"id":{"term":2,"node":ME,"index":8},
        "payload":{"change":{"base_version":4,"records":[]}}}}"#,
    ];
    let dir = tempdir().unwrap();
    let store = new_store(dir.path());
    let filled = store.write(move |write| {
        for (key, value) in state_rows {
            write.open_table(STATE)?.insert(key, value.replace("ME", VOTER).as_bytes())?;
        }
        for (index, value) in (6..).zip(log_rows) {
            write.open_table(LOG)?.insert(index, value.replace("ME", VOTER).as_bytes())?;
        }
        Ok(())
    });
    filled.await.unwrap();
    store.close().await;
    assert_eq!(state(&start(&dir).await), (5, 9));
}
