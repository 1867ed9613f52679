//! Blocks in shared memory, between real processes.

mod common;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use common::*;
use rawlane::{Block, Capture, ErrorKind, Layout, Pattern, Receiver, ReceiverBuilder, SourceField};
use serde_json::json;

const LEN: usize = 1000;
/// Makes a test that has been started again hoard blocks.
const HOARDER: &str = "RAWLANE_TEST_HOARDER";

/// Tests outside a private network share one set of names.
fn own_name() -> String {
    let test = thread::current().name().unwrap().replace(':', "");
    format!("{}-{test:.50}", std::process::id())
}

fn attach_soon(name: &str) -> Receiver {
    let mut attached = None;
    wait_until("the name is served", || {
        attached = Receiver::attach(name).ok();
        attached.is_some()
    });
    attached.unwrap()
}

fn builder() -> ReceiverBuilder {
    Receiver::builder(Layout::new(8, "0:u64be".parse().unwrap()).unwrap())
}

fn read(builder: ReceiverBuilder, capture: Vec<u8>) -> Receiver {
    let capture = Capture::from_reader(std::io::Cursor::new(capture)).unwrap();
    builder.read(capture).unwrap()
}

fn blocks(receiver: &mut Receiver) -> impl Iterator<Item = Block> {
    std::iter::from_fn(|| receiver.recv().unwrap())
}

fn written(receiver: &mut Receiver) -> Vec<u8> {
    let mut bytes = Vec::new();
    blocks(receiver).for_each(|block| block.write_to(&mut bytes).unwrap());
    bytes
}

/// All that a block shows.
fn facts(block: &Block) -> String {
    let slots: Vec<_> = (0..block.len())
        .map(|slot| (block.packet(slot), block.header(slot), block.source(slot)))
        .collect();
    let (arrays, mut file) = ([block.array(0), block.array(1)], Vec::new());
    block.write_to(&mut file).unwrap();
    let notes = (
        block.present(),
        block.timestamps(),
        block.packets_per_frame(),
    );
    format!("{block:?} {slots:?} {arrays:?} {notes:?} {file:?}")
}

/// The line of /proc/self/maps that holds the block.
fn mapping_of(block: &Block) -> String {
    let (address, maps) = (
        block.payload().as_ptr().addr(),
        fs::read_to_string("/proc/self/maps"),
    );
    let holds = |line: &&str| {
        let ends = line.split([' ', '-']).take(2);
        let ends: Vec<_> = ends
            .map(|end| usize::from_str_radix(end, 16).unwrap())
            .collect();
        (ends[0]..ends[1]).contains(&address)
    };
    maps.unwrap().lines().find(holds).unwrap().into()
}

fn send_keys(keys: std::ops::Range<u64>) {
    send_all(GROUP, keys.map(|key| datagram(key, LEN)));
}

#[test]
fn a_consumer_sees_what_the_receiver_sees() {
    let keys = || (0..3000_u64).filter(|key| key % 97 != 5 && !(1000..1900).contains(key));
    let even = || capture_of_keys(keys(), 64);
    let uneven = capture(keys().map(|key| {
        datagram(
            key,
            if key == 2500 {
                9900
            } else {
                1 + key as usize % 50
            },
        )
    }));
    let two_sources = capture(
        keys().flat_map(|key| [1, 2].map(|id| [&key.to_be_bytes()[..], &[id; 40]].concat())),
    );
    let layout = || Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
    let dealt = layout().pattern(Pattern::new([(0, 16), (1, 32), (0, 16)]).unwrap());
    let sourced = layout().source("8:u8".parse::<rawlane::Field>().unwrap());
    for (layout, capture) in [
        (layout(), even()),
        (layout(), uneven),
        (dealt, even()),
        (sourced, two_sources),
    ] {
        let name = own_name();
        let builder = Receiver::builder(layout)
            .timestamps(true)
            .block_packets(128);
        let mut receiver = read(builder.share(&name).unwrap(), capture);
        let consumer = thread::spawn(move || {
            let mut attached = Receiver::attach(&name).unwrap();
            let seen: Vec<_> = blocks(&mut attached).map(|block| facts(&block)).collect();
            (seen, attached.report().clone())
        });
        let sent: Vec<_> = blocks(&mut receiver).map(|block| facts(&block)).collect();
        let (seen, report) = consumer.join().unwrap();
        assert!(sent.len() > 20 && seen == sent);
        assert!(report.lost > 900);
        assert_eq!(&report, receiver.report());
    }
}

