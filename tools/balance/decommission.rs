//! `ringroad decommission`: cordons a broker, takes its leaderships and then its replicas, and
//! unregisters it once it is down. Each step goes by what the cluster shows, so running the command
//! again carries on.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringroad::balance::{Drain, Obstacle, PlannedMove, Racks, drain, hand_over, listed};
use ringroad::types::NodeId;
use ringroad::wire::own::layout::{CordonBrokerRequest, Layout};
use serde_json::{Value, json};

use super::execute::{Outcome, Stop, carry_out};
use super::link::{self, Link, Survey, Target};
use super::show::{self, counted};
use super::throttle::Throttle;
use super::{block_on, measure};
use crate::scripts::output::say_line;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Plans in a row of which no move succeeds.
const FRUITLESS_PLANS_MAX: usize = 3;
const PARTITIONS_NAMED_MAX: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The broker's node.id
    #[arg(value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    broker: i32,
    #[command(flatten)]
    target: Target,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let the broker have new replicas again; `ringroad balance` then refills it
    #[arg(long, conflicts_with_all = ["dry_run", "throttle"])]
    undo: bool,
    /// How long to measure the load, which decides where replicas go
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = link::time)]
    window: Duration,
    #[command(flatten)]
    throttle: Throttle,
    /// Print the moves and the outcome as JSON
    #[arg(long)]
    json: bool,
}

struct Job<'a> {
    args: &'a Args,
    link: &'a Link,
    stop: &'a Stop,
    id: NodeId,
}

pub fn run(args: Args) -> Result<ExitCode> {
    block_on(async {
        let (link, id) = (Link::open(&args.target).await?, NodeId(args.broker));
        Stop::guard(async |stop| Job { args: &args, link: &link, stop, id }.run().await).await
    })
}

