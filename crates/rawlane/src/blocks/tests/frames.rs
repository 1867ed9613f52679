//! Detectors and cameras, whose frames come out whole.

use super::*;

fn sls_of(module: u16, tag: u64, parts: u64) -> Vec<u8> {
    let mut header = [0; 48];
    header[..8].copy_from_slice(&(tag / parts).to_le_bytes());
    header[12..16].copy_from_slice(&((tag % parts) as u32).to_le_bytes());
    header[32..34].copy_from_slice(&module.to_le_bytes());
    [&header[..], &payload(tag | u64::from(module) << 32, 16)].concat()
}

fn sls(tag: u64) -> Vec<u8> {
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
            .warns("--packets-per-frame")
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
fn image(is_extended: bool, block: u64, len: usize) -> Vec<Vec<u8>> {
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
