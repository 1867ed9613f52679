//! The placer's states, and the way from each to the next.

use super::account::Refusal;
use super::context::Context;
use super::key::{Keyer, Reader, Sources};
use super::learn::{Start, Survey};
use super::packet::{Envelope, Flow, Held, LentBatch, Times};
use super::store::Store;
use super::stream::Stream;
use crate::error::Result;
use crate::queue::QueueGeometry;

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
        let (settings, layout) = (&context.settings, &context.settings.layout);
        let mut keyer = Keyer::unlearned(layout);
        keyer.window = settings.window(keyer.range(), 1);
        let listed = layout.listed_sources()?;
        context.lists_sources = listed.is_some();
        let sources = listed.map(|(ids, mask)| Sources::new(ids, mask, true));
        let reader = Reader::new(layout.clone(), keyer, sources);
        if let Some(survey) = Survey::new(settings, &reader) {
            return Ok(Self::Surveying(Box::new(survey), Box::new(reader)));
        }
        let mut start = Start::new(reader);
        if let Some(payloads) = settings.given_payloads() {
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
        let Held { bytes, envelope } = held;
        let batch = LentBatch {
            datagrams: &[bytes],
            times: Times::all(envelope.time),
            senders: &|_| envelope.sender,
            skipped: 0,
            spent: None,
            are_packed: false,
        };
        // With no key in its header, only the envelope tells whether it follows the last.
        let may_predict = envelope.missing == 0 && !context.settings.is_unkeyed();
        if let Self::Running(stream) = self
            && may_predict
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
        match self {
            Self::Running(stream) => stream.route((datagram, spent), envelope, context),
            _ => self.learn_from(datagram, envelope, context)?,
        }
        self.follow_shape(context)
    }

    /// Learns the stream afresh, if what was learned no longer holds.
    #[inline]
    pub(super) fn follow_shape(&mut self, context: &mut Context) -> Result<()> {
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
        }
        // Blocks and descriptors still lie in the old memory, and registering more would lose packets.
        context.queue = QueueGeometry::lent(context.queue.max_datagram);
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
            && survey.is_cut_short(flow, context.settings.limit)
        {
            self.conclude_survey(context);
        }
    }

    fn conclude_survey(&mut self, context: &mut Context) {
        *self = match std::mem::replace(self, Self::Failed) {
            Self::Surveying(survey, reader) => {
                let mut heard = survey.heard();
                let findings = survey.conclude(&context.settings, reader.sources);
                let taken = findings.reader.sources.as_ref().map(|all| &all.ids);
                heard.retain(|id| taken.is_some_and(|ids| ids.binary_search(id).is_err()));
                context.odd_sources = heard;
                Self::Starting(Box::new(Start::after(findings, context)))
            }
            other => other,
        };
    }

    /// Starts the count, if the packets so far allow it at this `flow`.
    pub(super) fn try_start(&mut self, flow: Flow, context: &mut Context) -> Result<()> {
        let started = match std::mem::replace(self, Self::Failed) {
            Self::Starting(mut start) => {
                start
                    .try_start(flow, context)
                    .and_then(|first| match first {
                        Some(first) => Ok(Self::Running(Box::new(Stream::new(
                            start.reader,
                            first,
                            context,
                        )?))),
                        None => Ok(Self::Starting(start)),
                    })
            }
            other => Ok(other),
        };
        *self = started?;
        Ok(())
    }
}
