//! Compiles this crate a second time, as the preload library that the launcher carries.
//!
//! `cargo install` installs only executables, and stable Cargo cannot depend on a cdylib. That half
//! of the crate has no dependencies, so one call of rustc does it, offline and from a package too.

use std::{env, path::PathBuf, process::Command};

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("Cargo sets {name}"));
    let library = PathBuf::from(variable("OUT_DIR")).join("librawlane_sim.so");

    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["src/lib.rs", "--crate-name=rawlane_sim", "--edition=2024"])
        .args(["--crate-type=cdylib", "--cfg=preload", "--cap-lints=allow"])
        .arg(format!("-Copt-level={}", variable("OPT_LEVEL").display()))
        .args(["-Cpanic=abort", "-Cstrip=debuginfo"])
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(library);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc starts");
    assert!(status.success(), "the preload library does not compile");

    println!("cargo::rustc-check-cfg=cfg(preload)");
    println!("cargo::rerun-if-changed=src");
}
