//! Frames and seconds whose size no header states. One that ends early has lost its last packets,
//! or is the first of a smaller size, and only the next ones can tell.

use super::Stream;
use super::question::Read;
use super::reshape::Change;
use crate::format::Counters;
use crate::place::account::{SegmentCause, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::{Jump, Reader, is_far_short, may_be_own_rate};
use crate::place::order::Repeat;
use crate::place::packet::{Envelope, Flow, Packet};

/// So many frames or seconds in a row have to end alike.
const FRAMES: usize = 3;
const SECONDS: usize = 2;
/// And so many just after frames that have not, as an overloaded host drops each one's end.
const FRAMES_AMID_LOSS: usize = 8;
/// A number that is further from the one before it may be a stray's.
const REACH: u64 = 64;

/// What outlasts one question.
#[derive(Debug, Default)]
pub(super) struct Endings {
    /// By source: the lowest and the highest number of its held packets. Empty where sizes are stated.
    extents: Box<[Option<(u64, u64)>]>,
    /// Short frames that could not be held any longer: the last one's number, and how many.
    unfinished: Option<(u64, usize)>,
    /// The last frame that short ones have not ended alike with.
    unlike: Option<u64>,
}

impl Endings {
    pub(super) fn new(reader: &Reader) -> Self {
        let (layout, grid) = (&reader.layout, reader.grid);
        let has_frames =
            layout.protocol().frames.may_start_late && layout.span.is_none() && grid.parts > 1;
        let is_learned = has_frames || reader.keyer.learned_rate().is_some();
        Self {
            extents: vec![None; grid.sources * usize::from(is_learned)].into(),
            unfinished: None,
            unlike: None,
        }
    }
}

/// Here a second is a frame too.
#[derive(Debug)]
pub(super) struct Ending {
    /// It begins a frame, and its source's frames are watched.
    first: Packet,
    /// The frame before it.
    left: u64,
    /// The packets to a frame, as learned, and whether that rests on the first second alone.
    size: u64,
    is_first_second: bool,
    /// Whether that second's end may be missing.
    is_doubtful: bool,
    /// Whether it may instead have had a lower rate, and the frames that were due in the silence after it.
    may_be_whole: bool,
    were_due: Option<f64>,
    /// Whether the first packet of the first held frame has come.
    has_start: bool,
    /// Whether the frame before is one of the short ones.
    is_left_short: bool,
    /// The last two frames' numbers, and the highest packet of the later.
    frames: [u64; 2],
    top: u64,
    /// The number of the last held packet, and the highest that has had a neighbour.
    last: u64,
    credible_top: u64,
    /// Where the short frames end, and how many have.
    end: Option<u64>,
    ended: usize,
    is_disproved: bool,
    /// Packets of earlier frames since it began.
    passed: usize,
    /// Whether a new run may have begun, so that no more of this one will come.
    is_over: bool,
}

impl Ending {
    /// Whether the first second may have had a lower rate than the next.
    fn may_have_risen(&self) -> bool {
        let is_telling = self.is_first_second && self.may_be_whole && self.has_start;
        is_telling && may_be_own_rate(self.size, self.credible_top + 1, self.were_due)
    }
}

impl Stream {
    /// A packet's number within its frame or second.
    #[inline]
    fn number(&self, own: &Packet) -> u64 {
        match self.reader.grid.parts {
            1 => own.counters.minor / self.reader.keyer.step(),
            _ => own.id.part as u64,
        }
    }

    /// Its source's highest packet so far, if that is of another frame.
    #[inline]
    fn left_by(&self, own: &Packet) -> Option<Counters> {
        let left = *self.reader.keyer.latest(own.id.source)?;
        (left.major != own.counters.major && own.role.is_data()).then_some(left)
    }

    /// Whether the packet leaves a frame that is short, or the first second.
    #[inline]
    pub(super) fn leaves_unusual_end(&self, own: &Packet) -> bool {
        !self.endings.extents.is_empty()
            && (self.left_by(own)).is_some_and(|left| self.is_unusual_end(&left, own))
    }

    fn is_unusual_end(&self, left: &Counters, own: &Packet) -> bool {
        let (keyer, number) = (&self.reader.keyer, self.number(own));
        let Some(rate) = keyer.learned_rate() else {
            let parts = self.reader.grid.parts as u64;
            return is_far_short((left.minor + 1).saturating_sub(number), parts);
        };
        if keyer.leaves_first_second(&own.counters) {
            // Frames that it has overtaken may still have to show how long that second was.
            return !keyer.counts_from_second_0() || !rate.is_round() || number > 0;
        }
        // An outage seldom ends just where a second does.
        is_far_short(left.minor / keyer.step() + 1, rate.span()) && number <= rate.span() / 64
    }

    #[cold]
    pub(super) fn suspect_ending(
        &mut self,
        own: &Packet,
        envelope: &Envelope,
        context: &Context,
    ) -> Option<Ending> {
        let (keyer, left, number) = (&self.reader.keyer, self.left_by(own)?, self.number(own));
        let (rate, sequence) = (keyer.learned_rate(), self.order.sequence());
        let is_first_second = keyer.leaves_first_second(&own.counters);
        let is_next = match rate {
            Some(_) => own.counters.major > left.major,
            None => {
                sequence.jump(&own.id) == Jump::Near
                    && sequence.counter().distance(sequence.lead().1, own.id.key) > 0
            }
        };
        (is_next && (is_first_second || self.may_change(context))).then_some(())?;
        let (size, end) = match rate {
            Some(rate) => (rate.span(), left.minor / keyer.step()),
            None => (self.reader.grid.parts as u64, left.minor),
        };
        let is_left_short = !is_first_second && is_far_short(end + 1, size);
        let may_be_whole =
            own.counters.major == left.major.wrapping_add(1) && self.may_change(context);
        let were_due = self.pace.keys_by_arrival(sequence.lead().1, envelope);
        let unfinished = self.endings.unfinished.take();
        let before = unfinished.filter(|&(frame, _)| frame == left.major);
        self.endings.extents.fill(None);
        Some(Ending {
            first: own.clone(),
            left: left.major,
            size,
            is_first_second,
            is_doubtful: rate.is_some_and(|rate| !rate.is_round())
                || were_due.is_some_and(|due| due > (size / 8 + 2) as f64),
            may_be_whole,
            were_due,
            has_start: false,
            is_left_short,
            frames: [left.major, own.counters.major],
            top: number,
            last: number,
            credible_top: 0,
            end: is_left_short.then_some(end),
            ended: before.map_or(is_left_short.into(), |(_, frames)| frames),
            is_disproved: false,
            passed: 0,
            is_over: false,
        })
    }

    pub(super) fn note_for_ending(
        &mut self,
        ending: &mut Ending,
        (read, repeat): (&Read, Option<Repeat>),
        envelope: &Envelope,
    ) -> bool {
        let Ok(own) = read else {
            return false;
        };
        let may_be_new = repeat == Some(Repeat::Differs) || self.follows_break(envelope);
        if may_be_new
            && !self.held.is_empty()
            && self.suspect_restart(own, repeat, envelope).is_some()
        {
            ending.is_over = true;
            return true;
        }
        let (frame, number, sequence) =
            (own.counters.major, self.number(own), self.order.sequence());
        let is_earlier =
            frame < ending.first.counters.major && sequence.jump(&own.id) == Jump::Near;
        if frame == ending.left || is_earlier {
            ending.passed += 1;
            let is_past_end = ending.end.is_some_and(|end| number > end);
            let is_watched = (frame, own.id.source) == (ending.left, ending.first.id.source);
            ending.is_disproved |= is_watched && is_past_end;
            return false;
        }
        let (low, high) = self.endings.extents[own.id.source].get_or_insert((number, number));
        (*low, *high) = (number.min(*low), number.max(*high));
        ending.has_start |= (frame, number) == (ending.first.counters.major, 0);
        let start = if self.reader.grid.parts > 1 { *low } else { 0 };
        ending.is_disproved |= !is_far_short(*high + 1 - start, ending.size);
        if number.abs_diff(std::mem::replace(&mut ending.last, number)) <= REACH {
            ending.credible_top = ending.credible_top.max(number);
        }
        if own.id.source == ending.first.id.source && !ending.frames.contains(&frame) {
            ending.is_disproved |= *ending.end.get_or_insert(ending.top) != ending.top;
            (ending.frames, ending.top) = ([ending.frames[1], frame], number);
            ending.ended += 1;
        } else if (own.id.source, frame) == (ending.first.id.source, ending.frames[1]) {
            ending.top = ending.top.max(number);
            ending.is_disproved |= ending.end.is_some_and(|end| number > end);
        }
        true
    }

    /// Whether frames are smaller from now on.
    pub(super) fn ends_earlier(
        &self,
        ending: &Ending,
        held: usize,
        flush: Option<Flow>,
    ) -> Option<bool> {
        let is_silent = ending.is_over || matches!(flush, Some(Flow::Idle | Flow::Ended));
        let lag = (self.reader.keyer.window * self.reader.grid.width()) as usize;
        // What raised it was a stray.
        let is_left_behind = ending.passed > USUAL_HELD + lag;
        if ending.is_first_second {
            // A loss across the second's end takes the next one's first frames too.
            let starts = self.endings.extents.iter().flatten();
            let lacks_start = || starts.clone().all(|&(low, _)| low > 0);
            let later = ending.credible_top + 1;
            let is_doubtful = || ending.is_doubtful || later > ending.size || lacks_start();
            let has_waited = (held == USUAL_HELD || flush.is_some()) && !is_doubtful();
            let is_over = has_waited || ending.ended > 0 || is_silent || is_left_behind;
            // Senders double their rates. Any other share counts as loss.
            let is_whole = || ending.may_have_risen() && later.is_multiple_of(ending.size);
            return is_over.then(is_whole);
        }
        let is_recent = |frame| ending.left.wrapping_sub(frame) <= FRAMES_AMID_LOSS as u64;
        let needed = match self.reader.grid.parts {
            1 => SECONDS,
            _ if self.endings.unlike.is_some_and(is_recent) => FRAMES_AMID_LOSS,
            _ => FRAMES,
        };
        let ended = ending.ended + usize::from(is_silent && ending.end == Some(ending.top));
        match ending.is_disproved || is_left_behind {
            false if ended >= needed => Some(true),
            false if !is_silent => None,
            _ => Some(false),
        }
    }

    pub(super) fn change_of_ending(&self, ending: &Ending, context: &mut Context) -> Change {
        let (key, sources) = (ending.first.id.key, self.reader.grid.sources);
        let is_frame = self.reader.grid.parts > 1;
        context.ledger.warn(match ending.is_first_second {
            true => Warning::FirstRate {
                frames: ending.size,
            },
            false => Warning::EndsEarlier { is_frame },
        });
        match is_frame {
            true => {
                let from = key.wrapping_sub(ending.is_left_short.into());
                Change::proved(SegmentCause::FrameSize, (from, key), sources)
            }
            false => Change::proved(SegmentCause::Rate, (key, key), sources),
        }
    }

    /// Tells how many of the held packets are judged.
    pub(super) fn dismiss_ending(&mut self, ending: &Ending, context: &mut Context) -> usize {
        let second = ending.first.counters.major;
        if ending.may_have_risen() {
            let used = ending.credible_top + 1;
            context.ledger.warn(Warning::RateGuessed { used });
        }
        if ending.is_first_second
            && let Some(rate) = self.reader.keyer.raise_rate(second, ending.credible_top)
        {
            self.order.store_mut().output.set_rate(rate);
        }
        if ending.is_disproved && ending.is_left_short && ending.passed == 0 {
            self.endings.unlike = Some(ending.left);
        }
        self.endings.unfinished =
            Some((ending.frames[1], ending.ended + 1)).filter(|_| !ending.is_disproved);
        context.backlog.expect_many(self.held.len());
        1
    }
}
