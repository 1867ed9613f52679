//! A stream with backup legs, on a card.

use std::time::Duration;

use rawlane::{Backend, Receiver, Report};

use crate::common::{in_sim, nic, payloads};
use crate::kinds::*;
use crate::traffic::Path;

const LEN: usize = 64;

struct Rig {
    receiver: Receiver,
    file: Vec<u8>,
}

impl Rig {
    /// The last leg takes turns on two ports.
    fn new(window: usize, ring: usize) -> Self {
        let builder = Receiver::builder(layout().payload_len(LEN)).backend(Backend::Mlx5);
        let builder = (builder.window(window).ring(ring).memory(16 << 20))
            .flush_after(Duration::MAX)
            .backup(Path::unicast(5001).endpoint(), None)
            .backup_to("udp://192.0.2.1:5002+1".parse().unwrap(), None);
        let receiver = builder.listen(Path::unicast(5000).endpoint()).unwrap();
        let file = Vec::new();
        Self { receiver, file }
    }

    fn send(leg: u16, keys: impl IntoIterator<Item = u64>) {
        for key in keys {
            Path::unicast(5000 + leg + u16::from(leg == 2 && key % 2 == 1)).inject([key], LEN);
        }
    }

    fn receive(&mut self) {
        let write = |block: rawlane::Block| block.write_to(&mut self.file).unwrap();
        take_blocks(&mut self.receiver, write);
    }

    fn finish(mut self, keys: u64) -> Report {
        finish(&mut self.receiver, |block| {
            block.write_to(&mut self.file).unwrap()
        });
        let report = self.receiver.report().clone();
        assert!(self.file == payloads(0..keys, LEN), "{report:?}");
        report
    }
}

#[test]
fn only_the_main_leg_s_holes_are_copied_whether_a_backup_is_early_or_late() {
    in_sim("", || {
        let (mut rig, mut copied_at_first) = (Rig::new(512, 1024), 0);
        let lost = [1500, 1501, 2222];
        for step in 0..54_u64 {
            let keys =
                |lag| (step * 64..(step + 1) * 64).filter_map(move |key| key.checked_sub(lag));
            let keys = |lag| keys(lag).filter(|&key| key < 3000);
            Rig::send(1, keys(0).filter(|&key| key != 1501));
            rig.receive();
            Rig::send(0, keys(200).filter(|key| !lost.contains(key)));
            Rig::send(2, keys(400));
            match step {
                ..16 => rig.receive(),
                16..24 => {
                    let poll =
                        || while rig.receiver.recv_timeout(Duration::ZERO).unwrap().is_some() {};
                    assert_eq!(nic::allocations_in(poll), 0);
                }
                _ => rig.receive(),
            }
            if step == 10 {
                copied_at_first = rig.receiver.report().copied;
            }
        }
        rig.receive();
        let running = rig.receiver.report().clone();
        assert_eq!(running.copied - copied_at_first, 3, "{running:?}");
        assert!(
            copied_at_first <= 200 && running.predicted > 2900,
            "{running:?}"
        );
        let report = rig.finish(3000);
        let legs = report.legs.iter().map(|leg| (leg.received, leg.lost));
        assert_eq!(Vec::from_iter(legs), [(2997, 3), (2999, 1), (3000, 0)]);
    });
}

#[test]
fn an_outage_in_a_backlog_loses_no_key_that_came_on_a_leg() {
    in_sim("", || {
        for seed in 0..8 {
            let (mut rig, mut random) = (Rig::new(256, 1024), fastrand::Rng::with_seed(seed));
            let (start, whole) = (random.u64(20..300), random.u16(..3));
            let outage = start..start + random.u64(200..500);
            // Whatever one leg has in the outage, the third lacks.
            for leg in 0..3 {
                let has = |key: &u64| match (leg + 3 - whole) % 3 {
                    _ if !outage.contains(key) => true,
                    0 => false,
                    other => (key / 5) % 2 + 1 == u64::from(other),
                };
                Rig::send(leg, (0..900).filter(has));
            }
            rig.receive();
            assert_eq!(rig.finish(900).unplaced, 0, "seed {seed}");
        }
    });
}
