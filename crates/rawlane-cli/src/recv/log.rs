//! What `recv` says while it runs. A thread of its own says it, as standard error may block.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use rawlane::{Format, Report};

use super::latest::Latest;
use crate::ledger::{self, those_that_happened};
use crate::terminal::{Progress, TICK};
use crate::text::{counted, duration, printable};
use crate::threads::Periodic;

/// So many lines of one kind may come a second apart, and after that one in each `REFILL`.
const BURST: u32 = 10;
const SPACING: Duration = Duration::from_secs(1);
const REFILL: Duration = Duration::from_secs(10);
const LONG_SILENCE: Duration = Duration::from_secs(10);

/// Only a live stream's news is told as it happens. `is_asked` calls for a line of status.
pub fn start(
    latest: Arc<Latest>,
    (is_live, format): (bool, Option<Format>),
    is_asked: Arc<AtomicBool>,
) -> Result<Periodic> {
    let (mut progress, mut news) = (Progress::new(), News::new(format, Instant::now()));
    Periodic::start("log", TICK, move || {
        let look = |ledger: &Report| match is_live {
            true => (ledger.without_lists(), news.lines(ledger, Instant::now())),
            false => (ledger.without_lists(), Vec::new()),
        };
        let (ledger, mut lines) = latest.read(look);
        let lost = format!(", {} lost", HumanCount(ledger.lost));
        progress.show(ledger.received, ledger.payload_bytes, &lost);
        // A capture's warnings wait for its end, when their counts are complete.
        if is_live {
            progress.warn(&ledger.warnings);
        }
        if is_asked.swap(false, Relaxed) {
            lines.push(format!("status: {}", status(&latest)));
        }
        lines.iter().for_each(|line| progress.say(&printable(line)));
    })
}

/// The whole run so far, in one line.
pub fn status(latest: &Latest) -> String {
    let written = latest.output.written();
    latest.read(|ledger| {
        format!(
            "{} received, {} placed{}; {} lost{}; {}; {} written to {}",
            HumanCount(ledger.received),
            HumanCount(ledger.outcomes.placed),
            ledger::not_placed(&ledger.outcomes),
            HumanCount(ledger.lost),
            those_that_happened(&[(ledger.host_drops.unwrap_or(0), "dropped on this host")]),
            counted(ledger.segments.len() as u64, "segment"),
            HumanBytes(written.bytes),
            counted(written.files, "file"),
        )
    })
}

/// What has not been told yet. A line covers all that has happened since the last of its kind.
struct News {
    format: Option<Format>,
    told: Report,
    told_at: Instant,
    told_segments: usize,
    told_of_legs: Vec<u64>,
    /// The packets so far, when the last of them was noticed, and whether the silence has been told.
    heard: (u64, Instant, bool),
    of_loss: Allowance,
    of_segments: Allowance,
    of_legs: Allowance,
}

impl News {
    fn new(format: Option<Format>, now: Instant) -> Self {
        Self {
            format,
            told: Report::default(),
            told_at: now,
            told_segments: 1,
            told_of_legs: Vec::new(),
            heard: (0, now, false),
            of_loss: Allowance::new(now),
            of_segments: Allowance::new(now),
            of_legs: Allowance::new(now),
        }
    }

    fn lines(&mut self, ledger: &Report, now: Instant) -> Vec<String> {
        let kinds = [Self::silence, Self::segment, Self::loss, Self::legs];
        (kinds.into_iter().filter_map(|kind| kind(self, ledger, now))).collect()
    }

    fn silence(&mut self, ledger: &Report, now: Instant) -> Option<String> {
        let (packets, (before, since, is_told)) =
            (ledger.received + ledger.passed_over, self.heard);
        let time = duration((now - since).as_secs_f64());
        if packets != before {
            self.heard = (packets, now, false);
            return is_told.then(|| format!("packets have come again, after {time}"));
        }
        self.heard.2 = packets > 0 && now - since >= LONG_SILENCE;
        (self.heard.2 && !is_told).then(|| format!("no packet has come for {time}"))
    }

    /// A leg's loss costs nothing until another has the same, so it would go unnoticed.
    fn legs(&mut self, ledger: &Report, now: Instant) -> Option<String> {
        self.told_of_legs.resize(ledger.legs.len(), 0);
        let risen =
            (ledger.legs.iter().zip(&self.told_of_legs)).filter(|(leg, told)| leg.lost > **told);
        let each = risen
            .map(|(leg, _)| format!("the leg {:?} has lacked {}", leg.name, HumanCount(leg.lost)));
        let each: Vec<_> = each.collect();
        (!each.is_empty() && self.of_legs.take(now)).then_some(())?;
        self.told_of_legs = ledger.legs.iter().map(|leg| leg.lost).collect();
        Some(format!("{} in all", each.join(" and ")))
    }

