//! A capture's pace, its streams and its loops, seen in the capture that is written in place of sending.

use std::net::UdpSocket;

use serde_json::json;

use super::*;

const MILLISECOND: u64 = 1_000_000;

fn replay(scratch: &Scratch, options: &str) -> Finished {
    scratch.run(&format!(
        "send in out.pcapng --force --start-at {START} {options}"
    ))
}

fn with_input(bytes: &[u8]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in", bytes);
    scratch
}

fn milliseconds(scratch: &Scratch) -> Vec<u64> {
    let packets = written(scratch, "out.pcapng");
    packets
        .iter()
        .map(|packet| (packet.0 + 1) / MILLISECOND)
        .collect()
}

fn bytes(scratch: &Scratch) -> Vec<Vec<u8>> {
    written(scratch, "out.pcapng")
        .into_iter()
        .map(|packet| packet.1)
        .collect()
}

/// Keys from 0 on, at these milliseconds.
fn at(times: &[u64]) -> Vec<u8> {
    timed_capture(
        (0..)
            .zip(times)
            .map(|(key, time)| (time * 1000, 5000, datagram(key, 32))),
    )
}

#[test]
fn a_capture_keeps_its_times_or_a_multiple_in_every_round() {
    let scratch = with_input(&at(&[100, 110, 160, 6100]));
    for (options, expected) in [
        ("--pace capture", &[0, 10, 60, 6000][..]),
        ("--speed 2", &[0, 5, 30, 3000]),
        ("--pace CAPTURE --speed 0.1x", &[0, 100, 600, 60_000]),
        (
            "--pace capture --loop 2",
            &[0, 10, 60, 6000, 8000, 8010, 8060, 14_000],
        ),
        ("--rate 1kpps", &[0, 1, 2, 3]),
    ] {
        replay(&scratch, options).exits(0);
        assert_eq!(milliseconds(&scratch), expected, "{options}");
    }
    // One packet is a little out of order, and then another capture was appended.
    scratch.write("in", &at(&[5000, 5010, 5005, 5020, 0, 30]));
    replay(&scratch, "--pace capture").exits(0);
    assert_eq!(milliseconds(&scratch), [0, 10, 10, 20, 20, 50]);
}

#[test]
fn a_paced_capture_takes_its_time_on_a_network() {
    let (scratch, socket) = (
        with_input(&at(&[0, 600])),
        UdpSocket::bind("127.0.0.1:0").unwrap(),
    );
    let (to, before) = (socket.local_addr().unwrap(), SystemTime::now());
    let running = scratch.start(&format!("send in udp://{to} --speed 2 --loop 0 {LAYOUT}"));
    assert_eq!(receive_all(&socket, 4)[3][..8], 3_u64.to_be_bytes());
    assert!(before.elapsed().unwrap() >= Duration::from_millis(900));
    running.signal("INT");
    running.finish().exits(0);
}

#[test]
fn a_loop_finds_the_counter_and_the_receiver_sees_one_stream_with_each_rounds_loss() {
    let keys = || (1000..1300).filter(|key| *key != 1100);
    let scratch = with_input(&capture_of_keys(keys(), 32));
    let run = replay(&scratch, "--loop 3").exits(0);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    scratch
        .run(&format!("recv out.pcapng {LAYOUT} -o out --report r.json"))
        .exits(0);
    let gaps = [[1100, 1], [1400, 1], [1700, 1]];
    assert_reports(
        &scratch.ledger("r.json"),
        json!({"received": 897, "restarts": 0, "gaps": gaps}),
    );

    scratch.write("in", &capture([b"no".to_vec(), b"count".to_vec()]));
    replay(&scratch, "--loop 2")
        .exits(0)
        .says("no counter was found in the stream");
    assert_eq!(bytes(&scratch).concat(), b"nocountnocount");
}

#[test]
fn every_presets_own_stream_loops_without_a_seam() {
    for layout in [
        "rtp", "spead", "vita49", "difi", "chdr", "gvsp", "sls", "vdif", "vtp", "codif",
    ] {
        let scratch = with_input(&payloads(0..256, 1024));
        let layout = match layout {
            "gvsp" | "sls" | "spead" => {
                format!("--format {layout} --packets-per-frame 8 --payload-len 1024")
            }
            _ => format!("--format {layout} --payload-len 1024"),
        };
        let script = format!(
            "rawlane send in a.pcapng {layout} && rawlane send a.pcapng b.pcapng {layout} --loop 3 &&
             rawlane recv b.pcapng {layout} -o out --report r.json"
        );
        scratch.shell(&script).exits(0);
        println!("{layout}");
        assert_reports(&scratch.ledger("r.json"), json!({"lost": 0, "restarts": 0}));
        scratch.assert_holds("out", &scratch.read("in").repeat(3));
    }
}

