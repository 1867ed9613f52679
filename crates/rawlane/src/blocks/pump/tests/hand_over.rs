//! Threads that hand their packets over in every order that shuttle's scheduler comes up with.

use std::ops::DerefMut;
use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::sync::Mutex;
use shuttle::{Config, MaxSteps, Runner, thread};

use super::super::threads::Threads;
use super::super::worker::{SharedPump, Step, Worker};
use super::socket::Socket;
use super::*;

const SOURCES: u8 = 4;
const ROWS: u64 = 800;
/// So narrow that a thread which ran ahead for long would make the other's packets late.
const WINDOW: usize = 64;

impl SharedPump for Mutex<Pump<Threads>> {
    fn lock(&self) -> impl DerefMut<Target = Pump<Threads>> {
        Mutex::lock(self).unwrap()
    }

    fn pause(&self) {
        thread::yield_now();
    }
}

/// The key that a source sends in a row, if it is not lost.
type Case = fn(u8, u64) -> Option<u64>;

/// Each source loses some packets, and the last one stops for longer than the window.
fn lossy(source: u8, row: u64) -> Option<u64> {
    let is_silent = source == 3 && (150..260).contains(&row);
    (row < 400 && (row + 11 * u64::from(source)) % 97 != 96 && !is_silent).then_some(row)
}

/// The gaps that sockets have after an overflow: longer than the window, and each with its own ends.
fn long_gaps(source: u8, row: u64) -> Option<u64> {
    let gap = [100..400, 170..560, 110..405, 250..550][usize::from(source)].clone();
    (!gap.contains(&row)).then_some(row)
}

/// Gaps that are just within the window, and then many short ones in a row.
fn short_gaps(source: u8, row: u64) -> Option<u64> {
    let gap = [100..160, 104..162][usize::from(source % 2)].clone();
    let is_thin = source.is_multiple_of(2) && (300..600).contains(&row) && !row.is_multiple_of(12);
    (!gap.contains(&row) && !is_thin).then_some(row)
}

fn restart(_: u8, row: u64) -> Option<u64> {
    Some(row.checked_sub(400).unwrap_or(5000 + row))
}

fn backlog(case: Case, sources: impl Iterator<Item = u8> + Clone) -> Socket {
    let all = (0..ROWS).flat_map(|row| sources.clone().map(move |source| (source, row)));
    let datagram = |(source, row)| {
        let key = u64::from(source) << 56 | case(source, row)?;
        Some(packet(key, row * 7 + u64::from(source)))
    };
    Socket {
        packets: all.filter_map(datagram).collect(),
        read: 0,
        // A thread may be stopped anywhere between two hand-overs.
        before_read: Some(|| thread::sleep(Duration::ZERO)),
    }
}

/// A block's first key, presence and payloads.
type Contents = (u64, Vec<bool>, Vec<u8>);

fn receive(case: Case, threads: u8) -> (Vec<Contents>, Report) {
    let layout = Layout::new(HEADER_LEN, "4:u32be".parse().unwrap()).unwrap();
    let layout = layout.source("0:u8".parse::<crate::SourceField>().unwrap());
    let settings = Settings {
        window: Some(WINDOW),
        block_packets: Some(64),
        memory: Some(1 << 18),
        has_source_queues: true,
        ..Settings::new(layout)
    };
    let mut placer = Placer::new(settings, QueueGeometry::copied_by_threads(40), None).unwrap();
    let source = Threads::new((threads.into(), &mut placer), "model", Arc::default()).unwrap();
    let team = Arc::clone(&source.team);
    let pump = Arc::new(Mutex::new(Pump::new(source, placer, untimed())));
    for seat in 0..threads {
        let source = backlog(case, (seat..SOURCES).step_by(threads.into()));
        let (team, pump) = (Arc::clone(&team), Arc::clone(&pump));
        let mut worker = Worker::new(source, Arc::clone(&team), seat.into());
        thread::spawn(move || {
            while worker.step(&*pump).unwrap() != Step::Ended {}
            team.leave(seat.into());
        });
    }
    let mut blocks = Vec::new();
    loop {
        let mut locked = SharedPump::lock(&*pump);
        if let Some(block) = locked.recv(Some(Duration::ZERO)).unwrap().map(Block) {
            drop(locked);
            blocks.push((
                block.first_key(),
                block.present().into(),
                block.payload().into(),
            ));
        } else if locked.is_finished() {
            return (blocks, locked.report().clone());
        } else {
            drop(locked);
            thread::yield_now();
        }
    }
}

fn check(case: Case, scheduler: impl Scheduler + 'static) {
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::None);
    Runner::new(scheduler, config).run(move || {
        let (right, expected) = receive(case, 1);
        assert_eq!(
            expected.outcomes.placed,
            backlog(case, 0..SOURCES).packets.len() as u64
        );
        for threads in [2, 3] {
            let (blocks, report) = receive(case, threads);
            let counts = |one: &Report| {
                (
                    one.outcomes,
                    (one.reordered, one.restarts, one.copied),
                    crate::blocks::tests::untimed(one.clone()).sources,
                )
            };
            assert_eq!(counts(&report), counts(&expected));
            assert_eq!(blocks, right);
            assert_eq!(report.hit_rate, 0.0);
            assert!(report.predicted > report.received / 2);
        }
    });
}

#[test]
fn any_order_of_the_threads_gives_what_one_thread_does() {
    check(lossy, RandomScheduler::new_from_seed(1, 50));
}

#[test]
fn so_does_one_that_starves_a_thread() {
    check(lossy, PctScheduler::new_from_seed(1, 4, 50));
}

fn check_with_both(case: Case) {
    check(case, RandomScheduler::new_from_seed(1, 25));
    check(case, PctScheduler::new_from_seed(1, 4, 25));
}

#[test]
fn a_thread_crosses_a_long_gap_only_after_the_others_older_packets() {
    check_with_both(long_gaps);
}

#[test]
fn nor_do_shorter_gaps_let_it_run_ahead() {
    check_with_both(short_gaps);
}

#[test]
fn nor_does_a_restart() {
    check_with_both(restart);
}
