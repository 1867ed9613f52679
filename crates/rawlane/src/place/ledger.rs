//! The account of a stream: one outcome for every packet, and every key present or lost.

use std::mem::discriminant;

use serde::Serialize;

use super::warning::Warning;

/// The most gaps that a report lists. Later ones still count as lost.
const MAX_GAPS: usize = 1 << 20;

/// What a receiver has seen. `docs/report.md` describes its JSON form.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Where the packets came from: `mlx5`, `verbs` or `capture`.
    pub backend: String,
    /// Packets that have an outcome. A few may wait for one while the stream runs.
    pub received: u64,
    /// What became of them. These sum to `received`.
    pub outcomes: Outcomes,
    /// Keys absent between the first and the last, for whatever reason.
    pub lost: u64,
    /// The first key and the length of each gap, in stream order; at most 1,048,576.
    pub gaps: Vec<(u64, u64)>,
    /// Placed packets whose key was below the highest before them.
    pub reordered: u64,
    /// How often the sender began a new count.
    pub restarts: u64,
    /// Packets that this host's card dropped for want of a buffer, where that can be known. The
    /// card counts for all programs on the port together.
    pub host_drops: Option<u64>,
    /// Bytes of placed payloads, without fill.
    pub payload_bytes: u64,
    /// Placed payloads that had to be copied.
    pub copied: u64,
    /// The share of placed payloads that the card wrote straight to their place.
    pub hit_rate: f64,
    /// Trouble that the counts alone do not explain, each kind once.
    pub warnings: Vec<String>,
}

/// What became of the packets received.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcomes {
    /// Put in its place in a block.
    pub placed: u64,
    /// Its key had been placed already.
    pub duplicate: u64,
    /// It came after its key had been given up.
    pub late: u64,
    /// Its key was far from the stream's, and the stream did not follow it.
    pub stray: u64,
    /// Too short, too long, or damaged.
    pub malformed: u64,
    /// Of another stream or protocol.
    pub foreign: u64,
    /// Part of the protocol but not data, such as RTCP.
    pub control: u64,
    /// Discarded because the consumer held all the blocks.
    pub overrun: u64,
}

/// Why a packet was not placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    Duplicate,
    Late,
    Stray,
    Malformed(Warning),
    /// Malformed, in a way that the source itself warns of.
    Cut,
    Foreign(Warning),
    Control,
    Overrun,
}

