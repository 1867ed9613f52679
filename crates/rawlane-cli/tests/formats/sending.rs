//! `send` with a format: its defaults, files that keep their headers, addresses, legs and refusals.

use std::io::Write;
use std::net::UdpSocket;

use rawlane::Format;
use serde_json::json;

use crate::common::*;

fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(..)).collect()
}

fn messages(count: usize) -> Vec<u8> {
    let message = |n: usize| [&[0, (n % 50) as u8][..], &noise(n % 50)].concat();
    (0..count).flat_map(message).collect()
}

/// An input for a format's defaults, larger than one of the sender's buffers.
fn input_for(format: Format) -> Vec<u8> {
    match format {
        Format::St2110_20 => noise(2 * 5_184_000),
        Format::MoldUdp64 => messages(50_000),
        _ => noise(1100 * 1024),
    }
}

#[test]
fn every_preset_comes_back_with_no_option_but_its_name() {
    for &format in Format::ALL {
        let scratch = Scratch::new();
        scratch.write("in", &input_for(format));
        scratch
            .run(&format!("send in wire.pcapng --format {format}"))
            .exits(0);
        scratch
            .run(&format!(
                "recv wire.pcapng --format {format} -o out --report report.json"
            ))
            .exits(0);
        scratch.assert_holds("out", &scratch.read("in"));
        assert_reports(
            &scratch.ledger("report.json"),
            json!({"lost": 0, "unplaced": 0}),
        );
        scratch
            .run("inspect wire.pcapng >&2")
            .exits(0)
            .says(&format!("--format {format}"));
    }
}

#[test]
fn a_card_sends_control_packets_trailers_and_short_packets() {
    in_sim("--lossless --strict", || {
        for (backend, layout, content, len) in [
            (
                "mlx5",
                "--format gvsp --payload-len 1000",
                "--image-size 64x50",
                3200 * 400,
            ),
            (
                "mlx5",
                "--format difi --sources 1-3 --trailer-len 8",
                "",
                3072 * 400,
            ),
            (
                "verbs",
                "--format spead --packets-per-frame 4",
                "",
                4096 * 300,
            ),
            (
                "verbs",
                "--header-len 4 --seq 0:u32le --trailer-len 3",
                "",
                1_200_001,
            ),
        ] {
            let scratch = Scratch::new();
            scratch.write("in", &noise(len));
            let stream = format!("udp://{GROUP} --backend {backend} {layout}");
            let packets = match content {
                "" => len.div_ceil(1024),
                _ => 1600,
            };
            let running = scratch.listen(&format!("{stream} --packets {packets}"));
            scratch.run(&format!("send in {stream} {content}")).exits(0);
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("in"));
        }
    });
}

#[test]
fn a_file_that_keeps_its_headers_is_played_as_it_is() {
    for (layout, made_with) in [
        ("--format vdif", "--sources 0-3 --frame-rate 100"),
        ("--format vtp", ""),
        ("--format codif", "--sources 1,2"),
        ("--format difi", ""),
        ("--format spead", "--packets-per-frame 4"),
        ("--format rtp --payload-len 1024", ""),
        ("--header-len 6 --seq 2:u32le --trailer-len 2", ""),
    ] {
        let scratch = Scratch::new();
        scratch.write("in", &noise(1200 * 1024));
        scratch
            .run(&format!("send in made.pcapng {layout} {made_with}"))
            .exits(0);
        scratch
            .run(&format!("recv made.pcapng {layout} --keep-headers -o kept"))
            .exits(0);
        let mut ways = vec![
            format!("rawlane send kept again.pcapng {layout} --keep-headers"),
            format!("cat kept | rawlane send - again.pcapng {layout} --keep-headers"),
        ];
        if ["vdif", "vtp", "codif"]
            .iter()
            .any(|name| layout.ends_with(name))
        {
            ways.push(format!("rawlane send kept again.pcapng {layout} --force 2>&1 | grep 'has its headers' && exit 0"));
        }
        for way in ways {
            scratch
                .shell(&format!("rm -f again.pcapng; {way}"))
                .exits(0);
            scratch
                .run(&format!(
                    "recv again.pcapng {layout} --keep-headers -o out --force"
                ))
                .exits(0);
            scratch.assert_holds("out", &scratch.read("kept"));
        }
    }
}

