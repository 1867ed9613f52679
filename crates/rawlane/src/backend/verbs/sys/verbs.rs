//! From `infiniband/verbs.h`.

use std::ffi::{c_int, c_void};

pub const IBV_ACCESS_LOCAL_WRITE: c_int = 1;
pub const IBV_ACCESS_REMOTE_WRITE: c_int = 1 << 1;
pub const IBV_ACCESS_REMOTE_READ: c_int = 1 << 2;
pub const IBV_ACCESS_RELAXED_ORDERING: c_int = 1 << 20;
pub const IBV_DEVICE_RAW_IP_CSUM: u32 = 1 << 26;
pub const IBV_VALUES_MASK_RAW_CLOCK: u32 = 1;
pub const IBV_PORT_ACTIVE: u32 = 4;
pub const IBV_EVENT_CQ_ERR: u32 = 0;
pub const IBV_EVENT_DEVICE_FATAL: u32 = 8;
pub const IBV_EVENT_PORT_ACTIVE: u32 = 9;
pub const IBV_EVENT_PORT_ERR: u32 = 10;

pub const IBV_QPT_RC: u32 = 2;
pub const IBV_QPT_RAW_PACKET: u32 = 8;
pub const IBV_QP_INIT_ATTR_PD: u32 = 1;
pub const IBV_QP_INIT_ATTR_IND_TABLE: u32 = 1 << 4;
pub const IBV_QP_INIT_ATTR_RX_HASH: u32 = 1 << 5;
pub const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
pub const IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
pub const IBV_QP_EX_WITH_LOCAL_INV: u64 = 1 << 7;
pub const IBV_QPS_RESET: u32 = 0;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_QPS_ERR: u32 = 6;
pub const IBV_QP_STATE: c_int = 1;
pub const IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const IBV_QP_PKEY_INDEX: c_int = 1 << 4;
pub const IBV_QP_PORT: c_int = 1 << 5;
pub const IBV_QP_AV: c_int = 1 << 7;
pub const IBV_QP_PATH_MTU: c_int = 1 << 8;
pub const IBV_QP_TIMEOUT: c_int = 1 << 9;
pub const IBV_QP_RETRY_CNT: c_int = 1 << 10;
pub const IBV_QP_RNR_RETRY: c_int = 1 << 11;
pub const IBV_QP_RQ_PSN: c_int = 1 << 12;
pub const IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const IBV_QP_SQ_PSN: c_int = 1 << 16;
pub const IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const IBV_QP_DEST_QPN: c_int = 1 << 20;
pub const IBV_MTU_1024: u32 = 3;
pub const IBV_SEND_SIGNALED: u32 = 1 << 1;
pub const IBV_SEND_INLINE: u32 = 1 << 3;
pub const IBV_SEND_IP_CSUM: u32 = 1 << 4;
pub const IBV_WR_RDMA_WRITE: u32 = 0;
pub const IBV_WR_SEND: u32 = 2;
pub const IBV_WR_RDMA_READ: u32 = 4;

pub const IBV_WQ_ATTR_STATE: u32 = 1;
pub const IBV_WQ_ATTR_CURR_STATE: u32 = 1 << 1;
pub const IBV_WQS_RESET: u32 = 0;
pub const IBV_WQS_RDY: u32 = 1;
pub const IBV_WQS_ERR: u32 = 2;
pub const IBV_RX_HASH_FUNC_TOEPLITZ: u8 = 1;
pub const IBV_RX_HASH_SRC_IPV4: u64 = 1;
pub const IBV_RX_HASH_DST_IPV4: u64 = 1 << 1;
pub const IBV_RX_HASH_SRC_IPV6: u64 = 1 << 2;
pub const IBV_RX_HASH_DST_IPV6: u64 = 1 << 3;
pub const IBV_RX_HASH_SRC_PORT_UDP: u64 = 1 << 6;
pub const IBV_RX_HASH_DST_PORT_UDP: u64 = 1 << 7;

