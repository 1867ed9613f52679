//! VDIF, VTP and CODIF.

use super::*;

const FIRST_SECOND: u64 = 14_000_000;

fn vdif_header(time: u64, rate: u64, thread: u64, is_invalid: bool) -> Vec<u8> {
    let seconds = (FIRST_SECOND + time / rate) as u32 | u32::from(is_invalid) << 31;
    let words = [
        seconds,
        (time % rate) as u32 | 28 << 24,
        6,
        (thread as u32) << 16 | 0x4142,
    ];
    let start = words.into_iter().flat_map(u32::to_le_bytes);
    start.chain([0; 16]).collect()
}

pub(super) fn vdif(time: u64, rate: u64, thread: u64) -> Vec<u8> {
    [
        vdif_header(time, rate, thread, false),
        payload(time << 10 | thread, 16),
    ]
    .concat()
}

fn kept(time: u64, rate: u64, thread: u64, is_lost: bool) -> Vec<u8> {
    match is_lost {
        true => [vdif_header(time, rate, thread, true), vec![0; 16]].concat(),
        false => vdif(time, rate, thread),
    }
}

fn frames(times: std::ops::Range<u64>, threads: &[u64]) -> Vec<(u64, u64)> {
    times
        .flat_map(|time| threads.iter().map(move |&thread| (time, thread)))
        .collect()
}

#[test]
fn lost_frames_get_headers_that_say_so() {
    // The rate shows within the first window, after it, and only once a second's end is made up.
    for (rate, lost) in [
        (30, 58..63),
        (3000, 4000..4700),
        (3200, 3190..3203),
        (3200, 3100..9000),
    ] {
        let is_lost = |time, thread| lost.contains(&time) || (thread == 9 && time < 12);
        let sent = frames(10..10_000, &[9, 2]).into_iter();
        let sent = sent.filter(|&(time, thread)| !is_lost(time, thread));
        let packets = jumbled(
            sent.map(|(time, thread)| vdif(time, rate, thread))
                .collect(),
            6,
            4,
        );
        let mut layout = Layout::preset(Format::Vdif).keep_headers(true);
        if lost.end == 9000 {
            layout = layout.frame_rate(rate);
        }
        let expected = frames(10..10_000, &[2, 9]).into_iter();
        let expected =
            expected.flat_map(|(time, thread)| kept(time, rate, thread, is_lost(time, thread)));
        let outcome = receive(layout, packets);
        outcome.has_file(&expected.collect::<Vec<_>>());
        assert_eq!(outcome.warns("may have joined").report.warnings.len(), 1);
        assert_eq!(outcome.report.lost, 2 * (lost.end - lost.start) + 2);
    }
}

#[test]
fn keys_count_frames_from_second_0_where_the_rate_is_known() {
    let packets = (0..100)
        .filter(|&time| time != 45)
        .map(|time| vdif(time, 30, 0));
    receive(Layout::preset(Format::Vdif), packets).has_gaps(&[(FIRST_SECOND * 30 + 45, 1)]);
}

#[test]
fn one_thread_lands_in_place() {
    let outcome = receive(
        Layout::preset(Format::Vdif).keep_headers(true),
        (0..6000)
            .filter(|&time| time != 5000)
            .map(|time| vdif(time, 2500, 3)),
    );
    let expected: Vec<_> = (0..6000)
        .flat_map(|time| kept(time, 2500, 3, time == 5000))
        .collect();
    assert!(outcome.has_file(&expected).hits > 3000);
}

#[test]
fn loss_at_the_first_second_s_end_is_counted_live() {
    // It may go on into the next second, whose start may be among the first packets.
    for (first, lost) in [(0, 2900..3000), (0, 2560..3010), (1500, 2900..3000)] {
        let sent = (first..10_000).filter(|time| !lost.contains(time));
        let expected = (first..10_000).flat_map(|time| kept(time, 3000, 0, lost.contains(&time)));
        let layout = Layout::preset(Format::Vdif).keep_headers(true);
        let outcome = receive(layout, sent.map(|time| vdif(time, 3000, 0)));
        outcome.has_file(&expected.collect::<Vec<_>>()).is_quiet();
        assert_eq!(outcome.report.lost, lost.end - lost.start);
    }
}

