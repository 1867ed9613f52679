//! One UDP stream from a queue that lends its packets, for the placer to copy.

use std::mem;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::queue::{
    Arrival, Content, Defect, Lane, Lanes, Monitor, Origin, Received, Source, UdpCheck,
};

pub(crate) struct LentSource<L, M> {
    lanes: L,
    lane: Option<Lane>,
    check: UdpCheck,
    destination: SocketAddr,
    /// The present batch's packets, and how many of them have been given out.
    len: usize,
    given: usize,
    /// Frames that were too long, and have been reported.
    too_long: u64,
    /// Since a turn was last begun, if one ever was.
    has_polled: Option<bool>,
    is_stopping: bool,
    has_ended: bool,
    monitor: M,
}

impl<L: Lanes, M: Monitor> LentSource<L, M> {
    /// For a rule that names a UDP address. It takes no packets until it is started.
    pub(crate) fn new(lanes: L, monitor: M, mut check: UdpCheck) -> Self {
        check.takes_unfinished = lanes.takes_unfinished_checksums();
        Self {
            lanes,
            lane: None,
            check,
            destination: check.rule.udp.expect("a rule for UDP").address(),
            len: 0,
            given: 0,
            too_long: 0,
            has_polled: None,
            is_stopping: false,
            has_ended: false,
            monitor,
        }
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        self.lane = Some(self.lanes.join(self.check.rule)?);
        Ok(())
    }

    #[inline(never)]
    fn poll(&mut self) -> Result<()> {
        let has_polled = self
            .has_polled
            .as_mut()
            .is_some_and(|has| mem::replace(has, true));
        let polled = match has_polled && !self.is_stopping {
            true => self.lanes.poll_again(),
            false => self.lanes.poll(),
        };
        let len = self
            .lanes
            .batch()
            .map(|(_, packets)| packets.records().len());
        (self.len, self.given) = (len.unwrap_or(0), 0);
        match polled {
            Ok(true) => self.monitor.note_packet(),
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::Reset => self.monitor.note_reset(error)?,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<L: Lanes, M: Monitor> Source for LentSource<L, M> {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = M::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.lanes.link().backend().name()
    }

    #[inline]
    fn next(&mut self, _most: usize) -> Result<Option<Arrival<'_>>> {
        if self.given == self.len {
            self.poll()?;
        }
        if self.too_long < self.lanes.counts().too_long {
            self.too_long += 1;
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
        let record = packet.records()[0];
        let mut content = match self.lanes.senders().get(self.given) {
            Some(&sender) => {
                let destination = self.destination;
                let origin = Origin::Addresses {
                    sender,
                    destination,
                };
                Content::Datagram(Received::new(packet.rest(), origin))
            }
            None => self
                .check
                .content(packet.rest(), record.summary.is_sound_udp()),
        };
        self.given += 1;
        if let Content::Datagram(received) = &mut content {
            received.time = Some(record.time).filter(|&time| time != 0);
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
            self.check.lend_while((packets, wanted), len, take)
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
        (self.lane).map_or(Ok(()), |lane| self.lanes.unsubscribe(lane))?;
        self.monitor.note_stop();
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        match self.given == self.len {
            true => self.lanes.wait(timeout),
            false => Ok(()),
        }
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok((self.given == self.len && self.lanes.arm()?).then(|| self.lanes.as_fd()))
    }

    fn host_drops(&self) -> Option<u64> {
        self.monitor.host_drops()
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.monitor.recent_host_drops()
    }

    fn drop_counter(&self) -> Option<&str> {
        self.monitor.drop_counter()
    }

    fn warnings(&self) -> Vec<String> {
        [self.lanes.warnings(), self.monitor.warnings()].concat()
    }
}
