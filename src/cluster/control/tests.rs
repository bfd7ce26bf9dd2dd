use std::time::Duration;

use uuid::Uuid;

use super::sessions::{Death, Process, Sessions};
use crate::cluster::protocol::Pulse;
use crate::metadata::{Broker, BrokerState, Image, Record};
use crate::quorum::Members;
use crate::types::{Address, BrokerEpoch, Incarnation, NodeId, VoterId};

const TICK: Duration = Duration::from_millis(50);

fn process(node: i32) -> Process {
    (NodeId(node), Incarnation(Uuid::from_u128(1)))
}

/// What a controller makes of brokers 1 to 3, which were all heard just now.
struct Scene {
    sessions: Sessions,
    voters: Members,
    image: Image,
    now: Duration,
}

impl Scene {
    fn new(voters: &[u64]) -> Self {
        let broker = |(id, incarnation)| {
            let (epoch, state) = (BrokerEpoch(1), BrokerState::Active);
            Record::Broker(Broker { id, epoch, state, incarnation, rack: None, endpoints: vec![] })
        };
        let mut scene = Self {
            sessions: Sessions::new(Duration::from_secs(3)),
            voters: voters.iter().map(|&node| (node.into(), Address::default())).collect(),
            image: Image::restore(1, &[1, 2, 3].map(process).map(broker)).unwrap(),
            now: Duration::ZERO,
        };
        (0..4).for_each(|node| scene.sessions.connected(process(node), 1, scene.now));
        scene.pass(1000, &[0, 1, 2, 3]);
        scene
    }

    /// Lets time pass in which only those nodes are heard. Returns who was ever taken for dead.
    fn pass(&mut self, ms: u64, heard: &[i32]) -> Vec<(i32, Death)> {
        let mut dead = Vec::new();
        for _ in 0..ms / TICK.as_millis() as u64 {
            self.now += TICK;
            for &node in heard {
                let pulse = Pulse { voter: Some(VoterId::from(node as u64)), ..Pulse::default() };
                self.sessions.beat(process(node), pulse, self.now);
            }
            self.sessions.review(&self.voters, &self.image, self.now);
            let death = |it: &Broker| Some((it.id.0, self.sessions.death_of(it, self.now)?));
            let new = self.image.brokers().filter_map(death).filter(|it| !dead.contains(it));
            dead.extend(new.collect::<Vec<_>>());
        }
        dead
    }
}

#[test]
fn silence_takes_a_session_and_a_closed_connection_a_moment() {
    let mut scene = Scene::new(&[1, 2, 3]);
    assert_eq!(scene.pass(2950, &[1, 2]), []);
    assert_eq!(scene.pass(50, &[1, 2]), [(3, Death::Silent)]);

    let mut scene = Scene::new(&[1, 2, 3]);
    scene.sessions.disconnected(process(3), scene.now);
    assert_eq!(scene.pass(100, &[1, 2]), [(3, Death::Closed)]);
}

#[test]
fn a_connection_that_is_reset_and_made_again_is_no_death() {
    let mut scene = Scene::new(&[1, 2, 3]);
    scene.sessions.disconnected(process(3), scene.now);
    assert_eq!(scene.pass(50, &[1, 2]), []);
    scene.sessions.connected(process(3), 1, scene.now);
    assert_eq!(scene.pass(10_000, &[1, 2, 3]), []);
}

#[test]
fn a_controller_that_was_cut_off_gives_everybody_a_new_session() {
    for (voters, own) in [(&[1, 2, 3][..], 1), (&[0], 0)] {
        let mut scene = Scene::new(voters);
        assert_eq!(scene.pass(10_000, &[own]), []);
        scene.sessions.disconnected(process(3), scene.now);
        assert_eq!(scene.pass(2950, &[own, 1, 2]), []);
        assert_eq!(scene.pass(50, &[own, 1, 2]), [(3, Death::Silent)]);
    }
}

#[test]
fn a_newcomer_is_a_duplicate_only_if_the_registered_process_proves_to_be_alive() {
    let newcomer = (NodeId(3), Incarnation(Uuid::from_u128(0)));
    let verdicts = |heard: &[i32], ms| {
        let mut scene = Scene::new(&[1, 2, 3]);
        scene.sessions.connected(newcomer, 1, scene.now);
        scene.pass(ms, heard);
        let Scene { sessions, image, now, .. } = &mut scene;
        sessions.beat(newcomer, Pulse::default(), *now);
        assert!(!sessions.is_duplicate(process(3), image, *now));
        (sessions.is_duplicate(newcomer, image, *now), sessions.is_unrivalled(newcomer, *now))
    };
    assert_eq!(verdicts(&[1, 2, 3], 500), (true, false));
    // Its machine has lost power, and so it never closed its connections.
    assert_eq!(verdicts(&[1, 2], 500), (false, false));
    assert_eq!(verdicts(&[1, 2], 3000), (false, true));
}
