//! Many sources in one block of time × source.

use super::*;
use crate::SourceField;

fn tag(time: u64, source: u64) -> u64 {
    time << 16 | source
}

fn packet((time, source): (u64, u64)) -> Vec<u8> {
    let header = [(time as u16).to_be_bytes(), (source as u16).to_be_bytes()].concat();
    [header, payload(tag(time, source), 8)].concat()
}

fn layout() -> Layout {
    spelled(4, "0:u16be").source(field("2:u16be"))
}

fn rows(times: impl IntoIterator<Item = u64>, sources: &[u64]) -> Vec<(u64, u64)> {
    let row = |time| sources.iter().map(move |&source| (time, source));
    times.into_iter().flat_map(row).collect()
}

fn matrix(all: Vec<(u64, u64)>, is_lost: impl Fn(u64, u64) -> bool) -> Vec<u8> {
    let tags = all.into_iter().map(|(time, source)| tag(time, source));
    file(tags, 8, |tag| is_lost(tag >> 16, tag & 0xffff))
}

/// The order of arrival, where some sources are behind by so many keys.
fn lagging(mut all: Vec<(u64, u64)>, lag: impl Fn(u64) -> u64) -> Vec<Vec<u8>> {
    all.sort_by_key(|&(time, source)| time + lag(source));
    all.into_iter().map(packet).collect()
}

#[test]
fn a_source_may_start_late_stop_or_lag() {
    let is_lost =
        |time, source| (source == 5 && time < 61_000) || (source == 300 && time >= 66_000);
    let mut sent = rows(60_000..70_000, &[300, 5, 9, 2]);
    sent.retain(|&(time, source)| !is_lost(time, source));
    let outcome = receive(
        layout(),
        lagging(sent, |source| if source == 9 { 1500 } else { 0 }),
    );
    outcome
        .has_file(
            &[
                matrix(rows(60_000..61_000, &[2, 9, 300]), is_lost),
                matrix(rows(61_000..70_000, &[2, 5, 9, 300]), is_lost),
            ]
            .concat(),
        )
        .has_gaps(&[(66_000, 4000)])
        .is_quiet();
    let shares = outcome
        .report
        .sources
        .iter()
        .map(|one| (&one.id[..], one.placed, one.lost));
    assert!(shares.eq([
        ("2", 10_000, 0),
        ("9", 10_000, 0),
        ("300", 6000, 4000),
        ("5", 9000, 0)
    ]));
    assert_eq!(outcome.report.reordered, 0);
}

#[test]
fn any_mix_of_loss_lag_and_order_gives_the_matrix() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sources: Vec<_> = (0..random.u64(2..9)).collect();
        let outage = 400..400 + [0, 7, 5000][random.usize(..3)];
        let end = outage.end + 400;
        let is_lost = |time, source| {
            let is_edge = time < 3 || time == end - 1;
            outage.contains(&time)
                || (!is_edge && payload(tag(time, source) ^ seed << 40, 1)[0] < 50)
        };
        let mut sent = rows(0..end, &sources);
        sent.retain(|&(time, source)| !is_lost(time, source));
        let lag = if outage.end < 1000 { 4 } else { 0 };
        let packets = jumbled(lagging(sent, |source| source * lag), 4, seed);
        let block = random.usize(1..100);
        let outcome = receive_with(
            layout(),
            |builder| builder.window(64).block_packets(block),
            packets,
        );
        outcome
            .has_file(&matrix(rows(0..end, &sources), is_lost))
            .is_quiet();
    }
}

#[test]
fn a_source_that_comes_after_the_first_window_starts_a_segment_unless_it_is_listed() {
    let mut sent = rows(0..3000, &[1, 2]);
    sent.retain(|&(time, source)| source == 1 || time >= 2500);
    let outcome = receive(layout(), sent.iter().copied().map(packet));
    let report = &outcome.is_quiet().report;
    assert_eq!((report.segments.len(), report.unplaced), (2, 0));
    assert_eq!(report.sources[1].placed, 500);

    receive(
        layout().sources("1-2".parse().unwrap()),
        sent.into_iter().map(packet),
    )
    .has_file(&matrix(rows(0..3000, &[1, 2]), |time, source| {
        source == 2 && time < 2500
    }))
    .is_quiet();
}

