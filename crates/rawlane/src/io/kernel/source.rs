//! One UDP stream from a socket or from XDP, for the placer to copy.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::Lanes;
use crate::error::Result;
use crate::io::Adapter;
use crate::queue::{
    Arrival, Content, Defect, Lane, LaneOptions, Level, LinkTrouble, Origin, Received, Sieve,
    Source,
};

pub(crate) struct LentSource {
    lanes: Lanes,
    lane: Option<Lane>,
    sieve: Sieve,
    destination: SocketAddr,
    /// The present batch's packets, and how many of them have been given out.
    len: usize,
    given: usize,
    /// Frames that were too long, and have yet to be reported.
    too_long: u64,
    /// Since a turn was last begun, if one ever was.
    has_polled: Option<bool>,
    is_stopping: bool,
    has_ended: bool,
    link: LinkTrouble,
}

impl LentSource {
    /// It takes no packets until it is started.
    pub(crate) fn open(
        device: Adapter,
        mut sieve: Sieve,
        destination: SocketAddr,
        options: LaneOptions,
    ) -> Result<Self> {
        let lanes = Lanes::new(device, options, Level::Datagrams)?;
        // Only now, as attaching a filter may have reset the link.
        let link = LinkTrouble::new(lanes.device())?;
        sieve.takes_unfinished = lanes.has_single_packets();
        Ok(Self {
            lanes,
            lane: None,
            sieve,
            destination,
            len: 0,
            given: 0,
            too_long: 0,
            has_polled: None,
            is_stopping: false,
            has_ended: false,
            link,
        })
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        self.lane = Some(self.lanes.join(self.sieve.rule)?);
        Ok(())
    }

    #[inline(never)]
    fn poll(&mut self) -> Result<()> {
        (self.len, self.given) = (0, 0);
        let before = self.lanes.counts().too_long;
        let polled = match self
            .has_polled
            .as_mut()
            .is_some_and(|has| std::mem::replace(has, true))
        {
            true if !self.is_stopping => self.lanes.poll_again(),
            _ => self.lanes.poll(),
        };
        self.too_long += self.lanes.counts().too_long - before;
        self.len = self.lanes.batch_len();
        polled.map(drop)
    }
}

impl Source for LentSource {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = true;

    fn name(&self) -> &'static str {
        self.lanes.device().backend().name()
    }

    #[inline]
    fn next(&mut self, _most: usize) -> Result<Option<Arrival<'_>>> {
        if self.given == self.len {
            self.poll()?;
        }
        if self.too_long > 0 {
            self.too_long -= 1;
            return Ok(Some(Arrival::Other(
                Content::Defect(Defect::LongerThanMtu),
                None,
            )));
        }
        let Some((_, packets)) = self.lanes.batch() else {
            self.has_ended = self.is_stopping;
            return Ok(None);
        };
        let packet = packets.one(self.given);
        let mut content = match self.lanes.senders().get(self.given) {
            Some(&sender) => {
                let destination = self.destination;
                let origin = Origin::Addresses {
                    sender,
                    destination,
                };
                Content::Datagram(Received::new(packet.rest(), origin))
            }
            None => self.sieve.content(packet.rest(), false),
        };
        self.given += 1;
        if let Content::Datagram(received) = &mut content {
            received.time = Some(packet.records()[0].time).filter(|&time| time != 0);
        }
        Ok(Some(Arrival::Other(content, None)))
    }

    #[inline]
    fn begin_turn(&mut self) {
        self.has_polled = Some(false);
    }

    #[inline]
    fn can_lend(&self) -> bool {
        self.given < self.len
    }

    #[inline(always)]
    fn lend_while(
        &mut self,
        len: usize,
        most: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> usize {
        let Some((_, packets)) = self.lanes.batch() else {
            return 0;
        };
        let wanted = self.given..self.len.min(self.given + most);
        let taken = if self.lanes.senders().is_empty() {
            self.sieve.lend_while((packets, wanted), len, take)
        } else {
            let payloads = wanted.map(|index| packets.one(index).rest());
            payloads
                .take_while(|payload| payload.len() == len && take(payload))
                .count()
        };
        self.given += taken;
        taken
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        (self.lane).map_or(Ok(()), |lane| self.lanes.unsubscribe(lane))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.given == self.len {
            self.lanes.wait(timeout);
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok((self.given == self.len && self.lanes.arm()).then(|| self.lanes.as_fd()))
    }

    fn host_drops(&self) -> Option<u64> {
        self.lanes.device().host_drops()
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = self.lanes.warnings();
        warnings.extend(self.link.warning());
        warnings
    }
}
