//! The account of a stream: one outcome for every packet, and every key present or lost.

use std::collections::HashMap;
use std::mem::discriminant;
use std::time::Duration;

use super::contexts::{Contexts, SharedContext};
use super::gaps::{Gaps, MAX_LISTED};
use super::report::{Report, SourceReport};
use super::scan::Scan;
use super::segments::{Segment, Segments, Sizes};
use super::tap::{Aside, ControlHook, ControlPacket};
use super::warning::Warning;
use crate::error::Result;
use crate::format::{Layout, Reject};
use crate::place::packet::Envelope;
use crate::queue::Defect;

/// A source with so many packets in a row behind the count has left it.
const MOST_BEHIND: usize = 64;

/// Why a packet was not placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Refusal {
    Duplicate,
    /// A duplicate by its key alone. It is kept aside, as its bytes may be others.
    Uncompared,
    Late,
    Stray,
    /// A duplicate whose bytes are known to be others, and so are missing from the output.
    Conflict,
    Malformed(Warning),
    /// Malformed, in a way that the source itself warns of.
    Cut,
    Foreign(Warning),
    /// Foreign, as its source is not among the stream's.
    Stranger,
    /// Likewise, where the user has listed those.
    Unlisted,
    /// Foreign, as the user asked.
    Unmatched,
    Control,
    /// Control, though it holds values that the user may want.
    ControlWithData,
    Overrun,
    /// Overrun, as there is no memory for the stream at all. An error says why.
    Unread,
}

impl From<Defect> for Refusal {
    fn from(defect: Defect) -> Self {
        match defect {
            Defect::LongerThanMtu => Self::Malformed(Warning::LongerThanMtu),
            Defect::BadChecksum => Self::Malformed(Warning::BadChecksum),
            Defect::BadHeaders => Self::Malformed(Warning::BadHeaders),
            Defect::Fragment => Self::Malformed(Warning::Fragment),
            Defect::CutByCapture => Self::Cut,
            Defect::OtherDestination => Self::Foreign(Warning::OtherDestination),
        }
    }
}

impl Refusal {
    /// For a datagram of `len` bytes that has no reading.
    pub(in crate::place) fn of(reject: Reject, len: usize) -> Self {
        match reject {
            Reject::TooShort { needed } if needed <= len => Self::Cut,
            Reject::TooShort { needed } => Self::Malformed(Warning::Runt { len, needed }),
            Reject::WrongLength { stated } => Self::Malformed(Warning::WrongLength { len, stated }),
            Reject::NoItem { id } => Self::Malformed(Warning::NoItem { id }),
            Reject::MarkedInvalid => Self::Malformed(Warning::MarkedInvalid),
            Reject::Unsupported(text) => Self::Malformed(Warning::Unsupported(text)),
            Reject::OtherKind => Self::Foreign(Warning::OtherKind),
            Reject::OtherProtocol => Self::Foreign(Warning::OtherProtocol),
            Reject::Unmatched => Self::Unmatched,
            Reject::Control => Self::Control,
        }
    }

    /// Whether the packet may have data that the user wants and no block has.
    pub(in crate::place) fn is_unplaced(self) -> bool {
        let is_unwanted = matches!(
            self,
            Self::Unlisted | Self::Unmatched | Self::Foreign(Warning::OtherDestination)
        );
        !is_unwanted && !matches!(self, Self::Duplicate | Self::Uncompared | Self::Control)
    }

    /// Whether it lies past the end of a frame or a second.
    pub(in crate::place) fn is_past_the_end(self) -> bool {
        matches!(
            self,
            Self::Malformed(Warning::PastFrame { .. } | Warning::PastSecond { .. })
        )
    }

