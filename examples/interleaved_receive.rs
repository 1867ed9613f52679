//! Two polarisations take turns in each payload. An interleaved key has the card put each into its
//! own array, in key order.
//!
//! `rawlane sim --lossless -- target/debug/interleaved_receive`

use std::net::UdpSocket;

use anyhow::{Context, Result, ensure};
use rawlane::{Layout, Pattern, Queue, Receiver};

const GROUP: &str = "239.1.2.3:5000";
const PACKETS: u64 = 5000;
const TURN: usize = 256;

fn main() -> Result<()> {
    let pattern = Pattern::new([(0, TURN), (1, TURN), (0, TURN), (1, TURN)])?;
    let mut receiver = Receiver::builder(Layout::new(8, "0:u64be".parse()?)?.pattern(pattern))
        .interface("sim0")
        .queue(Queue::Interleaved)
        .ring(256)
        .packets(PACKETS)
        .listen(format!("udp://{GROUP}").parse()?)?;

    let socket = UdpSocket::bind("192.0.2.1:0")?;
    for key in 0..PACKETS {
        let turns = [[b'X'; TURN], [b'Y'; TURN]].concat().repeat(2);
        socket.send_to(&[&key.to_be_bytes()[..], &turns].concat(), GROUP)?;
    }

    while let Some(block) = receiver.recv()? {
        for (array, letter) in [(0, b'X'), (1, b'Y')] {
            let rows = block.array(array).context("the pattern has two arrays")?;
            ensure!(rows == vec![letter; block.len() * 2 * TURN]);
        }
    }
    let report = receiver.report();
    ensure!(report.outcomes.placed == PACKETS);
    println!(
        "the card dealt out {} of {PACKETS} payloads",
        PACKETS - report.copied
    );
    Ok(())
}
