//! Timestamps and rate limits.

use super::case;

#[test]
fn libmlx5_turns_ticks_into_the_time_of_arrival() {
    case("", "timing ticks", &[]);
    case("--nic cx7", "timing ticks", &[]);
}

#[test]
fn only_cx7_has_the_real_time_format() {
    for nic in ["cx4", "cx5", "cx7"] {
        case(&format!("--nic {nic}"), "timing wall_clock_alone", &[]);
    }
}

#[test]
fn a_rate_limit_paces_the_queue() {
    case("", "timing pacing", &[]);
}

#[test]
fn a_rate_limit_needs_the_card_the_range_and_rts() {
    case("--nic cx4", "timing bad_limits", &["0x2000000 too many"]);
    case(
        "",
        "timing bad_limits",
        &["packet_pacing_caps", "0x2000000 too many"],
    );
}
