//! Key and trust stores that change while the node runs. Both calls read files and derive keys.

use super::error::InvalidSetting;
use super::layers::Overrides;
use super::node::NodeConfig;
use super::per_listener::prefix;
use crate::tls::{self, Reload};
use crate::types::Secret;

impl NodeConfig {
    pub fn uses_tls(&self) -> bool {
        self.stores().next().is_some()
    }

    /// Whether the stores would load if `dynamic` were this broker's settings.
    pub fn check_stores(&self, dynamic: &Overrides) -> Result<(), InvalidSetting> {
        self.stores().try_for_each(|(listener, stores)| {
            stores.check(&changes(listener, dynamic)).map_err(|error| {
                InvalidSetting::new(&format!("{}{}", prefix(listener), error.key), error.problem)
            })
        })
    }

    /// Takes up whatever has changed, in `dynamic` or in the files, and logs the outcome.
    pub fn reload_stores(&self, dynamic: &Overrides) {
        let mut last = None;
        for (listener, stores) in self.stores() {
            let outcome = stores.reload(&changes(listener, dynamic));
            match &outcome {
                Ok(false) => continue,
                // A listener's two sides share their files.
                _ if last.replace((listener, outcome.clone())) == last => {}
                Ok(true) => tracing::info!("{listener} has loaded its new TLS stores"),
                Err(error) => tracing::warn!("{listener} keeps its old TLS stores: {error}"),
            }
        }
    }

    /// By listener.
    fn stores(&self) -> impl Iterator<Item = (&str, &dyn Reload)> {
        let opened = self.listeners.iter().chain(&self.cluster.listener);
        let serving =
            opened.filter_map(|it| Some((&*it.name, it.protection.tls.as_ref()?.stores())));
        let outbound = [
            (&*self.inter_broker_listener, self.to_brokers),
            (&*self.cluster.listener_name, self.cluster.to_controllers),
        ];
        let connecting =
            outbound.into_iter().filter_map(|(name, it)| Some((name, it.tls.as_ref()?.stores())));
        let mut all: Vec<_> = serving.chain(connecting).collect();
        all.sort_by_key(|&(name, _)| name);
        all.into_iter()
    }
}

fn changes(listener: &str, dynamic: &Overrides) -> tls::Settings {
    let prefix = prefix(listener);
    tls::Settings::read(|key| Some(Secret::new(dynamic.get(&format!("{prefix}{key}"))?.trim())))
}
