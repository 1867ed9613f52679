//! VITA 49, DIFI and CHDR.

use super::*;

const PICOSECONDS: u64 = 1_000_000_000_000;

fn vita(flags: u8, kinds: u8, count: u64, fields: &[&[u8]]) -> Vec<u8> {
    let rest = fields.concat();
    let words = (1 + rest.len() as u16 / 4).to_be_bytes();
    [&[flags, kinds | count as u8 & 0xf][..], &words, &rest].concat()
}

/// Its steps take turns at being too short and too long, as a real radio's do.
fn difi_of(stream: u32, tag: u64) -> Vec<u8> {
    let time = 990_000_000_000 + tag * 720_000_000 / 1_024_000 * 1_024_000;
    let seconds = (1_740_000_000 + time / PICOSECONDS) as u32;
    let data = payload(tag + (u64::from(stream) << 32), 16);
    let fields: [&[u8]; 5] = [
        &stream.to_be_bytes(),
        &[0; 8],
        &seconds.to_be_bytes(),
        &(time % PICOSECONDS).to_be_bytes(),
        &data,
    ];
    vita(0x18, 0xe0, tag + 3, &fields)
}

fn difi(tag: u64) -> Vec<u8> {
    difi_of(0, tag)
}

#[test]
fn difi_sees_losses_that_its_count_cannot() {
    for (first, len) in [(1, 16), (30, 8), (30, 16), (2500, 32), (2500, 20_000)] {
        let is_lost = |tag| (first..first + len).contains(&tag);
        let packets = (0..3000 + len).filter(|&tag| !is_lost(tag)).map(difi);
        let outcome = receive(Layout::preset(Format::Difi), packets);
        outcome
            .has_file(&file(0..3000 + len, 16, is_lost))
            .has_gaps(&[(first + 3, len)])
            .is_quiet();
        assert!(outcome.hits > 100);
    }
}

#[test]
fn difi_is_put_in_order_with_half_of_it_lost() {
    let is_lost = |tag| (1..4999).contains(&tag) && payload(tag, 1)[0] & 1 == 0;
    let packets = (0..5000).filter(|&tag| !is_lost(tag)).map(difi).collect();
    receive(Layout::preset(Format::Difi), jumbled(packets, 40, 3))
        .has_file(&file(0..5000, 16, is_lost))
        .is_quiet();
}

#[test]
fn context_packets_are_control_and_stream_ids_are_sources() {
    let context = |kind: u8| vita(kind << 4 | 9, 0xe0, 0, &[&[0; 40]]);
    let packets =
        (0..50).flat_map(|tag| [difi_of(7, tag), context(4 + tag as u8 % 2), difi_of(2, tag)]);
    let outcome = receive(Layout::preset(Format::Difi), packets);
    let tags = (0..50).flat_map(|tag| [tag + (2 << 32), tag + (7 << 32)]);
    outcome.has_file(&file(tags, 16, |_| false)).is_quiet();
    assert_eq!(outcome.report.outcomes.control, 50);
}

#[test]
fn timestamps_that_outrun_the_count_are_named() {
    let recount = |(count, tag): (u8, u64)| {
        let mut packet = difi(tag);
        packet[1] = 0xe0 | count & 0xf;
        packet
    };
    let packets = (0..200).zip((0..100).chain(105..205)).map(recount);
    receive(Layout::preset(Format::Difi), packets)
        .has_gaps(&[(100, 5)])
        .warns("timestamps jump");
}

#[test]
fn vita49_without_timestamps_has_its_count_and_loses_its_trailer() {
    let packet = |tag| vita(0x04, 0, tag, &[&payload(tag, 16), b"tail"]);
    let is_lost = |tag| (40..49).contains(&tag);
    receive(
        Layout::preset(Format::Vita49),
        (0..100).filter(|&tag| !is_lost(tag)).map(packet),
    )
    .has_file(&file(0..100, 16, is_lost))
    .has_gaps(&[(40, 9)]);
}

#[test]
fn vita49_follows_a_sample_count_that_starts_again_each_second() {
    let packet = |tag: u64| {
        let (seconds, sample) = ((tag * 4 / 1002) as u32, tag * 4 % 1002);
        vita(
            0x10,
            0x50,
            tag,
            &[
                &[0; 4],
                &seconds.to_be_bytes(),
                &sample.to_be_bytes(),
                &payload(tag, 16),
            ],
        )
    };
    let is_lost = |tag| (100..116).contains(&tag) || (490..538).contains(&tag);
    receive(
        Layout::preset(Format::Vita49),
        (0..1000).filter(|&tag| !is_lost(tag)).map(packet),
    )
    .has_file(&file(0..1000, 16, is_lost))
    .has_gaps(&[(100, 16), (490, 48)]);
}

