//! The `rawlane` command.

fn main() {}
