//! The limits on captures, and too little address space.

use serde_json::json;

use crate::*;

fn capped(scratch: &Scratch, arguments: &str) -> Finished {
    scratch.shell(&format!("ulimit -v 4194304; exec rawlane {arguments}"))
}

#[test]
fn a_record_that_claims_gigabytes() {
    let claim = [1, 1, 0xf000_0000_u32, 0xf000_0000].map(u32::to_le_bytes);
    let scratch =
        with_capture(&[capture_of_keys(0..10, 100), claim.concat(), vec![1; 999]].concat());
    let command = format!("recv in.pcap {LAYOUT} -o out --force --plot plot.svg");
    capped(&scratch, &command).exits(1).says("is damaged");
    scratch.assert_holds("out", &payloads(0..10, 100));
    capped(&scratch, &format!("{command} --max-record 1TiB"))
        .exits(1)
        .says("is damaged");
    scratch.assert_holds("out", &payloads(0..10, 100));
    capped(&scratch, &format!("{command} --max-record 100"))
        .exits(1)
        .says("limit of 100");
    capped(&scratch, "inspect in.pcap")
        .exits(1)
        .says("is damaged");
}

#[test]
fn fragments_that_never_end_take_bounded_memory() {
    // Each is the tail of a datagram of 64 KiB: together they would take 4.6 GiB.
    let tail = &capture_of_keys([0], 0)[24..];
    let mut file = capture_of_keys(0..10, 100);
    for id in 0..75_000_u32 {
        let at = file.len() + 16 + 14;
        file.extend(tail);
        file[at + 4..at + 8].copy_from_slice(&(id << 16 | 0x1ff0).to_be_bytes());
        file[at + 15] = (id >> 16) as u8;
    }
    let scratch = with_capture(&file);
    let command =
        format!("recv in.pcap --dst {GROUP} {LAYOUT} -o out --force --report report.json");
    for (option, limit) in [("", "16777216"), ("--fragment-memory 1MB", "1000000")] {
        let finished = capped(&scratch, &format!("{command} {option}")).exits(0);
        finished
            .says(&format!("more than {limit} bytes"))
            .says("raise --fragment-memory");
        assert_reports(
            &scratch.ledger("report.json"),
            json!({"received": 10, "lost": 0}),
        );
    }
}

#[test]
fn too_little_address_space_is_refused_and_never_aborts() {
    let scratch = with_capture(&capture_of_keys(
        (0..600).filter(|key| key % 100 != 5),
        1000,
    ));
    scratch.write("data", &payloads(0..10, 1000));
    let files = "--force --report report.json --gaps gaps.csv --plot plot.svg";
    in_empty_network(|| {
        for command in [
            format!("recv in.pcap {LAYOUT} -o out {files}"),
            format!("recv - {LAYOUT} -o out.pcapng {files} < in.pcap"),
            format!(
                "recv udp://127.0.0.1:5000 {LAYOUT} --payload-len 1000 --duration 1ms --share a"
            ),
            "send data udp://127.0.0.1:5000 --backend socket".into(),
            "inspect in.pcap".into(),
        ] {
            let is_enough = |mebibytes: &u32| {
                let limit = mebibytes * 1024;
                let finished = scratch.shell(&format!("ulimit -v {limit}; exec rawlane {command}"));
                let is_refused =
                    finished.status.code() == Some(1) && finished.stderr.contains("ulimit -v");
                let is_done = finished.status.success();
                assert!(
                    is_done || is_refused,
                    "{mebibytes} MiB, {command}: {}",
                    finished.stderr
                );
                is_done
            };
            assert!((32..600).step_by(7).find(is_enough) > Some(32), "{command}");
        }
    });
}