#[test]
fn a_capture_waits_for_a_consumer_and_goes_at_its_pace() {
    let (scratch, name) = (Scratch::new(), own_name());
    scratch.write("in.pcap", &capture_of_keys(0..20_000, LEN));
    let options = "--window 16 --memory 1MiB --report report.json";
    let recv = scratch.start(&format!("recv in.pcap {LAYOUT} --share {name} {options}"));
    assert!(written(&mut attach_soon(&name)) == payloads(0..20_000, LEN));
    recv.finish().exits(0).says("waiting for a consumer");
    let report = scratch.ledger("report.json");
    assert_reports(
        &report,
        json!({"received": 20_000, "lost": 0, "unconsumed": 0}),
    );
}

#[test]
fn the_card_writes_where_two_consumers_read() {
    in_sim("--lossless --strict", || {
        let scratch = Scratch::new();
        let options = "--backend mlx5 --payload-len 1000 --packets 5000 --ring 64 --share beam";
        let recv = scratch.listen(&format!("udp://{GROUP} {LAYOUT} {options}"));
        let mut consumers = [(); 2].map(|()| Receiver::attach("beam").unwrap());
        send_keys(0..5000);
        // The command has ended by the time they read.
        recv.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..5000, LEN));
        let first = consumers[0].recv().unwrap().unwrap();
        let mapping = mapping_of(&first);
        assert!(
            mapping.contains(" r--s ") && mapping.contains("memfd:rawlane"),
            "{mapping}"
        );
        assert!([first.payload(), &written(&mut consumers[0])].concat() == payloads(0..5000, LEN));
        assert!(written(&mut consumers[1]) == payloads(0..5000, LEN));
        assert!(consumers[1].report().hit_rate > 0.9);
    });
}

