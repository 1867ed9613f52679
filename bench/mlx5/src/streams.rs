//! Streams as real senders make them. The encoders share nothing with rawlane's formats.

use anyhow::{Context, Result};
use rawlane::{Content, Format, Layout, SenderBuilder, SourceField};

pub const KEY_LEN: usize = 8;
pub const PAYLOAD_LEN: usize = 1024;

/// A stream whose data packets are numbered from 0.
#[derive(Clone, Copy)]
pub struct Stream {
    name: &'static str,
    /// `None` for the plain key.
    format: Option<Format>,
    /// Appends a data packet's header.
    header: fn(u64, &mut Vec<u8>),
    /// Appends its payload.
    payload: fn(u64, &mut Vec<u8>),
    /// The packets without data that go before it.
    control: fn(u64) -> Vec<Vec<u8>>,
    /// How far the key rises from one row to the next.
    pub key_step: u64,
    /// How many senders take turns, and with how many packets.
    pub senders: u64,
    turn: u64,
}

const PLAIN: Stream = Stream {
    name: "plain",
    format: None,
    header: |n, out| be::<8>(out, n),
    payload: |n, out| fill(out, n, PAYLOAD_LEN),
    control: |_| Vec::new(),
    key_step: 1,
    senders: 1,
    turn: 1,
};

const fn preset(name: &'static str, format: Format, header: fn(u64, &mut Vec<u8>)) -> Stream {
    Stream {
        name,
        format: Some(format),
        header,
        ..PLAIN
    }
}

const STREAMS: &[Stream] = &[
    PLAIN,
    Stream {
        turn: 16,
        ..preset("spead", Format::Spead, |n, out| spead(n, 16, &[], out))
    },
    preset("spead-large-heaps", Format::Spead, |n, out| {
        spead(n, 1024, &[], out)
    }),
    preset("spead-more-items", Format::Spead, telescope_spead),
    preset("rtp", Format::Rtp, |n, out| rtp(n, 40, out)),
    preset("st2110-20", Format::St2110_20, st2110),
    Stream {
        control: difi_context,
        ..preset("difi", Format::Difi, difi)
    },
    preset("vita49", Format::Vita49, vita49),
    preset("vdif", Format::Vdif, |n, out| vdif(n, 0, out)),
    preset("vdif-8-threads", Format::Vdif, |n, out| {
        vdif(n / 8, n % 8, out)
    }),
    preset("vtp", Format::Vtp, vtp),
    preset("codif", Format::Codif, codif),
    Stream {
        payload: mold_messages,
        key_step: MOLD_MESSAGES,
        ..preset("moldudp64", Format::MoldUdp64, mold)
    },
    preset("sls", Format::Sls, sls),
    preset("chdr", Format::Chdr, chdr),
    Stream {
        payload: gvsp_pixels,
        control: gvsp_trailer_and_leader,
        ..preset("gvsp", Format::Gvsp, gvsp)
    },
];

impl Stream {
    pub fn named(name: &str) -> Result<Self> {
        let found = STREAMS.iter().find(|stream| stream.name == name);
        found
            .copied()
            .with_context(|| format!("there is no stream {name:?}"))
    }

    /// It states nothing that rawlane can learn.
    pub fn layout(&self) -> Result<Layout> {
        let layout = match self.format {
            Some(format) => Layout::preset(format),
            None => Layout::new(KEY_LEN, "0:u64be".parse()?)?,
        };
        Ok(match self.senders {
            1 => layout,
            _ => layout.source(SourceField::Sender),
        })
    }

    pub fn sender_of(&self, packet: u64) -> u16 {
        (packet / self.turn % self.senders) as u16
    }