pub const IBV_WC_SUCCESS: u32 = 0;
pub const IBV_WC_LOC_LEN_ERR: u32 = 1;
pub const IBV_WC_LOC_PROT_ERR: u32 = 4;
pub const IBV_WC_WR_FLUSH_ERR: u32 = 5;
pub const IBV_WC_IP_CSUM_OK: u32 = 1 << 2;
pub const IBV_WC_EX_WITH_BYTE_LEN: u64 = 1;
pub const IBV_WC_EX_WITH_COMPLETION_TIMESTAMP: u64 = 1 << 7;
pub const IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK: u64 = 1 << 11;

pub const IBV_FLOW_ATTR_SNIFFER: u32 = 3;
pub const IBV_FLOW_ATTR_FLAGS_DONT_TRAP: u32 = 1 << 1;
pub const IBV_FLOW_SPEC_ETH: u32 = 0x20;
pub const IBV_FLOW_SPEC_IPV4: u32 = 0x30;
pub const IBV_FLOW_SPEC_IPV6: u32 = 0x31;
pub const IBV_FLOW_SPEC_UDP: u32 = 0x41;

pub type ibv_device = c_void;
pub type ibv_pd = c_void;
pub type ibv_flow = c_void;
pub type ibv_rwq_ind_table = c_void;
pub type post_send =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

/// The header's inline functions call through this and [`verbs_context_end`], and so must we.
#[repr(C)]
pub struct ibv_context {
    pub device: *mut ibv_device,
    _early_calls: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    _middle_calls: [usize; 12],
    pub post_send: post_send,
    pub post_recv:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    _late_calls: [usize; 5],
    _cmd_fd: c_int,
    pub async_fd: c_int,
}

/// The end of the table that lies just before every `ibv_context`. Since rdma-core 17 every call
/// in it is set, if only to one that fails.
#[repr(C)]
pub struct verbs_context_end {
    pub modify_qp_rate_limit:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_qp_rate_limit_attr) -> c_int,
    _domain_and_srq_calls: [usize; 5],
    pub destroy_rwq_ind_table: unsafe extern "C" fn(*mut ibv_rwq_ind_table) -> c_int,
    pub create_rwq_ind_table: unsafe extern "C" fn(
        *mut ibv_context,
        *mut ibv_rwq_ind_table_init_attr,
    ) -> *mut ibv_rwq_ind_table,
    pub destroy_wq: unsafe extern "C" fn(*mut ibv_wq) -> c_int,
    pub modify_wq: unsafe extern "C" fn(*mut ibv_wq, *mut ibv_wq_attr) -> c_int,
    pub create_wq: unsafe extern "C" fn(*mut ibv_context, *mut ibv_wq_init_attr) -> *mut ibv_wq,
    pub query_rt_values: unsafe extern "C" fn(*mut ibv_context, *mut ibv_values_ex) -> c_int,
    pub create_cq_ex:
        unsafe extern "C" fn(*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq,
    _private: usize,
    pub query_device_ex: unsafe extern "C" fn(
        *mut ibv_context,
        *const c_void,
        *mut ibv_device_attr_ex,
        usize,
    ) -> c_int,
    pub ibv_destroy_flow: unsafe extern "C" fn(*mut ibv_flow) -> c_int,
    _placeholder: usize,
    pub ibv_create_flow: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_flow_attr) -> *mut ibv_flow,
    _placeholder_and_open_qp: [usize; 2],
    pub create_qp_ex:
        unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp,
    _other_calls_to_size: [usize; 6],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_device_attr {
    pub _fw_ver_to_max_qp: [u64; 14],
    pub max_qp_wr: c_int,
    pub device_cap_flags: u32,
    pub max_sge: c_int,
    pub _rest: [u32; 27],
}

