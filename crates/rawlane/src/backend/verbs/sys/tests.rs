//! Has a C compiler compare our declarations with rdma-core's headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;

/// C expressions, each with the value that our declarations give it.
#[derive(Default)]
struct Claims(Vec<(String, u64)>);

macro_rules! constants {
    ($claims:ident: $($name:ident),*) => {
        $($claims.0.push((stringify!($name).into(), $name as u64));)*
    };
}

macro_rules! fields {
    ($claims:ident, $ours:ty as $theirs:literal: $($field:ident $(= $member:literal)?),*) => {
        $(
            let member = [$($member,)? stringify!($field)][0];
            let offset = format!("offsetof(struct {}, {member})", $theirs);
            $claims.0.push((offset, offset_of!($ours, $field) as u64));
            let size = format!("sizeof(((struct {} *)0)->{member})", $theirs);
            $claims.0.push((size, size_of_field(|value: &$ours| &value.$field)));
        )*
    };
}

/// For structures that we allocate, which must be whole.
macro_rules! whole {
    ($claims:ident, $ours:ty as $theirs:literal: $($rest:tt)*) => {
        $claims.0.push((format!("sizeof(struct {})", $theirs), size_of::<$ours>() as u64));
        fields!($claims, $ours as $theirs: $($rest)*);
    };
}

/// For the table that ends where the context begins.
macro_rules! before_context {
    ($claims:ident: $($call:ident),*) => {
        $(
            let offset = |member| format!("offsetof(struct verbs_context, {member})");
            let theirs = format!("{} - {}", offset("context"), offset(stringify!($call)));
            let ours = size_of::<verbs_context_end>() - offset_of!(verbs_context_end, $call);
            $claims.0.push((theirs, ours as u64));
        )*
    };
}

fn size_of_field<Whole, Part>(_: fn(&Whole) -> &Part) -> u64 {
    size_of::<Part>() as u64
}

