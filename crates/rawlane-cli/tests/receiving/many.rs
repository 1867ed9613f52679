//! Streams of many addresses, which every back end is held to.

use std::net::SocketAddr;
use std::time::Duration;

use rawlane::{
    Backend, Endpoint, Endpoints, Layout, Receiver, ReceiverBuilder, Report, SourceField,
};

use crate::common::{payload, payloads, wait_until};
use crate::traffic::{Path, Quirk};

/// A back end, and the way to put a frame on its cable.
pub struct Wire<'a> {
    pub backend: Backend,
    pub send: &'a dyn Fn(&[u8]),
}

pub fn list(text: &str) -> Endpoints {
    text.parse().unwrap()
}

pub fn keyed() -> Layout {
    Layout::new(8, "0:u64be".parse().unwrap()).unwrap()
}

/// From the sender that it names, or else from the far host.
pub fn path_to(endpoint: &Endpoint) -> Path {
    let destination = endpoint.address();
    let far = ["192.0.2.9", "2001:db8::9"][usize::from(destination.is_ipv6())];
    Path {
        source: SocketAddr::new(endpoint.sender().unwrap_or(far.parse().unwrap()), 1234),
        destination,
        vlan: None,
    }
}

/// Bytes that differ for every source too.
fn source_payload(key: u64, source: usize) -> Vec<u8> {
    payload(key << 16 | source as u64, 24)
}

/// The frames of so many rows, and the output. A source that is not `sending` is filled.
pub fn rows(
    endpoints: &Endpoints,
    keys: u64,
    sending: impl Fn(u64, usize) -> bool,
) -> (Vec<Vec<u8>>, Vec<u8>) {
    let (mut frames, mut file) = (Vec::new(), Vec::new());
    for key in 0..keys {
        for (source, endpoint) in endpoints.iter().enumerate() {
            let mut bytes = source_payload(key, source);
            match sending(key, source) {
                true => {
                    let datagram = [&key.to_be_bytes()[..], &bytes].concat();
                    frames.push(path_to(endpoint).frame(&datagram, Quirk::None));
                }
                false => bytes.fill(0),
            }
            file.extend(bytes);
        }
    }
    (frames, file)
}

pub fn in_turn(endpoints: &Endpoints, keys: u64, len: usize) -> Vec<Vec<u8>> {
    let turns = (0..keys).zip(endpoints.iter().cycle());
    turns.map(|(key, to)| path_to(to).keyed(key, len)).collect()
}

pub fn open_files() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

