//! Checks of groups, whose rules the kernel puts into a table of their own.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use rawlane::frames::Filter;
use rawlane::{Endpoint, datagrams};

use super::blocks::NO_ADDRESS;
use super::rig::{BURST, Trial};
use super::traffic::{Flow, GROUP, IPV4, compare, datagram};

fn flow_to_group(trial: &Trial) -> Result<Flow> {
    let flow = trial.port.flow()?;
    let to = SocketAddr::new(GROUP.into(), flow.to.port());
    Ok(Flow { to, ..flow })
}

/// Two rules that are the same share an entry. One that names the sender gets a copy.
pub fn shared_group(trial: &Trial) -> Result<String> {
    let flow = flow_to_group(trial)?;
    let from_sender: Endpoint = format!("udp://{}@{}", IPV4[0], flow.to).parse()?;
    let mut receivers = Vec::new();
    for endpoint in [flow.to.into(), flow.to.into(), from_sender] {
        let mut receiver = trial.tested_receiver()?.max_frame_len(128).build()?;
        receiver.join(Filter::udp(endpoint))?;
        receivers.push(receiver);
    }
    let burst: Vec<_> = (0..BURST).map(|number| flow.frame(number, 64)).collect();
    trial.reference_sender()?.send(&burst)?;
    for (receiver, which) in receivers.iter_mut().zip(["first", "second", "sender's"]) {
        (trial.port.expect(receiver, &burst))
            .with_context(|| format!("at the {which} receiver"))?;
    }
    Ok("two receivers of a group and one of its sender each get all".into())
}

/// The usual first trial: an ordinary socket on the same host is the sender.
pub fn from_this_host(trial: &Trial) -> Result<String> {
    const COUNT: usize = 8;
    let (port, to) = (trial.port, flow_to_group(trial)?.to);
    let mut addresses = port.device.addresses().iter().copied();
    let socket = UdpSocket::bind((addresses.find(IpAddr::is_ipv4).context(NO_ADDRESS)?, 0))?;
    let mut receiver = datagrams::Receiver::builder(&trial.tested()?)
        .ring(BURST)
        .build()?;
    receiver.join(to.into())?;
    for number in 0..COUNT {
        let sent = datagram(number, 64);
        socket.send_to(&sent, to)?;
        port.count_sent(1);
        let batch = receiver.recv_timeout(port.patience)?;
        let batch = batch.with_context(|| format!("datagram {number} did not come"))?;
        for got in batch.iter() {
            compare(|| format!("datagram {number}"), got.payload(), &sent)?;
        }
    }
    Ok("the port's loopback brings what a socket sends to a group".into())
}
