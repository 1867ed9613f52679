//! Multicast as payloads alone: a group is joined, and another is joined and left while it runs.
//!
//! `rawlane sim --lossless -- target/debug/payload_multicast`

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rawlane::datagrams::Receiver;
use rawlane::{Backend, Device, Lane};

fn next(receiver: &mut Receiver) -> Result<(Lane, String)> {
    let batch = receiver.recv_timeout(Duration::from_secs(10))?;
    let batch = batch.context("no datagram came")?;
    let mut text = String::new();
    for datagram in batch.iter() {
        text += str::from_utf8(datagram.payload())?;
        println!("{text:?} from {}", datagram.source());
    }
    Ok((batch.lane(), text))
}

fn main() -> Result<()> {
    let device = Device::open("sim0", Backend::Auto)?;
    let mut receiver = Receiver::builder(&device).build()?;
    let socket = UdpSocket::bind("192.0.2.1:0")?;

    let trades = receiver.join("udp://239.1.2.3:5000".parse()?)?;
    socket.send_to(b"first trade", "239.1.2.3:5000")?;
    ensure!(next(&mut receiver)? == (trades, "first trade".into()));

    // Only this sender's packets to the group.
    let quotes = receiver.join("udp://192.0.2.1@232.1.2.4:5000".parse()?)?;
    socket.send_to(b"a quote", "232.1.2.4:5000")?;
    ensure!(next(&mut receiver)? == (quotes, "a quote".into()));

    receiver.leave(quotes)?;
    socket.send_to(b"nobody hears this", "232.1.2.4:5000")?;
    socket.send_to(b"second trade", "239.1.2.3:5000")?;
    ensure!(next(&mut receiver)? == (trades, "second trade".into()));
    Ok(())
}
