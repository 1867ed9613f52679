//! Rings that PSRDADA's `dada_db` makes, and that its `dada_dbdisk` reads.

use std::ops::Range;
use std::{env, fs};

use rawlane::{Dada, Layout, Receiver};
use serde_json::{Value, json};

use crate::common::*;
use crate::in_own_ipc;

const LEN: usize = 1024;
const HEADER_LEN: usize = 4096;
/// 1 MiB in all.
const SMALL: &str = "-n 4 -b 262144";
const ON_CARD: &str = "udp://239.1.2.3:5000 --backend mlx5 --ring 64";

fn program(name: &str) -> String {
    let folder = env::var("RAWLANE_WITNESSES").expect("run scripts/witnesses");
    format!("'{folder}/psrdada/{name}'")
}

/// Makes the ring `dada` anew, and a folder for its files.
fn make_ring(scratch: &Scratch, options: &str) {
    let db = program("dada_db");
    let script = format!("{db} -d; rm -rf files; mkdir files && {db} {options}");
    scratch.shell(&script).exits(0);
}

/// A reader that has taken its place.
fn reader(scratch: &Scratch, options: &str) -> Running {
    let attached = || {
        scratch
            .shell("ipcs -m | awk '$1 == \"0x0000dada\" { print $6 }'")
            .stdout
    };
    let before = attached();
    let running = scratch.start_shell(&format!("exec {} {options}", program("dada_dbdisk")));
    wait_until("the reader attaches", || attached() != before);
    running
}

/// Has a reader take so many transfers, one after the other.
fn read(scratch: &Scratch, transfers: usize) -> Running {
    let once = format!("{} -s -D files", program("dada_dbdisk"));
    scratch.start_shell(&format!(
        "for n in $(seq {transfers}); do mkdir -p files/$n; {once}/$n || exit; done"
    ))
}

/// The header and the data of the only file in a folder.
fn file_in(scratch: &Scratch, folder: &str) -> (String, Vec<u8>) {
    let mut files = fs::read_dir(scratch.path(folder)).unwrap();
    let mut bytes = fs::read(files.next().unwrap().unwrap().path()).unwrap();
    assert!(files.next().is_none());
    let data = bytes.split_off(HEADER_LEN);
    let text = String::from_utf8(bytes).unwrap();
    let words = text
        .split(['\0', ' ', '\n'])
        .filter(|word| !word.is_empty());
    (words.map(|word| format!("{word} ")).collect(), data)
}

#[track_caller]
fn assert_transfer(scratch: &Scratch, folder: &str, lines: &[&str], expected: &[u8]) {
    let (header, data) = file_in(scratch, folder);
    for line in lines {
        assert!(
            header.contains(&format!("{line} ")),
            "{line} is not in {header}"
        );
    }
    scratch.write("data", &data);
    scratch.assert_holds("data", expected);
}

fn listen(scratch: &Scratch, options: &str) -> Running {
    let output = "-o dada://dada --report report.json";
    let mut running = scratch.start(&format!("recv {options} {output}"));
    running.wait_for_line("listening");
    running
}

fn send_keys(keys: impl IntoIterator<Item = u64>) {
    send_all(GROUP, keys.into_iter().map(|key| datagram(key, LEN)));
}

fn filled(keys: impl Iterator<Item = u64>, is_sent: impl Fn(u64) -> bool) -> Vec<u8> {
    let slot = |key| match is_sent(key) {
        true => payload(key, LEN),
        false => vec![0; LEN],
    };
    keys.flat_map(slot).collect()
}

fn count(report: &Value, name: &str) -> u64 {
    report.pointer(name).unwrap().as_u64().unwrap()
}

fn keys_in(gaps: &Value) -> Vec<u64> {
    let gaps: Vec<(u64, u64)> = serde_json::from_value(gaps.clone()).unwrap();
    gaps.iter().flat_map(|&(key, len)| key..key + len).collect()
}

const OF_SOURCES: &str = "recv in.pcap --header-len 8 --seq 0:u32be --source 4:u32be --window 64 \
                          -o dada://dada --report report.json";

