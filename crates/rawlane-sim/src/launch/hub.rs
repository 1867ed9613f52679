//! Carries frames between the wire and the two stations' kernels, one thread for each direction.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::error::{Doing, Error};
use super::network::Network;
use super::sysfs;
use super::tap::Tap;
use crate::brake::{self, Brake};
use crate::config::MTU;
use crate::fault::PortFault;
use crate::packet::{self, Headers};
use crate::wire::{Impairer, Inbox, Label, Origin, Route, Switch, Wire, to_hub};

pub const BACKLOG_LEN: usize = 256 << 20;
/// Senders are held back while the backlog is longer than this, and moving.
const BRAKE_ABOVE: usize = 16 << 20;
/// How often the dead are looked for, and the kernel's drop counters read.
const TICK: Duration = Duration::from_millis(10);
const WAIT_FOR_ROOM: Duration = Duration::from_micros(50);
/// Long enough for the kernel to hand over its last block, however coarse its timer.
const LAST_BLOCK: Duration = Duration::from_millis(25);
/// How long a flap keeps the link down, before the time that bringing it up takes.
const FLAP: Duration = Duration::from_millis(25);

pub struct Hub {
    pub wire: Arc<Wire>,
    pub brake: Brake,
    pub network: Network,
    /// Before the host and before the peer.
    pub impairers: [Option<Mutex<Impairer>>; 2],
    pub tap: Option<Tap>,
    pub stopping: AtomicBool,
}

impl Hub {
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wire.wake_self();
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    fn follow_mtu(&self) {
        if let Some(mtu) = self.network.host.mtu() {
            self.wire.set_mtu(mtu);
        }
    }

    /// Does what a frame's [`to_hub`] bits ask.
    fn serve(&self, frame: &[u8], work: u32) -> Result<(), Error> {
        if let Some(tap) = self.tap.as_ref().filter(|_| work & to_hub::TAP != 0) {
            tap.record(frame)?;
        }
        for (station, bit) in [to_hub::HOST, to_hub::PEER].into_iter().enumerate() {
            if work & bit == 0 {
                continue;
            }
            // The kernels' own talk is spared: a lost ARP reply would stall a sender for a second.
            if self.impairers[station].is_some()
                && Headers::parse(frame).ip.is_some_and(|ip| ip.has_ports)
            {
                self.impair(station, |impairer| {
                    _ = impairer.offer(&self.wire, frame, Label::default())
                });
            } else {
                self.deliver(station, frame);
            }
        }
        Ok(())
    }

    /// Acts on the faults before a station, and delivers what they let through.
    fn impair(&self, station: usize, action: impl FnOnce(&mut Impairer)) {
        if let Some(impairer) = &self.impairers[station] {
            let mut impairer = impairer.lock().unwrap_or_else(PoisonError::into_inner);
            action(&mut impairer);
            while let Some((frame, _)) = impairer.pop() {
                self.deliver(station, &frame);
            }
        }
    }

    fn deliver(&self, station: usize, frame: &[u8]) {
        let Network { socket, host, peer } = &self.network;
        // It fails if the command has taken the interface down or lowered its MTU, and then the
        // frame is lost as it would be on a cable.
        let _ = socket.send([host, peer][station].hub_port, frame);
    }

    /// Takes what verbs programs send to the stations, until it is stopped and has taken it all.
    pub fn run_downlink(&self, mut inbox: Inbox) -> Result<(), Error> {
        let mut frame = Vec::new();
        loop {
            let is_last_round = self.is_stopping();
            while let Some(label) = inbox.pop(&self.wire, &mut frame) {
                self.serve(&frame, label.tag)?;
            }
            for station in 0..self.impairers.len() {
                self.impair(station, Impairer::release_if_silent);
            }
            self.tap.as_ref().map_or(Ok(()), Tap::flush)?;
            if is_last_round {
                return Ok(());
            }
            let has_work = || self.is_stopping() || self.wire.has_mail(&[inbox.address]);
            self.wire.sleep(10 * TICK, has_work);
        }
    }

