//! Feeds on a card: many on one thread, and polled without the kernel.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use rawlane::{Backend, Format, GapState, Layout, Messages, Receiver, ReceiverBuilder};

use crate::common::{in_manual_sim, in_sim, nic};
use crate::kinds::HANG;
use crate::traffic::{Path, Quirk};

fn mold(number: u64) -> Vec<u8> {
    [
        &b"SESSION  1"[..],
        &number.to_be_bytes(),
        &[0, 1],
        &message(number),
    ]
    .concat()
}

fn message(number: u64) -> Vec<u8> {
    [&[0, 8][..], &number.to_le_bytes()].concat()
}

fn send(port: u16, numbers: &[u64]) {
    for &number in numbers {
        nic::inject(&Path::unicast(port).frame(&mold(number), Quirk::None));
    }
}

/// Its backup is on the next port.
fn listen(port: u16, options: impl FnOnce(ReceiverBuilder) -> ReceiverBuilder) -> Receiver {
    let builder = Receiver::builder(Layout::preset(Format::MoldUdp64)).backend(Backend::Mlx5);
    let builder = options(builder).backup(Path::unicast(port + 1).endpoint(), None);
    builder.listen(Path::unicast(port).endpoint()).unwrap()
}

#[track_caller]
fn expect(receiver: &mut Receiver, numbers: &[u64]) {
    let (expected, mut file) = (
        Vec::from_iter(numbers.iter().flat_map(|&one| message(one))),
        Vec::new(),
    );
    while file.len() < expected.len() {
        receiver
            .recv_timeout(HANG)
            .unwrap()
            .unwrap()
            .write_to(&mut file)
            .unwrap();
    }
    assert_eq!(file, expected);
}

#[test]
fn two_hundred_feeds_with_two_legs_fit_in_a_gibibyte() {
    in_sim("--memlock 1G", || {
        let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current = limit.maximum;
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let ports = (5000..5400).step_by(2);
        let mut feeds = Vec::from_iter(ports.map(|port| (port, listen(port, |all| all))));
        for (port, receiver) in &mut feeds {
            send(*port, &[1, 3, 4]);
            send(*port + 1, &[1, 2, 4]);
            expect(receiver, &[1, 2, 3, 4]);
            assert_eq!(receiver.report().warnings, [""; 0]);
        }
    });
}

#[test]
fn a_retransmission_from_another_thread_fills_a_gap_that_it_was_told_of() {
    in_sim("", || {
        let (tell, told) = std::sync::mpsc::channel();
        let hook = move |event| _ = tell.send(event);
        let mut receiver = listen(5000, |all| all.latency(10 * HANG).on_gap_event(hook));
        let retransmissions = receiver.retransmissions().unwrap();
        let fetcher = std::thread::spawn(move || {
            let gap: rawlane::GapEvent = told.recv().unwrap();
            (gap.key..gap.key + gap.len)
                .for_each(|number| retransmissions.push(&mold(number)).unwrap());
            [gap, told.recv().unwrap(), told.recv().unwrap()].map(|event| (event.state, event.key))
        });
        [5000, 5001]
            .into_iter()
            .for_each(|port| send(port, &[1, 2, 5]));
        expect(&mut receiver, &[1, 2, 3, 4, 5]);
        let (opened, filled) = (GapState::Opened, GapState::Filled);
        assert_eq!(
            fetcher.join().unwrap(),
            [(opened, 3), (filled, 3), (filled, 4)]
        );
    });
}

/// A card's events are what a receiver would ask the kernel for.
#[test]
fn polling_reads_nothing_from_the_kernel() {
    let reads = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        let line = counts.lines().find_map(|line| line.strip_prefix("syscr: "));
        line.unwrap().parse::<u64>().unwrap()
    };
    in_sim("", || {
        for is_busy in [false, true] {
            let mut receiver = listen(5000, |all| all.busy_poll(is_busy));
            [5000, 5001]
                .into_iter()
                .for_each(|port| send(port, &[1, 2]));
            expect(&mut receiver, &[1, 2]);
            let (start, before, own) = (Instant::now(), reads(), reads());
            while start.elapsed() < Duration::from_millis(300) {
                let timeout = Duration::from_millis(20 * u64::from(is_busy));
                assert!(receiver.recv_timeout(timeout).unwrap().is_none());
            }
            assert_eq!(reads() - own, own - before);
        }
    });
}

