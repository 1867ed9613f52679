//! The parts of `verbs.h` and `mlx5dv.h` that we use. A test compares them with the C headers.
//!
//! A structure that a library allocates is declared only as far as we read it. Fields that we leave
//! zero are declared as blocks.

#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_void};

pub const IBV_ACCESS_LOCAL_WRITE: c_int = 1;
pub const IBV_QPT_RAW_PACKET: u32 = 8;
pub const IBV_QP_INIT_ATTR_PD: u32 = 1;
pub const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
pub const IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
pub const IBV_QP_STATE: c_int = 1;
pub const IBV_QP_PORT: c_int = 1 << 5;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_QPS_ERR: u32 = 6;
pub const IBV_FLOW_SPEC_ETH: u32 = 0x20;
pub const IBV_FLOW_SPEC_IPV4: u32 = 0x30;
pub const IBV_FLOW_SPEC_UDP: u32 = 0x41;
pub const MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE: u64 = 1 << 2;
pub const MLX5DV_OBJ_QP: u64 = 1;
pub const MLX5DV_OBJ_CQ: u64 = 1 << 1;

pub type ibv_device = c_void;
pub type ibv_context = c_void;
pub type ibv_pd = c_void;
pub type ibv_cq = c_void;
pub type ibv_flow = c_void;

/// The end of the table of calls that lies just before every `ibv_context`. The header's inline
/// functions go through it, and so must we, as the library exports no flow calls.
#[repr(C)]
pub struct verbs_context_end {
    pub ibv_destroy_flow: Option<unsafe extern "C" fn(*mut ibv_flow) -> c_int>,
    _placeholder: usize,
    pub ibv_create_flow:
        Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_flow_attr) -> *mut ibv_flow>,
    _other_calls: [usize; 7],
    _flags: u64,
    _size: usize,
}

#[repr(C)]
pub struct ibv_mr {
    _context_to_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
}

#[repr(C)]
pub struct ibv_comp_channel {
    _context: usize,
    pub fd: c_int,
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
    _rdma_builders: [usize; 7],
    pub wr_send: unsafe extern "C" fn(*mut ibv_qp_ex),
    _other_builders: [usize; 7],
    pub wr_set_sge: unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32),
    _wr_set_sge_list: usize,
    pub wr_start: unsafe extern "C" fn(*mut ibv_qp_ex),
    _wr_complete: usize,
    pub wr_abort: unsafe extern "C" fn(*mut ibv_qp_ex),
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_cq_init_attr_ex {
    pub cqe: u32,
    pub _cq_context: usize,
    pub channel: *mut ibv_comp_channel,
    pub _comp_vector_to_parent_domain: [u64; 4],
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_cq_init_attr {
    pub comp_mask: u64,
    pub _compression_and_flags: [u32; 2],
    pub cqe_size: u16,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub _max_inline_data: u32,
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
    pub _xrcd_to_source_qpn: [u64; 7],
    pub send_ops_flags: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_qp_attr {
    pub qp_state: u32,
    pub _cur_qp_state_to_cap: [u32; 13],
    pub _address_vectors: [u64; 8],
    pub _pkey_index_to_min_rnr_timer: [u8; 9],
    pub port_num: u8,
    pub _timeout_to_rate_limit: [u8; 14],
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_attr {
    pub _comp_mask_and_type: [u32; 2],
    pub size: u16,
    pub _priority: u16,
    pub num_of_specs: u8,
    pub port: u8,
    pub _flags: u32,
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
    pub _src_mac_to_vlan_tag: [u16; 5],
}

#[repr(C)]
pub struct ibv_flow_ipv4_filter {
    pub src_ip: u32,
    pub dst_ip: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ibv_flow_tcp_udp_filter {
    pub dst_port: u16,
    pub _src_port: u16,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_ring {
    pub buf: *mut u8,
    pub wqe_cnt: u32,
    pub stride: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_qp {
    pub dbrec: *mut u32,
    pub sq: mlx5dv_ring,
    pub rq: mlx5dv_ring,
    pub bf_reg: *mut u64,
    pub _bf_size_to_tir_icm_addr: [u64; 6],
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_cq {
    pub buf: *mut u8,
    pub dbrec: *mut u32,
    pub cqe_cnt: u32,
    pub cqe_size: u32,
    pub cq_uar: *mut u8,
    pub cqn: u32,
    pub _comp_mask: u64,
}

/// The library reads only the members that the call's type mask names.
#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_obj {
    pub qp_in: *mut ibv_qp,
    pub qp_out: *mut mlx5dv_qp,
    pub cq_in: *mut ibv_cq,
    pub cq_out: *mut mlx5dv_cq,
}
