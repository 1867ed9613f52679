//! The default ring of a block receiver, and what comes while the receiver is not called.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rawlane::{Backend, Layout, Receiver, Report};

use crate::common::{in_sim, payloads};
use crate::kinds::*;
use crate::traffic::Path;

const LEN: usize = 1024;

/// Sends `warm_up` packets to a receiver that is called, and then `paused` while it is not.
fn pause(layout: Layout, warm_up: u64, paused: u64) -> Report {
    let path = Path::unicast(5000);
    let builder = Receiver::builder(layout).backend(Backend::Mlx5);
    let mut receiver = builder.listen(path.endpoint()).unwrap();
    let mut out = Vec::new();
    for first in (0..warm_up).step_by(64) {
        path.inject(first..first + 64, LEN);
        take_blocks(&mut receiver, |block| block.write_to(&mut out).unwrap());
    }
    path.inject(warm_up..warm_up + paused, LEN);
    take_blocks(&mut receiver, |block| block.write_to(&mut out).unwrap());
    finish(&mut receiver, |block| block.write_to(&mut out).unwrap());
    let report = receiver.report().clone();
    assert!(out == payloads(0..warm_up + paused, LEN), "{report:?}");
    assert_eq!(report.host_drops, Some(0));
    report
}

#[test]
fn twelve_mebibytes_that_come_during_a_pause_are_kept() {
    in_sim("", || {
        let stated = pause(layout().payload_len(LEN), 0, 12_288);
        assert_eq!((stated.copied <= 64, &stated.warnings[..]), (true, &[][..]));
        assert!(pause(layout(), 256, 12_288).warnings.is_empty());
    });
}

#[test]
fn the_ring_shrinks_where_locked_memory_is_short_and_says_so() {
    in_sim("--memlock 180M", || {
        let report = pause(layout().payload_len(LEN), 0, 2000);
        let warning = &report.warnings[0];
        assert!(warning.contains("locked memory is short"), "{warning}");
        assert!(warning.contains("ulimit -l"), "{warning}");
    });
}

#[test]
fn a_block_has_the_time_at_which_the_card_took_each_packet() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    on_every_card(|kind| {
        let path = Path::unicast(5000);
        let builder = kind.blocks(layout().payload_len(100)).timestamps(true);
        let mut receiver = builder.listen(path.endpoint()).unwrap();
        let (mut times, mut limits) = (Vec::new(), Vec::new());
        // For the rounding of the card's ticks. The receiver is called well after that.
        let slack = Duration::from_millis(1);
        for first in (0..150).step_by(15) {
            let before = now() - slack;
            path.inject(first..first + 15, 100);
            limits.extend(vec![before..now() + slack; 15]);
            std::thread::sleep(3 * slack);
            take_blocks(&mut receiver, |block| {
                times.extend(block.timestamps().unwrap())
            });
        }
        finish(&mut receiver, |block| {
            times.extend(block.timestamps().unwrap())
        });
        assert!(times.len() == 150 && times.is_sorted_by(|one: &u64, next| one < next));
        for (time, limits) in times.into_iter().map(Duration::from_nanos).zip(limits) {
            assert!(limits.contains(&time), "{time:?} is not in {limits:?}");
        }
    });
}