/// What each of three legs brings. They fill their packets differently, lose, repeat, reorder and
/// damage some, and send heartbeats. A second session follows the first.
fn disturbed_feed(seed: u64) -> Vec<(usize, Vec<u8>, Quirk)> {
    let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
    for session in [b"SESSION  1", b"SESSION  2"] {
        let packet = |first: u64, count: u16| {
            let header = [&session[..], &first.to_be_bytes(), &count.to_be_bytes()].concat();
            let messages = (first..first + u64::from(count)).flat_map(message);
            Vec::from_iter(header.into_iter().chain(messages))
        };
        for first in (1..600).step_by(3) {
            let (mut legs, start) = ([0, 1, 2], all.len());
            rng.shuffle(&mut legs);
            for leg in legs {
                let mut send = |datagram, quirk| all.push((leg, datagram, quirk));
                match if first < 30 { 99 } else { rng.u8(..100) } {
                    0..4 => {}
                    4 => send(packet(first, 3), Quirk::BadUdpChecksum),
                    5 => send(packet(first, 3), Quirk::Tagged),
                    6 => send(packet(first, 3)[..45].to_vec(), Quirk::None),
                    7 => send(packet(first, 0), Quirk::None),
                    8 => send(packet(first - 1, 4), Quirk::None),
                    9 => [(first + 1, 2), (first, 1)]
                        .into_iter()
                        .for_each(|(first, count)| send(packet(first, count), Quirk::None)),
                    _ => send(packet(first, 3), Quirk::None),
                }
            }
            if first > 30 && rng.u8(..50) == 0 {
                all[start - 3..].reverse();
            }
        }
    }
    all
}

#[test]
fn messages_are_those_of_blocks_and_most_are_handed_over_where_they_came() {
    let ipv6 = Path::new("[2001:db8::9]:1234", "[2001:db8::1]:5002");
    let (main, backup, other) = (
        Path::unicast(5000),
        Path::unicast(5001),
        Path::unicast(5002),
    );
    // One leg, legs in one queue, and a queue for each.
    let rigs = [&[main][..], &[main, backup, other], &[main, backup, ipv6]];
    let receive = |legs: &[Path], seed: u64, as_messages: bool| {
        let builder = Receiver::builder(Layout::preset(Format::MoldUdp64)).backend(Backend::Mlx5);
        let add = |builder: ReceiverBuilder, leg: &Path| builder.backup(leg.endpoint(), None);
        let builder = legs[1..]
            .iter()
            .fold(builder.latency(10 * HANG).window(8), add);
        let mut receiver = builder.listen(main.endpoint()).unwrap();
        let (mut got, mut packets, mut in_place) = (Vec::new(), 0, 0);
        let mut take = |receiver: &mut Receiver, timeout| {
            let mut note = |segment: u64, key: u64, payload: &[u8]| {
                let keyed = payload.chunks(10).zip(key..);
                got.extend(keyed.map(|(message, key)| (segment, key, message.to_vec())));
            };
            if as_messages {
                let handle = |it: &Messages<'_>| {
                    note(it.segment, it.first_key, it.payload);
                    assert!(it.header.starts_with(b"SESSION") && it.header.len() == 20);
                    packets += 1;
                    in_place += u64::from(it.header.as_ptr_range().end == it.payload.as_ptr());
                };
                return receiver.recv_messages(timeout, handle).unwrap();
            }
            let (block, mut payloads) = (receiver.recv_timeout(timeout).unwrap(), Vec::new());
            let write = |block: &rawlane::Block| {
                block.write_to(&mut payloads).unwrap();
                note(block.segment(), block.first_key(), &payloads);
            };
            block.inspect(write).is_some()
        };
        let feed = disturbed_feed(seed)
            .into_iter()
            .filter(|(leg, ..)| *leg < legs.len());
        for (nth, (leg, datagram, quirk)) in feed.enumerate() {
            nic::inject(&legs[leg].frame(&datagram, quirk));
            if nth + 1 == legs.len() {
                assert!(take(&mut receiver, HANG));
            }
            while take(&mut receiver, Duration::ZERO) {}
        }
        receiver.stop();
        while !receiver.is_finished() {
            nic::step();
            take(&mut receiver, Duration::ZERO);
        }
        let report = receiver.report();
        assert!(!as_messages || (packets == report.outcomes.placed && 3 * in_place > packets));
        (got, report.outcomes, report.gaps.clone())
    };
    in_manual_sim("", || {
        for (seed, legs) in (0..6).zip(rigs.iter().cycle()) {
            let (got, outcomes, gaps) = receive(legs, seed, true);
            assert!(got.len() > 900 && got.iter().all(|(_, key, it)| *it == message(*key)));
            assert!(got.is_sorted_by(|one, next| (one.0, one.1) < (next.0, next.1)));
            assert!(
                (got, outcomes, gaps) == receive(legs, seed, false),
                "seed {seed}"
            );
        }
    });
}

