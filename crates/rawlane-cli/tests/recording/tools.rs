//! Captures as Wireshark's tools and tcpdump save them.

use serde_json::json;

use crate::*;

#[test]
fn every_container_gives_the_same_payloads_and_times() {
    let keys = || (0..100).filter(|&key| key != 40);
    let scratch = with_capture(&timed_capture(
        keys().map(|key| (key * 12_345, 5000, datagram(key, 99))),
    ));
    let halves = "editcap -F pcapng -r in.pcap a 1-50 && editcap -F nsecpcap in.pcap b 1-50";
    scratch.shell(halves).exits(0);
    for script in [
        "editcap -F nsecpcap in.pcap -",
        "editcap -F modpcap in.pcap -",
        "editcap -F pcapng --capture-comment hello -a '2:a comment' in.pcap -",
        "editcap -F nsecpcap in.pcap - | editcap -F pcapng - - | gzip",
        "editcap -C 14 -L -T rawip in.pcap -",
        "mergecap -I none -w - a b",
        "cat a; editcap -F pcapng b -",
        "editcap -F pcap a -; cat b",
        "tcpdump -r - -w - --nano < a; tcpdump -r - -w - < b",
    ] {
        let command = format!(
            "rawlane recv - {LAYOUT} --fill skip -o out --force --report report.json --gaps gaps"
        );
        scratch.shell(&format!("({script}) | {command}")).exits(0);
        scratch.assert_holds("out", &payloads(keys(), 99));
        assert_reports(&scratch.ledger("report.json"), json!({"warnings": []}));
        let gap = printed(&scratch, "tail -n 1 gaps");
        assert_eq!(
            gap, "40,1,0,1700000000.481455000,1700000000.506145000\n",
            "{script}"
        );
    }

    scratch
        .shell("editcap -s 60 in.pcap snapped && mv snapped in.pcap")
        .exits(0);
    recv(&scratch, "-o cut --fill skip")
        .exits(0)
        .says("snap length cut 99");
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"truncated": 99, "lost": 1}),
    );
    scratch.assert_holds(
        "cut",
        &keys()
            .flat_map(|key| payload(key, 99)[..10].to_vec())
            .collect::<Vec<_>>(),
    );
}
