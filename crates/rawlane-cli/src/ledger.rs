//! The ledger in a few lines, for people.

use indicatif::{HumanBytes, HumanCount};
use rawlane::{Report, SendReport};

const GAPS_SHOWN: usize = 4;

pub fn received(report: &Report) -> String {
    let outcomes = &report.outcomes;
    let others = those_that_happened(&[
        (outcomes.duplicate, "duplicate"),
        (outcomes.late, "late"),
        (outcomes.stray, "stray"),
        (outcomes.malformed, "malformed"),
        (outcomes.foreign, "foreign"),
        (outcomes.control, "control"),
        (outcomes.overrun, "overrun"),
    ]);
    let events = those_that_happened(&[
        (report.reordered, "reordered"),
        (report.restarts, "restarts"),
        (report.host_drops.unwrap_or(0), "dropped on this host"),
    ]);
    format!(
        "received {} packets: {} placed{others}\nlost {}{}{events}\npayload {}",
        HumanCount(report.received),
        HumanCount(outcomes.placed),
        HumanCount(report.lost),
        gaps(&report.gaps),
        HumanBytes(report.payload_bytes),
    )
}

pub fn sent(report: &SendReport) -> String {
    let faults = those_that_happened(&[
        (report.dropped, "dropped"),
        (report.reordered, "reordered"),
        (report.duplicated, "duplicated"),
    ]);
    let purpose = if faults.is_empty() { "" } else { " on purpose" };
    let (packets, bytes) = (HumanCount(report.sent), HumanBytes(report.payload_bytes));
    let failed = those_that_happened(&[(report.failed, "failed")]);
    format!("sent {packets} packets ({bytes} of payload){faults}{purpose}{failed}")
}

/// The first few runs of missing keys, in brackets after a space.
pub fn gaps(gaps: &[(u64, u64)]) -> String {
    if gaps.is_empty() {
        return String::new();
    }
    let run = |&(first, len): &(u64, u64)| match len {
        1 => first.to_string(),
        _ => format!("{first}-{}", first.wrapping_add(len).wrapping_sub(1)),
    };
    let shown: Vec<_> = gaps.iter().take(GAPS_SHOWN).map(run).collect();
    let more = if gaps.len() > GAPS_SHOWN { ", ..." } else { "" };
    format!(" (keys {}{more})", shown.join(", "))
}

fn those_that_happened(counts: &[(u64, &str)]) -> String {
    let happened = counts.iter().filter(|(count, _)| *count > 0);
    happened
        .map(|(count, what)| format!(", {} {what}", HumanCount(*count)))
        .collect()
}