/// Takes blocks, and gives none back.
fn hoard() {
    let mut attached = Receiver::attach("beam").unwrap();
    eprintln!("attached");
    let mut held = Vec::new();
    for block in blocks(&mut attached) {
        held.push(block);
        eprintln!("holding {}", held.len());
    }
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_killed_consumer_gives_its_blocks_back() {
    if env::var_os(HOARDER).is_some() {
        return hoard();
    }
    in_empty_network(|| {
        let scratch = Scratch::new();
        let layout = Layout::new(8, "0:u64be".parse().unwrap())
            .unwrap()
            .payload_len(LEN);
        let builder = Receiver::builder(layout).backend(rawlane::Backend::Socket);
        let small = builder.window(4).block_packets(16).memory(1 << 20);
        let address = "127.0.0.1:5000";
        let listening = small
            .share("beam")
            .unwrap()
            .listen(format!("udp://{address}").parse().unwrap());
        let mut receiver = listening.unwrap();
        let (program, current) = (env::current_exe().unwrap(), thread::current());
        let (program, test) = (program.display(), current.name().unwrap());
        let mut hoarder = scratch.start_shell(&format!(
            "{HOARDER}=1 exec '{program}' --nocapture --exact {test}"
        ));
        hoarder.wait_for_line("attached");

        let mut next_key = 0;
        let mut send_a_block = |receiver: &mut Receiver| {
            send_all(
                address,
                (next_key..next_key + 16).map(|key| datagram(key, LEN)),
            );
            next_key += 16;
            wait_until("they are taken", || {
                drop(receiver.recv_timeout(Duration::from_millis(1)).unwrap());
                receiver.report().received == next_key
            });
        };
        (0..100).for_each(|_| send_a_block(&mut receiver));
        hoarder.wait_for_line("holding 5");
        hoarder.signal("KILL");
        hoarder.finish();
        wait_until("its death is noticed", || {
            drop(receiver.recv_timeout(Duration::ZERO).unwrap());
            receiver.report().unconsumed == Some(100 * 16)
        });

        // Three times the memory goes through to the next consumer.
        let mut heir = Receiver::attach("beam").unwrap();
        let mut consumed = 0;
        let mut consume = |block: Block| {
            let keys = (block.first_key()..).zip(0..block.len());
            for (key, found) in keys.filter_map(|(key, slot)| Some((key, block.packet(slot)?))) {
                assert_eq!(found, payload(key, LEN));
                consumed += 1;
            }
        };
        for _ in 0..200 {
            send_a_block(&mut receiver);
            consume(heir.recv().unwrap().unwrap());
        }
        receiver.stop();
        blocks(&mut receiver).for_each(drop);
        blocks(&mut heir).for_each(&mut consume);
        let report = receiver.report();
        assert_eq!((consumed, report.lost), (200 * 16, 0));
        assert_eq!(report.unconsumed, Some(100 * 16));
        assert!(
            report
                .warnings
                .iter()
                .any(|warning| warning.contains("no consumer"))
        );
    });
}

const LOOPBACK: &str = "127.0.0.1:5000";

/// Records and shares as `beam`, with memory for about sixty blocks of 16 packets.
fn record_and_share(scratch: &Scratch) -> Running {
    let sizes = format!("--payload-len {LEN} --block-packets 16 --window 4 --memory 1MiB");
    scratch.listen(&format!(
        "udp://{LOOPBACK} {LAYOUT} {sizes} --backend socket --share beam"
    ))
}

fn send_block(number: u64) {
    let keys = number * 16..(number + 1) * 16;
    send_all(LOOPBACK, keys.map(|key| datagram(key, LEN)));
}

#[track_caller]
fn assert_sound(block: &Block) {
    let keys = block.first_key()..block.first_key() + block.len() as u64;
    assert!(block.payload() == payloads(keys, LEN), "{block:?}");
}

#[test]
fn consumers_that_fall_behind_cost_nobody_else_a_packet() {
    const BLOCKS: u64 = 600;
    in_empty_network(|| {
        let scratch = Scratch::new();
        let recv = record_and_share(&scratch);
        let mut quick = Receiver::attach("beam").unwrap();
        // Each begins at another time, so that they hold different blocks.
        let mut laggards: Vec<(Receiver, u64, Vec<Block>)> = Vec::new();
        let mut looked_at = 0;
        for number in 0..BLOCKS {
            if number % 50 == 0 && laggards.len() < 5 {
                laggards.push((Receiver::attach("beam").unwrap(), number, Vec::new()));
            }
            send_block(number);
            let block = quick.recv().unwrap().unwrap();
            assert_eq!((block.first_key(), block.len()), (number * 16, 16));
            assert_sound(&block);

            // The first keeps all that it gets, the second seldom looks, and the others never do.
            let (hoarder, _, kept) = &mut laggards[0];
            kept.extend(hoarder.recv_timeout(Duration::ZERO).unwrap());
            if number % 100 == 99 {
                assert_sound(&laggards[1].0.recv().unwrap().unwrap());
                looked_at += 1;
            }
        }
        recv.signal("TERM");
        recv.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..BLOCKS * 16, LEN));
        assert!(quick.recv().unwrap().is_none());
        assert_eq!((quick.report().lost, quick.report().missed_blocks), (0, 0));

        for (index, (mut laggard, first, mut kept)) in laggards.into_iter().enumerate() {
            kept.extend(blocks(&mut laggard));
            kept.iter().for_each(assert_sound);
            let got = kept.len() as u64 + if index == 1 { looked_at } else { 0 };
            let report = laggard.report();
            assert!(report.missed_blocks > 300, "{report:?}");
            assert_eq!(got + report.missed_blocks, BLOCKS - first);
            assert_eq!(report.missed_packets, report.missed_blocks * 16);
            assert!(
                report
                    .warnings
                    .iter()
                    .any(|warning| warning.contains("fell behind"))
            );
        }
    });
}

