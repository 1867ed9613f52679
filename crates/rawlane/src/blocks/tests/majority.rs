//! Most sources decide where the count is, whichever came first.

use super::*;

const ROWS: u64 = 3000;

fn layout(is_listed: bool) -> Layout {
    let layout = spelled(8, "0:u32be").source(field("4:u32be"));
    match is_listed {
        true => layout.sources("0-7".parse().unwrap()),
        false => layout,
    }
}

/// Eight sources send `burst` packets in turn. `key` gives a source's key at a time, if it sends.
fn sent(burst: usize, key: impl Fn(u64, u64) -> Option<u64>) -> Vec<Vec<u8>> {
    let times = Vec::from_iter(0..2 * ROWS);
    let packet = |(source, time): (u64, u64)| {
        let header = key(source, time)? << 32 | source;
        Some([&header.to_be_bytes()[..], &payload(time << 8 | source, 8)].concat())
    };
    let turns = times.chunks(burst).flat_map(|times| {
        (0..8).flat_map(move |source| times.iter().map(move |&time| (source, time)))
    });
    turns.filter_map(packet).collect()
}

/// The output has all that the sources from 1 on have sent from this time on.
#[track_caller]
fn assert_has_the_others(outcome: &Outcome, from: u64) {
    let written: std::collections::HashSet<_> = outcome.file.chunks(8).collect();
    let tags = (from..2 * ROWS).flat_map(|time| (1..8).map(move |source| time << 8 | source));
    let absent = tags.filter(|&tag| !written.contains(&payload(tag, 8)[..]));
    assert_eq!(absent.count(), 0, "{:?}", outcome.report);
}

#[test]
fn one_source_that_misses_a_restart_does_not_hold_the_others_back() {
    for (first_run, is_listed, burst) in [
        (ROWS, false, 1),
        (ROWS, true, 1),
        (ROWS, false, 20),
        (500, false, 1),
        (500, true, 20),
    ] {
        let key =
            |source, time| Some(time - first_run * u64::from(source > 0 && time >= first_run));
        let outcome = receive(layout(is_listed), sent(burst, key));
        assert_has_the_others(&outcome, 0);
        let report = &outcome.warns("source 0 ").report;
        let lost = report.sources[1..].iter().map(|source| source.lost);
        assert_eq!((lost.sum::<u64>(), report.restarts), (0, 1), "{report:?}");
    }
}

#[test]
fn one_source_that_misses_a_jump_does_not_hold_the_others_back() {
    let key = |source, time| Some(time + 1_000_000 * u64::from(source > 0 && time >= ROWS));
    assert_has_the_others(&receive(layout(false), sent(1, key)), 0);
}

#[test]
fn a_source_with_a_wrong_clock_does_not_win_by_coming_first() {
    for (head_start, is_listed) in [(2500, false), (2500, true), (2000, false), (2046, false)] {
        for wrong in [63_000, 137_000] {
            let key = |source, time| match source {
                0 => Some(wrong + time),
                _ => (time >= head_start).then_some(100_000 + time),
            };
            let outcome = receive(layout(is_listed), sent(1, key));
            assert_has_the_others(&outcome, head_start);
        }
    }
}

#[test]
fn sources_that_come_one_by_one_take_over_once_they_are_most() {
    for is_listed in [false, true] {
        let key = |source, time| match source {
            0 => Some(137_000 + time),
            _ => (time >= 2500 + 100 * source).then_some(100_000 + time),
        };
        assert_has_the_others(&receive(layout(is_listed), sent(1, key)), 3200);
    }
}

#[test]
fn a_duplicate_of_a_source_that_lags_holds_up_none_of_its_packets() {
    for (lag, delay) in [(100, 0), (1900, 0), (1900, 30)] {
        let packet = |key: u64, source: u64| {
            let header = key << 32 | source;
            [&header.to_be_bytes()[..], &payload(key << 8 | source, 8)].concat()
        };
        let mut sent = Vec::new();
        for time in 0..2 * ROWS + lag {
            sent.extend(
                (0..7)
                    .filter(|_| time < 2 * ROWS)
                    .map(|source| packet(time, source)),
            );
            sent.extend(time.checked_sub(lag).map(|key| packet(key, 7)));
            sent.extend((time == ROWS).then(|| packet(time - lag - delay, 7)));
        }
        let outcome = receive(layout(true), sent);
        assert_has_the_others(outcome.has_gaps(&[]), 0);
        assert_eq!(outcome.report.outcomes.duplicate, 1);
    }
}

#[test]
fn a_burst_of_more_sources_on_another_count_does_not_take_over() {
    for (from, len) in [
        (500, 5),
        (500, 40),
        (4000, 5),
        (4000, 40),
        (2040, 20),
        (500, 200),
        (3000, 200),
    ] {
        let key = |source, time| match source {
            0 => Some(137_000 + time),
            _ => (from..from + len).contains(&time).then_some(time),
        };
        let outcome = receive(layout(false), sent(1, key));
        outcome.has_file(&file((0..2 * ROWS).map(|time| time << 8), 8, |_| false));
        assert!(outcome.report.segments.len() <= 1 + usize::from(len > 48));
    }
}

#[test]
fn a_source_that_was_outnumbered_comes_back_when_the_others_stop() {
    let key = |source, time| match source {
        0 => Some(137_000 + time),
        _ => (2500..5000).contains(&time).then_some(time),
    };
    let outcome = receive(layout(false), sent(1, key));
    let last = file((5300..2 * ROWS).map(|time| time << 8), 8, |_| false);
    assert!(outcome.file.ends_with(&last), "{:?}", outcome.report);
}
