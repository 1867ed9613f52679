//! Layouts that are spelled out, and the RTP family.

use std::sync::mpsc;

use super::*;

fn counted(key: u64) -> Vec<u8> {
    [&(key as u16).to_be_bytes()[..], &payload(key, 16)].concat()
}

#[test]
fn a_step_that_does_not_divide_the_counter_survives_its_wraps() {
    let is_lost = |tag| (1364..1368).contains(&tag) || tag == 4000;
    let packet = |tag: u64| {
        [
            &((96 + 48 * tag) as u16).to_be_bytes()[..],
            &payload(tag, 16),
        ]
        .concat()
    };
    let packets = (0..5000).filter(|&tag| !is_lost(tag)).map(packet).collect();
    let outcome = receive(spelled(2, "0:u16be").step(48), jumbled(packets, 5, 1));
    outcome
        .has_file(&file(0..5000, 16, is_lost))
        .has_gaps(&[(1366, 4), (4002, 1)])
        .is_quiet();
}

#[test]
fn inexact_steps_do_not_add_up() {
    // The true step is 1000.4, which is 400 steps out by the end.
    let packet = |tag: u64| [&(tag * 10_004 / 10).to_le_bytes()[..], &payload(tag, 16)].concat();
    let is_lost = |tag| (700_000..700_050).contains(&tag);
    let packets = (690_000..710_000).filter(|&tag| !is_lost(tag)).map(packet);
    let outcome = receive(spelled(8, "0:u64le").step(1000), packets);
    outcome.has_file(&file(690_000..710_000, 16, is_lost));
    assert_eq!(outcome.report.lost, 50);
}

#[test]
fn two_levels_with_a_step_and_a_trailer() {
    let packet = |tag: u64| {
        let (frame, column) = ((tag / 30 % 256) as u8, (tag % 30 * 16) as u16);
        [
            &[frame][..],
            &column.to_le_bytes(),
            &payload(tag, 16),
            b"crc",
        ]
        .concat()
    };
    let is_lost = |tag| (7675..7685).contains(&tag);
    let layout = spelled(3, "1:u16le").step(16).outer(field("0:u8"), 30);
    let packets = (7000..9000).filter(|&tag| !is_lost(tag)).map(packet);
    receive(layout.trailer_len(3), packets)
        .has_file(&file(7000..9000, 16, is_lost))
        .has_gaps(&[(7675, 10)])
        .is_quiet();
}

#[test]
fn an_outer_span_that_is_too_short_is_named() {
    let packet = |tag: u64| [&[(tag / 40) as u8, (tag % 40) as u8][..], &payload(tag, 16)].concat();
    let layout = spelled(2, "1:u8").outer(field("0:u8"), 32);
    receive(layout, (0..400).map(packet)).warns("Layout::outer(");
}

#[test]
fn only_matching_packets_are_taken() {
    let packet = |tag: u64| [&[0x10 << (tag % 2)][..], &counted(tag / 2)].concat();
    for value in [1, 0x10] {
        let layout = spelled(3, "1:u16be").matching(field("0:u8&0xf0"), value);
        let outcome = receive(layout, (0..600).map(packet));
        outcome.has_file(&file(0..300, 16, |_| false)).is_quiet();
        assert_eq!(outcome.report.outcomes.foreign, 300);
    }
    let layout = spelled(3, "1:u16be").matching(field("0:u8"), 7);
    receive(layout, (0..10).map(packet)).warns("Layout::matching(");
}

#[test]
fn headers_can_be_kept() {
    let packets = (0..3000).filter(|&key| key != 7).map(counted);
    let outcome = receive(
        spelled(2, "0:u16be").payload_len(16).keep_headers(true),
        packets,
    );
    let one = |key| if key == 7 { vec![0; 18] } else { counted(key) };
    outcome.has_file(&(0..3000).flat_map(one).collect::<Vec<_>>());
    assert!(outcome.hits > 2900);
}

#[test]
fn a_function_can_give_the_key() {
    let layout = Layout::with_key_fn(3, 16, |header| {
        (header[1] == 1).then(|| u16::from_be_bytes([header[2], header[0]]).into())
    });
    let packet =
        |key: u64, kind| [&[key as u8, kind, (key >> 8) as u8][..], &payload(key, 16)].concat();
    let packets = (65_000..66_000)
        .filter(|&key| key != 65_536)
        .map(|key| packet(key, 1));
    let outcome = receive(layout, packets.chain([packet(5, 0)]));
    outcome
        .has_file(&file(65_000..66_000, 16, |key| key == 65_536))
        .has_gaps(&[(65_536, 1)]);
    assert_eq!(outcome.report.outcomes.control, 1);
    assert!(outcome.hits > 800);
}

