//! The commands that `inspect` suggests for captures of real equipment, against results that other
//! tools computed. `real_captures.rs` says where the captures are.

mod common;

use std::{env, fs};

use common::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Runs a command with `--fill skip`, checks its counts, and gives its output.
fn paste(command: &Value, expected: &Value) -> Vec<u8> {
    let (scratch, command) = (Scratch::new(), command.as_str().unwrap());
    scratch
        .shell(&format!(
            "{command} --fill skip -o out --report report.json"
        ))
        .exits(0);
    let counts =
        json!({"lost": expected["lost"], "outcomes": {"duplicate": expected["duplicates"]}});
    assert_reports(&scratch.ledger("report.json"), counts);
    scratch.read("out")
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn the_pasted_command_gives_the_expected_result() {
    let folder =
        env::var_os("RAWLANE_CAPTURES").expect("set RAWLANE_CAPTURES to the captures' folder");
    let folder = fs::canonicalize(folder).unwrap();
    let all: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (file, options) in [
        ("difi_1msps.pcap", "--format difi"),
        (
            "spead_ska_low_tiles.pcapng",
            "--format spead --source sender --source 63:u8",
        ),
        ("vdif_ip_fragments.pcap", "--format vdif --keep-headers"),
        ("moldudp64_vlan.pcap", "--format moldudp64"),
        ("rtp_2022_7_loss.pcap", "--format rtp"),
        ("rtp_mpegts_vlan.pcap", "--format rtp"),
        ("gvsp_one_image.pcapng", "--format gvsp"),
        ("st2110_20_wrap_snaplen.pcap", "--format st2110-20"),
        (
            "rewrapped_ouster_sll.pcap",
            "--header-len 32 --trailer-len 32 --seq 40:u16le --seq-step 16 --seq-outer 2:u16le*32",
        ),
    ] {
        let expected = all["captures"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["file"] == file)
            .unwrap();
        let found = Scratch::new()
            .run(&format!("inspect --json '{}'", folder.join(file).display()))
            .exits(0);
        let stream = &serde_json::from_slice::<Value>(&found.stdout).unwrap()["streams"][0];
        assert_eq!(
            stream["options"],
            json!(options.split(' ').collect::<Vec<_>>()),
            "{file}"
        );
        let mut output = paste(&stream["command"], expected);
        if file.starts_with("vdif") {
            let frames = output.chunks(5032).map(|frame| &frame[32..]);
            output = frames.collect::<Vec<_>>().concat();
        }
        let others = expected["also"].as_array().map_or(&[][..], Vec::as_slice);
        if file.starts_with("spead") {
            for (source, expected) in others.iter().enumerate() {
                let column: Vec<_> = output
                    .chunks(1024)
                    .skip(source)
                    .step_by(others.len())
                    .collect();
                assert_eq!(
                    expected["sha256"],
                    sha256(&column.concat()),
                    "source {source}"
                );
            }
            continue;
        }
        assert_eq!(expected["sha256"], sha256(&output), "{file}");
        match others
            .iter()
            .find(|other| other["name"] == "both legs merged")
        {
            Some(merged) => assert_eq!(
                merged["sha256"],
                sha256(&paste(&stream["backup"]["command"], merged))
            ),
            None => assert_eq!(stream["backup"], Value::Null),
        }
    }
}
