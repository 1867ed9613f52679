//! One UDP stream from a queue that lends its frames, for the placer to copy.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::Lanes;
use crate::backend::verbs::card::Card;
use crate::error::{Error, ErrorKind, Result};
use crate::host::FragmentWatch;
use crate::queue::{Arrival, Content, Defect, Lane, LaneOptions, Sieve, Source};

/// A queue that is stopped this often with no packet in between will not work again.
const MAX_FRUITLESS_RESETS: u32 = 3;

/// What has gone wrong with a stream's card, which the stream survives.
pub(super) struct Troubles {
    first_reset: Option<Error>,
    fruitless_resets: u32,
    fragments: Option<FragmentWatch>,
}

impl Troubles {
    pub(super) fn new(device: &Card, sieve: &Sieve) -> Self {
        let watch = |udp: crate::endpoint::Endpoint| {
            FragmentWatch::new(udp.address(), sieve.max_datagram, &device.interface)
        };
        Self {
            first_reset: None,
            fruitless_resets: 0,
            fragments: sieve.rule.udp.and_then(watch),
        }
    }

    #[inline]
    pub(super) fn note_packet(&mut self) {
        self.fruitless_resets = 0;
    }

    pub(super) fn note_reset(&mut self, reset: Error) -> Result<()> {
        self.fruitless_resets += 1;
        if self.fruitless_resets > MAX_FRUITLESS_RESETS {
            return Err(Error::device(format!(
                "{reset}; but it keeps stopping, and `dmesg` may say why"
            )));
        }
        self.first_reset.get_or_insert(reset);
        Ok(())
    }

    pub(super) fn warnings(&self, device: &Card) -> Vec<String> {
        device.context.read_events();
        let has_been_down = device.context.link_downs() > 0 || !device.context.is_link_up();
        let link = has_been_down.then(|| device.link_warning());
        let fragments = (self.fragments.as_ref()).filter(|watch| watch.has_seen_any()).map(|_| {
            format!(
                "datagrams come as IP fragments, which the card does not reassemble, so they are \
                 lost; raise the MTU of {} and along the path, send smaller packets, or use \
                 --backend socket",
                device.interface()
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

pub(crate) struct LentSource {
    lanes: Lanes,
    lane: Option<Lane>,
    sieve: Sieve,
    /// Frames of the present batch that have been given out.
    given: usize,
    /// Frames that were too long, and have been reported.
    too_long: u64,
    is_stopping: bool,
    has_ended: bool,
    troubles: Troubles,
}

impl LentSource {
    /// It takes no packets until it is started.
    pub(crate) fn open(device: Card, sieve: Sieve, options: LaneOptions) -> Result<Self> {
        Ok(Self {
            troubles: Troubles::new(&device, &sieve),
            lanes: Lanes::new(device, options)?,
            lane: None,
            sieve,
            given: 0,
            too_long: 0,
            is_stopping: false,
            has_ended: false,
        })
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        self.lane = Some(self.lanes.join(self.sieve.rule)?);
        Ok(())
    }
}

impl Source for LentSource {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        self.lanes.device().backend().name()
    }

    #[inline]
    fn next(&mut self, _most: usize) -> Result<Option<Arrival<'_>>> {
        if self.given == self.lanes.batch_len() {
            self.given = 0;
            match self.lanes.poll() {
                Ok(true) => self.troubles.note_packet(),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Reset => {
                    self.troubles.note_reset(error)?
                }
                Err(error) => return Err(error),
            }
        }
        if self.too_long < self.lanes.counts().too_long {
            self.too_long += 1;
            return Ok(Some(Arrival::Other(
                Content::Defect(Defect::LongerThanMtu),
                None,
            )));
        }
        let Some((_, frames)) = self.lanes.batch() else {
            self.has_ended = self.is_stopping;
            return Ok(None);
        };
        let frame = frames.one(self.given);
        self.given += 1;
        let is_sound_udp = frame.records()[0].summary.is_sound_udp();
        let content = self.sieve.content(frame.rest(), is_sound_udp);
        Ok(Some(Arrival::Other(content, None)))
    }

    #[inline]
    fn can_lend(&self) -> bool {
        self.given < self.lanes.batch_len()
    }

    #[inline(always)]
    fn lend_while(&mut self, len: usize, most: usize, take: impl FnMut(&[u8]) -> bool) -> usize {
        let Some((_, frames)) = self.lanes.batch() else {
            return 0;
        };
        let wanted = self.given..self.given + most;
        let taken = self.sieve.lend_while((frames, wanted), len, take);
        self.given += taken;
        taken
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.lane
            .map_or(Ok(()), |lane| self.lanes.unsubscribe(lane))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.lanes.wait(timeout)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(self.lanes.arm()?.then(|| self.lanes.as_fd()))
    }

    fn drop_counter(&self) -> Option<&str> {
        Some(&self.lanes.device().context.name)
    }

    fn host_drops(&self) -> Option<u64> {
        self.lanes.device().context.drops()
    }

    fn warnings(&self) -> Vec<String> {
        self.troubles.warnings(self.lanes.device())
    }
}
