//! Captures of real equipment, read from their files and sent live through the mlx5 path.
//!
//! Their licences keep them out of the repository. `RAWLANE_CAPTURES` names a folder that holds
//! them and an `expected.json`, whose figures were computed with other tools.

mod common;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::{env, fs};

use common::*;
use rawlane::Capture;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Each file's layouts: its preset, and then one that is spelled out.
const STREAMS: [(&str, &[&str]); 8] = [
    (
        "difi_1msps.pcap",
        &[
            "--format difi",
            "--format vita49",
            "--header-len 28 --seq '1:u8&0x0f' --match '0:u8&0xf0=1'",
        ],
    ),
    (
        "vdif_ip_fragments.pcap",
        &["--format vdif", "--header-len 32 --seq '14:u16le&0x03ff'"],
    ),
    (
        "moldudp64_vlan.pcap",
        &[
            "--format moldudp64",
            "--header-len 20 --seq 10:u64be --count 18:u16be",
        ],
    ),
    ("rtp_2022_7_loss.pcap", &["--format rtp"]),
    ("rtp_mpegts_vlan.pcap", &["--format rtp"]),
    (
        "gvsp_one_image.pcapng",
        &[
            "--format gvsp",
            "--header-len 8 --seq 5:u24be --match 4:u8=3",
        ],
    ),
    (
        "st2110_20_wrap_snaplen.pcap",
        &["--format st2110-20", "--header-len 20 --seq 2:u16be"],
    ),
    (
        "rewrapped_ouster_sll.pcap",
        &["--header-len 32 --trailer-len 32 --seq 40:u16le --seq-step 16 --seq-outer '2:u16le*32'"],
    ),
];
const TILES: &str = "spead_ska_low_tiles.pcapng";
const ALL_TILES: &str = "--format spead --source sender --source 63:u8";
const SECOND_GROUP: &str = "239.1.2.4:5000";

fn expectations() -> (PathBuf, Vec<Value>) {
    let folder =
        env::var_os("RAWLANE_CAPTURES").expect("set RAWLANE_CAPTURES to the captures' folder");
    let folder = fs::canonicalize(folder).unwrap();
    let all: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    (folder, all["captures"].as_array().unwrap().clone())
}

