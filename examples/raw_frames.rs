//! Ethernet frames of a private protocol: one from a pool, and one copied into its descriptor.
//!
//! `rawlane sim -- target/debug/raw_frames`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rawlane::frames::{Filter, Receiver, Sender};
use rawlane::{Backend, Device};

/// IEEE 802 keeps it for experiments.
const ETHER_TYPE: u16 = 0x88b5;
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    // A device does not hear itself, so the receiver has its own.
    let mut receiver = Receiver::builder(&Device::open("sim0", Backend::Auto)?).build()?;
    receiver.join(Filter::ether_type(ETHER_TYPE))?;

    let device = Device::open("sim0", Backend::Auto)?;
    let header = [&[0xff; 6][..], &device.mac(), &ETHER_TYPE.to_be_bytes()].concat();
    let [long, short] = [&[1; 1400][..], &[2; 50]].map(|body| [&header, body].concat());

    let mut sender = Sender::builder(&device).build()?;
    let mut pool = device.pool(64, 1514)?;
    let mut frame = pool.take().context("a new pool has buffers")?;
    frame.set_len(long.len())?;
    frame.copy_from_slice(&long);
    sender.send(&mut vec![frame])?;
    sender.flush(PATIENCE, |frame, result| {
        println!("{} bytes: {result:?}", frame.len())
    })?;

    // An inline frame can be anywhere, here in a `Vec` that is not registered.
    let mut sender = Sender::builder(&device).build()?;
    sender.send_inline(&mut vec![short.clone()])?;
    sender.flush(PATIENCE, |frame, result| {
        println!("{} bytes inline: {result:?}", frame.len())
    })?;

    let mut received = Vec::new();
    while received.len() < 2 {
        let batch = receiver.recv_timeout(PATIENCE)?.context("no frame came")?;
        received.extend(batch.iter().map(|frame| frame.bytes().to_vec()));
    }
    ensure!(received == [long, short], "the frames are wrong");
    Ok(())
}
