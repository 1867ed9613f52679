//! Sending frames.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, SystemTime};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::io::send::{Draft, InFlight, Packets};
use crate::memory::Buffer;
use crate::pieces::Pieces;
use crate::queue::{SendFailure, SendSpec};
use crate::wire::ethernet::{self, HEADER_LEN, TAG_LEN};

/// Sends whole Ethernet frames of type `P`, from where they are.
///
/// [`send`](Self::send) takes frames, and [`reap`](Self::reap) gives each back once, in order, with
/// its result. It starts no thread. Dropping it waits up to a second for the frames in flight.
///
/// ```no_run
/// use std::time::Duration;
///
/// let device = rawlane::Device::open("eth2", rawlane::Backend::Auto)?;
/// let mut pool = device.pool(64, 1500)?;
/// let mut sender = rawlane::frames::Sender::builder(&device).build()?;
/// let mut frame = pool.take().unwrap();
/// frame[..14].copy_from_slice(&[&[0xff; 6][..], &device.mac(), &[0x88, 0xb5]].concat());
/// sender.send(&mut vec![frame])?;
/// sender.flush(Duration::from_secs(1), |_frame, result| println!("{result:?}"))?;
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Sender<P = Buffer> {
    in_flight: InFlight<Packets<P>>,
    /// The lengths that need no VLAN tag to be allowed.
    usual: RangeInclusive<usize>,
    device: Device,
}

impl<P: Pieces> Sender<P> {
    /// Begins setting up a sender on `device`.
    pub fn builder(device: &Device) -> SenderBuilder<P> {
        SenderBuilder {
            device: device.clone(),
            spec: SendSpec {
                inline_len: 128,
                ..SendSpec::default()
            },
            packet: PhantomData,
        }
    }

    /// Refuses the length of a frame of these pieces, if [`send`](Self::send) would.
    #[doc(hidden)]
    pub fn check_len<'a>(&self, pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()> {
        let len = pieces.clone().map(<[u8]>::len).sum();
        match is_allowed(&self.usual, len, || has_tag(pieces)) {
            true => Ok(()),
            false => Err(wrong_length(len, *self.usual.start(), &self.device)),
        }
    }

    /// Takes as many frames from the front of `burst` as there is [room](Self::room) for, sends
    /// them with one doorbell, and tells how many. It never waits.
    ///
    /// # Errors
    ///
    /// After any error nothing has been sent, and `burst` is as it was. A frame is refused if a
    /// piece is outside the device's registered memory, if it is longer than the MTU allows, or if
    /// it is shorter than the 14 or 18 bytes that the card needs. While the link is down the error
    /// is [`LinkDown`](crate::ErrorKind::LinkDown).
    #[inline]
    pub fn send(&mut self, burst: &mut Vec<P>) -> Result<usize> {
        let check = length_check(&self.usual, &self.device);
        self.in_flight.send_frames(burst, self.usual.clone(), check)
    }

    /// As [`send`](Self::send), but copies each frame into its descriptor. The memory need not be
    /// registered, and the card is spared a read. A frame may be as long as
    /// [`max_inline`](SenderBuilder::max_inline).
    #[inline]
    pub fn send_inline(&mut self, burst: &mut Vec<P>) -> Result<usize> {
        let check = length_check(&self.usual, &self.device);
        self.in_flight.send_any(burst, true, check)
    }

    /// As [`send`](Self::send), but the burst leaves at `time`, or at once if that has passed.
    ///
    /// It waits for the time, or with [`card_timing`](SenderBuilder::card_timing) until a tenth of a
    /// second before. Later bursts stay behind this one.
    pub fn send_at(&mut self, burst: &mut Vec<P>, time: SystemTime) -> Result<usize> {
        let check = length_check(&self.usual, &self.device);
        self.in_flight.send_at(burst, time, check)
    }

    /// The most by which a burst of [`send_at`](Self::send_at) was posted after its time.
    pub fn max_lag(&self) -> Duration {
        self.in_flight.max_lag()
    }

    /// Gives back, in order, the frames that the card is done with, and tells how many. It never
    /// waits.
    ///
    /// # Errors
    ///
    /// Where frames have failed, all are given back first and then their cause is the error. After
    /// [`Reset`](crate::ErrorKind::Reset) the sender works again, and after
    /// [`LinkDown`](crate::ErrorKind::LinkDown) it does once the link is up. Other errors last.
    #[inline]
    pub fn reap(
        &mut self,
        give_back: impl FnMut(P, std::result::Result<(), SendFailure>),
    ) -> Result<usize> {
        self.in_flight.reap(give_back)
    }

    /// As [`reap`](Self::reap), but appends the frames to `done`, which is faster. An error still
    /// tells that some have failed, but not which.
    #[inline]
    pub fn reap_into(&mut self, done: &mut Vec<P>) -> Result<usize> {
        self.in_flight.reap_into(done)
    }

    /// Waits and [reaps](Self::reap) until no frame is in flight. Running out of time is an error,
    /// and leaves the rest in flight.
    pub fn flush(
        &mut self,
        timeout: Duration,
        give_back: impl FnMut(P, std::result::Result<(), SendFailure>),
    ) -> Result<()> {
        self.in_flight.flush(timeout, give_back)
    }

    /// Sleeps until there may be something to reap, or for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.in_flight.wait(timeout)
    }

    /// For epoll and async runtimes: makes the sender's [descriptor](AsFd) readable at the next
    /// completion or change of the link. `false` means that there is something to reap already.
    ///
    /// Reap, call this, and sleep on the descriptor if it says `true`.
    pub fn arm(&mut self) -> Result<bool> {
        self.in_flight.arm()
    }

    /// How many frames have been taken and not given back.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.held()
    }

    /// How many more frames it takes before some are reaped.
    #[inline]
    pub fn room(&self) -> usize {
        self.in_flight.room()
    }

    /// How many pieces a frame can have.
    pub fn max_pieces(&self) -> usize {
        self.in_flight.most_pieces()
    }
}

