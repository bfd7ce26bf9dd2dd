//! From subscriptions to the target assignment: when the group's epoch moves, and what follows.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use regex::bytes::{Regex, RegexBuilder};

use super::Consumer;
use crate::config::Assignor;
use crate::coordinator::assignor::{self, Subscriber};
use crate::coordinator::groups::Env;
use crate::coordinator::stored::{Change, GroupEpoch, Matches, Profile, TargetEpoch};
use crate::coordinator::{Caller, Name, name};
use crate::metadata::{Image, Operation, ResourceType};
use crate::types::{Timestamp, TopicId};

pub(super) const PATTERN_BYTES_MAX: usize = i16::MAX as usize;
/// Of a compiled pattern, and of the cache that matching builds.
const PATTERN_MEMORY_BYTES_MAX: usize = 4 << 20;

/// A pattern must match the whole of a topic's name.
pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |text: &str| {
        let mut builder = RegexBuilder::new(text);
        builder.size_limit(PATTERN_MEMORY_BYTES_MAX).dfa_size_limit(PATTERN_MEMORY_BYTES_MAX);
        // Names are ASCII, and as in RE2 so is `\w`, which is then far smaller. `\pL` needs more.
        builder.unicode(false).build().or_else(|_| builder.unicode(true).build())
    };
    // By itself first, or `a)(b` would pass once it is wrapped.
    let pattern = unquote(pattern);
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

/// Spells out RE2's `\Q...\E`, which Java's `Pattern.quote` writes and the `regex` crate lacks.
fn unquote(mut pattern: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = pattern.split_once('\\') {
        plain += before;
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain += &regex::escape(literal);
            pattern = rest;
        } else {
            let mut rest = escaped.chars();
            plain.extend(Some('\\').into_iter().chain(rest.next()));
            pattern = rest.as_str();
        }
    }
    plain + pattern
}

impl Consumer {
    /// Stores what a member now says of itself. True if its subscription has changed.
    pub(super) fn set_profile(&mut self, id: &Name, profile: Profile, env: &mut Env) -> bool {
        let old = self.members.get(id).map(|member| &member.profile);
        if old == Some(&profile) {
            return false;
        }
        let blank = Profile::default();
        let old = old.unwrap_or(&blank);
        let is_changed = old.topics != profile.topics || old.pattern != profile.pattern;
        let assignor = self.assignor(env);
        self.write(Change::Member(id.clone(), Some(profile)), env);
        self.erase_unused_patterns(env);
        is_changed || self.assignor(env) != assignor
    }

    pub(super) fn erase_unused_patterns(&mut self, env: &mut Env) {
        let unused = self.patterns.keys().filter(|it| self.sums.patterns.count(*it) == 0);
        for pattern in unused.cloned().collect::<Vec<_>>() {
            self.matched_at.remove(&pattern);
            self.write(Change::Pattern(pattern, None), env);
        }
    }

    /// Matches one member's pattern again if topics or ACLs have changed, so that no heartbeat scans
    /// the topics more than once. True if the outcome is new. As in Kafka, what this caller may not
    /// describe is left out for every member with that pattern.
    pub(super) fn rematch(&mut self, id: &Name, caller: &Caller, env: &mut Env) -> bool {
        let pattern = &self.members[id].profile.pattern;
        if pattern.is_empty() || self.matched_at.get(pattern) == Some(&env.topics_version) {
            return false;
        }
        let pattern = pattern.clone();
        self.matched_at.insert(pattern.clone(), env.topics_version);
        let Ok(regex) = compile(&pattern) else { return false };
        let names = env.image.topics().map(|topic| topic.name.as_str());
        let is_visible = |name: &&str| {
            caller.subject.as_ref().is_none_or(|subject| {
                subject
                    .decide(env.image.acls(), Operation::Describe, ResourceType::Topic, name)
                    .allows()
            })
        };
        let matching = names.filter(|it| regex.is_match(it.as_bytes()));
        let topics: BTreeSet<_> = matching.filter(is_visible).map(name).collect();
        if self.patterns.get(&pattern).is_some_and(|old| old.topics == topics) {
            return false;
        }
        let matches =
            Matches { topics, image_version: env.image.version() as i64, time: env.now.wall };
        self.write(Change::Pattern(pattern, Some(matches)), env);
        true
    }

