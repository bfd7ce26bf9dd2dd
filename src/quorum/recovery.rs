//! Makes a stopped controller the only voter, from what its own store holds.
//!
//! It becomes another voter, in a later generation. So the old voters cannot count its vote or
//! send it their log, and every node can tell the two quorums apart.

use std::collections::BTreeSet;
use std::{fs, io};

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, Membership, RaftLogReader, StoredMembership};

use super::file;
use super::log_store::{PURGED, VOTE};
use super::state_machine::{encode_image, load_snapshot, write_snapshot};
use super::store::{IDENTITY, LOG, blocking, put};
use super::stored::{Identity, LogId, SnapshotHead, Vote};
use super::voter::{Proposal, Types};
use super::{Members, QuorumError, Seat};
use crate::io::file::sync_path;
use crate::metadata::{Generation, Image, ReplayError};
use crate::types::{FolderId, VoterId};

/// The first format of the store whose readers know of recoveries.
const GENERATIONS_FORMAT: u32 = 2;

/// What a store holds, with the entries that may not have been committed.
pub struct Remains {
    pub image: Image,
    last: SnapshotMetaOf<Types>,
}

impl Remains {
    /// The term of the last entry, and the count of entries. The greatest is the most complete.
    pub fn end(&self) -> (u64, u64) {
        let last = self.last.last_log_id;
        (last.map_or(0, |id| id.leader_id.term), last.next_index())
    }

    pub fn voters(&self) -> impl Iterator<Item = VoterId> {
        self.last.last_membership.membership().voter_ids()
    }
}

impl Seat {
    pub async fn remains(&mut self) -> Result<Remains, QuorumError> {
        self.replay().await.map_err(|error| self.error(error.into()))
    }

    async fn replay(&mut self) -> io::Result<Remains> {
        let (mut last, mut image) = self.store.read(load_snapshot).await?;
        for entry in self.store.try_get_log_entries(last.last_log_id.next_index()..).await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Proposal(change)) => match image.apply(&change) {
                    Ok(next) => image = next,
                    Err(ReplayError::Stale { .. }) => {}
                    Err(error) => return Err(io::Error::other(error)),
                },
                EntryPayload::Membership(members) => {
                    last.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            last.last_log_id = Some(entry.log_id);
        }
        Ok(Remains { image, last })
    }

    /// Keeps a copy of the store under the name `kept`, and then changes it in one transaction.
    pub async fn refound(
        mut self,
        remains: &Remains,
        generation: Generation,
        kept: &str,
    ) -> Result<(), QuorumError> {
        self.rewrite(remains, generation, kept).await.map_err(|error| self.error(error.into()))?;
        if let Some(cluster) = self.cluster() {
            self.write_kafka_properties(cluster).await;
        }
        self.store.close().await;
        Ok(())
    }

    async fn rewrite(
        &mut self,
        remains: &Remains,
        generation: Generation,
        kept: &str,
    ) -> io::Result<()> {
        let (dir, kept) = (self.dir.clone(), self.dir.join(kept));
        let prepared = blocking(move || {
            // Older releases cannot tell generations apart.
            file::raise_format(&dir, GENERATIONS_FORMAT)?;
            let format = file::newest_version(&dir)?.unwrap_or(GENERATIONS_FORMAT);
            fs::copy(file::path(&dir, format), &kept)?;
            Ok(sync_path(&kept).and_then(|()| sync_path(&dir))?)
        });
        prepared.await.map_err(io::Error::other)?;

        let (old, members) = (self.voter(), remains.last.last_membership.membership());
        let voter = VoterId { store: FolderId::random(), ..old };
        let address = members.get_node(&old).cloned().unwrap_or_default();
        let members =
            Membership::new(vec![BTreeSet::from([voter])], Members::from([(voter, address)]));
        let leader_id = LeaderId { term: generation.first_term(), node_id: voter };
        let first = LogIdOf::<Types>::new(leader_id, remains.end().1);
        let last_membership =
            StoredMembership::new(Some(first), members.map_err(io::Error::other)?);
        let meta = SnapshotMetaOf::<Types> { last_log_id: Some(first), last_membership };

        self.identity = Identity { voter, cluster: self.cluster(), founders: Vec::new() };
        let (identity, head) = (self.identity.clone(), SnapshotHead::from(&meta));
        let image = encode_image(&remains.image.recovered(generation));
        let written = self.store.write(move |transaction| {
            transaction.open_table(LOG)?.retain(|_, _| false)?;
            put(transaction, IDENTITY, &identity)?;
            put(transaction, VOTE, &Vote::from(&VoteOf::<Types> { leader_id, committed: true }))?;
            put(transaction, PURGED, &LogId::from(first))?;
            write_snapshot(transaction, &head, &image)
        });
        written.await
    }
}
