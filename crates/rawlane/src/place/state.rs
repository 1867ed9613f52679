//! The placer's states, and the way from each to the next.

use super::account::Refusal;
use super::context::Context;
use super::key::Reader;
use super::learn::{Lesson, Start, Survey};
use super::packet::{Envelope, Flow, Held, LentBatch, Times};
use super::store::Store;
use super::stream::Stream;
use crate::error::Result;

#[derive(Debug)]
pub(super) enum State {
    /// The first packets are kept until they show how the stream is to be read.
    Surveying(Box<Survey>, Box<Reader>),
    /// They are read, and kept until they show where its count is and how long its payloads are.
    Starting(Box<Start>),
    Running(Box<Stream>),
    /// The stream could not be started, as an error has said.
    Failed,
}

impl State {
    pub(super) fn new(context: &mut Context) -> Result<Self> {
        let (settings, reader) = (&context.settings, context.settings.reader()?);
        context.lists_sources = reader.sources.is_some();
        if let Some(survey) = Survey::new(settings, &reader) {
            return Ok(Self::Surveying(Box::new(survey), Box::new(reader)));
        }
        let mut start = Start::new(reader);
        if let Some(payloads) = settings.expected_payloads() {
            start.store = Some(start.open(payloads, context)?);
        }
        Ok(Self::Starting(Box::new(start)))
    }

    pub(super) fn reader(&mut self) -> Option<&mut Reader> {
        match self {
            Self::Surveying(_, reader) => Some(reader),
            Self::Starting(start) => Some(&mut start.reader),
            Self::Running(stream) => Some(&mut stream.reader),
            Self::Failed => None,
        }
    }

    #[inline]
    pub(super) fn store(&mut self) -> Option<&mut Store> {
        match self {
            Self::Running(stream) => Some(stream.order.store_mut()),
            Self::Starting(start) => start.store.as_mut(),
            Self::Surveying(..) | Self::Failed => None,
        }
    }

