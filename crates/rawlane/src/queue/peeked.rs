//! What a queue would give next.

/// Looking takes nothing from the queue.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Peeked<T> {
    Nothing,
    Packet(T),
    /// Only taking it would tell.
    Unknown,
}

impl<T> Peeked<T> {
    /// `None` makes the packet unknown.
    #[inline(always)]
    pub(crate) fn and_then<U>(self, read: impl FnOnce(T) -> Option<U>) -> Peeked<U> {
        match self {
            Self::Nothing => Peeked::Nothing,
            Self::Packet(packet) => match read(packet) {
                Some(read) => Peeked::Packet(read),
                None => Peeked::Unknown,
            },
            Self::Unknown => Peeked::Unknown,
        }
    }
}

/// A sound datagram, and the frame that it is in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Framed<'a> {
    pub frame: &'a [u8],
    pub datagram: &'a [u8],
}
