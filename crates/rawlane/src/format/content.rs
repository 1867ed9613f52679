//! What a sender's payloads hold, for the formats whose headers or descriptions state it.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// How payloads encode their sound or pictures. It parses from, and prints as, the name that
/// `rawlane send --encoding` takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// An MPEG transport stream, for RTP.
    Mp2t,
    /// Big-endian audio samples of 16 bits, for RTP.
    L16,
    /// Likewise of 24 bits.
    L24,
    /// YCbCr 4:2:2, in the order Cb, Y, Cr, Y, for ST 2110-20.
    Yuv422,
    /// For ST 2110-20 and GVSP.
    Rgb,
    /// One value a pixel, for GVSP.
    Mono,
}

impl Encoding {
    const NAMES: [(Self, &str); 6] = [
        (Self::Mp2t, "mp2t"),
        (Self::L16, "L16"),
        (Self::L24, "L24"),
        (Self::Yuv422, "yuv422"),
        (Self::Rgb, "rgb"),
        (Self::Mono, "mono"),
    ];
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Self::NAMES.iter().find(|(encoding, _)| encoding == self);
        f.write_str(named.map_or("", |(_, name)| name))
    }
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = (Self::NAMES.iter()).find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        named.map(|&(encoding, _)| encoding).ok_or_else(|| {
            let names = Self::NAMES.map(|(_, name)| name).join(", ");
            Error::invalid(format!("{text:?} is no known encoding; they are {names}"))
        })
    }
}

/// What a [`Sender`](crate::Sender) says of its payloads, in a preset's headers and in its SDP.
///
/// Each format has defaults, which `docs/sending-formats.md` lists, and refuses what it cannot state.
///
/// ```
/// use rawlane::{Content, Encoding};
///
/// let audio = Content::default().encoding(Encoding::L24).sample_rate(96_000).channels(8);
/// let video = Content::default().image_size(1280, 720).fps(60_000, 1001);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Content {
    pub(super) encoding: Option<Encoding>,
    pub(super) payload_type: Option<u8>,
    pub(super) sample_rate: Option<u64>,
    pub(super) frequency: Option<u64>,
    pub(super) sample_bits: Option<u64>,
    pub(super) channels: Option<u64>,
    pub(super) image_size: Option<(u64, u64)>,
    pub(super) fps: Option<(u64, u64)>,
}

/// One of the things that a [`Content`] may state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parameter {
    Encoding,
    PayloadType,
    SampleRate,
    Frequency,
    SampleBits,
    Channels,
    ImageSize,
    Fps,
}

impl Content {
    /// For RTP, ST 2110-20 and GVSP.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = Some(encoding);
        self
    }

    /// For RTP and ST 2110-20.
    pub fn payload_type(mut self, number: u8) -> Self {
        self.payload_type = Some(number);
        self
    }

    /// A channel's samples in a second, for RTP audio, VITA 49, DIFI, CHDR, VDIF and CODIF.
    pub fn sample_rate(mut self, hertz: u64) -> Self {
        self.sample_rate = Some(hertz);
        self
    }

    /// The radio frequency that the samples were taken at, for VITA 49 and DIFI.
    pub fn frequency(mut self, hertz: u64) -> Self {
        self.frequency = Some(hertz);
        self
    }

    /// The bits in a real sample, in each half of a complex one, or in each colour of a pixel.
    pub fn sample_bits(mut self, bits: u8) -> Self {
        self.sample_bits = Some(bits.into());
        self
    }

    /// For RTP audio, VDIF and CODIF.
    pub fn channels(mut self, channels: u16) -> Self {
        self.channels = Some(channels.into());
        self
    }

    /// In pixels, for ST 2110-20 and GVSP.
    pub fn image_size(mut self, width: u16, height: u16) -> Self {
        self.image_size = Some((width.into(), height.into()));
        self
    }

    /// So many `frames` in so many `seconds`, for ST 2110-20 and GVSP.
    pub fn fps(mut self, frames: u32, seconds: u32) -> Self {
        self.fps = Some((frames.into(), seconds.into()));
        self
    }

    /// Refuses a 0, and all but these parameters, which are those that `format` can state.
    pub(super) fn check(&self, allowed: &[Parameter], format: &str) -> Result<()> {
        let product = |(a, b): (u64, u64)| a * b;
        let given = [
            (Parameter::Encoding, "--encoding", self.encoding.map(|_| 1)),
            (
                Parameter::PayloadType,
                "--payload-type",
                self.payload_type.map(|_| 1),
            ),
            (Parameter::SampleRate, "--sample-rate", self.sample_rate),
            (
                Parameter::Frequency,
                "--frequency",
                self.frequency.map(|_| 1),
            ),
            (Parameter::SampleBits, "--sample-bits", self.sample_bits),
            (Parameter::Channels, "--channels", self.channels),
            (
                Parameter::ImageSize,
                "--image-size",
                self.image_size.map(product),
            ),
            (Parameter::Fps, "--fps", self.fps.map(product)),
        ];
        let refusal = |(parameter, flag, value): (_, _, Option<u64>)| match value? {
            _ if !allowed.contains(&parameter) => Some(format!(
                "{format} cannot state {flag}; leave that out, or choose another --format or \
                 --encoding"
            )),
            0 => Some(format!("{flag} cannot have a 0; give 1 or more")),
            _ => None,
        };
        (given.into_iter().find_map(refusal)).map_or(Ok(()), |text| Err(Error::invalid(text)))
    }
}
