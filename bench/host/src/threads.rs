//! Working off what 16 senders have left in their sockets, on one thread or several.

use std::time::Duration;

use anyhow::{Result, ensure};
use rawlane::{Backend, Format, Layout, Receiver};
use serde_json::json;

use crate::{PORT, counter, serve};

const SENDERS: u64 = 16;

/// Each line says how many packets have been sent in all, and is answered when they are placed.
pub fn drain(first_port: u16, threads: usize) -> Result<()> {
    // The senders' heaps take turns at one counter, as spead2 needs them to.
    let layout = (Layout::preset(Format::Spead).key(counter((1 << 48) - SENDERS)?))
        .source(counter(SENDERS - 1)?);
    let addresses = format!("udp://127.0.0.1:{}+{}", PORT + first_port, SENDERS - 1);
    let builder = Receiver::builder(layout).backend(Backend::Socket);
    let mut receiver = builder.threads(threads).listen_to(addresses.parse()?)?;
    serve(|line| {
        let sent: u64 = line.parse()?;
        while receiver.report().outcomes.placed < sent {
            while receiver.recv_timeout(Duration::from_micros(200))?.is_some() {}
            ensure!(receiver.report().lost == 0, "{:?}", receiver.report());
        }
        Ok(json!({"placed": receiver.report().outcomes.placed}))
    })
}