fn sha256(bytes: &[u8]) -> String {
    let digest = Sha256::digest(bytes);
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

struct Stream {
    path: PathBuf,
    destination: SocketAddr,
    expected: Value,
}

impl Stream {
    fn new(file: &str) -> Self {
        let (folder, all) = expectations();
        let expected = all.into_iter().find(|entry| entry["file"] == file).unwrap();
        let filter = &expected["filter"];
        let address = filter["dst_ip"].as_str().unwrap();
        Self {
            path: folder.join(file),
            destination: format!("{address}:{}", filter["dst_port"]).parse().unwrap(),
            expected,
        }
    }

    fn read(&self, scratch: &Scratch, options: &str) -> Finished {
        let source = format!("'{}' --dst {}", self.path.display(), self.destination);
        let command = format!("recv {source} {options} --fill skip -o out --report report.json");
        scratch.run(&command).exits(0)
    }

    /// Sends its payloads to our own group, each sender's from a socket of its own. Any other
    /// stream of the capture goes to a second group.
    fn receive_live(&self, scratch: &Scratch, options: &str) {
        let running = scratch.listen(&format!(
            "udp://{GROUP} --backend mlx5 {options} --fill skip --idle-timeout 1500ms"
        ));
        let mut packets = Vec::new();
        let mut capture = Capture::open(&self.path).unwrap();
        while let Some(packet) = capture.next_packet().unwrap() {
            let group = match packet.destination() == self.destination {
                true => GROUP,
                false => SECOND_GROUP,
            };
            packets.push((packet.source(), group, packet.payload().to_vec()));
        }
        let mut sockets: BTreeMap<_, _> = packets.iter().map(|one| (one.0, None)).collect();
        for (port, socket) in (4000..).zip(sockets.values_mut()) {
            *socket = Some(UdpSocket::bind(("192.0.2.1", port)).unwrap());
        }
        for (sender, group, payload) in packets {
            let socket = sockets[&sender].as_ref().unwrap();
            socket.send_to(&payload, group).unwrap();
        }
        running.finish().exits(0);
    }
}

fn check(scratch: &Scratch, expected: &Value) {
    assert_reports(
        &scratch.ledger("report.json"),
        json!({
            "outcomes": {
                "placed": expected["packets"].as_u64().unwrap() - expected["duplicates"].as_u64().unwrap(),
                "duplicate": expected["duplicates"],
            },
            "lost": expected["lost"], "gaps": expected["gaps"], "restarts": 0,
            "payload_bytes": expected["payload_bytes"],
        }),
    );
    assert_eq!(expected["sha256"], sha256(&scratch.read("out")));
}

fn check_tiles(scratch: &Scratch, expected: &Value) {
    let (report, out) = (scratch.ledger("report.json"), scratch.read("out"));
    assert_reports(&report, json!({"outcomes": {"placed": 1024}, "lost": 0}));
    let tiles = expected["also"].as_array().unwrap();
    assert_eq!(report["sources"].as_array().unwrap().len(), tiles.len());
    for (index, tile) in tiles.iter().enumerate() {
        let own = out.chunks(1024).skip(index).step_by(tiles.len());
        assert_eq!(tile["sha256"], sha256(&own.collect::<Vec<_>>().concat()));
    }
}

fn check_legs(scratch: &Scratch, leg_a: &Value) {
    check(scratch, &leg_a["also"][1]);
    for (index, leg) in [leg_a, &leg_a["also"][0]].into_iter().enumerate() {
        let expected = json!({"received": leg["packets"], "lost": leg["lost"]});
        assert_reports(&scratch.json("report.json")["legs"][index], expected);
    }
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn from_the_files() {
    assert_eq!(expectations().1.len(), STREAMS.len() + 1);
    for (file, layouts) in STREAMS {
        for layout in layouts {
            println!("{file} {layout}");
            let (stream, scratch) = (Stream::new(file), Scratch::new());
            let finished = stream.read(&scratch, layout);
            check(&scratch, &stream.expected);
            let cut = stream.expected["truncated_packets"].as_u64().unwrap_or(0);
            assert_eq!(scratch.json("report.json")["truncated"], cut);
            match cut {
                0 if layout.contains("u8&0x0f") => _ = finished.says("loss is uncertain"),
                0 => assert_eq!(scratch.json("report.json")["warnings"], json!([])),
                _ => _ = finished.says("snap length"),
            }
        }
    }
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn live_from_an_ordinary_socket() {
    in_sim("--lossless", || {
        for (file, layouts) in STREAMS {
            println!("{file}");
            let (stream, scratch) = (Stream::new(file), Scratch::new());
            stream.receive_live(&scratch, layouts[0]);
            check(&scratch, &stream.expected);
        }
    });
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn difi_with_inexact_timestamps_is_predicted() {
    let (stream, scratch) = (Stream::new("difi_1msps.pcap"), Scratch::new());
    stream.read(&scratch, "--format difi");
    assert_read_in_full(&scratch.ledger("report.json"), 4);
    in_sim("--lossless", || {
        // The clock would start so short a stream while it is still being learned, packet by packet.
        stream.receive_live(&scratch, "--format difi --force --flush-after 1m");
        assert_read_in_full(&scratch.ledger("report.json"), 4);
    });
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn the_tiles_together_and_one_alone() {
    let (stream, scratch) = (Stream::new(TILES), Scratch::new());
    stream.read(&scratch, ALL_TILES);
    check_tiles(&scratch, &stream.expected);
    assert_eq!(
        scratch.json("report.json")["sources"][1]["id"],
        "10.130.3.49:61648/1"
    );
    for one in [
        "--match sender=10.130.3.53 --match 63:u8=0",
        "--source sender --source 63:u8 --sources 10.130.3.53/0",
    ] {
        stream.read(&scratch, &format!("--format spead {one} --force"));
        check(&scratch, &stream.expected);
    }
    in_sim("--lossless", || {
        stream.receive_live(&scratch, &format!("{ALL_TILES} --force"));
        check_tiles(&scratch, &stream.expected);
    });
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn both_legs_merged() {
    let (stream, scratch) = (Stream::new("rtp_2022_7_loss.pcap"), Scratch::new());
    stream.read(&scratch, "--format rtp --backup 239.1.2.2:6000");
    check_legs(&scratch, &stream.expected);
    let from_the_file = scratch.read("out");
    in_sim("--lossless", || {
        let options = format!("--format rtp --backup udp://{SECOND_GROUP} --force");
        stream.receive_live(&scratch, &options);
        // The legs differ in the last byte of one packet, and live either may come first.
        let (mut out, disputed) = (scratch.read("out"), from_the_file.len() - 19);
        out[disputed] = from_the_file[disputed];
        scratch.write("out", &out);
        check_legs(&scratch, &stream.expected);
    });
}

#[test]
#[ignore = "needs the captures in RAWLANE_CAPTURES"]
fn the_tiles_loop_without_a_stated_format() {
    let (scratch, tiles) = (Scratch::new(), Stream::new("spead_ska_low_tiles.pcapng"));
    let path = tiles.path.display();
    scratch
        .run(&format!("send '{path}' long.pcapng --all-streams --loop 3"))
        .exits(0)
        .says("guessed: --format spead");
    scratch
        .run(&format!(
            "recv long.pcapng {ALL_TILES} -o out --report report.json"
        ))
        .exits(0);
    let expected = json!({"outcomes": {"placed": 3072}, "lost": 0, "restarts": 0});
    assert_reports(&scratch.ledger("report.json"), expected);
}
