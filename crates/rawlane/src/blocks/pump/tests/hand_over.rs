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
const KEYS: u64 = 400;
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

/// Each source loses some packets, and the last one stops for longer than the window.
fn backlog(sources: impl Iterator<Item = u8> + Clone) -> Socket {
    let all = (0..KEYS).flat_map(|key| sources.clone().map(move |source| (source, key)));
    let is_sent = |&(source, key): &(u8, u64)| {
        (key + 11 * u64::from(source)) % 97 != 96 && (source < 3 || !(150..260).contains(&key))
    };
    let datagram =
        |(source, key)| packet(u64::from(source) << 56 | key, key * 7 + u64::from(source));
    Socket {
        packets: all.filter(is_sent).map(datagram).collect(),
        read: 0,
        // A thread may be stopped anywhere between two hand-overs.
        before_read: Some(|| thread::sleep(Duration::ZERO)),
    }
}

/// A block's first key, presence and payloads.
type Contents = (u64, Vec<bool>, Vec<u8>);

fn receive(threads: u8) -> (Vec<Contents>, Report) {
    let layout = Layout::new(HEADER_LEN, "4:u32be".parse().unwrap()).unwrap();
    let layout = layout.source("0:u8".parse::<crate::SourceField>().unwrap());
    let settings = Settings {
        window: Some(WINDOW),
        block_packets: Some(64),
        memory: Some(1 << 18),
        has_source_queues: true,
        ..Settings::new(layout)
    };
    let placer = Placer::new(settings, QueueGeometry::copied_by_threads(40), None).unwrap();
    let source = Threads::new((threads.into(), &placer), "model", Arc::default()).unwrap();
    let team = Arc::clone(&source.team);
    let pump = Arc::new(Mutex::new(Pump::new(source, placer, untimed())));
    for seat in 0..threads {
        let source = backlog((seat..SOURCES).step_by(threads.into()));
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

fn check(scheduler: impl Scheduler + 'static) {
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::None);
    Runner::new(scheduler, config).run(|| {
        let (right, expected) = receive(1);
        assert_eq!(
            expected.outcomes.placed,
            backlog(0..SOURCES).packets.len() as u64
        );
        for threads in [2, 3] {
            let (blocks, report) = receive(threads);
            let counts = |one: &Report| {
                (
                    one.outcomes,
                    one.reordered,
                    crate::blocks::tests::untimed(one.clone()).sources,
                )
            };
            assert_eq!(counts(&report), counts(&expected));
            assert_eq!(blocks, right);
            assert!(report.predicted > report.received / 2);
        }
    });
}

#[test]
fn any_order_of_the_threads_gives_what_one_thread_does() {
    check(RandomScheduler::new_from_seed(1, 50));
}

#[test]
fn so_does_one_that_starves_a_thread() {
    check(PctScheduler::new_from_seed(1, 4, 50));
}