    /// Whether the packet has a key of the stream's count all the same.
    pub(in crate::place) fn is_of_the_count(self) -> bool {
        matches!(
            self,
            Self::Duplicate | Self::Uncompared | Self::Conflict | Self::Late | Self::Overrun
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Placed {
    pub source: usize,
    pub packets: u64,
    pub bytes: u64,
    pub is_copied: bool,
    pub is_reordered: bool,
    pub is_cut: bool,
    pub is_predicted: bool,
}

impl Placed {
    /// One packet that was copied, in order and whole.
    #[inline]
    pub(in crate::place) fn copy(source: usize, len: usize) -> Self {
        Self {
            source,
            packets: 1,
            bytes: len as u64,
            is_copied: true,
            is_reordered: false,
            is_cut: false,
            is_predicted: false,
        }
    }

    #[inline]
    pub(in crate::place) fn predicted(
        source: usize,
        packets: usize,
        bytes: usize,
        is_copied: bool,
    ) -> Self {
        Self {
            packets: packets as u64,
            is_copied,
            is_predicted: true,
            ..Self::copy(source, bytes)
        }
    }
}

#[derive(Debug)]
pub(in crate::place) struct Ledger {
    report: Report,
    /// It tells which control packets hold data.
    layout: Layout,
    pub gaps: Gaps,
    pub aside: Option<Aside>,
    pub control: Option<ControlHook>,
    pub contexts: Contexts,
    pub scan: Scan,
    /// How many positions are wanted from the scan's start on.
    pub limit: Option<u64>,
    is_scan: bool,
    /// Kept as values, so that the hot path formats nothing.
    warnings: Vec<Warning>,
    /// For each listed gap, its index among its source's.
    gap_places: Vec<usize>,
    unmatched: u64,
    /// In the order of the present row, and including what each had in earlier segments.
    placed_by_source: Vec<u64>,
    segments: Segments,
    /// The first source that has left the count of the others.
    odd_source: Option<usize>,
    /// The last source to go back to earlier keys, and how many packets in a row only it has.
    behind: (usize, usize),
}

impl Ledger {
    pub(in crate::place) fn new(layout: &Layout, scan: Scan, limit: Option<u64>) -> Self {
        Self {
            layout: layout.clone(),
            control: None,
            contexts: Contexts::default(),
            is_scan: scan.is_pending(),
            scan,
            limit,
            report: Report::default(),
            gaps: Gaps::default(),
            aside: None,
            warnings: Vec::with_capacity(32),
            gap_places: Vec::new(),
            unmatched: 0,
            placed_by_source: Vec::new(),
            segments: Segments::default(),
            odd_source: None,
            behind: (0, 0),
        }
    }

    /// The sources of a row from now on. `ids` is empty where the layout has none.
    pub(in crate::place) fn set_sources(&mut self, ids: &[String]) -> Result<()> {
        self.list_placed();
        self.contexts.end_count();
        let listed = &mut self.report.sources;
        let known = listed.iter().map(|source| source.id.clone());
        let known: HashMap<_, _> = known.zip(0..).collect();
        let index = |id: &String| {
            known.get(id).copied().unwrap_or_else(|| {
                listed.push(SourceReport {
                    id: id.clone(),
                    ..SourceReport::default()
                });
                listed.len() - 1
            })
        };
        let row: Vec<usize> = ids.iter().map(index).collect();
        self.placed_by_source = row.iter().map(|&index| listed[index].placed).collect();
        self.gaps
            .set_sources(if row.is_empty() { vec![0] } else { row })
    }

    #[inline(always)]
    pub(in crate::place) fn place(&mut self, placed: Placed) {
        let (report, packets) = (&mut self.report, placed.packets);
        report.received += packets;
        report.outcomes.placed += packets;
        report.payload_bytes += placed.bytes;
        report.copied += packets * u64::from(placed.is_copied);
        report.reordered += packets * u64::from(placed.is_reordered);
        report.truncated += packets * u64::from(placed.is_cut);
        report.predicted += packets * u64::from(placed.is_predicted);
        if let Some(own) = self.placed_by_source.get_mut(placed.source) {
            *own += packets;
        }
    }

    #[inline]
    pub(in crate::place) fn received(&self) -> u64 {
        self.report.received
    }

    #[inline]
    pub(in crate::place) fn placed(&self) -> u64 {
        self.report.outcomes.placed
    }

    #[inline]
    pub(in crate::place) fn reordered(&self) -> u64 {
        self.report.reordered
    }

    /// Placed packets turn out not to have landed where they are wanted.
    pub(in crate::place) fn note_copied(&mut self, packets: u64) {
        self.report.copied += packets;
    }

    /// Placed packets turn out to have come after one with a higher key.
    pub(in crate::place) fn overtake(&mut self, packets: u64) {
        self.report.reordered += packets;
    }

    /// Whether the window has to look for a start, a stop or a change of context.
    #[inline]
    pub(in crate::place) fn has_marks(&self) -> bool {
        self.scan.is_pending() || !self.contexts.changes.is_empty()
    }

    /// Gives the segments that are listed already what has become known of their context.
    #[inline]
    pub(in crate::place) fn publish_context(&mut self) {
        if let Some((from, context)) = self.contexts.publish() {
            for segment in self.report.segments.iter_mut().skip(from as usize) {
                segment.context = context.as_deref().unwrap_or_default().into();
            }
        }
    }

    #[inline]
    pub(in crate::place) fn context_of(&mut self, segment: u64) -> SharedContext {
        self.publish_context();
        self.contexts.of(segment)
    }

    /// Leaves out a packet that is outside the scan.
    pub(in crate::place) fn pass_over(&mut self) {
        self.report.passed_over += u64::from(self.is_scan);
    }

    /// So many keys of the scan lie before the stream's first packet, or after its last.
    pub(in crate::place) fn leave_uncovered(&mut self, keys: u64, warning: Warning) {
        if keys > 0 {
            self.report.uncovered = self.report.uncovered.saturating_add(keys);
            self.warn(warning);
        }
    }

    /// Takes back a placed packet that turned out to lie outside the positions wanted.
    pub(in crate::place) fn forget(&mut self, source: usize, bytes: u64) {
        self.pass_over();
        self.unplace(source, bytes);
    }

    /// Takes back a placed packet that is about to get another outcome.
    pub(in crate::place) fn unplace(&mut self, source: usize, bytes: u64) {
        // A heap that was cut up again may have more slots than packets.
        let packets = self.report.outcomes.placed.min(1);
        self.report.received -= packets;
        self.report.outcomes.placed -= packets;
        self.report.payload_bytes = self.report.payload_bytes.saturating_sub(bytes);
        if let Some(own) = self.placed_by_source.get_mut(source) {
            *own = own.saturating_sub(1);
        }
    }

    /// Counts a packet that is not placed, and keeps it aside if it may have data.
    pub(in crate::place) fn refuse_whole(
        &mut self,
        refusal: Refusal,
        datagram: &[u8],
        envelope: &Envelope,
    ) {
        if let (Refusal::Control, Some(hook)) = (refusal, &mut self.control) {
            let (payload, time, leg) = (datagram, envelope.time, envelope.leg.into());
            hook.0(ControlPacket { payload, time, leg });
        }
        let refusal = match refusal {
            Refusal::Control if self.layout.control_has_data(envelope.prefix(datagram)) => {
                Refusal::ControlWithData
            }
            other => other,
        };
        self.refuse(refusal);
        let is_kept = refusal.is_unplaced() || refusal == Refusal::Uncompared;
        if let Some(aside) = self.aside.as_mut().filter(|_| is_kept) {
            aside.keep(datagram, envelope);
        }
    }

    pub(in crate::place) fn refuse(&mut self, refusal: Refusal) {
        let outcomes = &mut self.report.outcomes;
        let (count, warning) = match refusal {
            Refusal::Duplicate | Refusal::Uncompared => (&mut outcomes.duplicate, None),
            Refusal::Late => (&mut outcomes.late, Some(Warning::Late)),
            Refusal::Stray => (&mut outcomes.stray, Some(Warning::Stray)),
            Refusal::Conflict => (&mut outcomes.duplicate, Some(Warning::Differs)),
            Refusal::Malformed(warning) => (&mut outcomes.malformed, Some(warning)),
            Refusal::Cut => (&mut outcomes.malformed, None),
            Refusal::Foreign(warning) => (&mut outcomes.foreign, Some(warning)),
            Refusal::Stranger | Refusal::Unlisted | Refusal::Unmatched => {
                (&mut outcomes.foreign, None)
            }
            Refusal::Control => (&mut outcomes.control, None),
            Refusal::ControlWithData => (&mut outcomes.control, Some(Warning::ControlWithData)),
            Refusal::Overrun => (&mut outcomes.overrun, Some(Warning::Overrun)),
            Refusal::Unread => (&mut outcomes.overrun, None),
        };
        *count += 1;
        self.report.received += 1;
        self.report.unplaced += u64::from(refusal.is_unplaced());
        self.unmatched += u64::from(refusal == Refusal::Unmatched);
        if let Some(warning) = warning {
            self.warn(warning);
        }
    }

    #[inline]
    pub(in crate::place) fn note_duplicates(&mut self, packets: usize) {
        self.report.received += packets as u64;
        self.report.outcomes.duplicate += packets as u64;
    }

    pub(in crate::place) fn has_warned(&self, warning: &Warning) -> bool {
        let kind = discriminant(warning);
        self.warnings.iter().any(|seen| discriminant(seen) == kind)
    }

    pub(in crate::place) fn warn(&mut self, warning: Warning) {
        if !self.has_warned(&warning) {
            self.warnings.push(warning);
        }
    }

    /// A source of the present row has sent a packet that is far from the others' count.
    pub(in crate::place) fn note_odd_source(&mut self, source: usize) {
        if self.placed_by_source.len() > 1 {
            self.odd_source.get_or_insert(self.gaps.listed_as(source));
        }
    }

    /// Likewise behind it. A replay has all sources' packets, and a reboot only one's.
    pub(in crate::place) fn note_source_behind(&mut self, source: usize) {
        let (last, in_a_row) = self.behind;
        self.behind = (source, 1 + in_a_row * usize::from(last == source));
        if self.behind.1 >= MOST_BEHIND {
            self.note_odd_source(source);
        }
    }

    /// In this segment, a source of the present row has no keys before this one.
    #[cold]
    pub(in crate::place) fn note_beginning(&mut self, segment: u64, source: usize, key: u64) {
        self.segments.note_beginning(segment, source, key);
    }

    pub(in crate::place) fn restart(&mut self) {
        self.report.restarts += 1;
        self.gaps.restart();
        self.contexts.end_count();
    }

    /// Ends the account, and explains a stream that gave nothing.
    pub(in crate::place) fn finish(&mut self) {
        self.gaps.close_all();
        let outcomes = self.report.outcomes;
        if outcomes.placed == 0 && self.unmatched > 0 {
            self.warn(Warning::NothingMatched);
        } else if outcomes.placed + self.report.passed_over == 0 && outcomes.control > 0 {
            self.warn(Warning::OnlyControl);
        }
    }

    #[inline]
    pub(in crate::place) fn note_block(
        &mut self,
        (segment, first_key, keys): (u64, u64, u64),
        (packets_per_frame, sizes): (u64, Sizes),
        describe: impl FnOnce() -> Segment,
    ) {
        let report = &mut self.report;
        report.first_key.get_or_insert(first_key);
        report.packets_per_frame = Some(packets_per_frame).filter(|&packets| packets > 1);
        (self.segments).note(
            &mut report.segments,
            (segment, first_key, keys),
            sizes,
            describe,
        );
    }

    /// The report, brought up to date. The caller adds what only the back end knows.
    pub(in crate::place) fn report(&mut self) -> &mut Report {
        if self.gaps.has_unlisted {
            self.warn(Warning::TooManyGaps { listed: MAX_LISTED });
        }
        if self.segments.has_unlisted {
            self.warn(Warning::TooManySegments);
        }
        self.publish_context();
        self.segments.list_beginnings(&mut self.report.segments);
        self.list_gaps();
        self.list_placed();
        let report = &mut self.report;
        let placed = report.outcomes.placed;
        // None of them is known of a packet that is forgotten.
        for count in [
            &mut report.copied,
            &mut report.reordered,
            &mut report.truncated,
            &mut report.predicted,
        ] {
            *count = placed.min(*count);
        }
        report.hit_rate = (placed - report.copied) as f64 / placed.max(1) as f64;
        report.warnings = self.warnings.iter().map(Warning::to_string).collect();
        if let Some(odd) = self.odd_source {
            report.warnings.push(format!(
                "source {} has sent packets that are far from the count of the others; check its \
                 clock",
                report.sources[odd].id
            ));
        }
        report
    }

    fn list_placed(&mut self) {
        for (source, &placed) in self.placed_by_source.iter().enumerate() {
            self.report.sources[self.gaps.listed_as(source)].placed = placed;
        }
    }

    fn list_gaps(&mut self) {
        let report = &mut self.report;
        report.lost = self.gaps.lost;
        for (index, source) in report.sources.iter_mut().enumerate() {
            source.lost = self.gaps.lost_of(index);
            (source.incomplete_frames, source.lost_time) = self.gaps.units_of(index);
        }
        let units = (0..report.sources.len().max(1)).map(|index| self.gaps.units_of(index));
        report.incomplete_frames = units
            .clone()
            .filter_map(|one| one.0)
            .reduce(u64::saturating_add);
        report.lost_time = { units }.try_fold(Duration::ZERO, |sum, one| sum.checked_add(one.1?));
        let (from, changes) = self.gaps.take_changes();
        report.gaps.truncate(from);
        for (index, &(key, len, source)) in (from..).zip(changes) {
            report.gaps.push((key, len));
            let Some(own) = report
                .sources
                .get_mut(source)
                .map(|source| &mut source.gaps)
            else {
                continue;
            };
            match self.gap_places.get(index) {
                Some(&place) => own[place] = (key, len),
                None => {
                    self.gap_places.push(own.len());
                    own.push((key, len));
                }
            }
        }
    }
}