#[test]
fn the_least_memory_serves_a_prompt_consumer_beside_a_stopped_one() {
    in_empty_network(|| {
        for window in [4, 128] {
            let listen = |kib: usize| {
                let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
                let builder = Receiver::builder(layout.payload_len(100));
                let sized = builder.window(window).block_packets(16).memory(kib << 10);
                let shared = sized.backend(rawlane::Backend::Socket).share("beam");
                (shared.unwrap()).listen(format!("udp://{LOOPBACK}").parse().unwrap())
            };
            let mut receiver = (1..1000).find_map(|kib| listen(kib).ok()).unwrap();
            let [mut stopped, mut prompt] = [(); 2].map(|()| Receiver::attach("beam").unwrap());
            let burst = window.max(16) as u64;
            for first in (0..20).map(|round| round * burst) {
                // One late packet holds a whole window back, whose blocks then come at once.
                let mut keys: Vec<_> = (first..first + burst).collect();
                keys[..window - 1].rotate_left(1);
                send_all(LOOPBACK, keys.into_iter().map(|key| datagram(key, 100)));
                blocks(&mut receiver).find(|block| block.first_key() == first + burst - 16);
                for key in (first..first + burst).step_by(16) {
                    let block = prompt.recv_timeout(Duration::from_secs(30)).unwrap();
                    assert_eq!(block.map(|block| block.first_key()), Some(key), "{window}");
                }
            }
            assert_eq!(receiver.report().lost, 0);
            assert!(stopped.report().missed_blocks > 0);
        }
    });
}

#[test]
fn a_consumers_report_is_current_though_it_takes_no_block() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let _recv = record_and_share(&scratch);
        let mut idle = Receiver::attach("beam").unwrap();
        assert_eq!(idle.report().backend, "socket");
        let mut quick = Receiver::attach("beam").unwrap();
        for number in (0..100).filter(|&number| number != 3) {
            send_block(number);
            blocks(&mut quick).find(|block| block.first_key() == number * 16);
        }
        wait_until("the report has it all", || {
            idle.report().received == 99 * 16
        });
        assert_eq!(idle.report().gaps, [(48, 16)]);
        assert!(idle.report().missed_blocks > 0);

        // What waits for it in the receiver has come too.
        idle.stop();
        let rest: Vec<_> = blocks(&mut idle).map(|block| block.first_key()).collect();
        assert_eq!(rest.last(), Some(&(99 * 16)));
        assert_eq!(rest.len() as u64 + idle.report().missed_blocks, 100);
    });
}

#[test]
fn a_killed_receiver_frees_its_name_and_leaves_blocks_readable() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let command = format!(
            "recv udp://127.0.0.1:5000 {LAYOUT} --payload-len {LEN} --block-packets 16 --window 4 --backend socket --share beam"
        );
        let mut recv = scratch.start(&command);
        recv.wait_for_line("listening");
        scratch
            .run(&command.replace("5000", "5001"))
            .exits(1)
            .says("already shares");
        let mut attached = Receiver::attach("beam").unwrap();
        send_all("127.0.0.1:5000", (0..16).map(|key| datagram(key, LEN)));
        let block = attached.recv().unwrap().unwrap();
        recv.signal("KILL");
        recv.finish();

        let error = attached.recv().unwrap_err();
        assert!(error.to_string().contains("went away"), "{error}");
        assert!(attached.is_finished());
        drop(attached);
        assert!(block.payload() == payloads(0..16, LEN));
        let absent = Receiver::attach("beam").unwrap_err();
        assert!(absent.to_string().contains(r#"share("beam")"#), "{absent}");
        scratch.run(&format!("{command} --duration 1ms")).exits(0);
    });
}

#[test]
fn a_block_outlives_a_consumer_that_has_left() {
    let name = own_name();
    let small = builder().window(4).block_packets(16).memory(1 << 20);
    let mut receiver = read(small.share(&name).unwrap(), capture_of_keys(0..8000, LEN));
    let consumer = thread::spawn(move || Receiver::attach(&name).unwrap().recv().unwrap().unwrap());
    blocks(&mut receiver).for_each(drop);
    assert_eq!(receiver.report().unconsumed, Some(8000 - 16));
    drop(receiver);
    assert!(consumer.join().unwrap().payload() == payloads(0..16, LEN));
}

/// A sharing receiver of 8,000 packets that has lent three blocks of 16, and its consumer.
fn with_three_blocks_lent() -> (Receiver, Receiver) {
    let (name, small) = (
        own_name(),
        builder().window(4).block_packets(16).memory(1 << 20),
    );
    let mut receiver = read(small.share(&name).unwrap(), capture_of_keys(0..8000, LEN));
    let consumer = Receiver::attach(&name).unwrap();
    assert_eq!(blocks(&mut receiver).take(3).count(), 3);
    (receiver, consumer)
}

