//! A queue for each source, and several threads. Whatever comes, the blocks and the report are those
//! of a capture of the same frames.

use std::io::Cursor;
use std::net::UdpSocket;
use std::ops::Range;
use std::time::Duration;

use rawlane::frames::Filter;
use rawlane::{
    Backend, Block, Capture, ErrorKind, Format, Layout, Queue, Receiver, ReceiverBuilder, Report,
    SourceField,
};

use crate::common::{in_empty_network, in_sim, nic, payload, wait_until};
use crate::kinds::{PLAIN, assert_fails, finish, take_blocks};
use crate::traffic::{Path, Quirk, pcap};

const LEN: usize = 64;
const WINDOW: usize = 128;
const HEAP_PACKETS: u64 = 4;
const GROUP: &str = "239.1.2.3:5000";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    /// A source's number, and then a key.
    Plain,
    /// As that, with more pieces than a scatter list or one interleaved key holds.
    Reordered,
    BySender,
    Spead,
}

impl Kind {
    fn layout(self) -> Layout {
        let plain = Layout::new(12, "4:u64be".parse().unwrap()).unwrap();
        let field = |text: &str| text.parse::<SourceField>().unwrap();
        match self {
            Self::Plain => plain.source(field("0:u32be")),
            Self::Reordered => Self::Plain.layout().pattern("0:1@1,0:1@0".parse().unwrap()),
            Self::BySender => plain.source(field("sender")),
            Self::Spead => Layout::preset(Format::Spead).source(field("item:0x4101")),
        }
    }

    fn datagram(self, source: u64, key: u64, run: u64) -> Vec<u8> {
        let immediate = |id: u64, value: u64| 1 << 63 | id << 48 | value;
        let header = match self {
            Self::Plain | Self::Reordered | Self::BySender => {
                [&(source as u32).to_be_bytes()[..], &key.to_be_bytes()].concat()
            }
            Self::Spead => [
                0x5304_0206_0000_0006,
                immediate(1, key / HEAP_PACKETS),
                immediate(2, HEAP_PACKETS * LEN as u64),
                immediate(3, key % HEAP_PACKETS * LEN as u64),
                immediate(4, LEN as u64),
                immediate(0x4101, source),
                0x4300 << 48,
            ]
            .map(u64::to_be_bytes)
            .concat(),
        };
        [header, payload(key << 16 | source << 4 | run, LEN)].concat()
    }
}

#[derive(Default, PartialEq)]
struct Output {
    bytes: Vec<u8>,
    present: Vec<bool>,
    /// Each block's segment, first key and length.
    blocks: Vec<(u64, u64, usize)>,
}

impl Output {
    fn add(&mut self, block: Block) {
        block.write_to(&mut self.bytes).unwrap();
        self.present.extend(block.present());
        (self.blocks).push((block.segment(), block.first_key(), block.len()));
    }
}

/// How long a gap has lasted depends on the host's clock.
fn untimed_sources(report: &Report) -> Vec<rawlane::SourceReport> {
    let mut sources = report.sources.clone();
    sources.iter_mut().for_each(|one| one.lost_time = None);
    sources
}

struct Rig {
    kind: Kind,
    receiver: Receiver,
    destination: &'static str,
    /// Those that send, and each one's port.
    ports: Vec<Option<u16>>,
    /// The next key, and how often the count has begun again.
    key: u64,
    run: u64,
    sent: Vec<Vec<u8>>,
    output: Output,
}

fn builder(kind: Kind) -> ReceiverBuilder {
    let builder = Receiver::builder(kind.layout()).window(WINDOW);
    builder.flush_after(Duration::MAX).block_packets(256)
}

impl Rig {
    fn new(kind: Kind, sources: u16, options: impl Fn(ReceiverBuilder) -> ReceiverBuilder) -> Self {
        Self::on(GROUP, kind, sources, options)
    }

    fn on(
        destination: &'static str,
        kind: Kind,
        sources: u16,
        options: impl Fn(ReceiverBuilder) -> ReceiverBuilder,
    ) -> Self {
        let builder = options(builder(kind).backend(Backend::Mlx5).ring(4096));
        let address = format!("udp://{destination}").parse().unwrap();
        Self {
            kind,
            receiver: builder.listen(address).unwrap(),
            destination,
            ports: (1000..1000 + sources).map(Some).collect(),
            key: 1024,
            run: 0,
            sent: Vec::new(),
            output: Output::default(),
        }
    }

