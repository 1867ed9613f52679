//! LentDatagrams that the user supplies, as a receiver's source.

use std::iter::Fuse;

use crate::error::Result;
use crate::memory::SliceList;
use crate::queue::{Arrival, Defect, Lent, MOST_LENT, Origin, Origins, Source};
use crate::wire::Address;
use crate::wire::MAX_DATAGRAM;

pub(crate) struct Supplied<I: Iterator> {
    datagrams: Fuse<I>,
    lent: Vec<I::Item>,
    /// One that was too long has been taken from the user, and not yet reported.
    has_too_long: bool,
    has_ended: bool,
}

impl<I: Iterator> Supplied<I> {
    pub(crate) fn new(datagrams: I) -> Self {
        Self {
            datagrams: datagrams.fuse(),
            lent: Vec::with_capacity(MOST_LENT),
            has_too_long: false,
            has_ended: false,
        }
    }
}

struct Nowhere;

impl Origins for Nowhere {
    fn origin(&self, _index: usize) -> Origin<'_> {
        let nowhere = Address::NO_UDP.into();
        Origin::Addresses {
            sender: nowhere,
            destination: nowhere,
        }
    }
}

impl<I: Iterator<Item: AsRef<[u8]> + Send> + Send> Source for Supplied<I> {
    const IS_LIVE: bool = false;

    /// It has no ring to refill.
    #[inline]
    fn batch_len(&self) -> usize {
        512
    }

    fn name(&self) -> &'static str {
        "datagrams"
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.lent.clear();
        if !self.has_ended && !self.has_too_long {
            let has_too_long = &mut self.has_too_long;
            let fits = |datagram: &I::Item| {
                *has_too_long = datagram.as_ref().len() > MAX_DATAGRAM;
                !*has_too_long
            };
            (self.lent).extend(self.datagrams.by_ref().take(most).take_while(fits));
        }
        if self.lent.is_empty() {
            let defect = std::mem::take(&mut self.has_too_long).then_some(Defect::LongerThanMtu);
            self.has_ended |= defect.is_none();
            return Ok(defect.map(|defect| Arrival::Nothing(Some(defect), None)));
        }
        let lent = &self.lent;
        datagrams.extend(lent.len(), |index| Some(lent[index].as_ref()));
        Ok(Some(Arrival::Lent(Lent {
            are_packed: true,
            ..Lent::from(&Nowhere)
        })))
    }

    fn stop(&mut self) -> Result<()> {
        self.has_ended = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended && !self.has_too_long
    }
}
