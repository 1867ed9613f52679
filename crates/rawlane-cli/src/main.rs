//! The `rawlane` program.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    rawlane_cli::run(None, env::args_os().skip(1))
}
