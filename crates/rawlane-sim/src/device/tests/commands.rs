use super::*;
use crate::sys::{self, EBUSY, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP, EPERM};

#[test]
fn states_come_in_order() {
    let mut rig = Rig::new();
    let end = rig.try_end(64, |_| {}).unwrap();
    assert_eq!(
        rig.modify(&end, &[QpState::Init, QpState::Rts]),
        Err(EINVAL)
    );
    rig.said(&["from INIT to RTS"]);
}

#[test]
fn init_needs_the_port() {
    let mut rig = Rig::new();
    let end = rig.try_end(64, |_| {}).unwrap();
    let mut request = Writer::default();
    request.zeros(64).u32(end.qp).u32(1).zeros(24).u8(1);
    assert_eq!(rig.command(&end, 26, &request.0, &[]), Err(EINVAL));
    rig.said(&["attribute mask 0x1"]);
}

#[test]
fn what_is_in_use_cannot_be_destroyed() {
    let mut rig = Rig::new();
    let end = rig.receiver();
    let (context, port) = rig.at(&end);
    assert_eq!(context.destroy_qp(port, end.qp), Err(EBUSY));
    assert_eq!(context.destroy_cq(port, end.cq), Err(EBUSY));
    assert_eq!(context.dealloc_pd(port, end.pd), Err(EBUSY));
    for rule in ["a flow points", "a QP uses", "a key, QP or WQ"] {
        rig.said(&[rule]);
    }
}

#[test]
fn what_a_raw_qp_cannot_have_is_named() {
    let mut rig = Rig::new();
    let end = rig.sender();
    let request =
        |build: &dyn Fn(&mut Writer) -> &mut Writer| build(&mut Writer::default()).0.clone();
    for (command, core, errno, words) in [
        (
            30,
            request(&|w| w.zeros(16).u32(end.qp)),
            EINVAL,
            "cannot attach",
        ),
        (
            9,
            request(&|w| w.zeros(24).u32(end.pd).u32(0x41)),
            EOPNOTSUPP,
            "on-demand",
        ),
        (32, vec![], EOPNOTSUPP, "CREATE_SRQ"),
        (24, request(&|w| w.zeros(45).u8(4)), EOPNOTSUPP, "QP type 4"),
        (
            24,
            request(&|w| w.zeros(45).u8(8).u8(1)),
            EOPNOTSUPP,
            "shared receive queue",
        ),
        (
            18,
            request(&|w| w.zeros(24).u32(4)),
            EOPNOTSUPP,
            "unknown flag",
        ),
    ] {
        assert_eq!(rig.command(&end, command, &core, &[]), Err(errno));
        rig.said(&[words]);
    }
}

#[test]
fn only_mapped_memory_with_the_rights_can_be_registered() {
    static CONSTANT: [u8; 64] = [1; 64];
    let mut rig = Rig::new();
    let end = rig.sender();
    let (context, port) = rig.at(&end);
    let mut register = |at, len, write| {
        context
            .register(port, end.pd, (at, len), at, Rights(u32::from(write)))
            .err()
    };
    assert_eq!(register(4096, 64, false), Some(EFAULT));
    assert_eq!(register(end.data_address, u64::MAX, false), Some(EFAULT));
    assert_eq!(register(CONSTANT.as_ptr() as u64, 64, true), Some(EFAULT));
    assert_eq!(register(CONSTANT.as_ptr() as u64, 64, false), None);
}

#[test]
fn regions_and_rings_count_as_locked_memory() {
    let limited = |bytes: usize| {
        Rig::with(Config {
            memlock: Some(bytes as u64),
            ..Config::default()
        })
    };
    // The region, three rings, and the page of doorbell records.
    let needed = DATA_LEN + 4 * sys::page_size();
    for (limit, errno, what) in [(needed - 1, ENOMEM, "a ring of"), (0, EPERM, "a region of")] {
        let mut rig = limited(limit);
        assert_eq!(rig.try_end(64, |_| {}).err(), Some(errno));
        rig.said(&["note: ", what, &format!("past the limit of {limit} ")]);
    }
    let mut rig = limited(needed);
    for _ in 0..2 {
        let end = rig.sender();
        rig.device.close(end.fd);
    }
}

#[test]
fn raw_qps_need_the_capability() {
    let mut rig = Rig::with(Config {
        no_net_raw: true,
        ..Config::default()
    });
    assert_eq!(rig.try_end(64, |_| {}).err(), Some(EPERM));
    rig.said(&["note: ", "CAP_NET_RAW"]);
}