    pub(super) fn advance_epoch(&mut self, env: &mut Env) {
        self.hashed_at = env.topics_version;
        let number = self.epoch.number.saturating_add(1);
        let epoch = GroupEpoch { number, topics_hash: self.topics_hash(&env.image) };
        self.write(Change::Epoch(Some(epoch)), env);
        if self.is_empty() {
            // Without a time, so that the next member need not wait for its assignment.
            self.write(Change::TargetEpoch(Some(TargetEpoch { number, time: Timestamp(0) })), env);
        }
    }

    /// Brings the epoch up to date with the topics, and the targets with the epoch.
    pub(super) fn retarget(&mut self, env: &mut Env) {
        if std::mem::replace(&mut self.hashed_at, env.topics_version) != env.topics_version
            && self.topics_hash(&env.image) != self.epoch.topics_hash
        {
            self.advance_epoch(env);
        }
        // A wall clock that was set back must not hold the assignment up.
        let interval_ms = env.config.assignment_interval.as_millis() as i64;
        let is_recent =
            (0..interval_ms).contains(&env.now.wall.millis_since(self.target_epoch.time));
        if self.epoch.number > self.target_epoch.number && !is_recent {
            self.assign(env);
        }
    }

    fn assign(&mut self, env: &mut Env) {
        // Most members subscribe alike, and so share one list.
        let mut lists = HashMap::default();
        let subscribers = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            let topics = lists
                .entry((&profile.topics, &profile.pattern))
                .or_insert_with(|| self.topic_ids(profile, &env.image));
            let order = profile.client.instance.as_ref().unwrap_or(id);
            Subscriber { order, topics: Rc::clone(topics), previous: self.targets.get(id) }
        });
        let subscribers: Vec<_> = subscribers.collect();
        let targets = assignor::assign(self.assignor(env), &subscribers, &env.image);
        let targets = self.members.keys().zip(targets);
        let changed = targets.filter(|(id, target)| self.targets.get(*id) != Some(target));
        let changes: Vec<_> =
            changed.map(|(id, it)| Change::Target(id.clone(), Some(it))).collect();
        changes.into_iter().for_each(|change| self.write(change, env));
        let epoch = TargetEpoch { number: self.epoch.number, time: env.now.wall };
        self.write(Change::TargetEpoch(Some(epoch)), env);
    }

    /// The one that most members ask for. Among equals, the first in the node's list.
    pub(super) fn assignor(&self, env: &Env) -> Assignor {
        let offered = env.config.assignors.iter().rev();
        *offered.max_by_key(|it| self.sums.assignors.count(it.name())).expect("one is offered")
    }

    pub(super) fn subscribes(&self, profile: &Profile, topic: &str) -> bool {
        let matches = self.patterns.get(&profile.pattern);
        profile.topics.contains(topic) || matches.is_some_and(|it| it.topics.contains(topic))
    }

    fn topic_ids(&self, profile: &Profile, image: &Image) -> Rc<BTreeSet<TopicId>> {
        let matched = self.patterns.get(&profile.pattern).into_iter().flat_map(|it| &it.topics);
        let names = profile.topics.iter().chain(matched);
        Rc::new(names.filter_map(|name| Some(image.topic(name)?.id)).collect())
    }

    /// The same on every node and in every release, and zero for no topics.
    fn topics_hash(&self, image: &Image) -> i64 {
        let matched = self.patterns.values().flat_map(|matches| &matches.topics);
        let names: BTreeSet<_> = self.sums.topics.keys().chain(matched).collect();
        let topics = names.into_iter().filter_map(|name| image.topic(name));
        let hashes = topics.map(|topic| {
            let (high, low) = topic.id.0.as_u64_pair();
            let odd = (high ^ low.rotate_left(32)) | 1;
            odd.wrapping_mul(topic.partitions.len() as u64)
        });
        hashes.fold(0, u64::wrapping_add) as i64
    }
}
