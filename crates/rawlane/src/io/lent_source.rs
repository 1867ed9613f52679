//! One stream from a queue that lends its packets, for the placer to copy.

use std::mem;

use crate::error::{ErrorKind, Result};
use crate::host::Descriptors;
use crate::memory::{Kept, SliceList};
use crate::queue::{
    Arrival, Defect, FrameCheck, Framed, Lane, Lanes, Lent, MOST_LENT, Monitor, Origin, Origins,
    Peeked, Source, UsualFrame,
};

pub(crate) struct LentSource<L, M> {
    lanes: L,
    lane: Option<Lane>,
    check: FrameCheck,
    usual: UsualFrame,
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
    /// It takes no packets until it is started.
    pub(crate) fn new(lanes: L, monitor: M, mut check: FrameCheck) -> Self {
        check.takes_unfinished = lanes.takes_unfinished_checksums();
        Self {
            lanes,
            lane: None,
            usual: UsualFrame::new(check.framing, 0),
            check,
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

    /// Joins its lane, unless it has been given a share of one.
    pub(crate) fn start(&mut self) -> Result<()> {
        let shared = self.lanes.lanes().pop();
        self.lane = Some(shared.map_or_else(|| self.lanes.join(&self.check.rules), Ok)?);
        Ok(())
    }

    #[inline(never)]
    fn peek_in_batch(lanes: &L, index: usize) -> Peeked<&[u8]> {
        let frames = lanes.batch().filter(|_| lanes.senders().is_empty());
        match frames.and_then(|(_, frames)| frames.iter_from(index).next()) {
            Some((frame, summary)) if summary.is_sound_udp() => Peeked::Packet(frame),
            _ => Peeked::Unknown,
        }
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
        let index = self.first + index;
        match (self.lanes.senders().get(index), self.lanes.batch()) {
            (Some(&sender), _) => Origin::Addresses {
                sender: sender.into(),
                destination: self.lanes.destinations()[index].into(),
            },
            (None, batch) => self
                .check
                .origin(batch.map_or(&[], |(_, all)| all.one(index).rest())),
        }
    }

    fn keep(&self, index: usize) -> Option<Kept> {
        let (_, frames) = (self.lanes.batch()).filter(|_| self.lanes.senders().is_empty())?;
        frames.one(self.first + index).share()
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

    #[inline(always)]
    fn peek(&mut self, _legs: u64) -> Peeked<Framed<'_>> {
        let frame = match self.given == self.len {
            true => self.lanes.peek(),
            false => Self::peek_in_batch(&self.lanes, self.given),
        };
        frame.and_then(
            #[inline(always)]
            |frame| {
                let datagram = self.check.plain_payload(frame)?;
                Some(Framed { frame, datagram })
            },
        )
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

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        let is_idle = self.given == self.len && !self.is_stopping && self.lanes.arm()?;
        descriptors.push(self.lanes.as_fd());
        Ok(is_idle)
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
