//! The device, stepped by hand under a small driver that can be made to get anything wrong.
//!
//! Descriptors and completions are spelled out here in numbers, apart from the device's constants.

mod advice;
mod commands;
mod completions;
mod compression;
mod dmabuf;
mod luck;
mod multi_packet;
mod receiving;
mod sending;
mod steering;
mod striding;
mod umr;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;

use super::{Context, CqRequest, Device, MiniFormat, Port, QpRequest, QpState, Rights};
use crate::config::Config;
use crate::memory::{Window, leak_for_test};
use crate::packet::{be16, be32};
use crate::sys::Errno;
use crate::uverbs::fields::{Reader, Writer};
use crate::uverbs::{self, Call};
use crate::wire::Wire;

const WQES: u16 = 8;
const CQES: u32 = 16;
const DATA_LEN: usize = 1 << 16;
const USER_INDEX: u32 = 0x12_3456;
const GROUP_MAC: [u8; 6] = [1, 0, 0x5e, 1, 2, 3];
const GROUP: [u8; 4] = [239, 1, 2, 3];

// Completions' opcodes and syndromes.
const SENT: (u8, u8) = (0, 0);
const RECEIVED: (u8, u8) = (2, 0);
const SEND_ERROR: u8 = 13;
const RECEIVE_ERROR: u8 = 14;
const LENGTH: u8 = 1;
const OPERATION: u8 = 2;
const PROTECTION: u8 = 4;
const FLUSHED: u8 = 5;

/// One process with the device.
struct Rig {
    device: Device,
    lines: Receiver<String>,
    folder: Arc<tempfile::TempDir>,
    contexts: i32,
    /// For the CQs of the ends that are made from now on.
    compression: Option<MiniFormat>,
}

/// A context with one of everything.
struct End {
    fd: i32,
    pd: u32,
    qp: u32,
    cq: u32,
    key: u32,
    data_address: u64,
    data: &'static Window,
    /// The QP's record, and at 64 the CQ's.
    records: &'static Window,
    send_ring: &'static Window,
    receive_ring: &'static Window,
    cq_ring: &'static Window,
    cqe_len: usize,
    channel: std::fs::File,
    async_events: std::fs::File,
    sent: u16,
    posted: u16,
    polled: u32,
}

struct Completion([u8; 64]);

impl Completion {
    fn outcome(&self) -> (u8, u8) {
        // Only an error has a syndrome. The others have a timestamp there.
        let opcode = self.0[63] >> 4;
        (opcode, if opcode >= SEND_ERROR { self.0[55] } else { 0 })
    }

    fn wqe(&self) -> u16 {
        be16(&self.0, 60)
    }

    fn len(&self) -> usize {
        be32(&self.0, 44) as usize
    }
}

impl Rig {
    fn new() -> Self {
        Self::with(Config::default())
    }