    fn frame(&self, source: usize, key: u64) -> Option<Vec<u8>> {
        let sender = match self.destination.starts_with('[') {
            true => format!("[2001:db8::9]:{}", self.ports[source]?),
            false => format!("192.0.2.9:{}", self.ports[source]?),
        };
        let datagram = self.kind.datagram(source as u64, key, self.run);
        Some(Path::new(&sender, self.destination).frame(&datagram, Quirk::None))
    }

    /// Sends so many rows, and in the place of each packet those with the keys that `change` gives.
    fn send_with(&mut self, rows: u64, mut change: impl FnMut(usize, u64) -> Vec<u64>) {
        for key in self.key..self.key + rows {
            for source in 0..self.ports.len() {
                for key in change(source, key) {
                    let Some(frame) = self.frame(source, key) else {
                        continue;
                    };
                    nic::inject(&frame);
                    self.sent.push(frame);
                }
            }
            if key % 16 == 15 {
                self.catch_up();
            }
        }
        self.key += rows;
    }

    /// Does not call the receiver.
    fn inject_row(&mut self) {
        for source in 0..self.ports.len() {
            let frame = self.frame(source, self.key);
            self.sent.extend(frame.inspect(|frame| nic::inject(frame)));
        }
        self.key += 1;
    }

    fn send(&mut self, rows: u64) {
        self.send_with(rows, |_, key| vec![key]);
    }

    /// Threads may be left with up to half a ring, and some packets are held.
    fn catch_up(&mut self) {
        let least = self.sent.len().saturating_sub(1024) as u64;
        wait_until("the receiver has taken the packets", || {
            take_blocks(&mut self.receiver, |block| self.output.add(block));
            self.receiver.report().received >= least
                || self.sent.len() < 4 * WINDOW * self.ports.len()
        });
    }

    fn copied(&mut self) -> u64 {
        let sent = self.sent.len() as u64;
        wait_until("all packets are placed", || {
            take_blocks(&mut self.receiver, |block| self.output.add(block));
            self.receiver.report().received == sent
        });
        self.receiver.report().copied
    }

    /// Sends until `WINDOW` rows have no more than so many copies.
    fn settle_at(&mut self, most: u64) {
        self.send(4 * WINDOW as u64);
        wait_until("the sources have their queues", || {
            let before = self.copied();
            self.send(WINDOW as u64);
            self.copied() - before <= most
        });
    }

    fn settle(&mut self) {
        self.settle_at(0);
    }

    #[track_caller]
    fn finish(mut self) -> Report {
        finish(&mut self.receiver, |block| self.output.add(block));
        let capture = Capture::from_reader(Cursor::new(pcap(&self.sent))).unwrap();
        let (mut reader, mut right) =
            (builder(self.kind).read(capture).unwrap(), Output::default());
        while let Some(block) = reader.recv().unwrap() {
            right.add(block);
        }
        let (report, expected) = (self.receiver.report().clone(), reader.report());
        let counts = |one: &Report| (one.outcomes, one.lost, one.restarts, one.reordered);
        assert_eq!(counts(&report), counts(expected), "{:?}", report.warnings);
        assert_eq!(untimed_sources(&report), untimed_sources(expected));
        assert_eq!(self.output.blocks, right.blocks);
        assert!(self.output == right, "the blocks differ from a capture's");
        report
    }
}

#[test]
fn each_sender_gets_a_queue_and_is_then_not_copied() {
    in_sim("--strict", || {
        let destinations = [GROUP, "192.0.2.1:5000", "[ff15::1]:5000"];
        for (kind, destination) in [Kind::Plain, Kind::BySender, Kind::Spead]
            .into_iter()
            .zip(destinations)
        {
            for (backend, threads) in [(Backend::Mlx5, 1), (Backend::Mlx5, 3), (Backend::Verbs, 2)]
            {
                println!("{kind:?} {backend:?} {threads}");
                let options = |builder: ReceiverBuilder| builder.backend(backend).threads(threads);
                let mut rig = Rig::on(destination, kind, 4, |builder| {
                    options(builder).timestamps(threads == 3)
                });
                rig.settle();
                let before = rig.copied();
                rig.send(600);
                assert_eq!(rig.copied(), before);
                let report = rig.finish();
                assert_eq!((report.lost, &report.warnings[..]), (0, &[][..]));
            }
        }
    });
}

