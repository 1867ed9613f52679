//! `rawlane recv` on every back end and kind of queue.

use serde_json::json;

use crate::common::{GROUP, LAYOUT, Scratch, assert_reports, datagram, in_sim, payloads, send_all};

fn assert_receives(options: &str, backend: &str) {
    let scratch = Scratch::new();
    let receiver = scratch.listen(&format!(
        "udp://{GROUP} {LAYOUT} --packets 500 --memory 64M --ring 512 {options}"
    ));
    send_all(GROUP, (0..500).map(|key| datagram(key, 1000)));
    receiver.finish().exits(0);
    scratch.assert_holds("out", &payloads(0..500, 1000));
    let expected = json!({"backend": backend, "received": 500, "lost": 0, "warnings": []});
    assert_reports(&scratch.ledger("report.json"), expected);
}

fn assert_refuses(options: &str, fix: &str) {
    Scratch::new()
        .run(&format!("recv udp://{GROUP} {LAYOUT} -o out {options}"))
        .exits(1)
        .says(fix);
}

#[test]
fn every_queue_writes_the_same_file() {
    in_sim("--lossless", || {
        for queue in [
            "plain",
            "striding",
            "interleaved",
            "interleaved --key-setup devx",
        ] {
            assert_receives(&format!("--rq {queue}"), "mlx5");
        }
        for queue in ["plain", "interleaved", "interleaved --key-setup devx"] {
            assert_receives(&format!("--backend verbs --rq {queue}"), "verbs");
        }
        assert_refuses("--backend verbs --rq striding", "use the mlx5 back end");
    });
}

#[test]
fn the_fix_that_a_refusal_names_works() {
    in_sim("--lossless --no-roce", || {
        assert_refuses("--rq interleaved", "--key-setup devx");
        assert_receives("--rq interleaved --key-setup devx", "mlx5");
    });
    in_sim("--lossless --nic cx4 --without striding", || {
        assert_refuses("--rq striding", "use --rq plain");
        assert_refuses("--rq interleaved", "use --rq plain");
        assert_receives("--rq plain", "mlx5");
    });
}
