//! `ringroad balance` and `ringroad decommission`. The planners are in `src/balance`.

pub mod decommission;
mod execute;
pub mod link;
pub mod show;
mod throttle;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use ringroad::balance::{Goal, Load, Plan, even_out};
use ringroad::types::NodeId;
use serde_json::{Value, json};

use execute::{Stop, carry_out};
use link::{Link, Survey, Target};
use show::{counted, number, plain, size};
use throttle::Throttle;

use crate::scripts::output::say_line;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Carry the moves out
    #[arg(long)]
    execute: bool,
    /// How long to measure the load
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = link::time)]
    window: Duration,
    /// How far from the mean a broker may be
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    tolerance: u8,
    /// Move no replica, and so copy nothing
    #[arg(long, conflicts_with = "throttle")]
    leaders_only: bool,
    #[command(flatten)]
    throttle: Throttle,
    /// Print the loads, the moves and the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = crate::runtime()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

pub fn run(args: Args) -> Result<ExitCode> {
    block_on(async {
        let link = Link::open(&args.target).await?;
        Stop::guard(async |stop| balance(&args, &link, stop).await).await
    })
}

async fn balance(args: &Args, link: &Link, stop: &Stop) -> Result<ExitCode> {
    let survey = measure(link, args.window, stop).await?;
    if stop.is_asked() {
        return Ok(ExitCode::FAILURE);
    }
    let goal = Goal {
        tolerance: f64::from(args.tolerance) / 100.0,
        copies_max: if args.leaders_only { 0 } else { usize::MAX },
        pinned: Default::default(),
    };
    let plan = even_out(&survey.layout, &survey.usages, &goal);
    if !args.json {
        say_line(describe(args, &survey, &plan))?;
    }
    let mut outcome = None;
    if args.execute {
        let mut live = survey.layout.brokers.iter().filter(|it| it.is_live).map(|it| it.id);
        if let Some(id) = live.find(|id| !survey.usages.contains_key(id)) {
            bail!("nothing was moved, because the load of broker {id} is not known");
        }
        let work = carry_out(link, &plan.moves, stop);
        outcome.insert(args.throttle.around(link, work).await?).warn_of_failures();
    }
    match &outcome {
        _ if args.json => {
            let mut report = to_json(args, &survey, &plan);
            report["executed"] = outcome.as_ref().map(|it| it.to_json()).into();
            say_line(format_args!("{report:#}"))?;
        }
        _ if plan.moves.is_empty() => {}
        None => say_line("Nothing was changed. --execute measures again and makes the moves.")?,
        Some(it) => say_line(format_args!(
            "Made {} of {}.",
            it.done.len(),
            counted(plan.moves.len(), "move")
        ))?,
    }
    Ok(u8::from(outcome.is_some_and(|it| !it.failed.is_empty())).into())
}

async fn measure(link: &Link, window: Duration, stop: &Stop) -> Result<Survey> {
    let line =
        indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    link.survey(async move {
        line.set_message(format!("measuring for {}", humantime::format_duration(window)));
        line.enable_steady_tick(Duration::from_millis(200));
        stop.pause(window).await;
    })
    .await
}

fn describe(args: &Args, survey: &Survey, plan: &Plan) -> String {
    let window = humantime::format_duration(args.window);
    let measured = |id| survey.usages.get(&id).map(|usage| usage.load());
    let mut parts =
        vec![format!("Measured over {window}:\n{}", loads_table(survey, plan, measured))];
    if !plan.moves.is_empty() {
        parts.push(show::moves_table(&plan.moves));
        let table = loads_table(survey, plan, |id| plan.after.get(&id).copied());
        parts.push(format!("Expected after {}:\n{table}", show::summary(&plan.moves)));
    }
    let tolerance = args.tolerance;
    let mut verdict = match (plan.is_even, plan.moves.is_empty()) {
        (true, true) => format!(
            "No move is needed: every difference is within {tolerance}%, or too small to matter."
        ),
        (true, false) => {
            format!("Every difference is then within {tolerance}%, or too small to matter.")
        }
        (false, _) => format!(
            "Some brokers stay more than {tolerance}% from the mean: no further move was found that helps. Partitions \
             are not split, and moves keep to the racks and the free disk space."
        ),
    };
    let unsettled = survey.layout.partitions.iter().filter(|it| !it.is_settled()).count();
    if unsettled > 0 {
        let count = counted(unsettled, "partition");
        verdict += &format!("\nLeft alone, as being reassigned or not wholly in sync: {count}.");
    }
    parts.push(verdict);
    parts.join("\n\n")
}

/// Each figure with its distance from the mean of the brokers that take part.
fn loads_table(survey: &Survey, plan: &Plan, load_of: impl Fn(NodeId) -> Option<Load>) -> String {
    let figures = |id| load_of(id).map(<[f64; 4]>::from);
    let taking_part: Vec<_> = plan.after.keys().filter_map(|&id| figures(id)).collect();
    let mean =
        |at: usize| taking_part.iter().map(|it| it[at]).sum::<f64>() / taking_part.len() as f64;
    let rows =
        survey.layout.brokers.iter().map(|broker| {
            let rack = broker.rack.as_deref().map_or("-".to_owned(), plain);
            let state = show::state(broker, survey.usages.contains_key(&broker.id));
            let cells = [size, number, size, number].into_iter().enumerate().map(|(at, format)| {
                match figures(broker.id).map(|it| it[at]) {
                    None => "-".to_owned(),
                    Some(it) if mean(at) >= 1.0 && plan.after.contains_key(&broker.id) => {
                        format!(
                            "{} {:>+4}%",
                            format(it),
                            ((it / mean(at) - 1.0) * 100.0).round() as i64
                        )
                    }
                    Some(it) => format(it),
                }
            });
            [broker.id.to_string(), rack, state.to_owned()].into_iter().chain(cells).collect()
        });
    show::table(&["BROKER", "RACK", "STATE", "BYTES/S", "REQUESTS/S", "DISK", "REPLICAS"], 3, rows)
}

fn to_json(args: &Args, survey: &Survey, plan: &Plan) -> Value {
    let brokers = survey.layout.brokers.iter().map(|broker| {
        let usage = survey.usages.get(&broker.id);
        json!({
            "id": broker.id,
            "rack": broker.rack,
            "state": show::state(broker, usage.is_some()),
            "disk_free_bytes": usage.map(|it| it.disk_free_bytes),
            "measured": usage.map(|it| it.load()),
            "expected": plan.after.get(&broker.id),
        })
    });
    json!({
        "window_seconds": args.window.as_secs_f64(),
        "brokers": brokers.collect::<Value>(),
        "moves": plan.moves.iter().map(show::move_json).collect::<Value>(),
        "even_afterwards": plan.is_even,
    })
}