    /// Has rawlane's own sender make a stream of the same shape.
    pub fn sent_by(&self, builder: SenderBuilder) -> Result<SenderBuilder> {
        let (layout, content) = (self.layout()?.payload_len(PAYLOAD_LEN), Content::default());
        let (layout, content) = match self.name {
            "spead" => (layout.packets_per_frame(16), content),
            "sls" => (layout.packets_per_frame(128), content),
            "st2110-20" => (layout, content.image_size(2048, 1080).sample_bits(8)),
            "difi" | "vita49" => (
                layout,
                content.sample_rate(RADIO_PACKETS_A_SECOND * RADIO_SAMPLES),
            ),
            "vdif" | "vtp" | "codif" => (layout.frame_rate(FRAMES_A_SECOND), content),
            "vdif-8-threads" => (
                layout.frame_rate(FRAMES_A_SECOND).sources((0..8).collect()),
                content,
            ),
            "gvsp" => (layout, content.image_size(IMAGE.0 as u16, IMAGE.1 as u16)),
            "moldudp64" => (layout.payload_len(200), content),
            _ => (layout, content),
        };
        Ok(builder.layout(layout).content(content))
    }

    pub fn control_before(&self, packet: u64) -> Vec<Vec<u8>> {
        (self.control)(packet)
    }

    pub fn write_datagram(&self, packet: u64, out: &mut Vec<u8>) {
        out.clear();
        let own = packet / (self.turn * self.senders) * self.turn + packet % self.turn;
        (self.header)(own, out);
        (self.payload)(packet, out);
    }

    pub fn write_payload(&self, packet: u64, out: &mut Vec<u8>) {
        out.clear();
        (self.payload)(packet, out);
    }
}

pub fn byte_of(packet: u64) -> u8 {
    (packet % 251) as u8
}

fn fill(out: &mut Vec<u8>, packet: u64, len: usize) {
    out.resize(out.len() + len, byte_of(packet));
}

fn be<const LEN: usize>(out: &mut Vec<u8>, value: u64) {
    out.extend(&value.to_be_bytes()[8 - LEN..]);
}

fn le<const LEN: usize>(out: &mut Vec<u8>, value: u64) {
    out.extend(&value.to_le_bytes()[..LEN]);
}

const PAYLOAD: u64 = PAYLOAD_LEN as u64;
const UNIX_SECONDS: u64 = 1_700_000_000;

fn immediate(id: u64, value: u64) -> u64 {
    1 << 63 | id << 48 | value
}

/// SPEAD-64-48: the heap's counter and size, the payload's offset and length, and any more items.
fn spead(n: u64, heap_packets: u64, more: &[u64], out: &mut Vec<u8>) {
    let (heap, offset) = (n / heap_packets, n % heap_packets * PAYLOAD);
    be::<8>(out, 0x5304_0206_0000_0004 + more.len() as u64);
    for (id, value) in (1..).zip([heap, heap_packets * PAYLOAD, offset, PAYLOAD]) {
        be::<8>(out, immediate(id, value));
    }
    more.iter().for_each(|&item| be::<8>(out, item));
}

/// Every packet also has the heap's timestamp, the antenna, and the address of the samples.
fn telescope_spead(n: u64, out: &mut Vec<u8>) {
    let timestamp = immediate(0x1600, (1 << 40) + n / 16 * 524_288);
    spead(n, 16, &[timestamp, immediate(0x4101, 7), 0x4300 << 48], out);
}

/// So that the 16-bit counters wrap while they are measured.
const FIRST_SEQUENCE: u64 = 50_000;

/// Video at 59.94 frames a second, with the marker on each frame's last packet.
fn rtp(n: u64, frame_packets: u64, out: &mut Vec<u8>) {
    let is_last = n % frame_packets == frame_packets - 1;
    out.extend([0x80, u8::from(is_last) << 7 | 96]);
    be::<2>(out, FIRST_SEQUENCE + n);
    be::<4>(out, 0x1234_5678 + n / frame_packets * 3003 / 2);
    be::<4>(out, 0x5eed_cafe);
}

