#!/usr/bin/env python3
"""Removes each safety rule in turn from a copy of the source, and checks that its test then fails.

It builds the copy once for each rule. `--list` only checks that every rule can still be found.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIED = ["Cargo.toml", "Cargo.lock", "README.md", "src", "tools", "tests", "benches", "tuning"]


@dataclass(frozen=True)
class Rule:
    test: str
    file: str
    code: str
    without: str


RULES = [
    Rule(
        "kip_101_a_follower_keeps_what_lies_past_its_stale_watermark",
        "src/partition/follower.rs",
        "end => Correction::Truncate(end),",
        "_ => Correction::Truncate(log.start),",
    ),
    Rule(
        "kip_279_replicas_agree_after_two_quick_failovers",
        "src/partition/follower.rs",
        "epoch < last_epoch || end < offset",
        "end < offset",
    ),
    Rule(
        "kip_320_a_fetch_of_another_epoch_is_refused_and_does_not_count",
        "src/partition/role.rs",
        "claimed != LeaderEpoch::NONE && claimed < epoch",
        "false",
    ),
    Rule(
        "kip_497_the_isr_changes_only_by_compare_and_set",
        "src/controller/reports.rs",
        "== (Some(from), leader_epoch, partition_epoch)",
        "== (Some(from), leader_epoch, state.partition_epoch)",
    ),
    Rule(
        "kip_497_the_watermark_waits_for_a_member_until_the_controller_has_dropped_it",
        "src/partition/isr.rs",
        "self.members.contains(&it.node) || proposed.contains(&it.node)",
        "(proposed.is_empty() && self.members.contains(&it.node)) || proposed.contains(&it.node)",
    ),
    Rule(
        "kip_497_the_watermark_waits_for_a_proposed_member_however_long_the_answer_takes",
        "src/partition/isr.rs",
        "!proposal.joining.iter().all(may_join)",
        "true",
    ),
    Rule(
        "kip_841_a_fenced_stopping_or_failed_replica_cannot_join_the_isr",
        "src/controller/reports.rs",
        "&& partition.can_serve(node)",
        "",
    ),
    Rule(
        "kip_903_a_late_proposal_cannot_admit_a_broker_that_was_wiped_since",
        "src/controller/reports.rs",
        "&& joining.iter().any(vouched)",
        "",
    ),
    Rule(
        "kip_966_the_watermark_stands_below_the_minimum_isr",
        "src/partition/isr.rs",
        "if self.is_below_minimum() {",
        "if false {",
    ),
    Rule(
        "kip_966_replicas_dropped_below_the_minimum_stay_eligible",
        "src/controller/elections.rs",
        "if self.state.isr.len() >= self.state.min_isr {",
        "if true {",
    ),
    Rule(
        "kip_966_the_last_replica_standing_is_not_preferred_after_an_unclean_restart",
        "src/controller/brokers.rs",
        "if !intact {",
        "if false {",
    ),
    Rule(
        "a_follower_joins_the_isr_only_at_the_watermark",
        "src/partition/leadership.rs",
        "self.high_watermark.max(self.epoch_start)",
        "self.epoch_start",
    ),
    Rule(
        "a_follower_joins_the_isr_only_at_the_start_of_the_epoch",
        "src/partition/leadership.rs",
        "self.high_watermark.max(self.epoch_start)",
        "self.high_watermark",
    ),
    Rule(
        "kip_207_a_new_leader_names_no_offset_until_its_watermark_reaches_its_epoch",
        "src/partition/leadership.rs",
        "self.high_watermark < self.epoch_start",
        "false",
    ),
    Rule(
        "a_reassignment_finishes_only_with_the_minimum_isr",
        "src/controller/reassignment.rs",
        "in_sync >= self.config.min_insync_replicas.min(target.len())",
        "in_sync >= 1",
    ),
    Rule(
        "what_a_replica_fetched_before_it_was_dropped_does_not_count_when_it_returns",
        "src/controller/reassignment.rs",
        "if drops_some {",
        "if false {",
    ),
    Rule(
        "truncation_rolls_back_producer_state",
        "src/shard/follow.rs",
        "state.producers = producers;",
        "",
    ),
    Rule(
        "after_the_append_the_only_errors_mean_unknown",
        "src/partition/leadership.rs",
        "ResponseError::NotEnoughReplicasAfterAppend",
        "ResponseError::NotEnoughReplicas",
    ),
    Rule(
        "watermarks_recover_without_a_new_write",
        "src/partition/leadership.rs",
        "self.isr.fetched(fetch, self.own_end, now)?;",
        "self.isr.fetched(fetch, self.own_end, now)?; "
        "if self.own_end == self.epoch_start { return Ok(()); }",
    ),
    Rule(
        "kip_890_a_write_that_a_marker_has_overtaken_opens_no_transaction",
        "src/partition/transactions.rs",
        "now.last_marker != guard.last_marker",
        "false",
    ),
    Rule(
        "kip_890_a_late_marker_does_not_end_the_next_transaction",
        "src/partition/transactions.rs",
        "ending.author.epoch == known.epoch && is_late",
        "is_late && false",
    ),
    Rule(
        "kip_890_a_late_end_does_not_end_the_next_transaction",
        "src/coordinator/transactions/requests.rs",
        "_ if !is_current => Err(ProducerFenced),",
        "",
    ),
    Rule(
        "the_last_stable_offset_is_exclusive_and_waits_for_the_marker_to_be_committed",
        "src/partition/producers.rs",
        "first.max(log_start)",
        "(first + 1).max(log_start)",
    ),
    Rule(
        "a_fenced_node_registers_again",
        "src/cluster/broker.rs",
        "self.standing(image).is_none()",
        "self.standing(image).is_none() && false",
    ),
]


def check_fits(file: str, code: str) -> None:
    if (ROOT / file).read_text().count(code) != 1:
        sys.exit(f"error: {file} does not hold {code!r} exactly once")


@contextmanager
def copy_of_source() -> Iterator[Path]:
    """Inside the target folder, whose built libraries it can share."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as copy:
        subprocess.run(["cp", "-r", *COPIED, copy], cwd=ROOT, check=True)
        yield Path(copy)


@contextmanager
def changed(file: Path, code: str, replacement: str) -> Iterator[None]:
    original = file.read_text()
    file.write_text(original.replace(code, replacement))
    yield
    file.write_text(original)


def fails_without(rule: Rule, copy: Path) -> bool:
    tests = (ROOT / "tests" / "broker").rglob("*.rs")
    needs_nodes = any(f"fn {rule.test}(" in path.read_text() for path in tests)
    command = ["cargo", "test", "--test=broker" if needs_nodes else "--lib", rule.test]
    environment = os.environ | {"CARGO_TARGET_DIR": str(copy.parent)}
    with changed(copy / rule.file, rule.code, rule.without):
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    if "test result:" not in done.stdout:
        sys.exit(f"error: without its rule, {rule.test} does not build:\n{done.stderr}")
    return f"{rule.test} ... FAILED" in done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="build nothing")
    parser.add_argument("pattern", nargs="?", default="", help="only tests whose names hold this")
    options = parser.parse_args()
    rules = [rule for rule in RULES if options.pattern in rule.test]
    for rule in rules:
        check_fits(rule.file, rule.code)
    if options.list:
        print("\n".join(f"{rule.test}: {rule.file}" for rule in rules))
        return

    survivors = 0
    with copy_of_source() as copy:
        for rule in rules:
            fails = fails_without(rule, copy)
            print(f"{rule.test}: {'fails, as it should' if fails else 'STILL PASSES'}", flush=True)
            survivors += not fails
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
