//! Striding rings, work queues and RSS.

use super::{case, passes};

#[test]
fn frames_fill_strides_and_fillers_end_descriptors() {
    for size in [64, 128] {
        case("", &format!("MLX5_CQE_SIZE={size} queues strides"), &[]);
    }
    case("--lossless", "queues filler_then_nothing", &[]);
    case("--nic cx7", "queues longer_than_a_descriptor", &[]);
}

#[test]
fn bad_striding_descriptors_stop_the_queue() {
    let complaints = [
        "16-byte header",
        "from ERR to RDY",
        "cover 32767 bytes",
        "posted before RDY",
    ];
    case("", "queues bad_descriptors", &complaints);
}

#[test]
fn the_hash_spreads_frames_over_queues_that_share_a_cq() {
    for (nic, size) in [("cx4", 64), ("cx5", 128)] {
        case(
            &format!("--nic {nic}"),
            &format!("MLX5_CQE_SIZE={size} queues spreading"),
            &[],
        );
    }
}

#[test]
fn what_the_kernel_refuses_is_named() {
    let complaints = [
        "from RESET to ERR",
        "a table of one WQ",
        "IPv4 or IPv6",
        "a QP uses",
        "table lists it",
        "a WQ or",
    ];
    case("", "queues refusals", &complaints);
}

#[test]
fn each_card_advertises_what_it_has() {
    for nic in ["cx4", "cx5", "cx7"] {
        case(&format!("--nic {nic}"), "queues capabilities", &[]);
    }
}

#[test]
fn a_feature_that_is_taken_away_is_not_advertised() {
    let all = [
        "checksums",
        "compression",
        "empw",
        "indirect-keys",
        "rate-limits",
        "striding",
    ];
    let features = |options: &str| passes(options, "unsupported features").stdout;
    assert_eq!(features("--nic cx4"), "checksums\ncompression\nstriding\n");
    for missing in all {
        let listed = features(&format!("--without {missing}"));
        assert!(
            listed
                .lines()
                .eq(all.into_iter().filter(|&name| name != missing)),
            "{listed}"
        );
    }
    assert_eq!(features(&format!("--without {}", all.join(","))), "");
}

#[test]
fn completions_go_on_past_the_wrap_of_their_24_bit_index() {
    passes("", "RAWLANE_SIM_MANUAL=1 queues index_wrap");
}