#[test]
fn a_wrong_length_field_is_malformed() {
    let longer = [difi(5), vec![0; 4]].concat();
    let outcome = receive(
        Layout::preset(Format::Difi),
        (0..5).map(difi).chain([longer]),
    );
    assert_eq!(
        outcome
            .warns("says that it has 44")
            .report
            .outcomes
            .malformed,
        1
    );
}

fn chdr(tag: u64, kind: u8, header_len: usize, metadata: u8) -> Vec<u8> {
    let mut header = vec![0xee; header_len];
    header[..2].copy_from_slice(&[1, 0]);
    header[2..4].copy_from_slice(&(header_len as u16 + 16).to_le_bytes());
    header[4..6].copy_from_slice(&(tag as u16).to_le_bytes());
    header[6..8].copy_from_slice(&[kind << 5 | metadata, 0]);
    [header, payload(tag, 16)].concat()
}

#[test]
fn chdr_strips_timestamps_and_metadata_at_any_bus_width() {
    for (bits, plain, timed, with_two_items) in [(64, 8, 16, 32), (256, 32, 32, 96)] {
        let packets = (65_500..65_600)
            .filter(|&tag| tag != 65_540)
            .flat_map(|tag| {
                let data = match tag % 3 {
                    0 => chdr(tag, 6, plain, 0),
                    1 => chdr(tag, 7, timed, 0),
                    _ => chdr(tag, 7, with_two_items, 2),
                };
                [data, chdr(9, 1, plain, 0)]
            });
        let outcome = receive(Layout::preset(Format::Chdr).bus_width(bits), packets);
        outcome
            .has_file(&file(65_500..65_600, 16, |tag| tag == 65_540))
            .has_gaps(&[(65_540, 1)]);
        assert_eq!(outcome.report.outcomes.control, 99);
    }
}

#[test]
fn loss_that_hides_the_length_of_the_first_second_is_named() {
    let packet = |tag: u64| {
        let (seconds, sample) = ((tag / 2500) as u32, tag % 2500 * 4);
        vita(
            0,
            0x50,
            tag,
            &[
                &seconds.to_be_bytes(),
                &sample.to_be_bytes(),
                &payload(tag, 16),
            ],
        )
    };
    let without = |lost: std::ops::Range<u64>| {
        receive(
            Layout::preset(Format::Vita49),
            (0..9000).filter(|tag| !lost.contains(tag)).map(packet),
        )
    };
    without(4990..5006).has_gaps(&[(4990, 16)]).is_quiet();
    without(2490..2506).warns("counted too low");
    without(2400..7600).warns("counted too low");
}

#[test]
fn streams_with_only_their_counts_may_come_in_bursts() {
    let packet = |stream: u64, tag| {
        vita(
            0x10,
            0,
            tag,
            &[
                &(stream as u32).to_be_bytes(),
                &payload(2 * tag + stream, 16),
            ],
        )
    };
    let burst = |first| {
        (0..2).flat_map(move |stream| (first..first + 6).map(move |tag| packet(stream, tag)))
    };
    receive(
        Layout::preset(Format::Vita49),
        (0..120).step_by(6).flat_map(burst),
    )
    .has_file(&file(0..240, 16, |_| false))
    .warns("after 16 keys");
}

fn counted(flags: u8, count: u64, tag: u64) -> Vec<u8> {
    vita(flags, 0, count, &[&[0, 0, 0, 9], &payload(tag, 16)])
}

#[test]
fn the_count_alone_shows_eleven_lost_in_a_row() {
    let is_lost = |tag| (2500..2511).contains(&tag);
    let packets = (0..3000).filter(|&tag| !is_lost(tag));
    receive(
        Layout::preset(Format::Vita49),
        packets.map(|tag| counted(0x10, tag, tag)),
    )
    .has_file(&file(0..3000, 16, is_lost));
}

#[test]
fn extension_data_is_the_stream_only_where_it_is_alone() {
    for from in [0, 2500] {
        let packets = (0..3000).flat_map(|tag| {
            let extension = (tag >= from && tag % 5 == 0).then(|| counted(0x30, tag / 5, !tag));
            extension.into_iter().chain([counted(0x10, tag, tag)])
        });
        receive(Layout::preset(Format::Vita49), packets)
            .has_file(&file(0..3000, 16, |_| false))
            .warns("extension data");
    }
    receive(
        Layout::preset(Format::Vita49),
        (0..3000).map(|tag| counted(0x30, tag, tag)),
    )
    .has_file(&file(0..3000, 16, |_| false));
}

