//! What the NIC tells its user: unsupported requests, the trace, the summary and the exit status.

use super::{passes, sim};

#[test]
fn every_unsupported_request_is_named_and_breaks_no_rule() {
    let names = [
        "CREATE_SRQ",
        "mlx5dv_devx_umem_reg",
        "DevX command 0x754",
        "by write()",
        "LISTEN",
    ];
    let notes = passes("--strict", "unsupported requests").remarks;
    assert_eq!(notes.lines().count(), names.len(), "{notes}");
    for (line, name) in notes.lines().zip(names) {
        assert!(line.contains(name), "{notes}");
    }
}

#[test]
fn a_bad_argument_gets_the_kernels_error() {
    passes("", "unsupported bad_arguments");
}

#[test]
fn strict_fails_a_command_that_succeeds_but_breaks_a_rule() {
    passes("--strict", "raw-udp send 239.1.1.1 10 100");
    // A note is no broken rule.
    assert!(
        passes("--strict --nic cx4", "keys unavailable")
            .remarks
            .contains("no indirect keys")
    );
    let run = sim("--strict", "verbs-client 100");
    assert!(run.stdout.starts_with("PASS"));
    assert!(run.stderr.contains("broken rules: 2;"), "{}", run.stderr);
    assert_eq!(run.code, Some(1));
    assert_eq!(sim("--strict", "verbs-client 100; exit 7").code, Some(7));
}

#[test]
fn the_trace_and_the_summary_cover_every_process() {
    let run = sim(
        "--trace --summary",
        "start raw-udp recv 239.1.1.1 3 100; raw-udp send 239.1.1.1 3 100; finish",
    );
    assert!(
        run.stderr
            .lines()
            .all(|line| line.starts_with("rawlane sim trace: "))
    );
    for words in [": SEND, ", "150 bytes, IPv4, UDP, L3 ok, L4 ok"] {
        assert_eq!(run.stderr.matches(words).count(), 3, "{}", run.stderr);
    }
    assert_eq!(
        ["sent", "received", "broken_rules"].map(|name| run.count(name)),
        [3, 3, 0]
    );
}