#[test]
fn a_source_that_lags_past_the_window_is_late_and_restarts_nothing() {
    let packets = lagging(rows(0..3000, &[1, 2]), |source| 1000 * (source - 1));
    let listed = layout().sources([1, 2].into_iter().collect());
    let outcome = receive_with(listed, |builder| builder.window(100), packets);
    outcome.has_file(&matrix(rows(0..3000, &[1, 2]), |time, source| {
        source == 2 && time < 2899
    }));
    assert_eq!(outcome.warns("window(").report.restarts, 0);
}

#[test]
fn sources_restart_together() {
    let all = rows((20_000..23_000).chain(0..1000), &[1, 2, 3]);
    let mut sent: Vec<_> = all.iter().copied().enumerate().collect();
    sent.sort_by_key(|&(index, (_, source))| index as u64 + 60 * source);
    let outcome = receive(layout(), sent.into_iter().map(|(_, spot)| packet(spot)));
    assert_eq!(
        outcome.has_file(&matrix(all, |_, _| false)).report.restarts,
        1
    );
}

#[test]
fn a_reordered_packet_is_placed_although_another_source_has_restarted() {
    let (old, new) = (rows(5000..8000, &[0, 1, 2]), rows(0..3000, &[0, 1, 2]));
    let turn = |run: u64, &(time, source): &(u64, u64)| match (time, source) {
        (7980, 0) => (7981 + 40) * 2 + 1,
        (_, 1) => (time + 8000 * run) * 2,
        _ => (time + 8000 * run + 40) * 2,
    };
    let of_run = |run, all: &[_]| Vec::from_iter(all.iter().map(|one| (turn(run, one), *one)));
    let mut sent = [of_run(0, &old), of_run(1, &new)].concat();
    sent.sort();
    let sent = Vec::from_iter(sent.into_iter().map(|(_, one)| packet(one)));
    let outcome = receive(layout(), sent);
    outcome
        .has_file(&matrix([old, new].concat(), |_, _| false))
        .has_gaps(&[]);
    assert_eq!((outcome.report.restarts, outcome.report.reordered), (1, 1));
}

#[test]
fn a_new_run_fills_no_gap_of_the_old_one_however_far_a_source_lags() {
    for lag in [1450, 1490, 1600] {
        let is_lost = |run, time| run == 0 && (1602..1606).contains(&time);
        let of_run = |run| {
            rows(0..3000, &[0, 1])
                .into_iter()
                .map(move |one| (run, one))
        };
        let all = Vec::from_iter((0..2).flat_map(of_run));
        let own_tag = |&(run, (time, source)): &(u64, (u64, u64))| tag(time + 3000 * run, source);
        let mut sent = all.clone();
        sent.retain(|&(run, (time, _))| !is_lost(run, time));
        sent.sort_by_key(|&(run, (time, source))| 3000 * run + time + lag * source);
        let bytes = |one: &(u64, _)| [&packet(one.1)[..4], &payload(own_tag(one), 8)].concat();
        let outcome = receive(layout(), sent.iter().map(bytes));
        outcome.has_file(&file(all.iter().map(own_tag), 8, |tag| {
            is_lost(0, tag >> 16)
        }));
        assert_eq!(
            (outcome.report.lost, outcome.report.unplaced),
            (8, 0),
            "{lag}"
        );
    }
}

#[test]
fn a_stray_adds_no_source_and_one_source_carries_off_no_others() {
    let mut sent = rows(0..3000, &[1, 2]);
    sent.insert(50, (30_000, 77));
    sent.splice(5000..5000, rows(20_000..20_040, &[2]));
    let outcome = receive(layout(), sent.into_iter().map(packet));
    outcome.has_file(&matrix(rows(0..3000, &[1, 2]), |_, _| false));
    assert_eq!(
        (
            outcome.report.outcomes.foreign,
            outcome.report.outcomes.stray
        ),
        (1, 40)
    );
}

#[test]
fn a_vast_outage_is_every_source_s_and_is_not_filled() {
    let all = rows((0..3000).chain(30_000..30_100), &[1, 2]);
    receive_with(
        layout(),
        |builder| builder.max_fill(4096),
        all.iter().copied().map(packet),
    )
    .has_file(&matrix(all, |_, _| false))
    .has_gaps(&[(3000, 27_000), (3000, 27_000)]);
}

