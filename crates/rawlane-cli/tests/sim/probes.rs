//! What common programs ask of a card before they start.

use super::{case, passes};

#[test]
fn a_sniffer_sees_both_directions_and_takes_nothing() {
    case("--strict", "probes sniffer", &[]);
}

#[test]
fn default_flows_get_what_nobody_else_takes() {
    case("--strict", "probes defaults", &[]);
}

#[test]
fn the_clock_can_be_read() {
    case("--strict", "probes raw_clock", &[]);
}

#[test]
fn queues_of_a_thread_domain_share_a_doorbell() {
    case("--strict", "probes thread_domains", &[]);
}

#[test]
fn moderation_holds_an_event_back() {
    case("--strict", "probes moderation", &[]);
}

#[test]
fn flows_count_packets_and_bytes() {
    case("", "probes counters", &["while no flow", "while a flow"]);
}

#[test]
fn a_tag_is_stripped_into_the_completion() {
    case("--strict", "probes stripping", &[]);
}

#[test]
fn a_function_without_steering_refuses_every_flow() {
    let run = passes("--strict --no-steering", "probes no_steering");
    assert!(run.remarks.contains("no flow steering"), "{}", run.remarks);
}
