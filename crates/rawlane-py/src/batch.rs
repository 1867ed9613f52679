//! A batch of datagrams or frames, held where the card put them.

use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use pyo3::prelude::*;
use rawlane::datagrams::{self, HeldDatagram};
use rawlane::frames::{self, HeldFrame};

use crate::view::View;

enum Held {
    Datagram(HeldDatagram, SocketAddr),
    Frame(HeldFrame),
}

impl Held {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Datagram(datagram, _) => datagram.payload(),
            Self::Frame(frame) => frame.bytes(),
        }
    }

    fn row(&self, array: usize) -> Option<&[u8]> {
        match self {
            Self::Datagram(..) => None,
            Self::Frame(frame) => frame.row(array),
        }
    }
}

#[pyclass(frozen, module = "rawlane._native")]
#[derive(Default)]
pub struct Batch {
    #[pyo3(get)]
    lane: u64,
    packets: Vec<Held>,
    lengths: Vec<u32>,
    times: Vec<u64>,
    good_checksums: Vec<bool>,
}

impl Batch {
    pub fn of_datagrams(lane: u64, datagrams: datagrams::Batch<'_>) -> Self {
        let mut batch = Self::on(lane);
        for one in datagrams.iter() {
            let held = Held::Datagram(one.hold(), one.source());
            batch.push(held, one.payload().len(), one.timestamp(), true);
        }
        batch
    }

    pub fn of_frames(lane: u64, frames: frames::Batch<'_>) -> Self {
        let mut batch = Self::on(lane);
        for one in frames.iter() {
            let (held, is_good) = (Held::Frame(one.hold()), one.has_good_checksums());
            batch.push(held, one.wire_len(), one.timestamp(), is_good);
        }
        batch
    }

    fn on(lane: u64) -> Self {
        Self {
            lane,
            ..Self::default()
        }
    }

    fn push(&mut self, packet: Held, len: usize, time: Option<SystemTime>, is_good: bool) {
        let time = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        self.packets.push(packet);
        self.lengths.push(len as u32);
        self.times.push(time.unwrap_or_default().as_nanos() as u64);
        self.good_checksums.push(is_good);
    }
}

#[pymethods]
impl Batch {
    fn __len__(&self) -> usize {
        self.packets.len()
    }

    fn packet(this: &Bound<'_, Self>, index: usize) -> Option<View> {
        let bytes = this.get().packets.get(index)?.bytes();
        Some(View::new(this, bytes, "|u1", vec![bytes.len()]))
    }

    fn data(this: &Bound<'_, Self>) -> PyResult<View> {
        View::of_rows(
            this,
            &Vec::from_iter(this.get().packets.iter().map(Held::bytes)),
        )
    }

    fn arrays(this: &Bound<'_, Self>) -> PyResult<Vec<View>> {
        let rows = |array| -> Option<Vec<_>> {
            let packets = this.get().packets.iter();
            packets.map(|packet| packet.row(array)).collect()
        };
        let arrays = (0..).map_while(rows);
        arrays.map(|rows| View::of_rows(this, &rows)).collect()
    }

    fn lengths(this: &Bound<'_, Self>) -> View {
        let lengths = &this.get().lengths;
        View::new(this, lengths, "=u4", vec![lengths.len()])
    }

    fn timestamps(this: &Bound<'_, Self>) -> View {
        let times = &this.get().times;
        View::new(this, times, "=u8", vec![times.len()])
    }

    fn good_checksums(this: &Bound<'_, Self>) -> View {
        let flags = &this.get().good_checksums;
        View::new(this, flags, "|b1", vec![flags.len()])
    }

    fn senders(&self) -> Option<Vec<(String, u16)>> {
        let sender = |packet: &Held| match packet {
            Held::Datagram(_, sender) => Some((sender.ip().to_string(), sender.port())),
            Held::Frame(_) => None,
        };
        self.packets.iter().map(sender).collect()
    }
}
