//! One burst of datagrams from nine pools and from a `Vec`, with no copy.
//!
//! `rawlane sim --loopback -- target/debug/many_pools`

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rawlane::datagrams::Sender;
use rawlane::{Backend, Device, Gather};

const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let socket = UdpSocket::bind("239.1.2.3:5000")?;
    socket.join_multicast_v4(&Ipv4Addr::new(239, 1, 2, 3), &Ipv4Addr::new(192, 0, 2, 1))?;
    socket.set_read_timeout(Some(PATIENCE))?;

    let device = Device::open("sim0", Backend::Auto)?;
    let mut sender = Sender::builder(&device).build()?;
    let group = sender.resolve(socket.local_addr()?)?;
    let samples = device.register(
        (0..9)
            .flat_map(|channel| [channel; 1000])
            .collect::<Vec<u8>>(),
    )?;

    // Each payload is a label from its channel's pool, and then a part of the samples.
    let mut burst = Vec::new();
    for channel in 0..9 {
        let mut pool = device.pool(16, 9)?;
        let mut label = pool.take().context("a new pool has buffers")?;
        label.copy_from_slice(format!("channel {channel}").as_bytes());
        let part = samples.slice(channel * 1000..(channel + 1) * 1000);
        burst.push(Gather(
            label,
            part.context("the part is within the samples")?,
        ));
    }
    // The pools are gone already, and this may go too: what is being sent stays registered.
    drop(samples);
    ensure!(sender.send(&mut burst, &group)? == 9);
    sender.flush(PATIENCE, |Gather(label, _), result| {
        println!("{}: {result:?}", String::from_utf8_lossy(&label));
    })?;

    let mut received = [0; 2000];
    for channel in 0..9 {
        let len = socket.recv(&mut received)?;
        let wanted = [format!("channel {channel}").as_bytes(), &[channel; 1000]].concat();
        ensure!(received[..len] == wanted, "channel {channel} is wrong");
    }
    Ok(())
}