#[test]
fn a_receiver_that_is_dropped_early_is_an_error_after_its_blocks() {
    let (receiver, mut consumer) = with_three_blocks_lent();
    drop(receiver);
    assert_eq!(blocks(&mut consumer).take(3).count(), 3);
    let error = consumer.recv().unwrap_err().to_string();
    assert!(error.contains("closed before its stream's end"), "{error}");
}

#[test]
fn a_consumer_that_stops_gets_the_blocks_that_had_come() {
    let (mut receiver, mut consumer) = with_three_blocks_lent();
    receiver.stop();
    let lent = 3 * 16
        + blocks(&mut receiver)
            .map(|block| block.len() as u64)
            .sum::<u64>();
    consumer.stop();
    assert!(written(&mut consumer) == payloads(0..lent, LEN));
}

#[test]
fn a_capture_outwaits_a_consumer_that_holds_every_block() {
    let (mut receiver, mut consumer) = with_three_blocks_lent();
    let sharing = thread::spawn(move || blocks(&mut receiver).count());
    // Longer than a receiver waits for blocks that its own user holds.
    let held: Vec<_> =
        std::iter::from_fn(|| consumer.recv_timeout(Duration::from_secs(11)).unwrap()).collect();
    let taken = held.len();
    drop(held);
    assert!(taken < 500 && taken + blocks(&mut consumer).count() == 500);
    assert_eq!(sharing.join().unwrap(), 497);
}

#[test]
fn wrong_names_and_sources_are_refused() {
    for name in ["", "a/b", "a b", "é", &"x".repeat(65)] {
        let errors = [
            builder().share(name).unwrap_err(),
            Receiver::attach(name).unwrap_err(),
        ];
        assert!(
            errors
                .iter()
                .all(|error| error.kind() == ErrorKind::InvalidInput),
            "{name}"
        );
    }
    let scratch = Scratch::new();
    scratch
        .run(&format!("recv shm://beam {LAYOUT} -o out"))
        .exits(2)
        .says("--seq has no use here");
    (scratch.run("recv shm://beam -o out.pcapng").exits(2)).says("whole frames");
    let unserved = format!("recv shm://{} -o out", own_name());
    scratch.run(&unserved).exits(1).says("--share");
    assert!(!scratch.path("out").exists());
    scratch
        .run(&format!("recv in.pcap {LAYOUT}"))
        .exits(2)
        .says("--output");
}

#[test]
#[ignore = "needs root"]
fn only_the_same_user_or_the_one_who_ran_sudo_may_attach() {
    const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    const KNOCK: &str = r#"/usr/bin/python3 -c 'import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect("\0rawlane/beam"); print(s.recv(200), file=sys.stderr)'"#;
    as_role("root", ["unshare", "-n"], || {
        let scratch = Scratch::new();
        scratch.shell("ip link set lo up").exits(0);
        let recv =
            format!("rawlane recv udp://127.0.0.1:5000 {LAYOUT} --backend socket --share beam");
        for (sudoer, answer) in [(1234, "as that user"), (65534, "Welcome")] {
            let mut running = scratch.start_shell(&format!("SUDO_UID={sudoer} exec {recv}"));
            running.wait_for_line("listening");
            scratch
                .shell(&format!("cd /; {NOBODY} {KNOCK}"))
                .exits(0)
                .says(answer);
        }
        let mut squatter = scratch.start_shell(&format!(
            r#"cd /; exec {NOBODY} /usr/bin/python3 -c 'import socket, sys
s = socket.socket(socket.AF_UNIX); s.bind("\0rawlane/beam"); s.listen(); print("bound", file=sys.stderr); input()'"#
        ));
        squatter.wait_for_line("bound");
        let refusal = Receiver::attach("beam").unwrap_err().to_string();
        assert!(refusal.contains("user 65534"), "{refusal}");
    });
}

