//! Frames that are numbered within their second, as those of VDIF and CODIF are.

use super::draft::Request;
use super::headers::Headers;
use crate::error::Result;
use crate::format::content::Parameter;

/// 64 million samples a second, with the other defaults.
const USUAL_FRAME_RATE: u64 = 15_625;

#[derive(Debug, Clone, Copy)]
pub(in crate::format) struct FrameClock {
    pub rate: u64,
    pub bits: u64,
    pub channels: u64,
    /// In frames, from the format's epoch.
    pub first: u64,
}

impl FrameClock {
    /// For payloads of `len` bytes of real samples, that start so many `seconds` after the epoch.
    pub(in crate::format) fn new(
        request: &Request<'_>,
        len: usize,
        seconds: u64,
        most_frames: u64,
    ) -> Result<Self> {
        use Parameter::{Channels, SampleBits, SampleRate};
        let content = request.takes(&[SampleRate, SampleBits, Channels])?;
        request.refuse_if(request.step.is_some_and(|step| step > 1), || {
            "numbers every frame; leave out --seq-step".into()
        })?;
        let (bits, channels) = (
            content.sample_bits.unwrap_or(2),
            content.channels.unwrap_or(1),
        );
        let frame_bits = 8 * len as u128;
        let mut rate = request.span;
        if let Some(samples) = content.sample_rate {
            let all_bits = u128::from(samples) * u128::from(bits * channels);
            let frames = u64::try_from(all_bits / frame_bits).unwrap_or(u64::MAX);
            let is_whole = all_bits.is_multiple_of(frame_bits);
            request.refuse_if(!is_whole || *rate.get_or_insert(frames) != frames, || {
                format!(
                    "cannot state {samples} samples a second, as they fill {} frames of {len} \
                     bytes; give a --payload-len that makes that a whole number, and no other \
                     --frame-rate",
                    all_bits as f64 / frame_bits as f64
                )
            })?;
        }
        let rate = rate.unwrap_or(USUAL_FRAME_RATE);
        request.refuse_if(rate > most_frames, || {
            format!(
                "cannot state {rate} frames a second, as it numbers at most {most_frames}; give a \
                 lower --frame-rate or --sample-rate, or a longer --payload-len"
            )
        })?;
        let fraction = u64::from(request.settings.start.subsec_nanos()) * rate / 1_000_000_000;
        Ok(Self {
            rate,
            bits,
            channels,
            first: seconds.wrapping_mul(rate).wrapping_add(fraction),
        })
    }

    /// Has `stamp` write each header's second and frame. It gets the header's row too.
    #[inline(always)]
    pub(in crate::format) fn stamp<const N: usize>(
        self,
        headers: Headers<'_>,
        stamp: impl Fn(&mut [u8; N], (u64, u64, u64)),
    ) {
        let row = headers.first.row;
        let frames = self.first.wrapping_add(row);
        let next = |(second, frame, row): &mut (u64, u64, u64)| {
            (*frame, *row) = (*frame + 1, *row + 1);
            if *frame == self.rate {
                (*second, *frame) = (second.wrapping_add(1), 0);
            }
        };
        let first = (frames / self.rate, frames % self.rate, row);
        headers.each(first, next, |header, &time, _| stamp(header, time));
    }
}