    /// Puts what the stations send on the wire, until it is stopped.
    pub fn run_uplink(&self) -> Result<(), Error> {
        let mut uplink = Uplink {
            hub: self,
            switch: Switch::new(Arc::clone(&self.wire)),
            route: Route::default(),
            next_block: 0,
            filled: VecDeque::new(),
            frames: VecDeque::new(),
            backlog_len: 0,
            station_drops: [0; 2],
        };
        let (mut last_tick, mut last_move) = (Instant::now(), Instant::now());
        let mut flap_began = None;
        while !self.is_stopping() {
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.wire.reap();
                self.follow_mtu();
                uplink.count_drops()?;
            }
            if let Some(fault) = self.wire.requested_fault() {
                // A flap leaves a link alone that is down for good.
                let flaps = fault == PortFault::LinkFlap
                    && (self.wire.link_is_up() || flap_began.is_some());
                uplink.carry_out(fault)?;
                flap_began = flaps.then(Instant::now);
                self.wire.finish_request();
            }
            if flap_began.take_if(|began| began.elapsed() > FLAP).is_some() {
                uplink.carry_out(PortFault::LinkUp)?;
            }
            let progress = uplink.advance()?;
            let is_moving = last_move.elapsed() < brake::PATIENCE;
            self.brake
                .set(is_moving && uplink.backlog_len > BRAKE_ABOVE);
            match progress {
                Progress::Moved => last_move = Instant::now(),
                Progress::Blocked => thread::sleep(WAIT_FOR_ROOM),
                Progress::Idle => {
                    self.network.socket.wait(TICK);
                    // The rules of a process that has just died must not steal what comes next.
                    self.wire.reap();
                }
            }
        }
        if self.tap.is_some() {
            thread::sleep(LAST_BLOCK);
            self.wire.reap();
            while uplink.advance()? == Progress::Moved {}
        }
        uplink.count_drops()
    }
}

/// Whether this is an MLDv2 report (RFC 3810) of nothing but solicited-node groups. A kernel sends
/// those by itself for each address, and they would turn up at random in every test.
fn is_chatter(frame: &[u8]) -> bool {
    const HOP_BY_HOP: u8 = 0;
    /// A hop-by-hop header with the router alert, and the ICMPv6 type.
    const REPORT: [u8; 9] = [58, 0, 5, 2, 0, 0, 1, 0, 143];
    const FIRST_RECORD: usize = 16;
    /// Without sources: four bytes, and the group.
    const RECORD_LEN: usize = 20;
    const SOLICITED_NODE: [u8; 13] = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff];

    let ip = Headers::parse(frame)
        .ip
        .filter(|ip| ip.v6 && ip.protocol == HOP_BY_HOP);
    let report = ip.and_then(|ip| frame.get(ip.header.end..ip.end));
    let records = report
        .filter(|report| report.starts_with(&REPORT))
        .and_then(|report| report.get(FIRST_RECORD..));
    records.is_some_and(|records| {
        (records.as_chunks::<RECORD_LEN>().0.iter())
            .all(|record| record[4..].starts_with(&SOLICITED_NODE))
    })
}

#[derive(PartialEq)]
enum Progress {
    Moved,
    Blocked,
    Idle,
}

/// The backlog of kernel senders is `frames`, and after them the ring's filled blocks.
struct Uplink<'a> {
    hub: &'a Hub,
    switch: Switch,
    /// Where the first of `frames` has yet to go, once it is on its way.
    route: Route,
    next_block: usize,
    /// The lengths of the filled blocks from `next_block` on.
    filled: VecDeque<usize>,
    frames: VecDeque<(Origin<'static>, Vec<u8>)>,
    backlog_len: usize,
    /// What the host and the peer had dropped when they were last asked.
    station_drops: [u64; 2],
}

