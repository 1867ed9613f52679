//! Turns the specs of `ibv_create_flow` into one pattern.

use std::ops::Range;

use super::fields::Reader;
use super::{Call, PORT};
use crate::device::{Context, Counting, Port};
use crate::packet::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, TCP, UDP};
use crate::sys::{EINVAL, ENOMEM, EOPNOTSUPP, Errno};
use crate::wire::rule::{Flow, Pattern, field};

const TYPE_NORMAL: u32 = 0;
const TYPE_MULTICAST_DEFAULT: u32 = 2;
const TYPE_SNIFFER: u32 = 3;
const DONT_TRAP: u32 = 1 << 1;

const SPEC_HEADER_LEN: usize = 8;
const SPEC_ETHERNET: u32 = 0x20;
const SPEC_IPV4: u32 = 0x30;
const SPEC_IPV6: u32 = 0x31;
const SPEC_TCP: u32 = 0x40;
const SPEC_UDP: u32 = 0x41;
const SPEC_TAG: u32 = 0x1000;
const SPEC_COUNT: u32 = 0x1003;
const MAX_TAG: u32 = 0xff_ffff;

type Refusal = (Errno, String);

pub fn create(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    let (_comp_mask, qp) = (call.core.u32(), call.core.u32());
    // The specs are as long as they are, so the library sends them after the fixed part.
    let attributes = [call.core.0, call.driver.0].concat();
    let mut attributes = Reader(&attributes);
    let (flow, counters) = decode(&mut attributes).or_else(|(errno, rule)| match errno {
        EOPNOTSUPP => port.log.decline(errno, format_args!("QP {qp:#x}: {rule}")),
        _ => port.log.refuse(errno, format_args!("QP {qp:#x}: {rule}")),
    })?;
    let counting = counters.map(|handle| read_counting(port, handle, attributes));
    let handle = context.create_flow(port, qp, flow, counting.transpose()?)?;
    call.core_out.u32(0).u32(handle); // comp_mask, flow_handle
    Ok(())
}

/// Reads `mlx5_ib_create_flow`, which follows the specs.
fn read_counting(port: &Port, handle: u32, mut driver: Reader) -> Result<Counting, Errno> {
    const POINT_LEN: usize = 8;
    const MAX_POINTS: u32 = 1 << 13;

    let (address, count) = (driver.skip(8).u64(), driver.u32());
    if count > MAX_POINTS {
        return Err(EINVAL);
    }
    let mut bytes = vec![0; count as usize * POINT_LEN];
    if count > 0 {
        (port.dma.pin(address, bytes.len() as u64, false)?).read(0, &mut bytes);
    }
    let mut fields = Reader(&bytes);
    let points = (0..count).map(|_| match (fields.u32(), fields.u32()) {
        (kind @ 0..=1, index) => Ok((kind as usize, index as usize)),
        _ => Err(EINVAL),
    });
    let points = points.collect::<Result<_, _>>()?;
    Ok(Counting { handle, points })
}

fn invalid<T>(rule: &str) -> Result<T, Refusal> {
    Err((EINVAL, format!("{rule} (EINVAL)")))
}

fn unsupported<T>(what: std::fmt::Arguments) -> Result<T, Refusal> {
    Err((EOPNOTSUPP, format!("{what} is not supported (EOPNOTSUPP)")))
}

