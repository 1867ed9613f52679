//! Packets that reach this host and never the stream's queue, or never another program's socket.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::overlap::CutOffWatch;
use crate::backend::verbs::card::Card;
use crate::endpoint::Endpoint;
use crate::host::port_counters::{DISCARDS, OVERSIZE, PortCounters};
use crate::host::{FragmentCounter, Interface, LocalSenderWatch};

/// Reading the port's counters takes a dozen firmware commands, under a lock of the whole network stack.
const PORT_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Seen {
    fragmented: u64,
    has_local_sender: bool,
    has_cut_off_socket: bool,
    oversize: u64,
    discards: u64,
    port_read_at: Instant,
}

pub(super) struct Missed {
    fragments: Option<FragmentCounter>,
    local_sender: Option<LocalSenderWatch>,
    cut_off: CutOffWatch,
    port: Option<PortCounters>,
    seen: Mutex<Seen>,
}

impl Missed {
    pub(super) fn new(endpoints: &[Endpoint], card: &Card) -> Self {
        let interface = &card.interface;
        let (groups, unicast): (Vec<Endpoint>, Vec<_>) =
            (endpoints.iter()).partition(|udp| udp.address().ip().is_multicast());
        Self {
            fragments: FragmentCounter::new(endpoints, interface),
            local_sender: LocalSenderWatch::new(&unicast, interface),
            cut_off: CutOffWatch::new(card, groups),
            port: PortCounters::new(interface.port_name()),
            seen: Mutex::new(Seen {
                fragmented: 0,
                has_local_sender: false,
                has_cut_off_socket: false,
                oversize: 0,
                discards: 0,
                port_read_at: Instant::now(),
            }),
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks again, which may wait for the firmware. The port is asked only now and then, unless this
    /// is the last look.
    pub(super) fn look(&self, is_last: bool) {
        let is_port_due = is_last || self.seen().port_read_at.elapsed() >= PORT_PERIOD;
        let port = self.port.as_ref().filter(|_| is_port_due);
        let port = port.and_then(PortCounters::read);
        let fragmented = self.fragments.as_ref().map_or(0, FragmentCounter::count);
        let is_local = (self.local_sender.as_ref()).is_some_and(LocalSenderWatch::has_seen_any);
        let is_cut_off = self.cut_off.sees_any();
        // Two threads may look at once, so nothing may go back.
        let mut seen = self.seen();
        seen.fragmented = seen.fragmented.max(fragmented);
        seen.has_local_sender |= is_local;
        seen.has_cut_off_socket |= is_cut_off;
        if let Some([oversize, discards]) = port {
            seen.oversize = seen.oversize.max(oversize);
            seen.discards = seen.discards.max(discards);
            seen.port_read_at = Instant::now();
        }
    }

    /// How many of the stream's datagrams had come as fragments at the last look.
    pub(super) fn fragmented(&self) -> u64 {
        self.seen().fragmented
    }

    /// As of the last look.
    pub(super) fn warnings(&self, interface: &Interface) -> Vec<String> {
        let Seen {
            fragmented,
            has_local_sender,
            has_cut_off_socket,
            oversize,
            discards,
            ..
        } = *self.seen();
        let (name, port, mtu) = (&interface.name, interface.port_name(), interface.mtu);
        let mut warnings = Vec::new();
        if fragmented > 0 {
            warnings.push(format!(
                "datagrams come as IP fragments, which the card does not reassemble, so they are \
                 lost; raise the MTU of the sender, of the path and of {name}, send smaller \
                 packets, or use --backend socket ({fragmented} so far)"
            ));
        }
        if has_local_sender {
            warnings.push(
                "datagrams come from a socket on this host, and what the host sends to its own \
                 address never reaches the card, so they are lost; use --backend socket, or send \
                 to a multicast group"
                    .into(),
            );
        }
        if has_cut_off_socket {
            warnings.push(
                "a socket on this host has opened this group's port since the card began to take \
                 its packets, and gets none of those; start that program before every receiver \
                 on the card, or use --backend socket"
                    .into(),
            );
        }
        if oversize > 0 {
            warnings.push(format!(
                "{port} drops frames that exceed its MTU of {mtu}, and counts them in {OVERSIZE}; \
                 if they are this stream's, raise it with `sudo ip link set {port} mtu SIZE`, or \
                 send smaller packets ({oversize} so far)"
            ));
        }
        if discards > 0 {
            warnings.push(format!(
                "{port} drops frames because the card's own buffer is full, and counts them in \
                 {DISCARDS}; the card or its slot is not keeping up, and `rawlane doctor {port}` \
                 checks the slot ({discards} so far)"
            ));
        }
        warnings
    }
}
