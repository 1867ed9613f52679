//! Detectors and cameras, whose frames come out whole.

use super::segments::{SECOND, both_ways};
use super::*;

fn sls_of(module: u16, tag: u64, parts: u64) -> Vec<u8> {
    let mut header = [0; 48];
    header[..8].copy_from_slice(&(tag / parts).to_le_bytes());
    header[12..16].copy_from_slice(&((tag % parts) as u32).to_le_bytes());
    header[32..34].copy_from_slice(&module.to_le_bytes());
    [&header[..], &payload(tag | u64::from(module) << 32, 16)].concat()
}

pub(super) fn sls(tag: u64) -> Vec<u8> {
    sls_of(0, tag, 10)
}

#[test]
fn a_start_and_an_end_in_mid_frame_are_filled() {
    let is_lost = |tag| !(13..5007).contains(&tag) || (3995..4021).contains(&tag);
    let outcome = receive(
        Layout::preset(Format::Sls),
        (10..5010).filter(|&tag| !is_lost(tag)).map(sls),
    );
    outcome
        .has_file(&file(10..5010, 16, is_lost))
        .has_gaps(&[(10, 3), (3995, 26), (5007, 3)])
        .is_quiet();
    assert!(
        outcome
            .present
            .iter()
            .copied()
            .eq((10..5010).map(|tag| !is_lost(tag)))
    );
    assert_eq!(outcome.blocks[0].0, 10);
    assert!(outcome.hits > 2000);
}

#[test]
fn frames_stay_whole_through_any_trouble() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut tags, mut tag) = (Vec::new(), 100);
        while tags.len() < 1500 {
            tags.extend(Some(tag).filter(|_| random.u8(..20) > 0 || tag < 200));
            tag += if random.u16(..300) == 0 && tag > 200 {
                random.u64(..3000)
            } else {
                1
            };
        }
        let options =
            |builder: ReceiverBuilder| builder.window(40).block_packets(20).max_fill(1 << 30);
        let packets = jumbled(
            tags.iter().copied().map(sls).collect(),
            1 + seed as usize % 2,
            seed,
        );
        let outcome = receive_with(Layout::preset(Format::Sls), options, packets);
        let end = (tags[tags.len() - 1] + 1).next_multiple_of(10);
        if outcome.report.outcomes.placed == tags.len() as u64 {
            outcome.has_file(&file(100..end, 16, |tag| tags.binary_search(&tag).is_err()));
        }
        assert_eq!(
            outcome.report.outcomes.placed + outcome.report.lost,
            end - 100,
            "seed {seed}"
        );
    }
}

#[test]
fn packets_per_frame_can_be_set() {
    let packets = || (0..40).filter(|tag| tag % 10 < 8).map(sls);
    receive(Layout::preset(Format::Sls), packets()).has_gaps(&[]);
    for layout in [
        Layout::preset(Format::Sls).packets_per_frame(10),
        Layout::preset(Format::Sls).outer(field("0:u64le"), 10),
    ] {
        let outcome = receive_with(layout, |builder| builder.fill(Fill::Byte(0xff)), packets());
        outcome.has_gaps(&[(8, 2), (18, 2), (28, 2), (38, 2)]);
        assert_eq!(outcome.file[8 * 16..10 * 16], [0xff; 32]);
    }
    let too_few = Layout::preset(Format::Sls).packets_per_frame(4);
    assert_eq!(
        receive(too_few, packets())
            .warns("packets_per_frame(")
            .report
            .outcomes
            .malformed,
        16
    );
}

#[test]
fn each_module_has_its_whole_frame_in_a_row() {
    let packets = (0..40).flat_map(|tag| [sls_of(1, tag, 4), sls_of(0, tag, 4)]);
    let packets = packets
        .enumerate()
        .filter(|&(index, _)| index != 10)
        .map(|(_, packet)| packet);
    let outcome = receive(Layout::preset(Format::Sls), packets);
    let tags = (0..80).map(|slot| (slot / 8 * 4 + slot % 4) | (slot / 4 % 2) << 32);
    outcome.has_file(&file(tags, 16, |tag| tag == 5 | 1 << 32));
    assert_eq!(outcome.report.sources[1].gaps, [(5, 1)]);
    assert_eq!(outcome.report.sources[1].id, "1/0/0");
}

#[test]
fn a_new_acquisition_is_a_restart() {
    let tags = (10..5000).chain(10..500);
    let outcome = receive(Layout::preset(Format::Sls), tags.clone().map(sls));
    assert_eq!(
        outcome.has_file(&file(tags, 16, |_| false)).report.restarts,
        1
    );
}