#[test]
fn a_new_queue_is_read_in_time_although_the_shared_one_is_never_empty() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 8, |builder| builder.ring(2048));
        // These keep the shared queue busy.
        rig.ports[..6].fill(Some(1000));
        wait_until("two sources are not copied", || {
            while rig.sent.len() as u64 - rig.receiver.report().received < 1300 {
                rig.inject_row();
            }
            let block = rig.receiver.recv_timeout(Duration::ZERO).unwrap();
            block.into_iter().for_each(|block| rig.output.add(block));
            let report = rig.receiver.report();
            assert_eq!((report.lost, report.unplaced), (0, 0));
            report.outcomes.placed > report.copied + 1000
        });
        rig.finish();
    });
}

#[test]
fn threads_go_on_after_the_card_has_stopped_the_shared_queue() {
    in_sim("", || {
        let mut rig = Rig::new(Kind::Plain, 2, |builder| builder.threads(2));
        rig.ports[1] = rig.ports[0];
        rig.send(4 * WINDOW as u64);
        rig.copied();
        let before = rig.sent.len() as u64;
        nic::fault("receive-error");
        wait_until("packets come again", || {
            (0..16).for_each(|_| rig.inject_row());
            take_blocks(&mut rig.receiver, drop);
            rig.receiver.report().outcomes.placed > before + 500
        });
        finish(&mut rig.receiver, drop);
        assert!(rig.receiver.report().warnings[0].contains("it has been reset"));
    });
}

#[test]
fn one_sources_loss_costs_the_others_no_copy() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.settle();
        let before = rig.copied();
        rig.send_with(1024, |source, key| {
            Vec::from_iter((source != 2 || key % 50 != 0).then_some(key))
        });
        assert!((200..=1024).contains(&(rig.copied() - before)));
        rig.settle();
        let lost: Vec<_> = rig
            .finish()
            .sources
            .iter()
            .map(|one| one.lost > 0)
            .collect();
        assert_eq!(lost, [false, false, true, false]);
    });
}

#[test]
fn sources_that_come_late_stop_and_return_on_another_port_get_their_queues() {
    in_sim("--strict", || {
        for (kind, threads) in [(Kind::Plain, 1), (Kind::Spead, 2)] {
            let mut rig = Rig::new(kind, 4, |builder| builder.threads(threads));
            rig.ports[3] = None;
            rig.settle();
            rig.ports[3] = Some(2000);
            rig.settle();
            rig.ports[1] = None;
            rig.send(3000);
            rig.settle();
            rig.ports[1] = Some(2001);
            rig.settle();
            // The shared queue and the sources' own give no order between them, so the row at which
            // the late source is noticed is not a capture's. Each payload is looked for instead.
            let Rig {
                mut receiver,
                mut output,
                sent,
                ..
            } = rig;
            finish(&mut receiver, |block| output.add(block));
            let placed = (output.bytes.chunks(LEN).zip(&output.present)).filter(|slot| *slot.1);
            let mut placed: Vec<_> = placed.map(|(payload, _)| payload).collect();
            let mut sent: Vec<_> = sent
                .iter()
                .map(|frame| &frame[frame.len() - LEN..])
                .collect();
            placed.sort_unstable();
            sent.sort_unstable();
            assert!(placed == sent, "{:?}", receiver.report());
            let lost = receiver.report().sources.iter().map(|one| one.lost > 0);
            assert_eq!(lost.collect::<Vec<_>>(), [false, true, false, false]);
        }
    });
}

#[test]
fn a_source_that_returns_while_the_others_have_a_backlog_loses_nothing_more() {
    in_sim("--strict", || {
        let cases = [
            (Kind::Plain, 1, 400),
            (Kind::Plain, 1, 120),
            (Kind::Spead, 2, 400),
        ];
        for (kind, threads, silence) in cases {
            let mut rig = Rig::new(kind, 3, |builder| builder.threads(threads));
            rig.settle();
            let port = rig.ports[0].take();
            (0..silence).for_each(|_| rig.inject_row());
            rig.ports[0] = port;
            (0..300).for_each(|_| rig.inject_row());
            rig.send(256);
            assert_eq!(rig.finish().lost, silence);
        }
    });
}

#[test]
fn a_restart_from_new_ports_waits_for_the_backlog_of_the_last_run() {
    in_sim("--strict", || {
        for (kind, threads) in [(Kind::Plain, 1), (Kind::Spead, 1), (Kind::Plain, 2)] {
            println!("{kind:?} {threads}");
            let mut rig = Rig::new(kind, 4, |builder| builder.threads(threads));
            rig.settle();
            (0..300).for_each(|_| rig.inject_row());
            (rig.key, rig.run, rig.ports) = (0, 1, (2000..2004).map(Some).collect());
            (0..600).for_each(|_| rig.inject_row());
            rig.settle();
            let report = rig.finish();
            assert_eq!((report.restarts, report.lost, report.unplaced), (1, 0, 0));
        }
    });
}

