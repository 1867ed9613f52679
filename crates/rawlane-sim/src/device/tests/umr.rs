use super::*;
use crate::device::Indirect;
use crate::device::indirect::run_umr;
use crate::device::keys::Pointer;

/// 64 cycles of 42 bytes at a pitch of 64 and 1024 packed, in the layout that libmlx5 writes.
fn umr(key: u32, end: &End) -> Vec<u8> {
    let mut wqe = vec![0; 192];
    let mut set = |at: usize, bytes: &[u8]| wqe[at..at + bytes.len()].copy_from_slice(bytes);
    set(12, &key.to_be_bytes());
    set(
        16,
        &[0x80, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0x20, 0x3c, 0x20, 1],
    );
    set(64, &[0, 0, 8, 0, 0xff, 0xff, 0xff, 0]);
    set(88, &(64 * 1066_u64).to_be_bytes());
    set(128, &[0, 0, 4, 0x2a, 0, 0, 4, 0, 0, 0, 0, 64, 0, 0, 0, 2]);
    set(144, &end.pointer(0, 64 << 16 | 42));
    set(160, &end.pointer(4096, 1024 << 16 | 1024));
    wqe
}

#[test]
fn a_damaged_umr_is_refused_or_stays_inside_its_regions() {
    let mut rig = Rig::new();
    let end = rig.sender();
    let (context, port) = rig.at(&end);
    let mut fields = [0; 64];
    fields[..8].copy_from_slice(&[0x40, 0, 0x86, 0, 0xff, 0xff, 0xff, 0]);
    fields[55] = 4;
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 3];
    for _ in 0..50_000 {
        let blank = Indirect::create(&fields, &[]).unwrap().2;
        let (handle, key) = context.create_key(port, end.pd, 0, blank).unwrap();
        let mut wqe = umr(key, &end);
        for _ in 0..random.usize(..4) {
            wqe[random.usize(..192)] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        let at = Pointer {
            len: 2000,
            key,
            address: random.u64(..70_000),
        };
        // A write outside a region's window would panic.
        let outcome = match run_umr(&wqe, &mut port.keys, end.pd) {
            Err(_) => 0,
            Ok(()) => 1 + usize::from(port.keys.write(end.pd, at, 0, &[1; 2000]).is_ok()),
        };
        outcomes[outcome] += 1;
        context.destroy_devx_object(port, handle).unwrap();
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}

#[test]
fn a_raw_qp_runs_no_umr() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let mut wqe = tx.send_wqe(&[], &[]);
    wqe[3] = 0x25;
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    rig.said(&["a raw QP cannot run a UMR"]);
    assert_eq!(tx.outcomes(), [(SEND_ERROR, OPERATION)]);
}
