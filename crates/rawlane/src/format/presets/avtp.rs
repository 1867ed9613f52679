//! IEEE 1722's common stream header: a count of eight bits, a stream id and the data's length.

use crate::error::Error;
use crate::format::content::Parameter;
use crate::format::counter::{Counter, Counts};
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject};
use crate::format::writer::{Draft, HeaderWriter, Headers, Request, Writing, header_of};

pub(super) static AVTP: Preset = Preset {
    name: "avtp",
    ether_type: Some(0x22f0),
    fields,
    keying: Keying::Plain { max: 0xff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: STREAM_ID.len(),
    counts_apart: true,
    read: |prefix, _| read(prefix),
    outline,
    counts,
    signature: Signature {
        rank: 7,
        fits: |prefix| Ok(read(prefix).is_ok() && FLAGS.require(prefix)? & HAS_ID != 0),
        counter: None,
    },
    writing: Writing {
        draft,
        record_len: Some(stated_len),
        ..Writing::NONE
    },
    ..Preset::NONE
};

const HEADER_LEN: usize = 24;
const SUBTYPE: Field = Field::be(0, 1);
const FLAGS: Field = Field::be(1, 1);
const SEQUENCE: Field = Field::be(2, 1);
/// The talker's own number for the stream, and then the end and the start of its MAC address.
const STREAM_ID: [Field; 3] = [Field::be(10, 2), Field::be(6, 4), Field::be(4, 2)];
const TIMESTAMP: Field = Field::be(12, 4);
const DATA_LEN: Field = Field::be(20, 2);

const HAS_ID: u64 = 0x80;
const VERSION: u8 = 0x70;
const HAS_TIMESTAMP: u8 = 0x01;
const AAF: u8 = 0x02;
const CLOCK_REFERENCE: u8 = 0x04;

/// Of AAF: how samples are stored, and their rate above the number of channels.
const SAMPLE_FORMAT: Field = Field::be(16, 1);
const RATE_AND_CHANNELS: Field = Field::be(17, 2);
const BIT_DEPTH: Field = Field::be(19, 1);
const MOST_CHANNELS: u64 = 0x3ff;
/// Their codes start at 1.
const RATES: [u64; 10] = [
    8000, 16_000, 32_000, 44_100, 48_000, 88_200, 96_000, 176_400, 192_000, 24_000,
];

fn stated_len(prefix: Prefix<'_>) -> Result<usize, Reject> {
    Ok(HEADER_LEN + DATA_LEN.require(prefix)? as usize)
}

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let [subtype, flags, sequence] = prefix.at(0)?;
    match subtype {
        _ if flags & VERSION != 0 => return Err(Reject::OtherProtocol),
        // Discovery, enumeration, connections and the allocation of addresses are the last.
        CLOCK_REFERENCE | 0xfa.. => return Err(Reject::Control),
        // IEC 61883, MIDI, AAF, CVF, TSCF, SVF and RVF; a vendor's stream; an experimental one.
        ..=0x07 | 0x6f | 0x7f => {}
        _ => return Err(Reject::OtherKind),
    }
    let stated = stated_len(prefix)?;
    prefix.check_framed_len(stated)?;
    let mut reading = Reading::new(prefix, HEADER_LEN, sequence.into());
    (reading.payload.end, reading.with_header.end) = (stated, stated);
    for (number, field) in reading.stream.iter_mut().zip(STREAM_ID) {
        *number = field.require(prefix)? as u32;
    }
    Ok(reading)
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    outline.major = Some(SEQUENCE);
    outline.fix([
        SUBTYPE,
        FLAGS.bits(VERSION.into()),
        Field::be(4, 8),
        DATA_LEN,
    ])
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    read(prefix).ok()?;
    let (stream, [flags]) = (prefix.be::<8>(4).ok()?, prefix.at(1).ok()?);
    let time = (flags & HAS_TIMESTAMP != 0).then_some(Counter::stepped(TIMESTAMP).of(stream));
    Some([Some(Counter::new(SEQUENCE).of(stream)), time].into())
}

/// AAF audio of big-endian integers. It states no times, which would have to be by the network's
/// gPTP clock.
fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    let parameters = [
        Parameter::SampleRate,
        Parameter::SampleBits,
        Parameter::Channels,
    ];
    let content = request.takes(&parameters)?;
    let (rate, bits) = (
        content.sample_rate.unwrap_or(48_000),
        content.sample_bits.unwrap_or(16),
    );
    let channels = content.channels.unwrap_or(2);
    let sample_format = match bits {
        16 => 4,
        24 => 3,
        32 => 2,
        _ => return Err(request.refusal("is sent with a --sample-bits of 16, 24 or 32")),
    };
    request.refuse_if(channels > MOST_CHANNELS, || {
        format!("is sent with --channels from 1 to {MOST_CHANNELS}")
    })?;
    // Code 0 leaves any other rate to be agreed elsewhere.
    let rate_code = (1..).zip(RATES).find(|&(_, known)| known == rate);
    let rate_code = rate_code.map_or(0, |(code, _)| code);
    let header = header_of(
        HEADER_LEN,
        &[
            (SUBTYPE, AAF.into()),
            (FLAGS, HAS_ID),
            (SAMPLE_FORMAT, sample_format),
            (RATE_AND_CHANNELS, rate_code << 12 | channels),
            (BIT_DEPTH, bits),
        ],
    );
    let unit = (channels * bits / 8) as usize;
    let (len, first) = (request.payload_len(unit), request.first(0, 1)?);
    let step = request.step.unwrap_or(1);
    Ok(Draft {
        unit,
        stream: &STREAM_ID,
        row_rate: Some(rate as f64 * unit as f64 / len as f64),
        ..Draft::new(header, len, AvtpWriter { first, step })
    })
}

struct AvtpWriter {
    first: u64,
    step: u64,
}

impl HeaderWriter for AvtpWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        DATA_LEN.write(header, (datagram_len - HEADER_LEN) as u64);
    }

    fn stamp(&self, headers: Headers<'_>) {
        let (first, step) = (self.first.wrapping_add(headers.first.row), self.step);
        headers.each::<HEADER_LEN, _>(
            first.wrapping_mul(step),
            |sequence| *sequence = sequence.wrapping_add(step),
            |header, &sequence, _| SEQUENCE.write(header, sequence),
        );
    }
}

fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let mut fields = vec![("subtype", SUBTYPE)];
    // The other kinds of packet have other headers.
    if matches!(prefix.at(0).ok()?, [subtype @ ..=0x7f] if subtype != CLOCK_REFERENCE) {
        fields.extend([
            ("timestamp_valid", FLAGS.bits(HAS_TIMESTAMP.into())),
            ("sequence", SEQUENCE),
            ("stream_id", Field::be(4, 8)),
            ("timestamp", TIMESTAMP),
            ("data_length", DATA_LEN),
        ]);
    }
    Some(fields)
}