/// The library is told its size, and writes no more.
#[repr(C)]
#[derive(Default)]
pub struct ibv_device_attr_ex {
    pub _orig_attr: ibv_device_attr,
    pub _comp_mask_to_max_wq_type_rq: [u32; 25],
    pub packet_pacing_caps: ibv_packet_pacing_caps,
}

/// In kbit/s.
#[repr(C)]
#[derive(Default)]
pub struct ibv_packet_pacing_caps {
    pub qp_rate_limit_min: u32,
    pub qp_rate_limit_max: u32,
    pub supported_qpts: u32,
}

/// With room for the fields that later versions add.
#[repr(C)]
#[derive(Default)]
pub struct ibv_port_attr {
    pub state: u32,
    pub _rest: [u32; 31],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_async_event {
    /// A completion queue, a port's number, or something that we do not look at.
    pub element: *mut ibv_cq,
    pub event_type: u32,
}

#[repr(C)]
pub struct ibv_mr {
    _context_to_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct ibv_comp_channel {
    _context: usize,
    pub fd: c_int,
}

#[repr(C)]
pub struct ibv_cq {
    _context_and_channel: [usize; 2],
    pub cq_context: *mut c_void,
    _handle_and_size: [u32; 2],
    _mutex: libc::pthread_mutex_t,
    _cond: libc::pthread_cond_t,
    _events_completed: [u32; 2],
}

#[repr(C)]
pub struct ibv_cq_ex {
    _cq: ibv_cq,
    _comp_mask: u32,
    pub status: u32,
    pub wr_id: u64,
    pub start_poll: unsafe extern "C" fn(*mut ibv_cq_ex, *mut u32) -> c_int,
    pub next_poll: unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int,
    pub end_poll: unsafe extern "C" fn(*mut ibv_cq_ex),
    _read_opcode: usize,
    pub read_vendor_err: unsafe extern "C" fn(*mut ibv_cq_ex) -> u32,
    pub read_byte_len: unsafe extern "C" fn(*mut ibv_cq_ex) -> u32,
    _read_imm_data_to_src_qp: [usize; 3],
    pub read_wc_flags: unsafe extern "C" fn(*mut ibv_cq_ex) -> u32,
    _read_slid_to_tm_info: [usize; 7],
    pub read_completion_wallclock_ns: unsafe extern "C" fn(*mut ibv_cq_ex) -> u64,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_cq_init_attr_ex {
    pub cqe: u32,
    pub cq_context: *mut c_void,
    pub channel: *mut ibv_comp_channel,
    pub _comp_vector: u32,
    pub wc_flags: u64,
    pub _comp_mask_to_parent_domain: [u64; 2],
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct ibv_wc {
    pub wr_id: u64,
    pub status: u32,
    pub _opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    pub _imm_data_to_src_qp: [u32; 3],
    pub wc_flags: u32,
    pub _rest: [u32; 2],
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct ibv_sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct ibv_recv_wr {
    pub wr_id: u64,
    pub next: *mut ibv_recv_wr,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *mut ibv_send_wr,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub _imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub _rest: [u32; 19],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_rate_limit_attr {
    /// In kbit/s.
    pub rate_limit: u32,
    pub _max_burst_sz_to_comp_mask: [u32; 3],
}

#[repr(C)]
pub struct ibv_qp {
    _context_to_srq: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
    _state_and_type: [u32; 2],
    _mutex: libc::pthread_mutex_t,
    _cond: libc::pthread_cond_t,
    _events_completed: u32,
}

#[repr(C)]
pub struct ibv_qp_ex {
    _qp_base: ibv_qp,
    _comp_mask_and_wr_id: [u64; 2],
    pub wr_flags: u32,
    _atomic_and_bind_builders: [usize; 3],
    pub wr_local_inv: unsafe extern "C" fn(*mut ibv_qp_ex, u32),
    _rdma_builders: [usize; 3],
    pub wr_send: unsafe extern "C" fn(*mut ibv_qp_ex),
    _other_builders: [usize; 7],
    pub wr_set_sge: unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32),
    _wr_set_sge_list: usize,
    pub wr_start: unsafe extern "C" fn(*mut ibv_qp_ex),
    pub wr_complete: unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int,
    pub wr_abort: unsafe extern "C" fn(*mut ibv_qp_ex),
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
pub struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_rx_hash_conf {
    pub rx_hash_function: u8,
    pub rx_hash_key_len: u8,
    pub rx_hash_key: *const u8,
    pub rx_hash_fields_mask: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_init_attr_ex {
    pub _qp_context: usize,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    pub _srq: usize,
    pub cap: ibv_qp_cap,
    pub qp_type: u32,
    pub _sq_sig_all: c_int,
    pub comp_mask: u32,
    pub pd: *mut ibv_pd,
    pub _xrcd_to_max_tso_header: [u64; 2],
    pub rwq_ind_tbl: *mut ibv_rwq_ind_table,
    pub rx_hash_conf: ibv_rx_hash_conf,
    pub _source_qpn: u32,
    pub send_ops_flags: u64,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct ibv_ah_attr {
    pub dgid: [u8; 16],
    pub _flow_label_and_sgid_index: [u8; 5],
    pub hop_limit: u8,
    pub _traffic_class_to_static_rate: [u8; 7],
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_attr {
    pub qp_state: u32,
    pub _cur_qp_state: u32,
    pub path_mtu: u32,
    pub _path_mig_state_to_sq_psn: [u32; 4],
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub _cap: [u32; 5],
    pub ah_attr: ibv_ah_attr,
    pub _alt_ah_attr: ibv_ah_attr,
    pub _pkey_index_to_sq_draining: [u8; 6],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub _min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub _rnr_retry_to_rate_limit: [u8; 12],
}

#[repr(C)]
pub struct ibv_wq {
    _context_to_cq: [usize; 4],
    pub wq_num: u32,
    _handle_to_type: [u32; 3],
    pub post_recv:
        unsafe extern "C" fn(*mut ibv_wq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_wq_init_attr {
    pub _wq_context: usize,
    pub _wq_type: u32,
    pub max_wr: u32,
    pub max_sge: u32,
    pub pd: *mut ibv_pd,
    pub cq: *mut ibv_cq,
    pub _comp_mask_and_flags: [u32; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_wq_attr {
    pub attr_mask: u32,
    pub wq_state: u32,
    pub curr_wq_state: u32,
    pub _flags_and_mask: [u32; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_rwq_ind_table_init_attr {
    pub log_ind_tbl_size: u32,
    pub ind_tbl: *mut *mut ibv_wq,
    pub _comp_mask: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_attr {
    pub _comp_mask: u32,
    pub kind: u32,
    pub size: u16,
    pub priority: u16,
    pub num_of_specs: u8,
    pub port: u8,
    pub flags: u32,
}

/// Any of the `ibv_flow_spec_*` structures.
#[repr(C)]
pub struct ibv_flow_spec<Filter> {
    pub kind: u32,
    pub size: u16,
    pub val: Filter,
    pub mask: Filter,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_eth_filter {
    pub dst_mac: [u8; 6],
    pub src_mac: [u8; 6],
    pub ether_type: u16,
    pub vlan_tag: u16,
}

#[repr(C, align(4))]
#[derive(Default)]
pub struct ibv_flow_ipv4_filter {
    pub src_ip: [u8; 4],
    pub dst_ip: [u8; 4],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_ipv6_filter {
    pub src_ip: [u8; 16],
    pub dst_ip: [u8; 16],
    pub _flow_label_to_hop_limit: [u32; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_tcp_udp_filter {
    pub dst_port: u16,
    pub src_port: u16,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_values_ex {
    pub comp_mask: u32,
    /// A `timespec`, whose nanoseconds are the card's ticks.
    pub raw_clock: [u64; 2],
}