#[test]
fn blocks_lie_in_the_users_memory_until_the_last_is_gone() {
    struct Owner(Vec<u8>, Arc<()>);
    impl AsMut<[u8]> for Owner {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    let owner = Owner(vec![0xee; 8 << 20], Arc::default());
    let (range, alive) = (owner.0.as_ptr_range(), Arc::downgrade(&owner.1));
    let mut receiver = read(builder().memory_in(owner), capture_of_keys([0, 1, 3], LEN));
    let block = receiver.recv().unwrap().unwrap();
    drop(receiver);
    assert!(range.contains(&block.payload().as_ptr()) && alive.strong_count() == 1);
    assert!(block.payload() == [payloads(0..2, LEN), vec![0; LEN], payload(3, LEN)].concat());
    drop(block);
    assert_eq!(alive.strong_count(), 0);

    let own = |len| builder().memory_in(vec![0; len]);
    for (wrong, why) in [
        (own(0), "more memory"),
        (own(8 << 20).memory(9 << 20), "of your own"),
        (own(8 << 20).share(&own_name()).unwrap(), "cannot be shared"),
    ] {
        let capture = Capture::from_reader(std::io::Cursor::new(capture_of_keys(0..9, LEN)));
        let outcome = wrong
            .read(capture.unwrap())
            .and_then(|mut receiver| receiver.recv());
        assert!(outcome.unwrap_err().to_string().contains(why), "{why}");
    }
}

#[test]
fn the_command_records_what_another_shares() {
    let keys = (0..9000).filter(|&key| key != 5000).chain(0..3000);
    let (scratch, name) = (with_capture(&capture_of_keys(keys, 64)), own_name());
    let options = format!("{LAYOUT} --share {name} -o own --report own.json");
    let mut sharing = scratch.start(&format!("recv in.pcap {options}"));
    sharing.wait_for_line("waiting");
    let consumer = format!("recv shm://{name} -o out --report report.json --max-loss 0");
    scratch.run(&consumer).exits(3);
    sharing.finish().exits(0);
    scratch.assert_holds("out", &scratch.read("own"));
    let segments = scratch.ledger("own.json")["segments"].to_string();
    let report = scratch.ledger("report.json");
    assert_eq!(
        report["segments"].to_string(),
        segments.replace("own", "out")
    );
    assert_reports(
        &report,
        json!({"lost": 1, "restarts": 1, "missed_blocks": 0}),
    );
}

#[test]
fn shared_arrays_are_recorded_apart_or_as_they_came() {
    let (scratch, name) = (with_capture(&capture_of_keys(0..100, 256)), own_name());
    let record = |options: &str| {
        let own = format!("{LAYOUT} --pattern 0:48,1:16 --share {name} -o own --force");
        let mut sharing = scratch.start(&format!("recv in.pcap {own}"));
        sharing.wait_for_line("waiting");
        let outcome = scratch.run(&format!("recv shm://{name} {options}"));
        sharing.finish();
        outcome
    };
    record("-o out --pattern 0:48,1:16 --report apart.json").exits(0);
    scratch.assert_holds("out.0", &scratch.read("own.0"));
    scratch.assert_holds("out.1", &scratch.read("own.1"));
    assert_reports(
        &scratch.ledger("apart.json")["segments"][0]["arrays"][1],
        json!({"file": "out.1", "payload_len": 64}),
    );

    record("-o out --report joined.json").exits(0);
    scratch.assert_holds("out", &payloads(0..100, 256));
    let segment = &scratch.ledger("joined.json")["segments"][0];
    assert_reports(segment, json!({"file": "out", "payload_len": 256}));
    assert!(segment["arrays"].is_null());

    (record("-o out --force --pattern 1:16,0:48").exits(2)).says("give the same one");
    assert_eq!(scratch.read("out.1").len(), 6400);
    (record("-o x.sigmf-data --datatype ci8").exits(2)).says("several arrays");
}

#[test]
fn a_recording_of_shared_blocks_goes_on_in_a_next_file_after_missed_ones() {
    in_empty_network(|| {
        const TO: &str = "127.0.0.1:5000";
        let scratch = Scratch::new();
        let options = builder().window(16).block_packets(16).memory(2 << 20);
        let options = options.flush_after(Duration::from_millis(5));
        let endpoint = format!("udp://{TO}").parse().unwrap();
        let mut sharing = options.share("beam").unwrap().listen(endpoint).unwrap();
        let mut pass_on = |keys: std::ops::Range<u64>| {
            for first in keys.step_by(32) {
                send_all(TO, (first..first + 32).map(|key| datagram(key, LEN)));
                let end = |block: Block| block.first_key() + block.len() as u64;
                assert!(blocks(&mut sharing).any(|block| end(block) == first + 32));
            }
        };
        pass_on(0..64);
        let mut consumer =
            scratch.start("recv shm://beam -o out --report report.json --max-loss 0");
        consumer.wait_for_line("attached");
        pass_on(64..128);
        wait_until("the first blocks", || {
            scratch
                .path("out")
                .metadata()
                .is_ok_and(|file| file.len() > 0)
        });
        consumer.signal("STOP");
        pass_on(128..6400);
        consumer.signal("CONT");
        sharing.stop();
        assert_eq!(blocks(&mut sharing).count(), 0);
        drop(sharing);
        consumer.finish().exits(3).says("fell behind");

        let report = scratch.ledger("report.json");
        let segments = report["segments"].as_array().unwrap();
        assert_reports(&segments[0], json!({"cause": "start", "first_key": 64}));
        assert_reports(&segments[1], json!({"cause": "missed", "offset": 0}));
        let mut recorded = 0;
        for segment in segments {
            let [first, keys] = ["first_key", "keys"].map(|name| segment[name].as_u64().unwrap());
            scratch.assert_holds(
                segment["file"].as_str().unwrap(),
                &payloads(first..first + keys, LEN),
            );
            recorded += keys;
        }
        assert_eq!(report["missed_packets"], 6400 - 64 - recorded);
    });
}

#[test]
fn a_recording_of_shared_blocks_ends_after_its_duration() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let mut sharing =
            scratch.start(&format!("recv udp://127.0.0.1:5000 {LAYOUT} --share beam"));
        sharing.wait_for_line("listening");
        scratch
            .run("recv shm://beam -o out --duration 100ms")
            .exits(0);
        assert!(scratch.read("out").is_empty() && !sharing.has_ended());
    });
}