    fn with(config: Config) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let wire = Wire::create(
            &folder.path().join("wire"),
            &folder.path().join("drops"),
            config,
        );
        let wire = wire.unwrap();
        // The launcher's, which nobody reads here. Closed, it holds up no sender.
        wire.release_inbox(wire.claim_inbox().unwrap());
        Self::on(wire, folder)
    }

    fn another_process(&self) -> Self {
        let path = self.folder.path();
        let wire = Wire::join(&path.join("wire"), &path.join("drops")).unwrap();
        Self::on(wire, Arc::clone(&self.folder))
    }

    fn on(wire: Wire, folder: Arc<tempfile::TempDir>) -> Self {
        let (capture, lines) = channel();
        let device = Device::new(Arc::new(wire), leak_for_test(1).2, Some(capture)).unwrap();
        Self {
            device,
            lines,
            folder,
            contexts: 0,
            compression: None,
        }
    }

    fn at(&mut self, end: &End) -> (&mut Context, &mut Port) {
        self.device.context(end.fd).unwrap()
    }

    /// An end whose QP is in RESET.
    fn try_end(&mut self, cqe_len: u32, edit: impl Fn(&mut QpRequest)) -> Result<End, Errno> {
        self.contexts += 1;
        let fd = self.contexts;
        self.device.open(fd)?;
        let (context, port) = self.device.context(fd)?;
        let async_events = crate::sys::duplicate(context.create_async_channel()?)?;
        let channel = context.create_channel()?;
        let pd = context.alloc_pd(port);
        let (data_address, data, _) = leak_for_test(DATA_LEN);
        let [records, send, receive, completions] = [4096; 4].map(leak_for_test);
        completions.1.write(0, &[0xf0; 4096]);
        let key = context.register(
            port,
            pd,
            (data_address, DATA_LEN as u64),
            data_address,
            Rights(1),
        )?;
        let request = CqRequest {
            user_handle: 0xc0ffee,
            entries: CQES,
            entry_len: cqe_len,
            ring: completions.0,
            record: records.0 + 64,
            channel: Some(channel),
            ignore_overrun: false,
            real_time: false,
            compression: self.compression,
        };
        let cq = context.create_cq(port, &request)?;
        let mut request = QpRequest {
            pd,
            send_cq: cq,
            receive_cq: cq,
            user_index: USER_INDEX,
            record: records.0,
            send_ring: send.0,
            send_blocks: WQES.into(),
            receive_ring: receive.0,
            receive_wqes: WQES.into(),
            receive_wqe_shift: 6,
            ..QpRequest::default()
        };
        edit(&mut request);
        Ok(End {
            qp: context.create_qp(port, request)?,
            channel: crate::sys::duplicate(channel)?,
            cqe_len: cqe_len as usize,
            records: records.1,
            send_ring: send.1,
            receive_ring: receive.1,
            cq_ring: completions.1,
            sent: 0,
            posted: 0,
            polled: 0,
            fd,
            pd,
            cq,
            key,
            data_address,
            data,
            async_events,
        })
    }

    fn modify(&mut self, end: &End, states: &[QpState]) -> Result<(), Errno> {
        let (context, port) = self.at(end);
        (states.iter()).try_for_each(|&state| context.modify_qp(port, end.qp, state))
    }

    fn start(&mut self, end: End) -> End {
        self.modify(&end, &[QpState::Init, QpState::Rtr, QpState::Rts])
            .unwrap();
        end
    }

    fn sender(&mut self) -> End {
        let end = self.try_end(64, |_| {}).unwrap();
        self.start(end)
    }

    /// An end with a flow that takes every frame.
    fn receiver(&mut self) -> End {
        let end = self.sender();
        self.flow(&end, 0, 0, &[]).unwrap();
        end
    }

    fn command(
        &mut self,
        end: &End,
        command: u32,
        core: &[u8],
        driver: &[u8],
    ) -> Result<Vec<u8>, Errno> {
        let mut call = Call {
            command,
            core: Reader(core),
            driver: Reader(driver),
            core_out: Writer::default(),
            driver_out: Writer::default(),
            core_room: 0,
            driver_room: 0,
        };
        let (context, port) = self.at(end);
        uverbs::execute(context, port, &mut call).map(|()| call.core_out.0)
    }

    /// Each spec is its type and its body.
    fn flow(
        &mut self,
        end: &End,
        priority: u16,
        flags: u32,
        specs: &[(u32, Vec<u8>)],
    ) -> Result<u32, Errno> {
        let mut request = Writer::default();
        request.u32(0).u32(end.qp).u32(0).u16(0).u16(priority);
        request.bytes(&[specs.len() as u8, 0, 0, 1]).u32(flags);
        for (kind, body) in specs {
            request
                .u32(*kind)
                .u16(8 + body.len() as u16)
                .u16(0)
                .bytes(body);
        }
        let response = self.command(end, 0x8000_0032, &request.0, &[])?;
        Ok(Reader(&response).skip(4).u32())
    }

    fn store(&mut self, end: &End, offset: usize, doorbell: &[u8]) {
        self.at(end).0.uar.view.write(offset, doorbell);
    }

    /// The first QP of a context has the second register.
    fn ring(&mut self, end: &End, wqe: &[u8]) {
        self.store(end, 0xa00, &wqe[..8]);
    }

    fn post_send(&mut self, end: &mut End, wqe: &[u8]) {
        end.write_send(wqe);
        self.ring(end, wqe);
    }

    /// Sends a frame from the start of the end's memory, and steps.
    fn send(&mut self, end: &mut End, frame: &[u8]) {
        end.data.write(0, frame);
        let wqe = end.send_wqe(&[], &[end.pointer(0, frame.len())]);
        self.post_send(end, &wqe);
        self.device.settle();
    }

    /// Steps as if much time went by.
    fn wait(&mut self) {
        self.device.settle();
        self.device.step(Instant::now() + Duration::from_secs(60));
    }

    fn drops(&self) -> u64 {
        let text = std::fs::read_to_string(self.folder.path().join("drops")).unwrap();
        text.trim().parse().unwrap()
    }

    /// Checks that the next line of the log has all these words.
    #[track_caller]
    fn said(&self, words: &[&str]) {
        let line = self.lines.try_recv().expect("the device says nothing");
        assert!(words.iter().all(|words| line.contains(words)), "{line}");
    }
}

