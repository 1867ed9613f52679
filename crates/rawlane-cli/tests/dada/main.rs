//! A PSRDADA ring as the output. Every test has an IPC namespace of its own.

#[path = "../common/mod.rs"]
mod common;
mod witnesses;

use common::*;

/// Runs `test` with a software NIC, where no other program's rings can be seen.
fn in_own_ipc(test: impl FnOnce()) {
    let launcher = [RAWLANE, "sim", "--lossless", "--", "unshare", "--ipc"];
    as_role("ipc", launcher, test);
}

#[test]
fn what_names_no_ring_is_refused() {
    in_own_ipc(|| {
        let scratch = with_capture(&capture_of_keys(0..9, 64));
        for (options, status, fix) in [
            ("-o dada://beef", 1, "dada_db -k beef"),
            ("--dada 0xBEEF", 1, "dada_db -k beef"),
            ("-o dada://ring", 2, "hexadecimal"),
            ("-o dada://0", 2, "hexadecimal"),
            ("-o out --dada beef", 2, "--dada"),
            ("-o out --dada-line NBIT=8", 2, "needs a ring"),
            ("-o dada://beef --dada-line NBIT", 2, "NAME=VALUE"),
            ("-o dada://beef --dada-header none", 1, "\"none\""),
            ("-o dada://beef --split", 2, "leave out"),
        ] {
            recv(&scratch, options).exits(status).says(fix);
        }
        assert!(!scratch.path("out").exists());
    });
}
