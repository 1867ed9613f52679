//! The NIC must be quick enough for tests that wrap every index. Bounds leave room for a slow machine.

use super::passes;

/// What a case of `speed.c` prints.
fn nanoseconds(case: &str) -> Vec<u64> {
    let run = passes("", &format!("RAWLANE_SIM_MANUAL=1 speed {case}"));
    println!("{case}: {}", run.stdout);
    run.stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

#[test]
fn more_than_2_to_the_24_frames_pass_in_seconds() {
    assert!(matches!(nanoseconds("frames")[..], [..2000]));
}

#[test]
fn thousands_of_regions_do_not_slow_frames_down() {
    assert!(matches!(nanoseconds("regions")[..], [_, ..2000]));
}