#[derive(Debug)]
pub(super) struct Ledger {
    report: Report,
    /// Kept as values, so that the hot path formats nothing.
    warnings: Vec<Warning>,
    /// The first gap since the last restart. Only from there on are gaps in key order.
    first_current_gap: usize,
    gaps_are_complete: bool,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            report: Report {
                // Untouched capacity costs address space only, and the list never has to move.
                gaps: Vec::with_capacity(MAX_GAPS),
                ..Report::default()
            },
            warnings: Vec::with_capacity(16),
            first_current_gap: 0,
            gaps_are_complete: true,
        }
    }

    #[inline]
    pub(super) fn place(&mut self, packets: u64, bytes: u64, copied: bool, reordered: bool) {
        self.report.received += packets;
        self.report.outcomes.placed += packets;
        self.report.payload_bytes += bytes;
        self.report.copied += packets * u64::from(copied);
        self.report.reordered += packets * u64::from(reordered);
    }

    /// Placed packets turn out to have come after one with a higher key.
    pub(super) fn overtake(&mut self, packets: u64) {
        self.report.reordered += packets;
    }

    /// Takes back a placed packet that turned out to lie past the last position wanted.
    pub(super) fn forget(&mut self, bytes: u64) {
        self.report.received -= 1;
        self.report.outcomes.placed -= 1;
        self.report.payload_bytes -= bytes;
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) {
        let outcomes = &mut self.report.outcomes;
        let (count, warning) = match refusal {
            Refusal::Duplicate => (&mut outcomes.duplicate, None),
            Refusal::Late => (&mut outcomes.late, Some(Warning::Late)),
            Refusal::Stray => (&mut outcomes.stray, None),
            Refusal::Malformed(warning) => (&mut outcomes.malformed, Some(warning)),
            Refusal::Cut => (&mut outcomes.malformed, None),
            Refusal::Foreign(warning) => (&mut outcomes.foreign, Some(warning)),
            Refusal::Control => (&mut outcomes.control, None),
            Refusal::Overrun => (&mut outcomes.overrun, Some(Warning::Overrun)),
        };
        *count += 1;
        self.report.received += 1;
        if let Some(warning) = warning {
            self.warn(warning);
        }
    }

    pub(super) fn warn(&mut self, warning: Warning) {
        let kind = discriminant(&warning);
        if self.warnings.iter().all(|seen| discriminant(seen) != kind) {
            self.warnings.push(warning);
        }
    }

    /// Gives up `len` keys, which follow all those given up before.
    pub(super) fn lose(&mut self, first_key: u64, len: u64) {
        self.report.lost = self.report.lost.saturating_add(len);
        if let Some((start, before)) = self.report.gaps[self.first_current_gap..].last_mut()
            && start.wrapping_add(*before) == first_key
        {
            *before = before.saturating_add(len);
        } else if self.report.gaps.len() < MAX_GAPS {
            self.report.gaps.push((first_key, len));
        } else {
            self.gaps_are_complete = false;
            self.warn(Warning::TooManyGaps { listed: MAX_GAPS });
        }
    }

    /// Whether a key since the last restart was given up, or may have been.
    pub(super) fn was_lost(&self, key: u64) -> bool {
        let gaps = &self.report.gaps[self.first_current_gap..];
        let Some(&(origin, _)) = gaps.first() else {
            return !self.gaps_are_complete;
        };
        // Distances from the first gap stay in order where a 64-bit key wraps.
        let distance = key.wrapping_sub(origin);
        let after = gaps.partition_point(|&(start, _)| start.wrapping_sub(origin) <= distance);
        let (start, len) = gaps[after - 1];
        key.wrapping_sub(start) < len || (after == gaps.len() && !self.gaps_are_complete)
    }

    pub(super) fn has_lost(&self) -> bool {
        self.report.lost > 0
    }

    pub(super) fn restart(&mut self) {
        self.report.restarts += 1;
        self.first_current_gap = self.report.gaps.len();
    }

    /// The report, brought up to date. The caller adds what only the back end knows.
    pub(super) fn report(&mut self) -> &mut Report {
        let report = &mut self.report;
        let placed = report.outcomes.placed;
        // Neither is known of a packet that is forgotten.
        (report.copied, report.reordered) =
            (report.copied.min(placed), report.reordered.min(placed));
        report.hit_rate = (placed - report.copied) as f64 / placed.max(1) as f64;
        report.warnings = self.warnings.iter().map(Warning::to_string).collect();
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_past_the_limit_are_counted_and_announced() {
        let mut ledger = Ledger::new();
        for gap in 0..MAX_GAPS as u64 + 5 {
            ledger.lose(2 * gap, 1);
        }
        assert!(ledger.was_lost(4) && !ledger.was_lost(5));
        let report = ledger.report();
        assert_eq!(report.lost, MAX_GAPS as u64 + 5);
        assert_eq!(report.gaps.len(), MAX_GAPS);
        assert!(report.warnings[0].contains("first 1048576 gaps"));
    }

    #[test]
    fn a_gap_does_not_join_one_from_before_a_restart() {
        let mut ledger = Ledger::new();
        ledger.lose(5, 2);
        ledger.lose(7, 1);
        ledger.restart();
        ledger.lose(8, 1);
        assert!(!ledger.was_lost(5));
        assert_eq!(ledger.report().gaps, [(5, 3), (8, 1)]);
    }
}
