//! The streams of a capture: figures for all their packets, and a sample of the first ones.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rawlane::{Address, Capture, CapturedPacket, Endpoints, Error, Sample};

/// Packets to further destinations are only counted.
const MAX_STREAMS: usize = 65_536;
pub const MAX_SENDERS: usize = 4096;
/// Of all streams together.
const MAX_SENDERS_IN_ALL: usize = 1 << 20;
/// What a packet takes in a sample beside its bytes.
pub const OVERHEAD: usize = 256;
/// How much the survey may grow between two looks at the memory that is left.
const UNCHECKED: usize = 8 << 20;
/// All samples together take up to this many times the limit for one. The last of that goes only
/// to streams that have little yet.
const SAMPLES: usize = 4;
const LITTLE: usize = 256 << 10;

#[derive(Clone)]
pub struct Packet {
    pub sender: Address,
    /// As much of the payload as was captured.
    pub bytes: Arc<[u8]>,
    pub len: usize,
    /// Nanoseconds since 1970, or 0.
    pub time: u64,
    /// The same for packets with the same bytes.
    pub digest: u64,
}

pub struct Stream {
    pub destination: Address,
    pub packets: u64,
    pub bytes: u64,
    pub shortest: usize,
    pub longest: usize,
    pub truncated: u64,
    pub fragmented: u64,
    pub senders: BTreeSet<Address>,
    times: Option<(SystemTime, SystemTime)>,
    pub sample: Vec<Packet>,
    sample_size: usize,
}

#[derive(Default)]
pub struct Survey {
    /// The busiest first.
    pub streams: Vec<Stream>,
    /// Packets of streams that are not listed.
    pub other_packets: u64,
    /// What ended the reading early.
    pub failure: Option<Error>,
    sample_size: usize,
    senders: usize,
}

/// Rust ends the process when an allocation fails, so this asks first whether `bytes` can be had.
pub fn check_memory(bytes: usize) -> rawlane::Result<()> {
    let mut room = Vec::<u8>::new();
    let reserved = room.try_reserve_exact(bytes);
    let checked = rawlane::check_room().and(reserved.map_err(io::Error::from));
    std::hint::black_box(room);
    checked.map_err(out_of_memory)
}

pub fn out_of_memory(cause: impl ToString) -> Error {
    let cause = format!(
        "{}; give --dst or a smaller --sample, or raise `ulimit -v` if it is set",
        cause.to_string()
    );
    let cause = io::Error::new(io::ErrorKind::OutOfMemory, cause);
    Error::io("get the memory to study the sample", cause)
}

impl Survey {
    pub fn new(
        capture: &mut Capture,
        only: Option<&Endpoints>,
        sample: usize,
        mut goes_on: impl FnMut() -> bool,
    ) -> Self {
        let (mut survey, mut places) = (Self::default(), HashMap::<_, usize>::new());
        let mut checked = 0;
        while goes_on() {
            let size = survey.sample_size + OVERHEAD * (survey.senders + places.len());
            if size >= checked + UNCHECKED {
                checked = size;
                // A sample's list of packets doubles as it grows.
                survey.failure = check_memory(size / 2).err();
                if survey.failure.is_some() {
                    break;
                }
            }
            let next = capture.next_packet();
            let Ok(Some(packet)) = next else {
                survey.failure = next.err();
                break;
            };
            let (sender, destination) = packet.addresses();
            let is_new = !places.contains_key(&destination);
            if only.is_some_and(|only| !only.takes(sender, destination))
                || is_new && places.len() == MAX_STREAMS
            {
                survey.other_packets += 1;
                continue;
            }
            let place = *places.entry(destination).or_insert_with(|| {
                survey.streams.push(Stream::new(destination));
                survey.streams.len() - 1
            });
            survey.add(place, &packet, sample);
        }
        (survey.streams).sort_by_key(|stream| (u64::MAX - stream.packets, stream.destination));
        survey
    }

    pub fn packets(&self) -> u64 {
        let listed: u64 = self.streams.iter().map(|stream| stream.packets).sum();
        listed + self.other_packets
    }

    fn add(&mut self, place: usize, packet: &CapturedPacket<'_>, limit: usize) {
        let stream = &mut self.streams[place];
        let (bytes, len) = (packet.payload(), packet.payload().len() + packet.missing());
        let share = if stream.sample_size < LITTLE {
            SAMPLES
        } else {
            SAMPLES - 1
        };
        let has_room = stream.sample_size < limit && self.sample_size < limit.saturating_mul(share);
        // A sample with holes would show loss that never was.
        if has_room && stream.sample.len() as u64 == stream.packets {
            let time = packet
                .timestamp()
                .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
            let time = time.unwrap_or_default().as_nanos() as u64;
            stream
                .sample
                .push(Packet::new(packet.addresses().0, bytes, len, time));
            stream.sample_size += bytes.len() + OVERHEAD;
            self.sample_size += bytes.len() + OVERHEAD;
        }
        if stream.senders.len() < MAX_SENDERS && self.senders < MAX_SENDERS_IN_ALL {
            self.senders += usize::from(stream.senders.insert(packet.addresses().0));
        }
        stream.packets += 1;
        stream.bytes += len as u64;
        (stream.shortest, stream.longest) = (stream.shortest.min(len), stream.longest.max(len));
        stream.truncated += u64::from(packet.missing() > 0);
        stream.fragmented += u64::from(packet.was_fragmented());
        if let Some(time) = packet.timestamp() {
            let (first, last) = stream.times.unwrap_or((time, time));
            stream.times = Some((first.min(time), last.max(time)));
        }
    }
}

impl Packet {
    pub fn new(sender: Address, bytes: &[u8], len: usize, time: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        Self {
            sender,
            bytes: bytes.into(),
            len,
            time,
            digest: hasher.finish(),
        }
    }

    pub fn as_sample(&self) -> Sample<'_> {
        Sample::new(self.sender, &self.bytes, self.len)
    }

    /// The big-endian number of `width` bytes at `offset`.
    pub fn be(&self, offset: usize, width: usize) -> Option<u64> {
        let bytes = self.bytes.get(offset..offset + width)?;
        Some(
            bytes
                .iter()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }

    pub fn le(&self, offset: usize, width: usize) -> Option<u64> {
        Some(self.be(offset, width)?.swap_bytes() >> (64 - 8 * width))
    }
}

impl Stream {
    fn new(destination: Address) -> Self {
        Self {
            destination,
            packets: 0,
            bytes: 0,
            shortest: usize::MAX,
            longest: 0,
            truncated: 0,
            fragmented: 0,
            senders: BTreeSet::new(),
            times: None,
            sample: Vec::new(),
            sample_size: 0,
        }
    }

    /// From the first packet to the last.
    pub fn seconds(&self) -> Option<f64> {
        let (first, last) = self.times?;
        Some(last.duration_since(first).ok()?.as_secs_f64()).filter(|&seconds| seconds > 0.0)
    }

    pub fn packets_per_second(&self) -> Option<f64> {
        Some((self.packets - 1) as f64 / self.seconds()?)
    }

    /// Of UDP payload.
    pub fn bits_per_second(&self) -> Option<f64> {
        Some(self.packets_per_second()? * 8.0 * self.bytes as f64 / self.packets as f64)
    }
}