#[test]
fn a_rate_that_was_learned_too_low_is_named() {
    let packets = (0..7000).filter(|time| !(2560..3000).contains(time));
    receive(
        Layout::preset(Format::Vdif),
        packets.map(|time| vdif(time, 3000, 0)),
    )
    .warns("frame_rate(");
}

#[test]
fn another_rate_is_a_segment_and_no_loss() {
    for (before, after, seconds) in [
        (100, 50, 30),
        (100, 50, 4),
        (50, 100, 50),
        (50, 100, 4),
        (50, 100, 1),
        (100, 400, 1),
        (3200, 800, 3),
    ] {
        for threads in [&[0][..], &[0, 1, 2]] {
            let at = |rate: u64, times| {
                frames(times, threads)
                    .into_iter()
                    .map(move |(time, thread)| vdif(time, rate, thread))
            };
            let later = at(after, seconds * after..(seconds + 5) * after);
            let packets: Vec<_> = at(before, 0..seconds * before).chain(later).collect();
            let outcome = receive(
                Layout::preset(Format::Vdif).keep_headers(true),
                packets.clone(),
            );
            let report = &outcome.has_file(&packets.concat()).has_gaps(&[]).report;
            let causes = report.segments.iter().map(|segment| segment.cause);
            assert!(causes.skip(1).eq([crate::SegmentCause::Rate]), "{report:?}");
        }
    }
}

#[test]
fn a_rate_that_rises_after_a_long_first_second_is_no_loss() {
    let later = (6400..20_000).map(|time| vdif(time, 6400, 0));
    let packets = (0..3200).map(|time| vdif(time, 3200, 0)).chain(later);
    receive(Layout::preset(Format::Vdif), packets)
        .has_gaps(&[])
        .warns("first second");
}

#[test]
fn a_short_first_second_that_may_be_whole_is_uncertain_loss() {
    let packets = (0..60).chain(100..500).map(|time| vdif(time, 100, 0));
    let outcome = receive(Layout::preset(Format::Vdif), packets);
    assert_eq!(outcome.warns("may be miscounted").report.lost, 40);
}

#[test]
fn a_second_that_lost_half_its_frames_is_no_other_rate() {
    let sent = (0..5000).filter(|time| !(3050..3100).contains(time));
    let outcome = receive(
        Layout::preset(Format::Vdif),
        sent.map(|time| vdif(time, 100, 0)),
    );
    assert_eq!(
        (
            outcome.is_quiet().report.lost,
            outcome.report.segments.len()
        ),
        (50, 1)
    );
}

#[test]
fn the_sample_rate_of_an_extended_header_gives_the_frame_rate() {
    // 256 kHz of real one-bit samples, 128 to a frame.
    let packet = |time| {
        let mut packet = vdif(time, 4000, 0);
        packet[16..20].copy_from_slice(&(3 << 24 | 256_u32).to_le_bytes());
        packet
    };
    let outcome = receive(
        Layout::preset(Format::Vdif),
        (0..2100).chain(8100..8200).map(packet),
    );
    outcome.has_gaps(&[(FIRST_SECOND * 4000 + 2100, 6000)]);
}

#[test]
fn a_listed_thread_that_never_comes_is_all_invalid() {
    let layout = Layout::preset(Format::Vdif)
        .keep_headers(true)
        .sources("1,5".parse().unwrap());
    let expected = frames(0..70, &[1, 5]).into_iter();
    let expected = expected.flat_map(|(time, thread)| kept(time, 30, thread, thread == 1));
    receive(layout, (0..70).map(|time| vdif(time, 30, 5))).has_file(&expected.collect::<Vec<_>>());
}

#[test]
fn a_legacy_header_is_shorter() {
    let packet = |time| {
        let mut packet = [&vdif_header(time, 30, 0, false)[..16], &payload(time, 32)].concat();
        packet[3] |= 0x40;
        packet
    };
    receive(Layout::preset(Format::Vdif), (0..70).map(packet))
        .has_file(&file(0..70, 32, |_| false));
}

