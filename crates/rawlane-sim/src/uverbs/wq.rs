//! The commands for work queues and indirection tables.

use super::fields::Reader;
use super::{Call, unsupported};
use crate::device::{Context, Port, Strides, WqRequest, WqState};
use crate::sys::{EINVAL, Errno};
use crate::wire::hash::MAX_TABLE_LEN;

const STRIP_VLAN: u32 = 1;

pub fn create(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const STRIDING: u32 = 1;
    const END_PADDING: u32 = 1 << 3;

    let (_comp_mask, _kind, user_handle) = (call.core.u32(), call.core.u32(), call.core.u64());
    let [pd, cq, max_wqes, max_entries, flags] = [(); 5].map(|()| call.core.u32());
    let (ring, record) = (call.driver.u64(), call.driver.u64());
    let [wqes, wqe_shift, user_index, driver_flags, mask] = [(); 5].map(|()| call.driver.u32());
    let [log_len, log_count, two_byte_shift] = [(); 3].map(|()| call.driver.u32());
    if flags & !(END_PADDING | STRIP_VLAN) != 0 || driver_flags != 0 || mask & !STRIDING != 0 {
        return unsupported(
            port,
            format_args!("a WQ with flags {flags:#x} and mlx5 flags {driver_flags:#x}"),
        );
    }
    if two_byte_shift != 0 {
        return unsupported(port, "the two-byte shift, whose byte count is unconfirmed,");
    }
    let strides = (mask == STRIDING).then_some(Strides { log_len, log_count });
    let request = WqRequest {
        user_handle,
        pd,
        cq,
        user_index,
        record,
        ring,
        wqes,
        wqe_shift,
        strides,
        pads: flags & END_PADDING != 0,
        strips_vlan: flags & STRIP_VLAN != 0,
    };
    let number = context.create_wq(port, request)?;
    call.begin_extended_response();
    call.core_out
        .u32(number)
        .u32(max_wqes)
        .u32(max_entries)
        .u32(number);
    Ok(())
}

pub fn modify(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    const STATE: u32 = 1;
    const CURRENT_STATE: u32 = 1 << 1;
    const FLAGS: u32 = 1 << 2;

    let [mask, number, state, _current, flags, changed] = [(); 6].map(|()| call.core.u32());
    let changed = if mask & FLAGS == 0 { 0 } else { changed };
    if mask & !(STATE | CURRENT_STATE | FLAGS) != 0 || changed & !STRIP_VLAN != 0 {
        return unsupported(
            port,
            format_args!("WQ {number:#x}: changing anything but its state and VLAN stripping"),
        );
    }
    if changed != 0 {
        context.strip_vlan(port, number, flags & STRIP_VLAN != 0)?;
    }
    if mask & STATE == 0 {
        return Ok(());
    }
    context.modify_wq(port, number, WqState::from_number(state).ok_or(EINVAL)?)
}

pub fn destroy(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    let (_comp_mask, number) = (call.core.u32(), call.core.u32());
    let events = context.destroy_wq(port, number)?;
    call.begin_extended_response();
    call.core_out.u32(events);
    Ok(())
}

pub fn create_table(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    let (_comp_mask, log_len) = (call.core.u32(), call.core.u32());
    if log_len > MAX_TABLE_LEN.ilog2() {
        let message =
            format_args!("an indirection table has at most {MAX_TABLE_LEN} entries (EINVAL)");
        return port.log.refuse(EINVAL, message);
    }
    let handles = [call.core.0, call.driver.0].concat();
    let mut handles = Reader(&handles);
    let number = context.create_table(port, (0..1 << log_len).map(|_| handles.u32()).collect())?;
    call.begin_extended_response();
    call.core_out.u32(number).u32(number);
    Ok(())
}
