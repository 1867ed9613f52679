//! A packet may raise a question about the whole stream. It is then held, with those that follow
//! it, until they give the answer. All of them are looked at again afterwards.
//!
//! One question is open at a time. Each kind has a `note`, which tells whether a packet is held, and
//! an `answer`, which is `None` for as long as it is open.

use super::Stream;
use super::endings::Ending;
use super::leaps::Resumption;
use super::picture::Picture;
use super::rerun::Rerun;
use super::reshape::Change;
use super::sources::RollCall;
use super::steps::NewStep;
use super::wraps::Wrap;
use crate::place::account::{Refusal, SegmentCause};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::order::Repeat;
use crate::place::packet::{Envelope, Flow, Packet};

/// What the reader has made of a datagram.
pub(super) type Read = Result<Packet, Refusal>;

#[derive(Debug)]
pub(super) enum Question {
    /// Has a short counter come round in an outage, or has a replay ended?
    Wrap(Wrap),
    /// Has the sender begun again?
    Restart(Rerun),
    /// Was the packet a stray for which the last gap was given up?
    Resumption(Resumption),
    /// Has the new run other sources than the last?
    Sources(RollCall),
    /// Has what was learned changed?
    Change(Change),
    /// Do its frames' numbers rise by another step?
    Step(NewStep),
    /// Where do its frames or seconds end?
    Ending(Ending),
    /// Has the picture round a gap another size?
    Picture(Picture),
    /// How many packets has this host dropped in a jump that is about to be followed?
    Drops,
}

/// For [`Envelope::judged`]. A packet that was no new size may yet be a restart, and the other way round.
const OF_COUNT: u8 = 1;
const OF_SHAPE: u8 = 2;
const OF_SOURCES: u8 = 4;
const OF_PICTURE: u8 = 128;

impl Stream {
    /// Holds the packet, if it raises a question or bears on the open one.
    #[inline]
    pub(super) fn holds(
        &mut self,
        (read, repeat): (&Read, Option<Repeat>),
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        if self.question.is_none() {
            let Some(question) = self.raise((read, repeat), packet, context) else {
                return false;
            };
            self.question = Some(question);
        }
        self.add_to_question((read, repeat), packet, context)
    }

