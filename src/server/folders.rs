//! Claims the data folders. Nothing is written until all of them are known to be this node's.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ServeError;
use crate::cluster::store_exists;
use crate::config::NodeConfig;
use crate::io::file::{optional, replace, sync_path};
use crate::log::folder::{self, Listing};
use crate::types::{ClusterId, FolderId, NodeId};

const FORMAT_VERSION: u32 = 1;
const IDENTITY_FILE: &str = "ringroad-identity.json";
/// Lists the node's folders, so that a disk that failed to mount is not taken for a new one.
const ROSTER_FILE: &str = "ringroad-folders.json";
const STORE_FOLDER: &str = "ringroad-metadata";
const KAFKA_FILE: &str = "meta.properties";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Identity {
    cluster_id: ClusterId,
    node_id: NodeId,
    folder_id: FolderId,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Roster {
    folders: Vec<(FolderId, String)>,
}

pub struct DataFolders {
    pub cluster: ClusterId,
    /// `log.dirs`, made absolute.
    pub paths: Vec<PathBuf>,
    /// What each of `paths` held at the start.
    pub found: Vec<Listing>,
    pub store: PathBuf,
    _locks: Vec<File>,
}

struct Folder {
    path: PathBuf,
    /// `None` until the folder exists.
    lock: Option<File>,
    identity: Option<Identity>,
    listing: Listing,
}

impl DataFolders {
    pub fn claim(config: &NodeConfig) -> Result<Self, ServeError> {
        let absolute = |path: &PathBuf| std::path::absolute(path).map_err(in_folder(path));
        let paths = config.log_dirs.iter().map(absolute).collect::<Result<Vec<_>, _>>()?;
        let metadata = absolute(&config.metadata_dir)?;
        let all = paths.iter().chain([&metadata].into_iter().filter(|path| !paths.contains(path)));
        let mut folders =
            all.map(|path| Folder::inspect(path, config.node_id)).collect::<Result<Vec<_>, _>>()?;

        let cluster = agreed_cluster(&folders)?.unwrap_or_else(ClusterId::random);
        let store = metadata.join(STORE_FOLDER);
        let partition = folders.iter().find_map(|folder| folder.listing.partitions.first());
        if let Some(partition) = partition
            && !store_exists(&store).map_err(in_folder(&store))?
        {
            return Err(ServeError::MetadataMissing { store, partition: partition.path.clone() });
        }
        let old_roster: Roster = read(&metadata, ROSTER_FILE)?.unwrap_or_default();
        for (id, path) in &old_roster.folders {
            if !folders.iter().filter_map(|folder| folder.identity).any(|it| it.folder_id == *id) {
                let (path, roster) = (path.into(), metadata.join(ROSTER_FILE));
                return Err(ServeError::FolderMissing { path, roster });
            }
        }

        let mut roster = Roster::default();
        for folder in &mut folders {
            let id = folder.adopt(cluster, config.node_id)?;
            roster.folders.push((id, folder.path.display().to_string()));
        }
        if roster != old_roster {
            write(&metadata, ROSTER_FILE, roster)?;
        }
        let locks = folders.iter_mut().filter_map(|folder| folder.lock.take()).collect();
        let found = folders.into_iter().take(paths.len()).map(|folder| folder.listing).collect();
        Ok(Self { cluster, paths, found, store, _locks: locks })
    }
}

impl Folder {
    fn inspect(path: &Path, node: NodeId) -> Result<Self, ServeError> {
        let path = path.to_owned();
        if !path.try_exists().map_err(in_folder(&path))? {
            return Ok(Self { path, lock: None, identity: None, listing: Listing::default() });
        }
        if path.join(KAFKA_FILE).exists() {
            return Err(ServeError::FolderOfKafka(path));
        }
        let lock = Some(lock(&path)?);
        let identity: Option<Identity> = read(&path, IDENTITY_FILE)?;
        let listing = folder::list(&path)?;
        let first = listing.partitions.first().map(|found| &found.path).or(listing.deleted.first());
        match (identity, first.cloned()) {
            (Some(Identity { node_id: owner, .. }), _) if owner != node => {
                Err(ServeError::FolderOfOtherNode { path, owner, node })
            }
            (None, Some(partition)) => Err(ServeError::FolderOfUnknown { path, partition }),
            _ => Ok(Self { path, lock, identity, listing }),
        }
    }

    fn adopt(&mut self, cluster_id: ClusterId, node_id: NodeId) -> Result<FolderId, ServeError> {
        if let Some(identity) = self.identity {
            return Ok(identity.folder_id);
        }
        if self.lock.is_none() {
            let parent = self.path.parent().unwrap_or(&self.path);
            let made = fs::create_dir_all(&self.path).and_then(|()| sync_path(parent));
            made.map_err(in_folder(&self.path))?;
            self.lock = Some(lock(&self.path)?);
        }
        let folder_id = FolderId::random();
        write(&self.path, IDENTITY_FILE, Identity { cluster_id, node_id, folder_id })?;
        Ok(folder_id)
    }
}

/// Keeps every other ringroad out of a data folder until the file is dropped or the process ends.
pub fn lock(folder: &Path) -> Result<File, ServeError> {
    let file = File::open(folder).map_err(in_folder(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(ServeError::FolderInUse(folder.to_owned())),
        Err(TryLockError::Error(cause)) => Err(in_folder(folder)(cause)),
    }
}

fn agreed_cluster(folders: &[Folder]) -> Result<Option<ClusterId>, ServeError> {
    let mut used = folders.iter().filter_map(|it| Some((it.identity?.cluster_id, &it.path)));
    let Some((cluster, first)) = used.next() else { return Ok(None) };
    match used.find(|(other, _)| *other != cluster) {
        Some((_, other)) => Err(ServeError::FoldersDisagree(first.clone(), other.clone())),
        None => Ok(Some(cluster)),
    }
}

fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>, ServeError> {
    let path = folder.join(name);
    let Some(bytes) = optional(fs::read(&path)).map_err(in_folder(folder))? else {
        return Ok(None);
    };
    let unreadable = |error| in_folder(folder)(io::Error::other(format!("{name}: {error}")));
    let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).map_err(unreadable)?;
    if file.version > FORMAT_VERSION {
        return Err(ServeError::NewerFolder { path, version: file.version });
    }
    serde_json::from_value(file.contents).map(Some).map_err(unreadable)
}

fn write(folder: &Path, name: &str, contents: impl Serialize) -> Result<(), ServeError> {
    let file = Versioned { version: FORMAT_VERSION, contents };
    let json = serde_json::to_vec_pretty(&file).expect("these files are plain data");
    replace(folder, name, &json).map_err(in_folder(folder))
}

fn in_folder(path: &Path) -> impl Fn(io::Error) -> ServeError {
    |cause| ServeError::Folder { path: path.to_owned(), cause }
}