#[test]
fn a_recording_of_shared_blocks_is_not_idle_while_a_block_fills() {
    in_empty_network(|| {
        const TO: &str = "127.0.0.1:5000";
        let scratch = Scratch::new();
        let blocks = "--payload-len 1000 --window 16 --block-packets 64 --flush-after 1h";
        let mut sharing = scratch.start(&format!("recv udp://{TO} {LAYOUT} {blocks} --share beam"));
        sharing.wait_for_line("listening");
        let mut consumer = scratch.start("recv shm://beam -o out --idle-timeout 2s");
        consumer.wait_for_line("attached");
        send_all(TO, (0..96).map(|key| datagram(key, LEN)));
        for key in 96..128 {
            thread::sleep(Duration::from_millis(100));
            send_all(TO, [datagram(key, LEN)]);
        }
        consumer.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..128, LEN));
    });
}

#[test]
fn a_recording_of_shared_blocks_has_headers_for_lost_frames() {
    for format in ["vdif", "codif"] {
        let (scratch, name) = (Scratch::new(), own_name());
        scratch.write("in", &payloads(0..500, 1024));
        let send = format!("send in in.pcapng --format {format} --drop 5%");
        scratch.run(&send).exits(0);
        let options = format!("--format {format} --keep-headers --share {name}");
        let mut sharing = scratch.start(&format!("recv in.pcapng {options} -o own"));
        sharing.wait_for_line("waiting");
        let consumer = format!("recv shm://{name} -o out --max-loss 0");
        scratch.run(&consumer).exits(3);
        sharing.finish().exits(0);
        scratch.assert_holds("out", &scratch.read("own"));
    }
}

#[test]
fn a_source_that_is_too_late_for_fixed_memory_is_told_to_be_listed() {
    let sources = |key: u64| (0..2 + u64::from(key >= 500)).map(move |source| key << 32 | source);
    let layout = Layout::new(8, "0:u32be".parse().unwrap()).unwrap();
    let layout = layout.source(SourceField::Field("4:u32be".parse().unwrap()));
    let builder = Receiver::builder(layout).window(64);
    let capture = capture_of_keys((0..600).flat_map(sources), 64);
    let mut receiver = read(builder.memory_in(vec![0; 64 << 20]), capture);
    while receiver.recv().unwrap().is_some() {}
    let report = receiver.report();
    assert_eq!(report.outcomes.foreign, 100);
    let warning = &report.warnings[0];
    assert!(
        warning.contains("source 2 are foreign, as it came late"),
        "{warning}"
    );
}