    #[inline]
    fn raise(
        &mut self,
        (read, repeat): (&Read, Option<Repeat>),
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> Option<Question> {
        if std::mem::take(&mut self.reshape.is_new_run)
            && let Some(call) = self.call_roll(context)
        {
            return Some(Question::Sources(call));
        }
        let is_clear = |own: &&Packet| {
            // One source with a wrong clock must not hide a restart of the others.
            let mut sources = self.pending.suspects().map(|one| one.packet.id.source);
            !self.pending.has_suspects()
                || (repeat.is_some() && sources.all(|source| source != own.id.source))
        };
        let own = read.as_ref().ok().filter(is_clear);
        if let Some(own) = own.filter(|_| packet.1.judged & OF_COUNT == 0) {
            if let Some(resumed) = self.suspect_resumption((own, packet.1), context) {
                return Some(Question::Resumption(resumed));
            }
            if self.resumes_old_count(&own.id)
                && let Some(replay) = self.suspect_replay(own, packet.1)
            {
                return Some(Question::Wrap(replay));
            }
            // An idle stream repeats its bytes in every turn, unless those have a clock.
            if (repeat != Some(Repeat::Same) || self.timestamp(packet.0).is_none())
                && self.may_have_wrapped(own, packet)
                && let Some(wrap) = self.suspect_wrap(own, packet, context)
            {
                return Some(Question::Wrap(wrap));
            }
            if packet.1.judged & OF_SHAPE == 0
                && self.odd_rise(own).is_some()
                && let Some(new) = self.suspect_step(own, context)
            {
                return Some(Question::Step(new));
            }
            if (repeat.is_some() || self.follows_break(packet.1) || self.is_at_start(&own.id))
                && let Some(rerun) = self.suspect_restart(own, repeat, packet.1)
            {
                return Some(Question::Restart(rerun));
            }
        }
        if let Some(own) = own.filter(|_| packet.1.judged & OF_PICTURE == 0)
            && let Some(picture) = self.suspect_picture(own, packet.0)
        {
            return Some(Question::Picture(picture));
        }
        let is_stranger = matches!(read, Err(Refusal::Stranger));
        let kind = if is_stranger { OF_SOURCES } else { OF_SHAPE };
        (packet.1.judged & kind == 0).then_some(())?;
        if let Some(change) = self.suspect_change(read, packet, context) {
            return Some(Question::Change(change));
        }
        let own = own.filter(|own| self.leaves_unusual_end(own))?;
        self.suspect_ending(own, packet.1, context)
            .map(Question::Ending)
    }

    /// Whether a packet that has landed whole, and so has the usual size, is sure to raise none.
    #[inline]
    pub(super) fn is_beyond_question(&self, own: &Packet, packet: (&[u8], &Envelope)) -> bool {
        let fits = self.reader.keyer.is_plain()
            || (self.fits_rate(own, None) != Some(false)
                && !self.leaves_unusual_end(own)
                && self.odd_rise(own).is_none()
                && self.gap_in_video(own).is_none()
                && !self.ends_other_picture(own, packet.0));
        let may_be_restart = self.follows_break(packet.1)
            || self.is_at_start(&own.id)
            || self.resumes_old_count(&own.id);
        fits && !may_be_restart && !self.may_have_wrapped(own, packet)
    }

    #[cold]
    fn add_to_question(
        &mut self,
        (read, repeat): (&Read, Option<Repeat>),
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let Some(mut question) = self.question.take() else {
            return false;
        };
        let is_held = match &mut question {
            Question::Wrap(wrap) => self.note_for_wrap(wrap, read, packet.0),
            Question::Restart(rerun) => self.note_for_restart(rerun, (read, repeat), packet),
            Question::Resumption(resumed) => self.note_for_resumption(resumed, read, packet.1),
            Question::Sources(call) => self.note_for_roll_call(call, read, packet, context),
            Question::Change(change) => {
                self.note_for_change(change, (read, repeat), packet, context)
            }
            Question::Step(new) => self.note_for_step(new, (read, repeat)),
            Question::Ending(ending) => self.note_for_ending(ending, (read, repeat), packet.1),
            Question::Picture(picture) => self.note_for_picture(picture, read, packet.0),
            Question::Drops => true,
        };
        let answer = self.answer(&question, self.held.len() + 1, None, context);
        // A packet that closes the question must not overtake those that were held.
        let is_held = is_held || answer.is_some();
        // Nor must a source that joins meanwhile.
        let is_stranger = matches!(read, Err(Refusal::Stranger));
        let is_held = is_held || (is_stranger && self.read_stranger(packet, context).is_some());
        if is_held {
            self.held.push(context.backlog.copy(packet.0, packet.1));
        }
        self.act_on(question, answer, context);
        is_held
    }

    /// Makes do with the packets so far, as far as the `flow` calls for that.
    pub(super) fn press_question(&mut self, flow: Flow, context: &mut Context) {
        if let Some(question) = self.question.take() {
            let answer = self.answer(&question, self.held.len(), Some(flow), context);
            self.act_on(question, answer, context);
        }
    }

    /// With so many packets `held`, after a packet or at a `flush`.
    fn answer(
        &self,
        question: &Question,
        held: usize,
        flush: Option<Flow>,
        context: &Context,
    ) -> Option<bool> {
        let answer = match question {
            Question::Wrap(wrap) => wrap.answer(held, flush),
            Question::Restart(rerun) => self.is_restart(rerun, held, flush, context),
            Question::Resumption(resumed) => resumed.answer(flush),
            Question::Sources(call) => self.has_other_sources(call, held, flush),
            Question::Change(change) => self.has_changed(change, held, flush, context),
            Question::Step(new) => self.has_new_step(new, flush, context),
            Question::Ending(ending) => self.ends_earlier(ending, held, flush),
            Question::Picture(picture) => picture.answer(flush),
            Question::Drops => (context.host_drops.are_known() || flush.is_some()).then_some(true),
        };
        answer.or((held >= most_held(context) || flush == Some(Flow::Ended)).then_some(false))
    }

    fn act_on(&mut self, question: Question, answer: Option<bool>, context: &mut Context) {
        let Some(is_so) = answer else {
            self.question = Some(question);
            return;
        };
        let kind = match &question {
            Question::Change(change) if change.is_of_sources() => OF_SOURCES,
            Question::Wrap(_) | Question::Restart(_) | Question::Resumption(_) => OF_COUNT,
            Question::Picture(_) => OF_PICTURE,
            _ => OF_SHAPE,
        };
        // So many of the first held packets do not raise such a question again.
        let judged = match question {
            Question::Wrap(wrap) if is_so => self.follow_wrap(&wrap, context),
            Question::Restart(rerun) => self.end_rerun(&rerun, is_so, context),
            Question::Resumption(resumed) if is_so => {
                self.follow_resumption(&resumed, context);
                0
            }
            Question::Resumption(_) => self.held.len().saturating_sub(1).max(1),
            Question::Sources(_) if is_so => {
                let highest = self.order.sequence().lead().1;
                return self.change = Some(Change::at_once(SegmentCause::Restart, highest));
            }
            Question::Sources(_) => 0,
            Question::Change(change) if is_so => return self.change = Some(change),
            Question::Change(change) => self.dismiss_change(&change),
            Question::Step(new) if is_so => {
                return self.change = Some(self.change_of_step(&new, context));
            }
            Question::Step(new) => self.dismiss_step(&new, context),
            Question::Ending(ending) if is_so => {
                let change = self.change_of_ending(&ending, context);
                return self.question = Some(Question::Change(change));
            }
            Question::Ending(ending) => self.dismiss_ending(&ending, context),
            Question::Picture(picture) => self.end_picture(&picture, context),
            Question::Wrap(_) => 1,
            Question::Drops => {
                context.backlog.push_front(self.held.drain(..));
                return self.follow_first(context);
            }
        };
        (self.held.iter_mut().take(judged)).for_each(|held| held.envelope.judged |= kind);
        context.backlog.push_front(self.held.drain(..));
        if self.reshape.is_new_run {
            // A new source may have been the first of the new run.
            self.dismiss_far_strangers(context);
            (context.backlog).push_front(self.pending.strangers.drain(..).map(|one| one.held));
        }
    }
}

const MAX_HELD_BYTES: usize = 512 << 20;
/// What a packet is reckoned at, where the source allows more.
const JUMBO: usize = 9216;

/// How many packets the memory allows to be held.
pub(in crate::place) fn most_held(context: &Context) -> usize {
    (MAX_HELD_BYTES / context.queue.max_datagram.clamp(1, JUMBO)).max(USUAL_HELD)
}
