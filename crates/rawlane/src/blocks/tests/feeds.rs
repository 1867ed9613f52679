//! Streams whose keys count messages.

use std::ops::Range;

use super::*;

fn messages(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let one = |number: u64| {
        let len = 1 + number as usize % 9;
        [vec![0, len as u8], payload(number, len)].concat()
    };
    numbers.into_iter().flat_map(one).collect()
}

fn mold_of(session: &str, first: u64, count: u16, rest: &[u8]) -> Vec<u8> {
    [
        session.as_bytes(),
        &first.to_be_bytes(),
        &count.to_be_bytes(),
        rest,
    ]
    .concat()
}

pub(super) fn in_session(session: &str, numbers: Range<u64>) -> Vec<u8> {
    mold_of(
        session,
        numbers.start,
        (numbers.end - numbers.start) as u16,
        &messages(numbers),
    )
}

pub(super) fn mold(numbers: Range<u64>) -> Vec<u8> {
    in_session("SESSION  1", numbers)
}

pub(super) fn in_threes(numbers: Range<u64>) -> impl Iterator<Item = Vec<u8>> {
    numbers.step_by(3).map(|first| mold(first..first + 3))
}

fn feed() -> Layout {
    Layout::preset(Format::MoldUdp64)
}

#[test]
fn messages_come_out_in_order_with_their_gaps() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut packets, mut kept, mut next) = (Vec::new(), Vec::new(), 1000);
        for index in 0..3000 {
            let numbers = next..next + random.u64(1..8);
            next = numbers.end;
            if random.u8(..10) > 0 || index == 0 || index == 2999 {
                packets.extend(vec![
                    mold(numbers.clone());
                    1 + usize::from(random.u8(..10) == 0)
                ]);
                kept.extend(numbers);
            }
        }
        let window =
            |builder: ReceiverBuilder| builder.window(if seed % 2 == 0 { 60 } else { 2048 });
        let outcome = receive_with(feed(), window, jumbled(packets, 12, seed));
        outcome.has_file(&messages(kept.iter().copied())).is_quiet();
        assert_eq!(outcome.report.lost, next - 1000 - kept.len() as u64);
    }
}

#[test]
fn heartbeats_reveal_gaps_at_either_end() {
    for (last, count) in [(40, 0), (40, 0xffff), (9_000_000, 0)] {
        let request = mold_of("SESSION  1", 7, 3, &[]);
        let packets = [
            mold(7..7),
            mold(10..12),
            mold(12..15),
            request,
            mold_of("SESSION  1", last, count, &[]),
        ];
        let outcome = receive(feed(), packets);
        outcome
            .has_file(&messages(10..15))
            .has_gaps(&[(7, 3), (15, last - 15)]);
        match last {
            40 => outcome.is_quiet(),
            _ => outcome.warns("may be a stray"),
        };
        assert_eq!(outcome.report.outcomes.control, 3);
    }
}

#[test]
fn a_retransmission_that_overlaps_gives_only_what_is_new() {
    let outcome = receive(
        feed(),
        [
            mold(1..5),
            mold(9..12),
            mold(3..10),
            mold(2..4),
            mold(12..13),
        ],
    );
    outcome.has_file(&messages(1..13)).has_gaps(&[]);
    assert_eq!(
        (outcome.report.outcomes.duplicate, outcome.report.reordered),
        (1, 1)
    );
}

#[test]
fn a_new_session_is_a_restart_however_short() {
    for len in [1, 5, 400] {
        let second = (1..=len).map(|number| in_session("SESSION  2", number..number + 1));
        let outcome = receive(feed(), in_threes(1..301).chain(second));
        outcome
            .has_file(&messages((1..301).chain(1..=len)))
            .has_gaps(&[])
            .is_quiet();
        assert_eq!(outcome.report.restarts, 1);
    }
}

#[test]
fn a_stray_is_no_gap_and_an_outage_is_no_fill() {
    let far = 1 << 40;
    let stray = [mold(far..far + 1)];
    let packets = in_threes(1..301)
        .chain(stray)
        .chain(in_threes(301..601))
        .chain(in_threes(far..far + 300));
    let outcome = receive(feed(), packets);
    outcome
        .has_file(&messages((1..601).chain(far..far + 300)))
        .has_gaps(&[(601, far - 601)]);
    assert_eq!(outcome.report.outcomes.stray, 1);
    assert_eq!(outcome.blocks.last().unwrap().0, far);
}

#[test]
fn a_last_heartbeat_shows_the_packet_before_it_to_be_a_stray() {
    let last = [mold(90_000..90_001), mold(301..301)];
    let outcome = receive(feed(), in_threes(1..301).chain(last));
    outcome.has_file(&messages(1..301)).has_gaps(&[]);
}

#[test]
fn a_session_counts_from_1_or_from_where_it_was_left() {
    let of = |name, numbers: Range<u64>| numbers.map(move |key| in_session(name, key..key + 1));
    let packets = (of("SESSION  1", 500..600).chain(of("SESSION  2", 3..100)))
        .chain(of("SESSION  3", 1..100))
        .chain(of("SESSION  1", 604..700));
    let outcome = receive(feed(), packets);
    assert_eq!(outcome.has_gaps(&[(1, 2), (600, 4)]).report.restarts, 3);
}

