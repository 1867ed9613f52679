//! Frames of raw Ethernet, written from the standards' descriptions.

use super::Scratch;

pub const TALKER: [u8; 6] = [2, 0, 0, 0, 0, 0x0a];
pub const LISTENER: [u8; 6] = [0x91, 0xe0, 0xf0, 0, 0xfe, 0];
/// For experiments.
pub const LOCAL: u16 = 0x88b5;

/// Padded, as on a wire. A tag has the priority 3.
pub fn frame([to, from]: [[u8; 6]; 2], vlan: Option<u16>, ether_type: u16, rest: &[u8]) -> Vec<u8> {
    let tag = vlan.into_iter().flat_map(|id| [0x8100, 3 << 13 | id]);
    let words = tag.chain([ether_type]).flat_map(u16::to_be_bytes);
    let mut frame = [&to[..], &from, &Vec::from_iter(words), rest].concat();
    frame.resize(frame.len().max(60), 0);
    frame
}

/// From [`TALKER`] to [`LISTENER`].
pub fn usual(vlan: Option<u16>, ether_type: u16, rest: &[u8]) -> Vec<u8> {
    frame([LISTENER, TALKER], vlan, ether_type, rest)
}

/// A message of O-RAN's user plane (0) or control plane (2).
pub fn ecpri(kind: u8, pc_id: u8, key: u64, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (4 + payload.len() as u16).to_be_bytes();
    [&[0x10, kind, high, low, 0, pc_id, key as u8, 0x80], payload].concat()
}

pub fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = super::capture([]);
    for (time, frame) in (0..).zip(frames) {
        let len = frame.len() as u32;
        file.extend([1, 100 * time, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

pub fn frames_in(scratch: &Scratch, name: &str) -> Vec<Vec<u8>> {
    let mut capture = rawlane::Capture::open(scratch.path(name)).unwrap();
    std::iter::from_fn(|| Some(capture.next_frame().unwrap()?.bytes().to_vec())).collect()
}

/// Frames of the experimental EtherType with so many keys, behind one or two tags of either kind.
pub fn with_other_tags(keys: u64, len: usize) -> Vec<Vec<u8>> {
    let tags: [&[u16]; 4] = [
        &[0x8100, 7, 0x8100, 9],
        &[0x88a8, 7, 0x8100, 9],
        &[0x88a8, 7],
        &[],
    ];
    let of_key = |key| {
        let words = tags[key as usize / 40 % 4].iter().chain(&[LOCAL]);
        let words = Vec::from_iter(words.flat_map(|word| word.to_be_bytes()));
        [&LISTENER[..], &TALKER, &words, &super::datagram(key, len)].concat()
    };
    (0..keys).map(of_key).collect()
}
