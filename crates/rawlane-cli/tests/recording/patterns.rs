//! `--pattern`: a file for each array, and the same files sent again.

use serde_json::json;

use crate::common::*;

/// The first array has three quarters.
const UNEVEN: &str = "--pattern 0:48,1:16";

fn array(payloads: &[u8], part: std::ops::Range<usize>) -> Vec<u8> {
    let parts = payloads.chunks(64).flat_map(|turn| &turn[part.clone()]);
    parts.copied().collect()
}

#[track_caller]
fn assert_dealt(scratch: &Scratch, ending: &str, payloads: &[u8]) {
    scratch.assert_holds(&format!("out.0{ending}"), &array(payloads, 0..48));
    scratch.assert_holds(&format!("out.1{ending}"), &array(payloads, 48..64));
}

#[test]
fn each_array_has_a_file_with_its_fill_and_its_place_in_the_report() {
    let restart = |key: u64| [&key.to_be_bytes()[..], &payload(key + 500, 256)].concat();
    let first = (0..100)
        .filter(|&key| key != 70)
        .map(|key| datagram(key, 256));
    let scratch = with_capture(&capture(first.chain((0..100).map(restart))));
    recv(&scratch, &format!("-o out.bin {UNEVEN} --fill 7")).exits(0);
    let mut expected = payloads((0..100).chain(500..600), 256);
    expected[70 * 256..][..256].fill(7);
    assert_dealt(&scratch, ".bin", &expected);
    assert!(!scratch.path("out.bin").exists());
    let report = scratch.ledger("report.json");
    assert_reports(
        &report,
        json!({"files": 2, "written_bytes": 200 * 256, "lost": 1}),
    );
    let second = &report["segments"][1];
    let first = json!({"file": "out.0.bin", "offset": 19_200, "payload_len": 192});
    assert_reports(second, first.clone());
    assert_reports(&second["arrays"][0], first);
    let other = json!({"file": "out.1.bin", "offset": 6400, "payload_len": 64});
    assert_reports(&second["arrays"][1], other);
}

#[test]
fn the_files_rotate_and_resume_together() {
    let scratch = with_capture(&capture_of_keys(0..100, 256));
    let options = format!("-o out.bin {UNEVEN} --rotate-size 11700");
    recv(&scratch, &options).exits(0);
    assert_dealt(&scratch, "-000000.bin", &payloads(0..60, 256));
    assert_dealt(&scratch, "-000001.bin", &payloads(60..100, 256));
    let report = scratch.ledger("report.json");
    assert_eq!(
        report["segments"][1]["arrays"][1]["file"],
        "out.1-000001.bin"
    );

    // As if the recorder had been killed between making the two.
    std::fs::remove_file(scratch.path("out.1-000001.bin")).unwrap();
    recv(&scratch, &format!("{options} --resume")).exits(0);
    assert_dealt(&scratch, "-000002.bin", &payloads(0..60, 256));
}

#[test]
fn no_array_replaces_a_file_unasked() {
    let scratch = with_capture(&capture_of_keys(0..100, 256));
    let run = |options: &str| scratch.run(&format!("recv in.pcap {LAYOUT} {UNEVEN} {options}"));
    scratch.write("out.1.bin", b"older");
    run("-o out.bin").exits(2).says("\"out.1.bin\" exists");
    run("-o out.bin --force --report out.1.bin")
        .exits(2)
        .says("is the output");
    run("-o out.bin --force --match 0:u8=9").exits(1);
    scratch.assert_holds("out.1.bin", b"older");
    assert!(!scratch.path("out.0.bin").exists());
    run("-o out.bin --force").exits(0);
    assert_dealt(&scratch, ".bin", &payloads(0..100, 256));
    for (options, fix) in [
        ("-o -", "such as rec.bin"),
        ("-o x.pcapng", "leave out --pattern"),
        ("-o x.sigmf-data --datatype ci8", "only array 0"),
        ("-o x --pattern 0:8,0:8@4", "give it the offset 8"),
        ("-o x --payload-len 100", "add up to 100"),
    ] {
        run(options).exits(2).says(fix);
    }
}