#[test]
fn outages_of_any_length_leave_room_for_the_next() {
    let firsts = (0..6_u64).map(|nth| nth.wrapping_mul((1 << 63) - 1000).wrapping_add(50_000));
    let packets = firsts.flat_map(|first| in_threes(first..first + 60).collect::<Vec<_>>());
    let packets = Vec::from_iter(packets.map(Sent::from));
    let report = by_copying(Receiver::builder(feed()), &packets)
        .unwrap()
        .report;
    assert_eq!(report.outcomes.placed, 120);
}

#[test]
fn a_count_field_makes_any_stream_a_feed() {
    let packet = |first: u64, count: u64| {
        [
            &(first as u16).to_le_bytes()[..],
            &[count as u8],
            &messages(first..first + count),
        ]
        .concat()
    };
    let layout = || spelled(3, "0:u16le").count(field("2:u8"));
    let firsts = (65_000..66_000).step_by(4).filter(|&first| first != 65_536);
    let packets = firsts
        .map(|first| packet(first, 4))
        .chain([packet(66_002, 0)]);
    receive(layout(), packets)
        .has_file(&messages((65_000..65_536).chain(65_540..66_000)))
        .has_gaps(&[(65_536, 4), (66_000, 2)]);

    let filled = Receiver::builder(layout()).fill(Fill::Byte(0));
    assert!(
        by_copying(filled, &[])
            .unwrap_err()
            .to_string()
            .contains("fill(")
    );
}

#[test]
fn a_limit_counts_messages() {
    let outcome = receive_with(
        feed(),
        |builder| builder.packets(30).window(4),
        in_threes(1..301),
    );
    outcome.has_file(&messages(1..31));
}

#[test]
fn a_short_session_is_kept_at_the_start_and_in_the_middle() {
    let lens = [1, 100, 5, 100];
    let session = |(index, len): (usize, u64)| {
        (1..=len).map(move |number| in_session(&format!("SESSION  {index}"), number..number + 1))
    };
    let outcome = receive(feed(), lens.into_iter().enumerate().flat_map(session));
    outcome
        .has_file(&messages(lens.into_iter().flat_map(|len| 1..=len)))
        .is_quiet();
    assert_eq!(outcome.report.restarts, 3);
}

#[test]
fn a_count_that_cannot_be_hides_no_messages() {
    let boast = mold_of("SESSION  1", 301, 60_000, &messages([301]));
    let outcome = receive(
        feed(),
        in_threes(1..301).chain([boast]).chain(in_threes(301..601)),
    );
    assert_eq!(
        outcome
            .has_file(&messages(1..601))
            .report
            .outcomes
            .malformed,
        1
    );
}

#[test]
fn messages_have_to_fill_their_packet() {
    let mut packets: Vec<_> = in_threes(1..901).collect();
    packets[100].pop();
    packets[200].push(0);
    packets[250][21] += 1;
    let is_kept = |number: &u64| ![100, 200, 250].contains(&((number - 1) / 3));
    receive(feed(), packets)
        .has_file(&messages((1..901).filter(is_kept)))
        .has_gaps(&[(301, 3), (601, 3), (751, 3)]);
}

#[test]
fn an_overlap_that_cannot_be_cut_is_no_duplicate() {
    let layout = spelled(20, "10:u64be").count(field("18:u16be"));
    let outcome = receive(layout, [mold(1..5), mold(3..8), mold(8..9)]);
    outcome.has_gaps(&[(5, 3)]).warns("repeats some messages");
    assert_eq!(outcome.report.outcomes.duplicate, 0);
}

#[test]
fn repeated_messages_are_kept_aside_as_they_cannot_be_compared() {
    let other = mold_of("SESSION  1", 31, 3, &messages(900..903));
    let packets = in_threes(1..61).chain([other.clone()]);
    let packets: Vec<_> = packets.chain(in_threes(61..91)).map(Sent::from).collect();
    for (outcome, aside) in segments::both_ways(&feed(), 128, &packets) {
        outcome.has_file(&messages(1..91));
        assert_eq!(aside, std::slice::from_ref(&other));
    }
}

#[test]
fn a_count_from_before_the_first_message_is_a_restart_unless_the_old_one_goes_on() {
    let after_joining = |then: Vec<Vec<u8>>| {
        let packets: Vec<_> = in_threes(500..1400).chain(then).map(Sent::from).collect();
        by_copying(Receiver::builder(feed()), &packets).unwrap()
    };
    let again = after_joining(in_threes(1..2002).collect());
    again.has_file(&messages((500..1400).chain(1..2002)));
    assert_eq!(again.has_gaps(&[]).report.restarts, 1);
    let resent = after_joining(in_threes(2..500).chain(in_threes(1400..2000)).collect());
    resent.has_file(&messages(2..2000));
    assert_eq!(resent.has_gaps(&[]).report.restarts, 0);
}

#[test]
fn a_heartbeat_with_bytes_after_its_header_is_unplaced() {
    let one =
        |(key, count, rest): (u64, u8, &[u8])| [&key.to_be_bytes()[..], &[count], rest].concat();
    let heartbeats = [(50, 0, &[0; 9][..]), (50, 0, b"data")];
    let packets = (0..50)
        .map(|key| (key, 1, &b"message"[..]))
        .chain(heartbeats);
    let report = receive(spelled(9, "0:u64be").count(field("8:u8")), packets.map(one)).report;
    assert_eq!((report.outcomes.control, report.unplaced), (2, 1));
}
