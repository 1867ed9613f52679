//! The seeded faults, between processes and at the stations.

use std::fs;

use super::{Run, passes};

const WIRE: &str = "--lossless --summary --drop 1% --reorder 2% --duplicate 1% --corrupt 1%";

/// Records 20,000 packets, of which the last few may be lost, and checks each against the report.
fn record(seed: u64) -> Run {
    let run = passes(
        &format!("{WIRE} --delay 1% --seed {seed}"),
        "head -c 2000000 /dev/urandom >in
         listen udp://239.1.2.3:5000 --header-len 8 --seq 0:u64be --packets 19000
         $RAWLANE send in udp://239.1.2.3:5000 --backend mlx5 --payload-len 100 2>send.log
         finish",
    );
    let [sent, recorded] =
        ["in", "out"].map(|name| fs::read(run.folder.path().join(name)).unwrap());
    let mut expected = sent[..recorded.len()].to_vec();
    for gap in run.json("report.json")["gaps"].as_array().unwrap() {
        let [first, len] = [0, 1].map(|at| gap[at].as_u64().unwrap() as usize);
        expected[100 * first..][..100 * len].fill(0);
    }
    assert!(recorded == expected && recorded.len() == 1_900_000);
    run
}

#[test]
fn the_same_seed_gives_the_same_losses() {
    let [first, again, other] = [1, 1, 2].map(|seed| record(seed).json("report.json"));
    assert!(
        (300..460).contains(&first["lost"].as_u64().unwrap()),
        "{first}"
    );
    for count in [
        &first["reordered"],
        &first["outcomes"]["duplicate"],
        &first["outcomes"]["malformed"],
    ] {
        assert!(count.as_u64().unwrap() > 100, "{first}");
    }
    assert_eq!(first["gaps"], again["gaps"]);
    assert_ne!(first["gaps"], other["gaps"]);
}

#[test]
fn a_socket_at_a_station_meets_the_faults_too() {
    let run = passes(
        "--summary --drop 10% --reorder 10% --duplicate 10% --corrupt 10% --seed 5",
        r#"start $peer python3 -c "
import os, socket
sock = socket.socket(type=socket.SOCK_DGRAM)
sock.bind(('192.0.2.2', 5000))
print(flush=True)
with open('keys', 'w', buffering=1) as keys:
    while (datagram := sock.recv(100)) and len(datagram) == 18:
        n = int.from_bytes(datagram[:8], 'big')
        assert datagram[8:] == bytes((n + i) % 251 for i in range(10))
        print(n, file=keys)
"
           raw-udp send 192.0.2.2 100 10
           # Shorter ones end it, and let the last reordered ones through.
           while kill -0 $! 2>/dev/null; do raw-udp send 192.0.2.2 1 1; done; finish; cat keys"#,
    );
    let mut keys: Vec<u32> = run.stdout.lines().map(|key| key.parse().unwrap()).collect();
    assert!(!keys.is_sorted() && run.count("corrupted") > 0, "{keys:?}");
    let with_duplicates = keys.len();
    keys.sort();
    keys.dedup();
    assert!(
        keys.len() < with_duplicates && (65..95).contains(&keys.len()),
        "{keys:?}"
    );
}

#[test]
fn a_link_that_flaps_comes_back() {
    let run = passes(
        "--summary --flap 100%",
        "state=/sys/class/infiniband/mlx5_0/ports/1/state
         raw-udp send 239.1.1.1 1 1
         until grep -q ACTIVE $state; do sleep 0.01; done
         $RAWLANE sim --fault link-down; $RAWLANE sim --fault link-flap; sleep 0.2; grep -q DOWN $state",
    );
    assert_eq!(run.count("flaps"), 1);
}
