//! DPDK's mlx5 driver, which alone of the witnesses decodes compressed completions and builds eMPWs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use super::{KEYED, vouches};
use crate::{Run, TESTS, sim};

/// Past the 16 bits of a queue's counters.
const MANY: u64 = 70_000;
const STRIDING: &str = ",mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=8,mprq_log_stride_num=9";
const SCALAR: &str = ",rx_vec_en=0";

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dpdk-stream");
    // Another test process may be running the last copy.
    let script = r#"cc -O2 -DALLOW_EXPERIMENTAL_API "$0" $(pkg-config --cflags --libs libdpdk) -o "$1.$$" && mv "$1.$$" "$1""#;
    let status = Command::new("sh")
        .args(["-c", script, &format!("{TESTS}/c/dpdk-stream.c")])
        .arg(&program)
        .status();
    assert!(status.unwrap().success(), "the test needs libdpdk-dev");
    program
});

/// `receive DEVARGS ARGUMENTS…` starts `dpdk-stream`, and `send` runs it until the last receiver
/// has ended. Each prints its burst function.
fn with_dpdk(options: &str, script: &str) -> Run {
    let functions = r#"
        cores="(0,1)@($(grep Cpus_allowed_list /proc/self/status | cut -f2))"
        receive() { start $stream --lcores $cores $RAWLANE_SIM_EAL$1 -- recv "${@:2}"; echo $REPLY; }
        send() { tail -f -s 0.05 --pid $! /dev/null | $stream --lcores $cores $RAWLANE_SIM_EAL$1 -- send "${@:2}"; }"#;
    let script = format!("stream='{}'{functions}\n{script}", PROGRAM.display());
    vouches(&format!("--dpdk {options}"), &script)
}

