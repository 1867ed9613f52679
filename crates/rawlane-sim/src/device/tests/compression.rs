use super::*;
use crate::config::Feature;
use crate::sys::{EINVAL, EOPNOTSUPP};

fn pair(config: Config, cqe_len: u32) -> (Rig, End, End) {
    let mut rig = Rig::with(config);
    let tx = rig.sender();
    rig.compression = Some(MiniFormat::Hash);
    let rx = rig
        .try_end(cqe_len, |request| request.receive_wqes = 64)
        .unwrap();
    let rx = rig.start(rx);
    rig.flow(&rx, 0, 0, &[]).unwrap();
    (0..64).for_each(|wqe| rx.receive_ring.write(wqe * 64, &rx.pointer(0, 2000)));
    (rig, tx, rx)
}

fn fixed(block_len: u64, wrap_blocks: bool) -> Config {
    Config {
        block_len,
        wrap_blocks,
        ..Config::default()
    }
}

/// Has the frames arrive in one step.
fn burst(rig: &mut Rig, tx: &mut End, rx: &mut End, frames: &[Vec<u8>]) {
    rx.posted = rx.posted.wrapping_add(frames.len() as u16);
    rx.records.write(0, &u32::from(rx.posted).to_be_bytes());
    let mut pointers = Vec::new();
    for (slot, frame) in frames.iter().enumerate() {
        tx.data.write(2000 * slot, frame);
        pointers.push(tx.pointer(2000 * slot, frame.len()));
    }
    let mut wqe = tx.send_wqe(&[], &pointers);
    wqe[3] = 0x29;
    rig.post_send(tx, &wqe);
    rig.device.settle();
    assert_eq!(tx.outcomes(), [SENT]);
}

fn of_lens(lens: impl IntoIterator<Item = usize>) -> Vec<Vec<u8>> {
    lens.into_iter()
        .map(|len| udp(5000, &vec![7; len - 42]))
        .collect()
}

fn offset(end: &End, index: u32) -> usize {
    ((index % CQES) as usize + 1) * end.cqe_len - 64
}

fn slot(end: &End, index: u32) -> [u8; 64] {
    let mut bytes = [0; 64];
    end.cq_ring.read(offset(end, index), &mut bytes);
    bytes
}

/// The lengths of the packets in each block or plain completion that waits.
fn decode(end: &mut End, invalidates: bool) -> Vec<Vec<usize>> {
    let mut blocks = Vec::new();
    loop {
        let (start, title) = (end.polled, slot(end, end.polled));
        if title[63] >> 4 == 15 || u32::from(title[63] & 1) != start / CQES % 2 {
            end.records.write(64, &(start & 0xff_ffff).to_be_bytes());
            return blocks;
        }
        assert_eq!(be16(&title, 60), start as u16);
        let count = be32(&title, 44);
        let mini = |nth: u32| {
            be32(
                &slot(end, start + (nth & !7).max(1)),
                nth as usize % 8 * 8 + 4,
            ) as usize
        };
        let lens: Vec<_> = match title[63] & 0x0c {
            0x0c => (0..count).map(mini).collect(),
            _ => vec![count as usize],
        };
        end.polled += lens.len() as u32;
        for index in (start + 1..end.polled).filter(|_| invalidates) {
            end.cq_ring.write(offset(end, index) + 63, &[0xf0]);
        }
        blocks.push(lens);
    }
}

#[test]
fn a_block_has_a_title_and_arrays_and_its_holes_are_untouched() {
    for cqe_len in [64, 128] {
        let (mut rig, mut tx, mut rx) = pair(fixed(64, false), cqe_len);
        burst(&mut rig, &mut tx, &mut rx, &of_lens(60..70));
        assert_eq!((slot(&rx, 0)[63], be32(&slot(&rx, 0), 44)), (0x2c, 10));
        assert_eq!(
            slot(&rx, 8)[..16],
            [0, 0, 0, 0, 0, 0, 0, 68, 0, 0, 0, 0, 0, 0, 0, 69]
        );
        for hole in (2..8).chain(9..CQES) {
            assert_eq!(slot(&rx, hole), [0xf0; 64]);
        }
        assert_eq!(decode(&mut rx, true), [Vec::from_iter(60..70)]);
    }
}