    /// Whether the next packet is sure to find room.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        match self {
            Self::Running(stream) => stream.order.has_room(),
            _ => true,
        }
    }

    /// Takes a datagram that has waited.
    pub(super) fn take_held(&mut self, held: &Held, context: &mut Context) -> Result<()> {
        self.take_waited(&held.bytes, &held.envelope, context)
    }

    pub(super) fn take_waited(
        &mut self,
        bytes: &[u8],
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<()> {
        let batch = LentBatch {
            datagrams: &[bytes],
            times: Times::all(envelope.time),
            ends: &|_| envelope.ends,
            skipped: 0,
            spent: None,
            are_packed: false,
        };
        if let Self::Running(stream) = self
            && envelope.missing == 0
            // With no key in its header, only the envelope tells whether it follows the last.
            && (!context.settings.is_unkeyed()
                || envelope.number == stream.order.sequence().lead().1.wrapping_add(1))
            && stream.may_lead(envelope)
            && stream.take_lent_runs(&batch, &mut context.ledger).is_some()
        {
            return Ok(());
        }
        self.route((bytes, None), envelope, context)
    }

    /// Takes any datagram. It may have `spent` a slot of the device's.
    #[inline]
    pub(super) fn route(
        &mut self,
        (datagram, spent): (&[u8], Option<usize>),
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<()> {
        let heard;
        let envelope = match context.settings.layout.protocol().describe {
            Some(describe) if !envelope.was_heard => {
                let next_key = match self {
                    Self::Running(stream) => Some(stream.order.sequence().lead().1.wrapping_add(1)),
                    _ => None,
                };
                let hear = &mut |said| context.ledger.contexts.hear(said, envelope, next_key);
                describe(envelope.prefix(datagram), hear);
                heard = Envelope {
                    was_heard: true,
                    ..*envelope
                };
                &heard
            }
            _ => envelope,
        };
        match self {
            Self::Running(_) if context.trial.is_some() && !envelope.is_on_record => {
                return self.route_on_trial((datagram, spent), envelope, context);
            }
            Self::Running(stream) => stream.route((datagram, spent), envelope, context),
            _ => self.learn_from(datagram, envelope, context)?,
        }
        if !context.early.is_empty() {
            let kept = (&mut context.ledger, &mut context.backlog);
            (context.early).release((datagram, envelope), &context.settings.layout, kept);
        }
        self.follow_shape(context)
    }

    /// Learns from one more packet first. That may end the segment, and the packet then follows
    /// those that are taken back.
    #[cold]
    fn route_on_trial(
        &mut self,
        (datagram, spent): (&[u8], Option<usize>),
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<()> {
        let mut envelope = *envelope;
        envelope.is_on_record = true;
        let (Self::Running(stream), Some(mut trial)) = (&mut *self, context.trial.take()) else {
            return Ok(());
        };
        let held = || Held {
            bytes: datagram.into(),
            envelope,
        };
        let (fits, is_old) = stream.judge_for_trial(datagram, &envelope);
        // A segment cannot begin with a key that has been delivered.
        let lesson = match trial.add(held(), fits) && !is_old {
            true => Some(Lesson::of(&mut trial, context)?),
            false => None,
        };
        let mut is_over = matches!(lesson, Some(None));
        if let Some(Some(lesson)) = lesson {
            let fault = lesson.fault_of(&stream.reader, stream.order.store().payloads);
            let taken_back = fault.and_then(|_| stream.take_back(&trial.packets, context));
            is_over = lesson.is_final;
            if let (Some(cause), Some(taken_back)) = (fault, taken_back) {
                context.backlog.push_front([held()].into_iter());
                let ids = (lesson.start.reader.sources.as_ref()).map(|all| all.ids.clone());
                let old = std::mem::replace(self, Self::Starting(Box::new(lesson.start)));
                if let Self::Running(stream) = old {
                    stream.end_hasty_shape((cause, &ids.unwrap_or_default()), taken_back, context);
                }
                context.trial = (!is_over).then_some(trial);
                return Ok(());
            }
        }
        if is_over {
            stream.begin_predicting(context);
        } else {
            context.trial = Some(trial);
        }
        self.route((datagram, spent), &envelope, context)
    }

    /// Learns the stream afresh, if what was learned no longer holds.
    #[inline]
    pub(super) fn follow_shape(&mut self, context: &mut Context) -> Result<()> {
        if let (Some(_), Self::Running(stream)) = (&context.astray.suspect, &mut *self) {
            stream.realign(context);
        }
        match self {
            Self::Running(stream) if stream.has_changed_shape() => self.start_again(context),
            _ => Ok(()),
        }
    }

    #[cold]
    fn start_again(&mut self, context: &mut Context) -> Result<()> {
        if let Self::Running(stream) = std::mem::replace(self, Self::Failed) {
            let store = stream.end_shape(context);
            context.retired.push(store);
            context.next_segment.begins_count |= context.floor.is_none();
        }
        context.trial = None;
        *self = Self::new(context)?;
        Ok(())
    }

    #[cold]
    fn learn_from(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<()> {
        let outcome = match self {
            Self::Surveying(survey, reader) => survey.add(reader, datagram, envelope),
            Self::Starting(start) => start.add(datagram, envelope, context),
            Self::Running(_) | Self::Failed => Err(Refusal::Unread),
        };
        match (outcome, self.reader()) {
            (Ok(()), _) => {}
            (Err(refusal), Some(reader)) => {
                context.refuse_read(refusal, reader, datagram, envelope)
            }
            (Err(refusal), None) => context.refuse(refusal, datagram, envelope),
        }
        let Self::Surveying(survey, _) = self else {
            return self.try_start(Flow::Running, context);
        };
        if let Err(error) = survey.check(&context.settings.layout) {
            for held in survey.give_up() {
                context.refuse_held(Refusal::Stranger, held);
            }
            *self = Self::Failed;
            return Err(error);
        }
        if survey.has_enough() {
            self.conclude_survey(context);
        }
        Ok(())
    }

    /// Ends the survey, if a flush has to make do with the packets so far.
    pub(super) fn cut_survey_short(&mut self, flow: Flow, context: &mut Context) {
        if let Self::Surveying(survey, _) = self
            && survey.is_cut_short(flow, &context.settings)
        {
            if flow == Flow::Due {
                let trial = context.trial.get_or_insert_default();
                trial.note_start(survey.packets());
                trial.may_yet_step = survey.may_yet_step(&context.settings.layout);
            }
            self.conclude_survey(context);
        }
    }

    fn conclude_survey(&mut self, context: &mut Context) {
        *self = match std::mem::replace(self, Self::Failed) {
            Self::Surveying(survey, reader) => {
                let findings = survey.conclude_in((*reader, context.trial.is_some()), context);
                Self::Starting(Box::new(Start::after(findings, context)))
            }
            other => other,
        };
    }

    /// Starts a stream with no key, if the packet in this slot is its first.
    #[cold]
    pub(super) fn start_in_place(
        &mut self,
        slot: usize,
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<()> {
        if let Self::Starting(start) = self
            && context.settings.is_unkeyed()
            && let Some(first) = start.start_in_place(slot, envelope)
            && let Self::Starting(start) = std::mem::replace(self, Self::Failed)
        {
            *self = Self::Running(Box::new(Stream::new(start.reader, first, context)?));
        }
        Ok(())
    }

    /// Starts the count, if the packets so far allow it at this `flow`.
    pub(super) fn try_start(&mut self, flow: Flow, context: &mut Context) -> Result<()> {
        let started = match std::mem::replace(self, Self::Failed) {
            Self::Starting(mut start) => start
                .try_start(flow, context)
                .inspect(|_| {
                    let ids = start.reader.sources.as_ref().map(|all| &all.ids[..]);
                    (context.steering.iter_mut()).for_each(|all| all.follow(ids.unwrap_or(&[])));
                })
                .and_then(|first| match first {
                    Some(first) => Ok(Self::Running(Box::new(Stream::new(
                        start.reader,
                        first,
                        context,
                    )?))),
                    None => Ok(Self::Starting(start)),
                }),
            other => Ok(other),
        };
        *self = started?;
        Ok(())
    }
}
