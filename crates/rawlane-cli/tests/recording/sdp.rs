//! An SDP file as the source. `rawlane-options` has the tests of its forms.

use serde_json::json;

use crate::common::*;

const TWO_LEGS: &str = "\u{feff}v=0\r\ns=Stage\r\n\r\na=group:DUP red blue\r\nc=IN IP4 127.0.0.1\r
m=audio 5000 RTP/AVP 96\r\na=rtpmap:96 L24/48000/2\r\na=mid:red\r
m=audio 5002 RTP/AVP 96\r\na=rtpmap:96 L24/48000/2\r\na=mid:blue\r
m=video 5004 udp mpeg\r\n";

fn packets(keys: impl Iterator<Item = u64>) -> impl Iterator<Item = Vec<u8>> {
    keys.map(|key| rtp(key as u16, 7, &payload(key, 288)))
}

#[test]
fn both_legs_and_the_format_come_from_the_file() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.write("stage.SDP", TWO_LEGS.as_bytes());
        let running = scratch.listen("stage.SDP --backup-interface lo --packets 100");
        running.while_stopped(|| {
            for (leg, lost) in [("127.0.0.1:5000", 3), ("127.0.0.1:5002", 6)] {
                send_all(leg, packets((0..100).filter(|key| key % 10 != lost)));
            }
        });
        running.finish().exits(0).says("2 (video mpeg, port 5004)");
        scratch.assert_holds("out", &payloads(0..100, 288));
        assert_reports(&scratch.ledger("report.json"), json!({"lost": 0}));

        let running = scratch.listen("stage.SDP --media video --packets 3 --force");
        send_all("127.0.0.1:5004", (0..3).map(|key| payload(key, 1316)));
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..3, 1316));

        let mut running = scratch.start("inspect stage.SDP --packets 100");
        running.wait_for_line("listening");
        send_all("127.0.0.1:5000", packets(0..100));
        let advice = String::from_utf8(running.finish().exits(0).stdout).unwrap();
        assert!(
            advice.contains("udp://127.0.0.1:5000 --format rtp"),
            "{advice}"
        );
    });
}

#[test]
fn a_file_that_cannot_be_used_is_refused_and_none_is_changed() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.write("good.sdp", TWO_LEGS.as_bytes());
        scratch.write("bad.sdp", TWO_LEGS.replace("5002", "port").as_bytes());
        for (arguments, status, message) in [
            ("recv bad.sdp -o out", 2, "line 9"),
            ("inspect bad.sdp", 2, "line 9"),
            ("recv none.sdp -o out", 1, "none.sdp"),
            ("recv good.sdp --media 3 -o out", 2, "give --media one of"),
            (
                "recv good.sdp --media 2 --backup-interface lo -o out",
                2,
                "--backup too",
            ),
            ("recv udp://127.0.0.1:5000 --media 1 -o out", 2, "SDP file"),
            ("recv good.sdp -o good.sdp --force", 2, "good.sdp"),
        ] {
            scratch.run(arguments).exits(status).says(message);
        }
        assert!(!scratch.path("out").exists());
        scratch.assert_holds("good.sdp", TWO_LEGS.as_bytes());
    });
}

#[test]
fn what_send_writes_for_several_addresses_is_one_stream() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..40, 1000));
        let stream = "udp://127.0.0.1:5000+2 --format rtp --payload-len 1000";
        scratch
            .run(&format!("send /dev/null {stream} --sdp s.sdp"))
            .exits(0);
        let running = scratch.listen("s.sdp --packets 40");
        scratch.run(&format!("send in {stream}")).exits(0);
        running.finish().exits(0).says("127.0.0.1:5000+2");
        scratch.assert_holds("out", &scratch.read("in"));
    });
}
