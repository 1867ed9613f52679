//! Datagrams that the user supplies, as a receiver's source.

use std::iter::Fuse;
use std::net::{Ipv4Addr, SocketAddr};

use crate::error::Result;
use crate::queue::{Arrival, Content, Defect, Origin, Received, Source};
use crate::wire::MAX_DATAGRAM;

pub(crate) struct Supplied<I: Iterator> {
    datagrams: Fuse<I>,
    /// Taken from the user, and not given yet.
    waiting: Option<I::Item>,
    lent: Option<I::Item>,
    has_ended: bool,
}

impl<I: Iterator> Supplied<I> {
    pub(crate) fn new(datagrams: I) -> Self {
        Self {
            datagrams: datagrams.fuse(),
            waiting: None,
            lent: None,
            has_ended: false,
        }
    }
}

impl<I: Iterator<Item: AsRef<[u8]> + Send> + Send> Source for Supplied<I> {
    const IS_LIVE: bool = false;
    const IS_PACKED: bool = true;
    /// It has no ring to refill.
    const BATCH: usize = 512;

    fn name(&self) -> &'static str {
        "datagrams"
    }

    #[inline]
    fn next(&mut self, _most: usize) -> Result<Option<Arrival<'_>>> {
        self.lent = self.waiting.take();
        if self.lent.is_none() && !self.has_ended {
            self.lent = self.datagrams.next();
        }
        self.has_ended |= self.lent.is_none();
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let origin = Origin::Addresses {
            sender: nowhere,
            destination: nowhere,
        };
        let content = self.lent.as_ref().map(|datagram| match datagram.as_ref() {
            payload if payload.len() > MAX_DATAGRAM => Content::Defect(Defect::LongerThanMtu),
            payload => Content::Datagram(Received::new(payload, origin)),
        });
        Ok(content.map(|content| Arrival::Other(content, None)))
    }

    #[inline]
    fn can_lend(&self) -> bool {
        self.waiting.is_none() && !self.has_ended
    }

    #[inline(always)]
    fn lend_while(
        &mut self,
        len: usize,
        most: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> usize {
        for taken in 0..most {
            let Some(datagram) = self.datagrams.next() else {
                return taken;
            };
            let bytes = datagram.as_ref();
            if bytes.len() != len || !take(bytes) {
                self.waiting = Some(datagram);
                return taken;
            }
        }
        most
    }

    fn stop(&mut self) -> Result<()> {
        self.has_ended = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended && self.waiting.is_none()
    }
}