#[inline]
fn length_check<P>(
    usual: &RangeInclusive<usize>,
    device: &Device,
) -> impl FnMut(&P, Draft<'_>) -> Result<usize> {
    move |_, frame| match is_allowed(usual, frame.len, || is_tagged(&frame)) {
        true => Ok(0),
        false => Err(wrong_length(frame.len, *usual.start(), device)),
    }
}

#[inline(always)]
fn is_allowed(usual: &RangeInclusive<usize>, len: usize, is_tagged: impl FnOnce() -> bool) -> bool {
    usual.contains(&len) || len > *usual.start() && len <= usual.end() + TAG_LEN && is_tagged()
}

/// An MTU does not count one VLAN tag.
#[cold]
fn is_tagged(frame: &Draft<'_>) -> bool {
    has_tag(frame.pieces())
}

fn has_tag<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut ether_type = pieces.flatten().skip(HEADER_LEN - 2).copied();
    let ether_type = std::array::from_fn(|_| ether_type.next().unwrap_or(0));
    ethernet::VLAN_TAGS.contains(&u16::from_be_bytes(ether_type))
}

#[cold]
fn wrong_length(len: usize, shortest: usize, device: &Device) -> Error {
    let (name, mtu) = (device.interface(), device.mtu());
    Error::invalid(match len < shortest {
        true => {
            format!("its {len} bytes are fewer than the {shortest} that the card needs; pad it")
        }
        false => format!(
            "its {len} bytes do not fit {name}'s MTU of {mtu}, which allows {} without a VLAN tag; \
             shorten it, or raise the MTU with `sudo ip link set {name} mtu N`",
            mtu + HEADER_LEN
        ),
    })
}

impl<P> AsFd for Sender<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.in_flight.as_fd()
    }
}

impl<P> fmt::Debug for Sender<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("device", &self.device)
            .field("in_flight", &self.in_flight.held())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Sender`].
#[derive(Debug)]
#[must_use]
pub struct SenderBuilder<P = Buffer> {
    device: Device,
    spec: SendSpec,
    packet: PhantomData<fn() -> P>,
}

// Deriving it would ask the same of `P`.
impl<P> Clone for SenderBuilder<P> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            ..*self
        }
    }
}

impl<P: Pieces> SenderBuilder<P> {
    /// How many frames can be in flight: from 1 to 4,096. By default 1,024.
    pub fn depth(mut self, frames: usize) -> Self {
        self.spec.depth = frames;
        self
    }

    /// How many pieces a frame can have, without the empty ones: from 1 to 16. By default 4.
    pub fn max_pieces(mut self, pieces: usize) -> Self {
        self.spec.pieces = pieces;
        self
    }

    /// The longest frame for [`Sender::send_inline`]: up to 448 bytes. By default 128.
    pub fn max_inline(mut self, len: usize) -> Self {
        self.spec.inline_len = len;
        self
    }

    /// Has the card fill in the checksums of IP, UDP and TCP. By default frames go as they are.
    pub fn fill_checksums(mut self) -> Self {
        self.spec.checksums = true;
        self
    }

    /// Has the card pace the frames, to this many of their bits a second. It works in steps of
    /// 1,000. No card has confirmed whether it counts the gaps between frames.
    pub fn rate_limit(mut self, bits_per_second: u64) -> Self {
        self.spec.rate_limit = Some(bits_per_second);
        self
    }

    /// Has the card hold each burst of [`Sender::send_at`] until its time. It takes a ConnectX-7 or
    /// later, and a depth of at most 2,048. No card has confirmed it.
    pub fn card_timing(mut self) -> Self {
        self.spec.card_timing = true;
        self
    }

    /// Makes the queue. An option that the card lacks is refused.
    pub fn build(self) -> Result<Sender<P>> {
        if self.spec.checksums && !self.device.0.computes_checksums() {
            return Err(Error::unavailable(format!(
                "{} has no card that computes checksums for us; write them into the frames, or send datagrams",
                self.device.interface()
            )));
        }
        let in_flight = InFlight::of_packets(&self.device.0, self.spec, 0)?;
        Ok(Sender {
            usual: in_flight.queue().min_frame_len()
                ..=self.device.mtu().min(u16::MAX.into()) + HEADER_LEN,
            in_flight,
            device: self.device,
        })
    }
}