/// The devargs and the name of each of the driver's ways to receive.
fn receive_paths() -> [(String, &'static str); 4] {
    [
        (String::new(), "Vector SSE"),
        (SCALAR.into(), "Scalar"),
        (STRIDING.into(), "MPRQ Vector SSE"),
        (format!("{STRIDING}{SCALAR}"), "Multi-Packet RQ"),
    ]
}

#[track_caller]
fn assert_received(run: &Run, path: &str, is_striding: bool) {
    assert_eq!(run.stdout.lines().next(), Some(path));
    assert_eq!(run.count("striding") >= MANY, is_striding);
    assert_eq!(run.count("fillers") > 10, is_striding);
    assert!(run.count("compressed") > MANY / 4, "{}", run.remarks);
}

#[test]
#[ignore = "needs DPDK"]
fn dpdk_sees_only_the_fake_device() {
    // Without a list of devices to allow, it probes all that it finds. It then lacks the driver's
    // options too, and so asks for things that the card refuses.
    let run = sim(
        "--dpdk",
        r#"[ "$(echo /sys/bus/* /sys/bus/pci/devices/* /sys/module/*)" = "/sys/bus/pci /sys/bus/pci/devices/f00d:01:00.0 /sys/module/*" ]
           dpdk-testpmd ${RAWLANE_SIM_EAL%% -a *} -- --help 2>&1 & wait $!
           rm -f /var/tmp/dpdk_net_mlx5_$!"#,
    );
    let probed: Vec<_> = run
        .stdout
        .lines()
        .filter(|line| line.contains("Probe PCI"))
        .collect();
    assert!(
        probed.len() == 1 && probed[0].contains("f00d:01:00.0"),
        "{}",
        run.stdout
    );
}

#[test]
#[ignore = "needs DPDK"]
fn every_receive_path_decodes_compressed_completions_of_multi_packet_sends() {
    for (seed, (devargs, path)) in receive_paths().into_iter().enumerate() {
        // A striding ring's minis have no room for the hash.
        let is_striding = devargs.contains("mprq");
        let stream = format!("{MANY} 10 1400 {}", if is_striding { "" } else { "hash" });
        let script = format!("receive '{devargs}' {stream}; send '' {stream}; finish");
        let run = with_dpdk(&format!("--seed {seed}"), &script);
        assert_received(&run, path, is_striding);
        assert_eq!(run.count("empw"), MANY);
    }
}

#[test]
#[ignore = "needs DPDK"]
fn the_scalar_paths_decode_blocks_that_wrap_and_come_late() {
    for (devargs, path) in receive_paths()
        .into_iter()
        .filter(|path| path.0.contains(SCALAR))
    {
        let script = format!("receive '{devargs}' {MANY} 10 1400; send '' {MANY} 10 1400; finish");
        let run = with_dpdk("--wrap-cqe-blocks --cqe-block 61 --delay 1%", &script);
        assert_received(&run, path, devargs.contains("mprq"));
    }
}

#[test]
#[ignore = "needs DPDK"]
fn rawlane_sends_to_every_receive_path() {
    for (devargs, path) in receive_paths() {
        let script = format!(
            "receive '{devargs}' {MANY} 600 600
             $stream write {MANY} 600 | $RAWLANE send - {KEYED} --backend mlx5 --payload-len 600; finish"
        );
        assert_received(&with_dpdk("", &script), path, devargs.contains("mprq"));
    }
}

#[test]
#[ignore = "needs DPDK"]
fn every_send_path_sends_to_rawlane() {
    for (nic, devargs, path, queue) in [
        ("cx5", "", "Enhanced MPW", "plain"),
        ("cx7", ",txqs_min_inline=0", "INLINE", "striding"),
        ("cx5", ",txq_mpw_en=0", "No MPW", "plain"),
        ("cx4", "", "No MPW", "plain"),
    ] {
        let run = with_dpdk(
            &format!("--nic {nic}"),
            &format!(
                "listen {KEYED} --packets {MANY} --rq {queue}; send '{devargs}' {MANY} 100 100; finish
                 $stream write {MANY} 100 | cmp - out"
            ),
        );
        assert!(run.stdout.contains(path), "{}", run.stdout);
        assert_eq!(run.count("empw"), if path == "No MPW" { 0 } else { MANY });
    }
}

/// The software NIC refuses any other condition, mask or size than DPDK's.
#[test]
#[ignore = "needs DPDK"]
fn the_card_holds_packets_for_dpdks_waits_which_are_rawlanes_too() {
    let run = with_dpdk(
        "--nic cx7 --trace --tap wire.pcap",
        &format!(
            "at=$(($(date +%s) + 2)).123456789; echo $at; listen {KEYED} --packets 20
             tail -f -s 0.05 --pid $! /dev/null | $stream --lcores $cores $RAWLANE_SIM_EAL -- timed 20 100 100 ${{at/./}}
             finish; $stream write 20 100 | cmp - out
             at=$(($(date +%s) + 2)).123456789; echo $at
             $RAWLANE send out {KEYED} --payload-len 1000 --card-timing --start-at $at --report sent.json"
        ),
    );
    let times: Vec<_> = run
        .stdout
        .lines()
        .filter(|line| line.ends_with(".123456789"))
        .collect();
    // A host that is busy enough makes rawlane miss the time, and it then posts no wait.
    let on_time = usize::from(run.json("sent.json")["max_lag"] == 0.0);
    assert_eq!(run.count("waits"), 20 + on_time as u64, "{}", run.remarks);
    for time in &times[..1 + on_time] {
        let line = format!("WAIT, 3 DS, unsignalled, until {time}");
        assert!(run.stderr.contains(&line), "{line}\n{}", run.stderr);
    }
    let mut wire = rawlane::Capture::open(run.folder.path().join("wire.pcap")).unwrap();
    let due =
        |time: &str| UNIX_EPOCH + Duration::from_nanos(time.replace('.', "").parse().unwrap());
    let by_dpdk = (0..20).map(|nth| due(times[0]) + Duration::from_millis(nth));
    for due in by_dpdk.chain([due(times[1])]) {
        let sent = wire.next_packet().unwrap().unwrap().timestamp().unwrap();
        assert!(sent + Duration::from_micros(1) >= due);
    }
}

/// testpmd's flow takes the group's frames before rawlane's, which gets only what testpmd sends on.
#[test]
#[ignore = "needs DPDK"]
fn testpmd_forwards_a_stream_from_rawlane_to_rawlane() {
    for devargs in ["", STRIDING] {
        let run = with_dpdk(
            "",
            &format!(
                "head -c 4096000 /dev/urandom >in; listen {KEYED} --packets 4000
                 (tail -f -s 0.05 --pid $! /dev/null; echo) | stdbuf -oL dpdk-testpmd --lcores $cores $RAWLANE_SIM_EAL{devargs} \\
                     -- --total-num-mbufs 16384 --txd 8192 --no-mlockall >testpmd.log & started+=($!)
                 await 'Press enter' testpmd.log
                 $RAWLANE send in {KEYED} --backend mlx5; finish; cmp in out"
            ),
        );
        assert!(
            run.count("empw") >= 4000 && run.count("compressed") > 0,
            "{}",
            run.remarks
        );
        assert_eq!(run.json("report.json")["received"], 4000);
    }
}