#[test]
fn so_it_does_for_packets_that_it_has_overtaken() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.settle();
        let rows = (rig.key..rig.key + 30).flat_map(|key| (0..4).map(move |source| (source, key)));
        let last = Vec::from_iter(rows.flat_map(|(source, key)| rig.frame(source, key)));
        rig.sent.extend(last.clone());
        (rig.key, rig.run, rig.ports) = (0, 1, (2000..2004).map(Some).collect());
        (0..100).for_each(|_| rig.inject_row());
        take_blocks(&mut rig.receiver, |block| rig.output.add(block));
        last.iter().for_each(|frame| nic::inject(frame));
        (0..200).for_each(|_| rig.inject_row());
        rig.settle();
        assert_eq!(rig.finish().restarts, 1);
    });
}

#[test]
fn so_do_new_ports_on_the_same_count() {
    in_sim("--strict", || {
        for threads in [1, 2] {
            let mut rig = Rig::new(Kind::Plain, 4, |builder| builder.threads(threads));
            rig.settle();
            (0..300).for_each(|_| rig.inject_row());
            rig.ports = (2000..2004).map(Some).collect();
            (0..600).for_each(|_| rig.inject_row());
            rig.settle();
            finish(&mut rig.receiver, drop);
            let report = rig.receiver.report();
            assert_eq!(
                (report.outcomes.placed, report.lost),
                (rig.sent.len() as u64, 0),
                "{threads} threads: {:?}",
                report.outcomes
            );
        }
    });
}

#[test]
fn one_source_that_restarts_in_a_backlog_does_not_move_the_others() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.settle();
        (0..100).for_each(|_| rig.inject_row());
        let (reboot, before) = (rig.key, rig.sent.len() as u64);
        rig.ports[0] = Some(2000);
        for key in reboot..reboot + 600 {
            for source in 0..4 {
                let key = if source == 0 { key - reboot } else { key };
                nic::inject(&rig.frame(source, key).unwrap());
            }
        }
        finish(&mut rig.receiver, drop);
        let report = rig.receiver.report();
        assert_eq!(
            (report.outcomes.placed, report.restarts),
            (before + 3 * 600, 0)
        );
    });
}

#[test]
fn gaps_of_unequal_length_in_a_backlog_make_no_packet_late() {
    in_sim("--strict", || {
        for threads in [1, 2] {
            let mut rig = Rig::new(Kind::Plain, 4, |builder| builder.threads(threads));
            rig.settle();
            let (ports, gaps) = (rig.ports.clone(), [20..3000, 400..3400]);
            for row in 0..3600 {
                let port = |at: usize| ports[at].filter(|_| !gaps[at % 2].contains(&row));
                rig.ports = (0..4).map(port).collect();
                rig.inject_row();
            }
            rig.send(256);
            assert_eq!(rig.finish().unplaced, 0);
        }
    });
}

#[test]
fn a_stray_that_lies_ahead_holds_up_none_of_its_sources_packets() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.settle();
        let stray = rig.frame(1, rig.key + 400).unwrap();
        nic::inject(&stray);
        rig.sent.push(stray);
        (0..600).for_each(|_| rig.inject_row());
        assert_eq!(rig.finish().outcomes.stray, 1);
    });
}

#[test]
fn a_duplicate_of_a_source_that_lags_is_no_sign_of_a_restart() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 3, |builder| builder);
        rig.settle();
        let first = rig.key;
        rig.send_with(600, |source, key| match (source, key - first) {
            (1.., _) => vec![key],
            (_, 100) => vec![key - 40, key - 40],
            (_, 40..) => vec![key - 40],
            _ => Vec::new(),
        });
        let report = rig.finish();
        assert_eq!((report.outcomes.duplicate, report.outcomes.late), (1, 0));
    });
}

#[test]
fn a_source_whose_clock_steps_ahead_makes_no_other_late() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.settle();
        let step = 2 * WINDOW as u64;
        rig.send_with(3000, |source, key| {
            vec![key + step * u64::from(source == 3)]
        });
        finish(&mut rig.receiver, drop);
        let (report, rows) = (rig.receiver.report(), rig.sent.len() as u64 / 4);
        for other in &report.sources[..3] {
            // The output may end with a few rows that only that source has come to.
            assert!(
                other.placed == rows && other.lost <= WINDOW as u64 / 4,
                "{report:?}"
            );
        }
    });
}

