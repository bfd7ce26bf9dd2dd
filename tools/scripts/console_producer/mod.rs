//! `ringroad console-producer`: a record for each line of standard input.
//!
//! Status 0 means that every line was acknowledged. A bad line ends the run once the lines before
//! it are written, so that it can be taken up again from there.

mod args;
mod lines;

#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use ringroad::client::{self, Producer};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::signals::Signals;
pub use args::Args;
use args::Plan;
use lines::Lines;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD_MAX: usize = 16;

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (plan, topic) = (args.plan()?, &args.topic);
    let producer = Producer::start(&plan.cluster, topic, plan.producer.clone()).await;
    let producer = producer.with_context(|| format!("cannot write to topic {topic}"))?;
    let count = producer.partition_count();
    ensure!(
        args.partition.is_none_or(|partition| partition < count),
        "the partitions of topic {topic} are 0 to {}",
        count - 1
    );

    let mut signals = Signals::listen()?;
    let mut pump = Pump { plan, producer, lines: Lines::default(), taken: 0 };
    let outcome = match pump.run(&mut signals).await {
        Err(Stop::Undelivered(error)) => Err(error),
        Err(Stop::BadInput(error)) => pump.flush(&mut signals).await.and(Err(error)),
        Ok(status) => pump.flush(&mut signals).await.map(|last| last.unwrap_or(status)),
    };
    if outcome.as_ref().is_ok_and(|&status| status != ExitCode::SUCCESS) {
        eprintln!("Stopped by a signal. Lines written: {}", pump.taken);
    }
    outcome.map_err(|error| match pump.producer.acknowledged() {
        all if all == pump.taken => anyhow!("{error:#}. Lines written before it: {all}"),
        some => anyhow!("{error:#}. Of {} lines read, {some} were acknowledged", pump.taken),
    })
}

enum Stop {
    BadInput(anyhow::Error),
    Undelivered(anyhow::Error),
}

struct Pump {
    plan: Plan,
    producer: Producer,
    lines: Lines,
    /// Lines handed to the producer.
    taken: u64,
}

impl Pump {
    /// Until the input ends or a signal comes. Leaves the last flush to the caller.
    async fn run(&mut self, signals: &mut Signals) -> Result<ExitCode, Stop> {
        let (mut input, mut send_at) = (read_input(), None);
        loop {
            let reading = async {
                match send_at {
                    Some(deadline) => timeout_at(deadline, input.recv()).await.ok(),
                    None => Some(input.recv().await),
                }
            };
            let read = tokio::select! {
                biased;
                status = signals.next() => return Ok(status),
                read = reading => read,
            };
            let ended = matches!(read, Some(None));
            match read {
                Some(Some(Ok(chunk))) => self.lines.feed(&chunk),
                Some(Some(Err(error))) => {
                    return Err(Stop::BadInput(anyhow!("cannot read standard input: {error}")));
                }
                Some(None) => self.lines.end(),
                None => {}
            }
            loop {
                let more = self.take_line().map_err(Stop::BadInput)?;
                let is_due = !more && send_at.is_some_and(|deadline| deadline <= Instant::now());
                if is_due || self.producer.held_bytes() > self.plan.held_bytes_max {
                    if let Some(status) = self.flush(signals).await.map_err(Stop::Undelivered)? {
                        return Ok(status);
                    }
                    send_at = None;
                }
                if !more {
                    break;
                }
            }
            if ended {
                return Ok(ExitCode::SUCCESS);
            }
            if self.producer.held_bytes() > 0 {
                send_at.get_or_insert_with(|| Instant::now() + self.plan.linger);
            }
        }
    }

    /// Hands the next whole line to the producer, if there is one.
    fn take_line(&mut self) -> anyhow::Result<bool> {
        let (number, limit) = (self.lines.count + 1, self.plan.producer.request_bytes);
        let too_long = || anyhow!("line {number} does not fit in max.request.size, {limit} bytes");
        let Some(line) = self.lines.next() else {
            return if self.lines.unfinished_bytes() > limit { Err(too_long()) } else { Ok(false) };
        };
        let record = self.plan.format.parse(line).with_context(|| format!("line {number}"))?;
        if record.batch_bytes() > limit {
            return Err(too_long());
        }
        self.producer.push(&record);
        self.taken += 1;
        Ok(true)
    }

    /// Sees the flush through one signal, and returns its status. Gives up on a second.
    async fn flush(&mut self, signals: &mut Signals) -> anyhow::Result<Option<ExitCode>> {
        let mut flushing = std::pin::pin!(self.producer.flush());
        let undelivered = |error: client::Error| anyhow!("cannot write: {error}");
        let status = tokio::select! {
            biased;
            flushed = &mut flushing => return flushed.map(|()| None).map_err(undelivered),
            status = signals.next() => status,
        };
        tracing::warn!("waiting for acknowledgements; another signal gives up");
        let flushed = signals.unless_stopped(flushing).await.context("stopped by a signal")?;
        flushed.map(|()| Some(status)).map_err(undelivered)
    }
}

/// Reads on a thread of its own, since a terminal or a file cannot be polled.
fn read_input() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD_MAX);
    let prompts = io::stdin().is_terminal() && io::stdout().is_terminal();
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            if prompts {
                let _ = io::stdout().write_all(b">").and_then(|()| io::stdout().flush());
            }
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|count| buffer[..count].to_vec()),
            };
            if sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}
