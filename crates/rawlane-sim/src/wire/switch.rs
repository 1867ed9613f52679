//! Decides who gets a frame, and carries it there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::groups::Groups;
use super::inbox::Push;
use super::rule::{Flow, Rule, key_of};
use super::{Address, Label, Wire};
use crate::config::{HOST_MAC, PEER_MAC};
use crate::packet::is_multicast;
use crate::sys;

/// A device thread that is merely slow must not cause drops that a card would not have, so senders
/// wait for it. One that takes nothing for this long belongs to a stopped process.
const PATIENCE: Duration = Duration::from_secs(1);

const NO_LOOPBACK: &str = "a frame from a socket on sim0 matches a flow, but a port's loopback is off \
    until a second context is open; send it with `rawlane sim --peer`, or give --loopback (not received)";

/// Bits of the label on frames for the launcher.
pub mod to_hub {
    pub const HOST: u32 = 1;
    pub const PEER: u32 = 2;
    pub const TAP: u32 = 4;
}

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Context(u32),
    /// The kernel's stack on `sim0`.
    Host,
    /// The second station.
    Peer,
    /// A frame that only these contexts see.
    Injected(&'a [u32]),
}

/// The inboxes that a frame has yet to reach, each with its label.
#[derive(Default)]
pub struct Route(Vec<(Address, Label)>);

impl Route {
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub fn abandon(&mut self) -> usize {
        self.0.drain(..).count()
    }
}

struct Stall {
    inbox: Address,
    head: u64,
    since: Instant,
}

/// One sender's view of the wire.
pub struct Switch {
    wire: Arc<Wire>,
    rules: Vec<Rule>,
    generation: u64,
    groups: Groups,
    has_explained_loopback: bool,
    stalls: Vec<Stall>,
    to_wake: Vec<u32>,
    drops: u64,
}

impl Switch {
    pub fn new(wire: Arc<Wire>) -> Self {
        Self {
            wire,
            rules: Vec::new(),
            generation: 0,
            groups: Groups::default(),
            has_explained_loopback: false,
            stalls: Vec::new(),
            to_wake: Vec::new(),
            drops: 0,
        }
    }

    /// Fills `route` with the queues that get the frame, and returns what the launcher has to do
    /// with it, as [`to_hub`] bits. A context's frame is routed to the launcher for that.
    pub fn steer(&mut self, frame: &[u8], origin: Origin, route: &mut Route) -> u32 {
        route.0.clear();
        if !self.wire.carries_frames() {
            return 0;
        }
        let has_raw_queues = self.wire.config.port.has_raw_queues();
        if !has_raw_queues && matches!(origin, Origin::Context(_)) {
            return 0;
        }
        let is_received = match origin {
            Origin::Context(_) | Origin::Host => self.wire.has_loopback(),
            Origin::Peer | Origin::Injected(_) => self.wire.admits(frame),
        };
        let trapped = has_raw_queues && self.apply_rules(frame, origin, is_received, route);
        let reaches = |mac: &[u8]| is_multicast(frame) || frame.starts_with(mac);
        let mut work = 0;
        if is_received && !trapped && reaches(&HOST_MAC) && !matches!(origin, Origin::Host) {
            work |= to_hub::HOST;
        }
        if reaches(&PEER_MAC) && !matches!(origin, Origin::Peer) {
            work |= to_hub::PEER;
        }
        if self.wire.config.tap {
            work |= to_hub::TAP;
        }
        if work != 0 && matches!(origin, Origin::Context(_)) {
            route.0.push((
                Address::HUB,
                Label {
                    tag: work,
                    ..Label::default()
                },
            ));
        }
        work
    }

    /// Returns whether a rule keeps the frame from the kernel's stack. Only sniffers see one that
    /// the port sends and does not receive.
    fn apply_rules(
        &mut self,
        frame: &[u8],
        origin: Origin,
        is_received: bool,
        route: &mut Route,
    ) -> bool {
        let generation = self.wire.rule_generation();
        if generation != self.generation {
            self.generation = generation;
            self.rules = self.wire.rules();
        }
        let key = key_of(frame);
        let sees = |rule: &Rule| match origin {
            Origin::Injected(contexts) => contexts.contains(&rule.context),
            _ if rule.flow.level == Flow::SNIFFER => true,
            Origin::Context(sender) if sender == rule.context => match is_multicast(frame) {
                true => rule.loopback.multicast,
                false => rule.loopback.unicast,
            },
            _ => true,
        };
        let mut is_trapped = false;
        for table in self.rules.chunk_by(|a, b| a.flow.level == b.flow.level) {
            let level = table[0].flow.level;
            let is_skipped = match level {
                Flow::SNIFFER => {
                    !is_received && matches!(origin, Origin::Peer | Origin::Injected(_))
                }
                Flow::LEFTOVERS => is_trapped || !self.groups.is_left_over(frame),
                _ => is_trapped,
            };
            if is_skipped {
                continue;
            }
            let mut hits = table
                .iter()
                .filter(|rule| sees(rule) && rule.flow.pattern.matches(&key));
            let Some(first) = hits.next() else { continue };
            if !is_received && level != Flow::SNIFFER {
                if matches!(origin, Origin::Host)
                    && !std::mem::replace(&mut self.has_explained_loopback, true)
                {
                    sys::say_as(" note", NO_LOOPBACK);
                }
                continue;
            }
            // The kernel makes one rule for multicast of both kinds of default flow.
            let twins =
                hits.filter(|rule| level == Flow::LEFTOVERS || rule.flow.merges_with(&first.flow));
            let start = route.0.len();
            for rule in [first].into_iter().chain(twins) {
                let hop = rule.hop(frame);
                if route.0[start..].iter().all(|earlier| earlier.0 != hop.0) {
                    route.0.push(hop);
                }
                if let Some(slot) = rule.counted_in {
                    self.wire.count_in_rule(slot, frame.len());
                }
            }
            is_trapped |= first.flow.traps();
        }
        is_trapped
    }

    /// Copies the frame to each inbox on the route that has room. Returns whether none is left.
    pub fn forward(&mut self, frame: &[u8], route: &mut Route) -> bool {
        route.0.retain(|&(inbox, label)| {
            match self.wire.push(inbox, label, frame) {
                Push::Stored { owner } if !self.to_wake.contains(&owner) => {
                    self.to_wake.push(owner);
                }
                Push::Stored { .. } | Push::Closed => {}
                Push::Blocked { head } if self.has_given_up_on(inbox, head) => self.drops += 1,
                Push::Blocked { .. } => return true,
            }
            false
        });
        route.is_done()
    }

    fn has_given_up_on(&mut self, inbox: Address, head: u64) -> bool {
        if self.wire.config.lossless || inbox == Address::HUB {
            return false;
        }
        let unmoved = |stall: &&Stall| stall.inbox == inbox && stall.head == head;
        if let Some(stall) = self.stalls.iter().find(unmoved) {
            return stall.since.elapsed() > PATIENCE;
        }
        self.stalls.retain(|stall| stall.inbox.index != inbox.index);
        let since = Instant::now();
        self.stalls.push(Stall { inbox, head, since });
        false
    }

    /// Ends a batch: wakes those who got frames, and publishes drops.
    pub fn flush(&mut self) {
        for member in self.to_wake.drain(..) {
            self.wire.wake(member);
        }
        if self.drops > 0 {
            self.wire.count_drops(std::mem::take(&mut self.drops));
        }
    }
}
