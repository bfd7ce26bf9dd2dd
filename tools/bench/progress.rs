//! One live line on stderr. indicatif draws nothing unless stderr is a terminal.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish};

use super::args::Mode;
use super::load::Load;

const REDRAW_INTERVAL: Duration = Duration::from_millis(500);

/// Shows `describe()` beside a spinner until `work` is done, then clears the line.
pub async fn showing<T>(work: impl Future<Output = T>, mut describe: impl FnMut() -> String) -> T {
    let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if line.is_hidden() {
        return work.await;
    }
    let drawing = async {
        loop {
            line.set_message(describe());
            line.tick();
            tokio::time::sleep(REDRAW_INTERVAL).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = drawing => match never as Infallible {},
    }
}

/// Describes the load's pace since the last call.
pub fn pace<'a>(label: &'a str, load: &'a Load) -> impl FnMut() -> String + 'a {
    let mut last = (Duration::ZERO, 0, 0);
    move || {
        let (now, opens_at) = (load.now(), load.window.opens_at());
        if now < opens_at {
            return format!("warming up, {:.0} s to go", (opens_at - now).as_secs_f64());
        }
        let meter = if load.args.mode == Mode::Produce { &load.produced } else { &load.consumed };
        let meter = meter.borrow();
        let (then, records, bytes) =
            std::mem::replace(&mut last, (now, meter.records, meter.bytes));
        let seconds = (now - then.max(opens_at)).as_secs_f64();
        format!(
            "{label}, {:.0} s: {} records/s, {:.1} MB/s, p99 {:.2} ms, {} retries",
            (now - opens_at).as_secs_f64(),
            HumanCount(((meter.records - records) as f64 / seconds) as u64),
            (meter.bytes - bytes) as f64 / seconds / 1e6,
            meter.latency_nanos.value_at_quantile(0.99) as f64 / 1e6,
            load.target.retries.get(),
        )
    }
}
