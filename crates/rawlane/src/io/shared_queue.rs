//! A stream's legs in one queue. A card has only so many queues, and hosts take feeds by the hundred.

use crate::endpoints::Endpoints;
use crate::error::Result;
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::queue::{Arrival, Framed, Origin, Peeked, Source};

/// The source lends the packets of all the legs' addresses, in their order of arrival.
pub(crate) struct SharedQueue<S> {
    source: S,
    legs: Vec<Endpoints>,
    names: Vec<String>,
}

impl<S> SharedQueue<S> {
    pub(crate) fn new(source: S, legs: Vec<Endpoints>, names: Vec<String>) -> Self {
        Self {
            source,
            legs,
            names,
        }
    }
}

#[inline(never)]
fn leg_of(legs: &[Endpoints], origin: Origin<'_>) -> u8 {
    let Some((sender, destination)) = origin.addresses() else {
        return 0;
    };
    // The rules let nothing else in, so the last leg need not be asked.
    let last = legs.len() - 1;
    let leg = (legs[..last].iter()).position(|leg| leg.takes(sender, destination));
    leg.unwrap_or(last) as u8
}

impl<S: Source> Source for SharedQueue<S> {
    const IS_LIVE: bool = S::IS_LIVE;
    const IS_IN_KERNEL: bool = S::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.source.name()
    }

    /// The legs take turns, so their packets come one at a time.
    #[inline]
    fn next<'a>(
        &'a mut self,
        _most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        let mut arrival = self.source.next(1, datagrams)?;
        if let Some(Arrival::Lent(lent)) = &mut arrival {
            lent.leg = leg_of(&self.legs, lent.origins.origin(0));
        }
        Ok(arrival)
    }

    #[inline(always)]
    fn peek(&mut self, legs: u64) -> Peeked<Framed<'_>> {
        let has_bit = |frame| legs >> leg_of(&self.legs, Origin::Frame(frame)) & 1 == 1;
        (self.source.peek(legs)).and_then(
            #[inline(always)]
            |first| (legs == u64::MAX || has_bit(first.frame)).then_some(first),
        )
    }

    fn stop(&mut self) -> Result<()> {
        self.source.stop()
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.source.has_ended()
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        self.source.arm(descriptors)
    }

    fn legs(&self) -> Vec<String> {
        self.names.clone()
    }

    fn host_drops(&self) -> Option<u64> {
        self.source.host_drops()
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.source.recent_host_drops()
    }

    fn warnings(&self) -> Vec<String> {
        self.source.warnings()
    }
}
