//! Checks of the main job: a numbered stream, to and from blocks.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rawlane::{Block, Fill, Layout, Queue, Receiver, Sender, datagrams};

use super::rig::{BURST, RING, Trial};
use super::traffic::{compare, datagram};

pub const NO_ADDRESS: &str = "the interface has no IP address to send from";
pub const NO_PARTNER: &str = "it runs only on one port, without --partner";
const KEY_LEN: usize = 8;
const PAYLOAD_LEN: usize = 1024;
const PACKETS: usize = 3000;
const LOST: usize = 1000;
const DOUBLED: usize = 1500;
const SWAPPED: usize = 2000;

fn layout() -> Result<Layout> {
    Ok(Layout::new(KEY_LEN, "0:u64be".parse()?)?.payload_len(PAYLOAD_LEN))
}

fn numbered(key: usize) -> Vec<u8> {
    datagram(key, KEY_LEN + PAYLOAD_LEN)
}

pub fn receive(trial: &Trial, queue: Queue) -> Result<String> {
    let (port, queue, flow) = (trial.port, trial.queue(queue), trial.port.flow()?);
    let mut receiver = Receiver::builder(layout()?)
        .interface(port.device.interface())
        .backend(trial.backend)
        .queue(queue)
        .fill(Fill::Byte(0))
        .ring(RING)
        .window(RING)
        .block_packets(RING)
        .memory(3 << 20)
        .flush_after(Duration::from_secs(3600))
        .listen(flow.to.into())?;
    let mut keys: Vec<_> = (0..PACKETS).collect();
    keys.swap(SWAPPED, SWAPPED + 1);
    keys.insert(DOUBLED, DOUBLED);
    keys.remove(LOST);

    let mut feeder = trial.reference_sender()?;
    let (mut sent, mut next_key) = (0, 0);
    let mut receive_until = |receiver: &mut Receiver, is_done: &dyn Fn(&mut Receiver) -> bool| {
        let start = Instant::now();
        while !is_done(receiver) {
            ensure!(start.elapsed() < port.patience, "some packets did not come");
            if let Some(block) = receiver.recv_timeout(Duration::from_millis(1))? {
                check_block(&block, &mut next_key)?;
            }
        }
        Ok(())
    };
    for burst in keys.chunks(BURST) {
        let frames = burst.iter().map(|&key| flow.frame_of(&numbered(key)));
        feeder.send(&frames.collect::<Vec<_>>())?;
        sent += burst.len() as u64;
        receive_until(&mut receiver, &|ours| ours.report().received >= sent)?;
    }
    receiver.stop();
    receive_until(&mut receiver, &|ours| ours.is_finished())?;

    let report = receiver.report();
    let faults = [report.lost, report.outcomes.duplicate, report.reordered];
    ensure!(
        (next_key, faults) == (PACKETS, [1; 3]),
        "of {next_key} packets, {faults:?} were lost, doubled and late, not one each of {PACKETS}"
    );
    let in_place = format!("{:.0}% written in place", 100.0 * report.hit_rate);
    ensure!(queue == Queue::Striding || report.hit_rate > 0.5, in_place);
    Ok(format!("a loss, a duplicate and a swap; {in_place}"))
}

fn check_block(block: &Block, next_key: &mut usize) -> Result<()> {
    for payload in block.payload().chunks(PAYLOAD_LEN) {
        let mut due = numbered(*next_key).split_off(KEY_LEN);
        if *next_key == LOST {
            due.fill(0);
        }
        compare(|| format!("payload {next_key}"), payload, &due)?;
        *next_key += 1;
    }
    Ok(())
}

/// This sender builds its own headers, so the stream goes to one of the interface's addresses.
pub fn send(trial: &Trial) -> Result<String> {
    let port = trial.port;
    ensure!(!port.has_partner(), NO_PARTNER);
    let address = *port.device.addresses().first().context(NO_ADDRESS)?;
    let any = match address.is_ipv6() {
        true => std::net::Ipv6Addr::UNSPECIFIED.into(),
        false => std::net::Ipv4Addr::UNSPECIFIED.into(),
    };
    let to = SocketAddr::new(address, port.flow_to(any)?.to.port()).into();
    let builder = datagrams::Receiver::builder(&trial.reference()?);
    let mut receiver = builder.ring(RING).build()?;
    receiver.join(to)?;
    let mut sender = Sender::builder()
        .interface(port.device.interface())
        .backend(trial.backend)
        .layout(layout()?)
        .ttl(1)
        .connect(to)?;
    for first in (0..PACKETS).step_by(BURST) {
        let mut keys = first..PACKETS.min(first + BURST);
        let mut buffer = sender.buffer()?;
        for (payload, key) in buffer.chunks_mut(PAYLOAD_LEN).zip(keys.clone()) {
            payload.copy_from_slice(&numbered(key)[KEY_LEN..]);
        }
        sender.send(buffer, keys.len() * PAYLOAD_LEN)?;
        sender.flush()?;
        port.count_sent(keys.len());
        while !keys.is_empty() {
            let batch = receiver.recv_timeout(port.patience)?;
            let batch = batch.with_context(|| format!("packet {} did not come", keys.start))?;
            for got in batch.iter() {
                let key = keys.next().context("more packets came than were sent")?;
                compare(|| format!("packet {key}"), got.payload(), &numbered(key))?;
            }
        }
    }
    Ok(format!("{PACKETS} packets, cut from buffers and numbered"))
}
