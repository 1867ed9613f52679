//! Faults, raised at start-up and at a chosen moment. They break no rule, so the NIC says nothing.

use super::case;

#[test]
fn frames_vanish_while_the_link_is_down() {
    case("", "faults link_flap", &[]);
    case("--lossless", "faults link_flap", &[]);
}

#[test]
fn a_removed_card_does_nothing_more() {
    case("", "faults removal", &[]);
}

#[test]
fn a_queue_fails_at_the_chosen_descriptor_and_recovers() {
    case("", "faults send_error", &[]);
    case("", "faults receive_error", &[]);
}

#[test]
fn an_overrun_takes_the_queue_pairs_with_it() {
    case("", "faults cq_overrun", &[]);
}

#[test]
fn unknown_faults_are_refused() {
    case("", "faults unknown_names", &[]);
}

#[test]
fn start_up_faults_take_features_away() {
    case(
        "--cqe-version 0",
        "faults old_cqes",
        &["needs CQE version 1"],
    );
    case("--no-devx", "faults no_devx", &[]);
    case("--no-roce", "faults no_roce", &[]);
}