fn gvsp(is_extended: bool, block: u64, format: u8, id: u32, rest: &[u8]) -> Vec<u8> {
    let header = match is_extended {
        false => [
            &[0, 0][..],
            &(block as u16).to_be_bytes(),
            &[format],
            &id.to_be_bytes()[1..],
        ]
        .concat(),
        true => [
            &[0, 0, 0, 0, 0x80 | format, 0, 0, 0][..],
            &block.to_be_bytes(),
            &id.to_be_bytes(),
        ]
        .concat(),
    };
    [&header, rest].concat()
}

/// The packets of an image that is one line of so many bytes.
pub(super) fn image(is_extended: bool, block: u64, len: usize) -> Vec<Vec<u8>> {
    let words = [1, 0, 0, 0x0108_0001, len as u32, 1, 0, 0, 0];
    let leader: Vec<_> = words.into_iter().flat_map(u32::to_be_bytes).collect();
    let mut packets = vec![gvsp(is_extended, block, 1, 0, &leader)];
    for (id, data) in (1..).zip(payload(block, len).chunks(16)) {
        packets.push(gvsp(is_extended, block, 3, id, data));
    }
    packets.push(gvsp(is_extended, block, 2, packets.len() as u32, &[0; 8]));
    packets
}

#[test]
fn images_keep_their_size_whichever_packet_is_lost() {
    for (is_extended, blocks) in [
        (false, [65_533, 65_534, 65_535, 1, 2]),
        (true, [65_534, 65_535, 65_536, 65_537, 65_538]),
    ] {
        let mut images = blocks.map(|block| image(is_extended, block, 70));
        let mut expected = file(blocks, 70, |block| block == blocks[3]);
        images[3].clear();
        images[1].remove(5);
        expected[70 + 64..140].fill(0);
        let mut resent = images[2].remove(2);
        resent[0] = 1;
        images[4].push(resent);
        let outcome = receive(Layout::preset(Format::Gvsp), images.concat());
        outcome.has_file(&expected).is_quiet();
        assert_eq!(
            (outcome.report.lost, outcome.report.outcomes.control),
            (6, 8)
        );
    }
}

#[test]
fn the_leader_gives_the_size_of_an_image_that_lost_its_end() {
    let mut expected = payload(7, 70);
    expected[48..].fill(0);
    let outcome = receive(
        Layout::preset(Format::Gvsp),
        image(false, 7, 70).into_iter().take(4),
    );
    assert_eq!(outcome.has_file(&expected).report.lost, 2);
}

#[test]
fn a_trailer_shows_that_a_shorter_image_lacks_nothing() {
    let len = |block| [70, 20, 100, 64][block as usize % 4];
    let packets = (1..400).flat_map(|block| image(false, block, len(block)));
    let expected: Vec<_> = (1..400)
        .flat_map(|block| payload(block, len(block)))
        .collect();
    receive(Layout::preset(Format::Gvsp), packets)
        .has_file(&expected)
        .has_gaps(&[])
        .is_quiet();
}

#[test]
fn an_image_with_only_its_leader_and_trailer_is_lost_even_at_the_ends() {
    let mut images: Vec<_> = (1..=6).map(|block| image(false, block, 70)).collect();
    for index in [0, 5] {
        images[index].drain(1..6);
    }
    receive(Layout::preset(Format::Gvsp), images.concat())
        .has_file(&file(1..=6, 70, |block| block % 5 == 1))
        .has_gaps(&[(5, 5), (30, 5)]);
}

#[test]
fn no_stray_sets_the_size_of_a_frame() {
    let strays = [
        sls_of(0, 39, 40),
        sls_of(0, 40_000_039, 40),
        sls_of(0, 399_999, 200_000),
        sls_of(0, 399_998, 200_000),
    ];
    let packets = (0..50).map(sls).chain(strays).chain((50..200).map(sls));
    receive(Layout::preset(Format::Sls), packets).has_file(&file(0..200, 16, |_| false));

    let mut packets: Vec<_> = (1..=6).flat_map(|block| image(false, block, 70)).collect();
    packets.insert(9, gvsp(false, 2, 3, 8, &[1; 16]));
    receive(Layout::preset(Format::Gvsp), packets).has_file(&file(1..=6, 70, |_| false));
}

