//! RTP's payload types, audio and video.

use std::ops::Range;

use super::*;

fn of_type(payload_type: u8, sequence: u64, rest: &[u8]) -> Vec<u8> {
    let mut packet = rtp(sequence, 6, false, rest);
    packet[1] = payload_type;
    packet
}

#[test]
fn a_payload_type_with_its_own_count_is_not_the_stream() {
    // Its count is far away, the same at first, or overtaken by the stream's. It may come first.
    for (first, start) in [(30_000, 1), (0, 1), (900, 1), (30_000, 0)] {
        let repair = |n: u64| of_type(110, first + n / 4, &payload(n << 20, 28));
        let packets = (start..3000).flat_map(|n| {
            let repair = (n % 4 == 0).then(|| repair(n));
            repair.into_iter().chain([of_type(33, n, &payload(n, 16))])
        });
        let outcome = receive(Layout::rtp(), packets);
        outcome
            .has_file(&file(start..3000, 16, |_| false))
            .has_gaps(&[]);
        assert_eq!(outcome.report.outcomes.foreign, 750 - start);
    }
}

#[test]
fn payload_types_that_share_the_count_cause_no_loss() {
    let payload_type = |n| match n {
        0 | 200..=206 | 900 => 101,
        400 | 700 => 13,
        ..1000 => 0,
        _ => 8,
    };
    let is_lost = |n| (1100..1200).contains(&n);
    let sent = (0..1500).filter(|&n| !is_lost(n));
    let packets = sent.map(|n| of_type(payload_type(n), n, &payload(n, 16)));
    receive(Layout::rtp(), jumbled(packets.collect(), 4, 2))
        .has_file(&file(0..1500, 16, is_lost))
        .has_gaps(&[(1100, 100)])
        .is_quiet();
}

/// Samples of six bytes, in packets of so many each. Gives the output, and what it should be.
fn audio(
    samples: &[usize],
    is_lost: impl Fn(usize) -> bool,
    options: fn(ReceiverBuilder) -> ReceiverBuilder,
) -> (Outcome, Vec<u8>) {
    let (mut packets, mut expected) = (Vec::new(), Vec::new());
    for (n, &samples) in samples.iter().enumerate() {
        let mut packet = rtp(n as u64, 6, false, &payload(n as u64, 6 * samples));
        let time = 0xffff_f000_u32.wrapping_add(expected.len() as u32 / 6);
        packet[4..8].copy_from_slice(&time.to_be_bytes());
        expected.extend(file([n as u64], 6 * samples, |_| is_lost(n)));
        packets.extend((!is_lost(n)).then_some(packet));
    }
    (receive_with(Layout::rtp(), options, packets), expected)
}

#[test]
fn timestamps_size_the_fill_of_audio() {
    let samples: Vec<_> = (0..3000).map(|n| [40, 31, 40, 7, 22][n % 5]).collect();
    let is_lost =
        |n| n == 1 || n % 97 == 63 || (1000..1203).contains(&n) || (n > 2000 && n % 2 == 0);
    for options in [
        |builder| builder,
        |builder: ReceiverBuilder| builder.block_packets(16),
    ] {
        let (outcome, expected) = audio(&samples, is_lost, options);
        outcome.has_file(&expected).is_quiet();
    }
    let (outcome, mut expected) = audio(&samples, is_lost, |builder| builder.fill(Fill::Skip));
    expected.retain(|&byte| byte != 0);
    outcome.has_file(&expected);
}

/// Frames of 10-bit 4:2:2, five bytes to two pixels. Gives each packet, and its payload's place.
fn video(
    frames: usize,
    fields: usize,
    first_line: usize,
    room: usize,
) -> Vec<(Vec<u8>, Range<usize>)> {
    const LINE: usize = 200;
    let (field_len, mut packets) = (LINE * 24 / fields, Vec::new());
    let pixels = payload(1, frames * fields * field_len);
    for (field, field_start) in (0..pixels.len()).step_by(field_len).enumerate() {
        for start in (0..field_len).step_by(room) {
            let (end, number) = (field_len.min(start + room), 65_000 + packets.len());
            let mut words = vec![number >> 16];
            for row in start / LINE..end.div_ceil(LINE) {
                let piece = start.max(row * LINE)..end.min((row + 1) * LINE);
                let line = (field % fields) << 15 | (first_line + row * fields + field % fields);
                words.extend([
                    piece.len(),
                    line,
                    usize::from(piece.end < end) << 15 | (piece.start % LINE / 5 * 2),
                ]);
            }
            let place = field_start + start..field_start + end;
            let mut rest: Vec<_> = words
                .iter()
                .flat_map(|&word| (word as u16).to_be_bytes())
                .collect();
            rest.extend(&pixels[place.clone()]);
            // A field's last packet is padded.
            rest.resize(rest.len() + room - place.len(), 0xee);
            packets.push((rtp(number as u64, 6, end == field_len, &rest), place));
        }
    }
    packets
}

#[test]
fn video_comes_out_in_whole_frames_whatever_is_lost() {
    for (fields, first_line, room) in [(1, 0, 130), (1, 21, 450), (2, 0, 130), (1, 0, 200)] {
        let sent = video(120, fields, first_line, room);
        let in_frame = sent.len() / 120;
        // The start, the end, single packets, a frame's end, and many whole frames.
        let is_lost = |n: usize| {
            !(in_frame * 2 / 3..sent.len() - 3).contains(&n)
                || n % 53 == 52
                || n == 9 * in_frame - 1
                || (20 * in_frame + 5..90 * in_frame + 2).contains(&n)
        };
        let mut expected = payload(1, 120 * 4800);
        let lost = sent.iter().enumerate().filter(|&(n, _)| is_lost(n));
        lost.for_each(|(_, (_, place))| expected[place.clone()].fill(0));
        for block in [1, 7, 512] {
            let kept = sent.iter().enumerate().filter(|&(n, _)| !is_lost(n));
            let packets = jumbled(kept.map(|(_, (packet, _))| packet.clone()).collect(), 3, 1);
            let options = |builder: ReceiverBuilder| builder.window(8).block_packets(block);
            receive_with(Layout::preset(Format::St2110_20), options, packets)
                .has_file(&expected)
                .warns("within a frame");
        }
    }
}

#[test]
fn whole_video_is_written_as_it_is() {
    let packets = video(20, 1, 0, 130).into_iter().map(|(packet, _)| packet);
    receive(Layout::preset(Format::St2110_20), packets)
        .has_file(&payload(1, 20 * 4800))
        .is_quiet();
}