#[test]
fn a_backlog_comes_as_messages_in_order_and_a_hole_is_given_up_in_time() {
    in_sim("", || {
        let mut receiver = listen(5000, |all| all.latency(Duration::from_millis(50)));
        let numbers = Vec::from_iter((1..400).filter(|&number| number != 300));
        for &number in &numbers {
            [5001, 5000]
                .into_iter()
                .for_each(|port| send(port, &[number]));
        }
        for &number in &numbers {
            let check = |it: &Messages<'_>| {
                assert_eq!((it.first_key, it.payload), (number, &message(number)[..]))
            };
            assert!(receiver.recv_messages(HANG, check).unwrap());
        }
        let never = |_: &Messages<'_>| panic!("a packet came twice");
        assert!(
            !receiver
                .recv_messages(Duration::from_millis(5), never)
                .unwrap()
        );
        receiver.stop_handle().stop();
        assert!(!receiver.recv_messages(HANG, never).unwrap() && receiver.is_finished());
        assert_eq!(receiver.report().gaps, [(300, 1)]);
    });
}

#[test]
fn only_a_feed_that_has_given_no_blocks_gives_messages() {
    let read =
        |format| Receiver::builder(Layout::preset(format)).read_datagrams([1, 3, 2].map(mold));
    let refusal = |mut receiver: Receiver| {
        receiver
            .recv_messages(HANG, |_| ())
            .unwrap_err()
            .to_string()
    };
    let (mut feed, mut keys) = (read(Format::MoldUdp64).unwrap(), Vec::new());
    while feed
        .recv_messages(HANG, |it| keys.push(it.first_key))
        .unwrap()
    {}
    assert_eq!(keys, [1, 2, 3]);
    assert!(refusal(read(Format::Rtp).unwrap()).contains("only a feed"));
    let mut feed = read(Format::MoldUdp64).unwrap();
    feed.recv().unwrap();
    assert!(refusal(feed).contains("from the first call on"));
}

/// The key and the payload of each packet that is there now, as messages or as blocks.
fn take_all(receiver: &mut Receiver, as_messages: bool) -> Vec<(u64, Vec<u8>)> {
    let mut all = Vec::new();
    if as_messages {
        let mut note = |it: &Messages<'_>| all.push((it.first_key, it.payload.to_vec()));
        while receiver.recv_messages(Duration::ZERO, &mut note).unwrap() {}
    } else {
        while let Some(block) = receiver.recv_timeout(Duration::ZERO).unwrap() {
            all.push((block.first_key(), block.packet(0).unwrap().to_vec()));
        }
    }
    all
}