#[test]
fn vtp_is_stripped_and_its_gaps_continue_the_threads_turns() {
    let all = frames(0..100, &[4, 1, 7]);
    let is_lost = |index: usize| index == 1 || (85..97).contains(&index);
    let sent = all.iter().enumerate().filter(|&(index, _)| !is_lost(index));
    let packets: Vec<_> = sent
        .map(|(index, &(time, thread))| {
            [
                (500 + index as u64).to_le_bytes().to_vec(),
                vdif(time, 20, thread),
            ]
            .concat()
        })
        .collect();
    let expected = all.iter().enumerate();
    let expected =
        expected.flat_map(|(index, &(time, thread))| kept(time, 20, thread, is_lost(index)));
    receive(
        Layout::preset(Format::Vtp).keep_headers(true),
        packets.clone(),
    )
    .has_file(&expected.collect::<Vec<_>>())
    .has_gaps(&[(501, 1), (585, 12)]);

    let by_time = receive(Layout::preset(Format::Vdif), packets);
    assert_eq!((by_time.report.lost, by_time.report.sources.len()), (13, 3));
    assert_eq!(
        by_time.file[16..48],
        [payload(4, 16), payload(7, 16)].concat()
    );
}

fn codif(time: u64, thread: u16, is_lost: bool) -> Vec<u8> {
    let mut header = [0; 64];
    header[..4].copy_from_slice(&(time as u32 % 50).to_le_bytes());
    header[4..8].copy_from_slice(&(2700 + time as u32 / 50 * 27).to_le_bytes());
    header[10] = 2 * u8::from(is_lost);
    header[14] = 27;
    header[16..18].copy_from_slice(&thread.to_le_bytes());
    header[28] = 2;
    header[40..44].copy_from_slice(&0xfeed_cafe_u32.to_le_bytes());
    [
        header.to_vec(),
        file([time << 4 | u64::from(thread)], 16, |_| is_lost),
    ]
    .concat()
}

#[test]
fn codif_counts_frames_by_period() {
    let is_lost = |time, thread| thread == 1 && (98..103).contains(&time);
    let all = frames(20..220, &[0, 1]);
    let sent = all.iter().filter(|&&(time, thread)| !is_lost(time, thread));
    let packets = sent.map(|&(time, thread)| codif(time, thread as u16, false));
    let expected = all
        .iter()
        .flat_map(|&(time, thread)| codif(time, thread as u16, is_lost(time, thread)));
    let outcome = receive(
        Layout::preset(Format::Codif).keep_headers(true),
        packets.chain([vec![1; 80]]),
    );
    outcome
        .has_file(&expected.collect::<Vec<_>>())
        .has_gaps(&[(100 * 50 + 98, 5)]);
    assert_eq!(outcome.report.outcomes.foreign, 1);
}

#[test]
fn one_high_frame_number_does_not_change_the_rate() {
    for at in [150, 2550] {
        let mut packets: Vec<_> = (0..3000).map(|time| vdif(time, 100, 0)).collect();
        let mut stray = packets[at].clone();
        stray[4..6].copy_from_slice(&[140, at as u8 / 200]);
        packets.insert(at, stray);
        receive(Layout::preset(Format::Vdif), packets)
            .has_gaps(&[])
            .warns("frame_rate(");
    }
}

#[test]
fn a_capture_is_read_on_until_its_rate_is_plain() {
    let packets = (0..12_000).filter(|time| !(2900..3000).contains(time));
    let options = |mut builder: ReceiverBuilder| {
        builder.settings.can_wait = true;
        builder
    };
    receive_with(
        Layout::preset(Format::Vdif),
        options,
        packets.map(|time| vdif(time, 3000, 0)),
    )
    .has_gaps(&[(FIRST_SECOND * 3000 + 2900, 100)])
    .is_quiet();
}

#[test]
fn a_counter_in_front_is_decided_for_the_whole_stream() {
    // In second 7 the seconds read as the datagram's length. The stream may start there.
    for first in [5, 7] {
        let one = |time: u64| {
            let mut frame = vdif(time, 1000, 0);
            frame[..4].copy_from_slice(&(first + time as u32 / 1000).to_le_bytes());
            [&time.to_le_bytes()[..], &frame].concat()
        };
        receive(Layout::preset(Format::Vdif), (0..4000).map(one))
            .has_file(&file((0..4000).map(|time| time << 10), 16, |_| false))
            .is_quiet();
    }
}

