//! What new connections are made with. A reload leaves open ones alone.

use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::{fmt, io};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, CommonState, ServerConfig};

use super::names::{Rules, distinguished_name};
use super::settings::{MAPPING_RULES, invalid};
use super::stores::Material;
use super::{ANONYMOUS, Settings, TlsError, build};

#[derive(Debug, PartialEq, Eq)]
pub struct ServerContext {
    config: Reloading<ServerConfig>,
    rules: Rules,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClientContext(Reloading<ClientConfig>);

/// Both read files and derive keys, so they are for a helper thread. `changes` win over the
/// settings that the context began with.
pub trait Reload: Sync {
    fn check(&self, changes: &Settings) -> Result<(), TlsError>;
    /// False if settings and files are as at the last attempt. After an error the old stores stay.
    fn reload(&self, changes: &Settings) -> Result<bool, TlsError>;
}

impl ServerContext {
    pub fn new(settings: Settings) -> Result<Self, TlsError> {
        let rules = Rules::parse(settings.get(MAPPING_RULES).unwrap_or("DEFAULT"));
        let rules = rules.map_err(|problem| invalid(MAPPING_RULES, problem))?;
        Ok(Self { config: Reloading::new(settings, build::server)?, rules })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.current()
    }

    /// The user that a client's certificate stands for, once the handshake is over.
    pub fn user(&self, session: &CommonState) -> io::Result<String> {
        let Some([certificate, ..]) = session.peer_certificates() else {
            return Ok(ANONYMOUS.to_owned());
        };
        let refuse = |problem| io::Error::new(io::ErrorKind::InvalidData, problem);
        let name = distinguished_name(certificate);
        let name =
            name.ok_or_else(|| refuse("its certificate's name cannot be read".to_owned()))?;
        self.rules.apply(&name).ok_or_else(|| refuse(format!("{MAPPING_RULES} omit {name:?}")))
    }

    pub fn stores(&self) -> &dyn Reload {
        &self.config
    }
}

impl ClientContext {
    pub fn new(settings: Settings) -> Result<Self, TlsError> {
        Reloading::new(settings, build::client).map(Self)
    }

    pub fn towards(&self, host: &str) -> io::Result<(Arc<ClientConfig>, ServerName<'static>)> {
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?;
        Ok((self.0.current(), name))
    }

    pub fn stores(&self) -> &dyn Reload {
        &self.0
    }
}

struct Reloading<C> {
    settings: Settings,
    build: fn(&Material) -> Result<C, TlsError>,
    current: RwLock<Arc<C>>,
    last_tried: Mutex<Material>,
}

impl<C> Reloading<C> {
    fn new(
        settings: Settings,
        build: fn(&Material) -> Result<C, TlsError>,
    ) -> Result<Self, TlsError> {
        let material = Material::read(settings.clone());
        let current = RwLock::new(Arc::new(build(&material)?));
        Ok(Self { settings, build, current, last_tried: Mutex::new(material) })
    }

    fn current(&self) -> Arc<C> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<C: Send + Sync> Reload for Reloading<C> {
    fn check(&self, changes: &Settings) -> Result<(), TlsError> {
        (self.build)(&Material::read(self.settings.overridden_by(changes))).map(drop)
    }

    fn reload(&self, changes: &Settings) -> Result<bool, TlsError> {
        let mut last_tried = self.last_tried.lock().unwrap_or_else(PoisonError::into_inner);
        let material = Material::read(self.settings.overridden_by(changes));
        if material == *last_tried {
            return Ok(false);
        }
        *last_tried = material;
        let config = Arc::new((self.build)(&last_tried)?);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(true)
    }
}

impl<C> PartialEq for Reloading<C> {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl<C> Eq for Reloading<C> {}

impl<C> fmt::Debug for Reloading<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(formatter)
    }
}