#[test]
fn a_backup_leads_while_it_agrees_with_the_main_leg_and_no_longer() {
    in_manual_sim("", || {
        for as_messages in [false, true] {
            let mut receiver = listen(5000, |all| all.latency(10 * HANG));
            // The legs have been joined one after the other.
            send(5000, &[1, 2]);
            send(5001, &[2]);
            match as_messages {
                true => assert!(receiver.recv_messages(HANG, |_| ()).unwrap()),
                false => assert!(receiver.recv_timeout(HANG).unwrap().is_some()),
            }
            take_all(&mut receiver, as_messages);
            let mut bring = |port: u16, number: u64, is_other: bool| {
                let mut packet = mold(number);
                *packet.last_mut().unwrap() ^= u8::from(is_other);
                nic::inject(&Path::unicast(port).frame(&packet, Quirk::None));
                take_all(&mut receiver, as_messages)
            };
            for number in 3..600 {
                let due = [(number, message(number))];
                let (first, second) = match number {
                    20..30 | 590.. => (5001, 5000),
                    _ => (5000, 5001),
                };
                let got =
                    [first, second].map(|port| bring(port, number, port == 5001 && number > 30));
                assert_eq!(got[usize::from(number >= 590)], due, "{as_messages}");
            }
            assert!(receiver.report().outcomes.foreign > 0);
        }
    });
}

#[test]
fn a_function_that_panics_has_had_its_packet_and_one_may_push_or_stop() {
    in_manual_sim("", || {
        let mut receiver = listen(5000, |all| all.latency(10 * HANG));
        let (resent, stop) = (receiver.retransmissions().unwrap(), receiver.stop_handle());
        send(5000, &[1]);
        send(5001, &[1]);
        assert!(receiver.recv_messages(HANG, |_| ()).unwrap());
        let mut keys = Vec::new();
        // Every third packet is pushed, and the card brings it as well.
        for number in 2..=40 {
            send(5000, &[number]);
            let mut handle = |it: &Messages<'_>| {
                keys.push(it.first_key);
                match it.first_key {
                    40 => stop.stop(),
                    key if key % 3 == 0 => {
                        (key..key + 2).for_each(|one| resent.push(&mold(one)).unwrap())
                    }
                    key if key % 5 == 0 => resume_unwind(Box::new(())),
                    _ => {}
                }
            };
            for _ in 0..3 {
                _ = catch_unwind(AssertUnwindSafe(|| {
                    receiver.recv_messages(Duration::ZERO, &mut handle).unwrap()
                }));
            }
        }
        while !receiver.is_finished() {
            nic::step();
            assert_eq!(take_all(&mut receiver, true), []);
        }
        assert_eq!(keys, Vec::from_iter(2..=40));
        assert_eq!(receiver.report().outcomes.placed, 40);
    });
}

#[test]
fn short_packets_with_a_short_count_come_as_messages_up_to_the_limit() {
    in_manual_sim("", || {
        let layout = || {
            Layout::new(3, "0:u16le".parse().unwrap())
                .unwrap()
                .count("2:u8".parse().unwrap())
        };
        let builder = Receiver::builder(layout()).backend(Backend::Mlx5);
        let path = Path::unicast(5000);
        let mut receiver = (builder
            .latency(10 * HANG)
            .packets(599)
            .listen(path.endpoint()))
        .unwrap();
        let (mut got, mut sent) = (Vec::new(), Vec::new());
        for key in (65_000..66_000_u64).step_by(2) {
            let payload = vec![key as u8; 1 + key as usize % 37 * (key as usize % 5) * 9];
            let packet = [&(key as u16).to_le_bytes()[..], &[2], &payload].concat();
            nic::inject(&path.frame(&packet, Quirk::None));
            if sent.is_empty() {
                let note = |it: &Messages<'_>| got.push((it.first_key, it.payload.to_vec()));
                assert!(receiver.recv_messages(HANG, note).unwrap());
            }
            sent.push((key, payload));
            got.extend(take_all(&mut receiver, true));
        }
        assert!(got == sent[..300]);
        assert_eq!(receiver.report().outcomes.placed, 300);
    });
}
