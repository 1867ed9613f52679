//! What the device says about itself. It claims nothing that it does not do.

use super::fields::Writer;
use super::qp::{RAW_PACKET, TOEPLITZ};
use super::{Call, PORT};
use crate::config::{Config, Feature, GID_TABLE_LEN, NODE_GUID, PortKind};
use crate::device::{
    Context, MAX_COMPRESSED, MAX_CQES, MAX_RECEIVE_WQE_LEN, MAX_WQES, MiniFormat, Moderation, Port,
    RATES, Strides, clock, uar,
};
use crate::sys::{self, EINVAL, EOPNOTSUPP, Errno};
use crate::wire::hash::{MAX_TABLE_LEN, fields};

const MAX_OBJECTS: u32 = 1 << 17;
/// As a set of QP types.
const RAW_QPS: u32 = 1 << RAW_PACKET;
/// The IEEE's number for the vendor, which verbs reports in place of the PCI one.
const VENDOR_OUI: u32 = 0x02c9;

const CAP_SYS_IMAGE_GUID: u32 = 1 << 11;
const CAP_RAW_IP_CSUM: u32 = 1 << 26;
const CAP_MANAGED_FLOW_STEERING: u32 = 1 << 29;
const CAP_END_PADDING: u64 = 1 << 36;
const RAW_PACKET_CAP_STRIP_VLAN: u32 = 1;
const RAW_PACKET_CAP_IP_CSUM: u32 = 1 << 2;

pub fn get_context(context: &mut Context, port: &Port, call: &mut Call) -> Result<(), Errno> {
    const WANTS_DEVX: u32 = 1;
    const HAS_CORE_CLOCK: u32 = 1;
    const HAS_REAL_TIME: u32 = 1 << 4;
    const CLOCK_INFO_V1: u8 = 1;
    const INLINE_NONE: u8 = 1;
    const INLINE_L2: u8 = 2;
    const QUERY_DEVICE_HAS_DRIVER_DATA: u8 = 1;

    let [_total_registers, _low_latency_registers, flags] = [(); 3].map(|()| call.driver.u32());
    context.has_devx = flags & WANTS_DEVX != 0;
    if context.has_devx && port.wire.config.no_devx {
        // libmlx5 always asks, and tries again without unless the program insists.
        return Err(EOPNOTSUPP);
    }
    let async_fd = context.create_async_channel()?;
    call.core_out.u32(async_fd as u32).u32(1); // num_comp_vectors

    let nic = port.wire.config.nic;
    let needs_inline = nic.min_inline() > 0;
    call.driver_out
        .u32(MAX_OBJECTS) // qp_tab_size
        .u32(uar::REGISTER_LEN as u32) // bf_reg_size
        .u32(uar::PAGES as u32 * 2) // tot_bfregs, which counts two of each page's four
        .u32(64) // cache_line_size
        .u16(1024) // max_sq_desc_sz
        .u16(MAX_RECEIVE_WQE_LEN as u16) // max_rq_desc_sz
        .u32(MAX_WQES) // max_send_wqebb
        .u32(MAX_WQES) // max_recv_wr
        .u32(MAX_WQES) // max_srq_recv_wr; so that an attempt reaches us, and is told why not
        .u16(1) // num_ports
        .u16(0) // flow_action_flags
        .u32(HAS_CORE_CLOCK | (u32::from(nic.has_real_time_clock()) * HAS_REAL_TIME)) // comp_mask
        .u32(call.driver_room as u32) // response_length
        .u8((!port.wire.config.only_cqe_version_0).into()) // cqe_version
        .u8(QUERY_DEVICE_HAS_DRIVER_DATA) // cmds_supp_uhw
        .u8(if needs_inline { INLINE_L2 } else { INLINE_NONE })
        .u8(CLOCK_INFO_V1) // clock_info_versions
        .u64(0) // hca_core_clock_offset
        .u32(sys::page_size().ilog2()) // log_uar_size
        .u32(1) // num_uars_per_page
        .u32(uar::SHARED_REGISTERS as u32); // num_dyn_bfregs
    Ok(())
}