#[test]
fn random_faults_give_what_a_capture_gives() {
    in_sim("--strict", || {
        let seeds: Range<u64> =
            0..std::env::var("RAWLANE_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
        for seed in seeds {
            let kind = [Kind::Plain, Kind::Spead, Kind::BySender][seed as usize % 3];
            let (mut random, threads) = (fastrand::Rng::with_seed(seed), 1 + seed as usize % 2);
            println!("seed {seed}");
            let mut rig = Rig::new(kind, 3, |builder| builder.threads(threads));
            rig.settle();
            for _ in 0..4 {
                let (one_in, mut skips) = (random.u64(20..400), [false; 3]);
                rig.send_with(256, |source, key| match random.u64(..one_in) {
                    _ if std::mem::take(&mut skips[source]) => Vec::new(),
                    0 => Vec::new(),
                    1 => vec![key, key],
                    2 if key % 4 != 3 => {
                        skips[source] = true;
                        vec![key + 1, key]
                    }
                    _ => vec![key],
                });
                rig.send(16);
                match random.u8(..4) {
                    0 => rig.key += 4 * random.u64(WINDOW as u64..1000),
                    1 => (rig.key, rig.run) = (0, rig.run + 1),
                    2 => {
                        let silent = random.usize(..3);
                        rig.send_with(400, |source, key| {
                            Vec::from_iter((source != silent).then_some(key))
                        });
                    }
                    _ => {}
                }
                rig.send(512);
            }
            rig.finish();
        }
    });
}

#[test]
fn sources_that_share_a_sender_are_copied_and_the_others_are_not() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 4, |builder| builder);
        rig.ports[1] = rig.ports[0];
        rig.settle_at(2 * WINDOW as u64);
        // One turns out to have two as well.
        rig.ports[2] = rig.ports[3];
        rig.send(2000);
        assert_eq!(rig.finish().lost, 0);
    });
}

#[test]
fn another_receiver_of_the_group_is_not_cut_off() {
    in_sim("--strict", || {
        let mut rig = Rig::new(Kind::Plain, 2, |builder| builder);
        rig.settle();
        let other = UdpSocket::bind("0.0.0.0:0").unwrap();
        (other.join_multicast_v4(&[239, 1, 2, 3].into(), &[192, 0, 2, 1].into())).unwrap();
        wait_until("the queues are closed", || {
            rig.send(16);
            !rig.receiver.report().warnings.is_empty()
        });
        rig.send(512);
        let before = rig.copied();
        rig.send(64);
        assert_eq!(rig.copied() - before, 128);
        finish(&mut rig.receiver, drop);
        let report = rig.receiver.report();
        assert!(report.lost == 0 && report.warnings[0].contains("has joined 239.1.2.3"));
    });
}

#[test]
fn past_the_cards_queues_sources_are_copied_with_a_warning() {
    in_sim("", || {
        // The software NIC has 255, of which this leaves the shared one and two more.
        crate::common::expect_complaint("at most 255 queues can have flows");
        let mut others = PLAIN.frames().ring(2).build().unwrap();
        for port in 6000..6252 {
            others
                .join(Filter::udp(Path::unicast(port).endpoint()))
                .unwrap();
        }
        let mut rig = Rig::new(Kind::Plain, 3, |builder| builder);
        rig.settle_at(WINDOW as u64);
        let before = rig.copied();
        rig.send(16);
        assert_eq!(rig.copied() - before, 16);
        finish(&mut rig.receiver, drop);
        let report = rig.receiver.report();
        assert!(report.lost == 0 && report.warnings[0].contains("no queue of their own"));
    });
}

