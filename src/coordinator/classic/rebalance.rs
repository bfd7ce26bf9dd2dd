//! How a classic group moves from one generation to the next, and what its timers do.

use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Classic, State};
use crate::coordinator::Name;
use crate::coordinator::groups::{Env, millis};
use crate::coordinator::timers::Timer;

impl Classic {
    /// Starts a rebalance, or completes the one under way if it waits for nobody.
    pub(super) fn rebalance(&mut self, env: &mut Env) {
        match self.state {
            State::Empty => {
                let delay = env.config.initial_rebalance_delay;
                let left = self.rebalance_timeout().saturating_sub(delay);
                self.enter(State::Gathering { left, has_grown: false }, env);
                env.start(&self.id, Timer::Phase, delay);
            }
            State::Syncing | State::Stable => {
                self.turn_away_syncs(env);
                self.unsynced.clear();
                self.enter(State::Joining, env);
                env.start(&self.id, Timer::Phase, self.rebalance_timeout());
            }
            State::Gathering { .. } | State::Joining => {}
        }
        self.complete_if_all_joined(env);
    }

    fn complete_if_all_joined(&mut self, env: &mut Env) {
        let all_joined = self.members.joining() == self.members.len() && self.pending.is_empty();
        if self.state == State::Joining && all_joined {
            self.begin_generation(env);
        }
    }

    fn begin_generation(&mut self, env: &mut Env) {
        // A static member keeps its place until its session ends.
        let absent = self.members.iter().filter(|(_, it)| !it.is_joining());
        let absent = absent.filter(|(_, it)| it.client.instance.is_none());
        for id in absent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id, ResponseError::UnknownMemberId, env);
        }
        let leader = self.leader.as_ref().and_then(|id| self.members.get(id));
        if !leader.is_some_and(|it| it.is_joining()) {
            self.leader = self.members.oldest_joining();
        }
        if self.leader.is_none() && !self.members.is_empty() {
            // Nobody could assign. The floor keeps a timeout of zero from spinning.
            self.state = State::Joining;
            let timeout = self.rebalance_timeout().max(Duration::from_millis(100));
            return env.start(&self.id, Timer::Phase, timeout);
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.vote();
        if self.members.is_empty() {
            env.cancel(&self.id, Timer::Phase);
            self.enter(State::Empty, env);
            return self.store(env);
        }
        self.enter(State::Syncing, env);
        env.start(&self.id, Timer::Phase, self.rebalance_timeout());
        self.unsynced = self.members.iter().map(|(id, _)| id.clone()).collect();
        for (id, reply) in self.members.take_joins() {
            env.out.reply(reply, self.joined(&id));
            self.keep_alive(&id, env);
        }
    }

    pub fn expire(&mut self, timer: Timer, env: &mut Env) {
        match (timer, self.state) {
            (Timer::Session(id), _) => match self.members.get(&id) {
                Some(member) if member.is_waiting() => {
                    let session = millis(member.session_timeout_ms).max(Duration::from_millis(100));
                    env.start(&self.id, Timer::Session(id), session);
                }
                _ => self.expel(&id, env),
            },
            (Timer::Phase, State::Gathering { left, has_grown: true }) if !left.is_zero() => {
                let delay = env.config.initial_rebalance_delay.min(left);
                self.state = State::Gathering { left: left - delay, has_grown: false };
                env.start(&self.id, Timer::Phase, delay);
            }
            (Timer::Phase, State::Gathering { .. } | State::Joining) => self.begin_generation(env),
            (Timer::Phase, State::Syncing | State::Stable) if !self.unsynced.is_empty() => {
                for id in std::mem::take(&mut self.unsynced) {
                    self.remove(&id, ResponseError::UnknownMemberId, env);
                }
                self.rebalance(env);
            }
            _ => {}
        }
    }

    /// Goes on without a member, or without one that was given an id.
    pub(super) fn expel(&mut self, id: &Name, env: &mut Env) {
        match self.remove(id, ResponseError::UnknownMemberId, env) {
            Some(_) => self.rebalance(env),
            None => self.complete_if_all_joined(env),
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        millis(self.members.rebalance_timeout_ms())
    }
}
