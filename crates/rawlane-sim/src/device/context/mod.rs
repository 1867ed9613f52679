//! One open of the device, and the life of the objects that are made in it.

mod counters;
mod devx;
mod flows;
mod qps;
mod wqs;

use std::collections::BTreeMap;
use std::mem::take;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::channel::Channel;
use super::clock::ClockPage;
use super::cq::{self, Cq, CqRequest, Moderation};
use super::cqe::Identity;
use super::events::{Event, Reporter};
use super::feed::Feed;
use super::keys::{Key, Memory, Region, Rights, Target};
use super::memlock::Charge;
use super::qp::Qp;
use super::receive::ReceiveQueue;
use super::uar::Uar;
use super::wq::Wq;
use super::{DmaBuf, MAX_CQES, Pinned, Port};
use crate::sys::{self, EBADF, EBUSY, EINVAL, ENOMEM, Errno};
use counters::Counters;
pub use counters::Counting;
use flows::InstalledFlow;

const RECORD_LEN: u64 = 8;

/// Objects are filed under their numbers, which also serve as handles.
pub struct Context {
    pub(super) id: u32,
    pub uar: Uar,
    pub clock: ClockPage,
    pub has_devx: bool,
    /// The keys that DevX made, by their handles.
    devx_keys: BTreeMap<u32, u32>,
    /// Its transport domains and TISes, which no queue here uses.
    devx_transports: Vec<u32>,
    async_events: Option<Arc<Channel>>,
    channels: Vec<Arc<Channel>>,
    pds: Vec<u32>,
    cqs: BTreeMap<u32, Cq>,
    qps: BTreeMap<u32, Qp>,
    wqs: BTreeMap<u32, Wq>,
    /// Indirection tables, each a list of WQs.
    tables: BTreeMap<u32, Vec<u32>>,
    flows: BTreeMap<u32, InstalledFlow>,
    counters: BTreeMap<u32, Counters>,
    /// Doorbell records share pages, and the kernel charges each page once.
    record_pages: BTreeMap<u64, Weak<Charge>>,
}

impl Context {
    pub(super) fn new(id: u32) -> Result<Self, Errno> {
        Ok(Self {
            id,
            uar: Uar::new()?,
            clock: ClockPage::new()?,
            has_devx: false,
            devx_keys: BTreeMap::new(),
            devx_transports: Vec::new(),
            async_events: None,
            channels: Vec::new(),
            pds: Vec::new(),
            cqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            wqs: BTreeMap::new(),
            tables: BTreeMap::new(),
            flows: BTreeMap::new(),
            counters: BTreeMap::new(),
            record_pages: BTreeMap::new(),
        })
    }

    /// Destroys every object. Whoever waits on a completion channel finds it closed.
    pub(super) fn clear(&mut self, port: &mut Port) {
        for flow in take(&mut self.flows).values() {
            port.wire.remove_rule(flow.slot);
        }
        let of_qps = take(&mut self.qps).into_values().flat_map(|qp| qp.receive);
        for mut queue in of_qps.chain(take(&mut self.wqs).into_values().map(|wq| wq.queue)) {
            queue.feed.close(&port.wire);
        }
        port.keys.remove_all_in(&take(&mut self.pds));
        self.cqs.clear();
        self.channels.clear();
    }

    pub(super) fn announce(&self, event: Event, element: u64) {
        if let Some(channel) = &self.async_events {
            event.post(channel, element);
        }
    }

    fn reporter(&self, user_handle: u64) -> Result<Reporter, Errno> {
        let channel = self.async_events.clone().ok_or(EINVAL)?;
        Ok(Reporter::new(channel, user_handle))
    }

    pub(super) fn kill_cqs(&mut self) {
        self.cqs.values_mut().for_each(Cq::kill);
        self.stop_queues_of_dead_cqs();
    }

    fn stop_queues_of_dead_cqs(&mut self) {
        for (&number, _) in self.cqs.iter().filter(|(_, cq)| cq.is_dead()) {
            let users = self.qps.values_mut().filter(|qp| qp.completes_on(number));
            users.for_each(Qp::lose_cq);
            let users = self.wqs.values_mut().filter(|wq| wq.request.cq == number);
            users.for_each(Wq::lose_cq);
        }
    }

    /// For a queue that leaves RESET. libmlx5 has purged its CQ by now, unless the program took that over.
    fn note_old_completions(&self, port: &Port, owner: &str, queue: Identity, cq: u32) -> bool {
        let oldest = self
            .cqs
            .get(&cq)
            .filter(|cq| !cq.is_dead())
            .and_then(|cq| cq.oldest_of(queue.user_index));
        if let Some(index) = oldest.filter(|_| !port.wire.config.only_cqe_version_0) {
            port.log.note(format_args!(
                "{owner} {:#x}: CQE {index} of CQ {cq:#x} is from before the reset, \
                 which purges no CQ (it stays there)",
                queue.number
            ));
        }
        oldest.is_some()
    }