/// A capture of these keys and sources.
fn with_rows(packets: impl Iterator<Item = (u64, u64)>) -> Scratch {
    let timed =
        |(at, (key, source)): (u64, (u64, u64))| (at, 5000, datagram(key << 32 | source, LEN));
    with_capture(&timed_capture((0..).zip(packets).map(timed)))
}

fn rows(keys: Range<u64>, sources: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    keys.flat_map(move |key| sources.clone().map(move |source| (key, source)))
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn the_users_start_holds_while_the_count_goes_on_and_a_warning_says_when_it_does_not() {
    in_own_ipc(|| {
        let (own, late) = (
            "UTC_START 2020-01-01-00:00:00",
            format!("OBS_OFFSET {}", 300 * 4 * LEN),
        );
        let of_arrival = ["UTC_START 2023-11-14-22:13:20", "OBS_OFFSET 0"];
        // A source joins; all restart, and with one more; and others take over.
        for (keys, sources, lines, warning) in [
            (310..700, 0..4, [own, &late], "another number of sources"),
            (20..700, 0..3, of_arrival, "with the new UTC_START"),
            (20..700, 0..4, of_arrival, "is the time of arrival"),
            (
                900..1500,
                5..9,
                of_arrival,
                "list the sources with --sources",
            ),
        ] {
            let scratch = with_rows(rows(10..310, 0..3).chain(rows(keys.clone(), sources)));
            make_ring(&scratch, "-n 8 -b 1572864");
            let reader = read(&scratch, 2);
            let options = "--dada-line UTC_START=2020-01-01-00:00:00";
            scratch
                .run(&format!("{OF_SOURCES} {options}"))
                .exits(0)
                .says(warning);
            reader.finish().exits(0);
            assert!(file_in(&scratch, "files/1").0.contains(own));
            let (header, _) = file_in(&scratch, "files/2");
            for line in lines
                .into_iter()
                .chain([&*format!("FIRST_KEY {}", keys.start)])
            {
                assert!(header.contains(&format!("{line} ")), "{line}: {header}");
            }
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn the_offset_counts_the_wraps_before_a_source_joins() {
    in_own_ipc(|| {
        let scratch = with_rows(rows(65_500..65_800, 0..3).chain(rows(65_800..66_200, 0..4)));
        make_ring(&scratch, "-n 8 -b 1572864");
        let reader = read(&scratch, 2);
        scratch
            .run(&OF_SOURCES.replace("0:u32be", "2:u16be"))
            .exits(0);
        reader.finish().exits(0);
        let (header, _) = file_in(&scratch, "files/2");
        assert!(
            header.contains(&format!("OBS_OFFSET {} ", 300 * 4 * LEN)),
            "{header}"
        );
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn each_sources_keys_that_found_no_room_are_in_its_gaps() {
    in_own_ipc(|| {
        let is_sent = |&(key, source): &(u64, u64)| source != 1 || key % 200 != 100;
        let scratch = with_rows(rows(0..500, 0..3).filter(is_sent));
        make_ring(&scratch, SMALL);
        scratch.run(OF_SOURCES).exits(1).says("lacks a reader");
        let report = scratch.ledger("report.json");
        let end = count(&report, "/segments/0/keys");
        assert_eq!(
            count(&report, "/outcomes/placed") + count(&report, "/lost"),
            3 * end
        );
        assert_eq!(
            keys_in(&report["gaps"]).len() as u64,
            count(&report, "/lost")
        );
        for (source, own) in (0..).zip(report["sources"].as_array().unwrap()) {
            let is_lost = |&key: &u64| 3 * key + source >= 1024 || !is_sent(&(key, source));
            let lost = Vec::from_iter((0..end).filter(is_lost));
            assert_eq!(keys_in(&own["gaps"]), lost);
            assert_reports(
                own,
                json!({"lost": lost.len(), "placed": end - lost.len() as u64}),
            );
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn the_card_writes_a_clean_stream_straight_into_the_ring() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        // Each run goes on where the last has left the ring, and the third wraps round it. No
        // buffer is a power of two of rows, and no first key a multiple of them. Only the first batch
        // is copied, or the first ring's worth while the payloads' size is not known.
        make_ring(&scratch, "-n 16 -b 786432");
        for (options, most_copied) in [
            ("--payload-len 1024", 100),
            ("--payload-len 1024 --rq interleaved", 100),
            ("", 600),
        ] {
            let reader = read(&scratch, 1);
            let running = listen(
                &scratch,
                &format!("{ON_CARD} {LAYOUT} {options} --ring 512 --packets 5000"),
            );
            send_keys(77..5077);
            running.finish().exits(0);
            reader.finish().exits(0);
            let lines = ["FIRST_KEY 77", "OBS_OFFSET 0", "RESOLUTION 1024"];
            assert_transfer(&scratch, "files/1", &lines, &payloads(77..5077, LEN));
            let report = scratch.ledger("report.json");
            assert_reports(
                &report,
                json!({"written_bytes": 5000 * LEN, "warnings": [], "complete": true}),
            );
            assert!(count(&report, "/copied") <= most_copied, "{report}");
            scratch.shell("rm -r files/1").exits(0);
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn holes_and_outages_are_fill_and_a_restart_is_a_new_transfer() {
    in_own_ipc(|| {
        // The outage is longer than the small ring.
        let is_sent = |key: u64| key % 997 != 500 && !(3000..4500).contains(&key);
        let mut keys: Vec<_> = (5..8000).filter(|&key| is_sent(key)).collect();
        keys.swap(0, 1);
        keys.swap(800, 803);
        keys.insert(2000, keys[1990]);
        for (source, ring) in [
            (ON_CARD, "-n 16 -b 1048576"),
            (ON_CARD, SMALL),
            ("udp://239.1.2.3:5000 --backend mlx5 --rq striding", SMALL),
            ("udp://239.1.2.3:5000 --backend socket", SMALL),
        ] {
            let scratch = Scratch::new();
            make_ring(&scratch, ring);
            let reader = read(&scratch, 2);
            let options = format!("{source} {LAYOUT} --window 64 --packets {}", 7995 + 3000);
            let running = listen(&scratch, &options);
            send_keys(keys.iter().copied().chain(100..3100));
            running.finish().exits(0);
            reader.finish().exits(0);
            assert_transfer(
                &scratch,
                "files/1",
                &["FIRST_KEY 5"],
                &filled(5..8000, is_sent),
            );
            let lines = ["FIRST_KEY 100", "OBS_OFFSET 0"];
            assert_transfer(&scratch, "files/2", &lines, &payloads(100..3100, LEN));
            let report = scratch.ledger("report.json");
            assert_reports(
                &report,
                json!({"restarts": 1, "outcomes": {"duplicate": 1}}),
            );
            // It finds its aim again after each disturbance.
            if ring != SMALL {
                assert!(report["hit_rate"].as_f64() > Some(0.5), "{report}");
            } else if source != ON_CARD {
                assert_reports(&report, json!({"hit_rate": 0.0}));
            }
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn the_card_finds_its_aim_again_after_a_gap_too_long_to_fill_and_after_another_size() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        make_ring(&scratch, "-n 128 -b 131072");
        let reader = read(&scratch, 3);
        let running = listen(
            &scratch,
            &format!("{ON_CARD} {LAYOUT} --window 64 --max-fill 1MiB"),
        );
        let wait_for = |bytes: usize| {
            let written = || count(&scratch.json("report.json"), "/written_bytes");
            wait_until("they are written", || written() == bytes as u64);
            count(&scratch.json("report.json"), "/copied")
        };
        send_keys((3..1003).chain(9000..12_000));
        let before = (1000 + 12_000 - 8963) * LEN;
        assert!(wait_for(before) < 1000);
        // The new shape's memory is registered meanwhile.
        send_all(GROUP, (12_000..13_000).map(|key| datagram(key, 512)));
        let copied = wait_for(before + 1000 * 512);
        send_all(GROUP, (13_000..16_000).map(|key| datagram(key, 512)));
        assert!(wait_for(before + 4000 * 512) < copied + 1000);
        running.signal("INT");
        running.finish().exits(0);
        reader.finish().exits(0);
        assert_transfer(&scratch, "files/1", &[], &payloads(3..1003, LEN));
        assert_transfer(
            &scratch,
            "files/2",
            &[],
            &filled(8963..12_000, |key| key >= 9000),
        );
        assert_transfer(
            &scratch,
            "files/3",
            &["RESOLUTION 512"],
            &payloads(12_000..16_000, 512),
        );
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_card_s_stream_is_exact_under_random_faults() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..6000, LEN));
        for (seed, share) in [(1, "0.1%"), (2, "1%"), (3, "10%")] {
            make_ring(&scratch, "-n 8 -b 131072");
            let reader = read(&scratch, 1);
            let options = "--payload-len 1024 --window 64 --idle-timeout 1s";
            let running = listen(&scratch, &format!("{ON_CARD} {LAYOUT} {options}"));
            let faults =
                format!("--drop {share} --reorder {share} --duplicate {share} --seed {seed}");
            scratch
                .run(&format!("send in udp://{GROUP} --backend mlx5 {faults}"))
                .exits(0);
            running.finish().exits(0);
            reader.finish().exits(0);
            let report = scratch.ledger("report.json");
            let gaps: Vec<(u64, u64)> = serde_json::from_value(report["gaps"].clone()).unwrap();
            let is_sent = |key| {
                !gaps
                    .iter()
                    .any(|&(first, len)| (first..first + len).contains(&key))
            };
            let first = count(&report, "/first_key");
            let keys = first..first + count(&report, "/segments/0/keys");
            assert!(
                keys.end > 5990 && count(&report, "/unplaced") == 0,
                "{report}"
            );
            assert_transfer(&scratch, "files/1", &[], &filled(keys, is_sent));
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_capture_s_segments_reach_each_reader_with_their_headers() {
    in_own_ipc(|| {
        let short = |key| datagram(key, if key == 700 { 100 } else { LEN });
        let packets =
            ((0..2048).chain(9000..9500).map(short)).chain((0..3000).map(|key| datagram(key, 100)));
        let times = (0..)
            .zip(packets)
            .map(|(at, packet)| (at * 1000, 5000, packet));
        let scratch = with_capture(&timed_capture(times));
        scratch.write(
            "header",
            b"TELESCOPE Parkes\r\nNBIT 2\r\nUTC_START 2020-01-01-00:00:00\r\n",
        );
        make_ring(&scratch, &format!("{SMALL} -r 2"));
        scratch.shell("mkdir all").exits(0);
        let other = reader(&scratch, "-z -D all");
        let reader = read(&scratch, 3);
        let options = "-o dada://dada --dada-header header --dada-line NBIT=8 --max-fill 1MiB";
        recv(&scratch, options).exits(0).says("dada_db -b 307200");
        reader.finish().exits(0);

        let mut first = payloads(0..2048, LEN);
        first[700 * LEN..][100..LEN].fill(0);
        let own = [
            "TELESCOPE Parkes",
            "NBIT 8",
            "UTC_START 2020-01-01-00:00:00",
        ];
        assert_transfer(&scratch, "files/1", &own, &first);
        let lines = [own[2], "OBS_OFFSET 9175040", "FIRST_KEY 8960"];
        assert_transfer(
            &scratch,
            "files/2",
            &lines,
            &filled(8960..9500, |key| key >= 9000),
        );
        let lines = [
            own[1],
            "UTC_START 2023-11-14-22:13:22",
            "OBS_OFFSET 0",
            "RESOLUTION 100",
        ];
        assert_transfer(&scratch, "files/3", &lines, &payloads(0..3000, 100));
        wait_until("the other reader has it all", || {
            scratch.shell("cat all/* | wc -c").stdout
                == format!("{}\n", 2588 * LEN + 300_000 + 3 * HEADER_LEN).as_bytes()
        });
        drop(other);
        let report = scratch.ledger("report.json");
        assert_reports(&report, json!({"hit_rate": 0.0, "files": 0}));
        assert_eq!(report["segments"].as_array().unwrap().len(), 3);
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn several_sources_are_rows_even_if_one_falls_silent() {
    in_own_ipc(|| {
        for threads in [1, 2] {
            let scratch = Scratch::new();
            make_ring(&scratch, "-n 4 -b 196608");
            let reader = read(&scratch, 1);
            let layout = "--header-len 8 --seq 0:u32be --source 4:u32be --window 64 --packets 6000";
            let running = listen(&scratch, &format!("{ON_CARD} {layout} --threads {threads}"));
            let tags = || (10..2010).flat_map(|key| (0..3).map(move |source| key << 32 | source));
            let is_sent = |tag: u64| tag as u32 != 1 || !(500..1900).contains(&(tag >> 32));
            send_keys(tags().filter(|&tag| is_sent(tag)));
            running.finish().exits(0);
            reader.finish().exits(0);
            assert_transfer(
                &scratch,
                "files/1",
                &["RESOLUTION 3072"],
                &filled(tags(), is_sent),
            );
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_dead_reader_is_an_overrun_and_the_next_one_gets_what_was_written() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        make_ring(&scratch, SMALL);
        drop(reader(&scratch, "-D files"));
        let options = "--payload-len 1024 --window 64 --memory 2MiB --packets 6000 --max-loss 0";
        let running = listen(
            &scratch,
            &format!("{ON_CARD} {LAYOUT} {options} --gaps gaps.csv"),
        );
        send_keys(0..6000);
        running.finish().exits(3).says("made no room");
        let outcomes = json!({"placed": 1024, "overrun": 6000 - 1024});
        let report = scratch.ledger("report.json");
        assert_reports(
            &report,
            json!({"outcomes": outcomes, "lost": 6000 - 1024, "written_bytes": 1 << 20}),
        );
        assert!(
            keys_in(&report["gaps"]).into_iter().eq(1024..6000),
            "{report}"
        );
        let list = String::from_utf8(scratch.read("gaps.csv")).unwrap();
        let len = |line: &str| line.split(',').nth(1).unwrap().parse::<u64>().unwrap();
        assert_eq!(list.lines().skip(1).map(len).sum::<u64>(), 6000 - 1024);
        read(&scratch, 1).finish().exits(0);
        assert_transfer(&scratch, "files/1", &[], &payloads(0..1024, LEN));
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_late_reader_finds_fill_where_packets_were_overrun() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        make_ring(&scratch, SMALL);
        let options = "--payload-len 1024 --window 64 --memory 2MiB";
        let running = listen(&scratch, &format!("{ON_CARD} {LAYOUT} {options}"));
        let mut next = 0;
        let mut send_until = |is_enough: &dyn Fn(&Value, u64) -> bool| {
            wait_until("the report shows it", || {
                send_keys(next..next + 20);
                next += 20;
                is_enough(&scratch.json("report.json"), next)
            });
            next
        };
        let resumed = send_until(&|report, _| count(report, "/outcomes/overrun") > 0);
        let reader = read(&scratch, 1);
        send_until(&|report, _| count(report, "/written_bytes") > (resumed + 2000) * LEN as u64);
        running.signal("INT");
        running.finish().exits(0);
        reader.finish().exits(0);
        let report = scratch.ledger("report.json");
        let gaps: Vec<(u64, u64)> = serde_json::from_value(report["gaps"].clone()).unwrap();
        let is_sent = |key| {
            !gaps
                .iter()
                .any(|&(first, len)| (first..first + len).contains(&key))
        };
        let keys = 0..count(&report, "/segments/0/keys");
        assert_eq!(report["lost"], report["outcomes"]["overrun"]);
        assert_transfer(&scratch, "files/1", &[], &filled(keys, is_sent));
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_capture_fails_where_the_ring_has_no_reader() {
    in_own_ipc(|| {
        let scratch = with_capture(&capture_of_keys(0..3000, LEN));
        make_ring(&scratch, SMALL);
        recv(&scratch, "-o dada://dada")
            .exits(1)
            .says("lacks a reader");
        let expected = json!({"complete": false, "outcomes": {"placed": 1024}});
        assert_reports(&scratch.ledger("report.json"), expected);
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn the_library_takes_over_from_a_writer_that_was_killed_for_many_transfers() {
    in_own_ipc(|| {
        let scratch = Scratch::new();
        make_ring(&scratch, SMALL);
        let reader = read(&scratch, 12);
        let running = listen(&scratch, &format!("{ON_CARD} {LAYOUT} --window 16"));
        send_keys(0..600);
        wait_until("it has written", || {
            count(&scratch.json("report.json"), "/written_bytes") == 600 * 1024
        });
        let builder = || Receiver::builder(Layout::new(8, "0:u64be".parse().unwrap()).unwrap());
        let refusal = builder().dada(Dada::new(0xdada)).unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("a writer (process {})", running.id())),
            "{refusal}"
        );
        drop(running);

        // More than the control block has entries for, and each ends with a whole buffer.
        for run in 2..=12 {
            let ring = Dada::new(0xdada).line("RUN", run);
            let packets = (run..run + 512).map(|key| datagram(key, LEN));
            let mut receiver = builder()
                .dada(ring)
                .unwrap()
                .read_datagrams(packets)
                .unwrap();
            assert!(receiver.recv().unwrap().is_none() && receiver.is_finished());
            assert_eq!(receiver.report().dada_bytes, Some(512 * 1024));
        }
        reader.finish().exits(0);
        assert_transfer(&scratch, "files/1", &[], &payloads(0..512, LEN));
        for run in 2..=12 {
            let (folder, line) = (format!("files/{run}"), format!("RUN {run}"));
            assert_transfer(&scratch, &folder, &[&line], &payloads(run..run + 512, LEN));
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn a_ring_that_does_not_suit_gets_a_message_with_the_fix() {
    in_own_ipc(|| {
        let scratch = with_capture(&capture_of_keys(0..9, LEN));
        for (ring, options, status, fix) in [
            ("-n 1", "", 2, "dada_db -n 8"),
            ("", "--dada-line HDR_SIZE=100", 2, "raise its HDR_SIZE"),
            ("", "--dada-line HDR_SIZE=16384", 2, "dada_db -a 16384"),
            ("", "--dada-line OBS_OFFSET=soon", 2, "whole number"),
            ("", "--dada-header in.pcap", 2, "give ASCII text"),
            ("", "--payload-len 1000", 2, "dada_db -b 1024000"),
            ("-b 512", "--payload-len 1024", 2, "dada_db -b 4096"),
            ("", "--share beam", 2, "leave out one"),
        ] {
            make_ring(&scratch, ring);
            recv(&scratch, &format!("-o dada://dada {options}"))
                .exits(status)
                .says(fix);
        }
        // This `dada_db` is built without CUDA, so the control block is changed as -g would.
        let on_gpu = "import ctypes as c; libc = c.CDLL(None); libc.shmat.restype = c.c_void_p; \
                      c.c_int.from_address(libc.shmat(libc.shmget(0xdada, 0, 0), None, 0) + 520).value = 0";
        scratch.shell(&format!("python3 -c '{on_gpu}'")).exits(0);
        recv(&scratch, "-o dada://dada").exits(1).says("without -g");
        recv(&scratch, "-o dada://dadb").exits(1).says("damaged");

        // These cost only a copy, and the report says so.
        for (ring, options, fix) in [
            (SMALL, "--ring 2048", "dada_db -b 262144 -n 17"),
            ("-n 8 -b 100000", "", "dada_db -b 102400"),
            (SMALL, "--block-packets 100", "leave out --block-packets"),
        ] {
            make_ring(&scratch, ring);
            let reader = read(&scratch, 1);
            let running = listen(
                &scratch,
                &format!("{ON_CARD} {LAYOUT} {options} --packets 3000"),
            );
            send_keys(0..3000);
            running.finish().exits(0).says(fix);
            reader.finish().exits(0);
            assert_transfer(&scratch, "files/1", &[], &payloads(0..3000, LEN));
            assert_reports(&scratch.ledger("report.json"), json!({"copied": 3000}));
        }

        make_ring(&scratch, SMALL);
        let running = listen(&scratch, &format!("{ON_CARD} {LAYOUT}"));
        scratch
            .shell(&format!("{} -d", program("dada_db")))
            .exits(0);
        send_keys(0..20);
        running.finish().exits(1).says("was removed");
    });
}
