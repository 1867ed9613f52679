//! A paced stream over loopback, judged by when the kernel took each packet.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rawlane::{Rate, Receiver, Sender};
use serde_json::json;

use crate::live::{endpoint, send_packets};
use crate::plain_layout;

const SECONDS: f64 = 5.0;
const MILLISECOND: u64 = 1_000_000;

pub fn run(payload_len: usize, bits_per_second: f64) -> Result<()> {
    let (layout, endpoint) = (plain_layout(payload_len)?, endpoint("127.0.0.1")?);
    let rate = bits_per_second / (8 * payload_len) as f64;
    let count = (SECONDS * rate) as usize;
    let mut receiver = Receiver::builder(layout.clone())
        .timestamps(true)
        .packets(count as u64)
        .idle_timeout(Duration::from_secs(1))
        .listen(endpoint)?;
    let paced = Sender::builder().rate(Rate::BitsPerSecond(bits_per_second));
    let mut sender = paced.layout(layout).connect(endpoint)?;
    let sending = thread::spawn(move || send_packets(&mut sender, count));
    let mut times: Vec<u64> = Vec::with_capacity(count);
    while let Some(block) = receiver.recv()? {
        times.extend(block.timestamps().context("no timestamps")?);
    }
    sending.join().ok().context("the sender panicked")??;
    ensure!(
        receiver.report().outcomes.placed == count as u64,
        "packets were lost"
    );

    times.sort_unstable();
    let seconds = (times[count - 1] - times[0]) as f64 / 1e9;
    let within_a_millisecond =
        |first: usize| times[first..].partition_point(|&time| time < times[first] + MILLISECOND);
    let busiest = (0..count).map(within_a_millisecond).max().unwrap_or(0);
    let longest_gap = times.windows(2).map(|pair| pair[1] - pair[0]).max();
    let figures = json!({
        "longest_gap_ns": longest_gap,
        "rate_share": (count - 1) as f64 / seconds / rate,
        "busiest_share": busiest as f64 * 1000.0 / rate,
    });
    println!("{figures}");
    Ok(())
}
