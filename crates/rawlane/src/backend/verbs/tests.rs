//! Has a C compiler compare our declarations with rdma-core's headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::sys::*;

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

fn size_of_field<Whole, Part>(_: fn(&Whole) -> &Part) -> u64 {
    size_of::<Part>() as u64
}

#[rustfmt::skip]
fn claims() -> Claims {
    let mut c = Claims::default();
    constants!(c: IBV_ACCESS_LOCAL_WRITE, IBV_QPT_RAW_PACKET, IBV_QP_INIT_ATTR_PD,
        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, IBV_QP_EX_WITH_SEND, IBV_QP_STATE, IBV_QP_PORT,
        IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR, IBV_FLOW_SPEC_ETH, IBV_FLOW_SPEC_IPV4,
        IBV_FLOW_SPEC_UDP, MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, MLX5DV_OBJ_QP, MLX5DV_OBJ_CQ);
    fields!(c, ibv_mr as "ibv_mr": lkey);
    fields!(c, ibv_comp_channel as "ibv_comp_channel": fd);
    fields!(c, ibv_qp as "ibv_qp": qp_num);
    fields!(c, ibv_qp_ex as "ibv_qp_ex": wr_flags, wr_send, wr_set_sge, wr_start, wr_abort);
    fields!(c, mlx5dv_obj as "mlx5dv_obj":
        qp_in = "qp.in", qp_out = "qp.out", cq_in = "cq.in", cq_out = "cq.out");
    whole!(c, ibv_cq_init_attr_ex as "ibv_cq_init_attr_ex": cqe, channel);
    whole!(c, mlx5dv_cq_init_attr as "mlx5dv_cq_init_attr": comp_mask, cqe_size);
    whole!(c, ibv_qp_cap as "ibv_qp_cap": max_send_wr, max_recv_wr, max_send_sge, max_recv_sge);
    whole!(c, ibv_qp_init_attr_ex as "ibv_qp_init_attr_ex":
        send_cq, recv_cq, cap, qp_type, comp_mask, pd, send_ops_flags);
    whole!(c, ibv_qp_attr as "ibv_qp_attr": qp_state, port_num);
    whole!(c, ibv_flow_attr as "ibv_flow_attr": size, num_of_specs, port);
    whole!(c, ibv_flow_eth_filter as "ibv_flow_eth_filter": dst_mac);
    whole!(c, ibv_flow_ipv4_filter as "ibv_flow_ipv4_filter": src_ip, dst_ip);
    whole!(c, ibv_flow_tcp_udp_filter as "ibv_flow_tcp_udp_filter": dst_port);
    whole!(c, ibv_flow_spec<ibv_flow_eth_filter> as "ibv_flow_spec_eth":
        kind = "type", size, val, mask);
    whole!(c, ibv_flow_spec<ibv_flow_ipv4_filter> as "ibv_flow_spec_ipv4": val, mask);
    whole!(c, ibv_flow_spec<ibv_flow_tcp_udp_filter> as "ibv_flow_spec_tcp_udp": val, mask);
    whole!(c, mlx5dv_qp as "mlx5dv_qp": dbrec, sq, rq, bf_reg = "bf.reg");
    whole!(c, mlx5dv_cq as "mlx5dv_cq": buf, dbrec, cqe_cnt, cqe_size, cq_uar, cqn);
    for (member, ours) in [
        ("wqe_cnt", offset_of!(mlx5dv_qp, rq.wqe_cnt)),
        ("stride", offset_of!(mlx5dv_qp, rq.stride)),
    ] {
        c.0.push((format!("offsetof(struct mlx5dv_qp, rq.{member})"), ours as u64));
    }
    for (member, ours) in [
        ("ibv_create_flow", offset_of!(verbs_context_end, ibv_create_flow)),
        ("ibv_destroy_flow", offset_of!(verbs_context_end, ibv_destroy_flow)),
    ] {
        let offset = |member| format!("offsetof(struct verbs_context, {member})");
        let before_context = format!("{} - {}", offset("context"), offset(member));
        c.0.push((before_context, (size_of::<verbs_context_end>() - ours) as u64));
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
    let mut claims = claims();
    assert_eq!(check(&claims), "");
    claims.0[0].1 += 1;
    assert!(check(&claims).contains("IBV_ACCESS_LOCAL_WRITE == 2"));
}
