//! The rates at which users and clients may produce and fetch.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Record;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaName {
    /// Stands for each name that has no quota of its own.
    Default,
    Named(String),
}

/// At least one part is present.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<QuotaName>,
    pub client: Option<QuotaName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Flow {
    Produce,
    Fetch,
}

impl Flow {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// The quota that binds a caller. Callers with equal ones share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota<'a> {
    pub user: Option<&'a str>,
    pub client: Option<&'a str>,
    pub bytes_per_second: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<(QuotaEntity, Flow), u64>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, entity: &QuotaEntity, flow: Flow) -> Option<u64> {
        self.0.get(&(entity.clone(), flow)).copied()
    }

    /// An entity's rates are neighbours.
    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, Flow, u64)> {
        self.0.iter().map(|((entity, flow), rate)| (entity, *flow, *rate))
    }

    /// The most specific, in Kafka's order: the user decides before the client id does.
    pub fn binding<'a>(&self, user: &'a str, client: &'a str, flow: Flow) -> Option<Quota<'a>> {
        let levels =
            |name: &str| [Some(QuotaName::Named(name.to_owned())), Some(QuotaName::Default), None];
        levels(user).into_iter().find_map(|by_user| {
            levels(client).into_iter().find_map(|by_client| {
                let entity = QuotaEntity { user: by_user.clone(), client: by_client };
                Some(Quota {
                    bytes_per_second: self.get(&entity, flow)?,
                    user: entity.user.and(Some(user)),
                    client: entity.client.and(Some(client)),
                })
            })
        })
    }

    pub(super) fn set(&mut self, entity: &QuotaEntity, flow: Flow, rate: Option<u64>) {
        match rate {
            Some(rate) => self.0.insert((entity.clone(), flow), rate),
            None => self.0.remove(&(entity.clone(), flow)),
        };
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        self.iter().map(|(entity, flow, rate)| Record::Quota {
            entity: entity.clone(),
            flow,
            bytes_per_second: Some(rate),
        })
    }
}