    fn segment(&mut self, ledger: &Report, now: Instant) -> Option<String> {
        let (last, untold) = ledger.segments.get(self.told_segments..)?.split_last()?;
        self.of_segments.take(now).then_some(())?;
        self.told_segments = ledger.segments.len();
        let others = match untold.len() {
            0 => String::new(),
            others => format!(", after {}", counted(others as u64, "other")),
        };
        let (number, key, cause) = (self.told_segments - 1, last.first_key, last.cause.name());
        Some(format!(
            "segment {number} began at key {key} ({cause}){others}"
        ))
    }

    fn loss(&mut self, ledger: &Report, now: Instant) -> Option<String> {
        let rise = |count: fn(&Report) -> u64| count(ledger).saturating_sub(count(&self.told));
        let lost = rise(|report| report.lost);
        let others = those_that_happened(&[
            (rise(|report| report.unplaced), "unplaced"),
            (
                rise(|report| report.host_drops.unwrap_or(0)),
                "dropped on this host",
            ),
        ]);
        if lost == 0 && others.is_empty() {
            self.told_at = now;
            return None;
        }
        self.of_loss.take(now).then_some(())?;
        let line = format!(
            "lost {}{others} in {}{}; {} lost in all{}",
            HumanCount(lost),
            duration((now - self.told_at).as_secs_f64()),
            self.whose(ledger),
            HumanCount(ledger.lost),
            ledger::units((ledger.incomplete_frames, ledger.lost_time), self.format),
        );
        (self.told, self.told_at) = (ledger.abridged(), now);
        Some(line)
    }

    /// Names the source that has lost most since the last line.
    fn whose(&self, ledger: &Report) -> String {
        let before = self.told.sources.iter().map(|source| source.lost);
        let rises = ledger
            .sources
            .iter()
            .zip(before.chain(std::iter::repeat(0)));
        let rises = rises.map(|(source, before)| (source.lost.saturating_sub(before), &source.id));
        let lossy = rises.filter(|&(lost, _)| lost > 0 && ledger.sources.len() > 1);
        match (lossy.clone().count(), lossy.max()) {
            (_, None) => String::new(),
            (1, Some((_, id))) => format!(", of source {id}"),
            (count, Some((_, id))) => format!(", of {count} sources and most of {id}"),
        }
    }
}

/// A token bucket.
struct Allowance {
    /// When it will be full again.
    full_at: Instant,
    next_at: Instant,
}

impl Allowance {
    fn new(now: Instant) -> Self {
        Self {
            full_at: now,
            next_at: now,
        }
    }

    fn take(&mut self, now: Instant) -> bool {
        let is_allowed = now >= self.next_at && self.full_at <= now + REFILL * (BURST - 1);
        if is_allowed {
            (self.full_at, self.next_at) = (self.full_at.max(now) + REFILL, now + SPACING);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use rawlane::Segment;

    use super::*;

    #[test]
    fn a_silence_and_a_leg_s_loss_are_each_told_once() {
        let (start, mut ledger) = (Instant::now(), Report::default());
        let mut news = News::new(None, start);
        let mut at =
            |ledger: &Report, second| news.lines(ledger, start + SPACING * second).concat();
        assert_eq!(at(&ledger, 20), "");
        ledger.received = 1;
        let told = [21, 30, 31, 60].map(|second| at(&ledger, second));
        assert_eq!(told, ["", "", "no packet has come for 10 s", ""]);
        ledger.received = 2;
        assert_eq!(at(&ledger, 61), "packets have come again, after 40 s");
        ledger.legs.resize(2, Default::default());
        (ledger.legs[1].name, ledger.legs[1].lost) = ("b".into(), 1200);
        let told = [62, 63].map(|second| at(&ledger, second));
        assert_eq!(told, ["the leg \"b\" has lacked 1,200 in all", ""]);
    }

    #[test]
    fn an_hour_of_trouble_takes_a_line_of_each_kind_in_ten_seconds_and_leaves_nothing_out() {
        let (start, mut ledger, mut lines) = (Instant::now(), Report::default(), Vec::new());
        let mut news = News::new(None, start);
        for tick in 0..4 * 3620 {
            if tick < 4 * 3600 {
                ledger.lost += 1;
                ledger.segments.push(Segment::default());
            }
            lines.extend(news.lines(&ledger, start + TICK * tick));
        }
        let (loss, segments): (Vec<_>, Vec<_>) =
            lines.iter().partition(|line| line.starts_with("lost"));
        assert!((360..=371).contains(&loss.len()) && (360..=371).contains(&segments.len()));
        let count = |line: &&String| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap();
        assert_eq!(loss.iter().map(count).sum::<u64>(), 14_400);
        assert_eq!(loss[1], "lost 4 in 1 s; 5 lost in all");
        assert!(segments.last().unwrap().starts_with("segment 14399 "));
    }
}