/// Gives the handle of the flow's counters too.
fn decode(attributes: &mut Reader) -> Result<(Flow, Option<u32>), Refusal> {
    let (kind, _size, priority) = (attributes.u32(), attributes.u16(), attributes.u16());
    let [spec_count, _, _, port] = attributes.bytes();
    let flags = attributes.u32();
    if kind > TYPE_SNIFFER || flags & !DONT_TRAP != 0 {
        return unsupported(format_args!("a flow of type {kind} with flags {flags:#x}"));
    }
    if port != PORT {
        return invalid("a flow must name port 1");
    }
    if priority >= Flow::PRIORITIES {
        return Err((
            ENOMEM,
            format!("flow priority {priority} is above 15 (ENOMEM)"),
        ));
    }
    if kind != TYPE_NORMAL {
        // The kernel ignores the specs of these.
        let (pattern, level) = match kind {
            TYPE_SNIFFER => (Pattern::ANY, Flow::SNIFFER),
            _ if flags & DONT_TRAP != 0 => return invalid("a default flow cannot have DONT_TRAP"),
            TYPE_MULTICAST_DEFAULT => (Pattern::multicast(), Flow::LEFTOVERS),
            _ => (Pattern::ANY, Flow::LEFTOVERS),
        };
        return Ok((
            Flow {
                pattern,
                level,
                tag: 0,
            },
            None,
        ));
    }

    let (mut pattern, mut tag, mut multicast, mut counters) = (Pattern::ANY, 0, false, None);
    for index in 0..spec_count {
        let (kind, len, _) = (attributes.u32(), attributes.u16(), attributes.u16());
        let body_len = usize::from(len).checked_sub(SPEC_HEADER_LEN);
        let Some(body) = body_len.and_then(|len| attributes.0.get(..len)) else {
            return invalid("a flow spec has the wrong size");
        };
        attributes.skip(body.len());
        if kind == SPEC_COUNT {
            counters = Some(Reader(body).u32());
            continue;
        }
        if kind == SPEC_TAG {
            tag = Reader(body).u32();
            if tag > MAX_TAG {
                return invalid("a flow tag has only 24 bits");
            }
            continue;
        }
        let (value, mask) = body.split_at(body.len() / 2);
        if index == 0 {
            multicast = is_multicast(kind, value, mask);
        }
        narrow(&mut pattern, kind, value, mask)?;
    }
    let level = Flow::level(priority, flags & DONT_TRAP == 0, multicast);
    Ok((
        Flow {
            pattern,
            level,
            tag,
        },
        counters,
    ))
}

/// The kernel asks this of the first spec only.
fn is_multicast(kind: u32, value: &[u8], mask: &[u8]) -> bool {
    match kind {
        SPEC_ETHERNET => Reader(value).u8() & Reader(mask).u8() & 1 != 0,
        SPEC_IPV4 => std::net::Ipv4Addr::from(Reader(value).skip(4).bytes::<4>()).is_multicast(),
        _ => false,
    }
}

fn narrow(pattern: &mut Pattern, kind: u32, value: &[u8], mask: &[u8]) -> Result<(), Refusal> {
    use field::*;
    let mut consistent = true;
    let mut imply = |field: Range<usize>, value: &[u8]| {
        consistent &= pattern.require(field, value, &[0xff; 2]);
    };
    // The key's fields, in the order in which the spec's filter has them.
    let fields: &[Range<usize>] = match kind {
        SPEC_ETHERNET => {
            if Reader(mask).skip(VLAN.start).u16() != 0 {
                imply(HAS_VLAN, &[1]);
            }
            &[MACS, ETHERTYPE, VLAN]
        }
        SPEC_IPV4 => {
            imply(IP_VERSION, &[4]);
            imply(ETHERTYPE, &ETHERTYPE_IPV4.to_be_bytes());
            &[IPV4_ADDRESSES, PROTOCOL, TRAFFIC_CLASS, HOP_LIMIT]
        }
        SPEC_IPV6 => {
            imply(IP_VERSION, &[6]);
            imply(ETHERTYPE, &ETHERTYPE_IPV6.to_be_bytes());
            &[
                IPV6_ADDRESSES,
                FLOW_LABEL,
                PROTOCOL,
                TRAFFIC_CLASS,
                HOP_LIMIT,
            ]
        }
        SPEC_TCP | SPEC_UDP => {
            imply(PROTOCOL, &[if kind == SPEC_TCP { TCP } else { UDP }]);
            &[DESTINATION_PORT, SOURCE_PORT]
        }
        _ => return unsupported(format_args!("flow spec {kind:#x}")),
    };
    let (mut value, mut mask) = (Reader(value), Reader(mask));
    for field in fields {
        consistent &= pattern.require(field.clone(), value.0, mask.0);
        value.skip(field.len());
        mask.skip(field.len());
    }
    if mask.0.iter().any(|&bits| bits != 0) {
        return unsupported(format_args!(
            "matching the last field of flow spec {kind:#x}"
        ));
    }
    if !consistent {
        return invalid("the flow's specs contradict each other, as an ethertype can an IP spec");
    }
    Ok(())
}
