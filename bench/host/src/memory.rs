//! Placing packets that lie in memory.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use rawlane::{Format, Layout, Receiver};
use serde_json::json;

use crate::kept::Kept;
use crate::{HEADER_LEN, counter, serve, usage};

/// Each of several sources sends so many packets at a time.
const BURST: usize = 4;
/// In packets a source, for 256 of them. The default would take most of a pass.
const SOURCES_WINDOW: usize = 64;

/// A power of two of them, so that the key's low bits wrap when they are read again.
pub struct Packets {
    bytes: &'static mut [u8],
    payload_len: usize,
    count: u64,
}

impl Packets {
    pub fn load(path: &str, payload_len: usize) -> Result<Self> {
        let mut file = File::open(path)?;
        let bytes = Box::leak(Box::new(
            MmapMut::map_anon(file.metadata()?.len() as usize)?,
        ));
        // As for the peers, huge pages are optional.
        let _ = bytes.advise(Advice::HugePage);
        file.read_exact(bytes)?;
        let count = (bytes.len() / (HEADER_LEN + payload_len)) as u64;
        ensure!(count.is_power_of_two());
        Ok(Self {
            bytes,
            payload_len,
            count,
        })
    }

    /// The low bits of a packet's number are its source, and the others its key.
    fn layout(&self, sources: u64) -> Result<Layout> {
        let key = counter(self.count - sources)?;
        Ok(Layout::new(HEADER_LEN, key)?.payload_len(self.payload_len))
    }

    /// Has the sources send bursts, and not in the order of their ids.
    fn shuffle(&mut self, sources: usize) {
        let len = HEADER_LEN + self.payload_len;
        for rows in self.bytes.chunks_exact_mut(BURST * sources * len) {
            let in_order = rows.to_vec();
            for (index, packet) in rows.chunks_exact_mut(len).enumerate() {
                let (source, row) = (index / BURST * 77 % sources, index % BURST);
                packet.copy_from_slice(&in_order[(row * sources + source) * len..][..len]);
            }
        }
    }

    fn datagrams(self) -> impl Iterator<Item = &'static [u8]> + Clone {
        self.bytes.chunks_exact(HEADER_LEN + self.payload_len)
    }
}

pub fn place(mut packets: Packets, kind: &str, kept_bytes: usize) -> Result<()> {
    let (count, mut kept) = (packets.count, Kept::new(kept_bytes));
    let builder = match kind {
        "key" => {
            let key = format!("4:u16be&{}", (count - 1) & 0xffff).parse()?;
            kept.builder(Layout::new(HEADER_LEN, key)?.payload_len(packets.payload_len))
        }
        "spead" => kept.builder(Layout::preset(Format::Spead)),
        sources => {
            let sources: u64 = sources.parse()?;
            packets.shuffle(sources as usize);
            // A lone source's id is a bit that is never set.
            let id = counter(if sources > 1 { sources - 1 } else { count })?;
            let layout = packets.layout(sources)?.source(id);
            let layout = layout.sources((0..sources).collect());
            match sources {
                ..256 => kept.builder(layout),
                _ => kept.builder(layout).window(SOURCES_WINDOW),
            }
        }
    };
    let mut receiver = builder.read_datagrams(packets.datagrams().cycle())?;
    let mut pass = |_: &str| {
        let (start, mut placed) = (usage::cpu_ns(), 0);
        while placed < count {
            let block = receiver.recv()?.context("the stream ended")?;
            placed += block.len() as u64;
            kept.push(block);
        }
        let spent = usage::cpu_ns() - start;
        let report = receiver.report();
        ensure!(
            report.lost == 0 && report.received == report.outcomes.placed,
            "{report:?}"
        );
        Ok(json!({"cpu_ns": spent, "packets": placed, "verified": kept.verified(count)}))
    };
    // Until the receiver has touched all the memory that it will use.
    for _ in 0..2 {
        pass("")?;
    }
    serve(pass)
}

/// The longest time between two packets being taken, by a new receiver that loses one in a hundred.
pub fn pauses(packets: Packets) -> Result<()> {
    let (layout, count) = (packets.layout(1)?, packets.count);
    let datagrams = packets.datagrams();
    serve(|_| {
        let longest = Arc::new(AtomicU64::new(0));
        let (noted, mut last) = (Arc::clone(&longest), None);
        let is_kept = |(number, _): &(usize, _)| number % 100 != 50;
        let lossy = datagrams.clone().enumerate().filter(is_kept);
        let watched = lossy.map(move |(_, datagram)| {
            let now = Instant::now();
            let pause = now - last.replace(now).unwrap_or(now);
            noted.fetch_max(pause.as_nanos() as u64, Relaxed);
            datagram
        });
        let mut receiver = Receiver::builder(layout.clone()).read_datagrams(watched)?;
        while receiver.recv()?.is_some() {}
        let report = receiver.report();
        ensure!(report.outcomes.placed + report.lost == count && report.lost > 0);
        Ok(json!({"pause_ns": longest.load(Relaxed)}))
    })
}

/// All that a receiver uses, from its start to its end.
pub fn scale(packets: Packets, passes: u64) -> Result<()> {
    let (layout, count) = (packets.layout(1)?, passes * packets.count);
    let (cpu_before, memory_before) = (usage::cpu_ns(), usage::peak_kib()?);
    let datagrams = packets.datagrams().cycle().take(count as usize);
    let mut receiver = Receiver::builder(layout).read_datagrams(datagrams)?;
    while receiver.recv()?.is_some() {}
    ensure!(receiver.report().outcomes.placed == count);
    let (cpu_ns, kib) = (
        usage::cpu_ns() - cpu_before,
        usage::peak_kib()? - memory_before,
    );
    println!("{}", json!({"cpu_ns": cpu_ns, "kib": kib}));
    Ok(())
}