#[test]
fn the_data_packet_is_found_among_others_and_in_a_link_frame() {
    let context = || vita(0x40, 0, 0, &[&[0; 12]]);
    let one = |tag: u64| {
        let packets = match tag % 3 {
            0 => difi(tag),
            1 => [context(), context(), difi(tag)].concat(),
            _ => [difi(tag), context()].concat(),
        };
        let words = (tag as u32) << 20 | (packets.len() as u32 / 4 + 3);
        match tag % 2 {
            0 => packets,
            _ => [&b"VRLP"[..], &words.to_be_bytes(), &packets, b"VEND"].concat(),
        }
    };
    let two = [difi(300), difi(301)].concat();
    receive(Layout::preset(Format::Difi), (0..300).map(one).chain([two]))
        .has_file(&file(0..300, 16, |_| false))
        .warns("several VITA 49 data packets");
}

#[test]
fn streams_may_be_out_of_phase() {
    let is_lost = |tag| tag % 301 == 300;
    let one = |tag: u64| {
        let time = (tag / 2 * 1000 + tag % 2 * 600) * 1_000_000;
        let fields: [&[u8]; 4] = [
            &(tag as u32 % 2).to_be_bytes(),
            &((time / PICOSECONDS) as u32).to_be_bytes(),
            &(time % PICOSECONDS).to_be_bytes(),
            &payload(tag, 16),
        ];
        vita(0x10, 0x60, tag / 2, &fields)
    };
    receive(
        Layout::preset(Format::Vita49),
        (0..6000).filter(|&tag| !is_lost(tag)).map(one),
    )
    .has_file(&file(0..6000, 16, is_lost))
    .is_quiet();
}

fn timed_chdr(count: u64, ticks: u64, header_len: usize, samples: &[u8]) -> Vec<u8> {
    let mut packet = chdr(count, 7, 16, 0);
    packet[8..16].copy_from_slice(&ticks.to_le_bytes());
    packet.splice(
        16..,
        vec![0; header_len - 16]
            .into_iter()
            .chain(samples.iter().copied()),
    );
    let len = packet.len() as u16;
    packet[2..4].copy_from_slice(&len.to_le_bytes());
    packet
}

#[test]
fn the_bus_width_is_learned_from_padding_and_timestamps() {
    for (header_len, is_silent) in [
        (16, false),
        (32, false),
        (64, false),
        (16, true),
        (32, true),
    ] {
        let one = |tag| timed_chdr(tag, 150 * tag, header_len, &file([tag], 200, |_| is_silent));
        receive(Layout::preset(Format::Chdr), (0..100).map(one)).has_file(&file(
            0..100,
            200,
            |_| is_silent,
        ));
    }
}

#[test]
fn timestamps_show_an_overflow_and_an_outage_past_the_count() {
    for (skipped, counted) in [(3, 0), (5000, 0), (70_000, 70_000), (40_000, 40_000)] {
        let is_lost = |tag| (3000..3000 + skipped).contains(&tag);
        let one = |tag: u64| {
            let count = if tag < 3000 {
                tag
            } else {
                tag - skipped + counted
            };
            timed_chdr(64_000 + count, 7 + 40 * tag, 16, &payload(tag, 16))
        };
        let packets = (0..4000 + skipped).filter(|&tag| !is_lost(tag)).map(one);
        receive(
            Layout::preset(Format::Chdr),
            jumbled(packets.collect(), 7, 1),
        )
        .has_file(&file(0..4000 + skipped, 16, is_lost))
        .has_gaps(&[(67_000, skipped)]);
    }
}

#[test]
fn another_rate_in_chdr_s_timestamps_is_a_segment_and_no_loss() {
    for (packets, after) in [(20, 12), (3000, 8), (3000, 2)] {
        let one = |tag: u64| {
            let mut packet = chdr(tag, 7, 16, 0);
            let time = 4 * tag.min(packets) + after * tag.saturating_sub(packets);
            packet[8..16].copy_from_slice(&time.to_le_bytes());
            packet
        };
        let outcome = receive(Layout::preset(Format::Chdr), (0..packets + 200).map(one));
        outcome
            .has_file(&file(0..packets + 200, 16, |_| false))
            .is_quiet();
        assert_eq!(outcome.report.segments.len(), 2);
    }
}

#[test]
fn only_a_sound_chdr_packet_is_control() {
    let packets = (0..100).map(|tag| chdr(tag, 6, 8, 0)).chain([vec![1; 40]]);
    assert_eq!(
        receive(Layout::preset(Format::Chdr), packets)
            .report
            .unplaced,
        1
    );
}