#[test]
fn sources_and_frames_go_to_several_addresses() {
    in_sim("--lossless", || {
        for layout in [
            "--header-len 4 --seq 0:u32be --source destination",
            "--format spead --packets-per-frame 3 --source item:0x4101 --sources 0-7",
            "--format gvsp --packets-per-frame 4",
        ] {
            let scratch = Scratch::new();
            scratch.write("in", &noise(480 * 1024));
            // Not in the order of their addresses, which is that of a row.
            let stream = format!("udp://239.1.2.9:5000,239.1.2.3+2:5000 {layout}");
            let running = scratch.listen(&format!("{stream} --packets 480"));
            scratch.run(&format!("send in {stream}")).exits(0);
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("in"));
        }
    });
}

#[test]
fn a_recording_s_fill_is_lost_again_in_every_round() {
    for (format, fill) in [
        ("difi", "zero"),
        ("spead", "0xff"),
        ("chdr", "zero"),
        ("rtp", "0xaa"),
        ("sls", "zero"),
    ] {
        let (scratch, layout) = (Scratch::new(), format!("--format {format}"));
        scratch.write("in", &noise(90 * 1024));
        let script = format!(
            "rawlane send in a.pcapng {layout} --drop 3% &&
             rawlane recv a.pcapng {layout} -o once --report once.json &&
             rawlane recv a.pcapng {layout} --keep-headers --fill {fill} -o kept &&
             rawlane send kept b.pcapng {layout} --keep-headers --loop 2 &&
             rawlane recv b.pcapng {layout} -o out --report report.json"
        );
        println!("{format}");
        scratch.shell(&script).exits(0).says("has fill");
        let once = scratch.ledger("once.json");
        let twice = |count: &serde_json::Value| 2 * count.as_u64().unwrap();
        let expected =
            json!({"lost": twice(&once["lost"]), "received": twice(&once["outcomes"]["placed"])});
        assert_reports(&scratch.ledger("report.json"), expected);
        scratch.assert_holds("out", &scratch.read("once").repeat(2));
    }
}

#[test]
fn frames_that_a_trailer_leaves_no_whole_header_are_no_cause_to_panic() {
    let scratch = Scratch::new();
    let frame = |number: u32| [1, number, 3, 0].map(u32::to_le_bytes).concat();
    scratch.write("in", &Vec::from_iter((0..4).flat_map(frame)));
    let send = "send in wire.pcapng --force --format vdif --trailer-len";
    scratch
        .run(&format!("{send} 8"))
        .exits(0)
        .says("sent 4 packets");
    scratch.run(&format!("{send} 20 --keep-headers")).exits(2);
}

#[test]
fn unkeyed_payloads_go_alone() {
    let (scratch, socket) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    scratch.write("in", b"abcdefgh");
    let to = socket.local_addr().unwrap();
    scratch
        .run(&format!("send in udp://{to} --unkeyed --payload-len 3"))
        .exits(0);
    assert_eq!(receive_all(&socket, 3), [&b"abc"[..], b"def", b"gh"]);
}

#[test]
fn a_silent_pipe_s_feed_has_heartbeats_and_ends_its_session() {
    let (scratch, socket) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let to = socket.local_addr().unwrap();
    let mut running = scratch.start(&format!("send - udp://{to} --format moldudp64"));
    let mut pipe = running.stdin();
    pipe.write_all(b"\0\x0cfirst of all\0\x01!").unwrap();
    let next = || receive_all(&socket, 1)[0][10..].to_vec();
    let heartbeat = |number: u64| [&number.to_be_bytes()[..], &[0, 0]].concat();
    assert_eq!(next(), heartbeat(1));
    // The command has looked at the first bytes, and may send those apart from the rest.
    while next() != heartbeat(3) {}
    drop(pipe);
    while next() != [&3_u64.to_be_bytes()[..], &[0xff, 0xff]].concat() {}
    running.finish().exits(0);
}