#[test]
fn video_that_starts_and_ends_within_pictures_loops_in_whole_ones_by_its_clock() {
    // Eight pictures of 20 lines, each of which is a packet.
    let scratch = with_input(&payloads(0..160, 800));
    replay(&scratch, "--format st2110-20 --image-size 320x20").exits(0);
    let whole = written(&scratch, "out.pcapng");
    for kept in [5..156, 15..145, 5..145, 0..160] {
        let packets = whole[kept.clone()].iter();
        let packets = packets.map(|(time, bytes)| (time / 1000, 5000, bytes.clone()));
        scratch.write("in", &timed_capture(packets));
        replay(&scratch, "--loop 3 --pace capture")
            .exits(0)
            .says("guessed: --format st2110-20");
        assert_eq!(milliseconds(&scratch)[2 * kept.len()], 2 * 8 * 40);
        scratch
            .run("recv out.pcapng --format st2110-20 -o out --force --report r.json")
            .exits(0);
        let line = |line: usize| match kept.contains(&line) {
            true => payload(line as u64, 800),
            false => vec![0; 800],
        };
        scratch.assert_holds("out", &Vec::from_iter((0..160).flat_map(line)).repeat(3));
        let lost = 2 * (160 - kept.len());
        assert_reports(
            &scratch.ledger("r.json"),
            json!({"lost": lost, "restarts": 0}),
        );
    }
}

#[test]
fn a_loop_leaves_a_spead_item_that_names_the_source_alone() {
    for (parts, sources, rows) in [(16, 4, 10), (1, 4, 200), (4, 16, 20), (4, 2, 50)] {
        let scratch = with_input(&payloads(0..parts * sources * rows, 256));
        let (layout, last) = ("--format spead --source item:0x4101", sources - 1);
        let sizes = format!("--payload-len 256 --packets-per-frame {parts} --sources 0-{last}");
        let script = format!(
            "rawlane send in a.pcapng {layout} {sizes} && rawlane send a.pcapng b.pcapng --loop 3 &&
             rawlane recv b.pcapng {layout} {sizes} -o out"
        );
        let run = scratch.shell(&script).exits(0);
        // Where the sources are not worked out, the format alone has to do.
        let guess = if sources < 16 {
            layout
        } else {
            "--format spead"
        };
        run.says(&format!("guessed: {guess}"));
        scratch.assert_holds("out", &scratch.read("in").repeat(3));
    }
}

#[test]
fn a_guessed_key_that_restarts_is_not_moved_on() {
    let keys = || (5000..5300).chain(100_000..100_300).chain(0..300);
    let scratch = with_input(&capture_of_keys(keys(), 32));
    replay(&scratch, "--loop 2")
        .exits(0)
        .says("--format or --seq");
    let round = Vec::from_iter(keys().map(|key| datagram(key, 32)));
    assert_eq!(bytes(&scratch), [&round[..], &round].concat());
}

#[test]
fn addresses_that_carry_one_count_keep_in_step_from_round_to_round() {
    // Legs, of which one starts later, and addresses in turn, of which one has a packet more.
    let legs = (0..301).flat_map(|key| [(5000, key), (6000, key)]);
    let legs: Vec<_> = legs
        .filter(|&(port, key)| port == 5000 || key > 9)
        .collect();
    let in_turn: Vec<_> = (0..301).map(|key| (5000 + key as u16 % 3, key)).collect();
    for (packets, stated) in [
        (&legs, ""),
        (&legs, LAYOUT),
        (&in_turn, ""),
        (&in_turn, LAYOUT),
    ] {
        let datagrams = packets.iter().map(|&(port, key)| (port, datagram(key, 32)));
        let scratch = with_input(&capture_of_ports(datagrams, 999));
        replay(&scratch, &format!("--all-streams --loop 3 {stated}")).exits(0);
        let key = |bytes: &Vec<u8>| u64::from_be_bytes(bytes[..8].try_into().unwrap());
        let round = |round: u64| packets.iter().map(move |packet| packet.1 + 301 * round);
        let keys: Vec<_> = bytes(&scratch).iter().map(key).collect();
        assert_eq!(keys, Vec::from_iter((0..3).flat_map(round)), "{stated}");
    }
}

