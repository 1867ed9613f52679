//! Outages in which a short counter comes round, and pauses that look like them.

use super::*;

const TURN: u64 = 65_536;

/// 3,000 numbers, an outage, and 3,000 more.
fn around(lost: u64) -> impl Iterator<Item = u64> + Clone {
    (0..3000).chain(3000 + lost..6000 + lost)
}

/// Audio, with four samples to a packet.
fn timed(key: u64, time: u64) -> Vec<u8> {
    let mut datagram = rtp(key, 7, false, &payload(key, 8));
    datagram[4..8].copy_from_slice(&(4 * time as u32).to_be_bytes());
    datagram
}

#[test]
fn timestamps_show_a_loss_of_about_whole_turns() {
    for lost in [
        TURN - 2000,
        TURN - 9,
        TURN - 1,
        TURN,
        TURN + 1,
        TURN + 2000,
        2 * TURN,
    ] {
        let outcome = receive(Layout::rtp(), around(lost).map(|key| timed(key, key)));
        let is_lost = |key| (3000..3000 + lost).contains(&key);
        outcome.has_gaps(&[(3000, lost)]).is_quiet();
        outcome.has_file(&file(0..6000 + lost, 8, is_lost));
    }
}

#[test]
fn timestamps_show_the_turns_of_video_without_a_high_half() {
    for lost in [TURN - 40, TURN + 40, 100_000] {
        let packet = |key: u64| {
            let line = [0, 0, 0, 8, 0, (key % 10) as u8, 0, 0];
            let mut datagram = rtp(
                key,
                7,
                key % 10 == 9,
                &[&line[..], &payload(key, 8)].concat(),
            );
            datagram[4..8].copy_from_slice(&(key as u32 / 10 * 1500).to_be_bytes());
            datagram
        };
        receive(Layout::preset(Format::St2110_20), around(lost).map(packet))
            .has_gaps(&[(3000, lost)]);
    }
}

#[test]
fn a_pause_is_no_turn_and_one_that_may_be_is_named() {
    for (pause, lost) in [(40_000, 0), (TURN + 300, 0), (100_000, 3), (100_000, 5000)] {
        let time = |key| key + pause * u64::from(key >= 3000);
        let outcome = receive(Layout::rtp(), around(lost).map(|key| timed(key, time(key))));
        assert_eq!((outcome.report.lost, outcome.report.restarts), (lost, 0));
        if pause == TURN + 300 || lost == 5000 {
            outcome.warns("uncertain");
        }
    }
}

#[test]
fn one_timestamp_from_a_turn_later_is_no_outage() {
    let time = |key| key + TURN * u64::from(key == 3005);
    receive(Layout::rtp(), around(5).map(|key| timed(key, time(key)))).has_gaps(&[(3000, 5)]);
}

fn plain(key: u64) -> Sent {
    [&(key as u16).to_be_bytes()[..], &payload(key, 8)]
        .concat()
        .into()
}

fn after_a_silence(lost: u64, silence: u64) -> Outcome {
    let mut packets: Vec<_> = around(lost).map(plain).collect();
    packets[3000].wait = 1000 * silence;
    by_copying(Receiver::builder(spelled(2, "0:u16be")), &packets).unwrap()
}

#[test]
fn a_silence_shows_a_loss_of_about_a_turn() {
    for lost in [TURN - 1000, TURN - 1, TURN + 1, TURN + 1000] {
        after_a_silence(lost, lost)
            .has_gaps(&[(3000, lost)])
            .is_quiet();
    }
}

#[test]
fn a_silence_of_just_a_turn_is_named_as_uncertain() {
    after_a_silence(TURN, TURN)
        .has_gaps(&[])
        .warns("loss is uncertain");
    after_a_silence(0, TURN + 9000).has_gaps(&[]).is_quiet();
}

#[test]
fn without_evidence_a_long_loss_is_an_uncertain_restart() {
    let outcome = after_a_silence(40_000, 0);
    assert_eq!(outcome.warns("restart is uncertain").report.restarts, 1);
}

#[test]
fn the_host_s_drops_show_how_long_an_outage_was() {
    for lost in [40_000, 70_000, 200_000] {
        let builder = Receiver::builder(spelled(2, "0:u16be")).memory(16 << 20);
        let packets: Vec<_> = around(lost).map(plain).collect();
        let pump = ring_pump_with(8, builder, &packets, |queue| queue.drops = lost).unwrap();
        let outcome = Outcome::of(pump, false).unwrap();
        assert_eq!(outcome.has_gaps(&[(3000, lost)]).report.restarts, 0);
    }
}

#[test]
fn a_new_count_whose_timestamp_is_some_turns_on_is_no_outage() {
    let again = (0..100).map(|key| timed(key + 9 * TURN, key + 5 * TURN + 6000));
    let outcome = receive(
        Layout::rtp(),
        (0..3000).map(|key| timed(key, key)).chain(again),
    );
    assert_eq!(outcome.has_gaps(&[]).report.restarts, 1);
}

#[test]
fn an_outage_of_a_stream_whose_bytes_never_change_is_counted() {
    for lost in [140, 200, 250, 300, 1000] {
        let packet = |key: u64| Sent {
            wait: 124_000 + 125_000 * lost * u64::from(key == 1000 + lost),
            ..Sent::from([&[key as u8][..], &[7; 16]].concat())
        };
        let sent = Vec::from_iter((0..1000).chain(1000 + lost..3000).map(packet));
        let outcome = by_copying(Receiver::builder(spelled(1, "0:u8")), &sent).unwrap();
        outcome.has_gaps(&[(1000, lost)]);
        assert_eq!(outcome.file.len(), 3000 * 16);
    }
}