    pub(super) fn hears_itself(&self) -> bool {
        let mut asked = self.qps.values().map(|qp| qp.request.loopback);
        asked.any(|loopback| loopback.unicast || loopback.multicast)
    }

    pub(super) fn receive_queues(&self) -> impl Iterator<Item = &ReceiveQueue> {
        (self.qps.values().flat_map(|qp| &qp.receive)).chain(self.wqs.values().map(|wq| &wq.queue))
    }

    fn feeds(&mut self) -> impl Iterator<Item = &mut Feed> {
        let of_qps = self.qps.values_mut().flat_map(|qp| &mut qp.receive);
        (of_qps.chain(self.wqs.values_mut().map(|wq| &mut wq.queue))).map(|queue| &mut queue.feed)
    }

    /// The place on the wire of the oldest frame that waits for any of its queues.
    fn oldest_frame(&mut self, port: &Port) -> Option<u64> {
        self.feeds().filter_map(|feed| feed.order(&port.wire)).min()
    }

    /// Delivers the frames that are on their way, as far as there are buffers.
    fn catch_up(&mut self, port: &mut Port) {
        let now = port.wire.next_order();
        while self.oldest_frame(port).is_some_and(|oldest| oldest < now)
            && self.step(port, Instant::now())
        {}
    }

    /// Does a batch of each queue's work. Returns whether there was any.
    pub(super) fn step(&mut self, port: &mut Port, now: Instant) -> bool {
        self.clock.refresh(now);
        self.notice_shared_doorbells();
        let horizon = (self.oldest_frame(port)).map(|oldest| oldest + super::MOST_OVERTAKEN);
        self.feeds().for_each(|feed| feed.set_horizon(horizon));
        let mut worked = false;
        for qp in self.qps.values_mut() {
            if let (Some(queue), Some(cq)) = (&mut qp.send, self.cqs.get_mut(&qp.request.send_cq)) {
                queue.notice_doorbell(&self.uar, now);
                worked |= queue.run(port, cq);
            }
            if let (Some(queue), Some(cq)) =
                (&mut qp.receive, self.cqs.get_mut(&qp.request.receive_cq))
            {
                worked |= queue.run(port, cq);
                if !qp.request.is_rc {
                    queue.watch_for_silence(now);
                }
            }
        }
        for wq in self.wqs.values_mut() {
            wq.queue.watch_for_early_posts();
            if let Some(cq) = self.cqs.get_mut(&wq.request.cq) {
                worked |= wq.queue.run(port, cq);
            }
            wq.queue.watch_for_silence(now);
        }
        for cq in self.cqs.values_mut() {
            worked |= cq.end_step();
        }
        self.stop_queues_of_dead_cqs();
        let doorbell = self.uar.take_arm();
        if let Some(number) = doorbell.map(cq::number_in)
            && !self.cqs.contains_key(&number)
        {
            let rule = "names no CQ of this context (ignored)";
            port.log
                .say(format_args!("CQ {number:#x}: the arming doorbell {rule}"));
        }
        self.notice_arms(doorbell, now);
        worked
    }

    fn notice_arms(&mut self, doorbell: Option<[u8; 8]>, now: Instant) {
        let doorbell = doorbell.filter(|&bytes| self.cqs.contains_key(&cq::number_in(bytes)));
        for cq in self.cqs.values_mut() {
            cq.notice_arm(doorbell, now);
            cq.notify(now);
        }
    }

    pub fn create_async_channel(&mut self) -> Result<RawFd, Errno> {
        if self.async_events.is_some() {
            return Err(EINVAL);
        }
        Ok(self.async_events.insert(Arc::new(Channel::new()?)).fd)
    }

    pub fn create_channel(&mut self) -> Result<RawFd, Errno> {
        // No command destroys a channel: the program just closes it.
        self.channels.retain(|channel| channel.is(channel.fd));
        let channel = Channel::new()?;
        let fd = channel.fd;
        self.channels.push(Arc::new(channel));
        Ok(fd)
    }

    pub fn alloc_pd(&mut self, port: &Port) -> u32 {
        let pd = port.wire.unique_number();
        self.pds.push(pd);
        pd
    }

