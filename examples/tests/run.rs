//! Runs every example under the software NIC.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use rawlane_sim::Simulator;

const EXAMPLE: &str = "RAWLANE_EXAMPLE";

// The simulator takes over its process, which must have one thread. So there is no test harness,
// and this program starts itself again for each example.
fn main() -> ExitCode {
    if let Some(example) = env::var_os(EXAMPLE) {
        // That one has a socket of its own check what the card sent.
        let needs_loopback = Path::new(&example).ends_with("many_pools");
        let simulator = Simulator::new().lossless(true).loopback(needs_loopback);
        let status = simulator.run(Command::new(example));
        return ExitCode::from(u8::from(!status.unwrap().success()));
    }
    if env::args().any(|argument| argument == "--list") {
        return ExitCode::SUCCESS;
    }
    let any_example = Path::new(env!("CARGO_BIN_EXE_payload_multicast"));
    let files = fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
    let sources = files.map(|file| file.unwrap().path());
    let mut passed = 0;
    for source in sources.filter(|path| path.extension() == Some("rs".as_ref())) {
        let example = any_example.with_file_name(source.file_stem().unwrap());
        let mut this = Command::new(env::current_exe().unwrap());
        let output = this.env(EXAMPLE, &example).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && stderr.is_empty(),
            "{example:?}: {stderr}"
        );
        passed += 1;
    }
    assert!(passed >= 5, "only {passed} examples were found");
    println!("examples: {passed} passed, 0 failed");
    ExitCode::SUCCESS
}
