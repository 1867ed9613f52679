//! The commands that make regions and CQs.

use std::time::Duration;

use super::{Call, unsupported};
use crate::config::Feature;
use crate::device::{Context, CqRequest, DmaBuf, MiniFormat, Moderation, Port, Rights};
use crate::sys::{EINVAL, Errno};

pub fn register(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    const ON_DEMAND: u32 = 1 << 6;

    let [address, len, iova] = [(); 3].map(|()| call.core.u64());
    let (pd, access) = (call.core.u32(), call.core.u32());
    if access & ON_DEMAND != 0 {
        return unsupported(
            port,
            "ibv_reg_mr: on-demand paging, which raw QPs cannot use,",
        );
    }
    if differ_within_pages(address, iova) {
        return Err(EINVAL);
    }
    let key = context.register(port, pd, (address, len), iova, Rights(access))?;
    call.core_out.u32(key).u32(key).u32(key); // mr_handle, lkey, rkey
    Ok(())
}

/// Returns the key.
pub fn register_dmabuf(
    context: &mut Context,
    port: &mut Port,
    [pd, fd, access]: [u32; 3],
    [offset, len, iova]: [u64; 3],
) -> Result<u32, Errno> {
    /// Local write, the three kinds of remote access, and relaxed ordering.
    const ALLOWED: u32 = 0xf | 1 << 20;

    if access & !ALLOWED != 0 || differ_within_pages(offset, iova) || len == 0 {
        return Err(EINVAL);
    }
    let part = DmaBuf::new(fd as i32, offset, len).inspect_err(|_| {
        port.log.note(format_args!(
            "ibv_reg_dmabuf_mr: descriptor {fd} is no memfd with {len} bytes at offset {offset}"
        ))
    })?;
    context.register_dmabuf(port, pd, part, iova, Rights(access))
}

fn differ_within_pages(one: u64, other: u64) -> bool {
    !(one ^ other).is_multiple_of(crate::sys::page_size() as u64)
}

pub fn create_cq(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    /// A card stamps every completion, asked or not.
    const TIMESTAMPS: u32 = 1;
    const IGNORE_OVERRUN: u32 = 1 << 1;
    const REAL_TIME: u16 = 1 << 2;

    let user_handle = call.core.u64();
    let [capacity, vector, channel, _comp_mask, flags] = [(); 5].map(|()| call.core.u32());
    let (ring, record, entry_len) = (call.driver.u64(), call.driver.u64(), call.driver.u32());
    let (compressed, format, driver_flags) =
        (call.driver.u8(), call.driver.u8(), call.driver.u16());
    if flags & !(TIMESTAMPS | IGNORE_OVERRUN) != 0 || driver_flags & !REAL_TIME != 0 {
        return unsupported(port, "a CQ with padding or an unknown flag");
    }
    let compression = MiniFormat::ALL
        .into_iter()
        .find(|&known| known as u8 == format)
        .filter(|_| compressed == 1);
    if compressed != 0 && !port.wire.config.has(Feature::Compression) {
        return unsupported(port, "on this card a CQ with compression");
    }
    if compressed != 0 && compression.is_none() {
        let rule =
            "verbs selects one format of cqe_comp_caps, and never enhanced compression (EINVAL)";
        let message =
            format_args!("a CQ asks for compression {compressed} in format {format:#x}; {rule}");
        return port.log.refuse(EINVAL, message);
    }
    let real_time = driver_flags & REAL_TIME != 0;
    if real_time && !port.wire.config.nic.has_real_time_clock() {
        return unsupported(port, "on this card a CQ with real-time timestamps");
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
        real_time,
        compression,
    };
    let number = context.create_cq(port, &request)?;
    call.core_out.u32(number).u32(capacity);
    call.end_extended_response();
    call.driver_out.u32(number);
    Ok(())
}

pub fn modify_cq(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const MODERATE: u32 = 1;

    let (number, mask) = (call.core.u32(), call.core.u32());
    let (count, microseconds) = (call.core.u16(), call.core.u16());
    if mask != MODERATE || microseconds > Moderation::MAX_MICROSECONDS {
        let rule = "only moderation can change, within cq_mod_caps (EINVAL)";
        let message = format_args!("CQ {number:#x}: {rule}");
        return port.log.refuse(EINVAL, message);
    }
    let moderation = Moderation {
        count: count.into(),
        period: Duration::from_micros(microseconds.into()),
    };
    context.moderate_cq(number, moderation)
}
