//! What the command finds around it, and how it starts and ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{RAWLANE, passes, sim};

#[test]
fn ibv_devinfo_shows_the_card() {
    for (nic, part) in [("cx4", 0x1013), ("cx5", 0x1017), ("cx7", 0x1021)] {
        let run = passes(&format!("--nic {nic}"), "ibv_devinfo -v | tr -s '\\t' ' '");
        for line in [
            "hca_id: mlx5_0",
            "PORT_ACTIVE",
            "IP csum offload",
            "Ethernet",
            &format!("part_id: {part}"),
        ] {
            assert!(run.stdout.contains(line), "{}", run.stdout);
        }
    }
}

#[test]
fn ibv_devices_lists_only_the_card() {
    let run = passes("", "ibv_devices | tail -n +3");
    assert!(
        run.stdout
            .split_whitespace()
            .eq(["mlx5_0", "020000fffe000001"])
    );
}

#[test]
fn the_network_has_only_loopback_and_sim0() {
    let run = passes(
        "",
        "tail -n +3 /proc/net/dev | cut -d: -f1
         grep -c '^sim0.00000000' /proc/net/route
         cat $SYSFS_PATH/class/infiniband/mlx5_0/device/net/sim0/dev_port
         start $udp recv 127.0.0.1 1 1; $udp send 127.0.0.1 1 1; finish",
    );
    assert_eq!(
        run.stdout.split_whitespace().collect::<Vec<_>>(),
        ["lo", "sim0", "1", "0"]
    );
}

#[test]
fn the_status_is_the_commands() {
    assert_eq!(sim("", "exit 7").code, Some(7));
    assert_eq!(sim("", "$peer sh -c 'exit 9'").code, Some(9));
    let killed = Command::new(RAWLANE)
        .args(["sim", "--", "sh", "-c", "kill -KILL $$"])
        .status();
    assert_eq!(killed.unwrap().code(), Some(128 + 9));
}

#[test]
fn signals_are_passed_on() {
    let script = "import signal, sys, time
for s in 1, 2, 15: signal.signal(s, lambda s, _: sys.exit(s))
print(flush=True)
time.sleep(50)";
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        let mut child = Command::new(RAWLANE)
            .args(["sim", "--", "python3", "-c", script])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        let kill = format!("kill -{signal} {}", child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(child.wait().unwrap().code(), Some(signal));
    }
}

#[test]
fn input_and_preloads_are_kept() {
    let mut child = Command::new(RAWLANE)
        .args(["sim", "--", "sh", "-c", "cat; echo $LD_PRELOAD"])
        .env("LD_PRELOAD", "libm.so.6")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"in ").unwrap();
    let mut output = String::new();
    child
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut output)
        .unwrap();
    assert!(child.wait().unwrap().success());
    assert!(output.starts_with("in libm.so.6:/"), "{output}");
}

#[test]
fn nothing_is_left_but_the_commands_own_files() {
    let run = passes("", "touch made; (trap '' TERM; setsid sleep 50 & echo $!)");
    assert!(!Path::new("/proc").join(run.stdout.trim()).exists());
    assert!(!Path::new("/sys/class/rawlane_sim").exists());
    let owner = |path: &Path| path.metadata().unwrap().uid();
    assert_eq!(
        owner(&run.folder.path().join("made")),
        owner(run.folder.path())
    );
}

#[test]
fn mistakes_get_one_message_with_the_remedy() {
    for (arguments, code, words) in [
        ("-- no-such-program", 1, "check its path"),
        ("--peer -- true", 1, "only inside a simulation"),
        (
            "--tap /proc/no/such -- true",
            1,
            "cannot create the capture",
        ),
        ("--memlock lots -- true", 2, "a number of bytes"),
        ("--fault link-down", 1, "only inside a simulation"),
        (
            "--fault send-error",
            1,
            "name link-down, link-up, link-flap, remove or discard:N",
        ),
        ("--fault remove -- true", 2, "cannot be used with"),
        ("--cqe-version 2 -- true", 2, "0..=1"),
        ("--peer --lossless -- true", 2, "cannot be used with"),
        ("--peer --drop 1% -- true", 2, "cannot be used with"),
        ("--drop 2 -- true", 2, "--drop"),
        ("--cqe-block 65 -- true", 2, "1..=64"),
        ("--without wings -- true", 2, "striding"),
        ("--lossless", 2, "COMMAND"),
    ] {
        let output = Command::new(RAWLANE)
            .arg("sim")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{message}");
        assert!(message.contains(words), "{message}");
        assert!(code == 2 || message.lines().count() == 1, "{message}");
    }
}