#[test]
fn a_piped_capture_is_reordered_too() {
    let scratch = with_input(&capture_of_keys(0..4, 32));
    let send = format!("cat in | rawlane send - out.pcapng --start-at {START} --reorder 100%");
    scratch.shell(&send).exits(0);
    assert_eq!(bytes(&scratch), [1, 0, 3, 2].map(|key| datagram(key, 32)));
}

#[test]
fn senders_that_become_one_get_a_warning() {
    let scratch = with_input(b"abc");
    let script = "for port in 7 8; do rawlane send in $port.pcapng --source-port $port; done
                  cat 7.pcapng 8.pcapng >in";
    scratch.shell(script).exits(0);
    replay(&scratch, "").exits(0).says("had several senders");
    let whole = replay(&scratch, "--all-streams").exits(0);
    assert!(!whole.stderr.contains("warning"), "{}", whole.stderr);
}

#[test]
fn a_file_loops_with_or_without_its_headers() {
    let scratch = with_input(b"abcde");
    replay(&scratch, "--loop 3 --seq 0:u8 --payload-len 4").exits(0);
    assert_eq!(
        bytes(&scratch),
        [&b"\0abcd"[..], b"\x01eabc", b"\x02deab", b"\x03cde"]
    );

    scratch.write("in", b"\x07a\x08b");
    replay(
        &scratch,
        "--loop 2 --seq 0:u8 --payload-len 1 --keep-headers",
    )
    .exits(0);
    assert_eq!(bytes(&scratch), [b"\x07a", b"\x08b", b"\x09a", b"\x0ab"]);

    scratch.write("in", b"");
    replay(&scratch, "--loop 0").exits(0).says("sent 0 packets");
}

#[test]
fn streams_go_only_where_the_command_line_says() {
    let ports = [1, 3, 2, 2, 1];
    let scratch = with_input(&capture_of_ports(
        ports.map(|port| (port, vec![port as u8])),
        99,
    ));
    in_empty_network(|| {
        let [first, second] =
            [7001, 7002].map(|port| UdpSocket::bind(("127.0.0.1", port)).unwrap());
        scratch
            .run("send in udp://127.0.0.1:7001 --all-streams")
            .exits(0);
        assert_eq!(receive_all(&first, 5).concat(), [1, 3, 2, 2, 1]);
        scratch
            .run("send in udp://127.0.0.1:7001+1 --dst 239.1.2.3:1+1")
            .exits(0);
        assert_eq!(receive_all(&first, 2).concat(), [1, 1]);
        assert_eq!(receive_all(&second, 2).concat(), [2, 2]);
        scratch
            .run("send in udp://127.0.0.1:7001+1 --all-streams")
            .exits(2)
            .says("give --dst as many");
    });
}

#[test]
fn each_mistake_gets_one_message_and_nothing_is_written() {
    let scratch = with_input(&at(&[0, 1]));
    scratch.write("plain", b"abc");
    for (script, message) in [
        ("rawlane send plain out.pcapng --pace capture", "is not one"),
        ("rawlane send plain out.pcapng --all-streams", "is not one"),
        ("rawlane send plain eth://lo", "names no EtherType"),
        ("rawlane send plain out.pcapng --speed 2", "state no rate"),
        ("rawlane send in out.pcapng --pace format", "--pace capture"),
        (
            "rawlane send in out.pcapng --pace none --speed 2",
            "multiple of a pace",
        ),
        (
            "rawlane send in out.pcapng --speed 2 --rate 1G",
            "cannot be used with",
        ),
        ("rawlane send in out.pcapng --speed 0", "as in 0.5 or 2"),
        ("rawlane send in out.pcapng --speed nan", "as in 0.5 or 2"),
        (
            "rawlane send in out.pcapng --all-streams --ttl 3",
            "as they are",
        ),
        ("rawlane send in out.pcapng --sdp s.sdp", "--sdp is for"),
        (
            "rawlane send in out.pcapng --first-key 5",
            "--first-key is for",
        ),
        ("rawlane send in out.pcapng --fps 5", "go as they are"),
        ("rawlane send in eth://", "eth://INTERFACE"),
        (
            "cat in | rawlane send - out.pcapng --loop 2",
            "save it to a file",
        ),
    ] {
        scratch.shell(script).exits(2).says(message);
        assert!(!scratch.path("out.pcapng").exists(), "{script}");
    }
}
