//! What befalls one stream on a card, apart from its packets.

use std::sync::Arc;

use super::missed::Missed;
use crate::backend::verbs::card::Card;
use crate::error::{Error, Result};
use crate::host::Sampled;
use crate::queue::{FrameCheck, Monitor, Rule};

/// A queue that is stopped this often with no packet in between will not work again.
const MAX_FRUITLESS_RESETS: u32 = 3;

pub(crate) struct CardMonitor {
    first_reset: Option<Error>,
    fruitless_resets: u32,
    missed: Arc<Missed>,
    drops: Sampled<Option<u64>>,
    card: Card,
}

impl CardMonitor {
    pub(crate) fn new(card: &Card, check: &FrameCheck) -> Result<Self> {
        let missed = Arc::new(Missed::new(&Rule::endpoints(&check.rules), card));
        let (watched, read_drops) = (Arc::clone(&missed), card.context.drop_reader());
        let read_events = card.context.event_reader();
        let sample = move || {
            read_events();
            watched.look(false);
            read_drops()
        };
        Ok(Self {
            first_reset: None,
            fruitless_resets: 0,
            missed,
            drops: Sampled::start(sample)?,
            card: card.clone(),
        })
    }
}

impl Monitor for CardMonitor {
    const IS_IN_KERNEL: bool = false;

    #[inline]
    fn note_packet(&mut self) {
        self.fruitless_resets = 0;
    }

    fn note_reset(&mut self, reset: Error) -> Result<()> {
        self.fruitless_resets += 1;
        if self.fruitless_resets > MAX_FRUITLESS_RESETS {
            return Err(Error::device(format!(
                "{reset}; but it keeps stopping, and `dmesg` may say why"
            )));
        }
        self.first_reset.get_or_insert(reset);
        Ok(())
    }

    fn note_stop(&mut self) {
        self.missed.look(true);
    }

    fn host_drops(&self) -> Option<u64> {
        Some(self.card.context.drops()? + self.missed.fragmented())
    }

    fn recent_host_drops(&self) -> Option<u64> {
        Some(self.drops.latest()? + self.missed.fragmented())
    }

    fn drop_counter(&self) -> Option<&str> {
        Some(&self.card.context.name)
    }

    fn warnings(&self) -> Vec<String> {
        let card = &self.card;
        card.context.read_events();
        let has_been_down = card.context.link_downs() > 0 || !card.context.is_link_up();
        let link = has_been_down.then(|| card.link_warning());
        self.first_reset
            .iter()
            .map(Error::to_string)
            .chain(link)
            .chain(self.missed.warnings(&card.interface))
            .collect()
    }
}
