//! Keeps the node's TLS stores fresh, and makes a cluster's first users.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::clock::TICK;
use super::{Cluster, DEFAULT_TIMEOUT};
use crate::controller::SeedScram;
use crate::sasl::{Login, Mechanism};

const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Cluster {
    /// Returns once new connections get what the committed settings and the files now say.
    pub async fn reload_stores(&self) {
        let (config, images) = (Arc::clone(&self.0.config), self.images());
        let reload = move || {
            let image = Arc::clone(&images.borrow());
            config.reload_stores(image.broker_settings(config.node_id));
        };
        // It fails only as the process ends.
        let _ = spawn_blocking(reload).await;
    }

    pub(super) async fn watch_stores(self) {
        while self.0.config.uses_tls() {
            sleep(STORE_CHECK_INTERVAL).await;
            self.reload_stores().await;
        }
    }

    /// Returns once the published image has had its first users, if the settings name any.
    pub async fn seed_users(&self) {
        if self.0.config.first_users.is_empty() || self.image().scram().is_seeded {
            return;
        }
        let logins = self.0.config.first_users.clone();
        let derive = |login: &Login| {
            let Mechanism::Scram(hash) = login.mechanism() else { return None };
            Some((login.user().to_owned(), hash, login.credential(hash)))
        };
        let deriving = spawn_blocking(move || logins.iter().filter_map(derive).collect());
        let command = SeedScram(deriving.await.expect("deriving keys is not cancelled"));
        while self.commit(command.clone(), Instant::now() + DEFAULT_TIMEOUT).await.is_err() {
            sleep(TICK).await;
        }
        drop(self.images().wait_for(|image| image.scram().is_seeded).await);
    }
}