    pub fn dealloc_pd(&mut self, port: &Port, pd: u32) -> Result<(), Errno> {
        let at = self.pds.iter().position(|&p| p == pd).ok_or(EINVAL)?;
        if port.keys.any_in(pd)
            || self.qps.values().any(|qp| qp.request.pd == pd)
            || self.wqs.values().any(|wq| wq.request.pd == pd)
        {
            let rule = "freed while a key, QP or WQ is in it (EBUSY)";
            return port.log.refuse(EBUSY, format_args!("PD {pd:#x}: {rule}"));
        }
        self.pds.swap_remove(at);
        Ok(())
    }

    /// Returns the key.
    pub fn register(
        &mut self,
        port: &mut Port,
        pd: u32,
        (address, len): (u64, u64),
        iova: u64,
        rights: Rights,
    ) -> Result<u32, Errno> {
        if len == 0 {
            return Err(EINVAL);
        }
        let memory = Memory::Pinned {
            _charge: port.lock("a region", address, len)?,
            window: (port.dma).pin(address, len, rights.0 & Rights::LOCAL_WRITE != 0)?,
        };
        self.add_region(
            port,
            pd,
            Region {
                iova,
                rights,
                memory,
            },
        )
    }

    /// Likewise. It counts against no limit of locked memory.
    pub fn register_dmabuf(
        &mut self,
        port: &mut Port,
        pd: u32,
        part: DmaBuf,
        iova: u64,
        rights: Rights,
    ) -> Result<u32, Errno> {
        let memory = Memory::DmaBuf(part);
        self.add_region(
            port,
            pd,
            Region {
                iova,
                rights,
                memory,
            },
        )
    }

    fn add_region(&mut self, port: &mut Port, pd: u32, region: Region) -> Result<u32, Errno> {
        if !self.pds.contains(&pd) || !region.rights.are_consistent() {
            return Err(EINVAL);
        }
        port.keys
            .insert(pd, None, Target::Region(region))
            .ok_or(ENOMEM)
    }

    pub fn deregister(&mut self, port: &mut Port, key: u32) -> Result<(), Errno> {
        let is_ours =
            |found: &Key| self.pds.contains(&found.pd) && matches!(found.target, Target::Region(_));
        port.keys.remove(key, is_ours).then_some(()).ok_or(EINVAL)
    }

    fn pin(&mut self, port: &Port, ring: u64, len: u64, record: u64) -> Result<Pinned, Errno> {
        if !record.is_multiple_of(RECORD_LEN) {
            return Err(EINVAL);
        }
        let ring_charge = port.lock("a ring", ring, len)?;
        let page = record / sys::page_size() as u64;
        let record_charge = match self.record_pages.get(&page).and_then(Weak::upgrade) {
            Some(charge) => charge,
            None => Arc::new(port.lock("a doorbell record", record, RECORD_LEN)?),
        };
        self.record_pages
            .insert(page, Arc::downgrade(&record_charge));
        Ok(Pinned {
            ring: port.dma.pin(ring, len, true)?,
            record: port.dma.pin(record, RECORD_LEN, true)?,
            _charges: (ring_charge, record_charge),
        })
    }

    pub fn create_cq(&mut self, port: &Port, request: &CqRequest) -> Result<u32, Errno> {
        let CqRequest {
            entries, entry_len, ..
        } = *request;
        if !entries.is_power_of_two() || entries > MAX_CQES || ![64, 128].contains(&entry_len) {
            return Err(EINVAL);
        }
        let find = |fd| {
            self.channels
                .iter()
                .find(|c| c.is(fd))
                .cloned()
                .ok_or(EBADF)
        };
        let channel = request.channel.map(find).transpose()?;
        let async_events = self.reporter(request.user_handle)?;
        let len = u64::from(entries) * u64::from(entry_len);
        let memory = self.pin(port, request.ring, len, request.record)?;
        let number = port.wire.unique_number();
        let cq = Cq::new(number, request, memory, channel, async_events, port);
        self.cqs.insert(number, cq);
        Ok(number)
    }

    pub fn moderate_cq(&mut self, number: u32, moderation: Moderation) -> Result<(), Errno> {
        self.cqs.get_mut(&number).ok_or(EINVAL)?.moderation = moderation;
        Ok(())
    }

    /// Returns how many completion and async events the program has read.
    pub fn destroy_cq(&mut self, port: &Port, number: u32) -> Result<[u32; 2], Errno> {
        let uses = |qp: &Qp| [qp.request.send_cq, qp.request.receive_cq].contains(&number);
        if self.qps.values().any(uses) || self.wqs.values().any(|wq| wq.request.cq == number) {
            let rule = "destroyed while a WQ or a QP uses it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("CQ {number:#x}: {rule}"));
        }
        // A doorbell for this CQ must not outlive it.
        self.notice_arms(self.uar.take_arm(), Instant::now());
        Ok(self.cqs.remove(&number).ok_or(EINVAL)?.destroy())
    }
}
