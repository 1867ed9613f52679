//! Sending complex samples with a stream id and UTC timestamps, and the context that describes them.

use super::{DIFI_OUIS, HAS_CLASS_ID, PACKET_COUNT, REAL_TIME};
use crate::error::Result;
use crate::format::content::Parameter;
use crate::format::field::Field;
use crate::format::writer::{
    Clock, Control, Draft, HeaderWriter, Headers, Place, Request, header_of,
};

const PICOSECONDS: u64 = 1_000_000_000_000;
/// As many as a clock of picoseconds can tell apart.
const MOST_SAMPLES: u64 = PICOSECONDS;
/// The field is signed, and has 20 bits of fraction.
const MOST_FREQUENCY: u64 = 8_000_000_000_000;
const USUAL_SAMPLE_RATE: u64 = 100_000_000;
/// Until the seconds wrap.
const YEARS: [u64; 2] = [1970, 2105];
const CONTEXTS_A_SECOND: f64 = 10.0;

const FLAGS: Field = Field::be(0, 1);
/// With the kinds of timestamp above it.
const COUNT: Field = Field::be(1, 1);
const WORDS: Field = Field::be(2, 2);
const STREAM_ID: Field = Field::be(4, 4);
const OUI: Field = Field::be(8, 4);
const PACKET_CLASS: Field = Field::be(14, 2);
const SIGNAL_DATA: u8 = 0x10;
/// Its lowest bit says that the timestamp is that of a data packet, and not of an event.
const CONTEXT: u8 = 0x41;
const UTC_AND_REAL_TIME: u8 = 0x40 | REAL_TIME;
const PLAIN_HEADER_LEN: usize = 20;
const DIFI_HEADER_LEN: usize = 28;

/// DIFI's standard context, from the end of the header. The fields that are not set here are 0.
const CONTEXT_LEN: usize = 80;
const PRESENT: (Field, u64) = (Field::be(0, 4), 0x7bb9_8000);
const HAS_CHANGED: Field = Field::be(0, 1).bits(0x80);
/// At the converter.
const REFERENCE_POINT: (Field, u64) = (Field::be(4, 4), 100);
/// In hertz, with 20 bits of fraction.
const BANDWIDTH: Field = Field::be(8, 8);
const RF_FREQUENCY: Field = Field::be(24, 8);
const SAMPLE_RATE: Field = Field::be(48, 8);
const PAYLOAD_FORMAT: Field = Field::be(72, 4);
/// Packed without gaps, complex, and signed.
const PACKED_COMPLEX: u64 = 0xa000_0000;

