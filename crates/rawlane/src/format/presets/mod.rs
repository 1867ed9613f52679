//! The known formats. Each has a file that holds all that is known of it, and a line here.

mod avtp;
mod chdr;
mod codif;
mod ecpri;
mod gvsp;
mod mold;
mod rtp;
mod sls;
mod spead;
mod st2110;
mod vdif;
mod vita49;

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

pub(crate) use self::spead::immediate_items;
pub(super) use self::st2110::Seam;
use super::preset::{Preset, Probe};
use super::reading::Prefix;
use crate::error::{Error, Result};
use crate::wire::Address;

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident => $preset:path,)*) => {
        /// A stream format that [`Layout::preset`](crate::Layout::preset) knows.
        ///
        /// It parses from, and prints as, the name that `rawlane recv --format` takes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $name,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub(super) fn preset(self) -> &'static Preset {
                match self {
                    $(Self::$name => &$preset,)*
                }
            }
        }
    };
}

formats! {
    /// RTP, keyed on its sequence number. CSRCs, extensions and padding are stripped.
    Rtp => rtp::RTP,
    /// Uncompressed video over RTP, keyed on the 32-bit sequence number.
    St2110_20 => st2110::ST2110_20,
    /// VITA 49 signal data, keyed on its timestamps if they are regular, or else its packet count.
    Vita49 => vita49::VITA49,
    /// The DIFI profile of VITA 49, keyed on its timestamps.
    Difi => vita49::DIFI,
    /// SPEAD heaps, with or without heap offsets.
    Spead => spead::SPEAD,
    /// VDIF frames by time and thread, with or without a VTP counter in front.
    Vdif => vdif::VDIF,
    /// VDIF frames in the order of their VTP counter.
    Vtp => vdif::VTP,
    /// CODIF frames by time and thread.
    Codif => codif::CODIF,
    /// Nasdaq's MoldUDP64, counted in messages.
    MoldUdp64 => mold::MOLD_UDP64,
    /// The frames of PSI's SLS detectors.
    Sls => sls::SLS,
    /// The data packets of UHD 4.
    Chdr => chdr::CHDR,
    /// GigE Vision images, with either header.
    Gvsp => gvsp::GVSP,
    /// The IQ data of eCPRI, keyed on O-RAN's sequence id.
    Ecpri => ecpri::ECPRI,
    /// The streams of IEEE 1722, such as AAF audio and CVF video.
    Avtp => avtp::AVTP,
}

/// One datagram of an unknown stream, for [`Format::candidates`].
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    sender: Address,
    prefix: Prefix<'a>,
}

impl<'a> Sample<'a> {
    /// `bytes` is as much as was kept of a datagram of `len` bytes.
    pub fn new(sender: Address, bytes: &'a [u8], len: usize) -> Self {
        let len = len.max(bytes.len());
        let prefix = Prefix { bytes, len };
        Self { sender, prefix }
    }

    /// The id of each SPEAD item that it points to, with the value of an immediate one. A datagram
    /// of another format has none.
    pub fn items(&self) -> Vec<(u64, Option<u64>)> {
        spead::list_items(self.prefix)
    }
}

impl Format {
    /// The name on the command line.
    pub fn name(self) -> &'static str {
        self.preset().name
    }

    /// The EtherType that it has as raw Ethernet, if it is sent so.
    pub fn ether_type(self) -> Option<u16> {
        self.preset().ether_type
    }

    /// What its users call a frame, such as "heap".
    #[doc(hidden)]
    pub fn frame_noun(self) -> &'static str {
        self.preset().frames.noun
    }

    /// The ending of its files' names, if those files keep the headers.
    #[doc(hidden)]
    pub fn file_ending(self) -> Option<&'static str> {
        Some(self.preset().stamper.as_ref()?.ending)
    }

    /// Whether its streams say what their samples are.
    #[doc(hidden)]
    pub fn has_context(self) -> bool {
        self.preset().describe.is_some()
    }

    /// Whether its packets begin with RTP's header, and so have its sessions.
    #[doc(hidden)]
    pub fn has_sessions(self) -> bool {
        self.preset().sessions.is_some()
    }

    /// Whether its packets have [items](Sample::items).
    #[doc(hidden)]
    pub fn has_items(self) -> bool {
        self.preset().frames.find_item.is_some()
    }

    /// Whether its key counts messages.
    #[doc(hidden)]
    pub fn counts_messages(self) -> bool {
        self.preset().skip_messages.is_some()
    }

    /// What the maker's own receiver writes for a lost packet, if that is not zeros.
    #[doc(hidden)]
    pub fn usual_fill(self) -> Option<u8> {
        self.preset().usual_fill
    }

    /// The formats whose signatures most of these datagrams have, the most particular first. A
    /// match is only a reason to try the format.
    pub fn candidates(samples: &[Sample<'_>]) -> Vec<Self> {
        let fits = |format: &Self| {
            let signature = &format.preset().signature;
            let fit = |sample: &&Sample| (signature.fits)(sample.prefix) == Ok(true);
            // Real streams have control packets and strays among their data.
            4 * samples.iter().filter(fit).count() >= 3 * samples.len().max(1)
                && (signature.counter).is_none_or(|counter| counts(samples, counter))
        };
        let mut formats: Vec<_> = Self::ALL.iter().copied().filter(fits).collect();
        formats.sort_by_key(|format| format.preset().signature.rank);
        formats
    }
}

/// Whether a source's number is mostly near its last.
fn counts(samples: &[Sample<'_>], counter: Probe<(u64, u64)>) -> bool {
    let mut last = HashMap::new();
    let steps = samples.iter().filter_map(|&Sample { sender, prefix }| {
        let (source, number) = counter(prefix).ok()?;
        let (before, bytes) = last.insert((sender, source), (number, prefix.bytes))?;
        (bytes != prefix.bytes).then_some(number.wrapping_sub(before) as i16)
    });
    let steps: Vec<_> = steps.collect();
    let is_small = |step: &&i16| (1..=64).contains(&step.unsigned_abs());
    5 * steps.iter().filter(is_small).count() >= 3 * steps.len().max(1)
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
