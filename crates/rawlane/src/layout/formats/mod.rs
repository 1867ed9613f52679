//! The known stream formats, a file each. `docs/formats.md` describes them for users.

mod chdr;
mod codif;
mod gvsp;
pub(crate) mod mold;
pub(super) mod rtp;
mod sls;
pub(crate) mod spead;
mod st2110;
pub(crate) mod vdif;
pub(crate) mod vita49;

use std::fmt;
use std::str::FromStr;

use super::{Head, Keying, Reading, Unfit};
use crate::{Error, Result};

/// A stream format that [`Layout::preset`](super::Layout::preset) knows.
///
/// It parses from, and prints as, the name that `rawlane recv --format` takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// RTP, keyed on its sequence number. CSRCs, extensions and padding are stripped.
    Rtp,
    /// Uncompressed video over RTP, keyed on the 32-bit sequence number.
    St2110_20,
    /// VITA 49 signal data, keyed on its timestamps if they are regular, or else its packet count.
    Vita49,
    /// The DIFI profile of VITA 49, keyed on its timestamps.
    Difi,
    /// SPEAD heaps, with or without heap offsets.
    Spead,
    /// VDIF frames by time and thread, with or without a VTP counter in front.
    Vdif,
    /// VDIF frames in the order of their VTP counter.
    Vtp,
    /// CODIF frames by time and thread.
    Codif,
    /// Nasdaq's MoldUDP64, counted in messages.
    MoldUdp64,
    /// The frames of PSI's SLS detectors.
    Sls,
    /// The data packets of UHD 4.
    Chdr,
    /// GigE Vision images, with either header.
    Gvsp,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Rtp,
        Self::St2110_20,
        Self::Vita49,
        Self::Difi,
        Self::Spead,
        Self::Vdif,
        Self::Vtp,
        Self::Codif,
        Self::MoldUdp64,
        Self::Sls,
        Self::Chdr,
        Self::Gvsp,
    ];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rtp => "rtp",
            Self::St2110_20 => "st2110-20",
            Self::Vita49 => "vita49",
            Self::Difi => "difi",
            Self::Spead => "spead",
            Self::Vdif => "vdif",
            Self::Vtp => "vtp",
            Self::Codif => "codif",
            Self::MoldUdp64 => "moldudp64",
            Self::Sls => "sls",
            Self::Chdr => "chdr",
            Self::Gvsp => "gvsp",
        }
    }

    /// `bus_width` is CHDR's, in bytes.
    #[inline]
    pub(super) fn read(
        self,
        head: Head<'_>,
        bus_width: usize,
    ) -> std::result::Result<Reading, Unfit> {
        match self {
            Self::Rtp => rtp::read(head),
            Self::St2110_20 => st2110::read(head),
            Self::Vita49 | Self::Difi => vita49::read(head),
            Self::Spead => spead::read(head),
            Self::Vdif => vdif::read(head),
            Self::Vtp => vdif::read_by_counter(head),
            Self::Codif => codif::read(head),
            Self::MoldUdp64 => mold::read(head),
            Self::Sls => sls::read(head),
            Self::Chdr => chdr::read(head, bus_width),
            Self::Gvsp => gvsp::read(head),
        }
    }

    pub(super) fn keying(self) -> Keying {
        match self {
            Self::Rtp | Self::Chdr => Keying::Plain { max: 0xffff },
            Self::Vtp | Self::MoldUdp64 => Keying::Plain { max: u64::MAX },
            Self::St2110_20 => Keying::Halves,
            Self::Vita49 | Self::Difi => Keying::Timed,
            Self::Vdif => Keying::Nested { max: (1 << 30) - 1 },
            Self::Codif => Keying::Nested { max: 0xffff_ffff },
            Self::Spead | Self::Sls | Self::Gvsp => Keying::Framed { max: u64::MAX },
        }
    }

    /// The highest value of a frame counter, if this packet shows that it has fewer than 64 bits.
    pub(crate) fn highest_frame(self, head: Head<'_>) -> Option<u64> {
        match self {
            Self::Spead => spead::highest_counter(head),
            Self::Gvsp => gvsp::highest_block(head),
            _ => None,
        }
    }

    /// The length of the simplest header.
    pub(super) fn header_len(self) -> usize {
        match self {
            Self::Rtp => rtp::HEADER_LEN,
            Self::St2110_20 | Self::MoldUdp64 => 20,
            Self::Vita49 => 4,
            Self::Difi => 28,
            Self::Spead => 24,
            Self::Vdif => 16,
            Self::Vtp => 24,
            Self::Codif => codif::HEADER_LEN,
            Self::Sls => sls::HEADER_LEN,
            Self::Chdr | Self::Gvsp => 8,
        }
    }

    /// How many numbers of [`Reading::stream`] tell its sub-streams apart.
    pub(super) fn stream_parts(self) -> usize {
        match self {
            Self::Vita49 | Self::Difi | Self::Chdr => 1,
            Self::Vdif => 2,
            Self::Sls => 3,
            Self::Codif => 4,
            _ => 0,
        }
    }

    /// How its frames are told that they hold no data, if they can be.
    pub(crate) fn invalid_frames(self) -> Option<&'static Stamper> {
        match self {
            Self::Vdif | Self::Vtp => Some(&vdif::STAMPER),
            Self::Codif => Some(&codif::STAMPER),
            _ => None,
        }
    }
}

/// Reads and writes the headers of a format whose files keep them. Each is a whole valid header.
#[derive(Debug)]
pub(crate) struct Stamper {
    /// The second, or period, and the frame within it.
    pub time: fn(&[u8]) -> (u64, u64),
    /// Sets the time, and marks the frame as invalid.
    pub invalidate: fn(&mut [u8], (u64, u64)),
    /// Sets the leading numbers of the sub-stream.
    pub set_stream: fn(&mut [u8], &[u64]),
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |format: &&Self| format.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|format| format.name()).collect();
            Error::invalid(format!(
                "{text:?} is no known format; they are {}",
                names.join(", ")
            ))
        })
    }
}
