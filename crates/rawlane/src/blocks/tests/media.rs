//! RTP's payload types, audio and video.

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