/// 2048 by 1080 in 8-bit 4:2:2, so that a line takes four packets.
fn st2110(n: u64, out: &mut Vec<u8>) {
    rtp(n, 4 * 1080, out);
    be::<2>(out, (FIRST_SEQUENCE + n) >> 16);
    for field in [PAYLOAD, n / 4 % 1080, n % 4 * 512] {
        be::<2>(out, field);
    }
}

/// 256 samples a packet at 30.72 MHz.
const RADIO_PACKETS_A_SECOND: u64 = 120_000;
const RADIO_SAMPLES: u64 = 256;
/// So that a second ends while the stream is measured.
const FIRST_RADIO_PACKET: u64 = 40_000;
const DIFI_CONTEXT_EVERY: u64 = RADIO_PACKETS_A_SECOND / 20;

/// The radio's clock ticks each 1,024 ps, so the steps differ.
fn difi_header(n: u64, first_word: u64, class: u64, out: &mut Vec<u8>) {
    let packet = FIRST_RADIO_PACKET + n;
    let exact = packet % RADIO_PACKETS_A_SECOND * 1_000_000_000_000 / RADIO_PACKETS_A_SECOND;
    be::<4>(out, first_word);
    be::<4>(out, 1);
    be::<8>(out, 0x006a_621e << 32 | class);
    be::<4>(out, UNIX_SECONDS + packet / RADIO_PACKETS_A_SECOND);
    be::<8>(out, exact / 1024 * 1024);
}

fn difi(n: u64, out: &mut Vec<u8>) {
    difi_header(n, 0x18e0_0000 | (n % 16) << 16 | (7 + PAYLOAD / 4), 0, out);
}

fn difi_context(n: u64) -> Vec<Vec<u8>> {
    if !n.is_multiple_of(DIFI_CONTEXT_EVERY) {
        return Vec::new();
    }
    let (mut out, count) = (Vec::new(), n / DIFI_CONTEXT_EVERY % 16);
    difi_header(n, 0x49e0_0000 | count << 16 | 27, 1, &mut out);
    // The fields that are present. Of these only the sample rate is not 0.
    be::<4>(&mut out, 0x7bb9_8000);
    out.resize(76, 0);
    be::<8>(&mut out, (RADIO_PACKETS_A_SECOND * RADIO_SAMPLES) << 20);
    out.resize(4 * 27, 0);
    vec![out]
}

/// A stream id, UTC seconds, and the samples since the second began.
fn vita49(n: u64, out: &mut Vec<u8>) {
    let packet = FIRST_RADIO_PACKET + n;
    be::<4>(out, 0x1050_0000 | (n % 16) << 16 | (5 + PAYLOAD / 4));
    be::<4>(out, 1);
    be::<4>(out, UNIX_SECONDS + packet / RADIO_PACKETS_A_SECOND);
    be::<8>(out, packet % RADIO_PACKETS_A_SECOND * RADIO_SAMPLES);
}

/// 256 Mb/s a thread.
const FRAMES_A_SECOND: u64 = 31_250;

/// The second and the frame within it. The first second ends during the warm-up.
fn frame_time(frame: u64) -> (u64, u64) {
    let frame = 25_000 + frame;
    (1_000_000 + frame / FRAMES_A_SECOND, frame % FRAMES_A_SECOND)
}

/// Two bits a sample, and no extended data, so the frame rate must be learned.
fn vdif(frame: u64, thread: u64, out: &mut Vec<u8>) {
    let (second, frame) = frame_time(frame);
    let (epoch, station) = (48 << 24, 0x4566);
    for word in [
        second,
        epoch | frame,
        (32 + PAYLOAD) / 8,
        1 << 26 | thread << 16 | station,
    ] {
        le::<4>(out, word);
    }
    out.extend([0; 16]);
}

fn vtp(n: u64, out: &mut Vec<u8>) {
    le::<8>(out, n);
    vdif(n, 0, out);
}