/// No test may leave a complaint unread, so those that break no rule show that none is made.
impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.lines.try_recv().ok(), None);
        }
    }
}

fn pointer(len: usize, key: u32, address: u64) -> Vec<u8> {
    let len = len as u32;
    [
        &len.to_be_bytes()[..],
        &key.to_be_bytes(),
        &address.to_be_bytes(),
    ]
    .concat()
}

impl End {
    fn name(&self, queue: &str, wqe: u16) -> String {
        format!("QP {:#x}, {queue} WQE {wqe}:", self.qp)
    }

    fn pointer(&self, offset: usize, len: usize) -> Vec<u8> {
        pointer(len, self.key, self.data_address + offset as u64)
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.data.read(offset, &mut bytes);
        bytes
    }

    /// The next SEND, signalled.
    fn send_wqe(&self, inline_header: &[u8], segments: &[Vec<u8>]) -> Vec<u8> {
        let mut wqe = vec![0; 28];
        wqe[1..3].copy_from_slice(&self.sent.to_be_bytes());
        wqe[3] = 0x0a;
        wqe[4..7].copy_from_slice(&self.qp.to_be_bytes()[1..]);
        wqe[11] = 0x08;
        wqe.extend((inline_header.len() as u16).to_be_bytes());
        wqe.extend(inline_header);
        wqe.resize(wqe.len().next_multiple_of(16), 0);
        wqe.extend(segments.concat());
        wqe[7] = (wqe.len() / 16) as u8;
        wqe
    }

    /// Writes the descriptor and the record, but rings nothing.
    fn write_send(&mut self, wqe: &[u8]) {
        for block in wqe.chunks(64) {
            self.send_ring
                .write(usize::from(self.sent % WQES) * 64, block);
            self.sent = self.sent.wrapping_add(1);
        }
        self.records.write(4, &u32::from(self.sent).to_be_bytes());
    }

    fn post_receive(&mut self, pointers: &[Vec<u8>]) {
        let wqe = [pointers.concat(), pointer(0, 0x100, 0)].concat();
        let at = usize::from(self.posted % WQES) * 64;
        self.receive_ring.write(at, &wqe[..wqe.len().min(64)]);
        self.posted = self.posted.wrapping_add(1);
        self.records.write(0, &u32::from(self.posted).to_be_bytes());
    }

    fn post_buffers(&mut self, count: usize) {
        for _ in 0..count {
            self.post_receive(&[self.pointer(0, 10_000)]);
        }
    }

    fn poll(&mut self) -> Option<Completion> {
        let mut cqe = [0; 64];
        let slot = (self.polled % CQES) as usize;
        self.cq_ring.read((slot + 1) * self.cqe_len - 64, &mut cqe);
        if cqe[63] >> 4 == 15 || u32::from(cqe[63] & 1) != self.polled / CQES % 2 {
            return None;
        }
        self.polled += 1;
        self.records
            .u32(64)
            .store((self.polled & 0xff_ffff).to_be(), Relaxed);
        assert_eq!(be32(&cqe, 32), USER_INDEX);
        Some(Completion(cqe))
    }

    fn outcomes(&mut self) -> Vec<(u8, u8)> {
        std::iter::from_fn(|| Some(self.poll()?.outcome())).collect()
    }
}

/// A UDP frame to the group, with right checksums.
fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([2, 0, 0, 0, 0, 9], GROUP_MAC)
        .ipv4([192, 0, 2, 9], GROUP, 64)
        .udp(4000, port)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

/// The same over IPv6, in VLAN 7.
fn tagged_udp6(port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([2, 0, 0, 0, 0, 9], GROUP_MAC)
        .single_vlan(7.try_into().unwrap())
        .ipv6([1; 16], [2; 16], 64)
        .udp(4000, port)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

fn frame() -> Vec<u8> {
    udp(5000, &std::array::from_fn::<u8, 101, _>(|i| i as u8))
}
