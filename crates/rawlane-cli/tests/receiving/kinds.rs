//! Every way to receive, and taking what each has got.

use std::fmt::Debug;
use std::time::Duration;

use rawlane::frames::{self, Filter};
use rawlane::{
    Backend, Block, Device, ErrorKind, KeySetup, Lane, Layout, Queue, Receiver, ReceiverBuilder,
    datagrams,
};

use crate::common::{in_sim, wait_until};
use crate::traffic::Path;

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(30);
pub const RING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Kind {
    pub backend: Backend,
    pub queue: Queue,
    pub setup: KeySetup,
}

const fn kind(backend: Backend, queue: Queue, setup: KeySetup) -> Kind {
    Kind {
        backend,
        queue,
        setup,
    }
}

pub const PLAIN: Kind = kind(Backend::Mlx5, Queue::Plain, KeySetup::Umr);
pub const STRIDING: Kind = kind(Backend::Mlx5, Queue::Striding, KeySetup::Umr);
pub const STRIDING_DEVX: Kind = kind(Backend::Mlx5, Queue::Striding, KeySetup::Devx);
pub const UMR: Kind = kind(Backend::Mlx5, Queue::Interleaved, KeySetup::Umr);
pub const DEVX: Kind = kind(Backend::Mlx5, Queue::Interleaved, KeySetup::Devx);
pub const VERBS: Kind = kind(Backend::Verbs, Queue::Plain, KeySetup::Umr);
pub const VERBS_INTERLEAVED: Kind = kind(Backend::Verbs, Queue::Interleaved, KeySetup::Umr);
pub const VERBS_STRIDING: Kind = kind(Backend::Verbs, Queue::Striding, KeySetup::Umr);
/// One for each data path.
pub const KINDS: [Kind; 5] = [PLAIN, STRIDING, UMR, DEVX, VERBS];

impl Kind {
    pub fn open(self) -> Device {
        // Shown only if the test fails.
        println!("{self:?}");
        Device::open("sim0", self.backend).unwrap()
    }

    pub fn frames(self) -> frames::ReceiverBuilder {
        let builder = frames::Receiver::builder(&self.open());
        builder.queue(self.queue).key_setup(self.setup).ring(RING)
    }

    pub fn datagrams(self) -> datagrams::ReceiverBuilder {
        let builder = datagrams::Receiver::builder(&self.open());
        builder.queue(self.queue).key_setup(self.setup).ring(RING)
    }

    /// Its blocks depend on the packets alone, and not on the clock.
    pub fn blocks(self, layout: Layout) -> ReceiverBuilder {
        println!("{self:?}");
        Receiver::builder(layout)
            .backend(self.backend)
            .queue(self.queue)
            .key_setup(self.setup)
            .ring(RING)
            .window(64)
            .block_packets(32)
            .memory(6 << 20)
            .flush_after(Duration::from_secs(3600))
    }

    /// Part of the message with which `card` refuses this kind.
    pub fn refusal(self, card: &str) -> Option<&'static str> {
        match (self.backend, self.queue, card) {
            (Backend::Verbs, Queue::Striding, _) => Some("use the mlx5 back end"),
            (Backend::Mlx5, Queue::Interleaved, "cx4") => Some("use queue(Queue::Plain)"),
            _ => None,
        }
    }
}

/// Runs `test` for every kind that each card has.
pub fn on_every_card(test: impl Fn(Kind)) {
    for card in ["cx4", "cx5", "cx7"] {
        in_sim(&format!("--nic {card}"), || {
            let kinds = KINDS.into_iter().chain([VERBS_INTERLEAVED]);
            kinds
                .filter(|kind| kind.refusal(card).is_none())
                .for_each(&test);
        });
    }
}

/// A header of 8 bytes, which is the key.
pub fn layout() -> Layout {
    Layout::new(8, "0:u64be".parse().unwrap()).unwrap()
}

pub fn joined(builder: frames::ReceiverBuilder, path: Path) -> frames::Receiver {
    let mut receiver = builder.build().unwrap();
    receiver.join(Filter::udp(path.endpoint())).unwrap();
    receiver
}

#[track_caller]
pub fn assert_fails(result: rawlane::Result<impl Debug>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{error:?}"
    );
}

pub fn take_frames(receiver: &mut frames::Receiver) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
        frames.extend(batch.iter().map(|frame| frame.bytes().to_vec()));
    }
    frames
}

/// The key and the lane of each datagram that is waiting.
pub fn take_keys(receiver: &mut datagrams::Receiver) -> Vec<(u64, Lane)> {
    let mut keys = Vec::new();
    while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
        let key = |payload: &[u8]| u64::from_be_bytes(*payload.first_chunk().unwrap());
        keys.extend(batch.iter().map(|one| (key(one.payload()), batch.lane())));
    }
    keys
}

/// Takes the packets that are waiting, and the blocks that they complete.
pub fn take_blocks(receiver: &mut Receiver, mut each: impl FnMut(Block)) {
    while let Some(block) = receiver.recv_timeout(Duration::ZERO).unwrap() {
        each(block);
    }
}

pub fn finish(receiver: &mut Receiver, mut each: impl FnMut(Block)) {
    receiver.stop();
    wait_until("the stream ends", || {
        if let Some(block) = receiver.recv_timeout(HANG).unwrap() {
            each(block);
        }
        receiver.is_finished()
    });
}
