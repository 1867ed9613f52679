//! Receiving and sending through the kernel.

use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, bail, ensure};
use rawlane::{Backend, Endpoint, Format, Layout, Sender};
use serde_json::json;

use crate::kept::Kept;
use crate::{PORT, plain_layout, serve, usage};

const SILENCE: Duration = Duration::from_millis(100);

pub fn endpoint(address: &str) -> Result<Endpoint> {
    Ok(format!("udp://{address}:{PORT}").parse()?)
}

pub fn receive(address: &str, payload_len: usize, kept_bytes: usize, backend: &str) -> Result<()> {
    // Each gets the packets of its peer: spead2's heaps, or heaps of one as a plain key.
    let (backend, layout) = match backend {
        "socket" => (Backend::Socket, Layout::preset(Format::Spead)),
        "xdp" => (Backend::Xdp, plain_layout(payload_len)?),
        _ => bail!("there is no back end {backend:?}"),
    };
    let mut kept = Kept::new(kept_bytes);
    let builder = kept.builder(layout).backend(backend);
    let mut receiver = builder.listen(endpoint(address)?)?;
    let input = thread::spawn(|| io::stdin().lines().count());
    println!("{}", json!({}));
    while !receiver.is_finished() {
        match receiver.recv_timeout(SILENCE)? {
            Some(block) => kept.push(block),
            None if input.is_finished() => receiver.stop(),
            None => {}
        }
    }
    let received = receiver.report().outcomes.placed;
    println!(
        "{}",
        json!({"received": received, "verified": kept.verified(u64::MAX)})
    );
    Ok(())
}

pub fn send(address: &str, payload_len: usize) -> Result<()> {
    let builder = Sender::builder().layout(plain_layout(payload_len)?);
    let mut sender = builder
        .backend(Backend::Socket)
        .connect(endpoint(address)?)?;
    // Pages that were never written would all be one page of zeros, which is always cached.
    let mut buffers: Vec<_> = (0..).map_while(|_| sender.buffer().ok()).collect();
    buffers.drain(..).for_each(|mut buffer| buffer.fill(1));
    serve(|line| {
        let (packets, start) = (line.parse()?, usage::cpu_ns());
        send_packets(&mut sender, packets)?;
        Ok(json!({"cpu_ns": usage::cpu_ns() - start, "packets": packets}))
    })
}

pub fn send_packets(sender: &mut Sender, packets: usize) -> Result<()> {
    let mut left = packets * sender.payload_len();
    while left > 0 {
        let buffer = sender.buffer()?;
        let len = left.min(buffer.len());
        sender.send(buffer, len)?;
        left -= len;
    }
    sender.flush()?;
    ensure!(sender.report().failed == 0);
    Ok(())
}
