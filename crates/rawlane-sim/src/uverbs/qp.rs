//! The commands that make and describe queue pairs.

use super::{Call, PORT, unsupported};
use crate::device::{Context, Port, QpRequest, uar};
use crate::sys::{EINVAL, Errno};
use crate::wire::hash::{self, Hasher, fields};
use crate::wire::rule::Loopback;

/// Two `ib_uverbs_qp_dest`.
pub const DESTINATIONS_LEN: usize = 64;
const RC: u8 = 2;
pub const RAW_PACKET: u8 = 8;
pub const TOEPLITZ: u8 = 1;
/// An mlx5 flag: the QP is in a thread domain.
const NAMES_REGISTER: u32 = 1 << 3;

pub fn create_qp(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const HAS_TABLE: u32 = 1;
    const STRIP_VLAN: u32 = 1 << 9;
    const END_PADDING: u32 = 1 << 11;
    /// libmlx5 always asks for scatter-to-CQE, and the kernel ignores that on raw QPs.
    const SCATTER_TO_CQE: u32 = 1 << 1 | 1 << 8;
    const LOOPBACK_UNICAST: u32 = 1 << 6;
    const LOOPBACK_MULTICAST: u32 = 1 << 7;

    let user_handle = call.core.u64();
    let [pd, send_cq, receive_cq, _srq] = [(); 4].map(|()| call.core.u32());
    let capacities: [u8; 20] = call.core.bytes();
    let [signal_all, kind, has_srq, _] = call.core.bytes();
    let [comp_mask, create_flags, table] = [(); 3].map(|()| call.core.u32());
    if kind != RAW_PACKET && (kind != RC || comp_mask & HAS_TABLE != 0) {
        return unsupported(
            port,
            format_args!("QP type {kind}, which is neither RAW_PACKET nor a plain RC,"),
        );
    }
    if has_srq != 0 {
        return unsupported(port, "a QP with a shared receive queue");
    }
    let mut request = QpRequest {
        user_handle,
        is_rc: kind == RC,
        pd,
        signal_all: signal_all != 0,
        pads: create_flags & END_PADDING != 0,
        strips_vlan: create_flags & STRIP_VLAN != 0,
        ..QpRequest::default()
    };
    let flags = if comp_mask & HAS_TABLE == 0 {
        (request.send_cq, request.receive_cq) = (send_cq, receive_cq);
        read_rings(call, &mut request)?
    } else if capacities != [0; 20] || request.strips_vlan {
        return unsupported(port, "a hash QP with queues or VLAN stripping of its own");
    } else {
        request.spread = Some((table, read_hasher(port, call)?));
        let _comp_mask = call.driver.u32();
        call.driver.u32()
    };
    if create_flags & !(END_PADDING | STRIP_VLAN) != 0
        || flags & !(SCATTER_TO_CQE | NAMES_REGISTER | LOOPBACK_UNICAST | LOOPBACK_MULTICAST) != 0
    {
        let what =
            format_args!("a QP with create flags {create_flags:#x} and mlx5 flags {flags:#x}");
        return unsupported(port, what);
    }
    request.loopback = Loopback {
        unicast: flags & LOOPBACK_UNICAST != 0,
        multicast: flags & LOOPBACK_MULTICAST != 0,
    };
    let number = context.create_qp(port, request)?;
    call.core_out
        .u32(number)
        .u32(number)
        .bytes(&capacities)
        .u32(0);
    call.end_extended_response();
    let qp = context.qp(number)?;
    call.driver_out.u32(qp.register() as u32).u32(0); // bfreg_index, ece_options
    if context.has_devx && !request.is_rc {
        const HAS_RQN: u32 = 1 << 2;
        const HAS_SQN: u32 = 1 << 3;
        let mask =
            qp.rq_number.map_or(0, |_| HAS_RQN) | if request.send_blocks > 0 { HAS_SQN } else { 0 };
        call.driver_out.u32(mask).zeros(8); // comp_mask; tirn and tisn, which nothing here takes
        call.driver_out.u32(qp.rq_number.unwrap_or(0)).u32(number);
    }
    Ok(())
}

/// Reads `mlx5_ib_create_qp`, and returns its flags.
fn read_rings(call: &mut Call, request: &mut QpRequest) -> Result<u32, Errno> {
    let driver = &mut call.driver;
    (request.receive_ring, request.record) = (driver.u64(), driver.u64());
    (request.send_blocks, request.receive_wqes) = (driver.u32(), driver.u32());
    request.receive_wqe_shift = driver.u32();
    let [flags, user_index, register] = [(); 3].map(|()| driver.u32());
    if flags & NAMES_REGISTER != 0 {
        request.shared_register = Some(uar::shared_register(register as usize).ok_or(EINVAL)?);
    }
    (request.user_index, request.send_ring) = (user_index, driver.u64());
    if request.is_rc {
        let receive_len = u64::from(request.receive_wqes).wrapping_shl(request.receive_wqe_shift);
        request.send_ring = request.receive_ring.wrapping_add(receive_len);
    }
    Ok(flags)
}

/// Reads the start of `mlx5_ib_create_qp_rss`.
fn read_hasher(port: &Port, call: &mut Call) -> Result<Hasher, Errno> {
    const KEY_ROOM: usize = 128;

    let mask = call.driver.u64();
    let [function, key_len, ..] = call.driver.bytes::<8>();
    let key = call.driver.bytes();
    call.driver.skip(KEY_ROOM - hash::KEY_LEN);
    let (TOEPLITZ, Ok(chosen)) = (function, u8::try_from(mask)) else {
        return unsupported(
            port,
            format_args!("hash function {function} over fields {mask:#x}"),
        );
    };
    if usize::from(key_len) != hash::KEY_LEN {
        return port
            .log
            .refuse(EINVAL, "a hash QP needs a key of 40 bytes (EINVAL)");
    }
    let has_both = |a, b| chosen & a != 0 && chosen & b != 0;
    if has_both(fields::IPV4, fields::IPV6) || has_both(fields::TCP, fields::UDP) {
        let rule = "a hash QP takes IPv4 or IPv6, and UDP or TCP; make one for each (EINVAL)";
        return port.log.refuse(EINVAL, rule);
    }
    Ok(Hasher {
        fields: chosen,
        key,
    })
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