#[test]
fn threads_may_count_from_different_epochs() {
    // From the start of 2014 to that of 2017: a leap day and two leap seconds.
    let in_epoch = |mut frame: Vec<u8>, thread| {
        if thread == 0 {
            let seconds = u32::from_le_bytes(*frame.first_chunk().unwrap()) + 1096 * 86_400 + 2;
            frame[..4].copy_from_slice(&seconds.to_le_bytes());
        } else {
            frame[7] = 34;
        }
        frame
    };
    let all = frames(0..200, &[0, 1]);
    let one = |&(time, thread): &(u64, u64)| in_epoch(kept(time, 30, thread, time == 99), thread);
    let packets = all.iter().filter(|frame| frame.0 != 99).map(one);
    receive(Layout::preset(Format::Vdif).keep_headers(true), packets)
        .has_file(&all.iter().flat_map(one).collect::<Vec<_>>());
}

#[test]
fn an_invalid_frame_is_lost_unless_its_mark_is_kept() {
    let is_invalid = |time| time % 700 == 300;
    let of_vdif = |time| {
        [
            vdif_header(time, 50, 0, is_invalid(time)),
            payload(time << 4, 16),
        ]
        .concat()
    };
    let of_codif = |time| {
        [
            &codif(time, 0, is_invalid(time))[..64],
            &payload(time << 4, 16),
        ]
        .concat()
    };
    let streams: [(_, Vec<_>); 2] = [
        (Format::Vdif, (0..3000).map(of_vdif).collect()),
        (Format::Codif, (0..3000).map(of_codif).collect()),
    ];
    for (format, packets) in streams {
        receive(Layout::preset(format), packets.clone())
            .has_file(&file((0..3000).map(|time| time << 4), 16, |tag| {
                is_invalid(tag >> 4)
            }))
            .warns("marks as invalid");
        receive(Layout::preset(format).keep_headers(true), packets.clone())
            .has_file(&packets.concat())
            .is_quiet();
    }
}

#[test]
fn codif_states_its_rate() {
    // Two channels of complex four-bit samples: eight to a frame.
    let one = |time| {
        let mut frame = codif(time, 0, false);
        (frame[9], frame[10], frame[24]) = (4, 4, 2);
        frame[32..40].copy_from_slice(&400_u64.to_le_bytes());
        frame
    };
    receive(
        Layout::preset(Format::Codif),
        (0..43).chain(50..70).map(one),
    )
    .has_gaps(&[(100 * 50 + 43, 7)])
    .is_quiet();
    let mut turned = one(0);
    turned.chunks_mut(8).for_each(<[u8]>::reverse);
    receive(Layout::preset(Format::Codif), [turned]).warns("big-endian");
}

#[test]
fn a_silence_shows_that_the_first_second_has_lost_its_end() {
    for rate in [100, 6400] {
        let sent = (0..4 * rate).filter(|time| !(rate / 2..rate).contains(time));
        let packets = sent.map(|time| Sent {
            wait: if time == rate { 1000 * rate / 2 } else { 0 },
            ..vdif(time, rate, 0).into()
        });
        let builder = Receiver::builder(Layout::preset(Format::Vdif));
        let outcome = by_copying(builder, &packets.collect::<Vec<_>>()).unwrap();
        assert_eq!(outcome.is_quiet().report.lost, rate / 2);
    }
}

#[test]
fn invalid_frames_without_a_time_do_not_move_the_count() {
    let is_blank = |time| (120..150).contains(&time);
    let one = |time| {
        let mut frame = kept(time, 100, 0, is_blank(time));
        if is_blank(time) {
            frame[..8].copy_from_slice(&u64::from(1_u32 << 31).to_le_bytes());
        }
        frame
    };
    let expected = (0..300).flat_map(|time| kept(time, 100, 0, is_blank(time)));
    let layout = Layout::preset(Format::Vdif).keep_headers(true);
    let outcome = receive(layout, (0..300).map(one));
    assert_eq!(
        outcome.has_file(&expected.collect::<Vec<_>>()).report.lost,
        30
    );
}

#[test]
fn a_rate_that_rises_in_the_last_second_of_the_survey_begins_a_segment() {
    let slow = (0..1500).map(|time| vdif(time, 500, 0));
    let outcome = receive(
        Layout::preset(Format::Vdif),
        slow.chain((3000..6000).map(|time| vdif(time, 1000, 0))),
    );
    let tags = (0..1500).chain(3000..6000).map(|time| time << 10);
    outcome.has_file(&file(tags, 16, |_| false)).has_gaps(&[]);
}