#[test]
fn blocks_stop_at_the_rings_end_unless_they_may_wrap() {
    for (wraps, lens) in [(false, &[1, 11][..]), (true, &[12])] {
        let (mut rig, mut tx, mut rx) = pair(fixed(64, wraps), 64);
        burst(&mut rig, &mut tx, &mut rx, &of_lens([60; 15]));
        decode(&mut rx, true);
        burst(&mut rig, &mut tx, &mut rx, &of_lens(60..72));
        let blocks = decode(&mut rx, true);
        assert_eq!(blocks.iter().map(Vec::len).collect::<Vec<_>>(), lens);
        assert_eq!(blocks.concat(), Vec::from_iter(60..72));
    }
}

#[test]
fn a_packet_that_the_title_would_lie_about_ends_the_block() {
    let (mut rig, mut tx, mut rx) = pair(fixed(64, false), 64);
    let mut frames = of_lens(80..87);
    frames[2][60] ^= 1;
    frames[5] = tagged_udp6(5000, &[7; 19]);
    burst(&mut rig, &mut tx, &mut rx, &frames);
    assert_eq!(
        decode(&mut rx, true),
        [&[80, 81][..], &[82], &[83, 84], &[85], &[86]]
    );
}

#[test]
fn blocks_of_every_length_mix_with_plain_completions_past_the_16_bit_index() {
    let (mut rig, mut tx, mut rx) = pair(fixed(0, true), 64);
    let (frames, mut seen) = (of_lens(60..75), std::collections::BTreeSet::new());
    while rx.polled < 70_000 {
        burst(&mut rig, &mut tx, &mut rx, &frames);
        let blocks = decode(&mut rx, true);
        assert_eq!(blocks.concat(), Vec::from_iter(60..75));
        seen.extend(blocks.iter().map(Vec::len));
    }
    assert!(seen.into_iter().eq(1..=15));
}

#[test]
fn a_block_that_is_released_without_invalidation_is_reported() {
    let (mut rig, mut tx, mut rx) = pair(fixed(4, false), 64);
    // On the second lap, the holes hold what the first left there.
    for _ in 0..CQES {
        burst(&mut rig, &mut tx, &mut rx, &of_lens([60]));
        decode(&mut rx, true);
    }
    burst(&mut rig, &mut tx, &mut rx, &of_lens([60; 4]));
    // No fault while the program still holds the block.
    rig.wait();
    rx.cq_ring.write(offset(&rx, 17) + 63, &[0xf0]);
    decode(&mut rx, false);
    rig.device.settle();
    rig.said(&[
        &format!("CQ {:#x}: CQE 18", rx.cq),
        "block at 16",
        "without invalidation",
    ]);
}

#[test]
fn a_block_takes_as_many_slots_as_it_has_packets_and_can_overrun() {
    let (mut rig, mut tx, mut rx) = pair(fixed(64, true), 64);
    burst(&mut rig, &mut tx, &mut rx, &of_lens(60..77));
    rig.said(&["CQE 16 overruns"]);
    assert_eq!(decode(&mut rx, true), [Vec::from_iter(60..76)]);
}

#[test]
fn only_advertised_compression_can_be_asked_for() {
    let missing = 1 << Feature::Compression as u8;
    for (missing, kind, format, errno, words) in [
        (missing, 1, 1, EOPNOTSUPP, "with compression"),
        (0, 1, 8, EINVAL, "format 0x8"),
        (0, 2, 1, EINVAL, "never enhanced compression"),
    ] {
        let mut rig = Rig::with(Config {
            missing,
            ..Config::default()
        });
        let end = rig.sender();
        let driver = [&[0; 20][..], &[kind, format]].concat();
        assert_eq!(rig.command(&end, 18, &[0; 32], &driver), Err(errno));
        rig.said(&[words]);
    }
}
