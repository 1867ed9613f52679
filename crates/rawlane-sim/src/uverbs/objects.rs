//! The commands that make and change regions, CQs and QPs.

use super::{Call, PORT};
use crate::device::{Context, CqRequest, Port, QpRequest, QpState};
use crate::sys::{EINVAL, EOPNOTSUPP, Errno};
use crate::wire::rule::Loopback;

/// Two `ib_uverbs_qp_dest`, which raw QPs do not use.
const DESTINATIONS_LEN: usize = 64;

fn unsupported<T>(port: &Port, what: impl std::fmt::Display) -> Result<T, Errno> {
    let message = format_args!("{what} is not supported (EOPNOTSUPP)");
    port.log.refuse(EOPNOTSUPP, message)
}

pub fn register(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    const LOCAL_WRITE: u32 = 1;
    const REMOTE_WRITE_OR_ATOMIC: u32 = 1 << 1 | 1 << 3;
    const ON_DEMAND: u32 = 1 << 6;

    let [address, len, iova] = [(); 3].map(|()| call.core.u64());
    let (pd, access) = (call.core.u32(), call.core.u32());
    if access & ON_DEMAND != 0 {
        return unsupported(
            port,
            "ibv_reg_mr: on-demand paging, which raw QPs cannot use,",
        );
    }
    let writable = access & LOCAL_WRITE != 0;
    let offsets_differ = (address ^ iova) % crate::sys::page_size() as u64 != 0;
    if access & REMOTE_WRITE_OR_ATOMIC != 0 && !writable || offsets_differ {
        return Err(EINVAL);
    }
    let key = context.register(port, pd, (address, len), iova, writable)?;
    call.core_out.u32(key).u32(key).u32(key); // mr_handle, lkey, rkey
    Ok(())
}

pub fn create_cq(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const IGNORE_OVERRUN: u32 = 1 << 1;

    let user_handle = call.core.u64();
    let [capacity, vector, channel, _comp_mask, flags] = [(); 5].map(|()| call.core.u32());
    let (ring, record, entry_len) = (call.driver.u64(), call.driver.u64(), call.driver.u32());
    let (compressed, _format, driver_flags) =
        (call.driver.u8(), call.driver.u8(), call.driver.u16());
    if flags & !IGNORE_OVERRUN != 0 || compressed != 0 || driver_flags != 0 {
        return unsupported(port, "a CQ with timestamps, compression or padding");
    }
    if vector != 0 {
        return Err(EINVAL);
    }
    let request = CqRequest {
        user_handle,
        entries: capacity.wrapping_add(1),
        entry_len,
        ring,
        record,
        channel: Some(channel as i32).filter(|&fd| fd >= 0),
        ignore_overrun: flags & IGNORE_OVERRUN != 0,
    };
    let number = context.create_cq(port, &request)?;
    call.core_out.u32(number).u32(capacity);
    call.end_extended_response();
    call.driver_out.u32(number);
    Ok(())
}

pub fn create_qp(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const RAW_PACKET: u8 = 8;
    /// libmlx5 always asks for scatter-to-CQE, and the kernel ignores that on raw QPs.
    const SCATTER_TO_CQE: u32 = 1 << 1 | 1 << 8;
    const LOOPBACK_UNICAST: u32 = 1 << 6;
    const LOOPBACK_MULTICAST: u32 = 1 << 7;

    let user_handle = call.core.u64();
    let [pd, send_cq, receive_cq, _srq] = [(); 4].map(|()| call.core.u32());
    let capacities: [u8; 20] = call.core.bytes();
    let [signal_all, kind, has_srq, _] = call.core.bytes();
    let (comp_mask, create_flags) = (call.core.u32(), call.core.u32());
    if kind != RAW_PACKET {
        return unsupported(
            port,
            format_args!("QP type {kind}, which is not RAW_PACKET,"),
        );
    }
    if has_srq != 0 || comp_mask != 0 {
        return unsupported(port, "a raw QP with a shared receive queue or an RSS table");
    }
    let (receive_ring, record) = (call.driver.u64(), call.driver.u64());
    let [
        send_blocks,
        receive_wqes,
        receive_wqe_shift,
        flags,
        user_index,
        _register,
    ] = [(); 6].map(|()| call.driver.u32());
    if create_flags != 0 || flags & !(SCATTER_TO_CQE | LOOPBACK_UNICAST | LOOPBACK_MULTICAST) != 0 {
        let what =
            format_args!("a QP with create flags {create_flags:#x} and mlx5 flags {flags:#x}");
        return unsupported(port, what);
    }
    let request = QpRequest {
        user_handle,
        pd,
        send_cq,
        receive_cq,
        user_index,
        record,
        send_ring: call.driver.u64(),
        send_blocks,
        receive_ring,
        receive_wqes,
        receive_wqe_shift,
        signal_all: signal_all != 0,
        loopback: Loopback {
            unicast: flags & LOOPBACK_UNICAST != 0,
            multicast: flags & LOOPBACK_MULTICAST != 0,
        },
    };
    let number = context.create_qp(port, request)?;
    call.core_out
        .u32(number)
        .u32(number)
        .bytes(&capacities)
        .u32(0);
    call.end_extended_response();
    call.driver_out.u32(context.qp(number)?.register() as u32);
    Ok(())
}

pub fn query_qp(context: &Context, call: &mut Call) -> Result<(), Errno> {
    let qp = context.qp(call.core.u32())?;
    let (request, state) = (&qp.request, qp.state() as u8);
    let receive_sges = match request.receive_wqes {
        0 => 0,
        _ => (1 << request.receive_wqe_shift) / 16,
    };
    call.core_out
        .zeros(DESTINATIONS_LEN)
        .u32(0) // max_send_wr; libmlx5 fills in the send side
        .u32(request.receive_wqes)
        .u32(0) // max_send_sge
        .u32(receive_sges)
        .zeros(28) // from max_inline_data to alt_pkey_index
        .u8(state)
        .u8(state) // cur_qp_state
        .zeros(6) // from path_mtu to min_rnr_timer
        .u8(PORT)
        .zeros(5) // from timeout to alt_timeout
        .u8(request.signal_all.into());
    Ok(())
}

pub fn modify_qp(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    const STATE: u32 = 1;
    const CURRENT_STATE: u32 = 1 << 1;
    const PORT_NUMBER: u32 = 1 << 5;
    const RATE_LIMIT: u32 = 1 << 25;

    let (number, mask) = (call.core.skip(DESTINATIONS_LEN).u32(), call.core.u32());
    let state = call.core.skip(24).u8(); // from qkey to alt_pkey_index
    let port_number = call.core.skip(7).u8(); // from cur_qp_state to min_rnr_timer
    if mask & RATE_LIMIT != 0 {
        return unsupported(port, format_args!("QP {number:#x}: a rate limit"));
    }
    let current = context.qp(number)?.state();
    let next = match mask & STATE {
        0 => current,
        _ => QpState::from_number(state).ok_or(EINVAL)?,
    };
    let needs_port = (current, next) == (QpState::Reset, QpState::Init);
    let has_port = mask & PORT_NUMBER != 0;
    if mask & !(STATE | CURRENT_STATE | PORT_NUMBER) != 0
        || has_port != needs_port
        || has_port && port_number != PORT
    {
        let rule = "a raw QP takes its state, and port 1 from RESET to INIT only (EINVAL)";
        let message = format_args!("QP {number:#x}: attribute mask {mask:#x}; {rule}");
        return port.log.refuse(EINVAL, message);
    }
    context.modify_qp(port, number, next)?;
    call.end_extended_response();
    Ok(())
}
