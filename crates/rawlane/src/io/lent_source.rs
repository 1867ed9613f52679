//! One UDP stream from a queue that lends its packets, for the placer to copy.

use std::mem;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::memory::SliceList;
use crate::queue::{
    Arrival, Defect, Lane, Lanes, Lent, MOST_LENT, Monitor, Origin, Origins, SoundUdp, Source,
    UdpCheck,
};

pub(crate) struct LentSource<L, M> {
    lanes: L,
    lane: Option<Lane>,
    check: UdpCheck,
    usual: SoundUdp,
    destination: SocketAddr,
    /// The present batch's packets, and how many of them have been given out.
    len: usize,
    given: usize,
    /// The first of those that were given last, and their times if they have any.
    first: usize,
    times: Vec<u64>,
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
            usual: SoundUdp::new(check.framing, 0),
            check,
            destination: check.rule.udp.expect("a rule for UDP").address(),
            len: 0,
            given: 0,
            first: 0,
            times: Vec::with_capacity(MOST_LENT),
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

impl<L: Lanes, M> Origins for LentSource<L, M> {
    fn origin(&self, index: usize) -> Origin<'_> {
        let (index, destination) = (self.first + index, self.destination);
        match (self.lanes.senders().get(index), self.lanes.batch()) {
            (Some(&sender), _) => Origin::Addresses {
                sender,
                destination,
            },
            (None, batch) => Origin::Frame(batch.map_or(&[], |(_, all)| all.one(index).rest())),
        }
    }
}

impl<L: Lanes, M: Monitor> Source for LentSource<L, M> {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = M::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.lanes.link().backend().name()
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        if self.given == self.len {
            self.poll()?;
        }
        if self.too_long < self.lanes.counts().too_long {
            self.too_long += 1;
            return Ok(Some(Arrival::Nothing(Some(Defect::LongerThanMtu), None)));
        }
        let Some((_, packets)) = self.lanes.batch() else {
            self.has_ended = self.is_stopping;
            return Ok(None);
        };
        self.first = self.given;
        let packets = packets.first(self.first + most);
        if !self.lanes.senders().is_empty() {
            let len = packets.records().len() - self.first;
            datagrams.extend(len, |index| Some(packets.one(self.first + index).rest()));
        } else if let Err(defect) =
            (self.check).list(&mut self.usual, (&packets, self.first), datagrams)
            && datagrams.len() == 0
        {
            self.given += 1;
            return Ok(Some(Arrival::Nothing(Some(defect), None)));
        }
        self.given += datagrams.len();
        let records = &packets.records()[self.first..self.given];
        self.times.clear();
        if records[0].time != 0 {
            self.times.extend(records.iter().map(|record| record.time));
        }
        Ok(Some(Arrival::Lent(Lent {
            times: &self.times,
            ..Lent::from(&*self)
        })))
    }

    #[inline]
    fn begin_turn(&mut self) {
        self.has_polled = Some(false);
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
