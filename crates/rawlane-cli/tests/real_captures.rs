//! Captures of real equipment, read from their files and sent live through the mlx5 path.
//!
//! Their licences keep them out of the repository. `RAWLANE_CAPTURES` names a folder that holds
//! them and an `expected.json`, whose figures were computed with other tools.

mod common;

use std::path::PathBuf;
use std::{env, fs};

use common::*;
use rawlane::Capture;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const STREAMS: [(&str, &str); 3] = [
    ("rtp_mpegts_vlan.pcap", "--format rtp"),
    ("rtp_2022_7_loss.pcap", "--format rtp"),
    (
        "vdif_ip_fragments.pcap",
        "--header-len 32 --seq '14:u16le&0x03ff'",
    ),
];

struct Stream {
    path: PathBuf,
    destination: String,
    expected: Value,
}

impl Stream {
    fn new(file: &str) -> Self {
        let folder =
            env::var_os("RAWLANE_CAPTURES").expect("set RAWLANE_CAPTURES to the captures' folder");
        let folder = fs::canonicalize(folder).unwrap();
        let all: Value =
            serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let mut entries = all["captures"].as_array().unwrap().iter();
        let expected = entries.find(|entry| entry["file"] == file).unwrap().clone();
        let filter = &expected["filter"];
        Self {
            path: folder.join(file),
            destination: format!(
                "{}:{}",
                filter["dst_ip"].as_str().unwrap(),
                filter["dst_port"]
            ),
            expected,
        }
    }

    fn read(&self, scratch: &Scratch, layout: &str) -> Finished {
        let source = format!("'{}' --dst {}", self.path.display(), self.destination);
        scratch
            .run(&format!(
                "recv {source} {layout} --fill skip -o out --report report.json"
            ))
            .exits(0)
    }

    fn datagrams(&self) -> Vec<Vec<u8>> {
        let mut capture = Capture::open(&self.path)
            .unwrap()
            .destination(self.destination.parse().unwrap());
        std::iter::from_fn(|| capture.next_payload().unwrap().map(<[u8]>::to_vec)).collect()
    }

    fn check(&self, scratch: &Scratch) {
        let expected = &self.expected;
        assert_reports(
            &scratch.ledger("report.json"),
            json!({
                "received": expected["packets"], "outcomes": {"duplicate": expected["duplicates"]},
                "lost": expected["lost"], "gaps": expected["gaps"], "reordered": expected["reordered"],
                "payload_bytes": expected["payload_bytes"],
            }),
        );
        let digest = Sha256::digest(scratch.read("out"));
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(expected["sha256"], digest, "{:?}", self.path);
    }
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn from_the_files() {
    for (file, layout) in STREAMS {
        let (stream, scratch) = (Stream::new(file), Scratch::new());
        stream.read(&scratch, layout);
        stream.check(&scratch);
    }
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn live_from_an_ordinary_socket() {
    in_sim("--lossless", || {
        for (file, layout) in STREAMS {
            let (stream, scratch) = (Stream::new(file), Scratch::new());
            let running = scratch.listen(&format!(
                "udp://{GROUP} --backend mlx5 {layout} --fill skip --idle-timeout 1s"
            ));
            send_all(GROUP, stream.datagrams());
            running.finish().exits(0);
            stream.check(&scratch);
        }
    });
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn a_snapped_capture_gives_its_counts_and_says_what_it_is() {
    let (stream, scratch) = (Stream::new("st2110_20_wrap_snaplen.pcap"), Scratch::new());
    stream
        .read(&scratch, "--header-len 20 --seq 2:u16be")
        .says("snap length");
    let expected = json!({"received": stream.expected["packets"], "lost": stream.expected["lost"]});
    assert_reports(&scratch.ledger("report.json"), expected);
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn every_container_and_link_type_gives_all_its_datagrams() {
    for (file, datagrams) in [
        ("difi_1msps.pcap", 112),
        ("spead_ska_low_tiles.pcapng", 1024),
        ("moldudp64_vlan.pcap", 2),
        ("gvsp_one_image.pcapng", 340),
        ("rewrapped_ouster_sll.pcap", 34),
    ] {
        assert_eq!(Stream::new(file).datagrams().len(), datagrams, "{file}");
    }
}
