//! The ledger in a few lines, for people.

use std::cmp::Reverse;

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use rawlane::{
    Format, LegReport, Outcomes, Report, Segment, SegmentCause, SendReport, SourceReport,
};

use crate::text::{counted, duration, printable};

const GAPS_SHOWN: usize = 4;
const SOURCES_SHOWN: usize = 4;

/// Whether a warning already tells of packets that came and could not be received.
pub fn explains_silence(report: &Report) -> bool {
    let signs = ["so they are lost", "drops frames that exceed its MTU"];
    (report.warnings.iter()).any(|warning| signs.iter().any(|sign| warning.contains(sign)))
}

/// Loss in the stream's own units, each after a comma.
pub fn units((frames, time): (Option<u64>, Option<Duration>), format: Option<Format>) -> String {
    let noun = format.map_or("frame", Format::frame_noun);
    let frames = frames
        .filter(|&frames| frames > 0)
        .map(|frames| format!(", in {}", counted(frames, noun)));
    let time = time.filter(|time| !time.is_zero());
    let time = time.map(|time| format!(", {} of the stream", duration(time.as_secs_f64())));
    frames.into_iter().chain(time).collect()
}

/// In the units of this format.
pub fn received(report: &Report, format: Option<Format>) -> String {
    let outcomes = &report.outcomes;
    let others = not_placed(outcomes);
    let is_own = |segment: &&Segment| segment.cause != SegmentCause::Rotation;
    let segments = report.segments.iter().filter(is_own).count();
    let events = those_that_happened(&[
        (report.reordered, "reordered"),
        (
            report.restarts,
            if report.restarts == 1 {
                "restart"
            } else {
                "restarts"
            },
        ),
        (segments as u64 * u64::from(segments > 1), "segments"),
        (report.passed_over, "passed over"),
        (report.truncated, "cut by the snap length"),
        (report.host_drops.unwrap_or(0), "dropped on this host"),
    ]);
    format!(
        "received {} packets: {} placed{others}\nlost {}{}{}{events}{}{}\npayload {}",
        HumanCount(report.received),
        HumanCount(outcomes.placed),
        HumanCount(report.lost),
        gaps(&report.gaps),
        units((report.incomplete_frames, report.lost_time), format),
        legs(report),
        sources(report, format),
        HumanBytes(report.payload_bytes),
    )
}

/// A line for a stream of frames, which names the first few that lack a packet.
pub fn frames(report: &Report, is_learned: bool) -> Option<String> {
    let packets = report.packets_per_frame?;
    let mut runs: Vec<(u64, u64)> = Vec::new();
    for &(key, len) in &report.gaps {
        let (first, last) = (
            key / packets,
            key.saturating_add(len.saturating_sub(1)) / packets,
        );
        match runs.last_mut() {
            Some((start, count)) if (*start..=start.saturating_add(*count)).contains(&first) => {
                *count = (*count).max(last - *start + 1);
            }
            _ => runs.push((first, last - first + 1)),
        }
    }
    let learned = if is_learned { ", as learned" } else { "" };
    let incomplete = match runs.is_empty() {
        true => "none is incomplete".into(),
        false => format!("incomplete: {}", first_runs(&runs)),
    };
    let first = report.first_key? / packets;
    Some(format!(
        "frames of {packets} packets{learned}, from number {first}; {incomplete}"
    ))
}

/// The other outcomes, each after a comma.
pub fn not_placed(outcomes: &Outcomes) -> String {
    those_that_happened(&[
        (outcomes.duplicate, "duplicate"),
        (outcomes.late, "late"),
        (outcomes.stray, "stray"),
        (outcomes.malformed, "malformed"),
        (outcomes.foreign, "foreign"),
        (outcomes.control, "control"),
        (outcomes.overrun, "overrun"),
    ])
}

/// A line for each leg, after a line break.
fn legs(report: &Report) -> String {
    let line = |leg: &LegReport| {
        let (received, lost) = (HumanCount(leg.received), HumanCount(leg.lost));
        format!(
            "\n  leg {}: {received} received, {lost} lost",
            printable(&leg.name)
        )
    };
    report.legs.iter().map(line).collect()
}

/// A line for several sources, and one each for those that lost most, after line breaks.
fn sources(report: &Report, format: Option<Format>) -> String {
    if report.sources.len() < 2 {
        return String::new();
    }
    let lossy = lossy_sources(report);
    let line = |source: &&SourceReport| {
        let (placed, lost) = (HumanCount(source.placed), HumanCount(source.lost));
        let units = units((source.incomplete_frames, source.lost_time), format);
        format!(
            "\n  source {}: {placed} placed, {lost} lost{units}",
            source.id
        )
    };
    let worst: String = lossy.iter().take(SOURCES_SHOWN).map(line).collect();
    let more = if lossy.len() > SOURCES_SHOWN {
        "\n  ..."
    } else {
        ""
    };
    let count = HumanCount(report.sources.len() as u64);
    format!("\n{count} sources, {} with loss{worst}{more}", lossy.len())
}

/// The sources that lost anything, the worst first.
pub fn lossy_sources(report: &Report) -> Vec<&SourceReport> {
    let mut lossy: Vec<_> = report
        .sources
        .iter()
        .filter(|source| source.lost > 0)
        .collect();
    lossy.sort_by_key(|source| Reverse(source.lost));
    lossy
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
    let lag = lag(report);
    let control = match report.control {
        0 => String::new(),
        count => format!(" and {} control packets", HumanCount(count)),
    };
    format!("sent {packets} packets ({bytes} of payload){control}{faults}{purpose}{failed}{lag}")
}

/// A line on a lag that is more than any host's usual jitter.
fn lag(report: &SendReport) -> String {
    let [lag, lost] = [report.max_lag, report.lost_time].map(|time| time.as_secs_f64());
    match (lag, lost) {
        (..0.1, _) => String::new(),
        (_, 0.0) => format!("\nfell up to {lag:.3} s behind its schedule"),
        _ => {
            format!("\nfell up to {lag:.3} s behind its schedule, and did not make up {lost:.3} s")
        }
    }
}

/// The first few runs of missing keys, in brackets after a space.
pub fn gaps(gaps: &[(u64, u64)]) -> String {
    if gaps.is_empty() {
        return String::new();
    }
    format!(" (keys {})", first_runs(gaps))
}

fn first_runs(gaps: &[(u64, u64)]) -> String {
    let run = |&(first, len): &(u64, u64)| match len {
        1 => first.to_string(),
        _ => format!("{first}-{}", first.wrapping_add(len).wrapping_sub(1)),
    };
    let shown: Vec<_> = gaps.iter().take(GAPS_SHOWN).map(run).collect();
    let more = if gaps.len() > GAPS_SHOWN { ", ..." } else { "" };
    shown.join(", ") + more
}

pub fn those_that_happened(counts: &[(u64, &str)]) -> String {
    let happened = counts.iter().filter(|(count, _)| *count > 0);
    happened
        .map(|(count, what)| format!(", {} {what}", HumanCount(*count)))
        .collect()
}
