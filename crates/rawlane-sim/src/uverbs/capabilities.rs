//! The answers to QUERY_HCA_CAP. A field is its first bit and its width, as in Linux's `mlx5_ifc.h`.
//!
//! They hold what DPDK needs in order to wait for a time. The rest is 0.

use crate::config::{Config, Feature};
use crate::device::{MAX_CQES, MAX_WQES, clock};

pub const LEN: usize = 4096;

const GENERAL: u16 = 0;
const ETHERNET: u16 = 1;
const FLOW_TABLES: u16 = 7;
/// What a card in real-time mode gives as its clock's rate.
const REAL_TIME_KHZ: u32 = 1_000_000;

/// `None` for a kind that the card does not describe.
pub fn describe(kind: u16, config: &Config) -> Option<Vec<u8>> {
    let has = |feature| u32::from(config.has(feature));
    let khz = match config.nic.has_real_time_clock() {
        true => REAL_TIME_KHZ,
        false => clock::KHZ as u32,
    };
    let fields: &[(usize, usize, u32)] = match kind {
        GENERAL => &[
            (0x88, 8, MAX_WQES.ilog2()),          // log_max_qp_sz
            (0x9b, 5, 8),                         // log_max_qp
            (0xc8, 8, MAX_CQES.ilog2()),          // log_max_cq_sz
            (0xdb, 5, 17),                        // log_max_cq
            (0x1a6, 1, 1),                        // nic_flow_table
            (0x21c, 1, 1),                        // eth_net_offloads
            (0x3db, 5, MAX_WQES.ilog2()),         // log_max_wq_sz
            (0x4e0, 32, khz),                     // device_frequency_khz
            (0x68c, 1, has(Feature::WaitOnTime)), // wait_on_time
        ],
        ETHERNET => &[
            (0, 1, has(Feature::Checksums)), // csum_cap
            // wqe_inline_mode: the Ethernet header, or nothing
            (0x12, 2, if config.nic.min_inline() > 0 { 0 } else { 2 }),
        ],
        FLOW_TABLES => &[],
        _ => return None,
    };
    let mut bytes = vec![0; LEN];
    for &(first, width, value) in fields {
        for (bit, place) in (first..first + width).rev().enumerate() {
            bytes[place / 8] |= u8::from(value >> bit & 1 == 1) << (7 - place % 8);
        }
    }
    Some(bytes)
}