#[rustfmt::skip]
fn verbs_claims() -> Claims {
    let mut c = Claims::default();
    constants!(c: IBV_ACCESS_LOCAL_WRITE, IBV_DEVICE_RAW_IP_CSUM, IBV_PORT_ACTIVE, IBV_EVENT_CQ_ERR,
        IBV_ACCESS_RELAXED_ORDERING, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
        IBV_VALUES_MASK_RAW_CLOCK,
        IBV_EVENT_DEVICE_FATAL, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_QPT_RC,
        IBV_QPT_RAW_PACKET, IBV_QP_INIT_ATTR_PD, IBV_QP_INIT_ATTR_IND_TABLE,
        IBV_QP_INIT_ATTR_RX_HASH, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, IBV_QP_EX_WITH_SEND,
        IBV_QP_EX_WITH_LOCAL_INV, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
        IBV_QPS_ERR, IBV_QP_STATE, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_AV,
        IBV_QP_PATH_MTU, IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY, IBV_QP_RQ_PSN,
        IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN, IBV_QP_MAX_DEST_RD_ATOMIC,
        IBV_QP_DEST_QPN, IBV_MTU_1024, IBV_SEND_SIGNALED, IBV_SEND_INLINE, IBV_WQ_ATTR_STATE,
        IBV_WQS_RESET, IBV_WQS_RDY, IBV_WQS_ERR, IBV_RX_HASH_FUNC_TOEPLITZ, IBV_RX_HASH_SRC_IPV4,
        IBV_RX_HASH_DST_IPV4, IBV_RX_HASH_SRC_IPV6, IBV_RX_HASH_DST_IPV6, IBV_RX_HASH_SRC_PORT_UDP,
        IBV_RX_HASH_DST_PORT_UDP, IBV_WC_SUCCESS, IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR,
        IBV_WC_WR_FLUSH_ERR, IBV_WC_IP_CSUM_OK, IBV_WC_EX_WITH_BYTE_LEN,
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
        IBV_FLOW_ATTR_FLAGS_DONT_TRAP, IBV_FLOW_SPEC_ETH, IBV_FLOW_SPEC_IPV4, IBV_FLOW_SPEC_IPV6,
        IBV_FLOW_SPEC_UDP, IBV_FLOW_ATTR_SNIFFER, IBV_WQ_ATTR_CURR_STATE, IBV_SEND_IP_CSUM, IBV_WR_SEND);
    fields!(c, ibv_context as "ibv_context": poll_cq = "ops.poll_cq", async_fd, device,
        req_notify_cq = "ops.req_notify_cq", post_send = "ops.post_send",
        post_recv = "ops.post_recv");
    fields!(c, ibv_port_attr as "ibv_port_attr": state);
    fields!(c, ibv_mr as "ibv_mr": lkey, rkey);
    fields!(c, ibv_comp_channel as "ibv_comp_channel": fd);
    fields!(c, ibv_cq as "ibv_cq": cq_context);
    fields!(c, ibv_cq_ex as "ibv_cq_ex": status, wr_id, start_poll, next_poll, end_poll,
        read_vendor_err, read_byte_len, read_wc_flags, read_completion_wallclock_ns);
    fields!(c, ibv_qp as "ibv_qp": qp_num);
    fields!(c, ibv_qp_ex as "ibv_qp_ex":
        wr_flags, wr_local_inv, wr_send, wr_set_sge, wr_start, wr_complete, wr_abort);
    fields!(c, ibv_wq as "ibv_wq": wq_num, post_recv);
    whole!(c, ibv_device_attr as "ibv_device_attr": max_qp_wr, device_cap_flags, max_sge);
    fields!(c, ibv_device_attr_ex as "ibv_device_attr_ex": packet_pacing_caps);
    whole!(c, ibv_packet_pacing_caps as "ibv_packet_pacing_caps":
        qp_rate_limit_min, qp_rate_limit_max, supported_qpts);
    whole!(c, ibv_async_event as "ibv_async_event": element, event_type);
    whole!(c, ibv_cq_init_attr_ex as "ibv_cq_init_attr_ex": cqe, cq_context, channel, wc_flags);
    whole!(c, ibv_wc as "ibv_wc": wr_id, status, vendor_err, byte_len, wc_flags);
    whole!(c, ibv_sge as "ibv_sge": addr, length, lkey);
    whole!(c, ibv_recv_wr as "ibv_recv_wr": wr_id, next, sg_list, num_sge);
    whole!(c, ibv_send_wr as "ibv_send_wr": wr_id, next, sg_list, num_sge, opcode, send_flags,
        remote_addr = "wr.rdma.remote_addr", rkey = "wr.rdma.rkey");
    whole!(c, ibv_qp_rate_limit_attr as "ibv_qp_rate_limit_attr": rate_limit);
    whole!(c, ibv_qp_cap as "ibv_qp_cap":
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data);
    whole!(c, ibv_rx_hash_conf as "ibv_rx_hash_conf":
        rx_hash_function, rx_hash_key_len, rx_hash_key, rx_hash_fields_mask);
    whole!(c, ibv_qp_init_attr_ex as "ibv_qp_init_attr_ex":
        send_cq, recv_cq, cap, qp_type, comp_mask, pd, rwq_ind_tbl, rx_hash_conf, send_ops_flags);
    whole!(c, ibv_ah_attr as "ibv_ah_attr":
        dgid = "grh.dgid", hop_limit = "grh.hop_limit", is_global, port_num);
    whole!(c, ibv_qp_attr as "ibv_qp_attr": qp_state, path_mtu, dest_qp_num, ah_attr, port_num,
        qp_access_flags, max_rd_atomic, max_dest_rd_atomic, timeout, retry_cnt);
    whole!(c, ibv_wq_init_attr as "ibv_wq_init_attr": max_wr, max_sge, pd, cq);
    whole!(c, ibv_wq_attr as "ibv_wq_attr": attr_mask, wq_state, curr_wq_state);
    whole!(c, ibv_rwq_ind_table_init_attr as "ibv_rwq_ind_table_init_attr":
        log_ind_tbl_size, ind_tbl);
    whole!(c, ibv_flow_attr as "ibv_flow_attr": size, priority, num_of_specs, port, flags);
    whole!(c, ibv_flow_eth_filter as "ibv_flow_eth_filter": dst_mac, ether_type, vlan_tag);
    whole!(c, ibv_flow_ipv4_filter as "ibv_flow_ipv4_filter": src_ip, dst_ip);
    whole!(c, ibv_flow_ipv6_filter as "ibv_flow_ipv6_filter": src_ip, dst_ip);
    whole!(c, ibv_flow_tcp_udp_filter as "ibv_flow_tcp_udp_filter": dst_port, src_port);
    whole!(c, ibv_flow_spec<ibv_flow_eth_filter> as "ibv_flow_spec_eth":
        kind = "type", size, val, mask);
    whole!(c, ibv_flow_spec<ibv_flow_ipv4_filter> as "ibv_flow_spec_ipv4": val, mask);
    whole!(c, ibv_flow_spec<ibv_flow_ipv6_filter> as "ibv_flow_spec_ipv6": val, mask);
    whole!(c, ibv_flow_spec<ibv_flow_tcp_udp_filter> as "ibv_flow_spec_tcp_udp": val, mask);
    before_context!(c: modify_qp_rate_limit, destroy_rwq_ind_table, create_rwq_ind_table,
        destroy_wq, modify_wq, create_wq, create_cq_ex, ibv_destroy_flow, ibv_create_flow,
        create_qp_ex, query_device_ex, query_rt_values);
    whole!(c, ibv_values_ex as "ibv_values_ex": comp_mask, raw_clock);
    c
}

