//! All of a cluster's access rules, indexed so that a decision visits only those that bear on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::acl::{
    Acl, AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType, WILDCARD,
};
use super::image::HashMap;

/// Like the image, a clone shares nearly everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    sorted: OrdSet<Acl>,
    names: BTreeMap<(ResourceType, PatternType), Names>,
}

/// The names of one type of resource and pattern that have rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Names {
    rule_counts: HashMap<Arc<str>, usize>,
    /// The same by a name's length. Only the prefixes of these lengths are looked for.
    by_length: OrdMap<usize, usize>,
}

/// What some rules are about.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    resource: ResourceType,
    pattern: PatternType,
    name: &'a Arc<str>,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.sorted.contains(acl)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.sorted.iter()
    }

    /// The name itself, the wildcard and the name's prefixes, as far as they have any rule.
    pub fn places_covering<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = Place<'a>> {
        let find = move |pattern, name: &str| {
            let names = self.names.get(&(resource, pattern))?;
            Some(Place { resource, pattern, name: names.rule_counts.get_key_value(name)?.0 })
        };
        let prefixed = self.names.get(&(resource, PatternType::Prefixed));
        let lengths = prefixed.into_iter().flat_map(|names| names.by_length.keys());
        let prefixes =
            lengths.take_while(|&&length| length <= name.len()).filter_map(|&it| name.get(..it));
        let literals = [name, WILDCARD].into_iter();
        (literals.filter_map(move |name| find(PatternType::Literal, name)))
            .chain(prefixes.filter_map(move |prefix| find(PatternType::Prefixed, prefix)))
    }

    /// The rules there that name exactly this principal.
    pub fn at<'a>(
        &'a self,
        place: Place<'a>,
        principal: &'a Arc<str>,
    ) -> impl Iterator<Item = &'a Acl> {
        let Place { resource, pattern, name } = place;
        self.run(principal, Some(resource), Some((pattern, name)))
    }

    /// Every rule that `filter` selects, and perhaps others.
    pub fn candidates<'a>(
        &'a self,
        filter: &'a AclFilter,
    ) -> Box<dyn Iterator<Item = &'a Acl> + 'a> {
        let Some(principal) = &filter.principal else { return Box::new(self.iter()) };
        let named = match (filter.resource, filter.pattern, &filter.name) {
            (Some(_), PatternFilter::Only(pattern), Some(name)) => Some((pattern, name)),
            _ => None,
        };
        Box::new(self.run(principal, filter.resource, named))
    }

    /// Neighbours in the order of [`Acl`]'s fields.
    fn run<'a>(
        &'a self,
        principal: &'a Arc<str>,
        resource: Option<ResourceType>,
        named: Option<(PatternType, &'a Arc<str>)>,
    ) -> impl Iterator<Item = &'a Acl> {
        let least = Acl {
            principal: Arc::clone(principal),
            resource: resource.unwrap_or(ResourceType::VALUES[0]),
            pattern: named.map_or(PatternType::VALUES[0], |it| it.0),
            name: named.map(|it| Arc::clone(it.1)).unwrap_or_default(),
            host: Arc::default(),
            operation: Operation::VALUES[0],
            permission: Permission::VALUES[0],
        };
        self.sorted.range(least..).take_while(move |acl| {
            acl.principal == *principal
                && resource.is_none_or(|it| it == acl.resource)
                && named.is_none_or(|it| it == (acl.pattern, &acl.name))
        })
    }

    pub(super) fn insert(&mut self, acl: &Acl) {
        if self.sorted.insert(acl.clone()).is_none() {
            let names = self.names.entry((acl.resource, acl.pattern)).or_default();
            *names.rule_counts.entry(Arc::clone(&acl.name)).or_default() += 1;
            *names.by_length.entry(acl.name.len()).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, acl: &Acl) {
        let key = (acl.resource, acl.pattern);
        let Some(names) = self.sorted.remove(acl).and_then(|_| self.names.get_mut(&key)) else {
            return;
        };
        let is_last = |count: Option<&mut usize>| {
            count.is_some_and(|count| {
                *count -= 1;
                *count == 0
            })
        };
        if is_last(names.rule_counts.get_mut(&acl.name)) {
            names.rule_counts.remove(&acl.name);
        }
        if is_last(names.by_length.get_mut(&acl.name.len())) {
            names.by_length.remove(&acl.name.len());
        }
        if names.rule_counts.is_empty() {
            self.names.remove(&key);
        }
    }
}