#[test]
fn half_lost_across_several_wraps_is_counted_exactly() {
    for (key, len) in [("0:u16be", 300_000), ("1:u8", 3000)] {
        let is_lost = |tag| tag > 0 && tag < len - 1 && payload(tag, 1)[0] & 1 == 0;
        let packets = (0..len).filter(|&tag| !is_lost(tag)).map(counted);
        let outcome = receive(spelled(2, key), packets);
        outcome.has_file(&file(0..len, 16, is_lost));
        assert_eq!(
            outcome.report.lost,
            (0..len).filter(|&tag| is_lost(tag)).count() as u64
        );
    }
}

#[test]
fn a_stepped_key_survives_a_stray_an_outage_and_a_restart() {
    let packet = |key: u64| [&(100 * key).to_be_bytes()[..], &payload(key, 16)].concat();
    let far = 1 << 40;
    let keys = (5000..5100)
        .chain([1 << 50])
        .chain(5100..5200)
        .chain(far..far + 100)
        .chain(3..400);
    let outcome = receive(spelled(8, "0:u64be").step(100), keys.clone().map(packet));
    outcome
        .has_file(&file(keys.filter(|&key| key != 1 << 50), 16, |_| false))
        .has_gaps(&[(5200, far - 5200)])
        .warns("max_fill(");
    assert_eq!(
        (outcome.report.restarts, outcome.report.outcomes.stray),
        (1, 1)
    );
}

#[test]
fn cut_packets_keep_their_keys_and_are_named() {
    let cut = |key| Sent {
        missing: 10,
        ..counted(key)[..8].to_vec().into()
    };
    let packets = (0..100).filter(|&key| key != 50).map(cut);
    let outcome = receive(spelled(2, "0:u16be"), packets);
    outcome.has_gaps(&[(50, 1)]);
    assert_eq!(
        (outcome.report.truncated, outcome.report.payload_bytes),
        (99, 594)
    );
    assert_eq!(outcome.file[16..32], [payload(1, 6), vec![0; 10]].concat());
}

#[test]
fn a_duplicate_that_differs_is_named() {
    let other = [&counted(90)[..2], &[9; 16]].concat();
    let packets = || (0..100).map(counted);
    receive(spelled(2, "0:u16be"), packets().chain([counted(90)])).is_quiet();
    receive(spelled(2, "0:u16be"), packets().chain([other])).warns("source(");
}

#[test]
fn a_short_payload_that_ends_a_frame_is_not_padded() {
    let len = |tag| if tag % 5 == 4 { 7 } else { 16 };
    let packet = |tag| rtp(tag, 8, tag % 5 == 4, &payload(tag, len(tag)));
    let expected = (0..200).flat_map(|tag| file([tag], len(tag), |tag| tag == 101));
    receive(
        Layout::rtp(),
        (0..200).filter(|&tag| tag != 101).map(packet),
    )
    .has_file(&expected.collect::<Vec<_>>())
    .is_quiet();
}

#[test]
fn what_rist_resends_fills_its_hole() {
    let packet = |tag, ssrc| rtp(tag, ssrc, false, &payload(tag, 16));
    let first = (0..200).filter(|&tag| tag != 150).map(|tag| packet(tag, 8));
    receive(Layout::rtp(), first.chain([packet(150, 9)]))
        .has_file(&file(0..200, 16, |_| false))
        .is_quiet();
}

fn video(key: u64, high_half: u64, lines: usize) -> Vec<u8> {
    let mut rest = (high_half as u16).to_be_bytes().to_vec();
    for line in 1..=lines {
        rest.extend([0, 8, 0, 1, u8::from(line < lines) << 7, 0]);
    }
    rest.extend(payload(key, 24));
    rtp(key, 0, false, &rest)
}

#[test]
fn st2110_counts_past_16_bits_and_strips_every_line_header() {
    let keys = (0x2_ff00..0x3_0100).chain(0x5_0100..0x5_0200);
    let packets = keys
        .clone()
        .map(|key| video(key, key >> 16, 1 + key as usize % 7 / 3));
    let outcome = receive_with(
        Layout::preset(Format::St2110_20),
        |all| all.fill(Fill::Skip),
        packets,
    );
    outcome
        .has_file(&file(keys, 24, |_| false))
        .has_gaps(&[(0x3_0100, 0x2_0000)]);
}

