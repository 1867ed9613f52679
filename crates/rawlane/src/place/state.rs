//! The placer's states, and the way from each to the next.

use super::account::Refusal;
use super::context::Context;
use super::key::{Keyer, Reader, Sources};
use super::learn::{Start, Survey};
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
        let (settings, layout) = (&context.settings, &context.settings.layout);
        let mut keyer = Keyer::unlearned(layout);
        keyer.window = settings.window(keyer.range(), 1);
        let listed = layout.listed_sources()?;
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

    pub(super) fn reader(&self) -> Option<&Reader> {
        match self {
            Self::Surveying(_, reader) => Some(reader),
            Self::Starting(start) => Some(&start.reader),
            Self::Running(stream) => Some(&stream.reader),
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
        if let Err(refusal) = outcome {
            context.ledger.refuse(refusal);
        }
        let Self::Surveying(survey, _) = self else {
            return self.try_start(Flow::Running, context);
        };
        if let Err(error) = survey.check(&context.settings.layout) {
            (0..survey.give_up()).for_each(|_| context.ledger.refuse(Refusal::Stranger));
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
                let findings = survey.conclude(&context.settings, reader.sources);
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