pub fn device(port: &Port, call: &mut Call) {
    let (config, nic) = (&port.wire.config, port.wire.config.nic);
    let caps = CAP_SYS_IMAGE_GUID
        | CAP_MANAGED_FLOW_STEERING
        | if_it_has(config, Feature::Checksums, CAP_RAW_IP_CSUM);
    let [major, minor, sub_minor] = nic.firmware().map(u64::from);
    call.core_out
        .u64(major << 32 | minor << 16 | sub_minor) // fw_ver
        .u64(NODE_GUID.to_be())
        .u64(NODE_GUID.to_be()) // sys_image_guid
        .u64(u64::MAX) // max_mr_size
        .u64(!0xfff) // page_size_cap
        .u32(VENDOR_OUI)
        .u32(nic.pci_device().into())
        .u32(0) // hw_ver
        .u32(uar::REGISTERS as u32 - 1) // max_qp
        .u32(MAX_WQES) // max_qp_wr
        .u32(caps)
        .u32(30) // max_sge
        .u32(30) // max_sge_rd
        .u32(MAX_OBJECTS) // max_cq
        .u32(MAX_CQES - 1) // max_cqe
        .u32(MAX_OBJECTS) // max_mr
        .u32(MAX_OBJECTS) // max_pd
        .u32(16) // max_qp_rd_atom
        .zeros(2 * size_of::<u32>()) // max_ee_rd_atom, max_res_rd_atom
        .u32(16) // max_qp_init_rd_atom
        .zeros(16 * size_of::<u32>()) // from max_ee_init_rd_atom to max_srq_sge
        .u16(1) // max_pkeys
        .u8(0) // local_ca_ack_delay
        .u8(1) // phys_port_cnt
        .zeros(4);
    if call.is_extended() {
        call.core_out
            .u32(0) // comp_mask
            .u32(call.core_room as u32) // response_length
            .zeros(24) // odp_caps
            .u64(u64::MAX >> 1) // timestamp_mask
            .u64(clock::KHZ) // hca_core_clock
            .u64(u64::from(caps) | CAP_END_PADDING) // device_cap_flags_ex
            .u32(RAW_QPS) // rss_caps
            .u32(MAX_OBJECTS) // max_rwq_indirection_tables
            .u32(MAX_TABLE_LEN as u32)
            .zeros(4)
            .u32(MAX_WQES) // max_wq_type_rq
            .u32(
                RAW_PACKET_CAP_STRIP_VLAN
                    | if_it_has(config, Feature::Checksums, RAW_PACKET_CAP_IP_CSUM),
            )
            .zeros(24) // tm_caps
            .u16(u16::MAX) // cq_moderation_caps
            .u16(Moderation::MAX_MICROSECONDS);
        call.driver_out.u32(0).u32(call.driver_room as u32); // comp_mask, response_length
        driver_capabilities(config, &mut call.driver_out);
    }
}

fn if_it_has(config: &Config, feature: Feature, value: u32) -> u32 {
    if config.has(feature) { value } else { 0 }
}

fn driver_capabilities(config: &Config, out: &mut Writer) {
    const HAS_BURSTS: u8 = 1;
    const ALLOW_MPW: u32 = 1 << 1;
    const ENHANCED_MPW: u32 = 1 << 2;
    const COMPRESSES_128: u32 = 1;

    let formats = MiniFormat::ALL.iter().map(|&format| format as u32).sum();
    // spead2 takes ALLOW_MPW to be about the striding ring.
    let multi_packet = if_it_has(config, Feature::Striding, ALLOW_MPW)
        | if_it_has(config, Feature::Empw, ALLOW_MPW | ENHANCED_MPW);
    out.zeros(8) // tso_caps
        .u64((fields::IPV4 | fields::IPV6 | fields::TCP | fields::UDP).into()) // rss_caps
        .u8(TOEPLITZ)
        .zeros(7)
        .u32(if_it_has(
            config,
            Feature::Compression,
            MAX_COMPRESSED as u32,
        )) // cqe_comp_caps
        .u32(if_it_has(config, Feature::Compression, formats));
    if config.has(Feature::RateLimits) {
        out.u32(*RATES.start()).u32(*RATES.end()).u32(RAW_QPS); // packet_pacing_caps
        out.u8(HAS_BURSTS).zeros(3);
    } else {
        out.zeros(16);
    }
    out.u32(multi_packet) // mlx5_ib_support_multi_pkt_send_wqes
        .u32(if_it_has(config, Feature::Compression, COMPRESSES_128)) // flags
        .zeros(8); // sw_parsing_caps
    if config.has(Feature::Striding) {
        out.u32(*Strides::LOG_LENS.start()) // striding_rq_caps
            .u32(*Strides::LOG_LENS.end())
            .u32(config.nic.min_log_strides())
            .u32(Strides::MAX_LOG_COUNT)
            .u32(RAW_QPS);
    }
}

pub fn port(port: &Port, call: &mut Call) -> Result<(), Errno> {
    const DOWN: u8 = 1;
    const ACTIVE: u8 = 4;
    const MTU_4096: u8 = 5;
    const WIDTH_4X: u8 = 2;
    const SPEED_25_GBPS: u8 = 32;
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    const INFINIBAND: u8 = 1;
    const ETHERNET: u8 = 2;

    if call.core.u8() != PORT {
        return Err(EINVAL);
    }
    let is_up = port.wire.link_is_up();
    call.core_out
        .u32(0) // port_cap_flags
        .u32(1 << 30) // max_msg_sz
        .zeros(8) // bad_pkey_cntr, qkey_viol_cntr
        .u32(GID_TABLE_LEN.into())
        .u16(1) // pkey_tbl_len
        .zeros(4) // lid, sm_lid
        .u8(if is_up { ACTIVE } else { DOWN })
        .u8(MTU_4096) // max_mtu, which is RoCE's and does not bind raw queues
        .u8(MTU_4096) // active_mtu
        .zeros(5) // from lmc to init_type_reply
        .u8(WIDTH_4X)
        .u8(SPEED_25_GBPS)
        .u8(if is_up { LINK_UP } else { DISABLED })
        .u8(match port.wire.config.port {
            PortKind::Infiniband => INFINIBAND,
            _ => ETHERNET,
        });
    Ok(())
}