#[test]
fn threads_on_sockets_give_what_one_does() {
    in_empty_network(|| {
        for (kind, addresses) in [
            (Kind::Plain, "5000"),
            (Kind::Spead, "5000+3"),
            (Kind::BySender, "5000+1"),
        ] {
            let senders: Vec<_> = (0..4)
                .map(|_| UdpSocket::bind("127.0.0.1:0").unwrap())
                .collect();
            let [one, three] = [1, 2].map(|threads| {
                let builder = builder(kind).backend(Backend::Socket).threads(threads);
                let addresses: rawlane::Endpoints =
                    format!("udp://127.0.0.1:{addresses}").parse().unwrap();
                let mut receiver = builder.listen_to(addresses.clone()).unwrap();
                let (mut output, mut sent) = (Output::default(), 0_u64);
                for key in 0..3000 {
                    for (source, socket) in senders.iter().enumerate() {
                        if (key + 7 * source as u64) % 401 != 400 {
                            let to = addresses[source % addresses.len()].address();
                            socket
                                .send_to(&kind.datagram(source as u64, key, 0), to)
                                .unwrap();
                            sent += 1;
                        }
                    }
                    wait_until("the sockets have room", || {
                        take_blocks(&mut receiver, |block| output.add(block));
                        key % 16 > 0 || receiver.report().received + 1200 > sent
                    });
                }
                finish(&mut receiver, |block| output.add(block));
                let report = receiver.report();
                assert_eq!((report.outcomes.placed, report.lost), (sent, 12_000 - sent));
                assert!(report.predicted > sent * 9 / 10);
                assert_eq!((report.copied, report.hit_rate), (sent, 0.0));
                (output, untimed_sources(report), report.reordered)
            });
            assert!(one == three, "{kind:?}");
        }
    });
}

#[test]
fn sources_that_take_turns_over_several_threads_sockets_lose_nothing() {
    in_empty_network(|| {
        let builder = builder(Kind::Plain).window(512);
        let addresses: rawlane::Endpoints = "udp://127.0.0.1:5000+1".parse().unwrap();
        let builder = builder.backend(Backend::Socket).threads(2);
        let mut receiver = builder.listen_to(addresses.clone()).unwrap();
        let (socket, mut bytes) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Vec::new());
        let (mut output, mut sent) = (Output::default(), 0_u64);
        for key in 0..8000 {
            for source in 0..2 {
                let (datagram, to) = (Kind::Plain.datagram(source, key, 0), key as usize / 64 % 2);
                socket.send_to(&datagram, addresses[to].address()).unwrap();
                bytes.extend_from_slice(&datagram[datagram.len() - LEN..]);
                sent += 1;
            }
            wait_until("the sockets have room", || {
                take_blocks(&mut receiver, |block| output.add(block));
                key % 16 > 0 || receiver.report().received + 1200 > sent
            });
        }
        finish(&mut receiver, |block| output.add(block));
        assert_eq!((receiver.report().lost, receiver.report().unplaced), (0, 0));
        assert!(output.bytes == bytes);
    });
}

#[test]
fn more_threads_than_queues_are_refused() {
    in_sim("", || {
        let listen =
            |builder: ReceiverBuilder| builder.listen(format!("udp://{GROUP}").parse().unwrap());
        let listed = Kind::Plain.layout().sources("0-1".parse().unwrap());
        for (builder, text) in [
            (
                Receiver::builder(Layout::rtp()).threads(2),
                "one source has one queue",
            ),
            (
                Receiver::builder(listed).threads(3),
                "give threads(2) or less",
            ),
            (builder(Kind::Plain).threads(0), "from 1 to 64"),
        ] {
            assert_fails(listen(builder), ErrorKind::InvalidInput, text);
        }
        let read = builder(Kind::Plain).threads(2).read_datagrams([[0]]);
        assert_fails(read, ErrorKind::InvalidInput, "leave out threads()");
    });
}

#[test]
fn the_sources_share_an_interleaved_key_and_a_late_one_brings_another() {
    in_sim("--strict", || {
        for threads in [1, 2] {
            let mut rig = Rig::new(Kind::Reordered, 2, |builder| {
                builder.queue(Queue::Interleaved).threads(threads)
            });
            rig.settle();
            rig.send_with(20, |source, key| {
                vec![key; usize::from(source == 0 || key % 16 != 5)]
            });
            rig.ports.push(Some(1002));
            rig.settle();
            // The row at which the late source is noticed need not be a capture's.
            finish(&mut rig.receiver, |block| rig.output.add(block));
            let slots = rig.output.bytes.chunks(LEN).zip(&rig.output.present);
            let mut placed = Vec::from_iter(slots.filter(|slot| *slot.1).map(|slot| slot.0));
            let swapped = |frame: &Vec<u8>| {
                let pairs = frame[frame.len() - LEN..].chunks(2);
                Vec::from_iter(pairs.flat_map(|pair| [pair[1], pair[0]]))
            };
            let mut sent = Vec::from_iter(rig.sent.iter().map(swapped));
            placed.sort();
            sent.sort();
            assert!(placed == sent, "{:?}", rig.receiver.report());
        }
    });
}