#[test]
fn send_puts_the_pieces_back() {
    let (scratch, sent) = (Scratch::new(), payloads(0..1100 * 16 + 3, 64));
    let swapped = sent
        .chunks(64)
        .flat_map(|turn| [&turn[16..], &turn[..16]].concat());
    scratch.write("one.bin", &Vec::from_iter(swapped));
    scratch.write("two.0.bin", &array(&sent, 0..48));
    scratch.write("two.1.bin", &array(&sent, 48..64));
    for (name, pattern) in [("one", "--pattern 0:16@48,0:48@0"), ("two", UNEVEN)] {
        scratch
            .run(&format!("send {name}.bin {name}.pcapng {pattern}"))
            .exits(0);
        let recv = format!("recv {name}.pcapng {LAYOUT}");
        scratch.run(&format!("{recv} -o {name}.wire")).exits(0);
        scratch.assert_holds(&format!("{name}.wire"), &sent);
        scratch
            .run(&format!("{recv} -o out.bin {pattern}"))
            .exits(0);
    }
    scratch.assert_holds("out.bin", &scratch.read("one.bin"));
    assert_dealt(&scratch, ".bin", &sent);

    scratch.write("two.0.bin", &[1; 96]);
    scratch.write("two.1.bin", &[2; 32]);
    scratch
        .run(&format!(
            "send two.bin x.pcapng {UNEVEN} --unkeyed --payload-len 64 --loop 3"
        ))
        .exits(0);
    scratch
        .run(&format!("recv x.pcapng --unkeyed {UNEVEN} -o x"))
        .exits(0);
    scratch.assert_holds("x.1", &[2; 96]);

    scratch.write("two.1.bin", &[2; 16]);
    for (arguments, words) in [
        (
            "two.bin y.pcapng --pattern 0:48,1:16",
            "array 1 has 16 bytes",
        ),
        ("one.bin y.pcapng --pattern 0:48,1:16", "one.0.bin"),
        ("two.1.bin y.pcapng --pattern 0:8@16,0:16@0", "whole turns"),
        (
            "one.pcapng y.pcapng --pattern 0:8@8,0:8@0",
            "--pattern is for",
        ),
    ] {
        scratch.run(&format!("send {arguments}")).says(words);
        assert!(!scratch.path("y.pcapng").exists());
    }
}

#[test]
fn a_sender_takes_arrays_and_memory_that_outgrow_its_buffers() {
    let (scratch, sent) = (Scratch::new(), payloads(0..18_001, 64));
    let swapped = (sent.chunks(64)).flat_map(|turn| [&turn[16..], &turn[..16]].concat());
    let two = [array(&sent, 0..48), array(&sent, 48..64)];
    for (pattern, one) in [
        ("0:48,1:16", None),
        ("0:16@48,0:48@0", Some(Vec::from_iter(swapped))),
    ] {
        let layout = rawlane::Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
        let mut sender = rawlane::Sender::builder()
            .layout(layout.payload_len(960).pattern(pattern.parse().unwrap()))
            .capture_to(std::fs::File::create(scratch.path("in.pcapng")).unwrap())
            .connect("udp://239.1.2.3:5000".parse().unwrap())
            .unwrap();
        assert!(sender.send_arrays(&[&two[0], &two[1][16..]]).is_err());
        match one {
            Some(one) => sender.send_memory(&sender.register(one).unwrap()).unwrap(),
            None => sender.send_arrays(&[&two[0], &two[1]]).unwrap(),
        }
        sender.finish().unwrap();
        let recv = format!("recv in.pcapng {LAYOUT} -o wire --force");
        scratch.run(&recv).exits(0);
        scratch.assert_holds("wire", &sent);
    }
}
