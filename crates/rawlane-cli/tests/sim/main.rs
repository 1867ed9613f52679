//! `rawlane sim`, with programs that know nothing of rawlane.

mod faults;
mod keys;
mod launcher;
mod port;
mod probes;
mod queues;
mod random_faults;
mod reporting;
mod timing;
mod traffic;
mod witnesses;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

const RAWLANE: &str = env!("CARGO_BIN_EXE_rawlane");
const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// `start COMMAND…` runs a receiver until it says "ready", and `listen ARGUMENTS…` does so with
/// `rawlane recv`; `finish` waits for them to succeed. `await WORDS FILE` waits for the last
/// background job to write those.
const PRELUDE: &str = r#"
set -eu
started=()
start() {
    rm -f ready; mkfifo ready
    "$@" >ready <&0 &
    started+=($!)
    read -r <ready
}
finish() { for pid in "${started[@]}"; do wait "$pid"; done; }
await() { until grep -qs "$1" "$2"; do kill -0 $! || { cat "$2"; exit 1; }; sleep 0.02; done; }
listen() {
    "$RAWLANE" recv "$@" --backend mlx5 -o out --report report.json 2>recv.log &
    started+=($!)
    await ^listening recv.log
}
drops() { cat "$SYSFS_PATH/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer"; }
udp="python3 $TESTS/sim/udp.py"
peer="$RAWLANE sim --peer --"
"#;

/// The folder of the compiled C programs.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sim-programs");
    fs::create_dir_all(&folder).unwrap();
    for name in [
        "verbs-client",
        "seqsend",
        "raw-udp",
        "faults",
        "probes",
        "queues",
        "unsupported",
        "keys",
        "tagged",
        "timing",
    ] {
        // Another test process may be running the last copy.
        let fresh = folder.join(format!("{name}.{}", std::process::id()));
        let status = Command::new("cc")
            .args([
                "-O2",
                &format!("{TESTS}/c/{name}.c"),
                "-libverbs",
                "-lmlx5",
                "-ldl",
                "-o",
            ])
            .arg(&fresh)
            .status()
            .expect("the tests need a C compiler");
        assert!(status.success(), "the tests need libibverbs-dev");
        fs::rename(fresh, folder.join(name)).unwrap();
    }
    folder
});

struct Run {
    code: Option<i32>,
    stdout: String,
    /// Without the NIC's notes and summary.
    stderr: String,
    /// Those, which a right program gets too.
    remarks: String,
    /// Where it ran.
    folder: tempfile::TempDir,
}

impl Run {
    /// One of the counts of `--summary`.
    #[track_caller]
    fn count(&self, name: &str) -> u64 {
        let mut pairs = self
            .remarks
            .split_whitespace()
            .flat_map(|word| word.split_once('='));
        pairs
            .find(|pair| pair.0 == name)
            .expect(name)
            .1
            .parse()
            .unwrap()
    }

    fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.folder.path().join(name)).unwrap()).unwrap()
    }
}

/// Runs a bash script under `rawlane sim OPTIONS`.
fn sim(options: &str, script: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}:{}", PROGRAMS.display(), std::env::var("PATH").unwrap());
    let Output {
        status,
        stdout,
        stderr,
    } = Command::new(RAWLANE)
        .arg("sim")
        .args(options.split_whitespace())
        .args([
            "--",
            "timeout",
            "100",
            "bash",
            "-c",
            &format!("{PRELUDE}{script}"),
        ])
        .envs([("PATH", &*path), ("RAWLANE", RAWLANE), ("TESTS", TESTS)])
        .current_dir(&folder)
        .output()
        .unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let is_remark = |line: &&str| {
        ["note", "summary"]
            .iter()
            .any(|kind| line.starts_with(&format!("rawlane sim {kind}: ")))
    };
    let (remarks, stderr) = stderr.split_inclusive('\n').partition(is_remark);
    Run {
        remarks,
        code: status.code(),
        stdout,
        stderr,
        folder,
    }
}

/// As [`sim`], for a script that must succeed without a complaint.
#[track_caller]
fn passes(options: &str, script: &str) -> Run {
    let run = sim(options, script);
    assert_eq!((run.code, &*run.stderr), (Some(0), ""), "{}", run.stdout);
    run
}

/// Runs one case of a C program with the device thread, and again with the manual step. It must
/// succeed, and the NIC must say one line for each of `complaints`, with those words in it.
#[track_caller]
fn case(options: &str, command: &str, complaints: &[&str]) {
    for manual in [0, 1] {
        let run = sim(options, &format!("RAWLANE_SIM_MANUAL={manual} {command}"));
        let said = format!(
            "{command} {options}, manual={manual}:\n{}{}",
            run.stdout, run.stderr
        );
        assert_eq!(run.code, Some(0), "{said}");
        assert_eq!(run.stderr.lines().count(), complaints.len(), "{said}");
        for (line, words) in run.stderr.lines().zip(complaints) {
            assert!(
                line.starts_with("rawlane sim: ") && line.contains(words),
                "{said}"
            );
        }
    }
}
