//! What the senders of frames and datagrams take as one packet.

use std::iter;

use crate::memory::DeviceSlice;

/// What a [`DeviceSlice`] shows of itself to code that knows only host memory. It is never
/// registered and too long to go inline, so the packet is refused and not sent short.
pub(crate) static OUT_OF_REACH: [u8; 512] = [0; 512];

/// Some of a packet's bytes, wherever they are.
#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    /// In memory that the CPU can read.
    Host(&'a [u8]),
    /// In device memory.
    Device(&'a DeviceSlice),
}

impl Piece<'_> {
    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        match self {
            Self::Host(bytes) => bytes.is_empty(),
            Self::Device(slice) => slice.is_empty(),
        }
    }
}

/// A packet's bytes, in one piece or several.
///
/// Every `AsRef<[u8]>` type is one piece: a [`Buffer`](crate::Buffer), a [`Memory`](crate::Memory),
/// an `Arc<[u8]>`, a `Bytes`. [`Gather`] joins two. A type of your own can carry more with it, such
/// as a destination or a number, since the sender gives it back.
///
/// A sender asks only during a send that is offered the packet. It may ask more than once, and checks
/// the answer that it uses. A wrong one can send wrong bytes, and do no other harm.
/// A packet cannot borrow, because a sender can be forgotten:
///
/// ```compile_fail,E0597
/// # fn f(device: &rawlane::Device, pool: &mut rawlane::Pool) -> rawlane::Result<()> {
/// let mut sender = rawlane::frames::Sender::builder(device).build()?;
/// let buffer = pool.take().unwrap();
/// sender.send(&mut vec![&buffer[..]])?;
/// std::mem::forget(sender);
/// # Ok(()) }
/// ```
pub trait Pieces: 'static {
    /// The pieces in order. Empty ones are skipped, and need not be in registered memory.
    fn pieces(&self) -> impl Iterator<Item = &[u8]>;

    /// The same, with those in device memory. A type that may hold a [`DeviceSlice`] passes on both
    /// calls.
    #[inline]
    fn pieces_anywhere(&self) -> impl Iterator<Item = Piece<'_>> {
        self.pieces().map(Piece::Host)
    }
}

impl Pieces for DeviceSlice {
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(&OUT_OF_REACH[..])
    }

    #[inline]
    fn pieces_anywhere(&self) -> impl Iterator<Item = Piece<'_>> {
        iter::once(Piece::Device(self))
    }
}

impl<T: AsRef<[u8]> + 'static> Pieces for T {
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(self.as_ref())
    }
}

/// One packet of two parts, such as a header and a payload from different pools. It nests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gather<A, B>(pub A, pub B);

impl<A: Pieces, B: Pieces> Pieces for Gather<A, B> {
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.pieces().chain(self.1.pieces())
    }

    #[inline]
    fn pieces_anywhere(&self) -> impl Iterator<Item = Piece<'_>> {
        self.0.pieces_anywhere().chain(self.1.pieces_anywhere())
    }
}