/// Packets of 64 samples from so many endpoints. Before each of some packets, samples are skipped.
fn overflowing(endpoints: u8, ticks_a_sample: u64, skips: &[(u64, u64)]) -> (Outcome, Vec<u8>) {
    let (mut packets, mut expected, mut sample) = (Vec::new(), Vec::new(), 0);
    for count in 0..3000 {
        let skipped = skips
            .iter()
            .find(|skip| skip.0 == count)
            .map_or(0, |skip| skip.1);
        let filled = match endpoints {
            1 => skipped,
            _ => skipped.next_multiple_of(64) * u64::from(endpoints),
        };
        expected.resize(expected.len() + 4 * filled as usize, 0);
        sample += skipped;
        for endpoint in 0..endpoints {
            let samples = payload(count << 8 | u64::from(endpoint), 256);
            let ticks = (1 << 40) + sample * ticks_a_sample;
            packets.push(timed_chdr(count, ticks, 16, &samples));
            packets.last_mut().unwrap()[0] = endpoint;
            expected.extend(samples);
        }
        sample += 64;
    }
    (receive(Layout::preset(Format::Chdr), packets), expected)
}

#[test]
fn samples_keep_their_offsets_after_any_overflow() {
    for (at, skipped) in [1, 2, 5, 70, 2500, 2998, 2999]
        .into_iter()
        .flat_map(|at| [5, 64, 100, 64 * 7 + 50, 64 * 3000 + 9].map(|skipped| (at, skipped)))
    {
        for ticks_a_sample in [1, 50] {
            println!("{at} {skipped} {ticks_a_sample}");
            let (outcome, expected) = overflowing(1, ticks_a_sample, &[(at, skipped)]);
            outcome
                .has_file(&expected)
                .has_gaps(&[(at, skipped.div_ceil(64))]);
        }
    }
    let often = [
        (1, 70),
        (3, 70),
        (6, 200),
        (2500, 30),
        (2502, 30),
        (2503, 900),
    ];
    let (outcome, expected) = overflowing(1, 1, &often);
    outcome.has_file(&expected);
}

#[test]
fn an_overflow_of_several_endpoints_keeps_their_rows_or_begins_a_segment() {
    for (at, skipped) in [1, 70, 2500]
        .into_iter()
        .flat_map(|at| [5, 128, 64 * 7 + 50, 64 * 3000, 64 * 3000 + 9].map(|skipped| (at, skipped)))
    {
        println!("{at} {skipped}");
        let (outcome, expected) = overflowing(2, 1, &[(at, skipped)]);
        let report = &outcome.has_file(&expected).report;
        assert_eq!(report.lost, 2 * skipped.div_ceil(64));
        let resumes = 512 * (at + skipped.div_ceil(64)) as usize;
        let later = Vec::from_iter((skipped % 64 > 0).then_some(resumes));
        assert_eq!(outcome.offsets[1..], later);
    }
}

#[test]
fn a_short_run_keeps_its_rate_when_a_faster_one_follows() {
    let packet = |count: u64, time: u64, tag: u64| {
        let fields: [&[u8]; 3] = [&[0; 16], &time.to_be_bytes(), &payload(tag, 16)];
        vita(0x18, 0xe0, count, &fields)
    };
    let is_lost = |tag| (30..50).contains(&tag);
    // The second run's clock has been set back, or goes on.
    for start in [0, 1096 * 30_000] {
        let slow = (0..96).filter(|&tag| !is_lost(tag));
        let slow = slow.map(|tag| packet(tag, (1000 + tag) * 30_000, tag));
        let fast = (0..700).map(|count| packet(count, start + count * 1000, 96 + count));
        receive(Layout::preset(Format::Difi), slow.chain(fast))
            .has_file(&file(0..796, 16, is_lost))
            .has_gaps(&[(30, 20)]);
    }
}

#[test]
fn a_chdr_run_follows_whole_whatever_its_count_and_its_rate() {
    for (counts, steps) in [
        (0..100, [4, 80]),
        (0..600, [80, 4]),
        (39_000..40_000, [4, 4]),
    ] {
        // The radio's clock is set back, or has run on.
        for start in [12_345, 1 << 30, (1 << 30) + 30_000_000] {
            let runs = [
                (counts.clone(), 1 << 30, steps[0]),
                (0..700, start, steps[1]),
            ];
            let times = runs.into_iter().flat_map(|(counts, start, step)| {
                counts.map(move |count| (count, start + count * step))
            });
            let packets = Vec::from_iter(
                (times.zip(0..))
                    .map(|((count, time), tag)| timed_chdr(count, time, 16, &payload(tag, 16))),
            );
            let expected = file(0..packets.len() as u64, 16, |_| false);
            let outcome = receive(Layout::preset(Format::Chdr), packets);
            assert_eq!(outcome.has_file(&expected).has_gaps(&[]).report.restarts, 1);
        }
    }
}