#[test]
fn two_legs_have_faults_of_their_own_and_mend_each_other() {
    let scratch = Scratch::new();
    scratch.write("in", &noise(400 * 1024));
    let (legs, options) = (
        "--dst 239.1.1.1:5000 --backup 239.2.2.2:5000 --format rtp",
        "--drop 2% --report sent.json",
    );
    scratch
        .run(&format!(
            "send in wire.pcapng {legs} {options} --sdp legs.sdp"
        ))
        .exits(0);
    scratch
        .run(&format!(
            "recv wire.pcapng {legs} -o out --report report.json"
        ))
        .exits(0);
    scratch.assert_holds("out", &scratch.read("in"));
    let (sent, report) = (scratch.json("sent.json"), scratch.ledger("report.json"));
    let lost = [0, 1].map(|leg| report["legs"][leg]["lost"].as_u64().unwrap());
    assert!(lost[0] > 0 && lost[1] > 0, "{report}");
    assert_reports(
        &sent,
        json!({"dropped": lost[0] + lost[1], "sent": 800 - lost[0] - lost[1]}),
    );
    let sdp = String::from_utf8(scratch.read("legs.sdp")).unwrap();
    assert!(
        sdp.contains("a=group:DUP main0 backup0\r\n") && sdp.contains("c=IN IP4 239.2.2.2/1\r\n")
    );
}

#[test]
fn recv_takes_the_description_that_send_wrote() {
    in_sim("--lossless", || {
        for format in [
            "rtp --encoding L16",
            "st2110-20 --image-size 64x8 --sample-bits 8",
            "sls",
        ] {
            let scratch = Scratch::new();
            scratch.write("in", &noise(192 * 1024));
            let stream = format!("udp://{GROUP} --backup udp://239.1.2.4:5000 --format {format}");
            scratch
                .run(&format!("send /dev/null {stream} --sdp s.sdp"))
                .exits(0);
            let running = scratch.listen("s.sdp");
            scratch
                .run(&format!("send in {stream} --sdp s.sdp"))
                .exits(0);
            wait_until("all is written", || scratch.read("out").len() >= 192 * 1024);
            running.signal("INT");
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("in"));
            assert_eq!(
                scratch.ledger("report.json")["legs"]
                    .as_array()
                    .unwrap()
                    .len(),
                2
            );
        }
    });
}

#[test]
fn send_names_the_options_that_its_description_cannot_state() {
    in_empty_network(|| {
        for layout in [
            "",
            "--unkeyed",
            "--seq 2:u16le --match 4:u8=7 --trailer-len 3",
            "--seq 0:u8 --seq-outer '1:u16be*8' --pattern 0:512@512,0:512@0",
            "--format rtp --trailer-len 4",
            "--format spead --source item:0x4101 --sources 0-3",
            "--format spead --seq item:0x1600 --seq-step 512 --source item:0x4101 --sources 0-3",
        ] {
            let scratch = Scratch::new();
            scratch.write("in", &noise(32 * 1024));
            let stream = format!("udp://127.0.0.1:5000 {layout} --sdp s.sdp");
            let mut describing = scratch.start(&format!("send /dev/null {stream}"));
            let line = describing.line_after("SDP cannot state");
            describing.finish().exits(0);
            let options = line.split_once("`recv` ").unwrap().1;
            println!("{layout}: {options}");
            let running = scratch.listen(&format!("s.sdp {options} --idle-timeout 300ms"));
            running.while_stopped(|| _ = scratch.run(&format!("send in {stream}")).exits(0));
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("in"));
        }
    });
}

