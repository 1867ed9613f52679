//! A live stream's start, as a capture in memory.

use std::io::Cursor;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rawlane::{Capture, Endpoints, Fill, Layout, Receiver, ReceiverBuilder, Tapped};
use rawlane_options::Optional;

use super::Args;
use crate::pcapng;
use crate::signals::{PATIENCE, Stop};

/// Without `--duration`: how long to wait for the first packet, and how long to go on from it.
const WAIT: Duration = Duration::from_secs(30);
const LOOK: Duration = Duration::from_secs(2);
/// The last frame may pass the sample's size by this much.
const MARGIN: usize = 128 << 10;

/// The capture, and warnings.
pub fn listen(args: &Args, stop: &Stop) -> Result<(Capture, Vec<String>)> {
    let endpoints: Endpoints = args.source.to_string_lossy().parse()?;
    let (mut file, size) = (Vec::new(), args.sample + pcapng::HEADER_LEN);
    (file.try_reserve_exact(size + MARGIN))
        .context("cannot allocate the sample; give a smaller --sample")?;
    pcapng::header(pcapng::ETHERNET, |bytes: &[u8]| file.extend(bytes));
    let file = Arc::new(Mutex::new(file));
    let lock = || file.lock().unwrap_or_else(PoisonError::into_inner);
    let sample = Arc::clone(&file);
    let keep = move |packet: Tapped<'_>| {
        let mut file = sample.lock().unwrap_or_else(PoisonError::into_inner);
        if file.len() < size {
            pcapng::packet(
                &[packet.frame],
                packet.len,
                packet.time,
                |bytes: &[u8]| file.extend_from_slice(bytes),
            );
        }
        true
    };
    let builder = Receiver::builder(Layout::unkeyed())
        .fill(Fill::Skip)
        .tap(keep)
        .optional(args.duration, ReceiverBuilder::duration)
        .optional(args.idle_timeout, ReceiverBuilder::idle_timeout)
        .optional(args.packets, ReceiverBuilder::packets)
        .backend(args.network.backend())
        .optional(
            args.network.interface.as_deref(),
            ReceiverBuilder::interface,
        )
        .optional(args.network.vlan, ReceiverBuilder::vlan);
    let mut receiver = builder.listen_to(endpoints.clone())?;
    let (backend, interface) = (
        receiver.report().backend.clone(),
        receiver.interface().unwrap_or_default().to_owned(),
    );
    say!("listening on {endpoints} ({interface}, {backend})");

    let (ready, mut first_packet) = (Instant::now(), None);
    while !receiver.is_finished() {
        receiver.recv_timeout(PATIENCE)?;
        let len = lock().len();
        let is_over = match len > pcapng::HEADER_LEN {
            true => first_packet.get_or_insert_with(Instant::now).elapsed() >= LOOK,
            false => ready.elapsed() >= WAIT,
        };
        if stop.is_requested() || len >= size || is_over && args.duration.is_none() {
            receiver.stop();
        }
    }
    let (file, report) = (std::mem::take(&mut *lock()), receiver.report());
    let mut warnings = report.warnings.clone();
    if file.len() == pcapng::HEADER_LEN {
        let reasons: String = warnings
            .iter()
            .map(|warning| format!("; {warning}"))
            .collect();
        bail!(
            "no packet came to {endpoints} on {interface}{reasons}; check the address and --interface, or wait longer with --duration"
        );
    }
    if let Some(drops @ 1..) = report.host_drops {
        warnings.push(format!("this host dropped {drops} packets, so the rate may be higher, and the loss may not be the sender's"));
    }
    let capture = Capture::from_reader(Cursor::new(file))?.with_ethernet();
    // An EtherType that is asked for is a stream, whatever its protocol.
    let chosen = endpoints[0].ether_type().map(|_| endpoints.clone());
    Ok((capture.optional(chosen, Capture::destinations), warnings))
}