#[test]
fn st2110_needs_no_high_half() {
    let packets = (65_000..140_000)
        .filter(|&key| key != 65_536)
        .map(|key| video(key, 0, 1));
    let outcome = receive(
        Layout::preset(Format::St2110_20),
        jumbled(packets.collect(), 7, 2),
    );
    outcome.has_gaps(&[(65_536, 1)]).warns("picture's size");
    assert_eq!(outcome.report.restarts, 0);
}

#[test]
fn slots_and_gaps_have_the_times_of_their_packets() {
    let (hook, gaps) = mpsc::channel();
    let builder = Receiver::builder(spelled(2, "0:u16be"))
        .timestamps(true)
        .on_gap(move |gap| hook.send(gap).unwrap());
    let packets = [0, 2, 1, 5].map(|key| counted(key).into());
    assert_eq!(
        by_copying(builder, &packets).unwrap().times,
        [1000, 3000, 2000, 0, 0, 4000]
    );
    let gaps: Vec<_> = gaps
        .iter()
        .map(|gap| (gap.key, gap.len, gap.start_time, gap.end_time))
        .collect();
    assert_eq!(gaps, [(3, 2, 2000, 4000)]);
}

#[test]
fn a_tap_sees_whole_frames_and_its_refusals_are_overruns() {
    let (hook, frames) = mpsc::channel();
    let builder = Receiver::builder(Layout::unkeyed()).tap(move |tapped| {
        hook.send(tapped.frame.to_vec()).unwrap();
        tapped.time != 2000
    });
    let packets = [0, 1, 2].map(|tag| payload(tag, 16).into());
    let outcome = by_copying(builder, &packets).unwrap();
    outcome
        .has_file(&file([0, 2], 16, |_| false))
        .has_gaps(&[(1, 1)]);
    assert_eq!(outcome.report.outcomes.overrun, 1);
    for (tag, frame) in (0..).zip(frames) {
        let udp = crate::wire::parse_ethernet(&frame).unwrap();
        assert!(udp.checksums_are_valid() && udp.payload == payload(tag, 16));
    }
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    let plain = || spelled(8, "0:u16be");
    for (layout, cause) in [
        (plain().step(0), "Layout::step("),
        (plain().payload_len(4).count(field("12:u8")), "ends past"),
        (plain().step(20_000), "Layout::step("),
        (plain().trailer_len(usize::MAX), "trailer_len("),
        (plain().packets_per_frame(4), "Layout::outer("),
        (plain().outer(field("2:u8"), 0), "from 1"),
        (
            plain().count(field("2:u8")).source(field("3:u8")),
            "Layout::matching(",
        ),
        (plain().matching(field("2:u8"), 256), "up to 255"),
        (
            plain().sources([1, 2].into_iter().collect()),
            "needs source(",
        ),
        (
            plain()
                .source(field("2:u8"))
                .sources("300".parse().unwrap()),
            "cannot hold",
        ),
        (
            plain()
                .source(field("2:u8"))
                .sources("192.0.2.7".parse().unwrap()),
            "does not fit",
        ),
        (
            plain()
                .source(field("2:u16be"))
                .sources("0-4096".parse().unwrap()),
            "max_sources(",
        ),
        (plain().bus_width(64), "Format::Chdr"),
        (
            Layout::rtp().outer(field("4:u32be"), 10),
            "needs Layout::key(",
        ),
        (Layout::with_key_fn(8, 65, |_| None), "from 1 to 64"),
    ] {
        let message = refusal(layout, []);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_burst_that_fills_an_old_gap_is_late_and_no_restart() {
    for (len, after) in [(20, 0), (400, 0), (400, 100)] {
        let first = (0..100).chain(100 + len..7000);
        let keys = first.chain(100..100 + len).chain(7000..7000 + after);
        let options = |builder: ReceiverBuilder| {
            builder
                .memory(256 << 20)
                .block_packets([64, 8192][after as usize / 100])
        };
        let report = receive_with(spelled(2, "0:u16be"), options, keys.map(counted)).report;
        assert_eq!(
            (report.restarts, report.lost, report.outcomes.late),
            (0, len, len)
        );
    }
}
