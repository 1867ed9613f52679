//! rdma-core's own tools and bindings, its current release, perftest, and Wireshark on the tap.

use std::process::Command;

use super::{installed, vouches};
use crate::{Run, TESTS, sim};

const SERVER: &str = "02:00:00:00:00:07";
const CLIENT: &str = "02:00:00:00:00:09";

#[test]
#[ignore = "needs python3-pyverbs"]
fn pyverbs_passes_frames_of_every_size() {
    for nic in ["cx4", "cx5"] {
        // Debian's own Python, which is the one that has the package.
        let script = "/usr/bin/python3 $TESTS/sim/witnesses/pyverbs_frames.py";
        assert_eq!(
            vouches(&format!("--nic {nic}"), script).stdout,
            "243 frames\n"
        );
    }
}

#[test]
#[ignore = "needs python3-pyverbs"]
fn pyverbs_registers_a_dmabuf_and_copies_in_it() {
    let run = sim(
        "",
        "/usr/bin/python3 $TESTS/sim/witnesses/pyverbs_dmabuf.py",
    );
    assert_eq!(run.stdout, "done\n", "{}{}", run.stderr, run.remarks);
    let rules = [
        "are outside rkey",
        "lacks IBV_ACCESS_REMOTE_WRITE",
        "qp_access_flags lacks",
        "needs a max_dest_rd_atomic",
    ];
    assert_eq!(run.stderr.lines().count(), rules.len(), "{}", run.stderr);
    for (line, rule) in run.stderr.lines().zip(rules) {
        assert!(line.contains(rule), "{}", run.stderr);
    }
    assert!(run.remarks.contains("is no memfd with 65537 bytes"));
}

#[test]
#[ignore = "needs a current rdma-core"]
fn a_current_rdma_core_runs_the_verbs_client_and_rawlane() {
    let prefix = format!("{}/rdma-core", installed());
    let script = format!(
        "cc -O2 {TESTS}/c/verbs-client.c -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -libverbs -o client
         ./client
         {prefix}/bin/ibv_devinfo | grep PORT_ACTIVE
         head -c 1024000 /dev/urandom >in
         LD_LIBRARY_PATH={prefix}/lib listen {} --packets 1000 --rq $RQ
         grep -q {prefix}/lib/libmlx5 /proc/$!/maps
         LD_LIBRARY_PATH={prefix}/lib $RAWLANE send in udp://239.1.2.3:5000 --backend mlx5
         finish; cmp in out",
        super::KEYED
    );
    for (nic, queue) in [
        ("cx4", "plain"),
        ("cx5", "interleaved"),
        ("cx7", "striding"),
    ] {
        let run = sim(
            &format!("--lossless --summary --nic {nic}"),
            &format!("RQ={queue}\n{script}"),
        );
        assert!(
            run.code == Some(0) && run.stdout.starts_with("PASS"),
            "{}{}",
            run.stdout,
            run.stderr
        );
        // The client's two bad keys.
        assert_eq!(run.count("broken_rules"), 2, "{}", run.stderr);
    }
}

/// Runs a server and a client. Gives the columns of their result lines that count bytes and frames.
fn perftest(nic: &str, command: &str) -> (Run, Vec<String>) {
    let run = vouches(
        &format!("--nic {nic} --tap wire.pcap"),
        &format!(
            "stdbuf -oL {command} -F -d mlx5_0 --server -B {SERVER} -E {CLIENT} >server.log &
             await '#bytes' server.log
             {command} -F -d mlx5_0 --client -B {CLIENT} -E {SERVER}
             wait $!; cat server.log"
        ),
    );
    let mut lines = run.stdout.lines();
    let results = std::iter::from_fn(|| {
        lines.find(|line| line.contains("#bytes"))?;
        Some(
            lines
                .next()?
                .split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(" "),
        )
    });
    let results = results.collect();
    (run, results)
}

/// Those fields of each frame on the tap, as Wireshark reads them.
fn tshark(run: &Run, fields: &[&str]) -> Vec<String> {
    let output = Command::new("tshark")
        .args([
            "-n",
            "-r",
            "wire.pcap",
            "-T",
            "fields",
            "-E",
            "occurrence=f",
        ])
        .args([
            "-o",
            "udp.check_checksum:TRUE",
            "-o",
            "ip.check_checksum:TRUE",
        ])
        .args(fields.iter().flat_map(|field| ["-e", field]))
        .current_dir(&run.folder)
        .output()
        .expect("the test needs tshark");
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| line.replace('\t', " ")).collect()
}

#[test]
#[ignore = "needs perftest and tshark"]
fn raw_ethernet_bw_gets_every_frame_from_client_to_server() {
    for nic in ["cx4", "cx5"] {
        let (run, results) = perftest(nic, "raw_ethernet_bw -n 5000 -s 1000");
        assert_eq!(results, ["1000 5000"; 2], "{}", run.stdout);
        assert_eq!(run.count("received"), 5000);
        // Its size counts the frame check sequence.
        let frame = format!("{CLIENT} {SERVER} 996");
        assert_eq!(
            tshark(&run, &["eth.src", "eth.dst", "frame.len"]),
            vec![frame; 5000]
        );
    }
}

#[test]
#[ignore = "needs perftest and tshark"]
fn raw_ethernet_lat_takes_turns() {
    let (run, results) = perftest("cx5", "raw_ethernet_lat -n 100 -s 200");
    assert_eq!(results, ["200 100"; 2], "{}", run.stdout);
    let mut senders = tshark(&run, &["eth.src"]);
    senders.sort();
    assert_eq!(senders, [[SERVER; 100], [CLIENT; 100]].concat());
    assert_eq!(run.count("received"), 200);
}

#[test]
#[ignore = "needs tshark"]
fn wireshark_reads_the_tap_and_agrees_with_the_cards_checksums() {
    let run = vouches(
        "--tap wire.pcap",
        "printf abcdefg | $RAWLANE send - udp://239.1.2.3:5000 --backend mlx5 --payload-len 4",
    );
    let fields = [
        "ip.dst",
        "ip.checksum.status",
        "udp.checksum.status",
        "udp.payload",
    ];
    let expected = [
        "239.1.2.3 1 1 000000000000000061626364",
        "239.1.2.3 1 1 0000000000000001656667",
    ];
    assert_eq!(tshark(&run, &fields), expected);
}
