//! Our descriptors, compared with the bytes that libmlx5 wrote for the same requests.

#![allow(unsafe_code)]

use serde_json::Value;

use super::receive_ring::ReceiveRing;
use super::send::min_frame_len;
use super::send_ring::SendRing;
use crate::backend::verbs::objects::QueueMemory;
use crate::backend::verbs::send_path::INLINE_LEN;
#[cfg(target_arch = "x86_64")]
use crate::host::Avx2;
use crate::queue::{Run, Sge, Span};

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

fn pointers(request: &Value) -> Vec<Sge> {
    let pointer = |entry: &Value| Sge {
        address: number(&entry["addr"]),
        len: number(&entry["length"]) as u32,
        lkey: number(&entry["lkey"]) as u32,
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

fn source_bytes(piece: &Sge) -> Vec<u8> {
    let offsets = (piece.address - SOURCE_ADDRESS..).take(piece.len as usize);
    offsets.map(|offset| (offset % 199) as u8).collect()
}

/// Posts the vector's requests after as many one-block descriptors as its producer index says.
/// `None` if one is refused.
fn send(input: &Value, needs_inline: bool) -> Option<Memory> {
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
            let bytes: Vec<_> = pieces.iter().map(source_bytes).collect();
            let frame = bytes.concat();
            if frame.len() < min_frame_len(needs_inline) {
                return None;
            }
            let inline = frame.first_chunk::<INLINE_LEN>().filter(|_| needs_inline);
            let checksums = request["ip_csum"] == true;
            if request["inline"] == true {
                let here = |bytes: &Vec<u8>| Sge::new(bytes.as_ptr(), bytes.len() as u32, 0);
                let pieces: Vec<_> = bytes.iter().map(here).collect();
                ring.post_inline(inline, &pieces, checksums);
            } else {
                ring.post(inline, &pieces, checksums);
            }
            if request["signaled"] == true {
                ring.signal_last();
            }
        }
        ring.ring_doorbell();
    }
    Some(memory)
}

/// Returns how many vectors there are.
fn compare_sends(file: &str) -> usize {
    let file: Value = serde_json::from_str(file).unwrap();
    let compare = |vector: &Value| {
        let (name, output) = (&vector["name"], &vector["output"]);
        let memory = send(&vector["input"], file["min_inline_bytes"] == INLINE_LEN);
        assert_eq!(memory.is_some(), vector["errno"] == 0, "{name}");
        let Some(memory) = memory else { return };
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
    list(&file["vectors"]).iter().map(compare).count()
}

#[test]
fn send_descriptors_equal_libmlx5s() {
    assert_eq!(compare_sends(include_str!("vectors/send_inline0.json")), 16);
}

#[test]
fn send_descriptors_with_an_inline_header_equal_libmlx5s() {
    assert_eq!(
        compare_sends(include_str!("vectors/send_inline18.json")),
        16
    );
}

#[test]
fn a_run_gives_the_same_descriptors_as_its_packets_one_by_one() {
    for (header, payload_len) in [None, Some(&[7; INLINE_LEN])]
        .into_iter()
        .flat_map(|h| [(h, 0), (h, 1000)])
    {
        let pointer = |address, len, lkey| Sge { address, len, lkey };
        let run = Run {
            header: pointer(0x1000, 50, 1),
            header_stride: 64,
            payload: pointer(0x9000, payload_len, 2),
            count: 21,
        };
        let (mut whole, mut singly) = (Memory::new(16), Memory::new(16));
        // SAFETY: the memory outlives the rings, and no card reads it.
        unsafe {
            SendRing::new(&whole.queue(9))
                .unwrap()
                .post_run(header, run, true);
            let mut ring = SendRing::new(&singly.queue(9)).unwrap();
            run.packets()
                .for_each(|pieces| ring.post(header, &pieces, true));
        }
        assert_eq!(whole.ring, singly.ring);
    }
}

/// What `write` leaves in a ring with and without vectors, which must be the same.
#[cfg(target_arch = "x86_64")]
fn assert_vectors_agree(write: impl Fn(&QueueMemory, Option<Avx2>)) {
    let avx2 = Avx2::detect();
    assert!(avx2.is_some(), "this test needs a CPU with AVX2");
    let [portable, vector] = [None, avx2].map(|avx2| {
        let mut memory = Memory::new(64);
        write(&memory.queue(0xab_cdef), avx2);
        (memory.ring, memory.record, memory.register)
    });
    assert_eq!(portable, vector);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn vectors_write_the_same_descriptors() {
    for seed in 0..200 {
        let pointer = |rng: &mut fastrand::Rng| Sge {
            address: rng.u64(..1 << 57),
            len: rng.u32(1..1 << 17),
            lkey: rng.u32(..),
        };
        assert_vectors_agree(|queue, avx2| {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (first, entry) = (rng.usize(..64), rng.usize(..3));
            let columns = [(); 2].map(|()| (pointer(rng), rng.u64(..1 << 33)));
            // SAFETY: the memory outlives the ring, and no card reads it.
            unsafe {
                let mut ring = ReceiveRing::new(queue, 64, 4, false).unwrap().with(avx2);
                ring.set_two(first, rng.usize(..=64 - first), entry, columns);
            }
        });
        assert_vectors_agree(|queue, avx2| {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let run = Run {
                header: pointer(rng),
                header_stride: 128,
                payload: pointer(rng),
                count: rng.usize(1..30),
            };
            let whole = |pointer: Sge| Span {
                address: pointer.address,
                len: pointer.len.into(),
            };
            let frames: Vec<_> = (0..rng.usize(1..70)).map(|_| whole(pointer(rng))).collect();
            // SAFETY: as above.
            unsafe {
                let mut ring = SendRing::new(queue).unwrap().with(avx2);
                // To where the index's lower byte, or all of it, is about to wrap.
                let count = [250, 65_530][seed as usize % 2] - rng.usize(..40);
                ring.post_run(None, Run { count, ..run }, false);
                ring.post_run(None, run, rng.bool());
                ring.signal_last();
                ring.post_many(&frames, rng.u32(..), rng.bool());
                ring.ring_doorbell();
            }
        });
    }
}

#[test]
fn a_multi_packet_descriptor_has_a_pointer_for_each_frame_and_ends_with_the_ring() {
    let mut memory = Memory::new(2);
    let frames = [0x1000, 0x2000, 0x3000].map(|address| Span { address, len: 60 });
    // SAFETY: the memory outlives the ring, and no card reads it.
    let extents = unsafe {
        let mut ring = SendRing::new(&memory.queue(9)).unwrap();
        ring.post(None, &[], false);
        ring.post_many(&frames, 0x77, true);
        [1, 2].map(|index| ring.extent(index))
    };
    assert_eq!(extents, [(2, 2), (1, 3)]);
    let wanted = [
        "00000129000009040000000000000000",
        "00000000c00000000000000000000000",
        "0000003c000000770000000000001000",
        "0000003c000000770000000000002000",
    ];
    assert_eq!(memory.block(1), wanted.concat());
}
