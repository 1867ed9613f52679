//! Wrong command lines, and hosts that lack something: one message, which names the fix.

mod common;

use common::*;
use serde_json::json;

/// Runs a `recv` that must not start, and checks what it leaves behind.
#[track_caller]
fn recv_fails(prefix: &str, arguments: &str, status: i32, fix: &str) {
    let scratch = Scratch::new();
    let command = format!("{prefix} rawlane recv {arguments} --report report.json -o");
    let finished = scratch
        .shell(&format!("{command} new"))
        .exits(status)
        .says(fix);
    assert_eq!(
        finished.stderr.matches("error:").count(),
        1,
        "{}",
        finished.stderr
    );
    assert!(
        !finished
            .stderr
            .lines()
            .any(|line| line.starts_with("listening"))
    );
    assert!(!scratch.path("new").exists());
    let report = scratch.ledger("report.json");
    assert_reports(
        &report,
        json!({"received": 0, "lost": 0, "gaps": [], "payload_bytes": 0}),
    );
    assert!(report["error"].as_str().unwrap().contains(fix));

    scratch.write("old", b"precious");
    scratch
        .shell(&format!("{command} old --force"))
        .exits(status);
    scratch.assert_holds("old", b"precious");
}

#[track_caller]
fn both_fail(prefix: &str, endpoint: &str, status: i32, fix: &str) {
    recv_fails(prefix, &format!("{endpoint} {LAYOUT}"), status, fix);
    let scratch = Scratch::new();
    scratch.write("in", b"data");
    let command = format!("{prefix} rawlane send in {endpoint} --report report.json");
    scratch.shell(&command).exits(status).says(fix);
    let report = scratch.json("report.json");
    assert_eq!(report["sent"], 0);
    assert!(report["error"].as_str().unwrap().contains(fix));
}

#[test]
fn help_and_version_go_to_standard_output() {
    let scratch = Scratch::new();
    for (arguments, text) in [
        ("--help", "rawlane demo"),
        ("--version", env!("CARGO_PKG_VERSION")),
        ("recv --help", "--idle-timeout"),
        ("send -h", "--rate"),
        ("completions bash", "--idle-timeout"),
        ("man", ".TH rawlane 1"),
        ("man send", r"\-\-rate"),
        ("man recv", ".SH EXAMPLES\n.nf\n  rawlane recv "),
        ("send --help", "--sample-rate"),
    ] {
        let stdout = scratch.run(arguments).exits(0).stdout;
        assert!(String::from_utf8(stdout).unwrap().contains(text));
    }
    scratch.run("").exits(2).says("Usage");
}

#[test]
fn bad_values_show_a_right_one() {
    let scratch = Scratch::new();
    for (arguments, fix) in [
        ("recv x -o y --seq 2:u17", "u16be"),
        ("recv x -o y --format mpeg", "rtp"),
        ("recv x -o y --seq-outer 2:u16le", "FIELD*N"),
        ("recv x -o y --match 2:u8", "FIELD=VALUE"),
        ("recv x -o y --source port", "sender-ip"),
        ("recv x -o y --sources a,b", "0-15"),
        ("recv x -o y --fill 0x100", "0xFF"),
        ("recv x -o y --duration soon", "1.5s"),
        ("recv x -o y --packets 0", "at least 1"),
        ("recv x -o y --max-fill lots", "64MiB"),
        ("recv x -o y --dst 5000", "ADDR:PORT"),
        ("recv x -o y --backend dpdk", "mlx5"),
        ("recv x --format rtp", "--output"),
        ("send x", "DESTINATION"),
        ("send x y --rate 0", "250kpps"),
        ("send x y --drop 5", "1%"),
        ("send x y --ttl 256", "1 to 255"),
    ] {
        scratch.run(arguments).exits(2).says(fix);
    }
}

#[test]
fn bad_addresses() {
    in_sim("", || {
        for address in [
            "udp://239.1.2.3",
            "udp://camera:5000",
            "239.1.2.3:5000",
            "tcp://127.0.0.1:1",
            "udp://127.0.0.1:0",
        ] {
            both_fail("", address, 2, "udp://ADDR:PORT");
        }
        Scratch::new().shell("ip route del default").exits(0);
        both_fail("", "udp://239.1.2.3:5000", 1, "--interface");
        both_fail("", "udp://239.1.2.3:5000 --interface eth9", 1, "one of: lo");
        recv_fails(
            "",
            "udp://192.0.2.9:5000 --format rtp",
            1,
            "192.0.2.1 (sim0)",
        );
        recv_fails(
            "",
            "udp://127.0.0.1:5000 --format rtp --dst 127.0.0.1:5000",
            2,
            "leave it out",
        );
    });
}

#[test]
fn bad_layouts() {
    in_sim("", || {
        let source = format!("udp://{GROUP}");
        recv_fails("", &source, 2, "--format rtp");
        recv_fails("", &format!("{source} --header-len 8"), 2, "--seq");
        recv_fails(
            "",
            &format!("{source} {LAYOUT} --payload-len 0"),
            2,
            "payload",
        );
        recv_fails(
            "",
            &format!("{source} {LAYOUT} --payload-len 1T"),
            2,
            "payload",
        );
        recv_fails(
            "",
            &format!("{source} --seq 0:u8 --header-len 1T"),
            2,
            "header",
        );

        let scratch = Scratch::new();
        scratch.write("in", b"data");
        let send = |options| scratch.run(&format!("send in {source} {options}")).exits(2);
        send("--header-len 8").says("--seq");
        send("--header-len 4 --seq 0:u64be").says("header");
        send("--payload-len 0").says("payload");
        send("--payload-len 9000").says("MTU");
        send("--dst 239.1.2.3:5000").says("is not one");
    });
}

#[test]
fn bad_inputs() {
    recv_fails("", "missing.pcap --format rtp", 1, "missing.pcap");
    recv_fails("", ". --format rtp", 2, "directory");
    recv_fails("echo some text |", "- --format rtp", 2, "pcap or pcapng");
    recv_fails("", "- --format rtp", 2, "is empty");
}

#[test]
fn no_device() {
    in_empty_network(|| both_fail("", "udp://127.0.0.1:5000 --backend mlx5", 1, "rawlane sim"));
}

#[test]
fn no_libraries() {
    in_sim("", || {
        let endpoint = format!("udp://{GROUP} --backend mlx5");
        both_fail("RAWLANE_LIBIBVERBS=missing.so", &endpoint, 1, "libibverbs1");
        both_fail(
            "RAWLANE_LIBMLX5=missing.so",
            &endpoint,
            1,
            "ibverbs-providers",
        );
    });
}

#[test]
fn no_cap_net_raw() {
    in_sim("--no-net-raw", || {
        both_fail("", &format!("udp://{GROUP} --backend mlx5"), 1, "setcap")
    });
}

#[test]
fn too_little_locked_memory() {
    in_sim("--memlock 64K", || {
        both_fail("", &format!("udp://{GROUP} --backend mlx5"), 1, "ulimit -l")
    });
}