#[test]
fn spead_sources_that_share_an_address_and_a_heap_counter_get_a_warning() {
    let scratch = Scratch::new();
    scratch.write("in", &noise(16 * 1024));
    for (options, is_shared) in [
        ("--sources 0-3", true),
        ("--sources 0-3 --dst 239.1.1.1+1:5000", true),
        ("--sources 0-3 --seq item:1", true),
        ("--sources 0-3 --seq item:0x1600", false),
        ("--sources 0-3 --dst 239.1.1.1+3:5000", false),
        ("--sources 2", false),
    ] {
        let send = "send in wire.pcapng --force --format spead --source item:0x4101";
        let said = scratch.run(&format!("{send} {options}")).exits(0).stderr;
        assert_eq!(said.contains("--seq item:0x1600"), is_shared, "{options}");
    }
}

#[test]
fn bad_input_gets_one_message_before_anything_is_sent() {
    let scratch = Scratch::new();
    scratch.write("in", &noise(3 * 1024 + 2));
    for (options, message) in [
        (
            "--format sls --packets-per-frame 2",
            "3074 bytes are not whole frames of 2048 bytes",
        ),
        (
            "--format vdif --sources 0-1",
            "not whole rows of 2048 bytes",
        ),
        ("--format st2110-20", "not whole frames of 5184000 bytes"),
        ("--format difi", "not whole units of 4 bytes"),
        (
            "--format rtp --encoding mp2t",
            "not whole units of 188 bytes",
        ),
        ("--format moldudp64", "not whole messages"),
        ("--format vdif --keep-headers", "lacks a header of vdif"),
        ("--format rtp --keep-headers", "give the --payload-len"),
        (
            "--format vdif --start-at 1999-12-31T23:59:59Z",
            "2000 to 2064",
        ),
        (
            "--format codif --start-at 2019-12-31T23:59:59Z",
            "2020 to 2155",
        ),
        (
            "--format difi --start-at 2106-01-01T00:00:00Z",
            "1970 to 2105",
        ),
        ("--format vdif --sample-rate 1M", "fill 244.140625 frames"),
        ("--format vdif --frame-rate 20M", "at most 16777216"),
        (
            "--format codif --channels 3 --frame-rate 100",
            "whole samples",
        ),
        ("--format difi --sample-rate 2T", "from 1 to 1T"),
        ("--format difi --frequency 9T", "at most 8T"),
        ("--format vdif --frequency 1G", "cannot state --frequency"),
        ("--format st2110-20 --fps 100k", "lower --fps"),
        ("--format st2110-20 --payload-len 1024", "divides the line"),
        ("--format st2110-20 --image-size 33x2", "multiple of 2"),
        ("--format vdif --payload-len 100", "multiple of 8"),
        (
            "--format sls --sample-rate 1k",
            "cannot state --sample-rate",
        ),
        ("--format rtp --payload-type 72", "96 to 127"),
        ("--format rtp --encoding rgb", "--format st2110-20"),
        ("--format rtp --match 0:u8=1", "could not read"),
        ("--format spead --trailer-len 8", "no trailer"),
        (
            "--format sls --packets-per-frame 4 --first-key 6",
            "multiple of 4",
        ),
        ("--format vdif --sources 2000", "at most 1023"),
        ("--seq 0:u32be --source 4:u8", "--sources"),
        ("--seq 0:u32be --source sender", "--source-port"),
        (
            "--header-len 4 --seq 0:u32be --match 4:u8=1",
            "--header-len 5",
        ),
        ("--seq-step 4", "--seq"),
        ("--dscp 64", "0 to 63"),
        ("--backup 239.1.1.1+1:5000", "as many"),
    ] {
        let sent = scratch.run(&format!("send in wire.pcapng {options} --sdp s.sdp"));
        sent.exits(2).says(message);
        assert!(!scratch.path("wire.pcapng").exists() && !scratch.path("s.sdp").exists());
    }
    // A pipe shows it only at its end.
    for (len, message) in [
        (3074, "not whole frames"),
        (3072, "3072 bytes are not whole frames"),
    ] {
        let send = "rawlane send - wire.pcapng --format sls --packets-per-frame 2 --force";
        scratch
            .shell(&format!("head -c {len} in | {send}"))
            .exits(2)
            .says(message);
    }
}