#[test]
fn each_module_of_a_partial_readout_has_its_own_first_packet() {
    let is_lost = |tag: u64| tag < 2 || tag == 3000;
    let one = |module: u16, tag: u64| {
        let mut packet = sls_of(module, tag, 6);
        packet[12] += 58 * (1 - module as u8);
        (module == 1 || !is_lost(tag)).then_some(packet)
    };
    let packets = (0..3600)
        .flat_map(|tag| [one(0, tag), one(1, tag)])
        .flatten();
    let tags = (0..7200).map(|slot| (slot / 12 * 6 + slot % 6) | (slot / 6 % 2) << 32);
    receive(Layout::preset(Format::Sls), packets)
        .has_file(&file(tags, 16, is_lost))
        .has_gaps(&[(0, 2), (3000, 1)]);
}

#[test]
fn a_receiver_may_get_every_third_frame() {
    let tags = (0..12_000).filter(|tag| tag / 10 % 3 == 2);
    let is_lost = |tag| tag / 10 == 1001;
    receive(
        Layout::preset(Format::Sls),
        tags.clone().filter(|&tag| !is_lost(tag)).map(sls),
    )
    .has_file(&file(tags, 16, is_lost))
    .warns("rises by 3");
}

#[test]
fn padding_past_the_size_that_the_leader_states_is_left_out() {
    let padded = |block| {
        let mut packets = image(true, block, 70);
        packets[5].resize(20 + 16, 0xee);
        // Its leader is lost.
        packets
            .drain(usize::from(block == 500)..)
            .collect::<Vec<_>>()
    };
    receive(Layout::preset(Format::Gvsp), (1..600).flat_map(padded))
        .has_file(&file(1..600, 70, |_| false))
        .is_quiet();
}

#[test]
fn multi_part_images_are_refused_by_name() {
    receive(
        Layout::preset(Format::Gvsp),
        [gvsp(true, 1, 7, 1, &[1; 24])],
    )
    .warns("multi-part");
}

#[test]
fn frames_of_another_size_are_a_segment_and_no_loss() {
    // They shrink, grow, or keep their middle. They do so among the first packets or later, and the
    // count goes on or begins again.
    for (before, after) in [
        (0..16, 0..10),
        (0..10, 0..16),
        (0..16, 6..10),
        (6..10, 0..16),
    ] {
        for (frames, next, modules) in [
            (20, 21, 1),
            (700, 701, 1),
            (700, 701, 2),
            (20, 1, 1),
            (90, 1, 2),
        ] {
            let run = |frames: std::ops::Range<u64>, parts: std::ops::Range<u64>, run: u8| {
                let one = move |frame: u64, module| {
                    parts.clone().map(move |part| {
                        let mut packet = sls_of(module, frame * 16 + part, 16);
                        packet[48] = run;
                        packet
                    })
                };
                let rows = frames.flat_map(|frame| (0..modules).map(move |module| (frame, module)));
                rows.flat_map(move |(frame, module)| one(frame, module))
            };
            let later = run(next..next + 60, after.clone(), 2);
            let packets: Vec<_> = run(1..frames + 1, before.clone(), 1).chain(later).collect();
            let expected: Vec<_> = packets.iter().flat_map(|one| &one[48..]).copied().collect();
            let outcome = receive(Layout::preset(Format::Sls), packets);
            let report = &outcome.has_gaps(&[]).has_file(&expected).report;
            let sizes = report.segments.iter().map(|one| one.packets_per_frame);
            let due = [&before, &after].map(|parts| Some(parts.end - parts.start));
            assert!(sizes.eq(due), "{report:?}");
            assert_eq!(report.restarts, u64::from(next == 1));
        }
    }
}

#[test]
fn frames_that_lose_their_ends_keep_their_size() {
    let is_lost = |tag: u64| match tag / 10 {
        300 | 301 => tag % 10 > 5,
        frame @ 400..410 => tag % 10 > 3 + frame % 3,
        _ => false,
    };
    receive(
        Layout::preset(Format::Sls),
        (0..6000).filter(|&tag| !is_lost(tag)).map(sls),
    )
    .has_file(&file(0..6000, 16, is_lost))
    .is_quiet();
}

#[test]
fn one_smaller_image_is_written_as_it_came() {
    let len = |block| if block == 600 { 20 } else { 70 };
    let packets = (1..700).flat_map(|block| image(false, block, len(block)));
    let expected = (1..700).flat_map(|block| payload(block, len(block)));
    receive(Layout::preset(Format::Gvsp), packets)
        .has_file(&expected.collect::<Vec<_>>())
        .has_gaps(&[]);
}