impl Uplink<'_> {
    fn advance(&mut self) -> Result<Progress, Error> {
        let socket = &self.hub.network.socket;
        while self.filled.len() < socket.blocks()
            && let Some(len) = socket.filled(self.next_block + self.filled.len())
        {
            self.filled.push_back(len);
            self.backlog_len += len;
        }
        if self.hub.wire.config.lossless {
            if self.backlog_len > BACKLOG_LEN {
                return Err(Error::BacklogOverflow);
            }
            // A slow sender's blocks are nearly empty, so the ring alone would hold too little.
            // Emptying it is slower than a sender, who must not fill the rest meanwhile.
            if self.filled.len() > socket.blocks() / 4 {
                self.hub.brake.set(true);
            }
            while self.filled.len() > socket.blocks() / 8 {
                self.unpack_block();
            }
        }
        if self.frames.is_empty() && !self.unpack_block() {
            return Ok(Progress::Idle);
        }
        let progress = self.forward();
        self.switch.flush();
        progress
    }

    fn unpack_block(&mut self) -> bool {
        let Some(len) = self.filled.pop_front() else {
            return false;
        };
        self.backlog_len -= len;
        self.hub.follow_mtu();
        let Network { socket, host, peer } = &self.hub.network;
        socket.take(self.next_block, |port, frame| {
            let origin = match port {
                _ if packet::exceeds_mtu(&frame, MTU) || is_chatter(&frame) => return,
                _ if port == host.hub_port => Origin::Host,
                _ if port == peer.hub_port => Origin::Peer,
                _ => return,
            };
            self.backlog_len += frame.len();
            self.frames.push_back((origin, frame));
        });
        self.next_block += 1;
        true
    }

    fn forward(&mut self) -> Result<Progress, Error> {
        const BATCH: usize = 64;
        for sent in 0..BATCH {
            let Some((origin, frame)) = self.frames.front() else {
                break;
            };
            if self.route.is_done() {
                let work = self.switch.steer(frame, *origin, &mut self.route);
                self.hub.serve(frame, work)?;
            }
            if !self.switch.forward(frame, &mut self.route) {
                return Ok(if sent == 0 {
                    Progress::Blocked
                } else {
                    Progress::Moved
                });
            }
            self.backlog_len -= frame.len();
            self.frames.pop_front();
        }
        Ok(Progress::Moved)
    }

    fn carry_out(&mut self, fault: PortFault) -> Result<(), Error> {
        const ACTION: &str = "change the card's files in /sys/class";
        let Hub { wire, network, .. } = self.hub;
        let is_up = fault == PortFault::LinkUp;
        if wire.is_removed() || fault != PortFault::Remove && is_up == wire.link_is_up() {
            return Ok(());
        }
        // What was sent before the fault meets the port as it was.
        thread::sleep(LAST_BLOCK);
        let start = Instant::now();
        while self.advance()? == Progress::Moved && start.elapsed() < LAST_BLOCK * 10 {}
        self.count_drops()?;
        // It fails if the command has deleted its interface, which then has no carrier anyway.
        let _ = network.host.set_carrier(is_up);
        match fault {
            PortFault::Remove => sysfs::remove_card().doing(ACTION)?,
            _ => sysfs::describe_link(is_up).doing(ACTION)?,
        }
        if is_up {
            self.count_drops()?;
        }
        wire.publish(fault);
        Ok(())
    }

    fn count_drops(&mut self) -> Result<(), Error> {
        const ACTION: &str = "read the kernel's drop counters";
        let Network { socket, host, peer } = &self.hub.network;
        let totals = [host.dropped().doing(ACTION)?, peer.dropped().doing(ACTION)?];
        let before = std::mem::replace(&mut self.station_drops, totals);
        // Without a carrier, frames are meant to vanish.
        let in_stations = match self.hub.wire.carries_frames() {
            true => totals[0].saturating_sub(before[0]) + totals[1].saturating_sub(before[1]),
            false => 0,
        };
        let drops = in_stations + socket.take_drops().doing(ACTION)?;
        match (drops, self.hub.wire.config.lossless) {
            (0, _) => {}
            (_, false) => self.hub.wire.count_drops(drops),
            (_, true) if in_stations > 0 => return Err(Error::KernelDrops(in_stations)),
            (_, true) => return Err(Error::BacklogOverflow),
        }
        Ok(())
    }
}
