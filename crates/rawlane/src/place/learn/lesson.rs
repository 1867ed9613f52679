//! What a trial's packets show, and whether the running stream agrees with it.

use super::start::Start;
use super::survey::{Findings, Survey};
use crate::error::Result;
use crate::place::account::SegmentCause;
use crate::place::context::Context;
use crate::place::key::Reader;
use crate::place::packet::Held;
use crate::place::settings::Payloads;
use crate::place::trial::{SAMPLE, Trial};

/// A fast stream has shown enough by then, and learning it again would stop it for too long.
const MOST_BYTES: usize = 16 << 20;
/// What all the packets so far show.
pub(in crate::place) struct Lesson {
    pub start: Start,
    /// Whether more would show no more.
    pub is_final: bool,
}

impl Lesson {
    /// `None` if there are too many sources, which the running stream has to deal with.
    pub(in crate::place) fn of(trial: &mut Trial, context: &mut Context) -> Result<Option<Self>> {
        let (mut reader, mut is_final) = (context.settings.reader()?, true);
        let findings = match Survey::new(&context.settings, &reader) {
            Some(mut survey) => {
                for Held { bytes, envelope } in &trial.packets {
                    // What it refuses has had its outcome from the running stream.
                    _ = survey.add(&mut reader, bytes, envelope);
                }
                if survey.check(&context.settings.layout).is_err() || !survey.has_data() {
                    return Ok(None);
                }
                if trial
                    .packets
                    .iter()
                    .map(|held| held.bytes.len())
                    .sum::<usize>()
                    > MOST_BYTES
                {
                    survey.hurry();
                }
                trial.may_yet_step = survey.may_yet_step(&context.settings.layout);
                is_final = survey.has_enough();
                survey.conclude_in((reader, true), context)
            }
            None => Findings {
                reader,
                payloads: None,
                missing_headers: None,
                held: trial.packets.iter().cloned().collect(),
            },
        };
        Ok(Some(Self {
            start: Start::taught(findings, context),
            is_final: is_final && trial.packets.len() as u64 >= SAMPLE,
        }))
    }

    /// What is wrong with a stream that is read and stored like this, if anything.
    pub(in crate::place) fn fault_of(
        &self,
        old: &Reader,
        payloads: Payloads,
    ) -> Option<SegmentCause> {
        let new = &self.start.reader;
        let ids = |reader: &'_ Reader| reader.sources.as_ref().map(|all| all.ids.clone());
        let size = |all: Payloads| (all.fill, all.uniform.then_some(all.slot_len));
        let count = |reader: &Reader| {
            let keyer = &reader.keyer;
            (
                keyer.is_plain(),
                keyer.range(),
                keyer.step(),
                reader.phases.is_empty(),
            )
        };
        if ids(old) != ids(new) {
            Some(SegmentCause::Sources)
        } else if (old.grid, &old.first_parts) != (new.grid, &new.first_parts)
            || (old.grid.parts > 1 && old.heaps != new.heaps)
        {
            Some(SegmentCause::FrameSize)
        } else if old.layout.dialect != new.layout.dialect
            || (self.start.payloads()).is_some_and(|learned| size(learned) != size(payloads))
        {
            Some(SegmentCause::PayloadLen)
        } else {
            (count(old) != count(new)).then_some(SegmentCause::Rate)
        }
    }
}
