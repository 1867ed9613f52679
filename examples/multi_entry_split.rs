//! A scatter entry for each piece has any card put network headers, stream headers and payloads
//! into three arrays, in the order in which the frames come.
//!
//! `rawlane sim --lossless -- target/debug/multi_entry_split`

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rawlane::frames::{Filter, Receiver};
use rawlane::{Backend, Device, Pattern};

const GROUP: &str = "239.1.2.3:5000";
const PACKETS: u8 = 200;

fn main() -> Result<()> {
    let device = Device::open("sim0", Backend::Auto)?;
    let mut receiver = Receiver::builder(&device)
        .pattern(Pattern::new([(0, 42), (1, 4), (2, 1024)])?)
        .build()?;
    receiver.join(Filter::udp(format!("udp://{GROUP}").parse()?))?;

    let socket = UdpSocket::bind("192.0.2.1:0")?;
    for number in 0..PACKETS {
        socket.send_to(&[&b"head"[..], &[number; 1024]].concat(), GROUP)?;
    }

    let mut payloads = Vec::<u8>::new();
    while receiver.counts().delivered < PACKETS.into() {
        let batch = receiver.recv_timeout(Duration::from_secs(10))?;
        let batch = batch.context("no frame came")?;
        ensure!(batch.array(1) == Some(&b"head".repeat(batch.len())[..]));
        payloads.extend(batch.array(2).context("the pattern has three arrays")?);
    }
    ensure!(
        payloads
            == (0..PACKETS)
                .flat_map(|number| [number; 1024])
                .collect::<Vec<u8>>()
    );
    println!("{} bytes of payload came back to back", payloads.len());
    Ok(())
}
