//! The senders of a mix.

use rawlane::datagrams::{self, Destination};
use rawlane::{Buffer, Device, Pool, SendFailure, Sender};

use super::{BUFFERS, Mix, PACKETS, is_removal, key_of};
use crate::common::{datagram, payloads};
use crate::kinds::layout;
use crate::traffic::Path;

pub struct Source {
    sender: datagrams::Sender<Buffer>,
    pub pool: Pool,
    destination: Destination,
    len: usize,
    next: u64,
    /// What became of each key that has come back.
    pub outcomes: Vec<Result<(), SendFailure>>,
    is_gone: bool,
}

impl Source {
    pub fn new(mix: &Mix) -> Self {
        let device = Device::open("sim0", mix.sender).unwrap();
        let mut sender = datagrams::Sender::builder(&device)
            .depth(64)
            .build()
            .unwrap();
        Self {
            destination: sender.resolve(Path::unicast(5000).destination).unwrap(),
            pool: device.pool(BUFFERS, 8 + mix.len).unwrap(),
            len: mix.len,
            next: 0,
            outcomes: Vec::new(),
            is_gone: false,
            sender,
        }
    }

    pub fn turn(&mut self, burst_len: u64) {
        let keys = self.next..PACKETS.min(self.next + burst_len);
        let filled = keys.map_while(|key| {
            let mut buffer = self.pool.take()?;
            buffer.copy_from_slice(&datagram(key, self.len));
            Some(buffer)
        });
        let mut burst: Vec<_> = filled.collect();
        match self.sender.send(&mut burst, &self.destination) {
            Ok(taken) => self.next += taken as u64,
            Err(error) => self.is_gone |= is_removal(error),
        }
        let reaped = self.sender.reap(|mut buffer, outcome| {
            assert_eq!(key_of(&buffer), self.outcomes.len() as u64);
            self.outcomes.push(outcome);
            // If the card still reads it, the receiver will see this.
            buffer.fill(0xee);
        });
        self.is_gone |= reaped.is_err_and(is_removal);
    }

    pub fn is_done(&self) -> bool {
        self.outcomes.len() as u64 == self.next && (self.is_gone || self.next == PACKETS)
    }
}

/// Sends the stream through the block sender, which waits for the card. Gives how many it says were sent.
pub fn send_blocks(mix: &Mix, mut sender: Sender) -> u64 {
    let mut next = 0;
    while next < PACKETS {
        let keys = next..PACKETS.min(next + 1 + next % 500);
        let (bytes, is_last) = (payloads(keys.clone(), mix.len), keys.end == PACKETS);
        let sent = sender.buffer().and_then(|mut buffer| {
            buffer[..bytes.len()].copy_from_slice(&bytes);
            sender.send(buffer, bytes.len())
        });
        next = keys.end;
        if let Err(error) = sent.and_then(|()| if is_last { sender.flush() } else { Ok(()) }) {
            if is_removal(error) || sender.flush().is_err_and(is_removal) {
                break;
            }
            // If this account is wrong, the receiver finds payloads under the wrong keys.
            next = sender.report().sent + sender.report().failed;
        }
    }
    sender.report().sent
}

pub fn block_sender(mix: &Mix) -> Sender {
    let builder = Sender::builder()
        .backend(mix.sender)
        .layout(layout().payload_len(mix.len));
    builder.connect(Path::unicast(5000).endpoint()).unwrap()
}