#[rustfmt::skip]
fn mlx5dv_claims() -> Claims {
    let mut c = Claims::default();
    constants!(c: MLX5DV_CONTEXT_FLAGS_CQE_V1, MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS,
        MLX5DV_CONTEXT_MASK_STRIDING_RQ, MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
        MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ, MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
        MLX5DV_QP_EX_WITH_MR_INTERLEAVED, MLX5DV_QP_MASK_RAW_QP_HANDLES,
        MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, MLX5DV_OBJ_QP, MLX5DV_OBJ_CQ, MLX5DV_OBJ_RWQ,
        MLX5DV_OBJ_PD, MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED, MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW,
        MLX5DV_CONTEXT_MASK_CQE_COMPRESION, MLX5DV_CQE_RES_FORMAT_HASH,
        MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE);
    fields!(c, mlx5dv_context as "mlx5dv_context": flags, comp_mask, striding_rq_caps,
        compression_max_num = "cqe_comp_caps.max_num",
        compression_formats = "cqe_comp_caps.supported_format");
    fields!(c, mlx5dv_mkey as "mlx5dv_mkey": lkey);
    fields!(c, mlx5dv_qp_ex as "mlx5dv_qp_ex": wr_mr_interleaved);
    whole!(c, mlx5dv_striding_rq_caps as "mlx5dv_striding_rq_caps":
        min_single_stride_log_num_of_bytes, max_single_stride_log_num_of_bytes,
        min_single_wqe_log_num_of_strides, max_single_wqe_log_num_of_strides, supported_qpts);
    whole!(c, mlx5dv_clock_info as "mlx5dv_clock_info": nsec, last_cycles, frac, mult, shift, mask);
    whole!(c, mlx5dv_cq_init_attr as "mlx5dv_cq_init_attr": comp_mask, cqe_comp_res_format, cqe_size);
    whole!(c, mlx5dv_wq_init_attr as "mlx5dv_wq_init_attr": comp_mask,
        single_stride_log_num_of_bytes = "striding_rq_attrs.single_stride_log_num_of_bytes",
        single_wqe_log_num_of_strides = "striding_rq_attrs.single_wqe_log_num_of_strides");
    whole!(c, mlx5dv_qp_init_attr as "mlx5dv_qp_init_attr": comp_mask, send_ops_flags);
    whole!(c, mlx5dv_mkey_init_attr as "mlx5dv_mkey_init_attr": pd, create_flags, max_entries);
    whole!(c, mlx5dv_mr_interleaved as "mlx5dv_mr_interleaved": addr, bytes_count, bytes_skip, lkey);
    whole!(c, mlx5dv_qp as "mlx5dv_qp": dbrec, sq, rq, bf_reg = "bf.reg", comp_mask, rqn);
    whole!(c, mlx5dv_rwq as "mlx5dv_rwq": buf, dbrec, wqe_cnt, stride);
    whole!(c, mlx5dv_cq as "mlx5dv_cq": buf, dbrec, cqe_cnt, cqe_size, cq_uar, cqn);
    whole!(c, mlx5dv_pd as "mlx5dv_pd": pdn);
    let slot = |kind: u64| kind.ilog2() as usize * size_of::<mlx5dv_obj>() / 7;
    for (path, ours) in [
        ("mlx5dv_qp, rq.wqe_cnt", offset_of!(mlx5dv_qp, rq.wqe_cnt)),
        ("mlx5dv_qp, rq.stride", offset_of!(mlx5dv_qp, rq.stride)),
        ("mlx5dv_obj, qp.in", slot(MLX5DV_OBJ_QP)),
        ("mlx5dv_obj, cq.in", slot(MLX5DV_OBJ_CQ)),
        ("mlx5dv_obj, rwq.in", slot(MLX5DV_OBJ_RWQ)),
        ("mlx5dv_obj, pd.in", slot(MLX5DV_OBJ_PD)),
    ] {
        c.0.push((format!("offsetof(struct {path})"), ours as u64));
    }
    c
}

/// The compiler's complaints.
fn check(claims: &Claims) -> String {
    let mut source = "#include <stddef.h>\n#include <infiniband/mlx5dv.h>\n".to_owned();
    for (expression, value) in &claims.0 {
        let claim = format!("{expression} == {value}");
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs cc and libibverbs-dev");
    let input = compiler.stdin.take();
    input.unwrap().write_all(source.as_bytes()).unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn declarations_agree_with_the_c_headers() {
    assert_eq!(check(&mlx5dv_claims()), "");
    let mut claims = verbs_claims();
    assert_eq!(check(&claims), "");
    claims.0[0].1 += 1;
    assert!(check(&claims).contains("IBV_ACCESS_LOCAL_WRITE == 2"));
}