#[test]
fn senders_are_told_apart_by_address_and_port() {
    let senders = [
        "192.0.2.9:7",
        "192.0.2.9:8",
        "192.0.2.10:7",
        "[2001:db8::1]:7",
    ];
    let sent = |sources: &[u64]| -> Vec<_> {
        let from = |(time, source)| Sent {
            sender: senders[source as usize].parse().unwrap(),
            ..packet((time, source)).into()
        };
        rows(0..50, sources).into_iter().map(from).collect()
    };
    let by_sender = || spelled(4, "0:u16be").source(SourceField::Sender);
    let outcome = receive(by_sender(), sent(&[3, 1, 2, 0]));
    outcome.has_file(&matrix(rows(0..50, &[0, 1, 2, 3]), |_, _| false));
    assert!(
        outcome
            .report
            .sources
            .iter()
            .map(|source| &source.id)
            .eq(senders)
    );

    let listed = by_sender().sources("2001:db8::1, 192.0.2.10".parse().unwrap());
    receive(listed, sent(&[0, 2, 3]))
        .has_file(&matrix(rows(0..50, &[2, 3]), |_, _| false))
        .warns("source 192.0.2.9 ");
    let one = spelled(4, "0:u16be").matching_sender("192.0.2.9".parse().unwrap(), Some(8));
    receive(one, sent(&[0, 1, 2])).has_file(&matrix(rows(0..50, &[1]), |_, _| false));
}

#[test]
fn more_sources_than_the_limit_are_refused() {
    let all = |count| (0..count).map(|source| packet((0, source)));
    assert!(refusal(layout(), all(4097)).contains("more than 4096 sources"));
    assert_eq!(
        receive_with(
            layout().max_sources(5000),
            |builder| builder.window(8),
            all(4097)
        )
        .report
        .sources
        .len(),
        4097
    );
}

#[test]
fn the_default_window_narrows_to_fit_a_gibibyte() {
    let wide = |spot| [packet(spot), vec![1; 1000]].concat();
    let sources: Vec<_> = (0..4096).collect();
    let packets: Vec<_> = rows(0..2, &sources)
        .into_iter()
        .map(|spot| wide(spot).into())
        .collect();
    let outcome = by_copying(Receiver::builder(layout()), &packets).unwrap();
    assert_eq!(outcome.report.outcomes.placed, 8192);
    let asked = by_copying(Receiver::builder(layout()).window(2048), &packets);
    assert!(asked.unwrap_err().to_string().contains("memory("));
}

#[test]
fn a_lagging_source_loses_nothing_to_an_outage_or_a_restart() {
    for after in [40_000..42_000, 0..2000] {
        let all = rows((20_000..23_000).chain(after), &[1, 2]);
        let mut sent: Vec<_> = all.iter().copied().enumerate().collect();
        sent.sort_by_key(|&(index, (_, source))| index as u64 + 3000 * source);
        let packets = sent.into_iter().map(|(_, spot)| packet(spot));
        receive_with(layout(), |builder| builder.fill(Fill::Skip), packets)
            .has_file(&matrix(all, |_, _| false))
            .is_quiet();
    }
}

#[test]
fn a_source_that_stops_before_an_early_outage_is_still_one() {
    let sent = [
        rows(0..100, &[1, 2]),
        vec![(5000, 77)],
        rows(20_000..21_000, &[1]),
    ]
    .concat();
    let outcome = receive(layout(), sent.into_iter().map(packet));
    let placed = outcome.report.sources.iter().map(|source| source.placed);
    assert!(placed.eq([1100, 100]));
}

#[test]
fn sources_may_be_out_of_phase_by_any_part_of_a_step() {
    let is_lost = |tag| tag % 499 == 498;
    let one = |tag: u64| {
        let time = (65_000 + tag / 4 * 24 + [0, 12, 6, 21][tag as usize % 4]) as u16;
        [&time.to_be_bytes()[..], &[tag as u8 % 4], &payload(tag, 16)].concat()
    };
    let layout = spelled(3, "0:u16be").step(24).source(field("2:u8"));
    for layout in [layout.clone(), layout.sources((0..4).collect())] {
        let packets = (0..16_000).filter(|&tag| !is_lost(tag)).map(one);
        receive_with(
            layout,
            |builder| builder.window(100),
            jumbled(packets.collect(), 9, 4),
        )
        .has_file(&file(0..16_000, 16, is_lost))
        .is_quiet();
    }
}
