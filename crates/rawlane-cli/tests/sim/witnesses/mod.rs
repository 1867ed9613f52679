//! Programs that others wrote, unmodified, on the software NIC and across it to rawlane.
//!
//! They are large, so these tests are ignored unless asked for. `scripts/witnesses` installs the
//! programs and runs the tests.

mod dpdk;
mod rdma_core;
mod spead2;

use super::{Run, sim};

/// The layout of the streams that rawlane records or sends here, but for SPEAD.
const KEYED: &str = "udp://239.1.2.3:5000 --header-len 8 --seq 0:u64be";

/// The folder that holds `python` with spead2, and `rdma-core`.
fn installed() -> String {
    std::env::var("RAWLANE_WITNESSES").expect("run these tests through scripts/witnesses")
}

/// Runs a script that must succeed and break no rule. The programs may say what they like.
#[track_caller]
fn vouches(options: &str, script: &str) -> Run {
    let run = sim(&format!("--lossless --strict --summary {options}"), script);
    assert_eq!(
        run.code,
        Some(0),
        "{options}\n{script}\n{}{}{}",
        run.stdout,
        run.stderr,
        run.remarks
    );
    run
}
