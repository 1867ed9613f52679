//! What `auto` picks, what it says, and what `demo` does without the software NIC.

use crate::common::*;
use crate::network::*;

/// The one line that says what a receiver picked.
fn picked(scratch: &Scratch, arguments: &str) -> String {
    let command =
        format!("recv {arguments} {LAYOUT} -o out --force --duration 1ms --report report.json");
    let stderr = scratch.run(&command).exits(0).stderr;
    let lines: Vec<_> = stderr
        .lines()
        .filter(|line| line.starts_with("using"))
        .collect();
    let backend = scratch.json("report.json")["backend"].clone();
    assert!(
        lines.len() == 1
            && lines[0].starts_with(&format!("using the {} ", backend.as_str().unwrap())),
        "{stderr}"
    );
    lines[0].into()
}

#[track_caller]
fn assert_picks(scratch: &Scratch, arguments: &str, backend: &str, reason: &str) {
    let line = picked(scratch, arguments);
    assert!(
        line.starts_with(&format!("using the {backend} ")) && line.contains(reason),
        "{line}"
    );
}

fn fallback_warning(scratch: &Scratch) -> Option<String> {
    let report = scratch.json("report.json");
    let mut warnings = report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one.to_string());
    warnings.find(|warning| warning.contains("in place of the card"))
}

#[test]
#[ignore = "XDP needs root"]
fn xdp_is_picked_where_it_is_faster() {
    as_root(|network| {
        let picks = |arguments: &str, backend, reason| {
            assert_picks(&network.scratch, arguments, backend, reason)
        };
        let small = format!("{UNICAST} --payload-len 1024");
        picks(&small, "xdp", "not mlx5 or verbs, as ");
        picks(
            &format!("{UNICAST} --payload-len 8192"),
            "socket",
            "packets of this size",
        );
        picks(UNICAST, "socket", "jumbo");
        picks(
            "udp://239.1.2.3:5000 --payload-len 64",
            "socket",
            "share a group",
        );
        picks(
            "udp://0.0.0.0:5000 --payload-len 64",
            "socket",
            "names no interface",
        );
        network.set_mtu(1500);
        picks(&small, "xdp", "not mlx5 or verbs");
        picks(UNICAST, "socket", "without --payload-len");
        picks(
            &format!("{UNICAST} --payload-len 2000"),
            "socket",
            "fragments",
        );

        let mut first = network.scratch.start(&format!(
            "recv udp://192.0.2.1:5002 {LAYOUT} --backend xdp -o first"
        ));
        first.wait_for_line("listening");
        picks(&small, "socket", "another program uses XDP on near");
        drop(first);
        // veth refuses a filter unless it has a queue for each of its peer's.
        network.keep_two_queues();
        picks(&small, "socket", "would run in generic mode");
        assert!(!network.has_filter());
        network.near_shell("ethtool -K near gro on");
        picks(&small, "socket", "GRO");
    });
}

#[test]
fn a_missing_privilege_is_named_with_its_fix() {
    as_anyone(|network| {
        let small = format!("{UNICAST} --payload-len 1024");
        assert_picks(&network.scratch, &small, "socket", "cap_bpf");
        assert_eq!(fallback_warning(&network.scratch), None);
    });
}

#[test]
fn a_card_is_picked_unless_it_does_not_work() {
    let group = "udp://239.1.2.3:5000";
    in_sim("", || {
        let scratch = Scratch::new();
        assert_picks(&scratch, group, "mlx5", "none is faster");
        assert_eq!(fallback_warning(&scratch), None);
        scratch.write("in", b"data");
        let send = |variable| {
            scratch
                .shell(&format!(
                    "{variable}=missing.so rawlane send in {group} --report report.json --force"
                ))
                .exits(0)
        };
        send("RAWLANE_LIBMLX5").says("using the verbs back end: not mlx5, as cannot load libmlx5");
        send("RAWLANE_LIBIBVERBS")
            .says("using the socket back end: not mlx5 or verbs, as cannot load libibverbs");
        assert!(fallback_warning(&scratch).unwrap().contains("libibverbs"));
    });
    for (fault, fix) in [
        ("--no-net-raw", "setcap"),
        ("--memlock 64K", "ulimit -l"),
        ("--no-steering", "flow rule"),
    ] {
        in_sim(fault, || {
            let scratch = Scratch::new();
            assert_picks(&scratch, group, "socket", fix);
            assert!(fallback_warning(&scratch).unwrap().contains(fix));
            let insisting = format!("recv {group} {LAYOUT} --rq striding -o new");
            scratch.run(&insisting).exits(1).says(fix);
        });
    }
    in_sim("--no-net-raw", || {
        let device = rawlane::Device::open("sim0", rawlane::Backend::Auto).unwrap();
        assert_eq!(device.backend(), rawlane::Backend::Socket);
        assert!(device.backend_reason().unwrap().contains("setcap"));
    });
}

#[test]
fn the_demo_runs_on_sockets_where_the_software_nic_cannot() {
    in_empty_network(|| {
        for (obstacle, reason) in [
            ("RAWLANE_LIBIBVERBS=missing.so", "libibverbs"),
            // This limit is the test's own user namespace's.
            (
                "echo 0 > /proc/sys/user/max_user_namespaces; setpriv --bounding-set -all",
                "max_user_namespaces",
            ),
        ] {
            let stdout = Scratch::new()
                .shell(&format!("{obstacle} rawlane demo"))
                .exits(0)
                .stdout;
            let stdout = String::from_utf8(stdout).unwrap();
            for text in ["the socket back end, on loopback", reason, "OK:"] {
                assert!(stdout.contains(text), "{stdout}");
            }
        }
    });
}
