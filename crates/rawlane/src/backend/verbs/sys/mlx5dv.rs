//! From `infiniband/mlx5dv.h`.

use std::ffi::c_void;

use super::ibv_pd;

pub const MLX5DV_CONTEXT_FLAGS_CQE_V1: u64 = 1;
pub const MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED: u64 = 1 << 2;
pub const MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW: u64 = 1 << 3;
pub const MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS: u64 = 1 << 7;
pub const MLX5DV_CONTEXT_MASK_CQE_COMPRESION: u64 = 1;
pub const MLX5DV_CONTEXT_MASK_STRIDING_RQ: u64 = 1 << 2;
pub const MLX5DV_CQE_RES_FORMAT_HASH: u8 = 1;
pub const MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX: u8 = 1 << 2;
pub const MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE: u64 = 1;
pub const MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE: u64 = 1 << 2;
pub const MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ: u64 = 1;
pub const MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS: u64 = 1 << 2;
pub const MLX5DV_QP_EX_WITH_MR_INTERLEAVED: u64 = 1;
pub const MLX5DV_QP_MASK_RAW_QP_HANDLES: u64 = 1 << 1;
pub const MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT: u32 = 1;
pub const MLX5DV_OBJ_QP: u64 = 1;
pub const MLX5DV_OBJ_CQ: u64 = 1 << 1;
pub const MLX5DV_OBJ_RWQ: u64 = 1 << 3;
pub const MLX5DV_OBJ_PD: u64 = 1 << 6;

pub type mlx5dv_devx_obj = c_void;

/// An input and an output pointer for each kind of object, in the order of the `MLX5DV_OBJ` bits.
pub type mlx5dv_obj = [[*mut c_void; 2]; 7];

#[repr(C)]
#[derive(Default, Debug, Clone, Copy)]
pub struct mlx5dv_striding_rq_caps {
    pub min_single_stride_log_num_of_bytes: u32,
    pub max_single_stride_log_num_of_bytes: u32,
    pub min_single_wqe_log_num_of_strides: u32,
    pub max_single_wqe_log_num_of_strides: u32,
    pub supported_qpts: u32,
}

/// The library writes only the members that `comp_mask` asks for.
#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_context {
    pub _version: u8,
    pub flags: u64,
    pub comp_mask: u64,
    pub compression_max_num: u32,
    pub compression_formats: u32,
    pub _parsing_caps: [u32; 2],
    pub striding_rq_caps: mlx5dv_striding_rq_caps,
}

#[repr(C)]
#[derive(Default, Debug, Clone, Copy)]
pub struct mlx5dv_clock_info {
    pub nsec: u64,
    pub last_cycles: u64,
    pub frac: u64,
    pub mult: u32,
    pub shift: u32,
    pub mask: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_cq_init_attr {
    pub comp_mask: u64,
    pub cqe_comp_res_format: u8,
    pub _flags: u32,
    pub cqe_size: u16,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_wq_init_attr {
    pub comp_mask: u64,
    pub single_stride_log_num_of_bytes: u32,
    pub single_wqe_log_num_of_strides: u32,
    pub _two_byte_shift_en: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_qp_init_attr {
    pub comp_mask: u64,
    pub _create_flags_and_dc_init_attr: [u64; 3],
    pub send_ops_flags: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_mkey_init_attr {
    pub pd: *mut ibv_pd,
    pub create_flags: u32,
    pub max_entries: u16,
}

#[repr(C)]
pub struct mlx5dv_mkey {
    pub lkey: u32,
}

#[repr(C)]
pub struct mlx5dv_mr_interleaved {
    pub addr: u64,
    pub bytes_count: u32,
    pub bytes_skip: u32,
    pub lkey: u32,
}

#[repr(C)]
pub struct mlx5dv_qp_ex {
    _comp_mask: u64,
    _wr_set_dc_addr: usize,
    pub wr_mr_interleaved: unsafe extern "C" fn(
        *mut mlx5dv_qp_ex,
        *mut mlx5dv_mkey,
        u32,
        u32,
        u16,
        *mut mlx5dv_mr_interleaved,
    ),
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
    pub _bf_size: u32,
    pub comp_mask: u64,
    pub _uar_mmap_offset_to_tisn: [u32; 4],
    pub rqn: u32,
    pub _sqn: u32,
    pub _tir_icm_addr: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_rwq {
    pub buf: *mut u8,
    pub dbrec: *mut u32,
    pub wqe_cnt: u32,
    pub stride: u32,
    pub _comp_mask: u64,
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

#[repr(C)]
#[derive(Default)]
pub struct mlx5dv_pd {
    pub pdn: u32,
    pub _comp_mask: u64,
}
