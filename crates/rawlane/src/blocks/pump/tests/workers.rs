//! Threads that are not alike, or do not get to run.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use super::super::worker::{SharedPump, Step, Worker};
use super::socket::Socket;
use super::*;

#[test]
fn a_thread_with_few_sources_does_not_run_ahead_of_one_with_many() {
    const KEYS: u64 = 1000;
    let layout = Layout::new(HEADER_LEN, "4:u32be".parse().unwrap()).unwrap();
    let settings = Settings {
        window: Some(256),
        has_source_queues: true,
        ..Settings::new(layout.source("0:u8".parse::<crate::SourceField>().unwrap()))
    };
    let mut placer = Placer::new(settings, QueueGeometry::copied_by_threads(40), None).unwrap();
    let source = Threads::new((2, &mut placer), "model", Arc::default()).unwrap();
    let mut threaded = Threaded::new(Pump::new(source, placer, untimed()));
    for sources in [0..1, 1..16] {
        let row = |key| {
            sources
                .clone()
                .map(move |source: u64| packet(source << 56 | key, key))
        };
        let packets = (0..KEYS).flat_map(row).collect();
        threaded
            .serve(Socket {
                packets,
                ..Socket::default()
            })
            .unwrap();
    }
    while threaded.recv(None).unwrap().is_some() {}
    let report = threaded.report();
    assert_eq!((report.outcomes.placed, report.lost), (16 * KEYS, 0));
}

#[test]
fn a_stream_ends_in_silence_only_once_each_thread_has_found_nothing() {
    let layout = Layout::new(HEADER_LEN, "4:u32be".parse().unwrap()).unwrap();
    let mut placer = Placer::new(Settings::new(layout), QueueGeometry::lent(40), None).unwrap();
    let source = Threads::new((2, &mut placer), "model", Arc::default()).unwrap();
    let team = Arc::clone(&source.team);
    let timing = Timing {
        idle_timeout: Some(DRAIN),
        ..untimed()
    };
    let pump = Mutex::new(Pump::new(source, placer, timing));
    let mut now = Instant::now();
    let mut phase_later = || {
        let mut pump = SharedPump::lock(&pump);
        now += 60 * DRAIN;
        let turn = pump.turn().unwrap();
        pump.keep_time(turn, now).unwrap();
        pump.phase
    };
    team.has_new_packets.store(true, SeqCst);
    phase_later();
    let mut workers = [0, 1].map(|seat| Worker::new(Socket::default(), Arc::clone(&team), seat));
    for (before, after) in [
        (Phase::Running, Phase::Draining),
        (Phase::Draining, Phase::Flushing),
    ] {
        for worker in &mut workers {
            assert_eq!(phase_later(), before);
            assert_eq!(worker.step(&pump).unwrap(), Step::Empty);
            worker.rest(&pump).unwrap();
        }
        assert_eq!(phase_later(), after);
    }
}
