//! spead2's verbs sender, and its plain and multi-packet readers.

use super::{installed, vouches};
use crate::Run;

const HEAPS: u64 = 3000;
/// spead2 takes its multi-packet reader wherever the card has a striding ring.
const READERS: [(&str, u64); 3] = [
    ("--nic cx5", HEAPS),
    ("--without striding", 0),
    ("--nic cx4", HEAPS),
];

/// `spead MODE` runs `spead_stream.py`.
fn with_spead2(options: &str, script: &str) -> Run {
    let python = format!("{}/python/bin/python", installed());
    let spead =
        format!("spead() {{ {python} $TESTS/sim/witnesses/spead_stream.py $1 {HEAPS} 3900; }}");
    vouches(options, &format!("{spead}\n{script}"))
}

#[test]
#[ignore = "needs spead2"]
fn spead2_sends_to_both_its_readers() {
    for (card, striding) in READERS {
        let run = with_spead2(card, "start spead recv; spead send; finish");
        assert_eq!(
            [run.count("received"), run.count("striding")],
            [HEAPS, striding]
        );
        // Its ring is 4 MiB, in descriptors of 1 MiB that each end in a filler.
        assert_eq!(run.count("fillers") > 8, striding > 0);
    }
}

#[test]
#[ignore = "needs spead2"]
fn rawlane_sends_to_both_readers() {
    for (card, striding) in READERS {
        let run = with_spead2(
            card,
            "spead capture >heaps.pcap; start spead recv
             $RAWLANE send heaps.pcap udp://239.1.2.3:5000 --backend mlx5; finish",
        );
        assert_eq!(
            [run.count("received"), run.count("striding")],
            [HEAPS, striding]
        );
    }
}

#[test]
#[ignore = "needs spead2"]
fn spead2_sends_to_each_of_rawlanes_queues() {
    for queue in ["plain", "striding", "interleaved"] {
        with_spead2(
            "",
            &format!(
                "listen udp://239.1.2.3:5000 --header-len 48 --seq 10:u48be --packets {HEAPS} --rq {queue}
                 spead send; finish; spead write | cmp - out"
            ),
        );
    }
}
