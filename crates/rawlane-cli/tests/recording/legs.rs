//! `--backup`, in each of its forms.

use serde_json::json;

use crate::*;

fn leg(port: u16, lag: u64, lost: [u64; 2]) -> Vec<(u64, u16, Vec<u8>)> {
    let keys = (0..4000).filter(|key| !lost.contains(key));
    keys.map(|key| (key + lag, port, datagram(key, 16)))
        .collect()
}

#[test]
fn in_one_capture_or_two() {
    let (main, backup) = (leg(5000, 0, [10, 2000]), leg(6000, 1000, [20, 2000]));
    let mut both = [main.clone(), backup.clone()].concat();
    both.sort();
    let scratch = with_capture(&timed_capture(both));
    scratch.write("a.pcap", &timed_capture(main));
    scratch.write("b.pcap", &timed_capture(backup));
    for (sources, names) in [
        (
            "in.pcap --dst 239.1.2.3:5000 --backup 239.1.2.3:6000",
            [GROUP, "239.1.2.3:6000"],
        ),
        (
            "in.pcap --backup udp://239.1.2.3:6000",
            [GROUP, "239.1.2.3:6000"],
        ),
        ("a.pcap --backup b.pcap", ["a.pcap", "b.pcap"]),
        (
            "a.pcap --backup in.pcap --backup-dst 239.1.2.3:6000",
            ["a.pcap", "in.pcap"],
        ),
    ] {
        let command =
            format!("recv {sources} {LAYOUT} --fill skip -o out --force --report report.json");
        scratch
            .run(&command)
            .exits(0)
            .says(&format!("leg {}: 3,998 received, 2 lost", names[1]));
        scratch.assert_holds("out", &payloads((0..4000).filter(|&key| key != 2000), 16));
        let legs = names.map(|name| json!({"name": name, "received": 3998, "lost": 2}));
        assert_reports(
            &scratch.ledger("report.json"),
            json!({"gaps": [[2000, 1]], "legs": legs}),
        );
    }
    for (arguments, fix) in [
        ("a.pcap --backup b.pcap -o b.pcap --force", "is the input"),
        (
            "a.pcap --backup in.pcap -o new",
            "--backup-dst 239.1.2.3:6000",
        ),
        (
            "in.pcap --dst 239.1.2.3:5000 --backup 239.1.2.3:5000 -o new",
            "the stream itself",
        ),
        ("in.pcap --backup 239.1.2.3 -o new", "ADDR:PORT"),
        ("- --backup - -o new", "only one leg"),
    ] {
        scratch
            .run(&format!("recv {arguments} {LAYOUT}"))
            .exits(2)
            .says(fix);
    }
}

#[test]
fn live() {
    in_sim("--lossless", || {
        let (scratch, other) = (Scratch::new(), "239.1.2.4:5000");
        let source = format!("udp://{GROUP} --backend mlx5 {LAYOUT}");
        let running = scratch.listen(&format!("{source} --backup udp://{other} --backup-interface sim0 --packets 300 --flush-after 1min"));
        for key in 0..300 {
            send_all(
                if key % 3 == 0 { other } else { GROUP },
                [datagram(key, 100)],
            );
        }
        running.finish().exits(0).says(other);
        scratch.assert_holds("out", &payloads(0..300, 100));

        scratch
            .run(&format!("recv {source} --backup {GROUP} -o new"))
            .exits(2)
            .says("the stream itself");
        scratch
            .run(&format!("recv {source} --backup b.pcap -o new"))
            .exits(2)
            .says("live too");
    });
}