fn codif(n: u64, out: &mut Vec<u8>) {
    let (second, frame) = frame_time(n);
    le::<4>(out, frame);
    le::<4>(out, second);
    // The epoch, bits a sample, flags and version. Then a period of one second.
    out.extend([8, 16, 0x40, 0xe3, 0, 0]);
    // The period, thread, group, secondary id, station, channels and sample block length.
    for field in [1, 0, 2, 0, 0x4b50, 2, 1] {
        le::<2>(out, field);
    }
    le::<4>(out, PAYLOAD / 8);
    le::<8>(out, FRAMES_A_SECOND * PAYLOAD / 8);
    le::<4>(out, 0xfeed_cafe);
    out.extend([0; 20]);
}

const MOLD_MESSAGES: u64 = 5;

fn mold(n: u64, out: &mut Vec<u8>) {
    out.extend(b"000012345A");
    be::<8>(out, 1 + n * MOLD_MESSAGES);
    be::<2>(out, MOLD_MESSAGES);
}

/// 200 bytes in all.
fn mold_messages(n: u64, out: &mut Vec<u8>) {
    for len in [36, 40, 31, 44, 39] {
        be::<2>(out, len as u64);
        fill(out, n, len);
    }
}

/// Frames of 128 packets at 2 kHz.
fn sls(n: u64, out: &mut Vec<u8>) {
    let frame = 1 + n / 128;
    le::<8>(out, frame);
    // The exposure, the packet, the bunch and the time, in tenths of a microsecond.
    le::<4>(out, 100);
    le::<4>(out, n % 128);
    le::<8>(out, 9_000_000 + frame);
    le::<8>(out, frame * 5_000);
    out.extend([0; 14]);
    out.extend([3, 2]);
}

/// Data with a timestamp, on a 64-bit bus.
fn chdr(n: u64, out: &mut Vec<u8>) {
    for field in [2, 16 + PAYLOAD, FIRST_SEQUENCE + n, 7 << 5] {
        le::<2>(out, field);
    }
    le::<8>(out, 1_000_000_000 + n * RADIO_SAMPLES);
}

/// A byte a pixel, which leaves each image's last packet short.
const IMAGE: (u64, u64) = (720, 540);
const IMAGE_PACKETS: u64 = (IMAGE.0 * IMAGE.1).div_ceil(PAYLOAD);

fn gvsp_header(image: u64, format: u8, packet_id: u64, out: &mut Vec<u8>) {
    be::<2>(out, 0);
    be::<2>(out, 1 + image % 0xffff);
    out.push(format);
    be::<3>(out, packet_id);
}

fn gvsp(n: u64, out: &mut Vec<u8>) {
    gvsp_header(n / IMAGE_PACKETS, 3, 1 + n % IMAGE_PACKETS, out);
}

fn gvsp_pixels(n: u64, out: &mut Vec<u8>) {
    let left = IMAGE.0 * IMAGE.1 - n % IMAGE_PACKETS * PAYLOAD;
    fill(out, n, left.min(PAYLOAD) as usize);
}

fn gvsp_trailer_and_leader(n: u64) -> Vec<Vec<u8>> {
    if !n.is_multiple_of(IMAGE_PACKETS) {
        return Vec::new();
    }
    let (image, mut leader, mut trailer) = (n / IMAGE_PACKETS, Vec::new(), Vec::new());
    gvsp_header(image, 1, 0, &mut leader);
    be::<4>(&mut leader, 1);
    be::<8>(&mut leader, image * 2_000_000);
    // Mono8, the size, no offset and no padding.
    for field in [0x0108_0001, IMAGE.0, IMAGE.1, 0, 0, 0] {
        be::<4>(&mut leader, field);
    }
    let Some(previous) = image.checked_sub(1) else {
        return vec![leader];
    };
    gvsp_header(previous, 2, IMAGE_PACKETS + 1, &mut trailer);
    be::<4>(&mut trailer, 1);
    be::<4>(&mut trailer, IMAGE.1);
    vec![trailer, leader]
}
