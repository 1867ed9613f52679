//! What a stream's context packets say of its samples.

use arrayvec::ArrayString;

use super::reading::Prefix;
use super::time::Time;

/// Shows what a datagram says, in the order of its packets.
pub(crate) type Describe = fn(Prefix<'_>, &mut dyn FnMut(Said));

#[derive(Debug, Clone, Copy)]
pub(crate) enum Said {
    /// It has samples of this stream.
    Data { stream: u32 },
    /// From this time on, if it has one.
    Context {
        stream: u32,
        time: Option<Time>,
        signal: Signal,
    },
}

/// As [`Context`](crate::Context) has them. A packet may state only some.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Signal {
    pub sample_rate: Option<f64>,
    pub frequency: Option<f64>,
    pub frequency_offset: Option<f64>,
    pub if_frequency: Option<f64>,
    pub band_offset: Option<f64>,
    pub bandwidth: Option<f64>,
    pub sample_format: Option<ArrayString<32>>,
}

impl Signal {
    /// With what it leaves out taken from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            sample_rate: self.sample_rate.or(other.sample_rate),
            frequency: self.frequency.or(other.frequency),
            frequency_offset: self.frequency_offset.or(other.frequency_offset),
            if_frequency: self.if_frequency.or(other.if_frequency),
            band_offset: self.band_offset.or(other.band_offset),
            bandwidth: self.bandwidth.or(other.bandwidth),
            sample_format: self.sample_format.or(other.sample_format),
        }
    }

    /// Whether both state something, and differently.
    pub(crate) fn contradicts(self, other: Self) -> bool {
        self.or(other) != other.or(self)
    }
}
