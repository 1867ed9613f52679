use super::*;
use crate::config::Nic;
use crate::sys;

fn cx7() -> Rig {
    let nic = Nic::Cx7;
    Rig::with(Config {
        nic,
        ..Config::default()
    })
}

/// As DPDK 22.11 wrote it, but for the time, which is so many seconds from now.
fn wait(end: &End, ahead: i64) -> Vec<u8> {
    let (seconds, nanoseconds) = sys::real_time();
    let time = [
        seconds.wrapping_add_signed(ahead) as u32,
        nanoseconds as u32,
    ];
    let control = [
        0x0200_000f | u32::from(end.sent) << 8,
        end.qp << 8 | 3,
        4,
        0,
    ];
    let words = [&control[..], &[5, 0, 0, 0], &time, &[7, u32::MAX]].concat();
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}

#[test]
fn a_time_ahead_holds_the_queue_and_the_comparison_is_on_a_circle() {
    for (ahead, is_held, is_in_reach) in [
        (3, true, true),
        (-1, false, true),
        (7, false, false),
        (-5, true, false),
    ] {
        let mut rig = cx7();
        let (mut tx, mut rx) = (rig.sender(), rig.receiver());
        rx.post_buffers(1);
        let wqe = wait(&tx, ahead);
        rig.post_send(&mut tx, &wqe);
        rig.send(&mut tx, &frame());
        assert_eq!(
            (rx.poll().is_none(), tx.poll().is_none()),
            (is_held, is_held),
            "{ahead}"
        );
        if !is_in_reach {
            rig.said(&["more than four seconds"]);
        }
    }
}

#[test]
fn a_wrong_wait_stops_the_queue() {
    for (at, byte, rule) in [
        (0, 0, "modifier is 0"),
        (7, 2, "a WAIT has 3"),
        (19, 4, "condition is 0x4"),
        (36, 0xff, "seconds above nanoseconds"),
        (40, 0xff, "its mask"),
    ] {
        let mut rig = cx7();
        let mut tx = rig.sender();
        let mut wqe = wait(&tx, 0);
        wqe[at] = byte;
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        rig.said(&[rule, "the queue stops"]);
    }
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = wait(&tx, 0);
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    rig.said(&["cannot wait for a time"]);
}
