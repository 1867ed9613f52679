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
        |builder: ReceiverBuilder| builder.block_packets(2),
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
    pictures((frames, fields), (200, 24, first_line), room, 65_000)
}

fn pictures(
    (frames, fields): (usize, usize),
    (line_len, lines, first_line): (usize, usize, usize),
    room: usize,
    first_number: usize,
) -> Vec<(Vec<u8>, Range<usize>)> {
    let (field_len, mut packets) = (line_len * lines / fields, Vec::new());
    let pixels = payload(1, frames * fields * field_len);
    for (field, field_start) in (0..pixels.len()).step_by(field_len).enumerate() {
        for start in (0..field_len).step_by(room) {
            let (end, number) = (field_len.min(start + room), first_number + packets.len());
            let mut words = vec![number >> 16];
            for row in start / line_len..end.div_ceil(line_len) {
                let piece = start.max(row * line_len)..end.min((row + 1) * line_len);
                let line = (field % fields) << 15 | (first_line + row * fields + field % fields);
                words.extend([
                    piece.len(),
                    line,
                    usize::from(piece.end < end) << 15 | (piece.start % line_len / 5 * 2),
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

/// Stamps each picture's packets, leaves some out, and numbers the rest as if none were missing.
fn renumbered(
    sent: &[(Vec<u8>, Range<usize>)],
    field_len: usize,
    unsent: &Range<usize>,
) -> Vec<Vec<u8>> {
    let kept = sent[..unsent.start].iter().chain(&sent[unsent.end..]);
    let packet = |(number, (packet, place)): (u16, &(Vec<u8>, Range<usize>))| {
        let time = (1800 * (place.start / field_len) as u32).to_be_bytes();
        let ssrc = &packet[8..12];
        [
            &packet[..2],
            &number.to_be_bytes(),
            &time,
            ssrc,
            &[0; 2],
            &packet[14..],
        ]
        .concat()
    };
    (0..).zip(kept).map(packet).collect()
}

#[test]
fn pictures_that_are_cut_short_with_no_number_missing_stay_whole() {
    for (fields, room) in [(1, 200), (1, 50), (1, 130), (1, 450), (2, 130)] {
        let sent = video(12, fields, 0, room);
        let in_frame = sent.len() / 12;
        let (start, third) = (6 * in_frame, in_frame / 3);
        for unsent in [
            start - 4..start + 5,
            start - 3..start,
            start..start + 3,
            start + third..start + third + 1,
            // Only the timestamps show that these are two pictures.
            start + third..start + in_frame + third,
            start + 4..start + in_frame + 5,
        ] {
            if fields == 2 && unsent.len() >= in_frame {
                continue;
            }
            let mut expected = payload(1, 12 * 4800);
            (sent[unsent.clone()].iter()).for_each(|(_, place)| expected[place.clone()].fill(0));
            for block in [1, 7, 512] {
                println!("{fields}, {room}, {unsent:?}, {block}");
                let options = |builder: ReceiverBuilder| builder.window(8).block_packets(block);
                let packets = renumbered(&sent, 4800 / fields, &unsent);
                receive_with(Layout::preset(Format::St2110_20), options, packets)
                    .has_file(&expected)
                    .has_gaps(&[])
                    .warns("lacks a part");
            }
        }
    }
}

#[test]
fn a_cut_in_a_picture_s_first_line_is_told_from_a_new_size_by_the_next() {
    let (sent, unsent) = (video(12, 1, 0, 50), 6 * 96 + 1..6 * 96 + 10);
    let mut expected = payload(1, 12 * 4800);
    (sent[unsent.clone()].iter()).for_each(|(_, place)| expected[place.clone()].fill(0));
    let options = |builder: ReceiverBuilder| builder.window(8).block_packets(512);
    receive_with(
        Layout::preset(Format::St2110_20),
        options,
        renumbered(&sent, 4800, &unsent),
    )
    .has_file(&expected)
    .warns("lacks a part");
}

#[test]
fn another_picture_is_a_segment_whose_gaps_have_its_size() {
    // Each packet is a line. There are 30 to a frame, and then fewer or more.
    for (lines, ssrc) in [(20, 6), (45, 6), (20, 7)] {
        let frames = (0..60).map(|frame| if frame < 10 { (30, 6) } else { (lines, ssrc) });
        let all = frames.flat_map(|(lines, ssrc)| (0..lines).map(move |line| (line, lines, ssrc)));
        let is_lost = |n| (700..770).contains(&n);
        let sent = (0..).zip(all.clone()).filter(|&(n, _)| !is_lost(n));
        let packets = sent.map(|(n, (line, lines, ssrc))| {
            let rest = [&[0, 0, 0, 40, 0, line, 0, 0][..], &payload(n, 40)].concat();
            rtp(n, ssrc, line + 1 == lines, &rest)
        });
        let outcome = receive(Layout::preset(Format::St2110_20), packets);
        let report = &outcome
            .has_file(&file(0..all.count() as u64, 40, is_lost))
            .report;
        assert_eq!(
            report.segments.last().unwrap().cause,
            crate::SegmentCause::FrameSize
        );
    }
}

#[test]
fn a_gap_in_the_first_picture_of_a_new_size_is_filled_by_that_size() {
    // Lines of so many bytes, so many lines, and the room in a packet.
    let old = (200, 24, 130);
    for new in [
        (120, 16, 130),
        (320, 30, 130),
        (200, 15, 130),
        (200, 40, 130),
        (190, 24, 130),
        (400, 30, 100),
    ] {
        let (mut sent, mut len) = (Vec::new(), 0);
        for (frames, (line, lines, room)) in [(6, old), (6, new)] {
            let own = pictures((frames, 1), (line, lines, 0), room, 65_400 + sent.len());
            let moved = |(packet, at): (_, Range<usize>)| (packet, len + at.start..len + at.end);
            sent.extend(own.into_iter().map(moved));
            len += frames * line * lines;
        }
        let (first, in_new) = (6 * 37, (sent.len() - 6 * 37) / 6);
        let end = first + in_new;
        let whole = [payload(1, 6 * 4800), payload(1, 6 * new.0 * new.1)].concat();
        for lost in [
            first - 9..first - 5,
            first - 4..first + 3,
            first..first + 2,
            first + 1..first + 2,
            first + 3..first + 9,
            end - 4..end - 1,
            end - 3..end + 2,
            end..end + 3,
            end..end + in_new + 3,
        ] {
            let (mut expected, mut kept) = (whole.clone(), sent.clone());
            (kept.drain(lost.clone())).for_each(|(_, place)| expected[place].fill(0));
            for (reach, window) in [(1, 8), (3, 2048)] {
                let packets = jumbled(
                    kept.iter().map(|(packet, _)| packet.clone()).collect(),
                    reach,
                    1,
                );
                let options = |builder: ReceiverBuilder| builder.window(window).block_packets(4);
                println!("{new:?}, {lost:?}, {reach}");
                let outcome = receive_with(Layout::preset(Format::St2110_20), options, packets);
                assert_eq!(outcome.has_file(&expected).report.lost, lost.len() as u64);
                let in_old = outcome.offsets.get(1).unwrap_or(&len);
                assert_eq!((in_old - 6 * 4800) % (new.0 * new.1), 0);
            }
        }
    }
}

#[test]
fn a_field_s_end_may_be_lost_while_the_picture_is_learned() {
    // A field has six packets of two lines each.
    for lost in [11..12, 8..12] {
        let (mut expected, mut packets) = (payload(1, 20 * 4800), Vec::new());
        for (n, (packet, place)) in video(20, 2, 0, 400).into_iter().enumerate() {
            match (0..10).any(|frame| lost.contains(&n.wrapping_sub(12 * frame))) {
                true => expected[place].fill(0),
                false => packets.push(packet),
            }
        }
        let outcome = receive(Layout::preset(Format::St2110_20), packets);
        assert_eq!(outcome.has_file(&expected).report.segments.len(), 1);
    }
}

#[test]
fn a_stray_does_not_hide_a_new_size_of_picture() {
    let old = pictures((12, 1), (200, 24, 0), 130, 0);
    let new = pictures((6, 1), (120, 16, 0), 130, old.len());
    let stray = pictures((1, 1), (320, 30, 0), 130, 30_000).remove(70);
    let sent = [&old[..200], &[stray], &old[200..], &new].concat();
    let packets = sent.into_iter().map(|(packet, _)| packet);
    let outcome = receive(Layout::preset(Format::St2110_20), packets);
    outcome.has_file(&[payload(1, 12 * 4800), payload(1, 6 * 1920)].concat());
    assert_eq!(outcome.offsets, [0, 12 * 4800 + 1920]);
    assert_eq!(outcome.report.warnings.len(), 1, "{:?}", outcome.report);
}

#[test]
fn a_new_sender_s_picture_size_is_not_that_of_the_last_one_s_end() {
    let old = pictures((4, 1), (200, 12, 0), 130, 50_000);
    let mut new = pictures((9, 1), (100, 48, 0), 130, 5000);
    new.iter_mut().for_each(|(packet, _)| packet[11] ^= 1);
    new.swap(3, 4);
    let packets = old.into_iter().chain(new).map(|(packet, _)| packet);
    receive(Layout::preset(Format::St2110_20), packets)
        .has_file(&[payload(1, 4 * 2400), payload(1, 9 * 4800)].concat());
}
