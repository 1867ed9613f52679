//! Our descriptors, compared with the bytes that libmlx5 wrote for the same requests.

#![allow(unsafe_code)]

use serde_json::Value;

use super::receive_ring::ReceiveRing;
use super::send_ring::{INLINE_LEN, SendRing};
use crate::backend::card::Pointer;
use crate::backend::verbs::QueueMemory;

/// What the vectors' memory held before libmlx5 wrote to it.
const UNWRITTEN: u8 = 0xcc;
const SOURCE_ADDRESS: u64 = 0x1000_0000_0000;

/// A queue in ordinary memory.
struct Memory {
    ring: Vec<u64>,
    record: [u32; 2],
    register: u64,
}

impl Memory {
    fn new(blocks: usize) -> Self {
        Self {
            ring: vec![u64::from_ne_bytes([UNWRITTEN; 8]); blocks * 8],
            record: [0; 2],
            register: 0,
        }
    }

    fn queue(&mut self, number: u32) -> QueueMemory {
        QueueMemory {
            count: self.ring.len() as u32 / 8,
            entries: self.ring.as_mut_ptr().cast(),
            entry_size: 64,
            record: self.record.as_mut_ptr(),
            register: &mut self.register,
            number,
        }
    }

    fn block(&self, slot: usize) -> String {
        hex(self.ring[slot * 8..][..8]
            .iter()
            .flat_map(|word| word.to_ne_bytes()))
    }

    fn record(&self) -> String {
        hex(self.record.iter().flat_map(|word| word.to_ne_bytes()))
    }
}

fn hex(bytes: impl IntoIterator<Item = u8>) -> String {
    bytes
        .into_iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> u64 {
    let from_hex = || u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap();
    value.as_u64().unwrap_or_else(from_hex)
}

fn pointers(request: &Value) -> Vec<Pointer> {
    let pointer = |entry: &Value| Pointer {
        address: number(&entry["addr"]),
        len: number(&entry["length"]) as u32,
        key: number(&entry["lkey"]) as u32,
    };
    list(&request["sg_list"]).iter().map(pointer).collect()
}

#[test]
fn receive_descriptors_equal_libmlx5s() {
    let file: Value = serde_json::from_str(include_str!("vectors/recv.json")).unwrap();
    assert_eq!(list(&file["vectors"]).len(), 6);
    for vector in list(&file["vectors"]) {
        // The ring leaves it to its caller to post no empty piece.
        let mut pieces = pointers(&vector["input"]);
        pieces.retain(|piece| piece.len > 0);
        let mut memory = Memory::new(2);
        let queue = QueueMemory {
            entry_size: number(&vector["output"]["rq_stride"]) as u32,
            ..memory.queue(0)
        };
        // SAFETY: the memory outlives the ring, and no card reads it.
        unsafe {
            let mut ring = ReceiveRing::new(&queue, 2, pieces.len() as u32, false).unwrap();
            for (entry, &piece) in pieces.iter().enumerate() {
                ring.set(0, 1, entry, piece, 0);
            }
            ring.end(0, 1, pieces.len());
            ring.ring_doorbell(1);
        }
        let ours = &memory.block(0)[..2 * queue.entry_size as usize];
        assert_eq!(ours, vector["output"]["wqe"], "{}", vector["name"]);
        assert_eq!(memory.record(), vector["output"]["doorbell_record"]);
    }
}

/// Posts the vector's requests after as many one-block descriptors as its producer index says.
fn send(input: &Value, needs_inline: bool) -> Memory {
    let mut memory = Memory::new(number(&input["sq_blocks"]) as usize);
    let queue = memory.queue(number(&input["qp_num"]) as u32);
    // SAFETY: the memory outlives the ring, and no card reads it.
    unsafe {
        let mut ring = SendRing::new(&queue).unwrap();
        for _ in 0..number(&input["producer_index"]) {
            ring.post(None, &[], false);
        }
        queue
            .entries
            .write_bytes(UNWRITTEN, queue.count as usize * 64);
        for request in list(&input["requests"]) {
            let pieces = pointers(request);
            let addresses = pieces
                .iter()
                .flat_map(|piece| (piece.address..).take(piece.len as usize));
            let frame: Vec<_> = addresses
                .map(|at| ((at - SOURCE_ADDRESS) % 199) as u8)
                .collect();
            let inline = frame.first_chunk::<INLINE_LEN>().filter(|_| needs_inline);
            ring.post(inline, &pieces, request["ip_csum"] == true);
            if request["signaled"] == true {
                ring.signal_last();
            }
        }
        ring.ring_doorbell();
    }
    memory
}

/// Returns how many vectors apply: we send no inline payloads, and no frame that libmlx5 refuses.
fn compare_sends(file: &str) -> usize {
    let file: Value = serde_json::from_str(file).unwrap();
    let applies = |vector: &&Value| {
        let requests = list(&vector["input"]["requests"]);
        vector["errno"] == 0 && requests.iter().all(|request| request["inline"] == false)
    };
    let compare = |vector: &Value| {
        let (name, output) = (&vector["name"], &vector["output"]);
        let memory = send(&vector["input"], file["min_inline_bytes"] == INLINE_LEN);
        for descriptor in list(&output["wqes"]) {
            let blocks = list(&descriptor["blocks"]).iter();
            let (ours, theirs): (String, String) = blocks
                .map(|block| {
                    let ours = memory.block(number(&block["slot"]) as usize);
                    (ours, block["bytes"].as_str().unwrap())
                })
                .unzip();
            assert_eq!(ours, theirs, "{name}");
        }
        assert_eq!(memory.record(), output["doorbell_record"], "{name}");
        // libmlx5 copies a lone descriptor whole; the first eight bytes are the doorbell.
        let doorbell = &output["uar_write"].as_str().unwrap()[..16];
        assert_eq!(hex(memory.register.to_ne_bytes()), doorbell, "{name}");
    };
    list(&file["vectors"])
        .iter()
        .filter(applies)
        .map(compare)
        .count()
}

#[test]
fn send_descriptors_equal_libmlx5s() {
    assert_eq!(compare_sends(include_str!("vectors/send_inline0.json")), 13);
}

#[test]
fn send_descriptors_with_an_inline_header_equal_libmlx5s() {
    assert_eq!(
        compare_sends(include_str!("vectors/send_inline18.json")),
        12
    );
}
