//! eCPRI's IQ data (message type 0), with the sequence id as O-RAN's fronthaul divides it: a count of
//! eight bits for each antenna carrier, a mark of a message's last fragment, and the fragment's number.

use crate::error::Error;
use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject};
use crate::format::writer::{Draft, HeaderWriter, Headers, Request, Writing, header_of};

pub(super) static ECPRI: Preset = Preset {
    name: "ecpri",
    ether_type: Some(0xaefe),
    fields,
    keying: Keying::Plain { max: 0xff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: 1,
    counts_apart: true,
    read,
    outline,
    counts,
    signature: Signature {
        rank: 7,
        fits,
        counter: None,
    },
    writing: Writing {
        draft,
        record_len: Some(stated_len),
        ..Writing::NONE
    },
    ..Preset::NONE
};

/// The header that every type of message has, and which its size does not count.
const COMMON_LEN: usize = 4;
const HEADER_LEN: usize = 8;
const FIRST_BYTE: Field = Field::be(0, 1);
const SIZE: Field = Field::be(2, 2);
const PC_ID: Field = Field::be(4, 2);
const SEQUENCE: Field = Field::be(6, 1);
const FRAGMENT: Field = Field::be(7, 1);

const REVISION: u8 = 1;
/// Another message follows in the same frame.
const CONCATENATED: u8 = 0x01;
/// The last fragment, and number 0.
const WHOLE: u8 = 0x80;
const IQ_DATA: u8 = 0;
const BIT_SEQUENCE: u8 = 1;
const GENERIC_DATA: u8 = 3;

fn stated_len(prefix: Prefix<'_>) -> Result<usize, Reject> {
    Ok(COMMON_LEN + SIZE.require(prefix)? as usize)
}

fn read(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    let [first, kind] = prefix.at(0)?;
    match kind {
        _ if first >> 4 != REVISION => return Err(Reject::OtherProtocol),
        _ if first & CONCATENATED != 0 => {
            return Err(Reject::Unsupported(
                "a frame of several eCPRI messages is malformed; have the sender put one in each \
                 frame, or give --unkeyed",
            ));
        }
        IQ_DATA => {}
        BIT_SEQUENCE | GENERIC_DATA => return Err(Reject::OtherKind),
        _ => return Err(Reject::Control),
    }
    let ([sequence, fragment], stated) = (prefix.at(6)?, stated_len(prefix)?);
    prefix.check_framed_len(stated)?;
    if fragment != WHOLE && !dialect.has_other_key {
        return Err(Reject::Unsupported(
            "an eCPRI message whose SEQ_ID is not that of a whole O-RAN message is malformed; if \
             all its 16 bits count, give --seq 6:u16be, and for O-RAN's fragments give --unkeyed",
        ));
    }
    Ok(Reading {
        stream: [PC_ID.require(prefix)? as u32, 0, 0, 0],
        payload: HEADER_LEN..stated,
        with_header: 0..stated,
        ..Reading::new(prefix, HEADER_LEN, sequence.into())
    })
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    outline.major = Some(SEQUENCE);
    let fragment = (!outline.dialect.has_other_key).then_some(FRAGMENT);
    outline.fix([Field::be(0, 4), PC_ID].into_iter().chain(fragment))
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let source = read(prefix, &Dialect::default()).ok()?.stream[0];
    Some([Some(Counter::new(SEQUENCE).of(source.into()))].into())
}

/// Its control plane may have as many messages as the data, and must not hide the format.
fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    prefix.check_framed_len(stated_len(prefix)?)?;
    let [first, kind, .., fragment] = prefix.at::<HEADER_LEN>(0)?;
    Ok(first == REVISION << 4 && kind <= 11 && (kind != IQ_DATA || fragment == WHOLE))
}

fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    request.takes_no_content()?;
    let fixed = [(FIRST_BYTE, REVISION << 4), (FRAGMENT, WHOLE)];
    let header = header_of(HEADER_LEN, &fixed.map(|(field, byte)| (field, byte.into())));
    let writer = EcpriWriter {
        first: request.first(0, 1)?,
        step: request.step.unwrap_or(1),
    };
    Ok(Draft {
        stream: &[PC_ID],
        ..Draft::new(header, request.payload_len(1), writer)
    })
}

struct EcpriWriter {
    first: u64,
    step: u64,
}

impl HeaderWriter for EcpriWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        SIZE.write(header, (datagram_len - COMMON_LEN) as u64);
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
    let mut fields = vec![("message_type", Field::be(1, 1)), ("payload_size", SIZE)];
    // Real-time control has these too.
    if prefix.at::<2>(0).ok()?[1] < GENERIC_DATA {
        fields.extend([
            ("pc_id", PC_ID),
            ("sequence", SEQUENCE),
            ("last_fragment", FRAGMENT.bits(0x80)),
            ("fragment", FRAGMENT.bits(0x7f)),
        ]);
    }
    Some(fields)
}
