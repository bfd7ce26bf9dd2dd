//! A live group's move between the two protocols. Members keep their partitions throughout.

use kafka_protocol::ResponseError;

use super::classic::{self, Classic};
use super::consumer::{Consumer, Refusal, not_found};
use super::embedded::{self, CONSUMER};
use super::groups::{Env, Group, Kind};
use super::stored::{ClassicProfile, Current, Held, Profile, Progress};
use super::{Name, Partitions, name};
use crate::metadata::Image;

impl Group {
    /// Makes this a group of the consumer protocol, for a member that speaks it.
    pub(super) fn upgrade(&mut self, env: &mut Env) -> Result<(), Refusal> {
        let Kind::Classic(classic) = &self.kind else { return Ok(()) };
        let (mut members, mut epoch) = (Vec::new(), 0);
        if !classic.is_empty() {
            if !env.config.migration.allows_upgrade() {
                return Err(not_found(
                    "The group has classic members, and group.consumer.migration.policy forbids \
                     upgrades.",
                ));
            }
            if classic.members().len() >= env.config.consumer_members_max {
                let message = "The group has reached group.consumer.max.size.";
                return Err(Refusal(ResponseError::GroupMaxSizeReached, message.into()));
            }
            let converted = classic.members().map(|it| convert(classic, it, &env.image));
            let converted = converted.collect::<Option<_>>();
            members =
                converted.filter(|_| &*classic.protocol_type == CONSUMER).ok_or_else(|| {
                    not_found(
                        "The group has classic members that are not consumers, or whose assignor \
                     keeps data of its own.",
                    )
                })?;
            epoch = classic.generation;
        }
        self.erase_kind(env);
        self.kind = Kind::Consumer(Consumer::found(self.id().clone(), epoch, members, env));
        Ok(())
    }

    /// Makes this a classic group again, once only classic members are left.
    pub(super) fn downgrade_if_due(&mut self, env: &mut Env) {
        let Kind::Consumer(consumer) = &self.kind else { return };
        let count = consumer.members.len();
        if !env.config.migration.allows_downgrade()
            || !(1..=env.config.classic_members_max).contains(&count)
            || consumer.classic_count() < count
        {
            return;
        }
        let members = consumer.members.iter().filter_map(|(id, it)| {
            let ClassicProfile { session_timeout_ms, protocols } = it.profile.classic.clone()?;
            let (assigned, subscription) = (it.current.assigned.keys(), &protocols.first()?.1);
            let assignment = embedded::encode_assignment(assigned, subscription, &env.image);
            let client = it.profile.client.clone();
            let mut member = classic::Member::new(client, session_timeout_ms, protocols);
            member.assignment = assignment;
            Some((id.clone(), member))
        });
        // The generation that most members hold, so that they may commit before they join again.
        let generation = consumer.members.values().map(|it| it.current.epoch).max().unwrap_or(0);
        let mut classic =
            Classic::of_members(consumer.id.clone(), name(CONSUMER), generation, members);
        self.erase_kind(env);
        classic.store(env);
        classic.resume(env);
        self.kind = Kind::Classic(classic);
    }
}

fn convert(
    group: &Classic,
    (id, member): (&Name, &classic::Member),
    image: &Image,
) -> Option<(Name, Profile, Current)> {
    let chosen = member.protocols.iter().find(|(name, _)| Some(name) == group.protocol.as_ref());
    let subscription = embedded::subscription(&chosen.or(member.protocols.first())?.1, image)?;
    let assigned = embedded::assignment(&member.assignment, image)?;
    // A cooperative member may still be reading what the last generation took from it.
    let revoking: Partitions = subscription.owned.difference(&assigned).copied().collect();
    let epoch = group.generation;
    let held = |partitions: Partitions| partitions.into_iter().map(|it| (it, epoch)).collect();
    let (assigned, revoking): (Held, Held) = (held(assigned), held(revoking));
    let progress = if revoking.is_empty() { Progress::Stable } else { Progress::Revoking };
    let profile = Profile {
        client: member.client.clone(),
        rack: subscription.rack,
        topics: subscription.topics,
        classic: Some(ClassicProfile {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        }),
        ..Profile::default()
    };
    Some((
        id.clone(),
        profile,
        Current { epoch, previous_epoch: epoch, progress, assigned, revoking },
    ))
}
