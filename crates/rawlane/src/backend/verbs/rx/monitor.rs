//! What befalls one stream on a card, apart from its packets.

use crate::backend::verbs::card::Card;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host::{FragmentWatch, Sampled};
use crate::queue::{Monitor, UdpCheck};

/// A queue that is stopped this often with no packet in between will not work again.
const MAX_FRUITLESS_RESETS: u32 = 3;

pub(crate) struct CardMonitor {
    first_reset: Option<Error>,
    fruitless_resets: u32,
    fragments: Option<FragmentWatch>,
    drops: Sampled<Option<u64>>,
    card: Card,
}

impl CardMonitor {
    pub(crate) fn new(card: &Card, check: &UdpCheck) -> Result<Self> {
        let watch =
            |udp: Endpoint| FragmentWatch::new(udp.address(), check.max_datagram, &card.interface);
        Ok(Self {
            first_reset: None,
            fruitless_resets: 0,
            fragments: check.rule.udp.and_then(watch),
            drops: Sampled::start(card.context.drop_reader())?,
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

    fn host_drops(&self) -> Option<u64> {
        self.card.context.drops()
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.drops.latest()
    }

    fn drop_counter(&self) -> Option<&str> {
        Some(&self.card.context.name)
    }

    fn warnings(&self) -> Vec<String> {
        let card = &self.card;
        card.context.read_events();
        let has_been_down = card.context.link_downs() > 0 || !card.context.is_link_up();
        let link = has_been_down.then(|| card.link_warning());
        let fragments = (self.fragments.as_ref()).filter(|watch| watch.has_seen_any()).map(|_| {
            format!(
                "datagrams come as IP fragments, which the card does not reassemble, so they are \
                 lost; raise the MTU of {} and along the path, send smaller packets, or use \
                 --backend socket",
                card.interface()
            )
        });
        self.first_reset
            .iter()
            .map(Error::to_string)
            .chain(link)
            .chain(fragments)
            .collect()
    }
}