#[test]
fn an_acquisition_after_a_silence_is_a_restart_though_the_images_have_changed_size() {
    let images = |blocks: std::ops::Range<u64>, len| {
        blocks.flat_map(move |block| image(false, block, len).into_iter().map(Sent::from))
    };
    let mut packets: Vec<_> = images(1..41, 128).chain(images(41..300, 64)).collect();
    let again = packets.len();
    packets.extend(images(1..30, 64));
    packets[again].wait = 2_000_000_000;
    let outcome = by_copying(Receiver::builder(Layout::preset(Format::Gvsp)), &packets).unwrap();
    let parts = [(1..41, 128), (41..300, 64), (1..30, 64)];
    outcome.has_file(&parts.map(|(tags, len)| file(tags, len, |_| false)).concat());
    assert_eq!(outcome.has_gaps(&[]).report.restarts, 1);
}

#[test]
fn another_step_between_frames_is_a_segment_and_no_loss() {
    // It changes among the first packets or later, and then one frame is lost.
    for (before, after) in [(1, 2), (2, 1), (1, 32), (16, 1), (2, 3), (4, 2)] {
        for (frames, modules) in [(12, 1), (600, 1), (600, 2)] {
            let first = (0..frames).map(|nth| 1 + nth * before);
            let later = (0..60).map(|nth| 2 + (frames - 1) * before + nth * after);
            let numbers: Vec<u64> = first.chain(later).collect();
            let lost = numbers[frames as usize + 40];
            let rows = numbers
                .iter()
                .flat_map(|&frame| (0..modules).map(move |module| (frame, module)));
            let all =
                rows.flat_map(|(frame, module)| (0..4).map(move |part| (4 * frame + part, module)));
            let sent = all.clone().filter(|(tag, _)| tag / 4 != lost);
            let outcome = receive(
                Layout::preset(Format::Sls),
                sent.map(|(tag, module)| sls_of(module, tag, 4)),
            );
            let tags = all.map(|(tag, module)| tag | u64::from(module) << 32);
            let report = &outcome
                .has_file(&file(tags, 16, |tag| u64::from(tag as u32) / 4 == lost))
                .report;
            let causes = report.segments.iter().map(|one| one.cause);
            assert!(causes.skip(1).eq([crate::SegmentCause::Rate]), "{report:?}");
            assert_eq!(report.lost, 4 * u64::from(modules));
        }
    }
}

#[test]
fn a_few_frames_that_are_lost_in_turn_are_no_step() {
    let is_lost = |tag: u64| matches!(tag / 10, 301 | 303 | 305 | 307 | 596 | 598);
    receive(
        Layout::preset(Format::Sls),
        (0..6000).filter(|&tag| !is_lost(tag)).map(sls),
    )
    .has_file(&file(0..6000, 16, is_lost))
    .is_quiet();
}

/// The bytes of each frame, by its number. They alternate, begin to, keep varying, or grow once.
pub(super) const VARYING_LENS: [fn(u64) -> usize; 6] = [
    |frame| [300, 130][frame as usize % 2],
    |frame| [300, 294][frame as usize % 2],
    |frame| [300, 130][usize::from(frame > 600 && frame % 2 == 0)],
    |frame| [300, 420][usize::from(frame > 600 && frame % 2 == 0)],
    |frame| 130 + 2 * (payload(frame, 1)[0] as usize % 60),
    |frame| if frame == 700 { 400 } else { 300 },
];

#[test]
fn each_image_is_filled_to_the_size_that_its_leader_states() {
    for (kind, len) in VARYING_LENS.into_iter().enumerate() {
        for is_padded in [false, true] {
            let (mut packets, mut expected, mut lost) = (Vec::new(), Vec::new(), 0);
            for block in 1..800 {
                let (mut own, mut bytes) =
                    (image(false, block, len(block)), payload(block, len(block)));
                let last = own.len() - 2;
                if is_padded {
                    own[last].resize(8 + 16, 0xee);
                }
                // One in the middle, the last, the end and the trailer, all the data, the trailer.
                let gone = match block % 41 {
                    3 => 2..3,
                    10 => last..last + 1,
                    17 => last - 2..last + 2,
                    24 => 1..last + 1,
                    31 => last + 1..last + 2,
                    _ => 1..1,
                };
                for id in gone.clone().filter(|&id| id <= last) {
                    bytes[16 * (id - 1)..len(block).min(16 * id)].fill(0);
                    lost += 1;
                }
                own.drain(gone);
                packets.extend(own);
                expected.extend(bytes);
            }
            println!("{kind} {is_padded}");
            let outcome = receive(Layout::preset(Format::Gvsp), packets);
            let report = &outcome.has_file(&expected).is_quiet().report;
            assert_eq!((report.lost, report.unplaced), (lost, 0));
        }
    }
}

