//! `ibv_modify_qp`: the attributes that each change of state needs, and those that it allows.

use std::net::Ipv6Addr;

use super::fields::Reader;
use super::qp::DESTINATIONS_LEN;
use super::{Call, PORT, unsupported};
use crate::config::{Feature, GID_TABLE_LEN};
use crate::device::{Context, Port, QpState, RATES, Rights};
use crate::sys::{EINVAL, Errno};

// `enum ibv_qp_attr_mask`.
const STATE: u32 = 1;
const CURRENT_STATE: u32 = 1 << 1;
const ACCESS: u32 = 1 << 3;
const PKEY: u32 = 1 << 4;
const PORT_NUMBER: u32 = 1 << 5;
const ADDRESS: u32 = 1 << 7;
const PATH_MTU: u32 = 1 << 8;
const TIMEOUT: u32 = 1 << 9;
const RETRIES: u32 = 1 << 10;
const RNR_RETRIES: u32 = 1 << 11;
const RQ_PSN: u32 = 1 << 12;
const READS_OUT: u32 = 1 << 13;
const RNR_TIMER: u32 = 1 << 15;
const SQ_PSN: u32 = 1 << 16;
const READS_IN: u32 = 1 << 17;
const DESTINATION_QP: u32 = 1 << 20;
const RATE_LIMIT: u32 = 1 << 25;

const MTUS: std::ops::RangeInclusive<u8> = 1..=5;

/// The required and the optional attributes, as in the kernel's table.
fn attributes(is_rc: bool, from: QpState, to: QpState) -> (u32, u32) {
    use QpState::*;
    match (is_rc, from, to) {
        (false, Reset, Init) => (PORT_NUMBER, 0),
        (false, Rtr | Rts, Rts) => (0, RATE_LIMIT),
        (true, Reset, Init) => (PORT_NUMBER | PKEY | ACCESS, 0),
        (true, Init, Init) => (0, PORT_NUMBER | PKEY | ACCESS),
        (true, Init, Rtr) => (
            ADDRESS | PATH_MTU | DESTINATION_QP | RQ_PSN | READS_IN | RNR_TIMER,
            PKEY | ACCESS,
        ),
        (true, Rtr, Rts) => (
            TIMEOUT | RETRIES | RNR_RETRIES | SQ_PSN | READS_OUT,
            ACCESS | RNR_TIMER,
        ),
        (true, Rts, Rts) => (0, ACCESS | RNR_TIMER),
        _ => (0, 0),
    }
}

/// Checks that an `ib_uverbs_qp_dest` leads from this port to itself.
fn check_address(port: &Port, mut address: Reader) -> Result<(), String> {
    let destination = Ipv6Addr::from(address.bytes::<16>());
    let source = address.skip(8).u8(); // from flow_label to reserved
    let [is_global, port_number] = address.skip(5).bytes(); // from hop_limit to static_rate
    let config = &port.wire.config;
    if is_global == 0 || port_number != PORT {
        Err("on Ethernet its address needs is_global, and port 1".into())
    } else if config.gid(source).is_none() {
        Err(format!(
            "GID {source} of the port is zero, as all are without RoCE"
        ))
    } else if !(0..GID_TABLE_LEN).any(|index| config.gid(index) == Some(destination)) {
        Err(format!(
            "its destination {destination} is not a GID of this port"
        ))
    } else {
        Ok(())
    }
}

pub fn execute(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    let destinations: [u8; DESTINATIONS_LEN] = call.core.bytes();
    let (number, mask) = (call.core.u32(), call.core.u32());
    let destination_qp = call.core.skip(12).u32(); // from qkey to sq_psn
    let access = call.core.u32();
    let [state, _current_state, path_mtu] = call.core.skip(4).bytes(); // to alt_pkey_index
    let reads_in = call.core.skip(3).u8(); // from path_mig_state to max_rd_atomic
    let port_number = call.core.skip(1).u8(); // min_rnr_timer
    let rate = call.core.skip(7).u32(); // from timeout to reserved
    let (_comp_mask, burst_len) = (call.driver.u32(), call.driver.u32());

    let qp = context.qp(number)?;
    let current = qp.state();
    let next = match mask & STATE {
        0 => current,
        _ => QpState::from_number(state).ok_or(EINVAL)?,
    };
    let invalid = |rule: String| {
        port.log
            .refuse(EINVAL, format_args!("QP {number:#x}: {rule} (EINVAL)"))
    };
    let (required, optional) = attributes(qp.request.is_rc, current, next);
    let (missing, extra) = (
        required & !mask,
        mask & !(STATE | CURRENT_STATE | required | optional),
    );
    // A change that no attributes could make right is refused further on, for what it is.
    if current.may_become(next) && missing | extra != 0 {
        let (from, to) = (current.name(), next.name());
        return invalid(format!(
            "from {from} to {to}, attribute mask {mask:#x} lacks {missing:#x} and has {extra:#x} too many"
        ));
    }
    if mask & PORT_NUMBER != 0 && port_number != PORT {
        return invalid(format!(
            "it names port {port_number}, and the card has only port 1"
        ));
    }
    if mask & PATH_MTU != 0 && !MTUS.contains(&path_mtu) {
        return invalid(format!("path_mtu {path_mtu} is not an ibv_mtu"));
    }
    if mask & ADDRESS != 0 {
        check_address(port, Reader(&destinations)).or_else(invalid)?;
    }
    if mask & DESTINATION_QP != 0 && destination_qp != number {
        return unsupported(
            port,
            format_args!("QP {number:#x}: a connection to any QP but itself"),
        );
    }
    let sets_rate = mask & RATE_LIMIT != 0;
    if sets_rate && !port.wire.config.has(Feature::RateLimits) {
        return unsupported(
            port,
            format_args!("QP {number:#x}: on this card a rate limit"),
        );
    }
    if sets_rate && (qp.request.send_blocks == 0 || rate != 0 && !RATES.contains(&rate)) {
        return invalid(format!(
            "a limit of {rate} kbit/s needs a send queue, and must be within packet_pacing_caps"
        ));
    }
    context.modify_qp(port, number, next)?;
    if let Some(responder) = context.responder(number) {
        if mask & ACCESS != 0 {
            responder.rights = Rights(access);
        }
        if mask & READS_IN != 0 {
            responder.has_room_for_reads = reads_in > 0;
        }
    }
    if sets_rate {
        context.limit_rate(number, rate, burst_len)?;
    }
    call.end_extended_response();
    Ok(())
}
