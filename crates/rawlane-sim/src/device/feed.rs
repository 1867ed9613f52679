//! The frames that come to one receive queue: its inbox, and the faults of the wire behind that.

use super::Port;
use crate::wire::{Address, Impairer, Inbox, Label, Wire};

pub struct Feed {
    /// Present while the queue has a flow.
    inbox: Option<Inbox>,
    has_had_flow: bool,
    impairer: Option<Impairer>,
    /// Frames that are later on the wire than this wait for other queues, and whether one does.
    horizon: Option<u64>,
    is_held: bool,
}

impl Feed {
    pub fn new(port: &Port) -> Self {
        Self {
            inbox: None,
            has_had_flow: false,
            impairer: Impairer::new(&port.wire.config, port.next_stream()),
            horizon: None,
            is_held: false,
        }
    }

    pub fn address(&self) -> Option<Address> {
        Some(self.inbox.as_ref()?.address)
    }

    /// The place on the wire of the oldest frame in the inbox.
    pub fn order(&mut self, wire: &Wire) -> Option<u64> {
        self.inbox.as_mut()?.order(wire)
    }

    pub fn set_horizon(&mut self, horizon: Option<u64>) {
        (self.horizon, self.is_held) = (horizon, false);
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn has_had_flow(&self) -> bool {
        self.has_had_flow
    }

    /// Fails if the wire has no inbox left.
    pub fn open(&mut self, wire: &Wire) -> Option<Address> {
        self.inbox = self.inbox.take().or_else(|| wire.claim_inbox());
        self.has_had_flow |= self.inbox.is_some();
        self.address()
    }

    pub fn close(&mut self, wire: &Wire) {
        if let Some(inbox) = self.inbox.take() {
            wire.release_inbox(inbox);
        }
        self.hurry();
        while self.impairer.as_mut().and_then(Impairer::pop).is_some() {}
    }

    /// Lets reordered frames arrive, though nothing has passed them yet.
    pub fn hurry(&mut self) {
        self.impairer.iter_mut().for_each(Impairer::release_all);
    }

    /// The length of the next frame. `queue` is for the trace.
    pub fn peek(&mut self, port: &mut Port, queue: u32) -> Option<usize> {
        self.is_held = (self.horizon).is_some_and(|last| self.order(&port.wire) > Some(last));
        let inbox = self.inbox.as_mut().filter(|_| !self.is_held)?;
        let Some(impairer) = &mut self.impairer else {
            return inbox.peek(&port.wire);
        };
        // A wire that loses everything must not keep the device here.
        for _ in 0..1 << 12 {
            if impairer.peek().is_some() {
                break;
            }
            let Some(label) = inbox.pop(&port.wire, &mut port.frame) else {
                impairer.release_if_silent();
                break;
            };
            if let Some(fault) = impairer.offer(&port.wire, &port.frame, label) {
                let len = port.frame.len();
                port.log.trace(format_args!(
                    "a frame of {len} bytes for queue {queue:#x}: fault: {fault:?}"
                ));
            }
        }
        impairer.peek()
    }

    /// Moves the frame that `peek` saw into the port's buffer.
    pub fn pop(&mut self, port: &mut Port) -> Option<Label> {
        let Some(impairer) = &mut self.impairer else {
            return self.inbox.as_mut()?.pop(&port.wire, &mut port.frame);
        };
        let label;
        (port.frame, label) = impairer.pop()?;
        Some(label)
    }
}