impl Wire<'_> {
    /// Its blocks depend on the packets alone, and not on the clock.
    pub fn builder(&self, layout: Layout) -> ReceiverBuilder {
        let builder = Receiver::builder(layout).backend(self.backend);
        builder.flush_after(Duration::from_secs(3600))
    }

    /// Receives after each `burst` of frames, and until `wanted` have come. Gives the output.
    pub fn pass(
        &self,
        mut receiver: Receiver,
        (frames, burst): (&[Vec<u8>], usize),
        wanted: usize,
    ) -> (Vec<u8>, Report) {
        let mut file = Vec::new();
        let mut receive = |receiver: &mut Receiver| {
            for _ in 0..2 {
                while let Some(block) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                    block.write_to(&mut file).unwrap();
                }
            }
        };
        for burst in frames.chunks(burst) {
            burst.iter().for_each(|frame| (self.send)(frame));
            receive(&mut receiver);
        }
        wait_until("the packets have come", || {
            receive(&mut receiver);
            receiver.report().received >= wanted as u64
        });
        receiver.stop();
        while let Some(block) = receiver.recv().unwrap() {
            block.write_to(&mut file).unwrap();
        }
        let report = receiver.report().clone();
        let counts = (report.received, report.outcomes.placed, report.host_drops);
        assert_eq!(
            counts,
            (wanted as u64, wanted as u64, Some(0)),
            "{report:?}"
        );
        (file, report)
    }

    /// Another receiver has the groups on either side, on the same port. Gives the last report.
    pub fn groups_take_turns(&self) -> Report {
        let cases = [
            (
                "udp://239.10.0.1+7:7148",
                "udp://239.10.0.0:7148,239.10.0.9:7148",
            ),
            (
                "udp://[ff15::ff80]+255:7148",
                "udp://[ff15::ff7f]:7148,[ff15::1:80]:7148",
            ),
            (
                "udp://192.0.2.9@232.0.0.1+31:7148",
                "udp://192.0.2.8@232.0.0.1+1:7148",
            ),
            (
                "udp://239.10.0.128+255:7148",
                "udp://239.10.0.127:7148,239.10.1.128:7148",
            ),
        ];
        let run = |(ours, others)| {
            let (ours, others) = (list(ours), list(others));
            let builder = || self.builder(keyed().payload_len(512)).window(512);
            let before = open_files();
            let _neighbour = builder().listen_to(others.clone()).unwrap();
            let few = open_files() - before;
            let receiver = builder().listen_to(ours.clone()).unwrap();
            let many = open_files() - before - few;
            assert!(
                many <= few + 16,
                "{ours}: {many} descriptors, and {few} for two groups"
            );

            let mut frames = in_turn(&ours, 1024, 512);
            for (nth, other) in (1..40).zip(others.iter().cycle()) {
                frames.insert(20 * nth, path_to(other).keyed(5000 + nth as u64, 512));
            }
            let (file, report) = self.pass(receiver, (&frames, 32), 1024);
            assert!(file == payloads(0..1024, 512), "{ours}: {report:?}");
            report
        };
        cases.map(run).into_iter().last().unwrap()
    }

    /// One comes late, and has its column all the same.
    pub fn each_address_is_a_source(&self, threads: usize) {
        for text in [
            "udp://239.10.0.0+255:7148",
            "udp://[ff15::1]+1:7148,[ff15::1]+1:7149",
            "udp://192.0.2.1:50001+1,239.10.0.1:50003",
        ] {
            let endpoints = list(text);
            let layout = keyed().source(SourceField::Destination).payload_len(24);
            let builder = self
                .builder(layout)
                .window(if threads == 1 { 64 } else { 320 })
                .threads(threads);
            let receiver = builder.listen_to(endpoints.clone()).unwrap();
            let keys = (1024 / endpoints.len() as u64).max(12);
            let mut sorted = endpoints.to_vec();
            sorted.sort_by_key(|one| one.address());
            let sorted = Endpoints::new(sorted).unwrap();
            let (frames, expected) =
                rows(&sorted, keys, |key, source| source != 1 || key >= keys / 2);
            let (file, report) = self.pass(receiver, (&frames, 32), frames.len());
            assert!(
                file == expected && report.lost == keys / 2,
                "{text}: {report:?}"
            );
            let ids = Vec::from_iter(report.sources.iter().map(|source| source.id.clone()));
            assert_eq!(
                ids,
                Vec::from_iter(sorted.iter().map(|one| one.address().to_string()))
            );
        }
    }

    /// Nothing is received until all has been sent.
    pub fn ports_are_read_in_step(&self, [most, late]: [u64; 2]) {
        for (text, keys) in [
            ("udp://192.0.2.1:50001+4", 2000),
            ("udp://192.0.2.1:50001+69", most),
        ] {
            let endpoints = list(text);
            let builder = self.builder(keyed().payload_len(24)).window(320);
            let receiver = builder.listen_to(endpoints.clone()).unwrap();
            let frames = in_turn(&endpoints, keys, 24);
            let (file, report) = self.pass(receiver, (&frames, usize::MAX), frames.len());
            assert!(file == payloads(0..keys, 24), "{text}: {report:?}");
        }
        let endpoints = list("udp://192.0.2.1:50001+4");
        let layout = keyed().source(SourceField::Destination).payload_len(24);
        let receiver = (self.builder(layout).window(80)).listen_to(endpoints.clone());
        let (frames, expected) = rows(&endpoints, 400, |key, source| source < 3 || key >= late);
        let (file, report) = self.pass(receiver.unwrap(), (&frames, usize::MAX), frames.len());
        assert!(file == expected && report.lost == 2 * late, "{report:?}");
    }
}
