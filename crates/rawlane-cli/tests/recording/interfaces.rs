//! An interface that is deleted and made again while it is listened on.

use std::fs;
use std::time::Duration;

use rawlane::{Backend, Device, ErrorKind, datagrams};
use serde_json::json;

use crate::*;

/// Makes an interface that has 10.0.N.1, and the route to the groups 239.N.0.0/16.
fn make(scratch: &Scratch, number: u8) {
    let script = format!(
        "ip link add v{number} type veth peer name p{number} && ip link set p{number} up && \
         ip link set v{number} up && ip address add 10.0.{number}.1/24 dev v{number} && \
         ip route add 239.{number}.0.0/16 dev v{number}"
    );
    scratch.shell(&script).exits(0);
}

fn make_again(scratch: &Scratch, number: u8) {
    scratch.shell(&format!("ip link delete v{number}")).exits(0);
    make(scratch, number);
}

fn send(address: &str, keys: std::ops::Range<u64>) {
    send_all(address, keys.map(|key| datagram(key, 100)));
}

#[test]
fn a_stream_that_can_no_longer_come_fails_and_keeps_what_came() {
    in_empty_network(|| {
        for (address, sent_to, options) in [
            ("239.1.2.3:5000", "239.1.2.3:5000", ""),
            ("239.1.2.3:5000", "239.1.2.3:5000", "--gaps gaps.csv"),
            ("0.0.0.0:5000", "10.0.1.1:5000", "--interface v1"),
        ] {
            let scratch = Scratch::new();
            make(&scratch, 1);
            let recv = scratch.listen(&format!(
                "udp://{address} {LAYOUT} --backend socket {options}"
            ));
            send(sent_to, 0..50);
            wait_until("they are written", || {
                fs::metadata(scratch.path("out")).unwrap().len() == 5000
            });
            make_again(&scratch, 1);
            recv.finish()
                .exits(1)
                .says("the interface v1 has been removed");
            scratch.assert_holds("out", &payloads(0..50, 100));
            let expected = json!({"received": 50, "complete": false});
            assert_reports(&scratch.ledger("report.json"), expected);
            scratch.shell("ip link delete v1").exits(0);
        }
    });
}

#[test]
fn a_stream_that_can_still_come_goes_on() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        (1..=2).for_each(|number| make(&scratch, number));
        let options = format!("{LAYOUT} --backend socket --packets 50 --force");
        let recv = scratch.listen(&format!("udp://10.0.1.1:5000 {options}"));
        make_again(&scratch, 1);
        send("10.0.1.1:5000", 0..50);
        recv.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..50, 100));

        let legs = "udp://239.1.2.3:5000 --backup udp://239.2.2.3:5000";
        let mut recv = scratch.listen(&format!("{legs} {options}"));
        make_again(&scratch, 1);
        recv.wait_for_line("warning: only the other leg goes on, as the interface v1");
        send("239.2.2.3:5000", 0..50);
        recv.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..50, 100));
    });
}

#[test]
fn a_receiver_of_datagrams_is_woken_and_told() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        make(&scratch, 1);
        let device = Device::open("v1", Backend::Socket).unwrap();
        let mut receiver = datagrams::Receiver::builder(&device).build().unwrap();
        receiver
            .join("udp://239.1.2.3:5000".parse().unwrap())
            .unwrap();
        let removing = scratch.start_shell("sleep 0.1 && ip link delete v1");
        let outcome = receiver.recv_timeout(Duration::from_secs(60)).map(drop);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Device);
        removing.finish().exits(0);
    });
}