pub(super) fn draft(request: &Request<'_>, is_difi: bool) -> Result<Draft> {
    let content = request.takes(&[
        Parameter::SampleRate,
        Parameter::Frequency,
        Parameter::SampleBits,
    ])?;
    let frequency = content.frequency.unwrap_or(0);
    request.refuse_if(frequency > MOST_FREQUENCY, || {
        format!("cannot state {frequency} Hz; give a --frequency of at most 8T")
    })?;
    let bits = content.sample_bits.unwrap_or(16);
    let most_bits = if is_difi { 16 } else { 32 };
    request.refuse_if(!(4..=most_bits).contains(&bits), || {
        format!("cannot have samples of {bits} bits; give --sample-bits from 4 to {most_bits}")
    })?;
    // Whole words that hold whole samples.
    let unit = (1..).map(|words| 4 * words).find(|len| 4 * len % bits == 0);
    let unit = unit.unwrap_or(4) as usize;
    let len = request.payload_len(unit);
    let samples = (4 * len as u64 / bits).max(1);

    let by_step = (request.step).map(|step| samples * PICOSECONDS / step);
    let by_rate = (request.byte_rate(len)).map(|bytes| (bytes * 4.0 / bits as f64).ceil() as u64);
    let rate = by_step
        .or(content.sample_rate)
        .or(by_rate)
        .unwrap_or(USUAL_SAMPLE_RATE);
    request.refuse_if(!(1..=MOST_SAMPLES).contains(&rate), || {
        format!("cannot state {rate} samples a second; give a --sample-rate from 1 to 1T")
    })?;
    let is_other = content
        .sample_rate
        .is_some_and(|given| given.abs_diff(rate) > given / 1000);
    request.refuse_if(is_other, || {
        format!("has {rate} samples a second at this --seq-step; leave out --sample-rate")
    })?;
    let clock = match request.step {
        Some(step) => Clock::new(step.into(), 1),
        None => Clock::new((samples * PICOSECONDS).into(), rate),
    };

    let mut header = header_of(
        if is_difi {
            DIFI_HEADER_LEN
        } else {
            PLAIN_HEADER_LEN
        },
        &[(
            FLAGS,
            (SIGNAL_DATA | (HAS_CLASS_ID * u8::from(is_difi))).into(),
        )],
    );
    if is_difi {
        OUI.write(&mut header, DIFI_OUIS[0]);
    }
    let context = [
        PRESENT,
        REFERENCE_POINT,
        (BANDWIDTH, rate << 20),
        (RF_FREQUENCY, frequency << 20),
        (SAMPLE_RATE, rate << 20),
        (
            PAYLOAD_FORMAT,
            PACKED_COMPLEX | (bits - 1) << 6 | (bits - 1),
        ),
    ];
    let row_rate = rate as f64 / samples as f64;
    let writer = VitaWriter {
        first: request.first(0, 1)?,
        first_second: request.seconds_in(YEARS)?,
        first_fraction: 1000 * u64::from(request.settings.start.subsec_nanos()),
        clock,
        header_len: header.len(),
        context: header_of(CONTEXT_LEN, &context),
        described_every: (row_rate / CONTEXTS_A_SECOND).ceil() as u64,
    };
    Ok(Draft {
        unit,
        stream: &[STREAM_ID],
        controls: &[Control::Description],
        control_len: header.len() + CONTEXT_LEN,
        described_every: writer.described_every,
        row_rate: Some(row_rate),
        ..Draft::new(header, len, writer)
    })
}

struct VitaWriter {
    first: u64,
    first_second: u64,
    first_fraction: u64,
    clock: Clock,
    header_len: usize,
    context: Vec<u8>,
    described_every: u64,
}

impl VitaWriter {
    /// The timestamps end a header of `N` bytes.
    #[inline(always)]
    fn stamp_as<const N: usize>(&self, headers: Headers<'_>) {
        let (row, clock) = (headers.first.row, self.clock);
        let (seconds, time) = clock.in_period(row, self.first_fraction, PICOSECONDS);
        headers.each::<N, _>(
            (
                self.first.wrapping_add(row) as u8,
                self.first_second + seconds,
                time,
            ),
            |(count, second, time)| {
                *count = count.wrapping_add(1);
                clock.step(time);
                while time.ticks >= PICOSECONDS {
                    (*second, time.ticks) = next_second(*second, time.ticks);
                }
            },
            |header, (count, second, time), _| {
                COUNT.write(header, (UTC_AND_REAL_TIME | count & PACKET_COUNT).into());
                Field::be(N - 12, 4).write(header, *second);
                Field::be(N - 8, 8).write(header, time.ticks);
            },
        );
    }
}

#[cold]
fn next_second(second: u64, fraction: u64) -> (u64, u64) {
    (second + 1, fraction - PICOSECONDS)
}

impl HeaderWriter for VitaWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        WORDS.write(header, datagram_len as u64 / 4);
    }

    fn stamp(&self, headers: Headers<'_>) {
        match self.header_len {
            DIFI_HEADER_LEN => self.stamp_as::<DIFI_HEADER_LEN>(headers),
            _ => self.stamp_as::<PLAIN_HEADER_LEN>(headers),
        }
    }

    fn control(&self, _: Control, place: Place, packet: &mut [u8]) -> usize {
        let (len, count) = (
            self.header_len + CONTEXT_LEN,
            place.row / self.described_every,
        );
        packet[0] = CONTEXT | packet[0] & HAS_CLASS_ID;
        COUNT.write(
            packet,
            (UTC_AND_REAL_TIME | count as u8 & PACKET_COUNT).into(),
        );
        self.set_len(packet, len);
        if self.header_len == DIFI_HEADER_LEN {
            PACKET_CLASS.write(packet, 1);
        }
        let context = &mut packet[self.header_len..len];
        context.copy_from_slice(&self.context);
        HAS_CHANGED.write(context, (place.row == 0).into());
        len
    }
}
