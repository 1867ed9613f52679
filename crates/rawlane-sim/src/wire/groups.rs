//! Which frames the kernel's own steering takes, so that default flows do not get them.

use std::fs;
use std::time::{Duration, Instant};

use crate::config::{HOST_INTERFACE, HOST_MAC, PEER_MAC};

const LIFETIME: Duration = Duration::from_millis(5);

/// The Ethernet groups that `sim0` has joined, read only while there is a default flow.
#[derive(Default)]
pub struct Groups {
    joined: Vec<u64>,
    read_at: Option<Instant>,
}

impl Groups {
    pub fn is_left_over(&mut self, frame: &[u8]) -> bool {
        let Some(&mac @ [a, b, c, d, e, f]) = frame.first_chunk() else {
            return false;
        };
        if self.read_at.is_none_or(|time| time.elapsed() > LIFETIME) {
            // An index, the interface, two counts and the address.
            let table = fs::read_to_string("/proc/thread-self/net/dev_mcast").unwrap_or_default();
            let group = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, HOST_INTERFACE, _, _, address] => u64::from_str_radix(address, 16).ok(),
                _ => None,
            };
            self.joined = table.lines().filter_map(group).collect();
            self.read_at = Some(Instant::now());
        }
        ![HOST_MAC, PEER_MAC, [0xff; 6]].contains(&mac)
            && !(self.joined).contains(&u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }
}