#[test]
fn the_size_of_an_image_that_is_lost_with_its_leader_is_uncertain_where_sizes_vary() {
    let sent = (1..400).filter(|&block| block != 301);
    let packets = sent.flat_map(|block| image(false, block, VARYING_LENS[0](block)));
    receive(Layout::preset(Format::Gvsp), packets).warns("fill are uncertain");
}

/// Frames of 40 packets from frame 0, with bytes of this run's own.
fn acquisition(run: u64, tags: impl Iterator<Item = u64>, wait: u64) -> Vec<Sent> {
    let one = |tag| [&sls_of(0, tag, 40)[..48], &payload(tag + (run << 32), 16)].concat();
    let mut packets = Vec::from_iter(tags.map(one).map(Sent::from));
    packets[0].wait = wait;
    packets
}

#[test]
fn an_acquisition_fills_no_gap_in_the_one_before() {
    let heads = [1, 2, 80].map(|frames| (40 * frames, 0..3));
    let tails = [(240, 175..200), (240, 150..160)];
    for (len, lost) in heads.into_iter().chain(tails) {
        for wait in [0, 3 * SECOND] {
            // The last frame may be short as well.
            let is_lost = |tag: u64| lost.contains(&tag) || (len == 240 && tag >= 220);
            let packets = [
                acquisition(0, 0..400, 0),
                acquisition(1, (0..len).filter(|&tag| !is_lost(tag)), wait),
                acquisition(2, 0..400, wait),
            ];
            let tags = [(0, 400), (1, len), (2, 400)]
                .into_iter()
                .flat_map(|(run, len)| (0..len).map(move |tag| tag + (run << 32)));
            let expected = file(tags, 16, |tag| tag >> 32 == 1 && is_lost(tag & 0xffff));
            let layout = Layout::preset(Format::Sls);
            for (outcome, aside) in both_ways(&layout, 2048, &packets.concat()) {
                let report = &outcome.has_file(&expected).report;
                assert_eq!((report.restarts, aside.len()), (2, 0));
            }
        }
    }
}

#[test]
fn a_few_images_are_not_cut_to_the_size_of_the_next_acquisition_s() {
    for few in [1, 2, 4, 6] {
        let images = (1..=few).map(|block| (block, 530));
        let images = images.chain((1..40).map(|block| (block, 250)));
        let images = Vec::from_iter(images.map(|(block, len)| image(false, block, len)));
        let mut packets = Vec::from_iter(images.concat().into_iter().map(Sent::from));
        packets[few as usize * images[0].len()].wait = 3 * SECOND;
        let data = images.iter().flat_map(|all| &all[1..all.len() - 1]);
        let expected = Vec::from_iter(data.flat_map(|packet| packet[8..].to_vec()));
        let [(outcome, aside), _] = both_ways(&Layout::preset(Format::Gvsp), 2048, &packets);
        let lost = outcome.has_file(&expected).report.lost;
        assert_eq!((lost, aside.len()), (0, 0));
    }
}

#[test]
fn frames_that_keep_losing_their_ends_are_no_smaller_size() {
    // Three in a row end alike, by chance.
    let ends = [30, 28, 29, 29, 29, 31, 28, 28, 28, 28, 30];
    let is_lost =
        |tag: u64| (4..15).contains(&(tag / 40)) && tag % 40 >= ends[tag as usize / 40 - 4];
    let packets = acquisition(0, (0..800).filter(|&tag| !is_lost(tag)), 0);
    let outcome = receive(Layout::preset(Format::Sls), packets);
    assert_eq!(
        outcome.has_file(&file(0..800, 16, is_lost)).report.lost,
        122
    );
}

#[test]
fn a_padded_image_that_loses_its_leader_at_a_change_of_size_is_uncertain() {
    for ((before, after), is_lost) in [(70, 150), (150, 70)]
        .into_iter()
        .flat_map(|lens| [(lens, false), (lens, true)])
    {
        let one = |block| {
            let mut own = image(false, block, if block < 500 { before } else { after });
            let last = own.len() - 2;
            own[last].resize(8 + 16, 0xee);
            own.split_off(usize::from(is_lost && block == 500))
        };
        let outcome = receive(Layout::preset(Format::Gvsp), (1..520).flat_map(one));
        match is_lost {
            true => outcome.warns("pixels from its padding"),
            false => outcome.has_gaps(&[]).is_quiet(),
        };
    }
}