impl Job<'_> {
    async fn run(&self) -> Result<ExitCode> {
        let (id, layout) = (self.id, self.link.layout(None).await?);
        let (is_registered, is_used) = (layout.broker(id).is_some(), self.holdings(&layout) > 0);
        let known = listed(&layout.brokers.iter().map(|it| it.id).collect::<Vec<_>>());
        ensure!(is_registered || is_used, "there is no broker {id}; the brokers are {known}");
        if self.args.undo {
            self.set_cordon(false).await?;
            return self.conclude(
                "uncordoned",
                &[],
                &format!("Broker {id} may be given replicas again."),
            );
        }
        let survey = measure(self.link, self.args.window, self.stop).await?;
        if self.stop.is_asked() {
            return Ok(ExitCode::FAILURE);
        }
        let plan = self.plan(&survey);
        // A partition without a leader need not keep the others waiting.
        let is_possible = plan.stuck.iter().all(|(obstacle, ..)| *obstacle == Obstacle::NoLeader);
        ensure!(is_possible, "{}\nNothing was changed.", self.complaint(&plan));
        if plan.crowded_count > 0 {
            let count = counted(plan.crowded_count, "partition");
            eprintln!("warning: {count} will have more replicas in one rack than before");
        }
        if self.args.dry_run {
            ensure!(plan.stuck.is_empty(), self.complaint(&plan));
            let mut moves = hand_over(&survey.layout, &survey.usages, id);
            let mut survey = survey;
            survey.layout.assume(moves.iter().map(|it| &it.change));
            moves.extend(self.plan(&survey).moves);
            let (table, summary) = (show::moves_table(&moves), show::summary(&moves));
            return self.conclude(
                "planned",
                &moves,
                &format!("{table}\n\nIt would take {summary}."),
            );
        }
        if is_registered {
            self.set_cordon(true).await?;
            self.tell(format!("Broker {id} is cordoned: it gets no new replicas."))?;
        }
        let done = self.args.throttle.around(self.link, self.empty(survey)).await?;
        if self.stop.is_asked() {
            let advice =
                format!("Broker {id} stays cordoned. Run this again to go on, or with --undo.");
            return self.conclude("interrupted", &done, &advice);
        }
        self.retire(&done).await
    }

    /// Returns the moves that were made, once no partition names the broker or on a signal.
    async fn empty(&self, mut survey: Survey) -> Result<Vec<PlannedMove>> {
        // Topics may have been created before the cordon.
        survey.layout = self.link.layout(None).await?;
        let leaders = hand_over(&survey.layout, &survey.usages, self.id);
        let mut done = self.make(&leaders).await?.done;
        let (mut fruitless, mut is_waiting) = (0, false);
        while !self.stop.is_asked() {
            survey.layout = self.link.layout(None).await?;
            let (plan, left) = (self.plan(&survey), self.holdings(&survey.layout));
            if left == 0 {
                break;
            }
            if plan.moves.is_empty() {
                ensure!(plan.stuck.is_empty(), self.complaint(&plan));
                self.check_progress(&survey.layout)?;
                if !std::mem::replace(&mut is_waiting, true) {
                    self.tell(format!(
                        "Waiting for {} begun earlier.",
                        counted(left, "reassignment")
                    ))?;
                }
                self.stop.pause(POLL_INTERVAL).await;
                continue;
            }
            let outcome = self.make(&plan.moves).await?;
            fruitless = if outcome.done.is_empty() { fruitless + 1 } else { 0 };
            done.extend(outcome.done);
            if !outcome.failed.is_empty() && !self.stop.is_asked() {
                ensure!(
                    fruitless < FRUITLESS_PLANS_MAX,
                    "broker {} still has replicas, and moving them keeps failing",
                    self.id
                );
                survey = measure(self.link, self.args.window, self.stop).await?;
            }
        }
        Ok(done)
    }

    async fn make(&self, moves: &[PlannedMove]) -> Result<Outcome> {
        if !moves.is_empty() {
            self.tell(format!("Making {}.", show::summary(moves)))?;
        }
        let outcome = carry_out(self.link, moves, self.stop).await?;
        outcome.warn_of_failures();
        Ok(outcome)
    }

    /// A reassignment that waits for a dead broker would keep the command waiting for ever.
    fn check_progress(&self, layout: &Layout) -> Result<()> {
        for partition in layout.partitions.iter().filter(|it| it.involves(self.id)) {
            let name = format!("{}-{}", partition.topic, partition.partition);
            ensure!(partition.leader.is_some(), "{name} cannot leave: {}", Obstacle::NoLeader);
            if let Some(dead) = partition.adding.iter().find(|&&id| !layout.is_live(id)) {
                bail!(
                    "{name} is being reassigned to broker {dead}, which is down. Start that broker, \
                     or cancel with `ringroad reassign-partitions --cancel`, and run this again"
                );
            }
        }
        Ok(())
    }

    async fn retire(&self, done: &[PlannedMove]) -> Result<ExitCode> {
        let (id, layout) = (self.id, self.link.layout(Some(BTreeSet::new())).await?);
        let (state, mut advice) = if layout.is_live(id) {
            let next = "Stop it, and run this again to unregister it.";
            ("drained", format!("Broker {id} holds nothing now. {next}"))
        } else {
            if layout.broker(id).is_some() {
                // Settings outlast a registration, and the id may be used again.
                self.set_cordon(false).await?;
                self.link.admin.unregister(id).await.context("cannot unregister the broker")?;
            }
            ("unregistered", format!("Broker {id} holds nothing now, and is unregistered."))
        };
        if self.is_voter().await {
            advice += &format!(
                "\nNode {id} is also a voter of the metadata quorum. Take it out with \
                 `ringroad metadata-quorum remove-controller`."
            );
        }
        self.conclude(state, done, &advice)
    }

    async fn is_voter(&self) -> bool {
        let quorum = self.link.admin.quorum().await;
        quorum.is_ok_and(|it| it.voters.iter().any(|voter| voter.node == self.id))
    }

    fn plan(&self, survey: &Survey) -> Drain {
        drain(&survey.layout, &survey.usages, &[self.id].into(), Racks::KeepIfPossible)
    }

    fn holdings(&self, layout: &Layout) -> usize {
        layout.partitions.iter().filter(|it| it.involves(self.id)).count()
    }

    async fn set_cordon(&self, is_cordoned: bool) -> Result<()> {
        let request = CordonBrokerRequest { broker: self.id, is_cordoned };
        self.link.set_cordon(request).await.context("cannot change cordoned.log.dirs")
    }

    fn complaint(&self, plan: &Drain) -> String {
        let groups = plan.stuck.chunk_by(|a, b| a.0 == b.0).map(|group| {
            let named = group.iter().take(PARTITIONS_NAMED_MAX);
            let names: Vec<_> = named.map(|(_, topic, index)| format!("{topic}-{index}")).collect();
            let more = if names.len() < group.len() { ", ..." } else { "" };
            let remedy = match group[0].0 {
                Obstacle::TooFewBrokers => {
                    "Add a broker, or lower the factor with `ringroad reassign-partitions`"
                }
                Obstacle::NoRoom | Obstacle::NoRack => "Add a broker, or free some space",
                Obstacle::NoLeader => "Start a broker that has the data, or delete the topic",
            };
            let count = counted(group.len(), "partition");
            format!("\n  {count} ({}{more}): {}. {remedy}.", names.join(", "), group[0].0)
        });
        format!("broker {} cannot be emptied:{}", self.id, groups.collect::<String>())
    }

    fn tell(&self, text: String) -> Result<()> {
        if !self.args.json {
            say_line(text)?;
        }
        Ok(())
    }

    fn conclude(&self, state: &str, moves: &[PlannedMove], text: &str) -> Result<ExitCode> {
        let moves: Value = moves.iter().map(show::move_json).collect();
        let report = json!({ "broker": self.id, "state": state, "moves": moves });
        say_line(if self.args.json { format!("{report:#}") } else { text.to_owned() })?;
        Ok(ExitCode::SUCCESS)
    }
}
