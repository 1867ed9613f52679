//! Runs the manual's commands and Rust. Those in C and Python are run by those packages' tests.

#[path = "../common/mod.rs"]
mod common;
mod guides;
mod help;
mod links;

use std::net::UdpSocket;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use common::*;
use rawlane::{Backend, Device, DeviceMemory, Endpoints, Layout, Pattern, datagrams};
use rawlane::{Format, GapState, Receiver};
use serde_json::json;

const PACKETS: u64 = 64;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(root().join(folder)).unwrap();
    let files = files.map(|file| file.unwrap().path());
    files
        .filter(|file| file.extension() == Some("md".as_ref()))
        .collect()
}

/// The lines of each of a page's blocks in this language.
fn blocks_of(page: &str, language: &str) -> Vec<String> {
    let opening = format!("```{language}\n");
    let after = page.split(&opening).skip(1);
    after
        .map(|rest| rest.split("```").next().unwrap().into())
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    let readme = vec![root().join("README.md")];
    let pages = [pages_in("docs"), pages_in("docs/guides"), readme].concat();
    let texts = pages.iter().map(|page| fs::read_to_string(page).unwrap());
    texts.flat_map(|text| blocks_of(&text, language)).collect()
}

/// The lines that start with `rawlane` and this subcommand, without their comments.
fn commands(subcommand: &str) -> Vec<String> {
    let (all, start) = (blocks("sh").concat(), format!("rawlane {subcommand} "));
    let lines = all.lines().filter(|line| line.starts_with(&start));
    let found: Vec<_> = lines
        .map(|line| line.split("  #").next().unwrap().replace("eth2", "sim0"))
        .collect();
    assert!(!found.is_empty());
    found
}

fn rtp_packets() -> impl Iterator<Item = Vec<u8>> {
    (0..PACKETS).map(|key| rtp(key as u16, 7, &payload(key, 200)))
}

/// Packets of `len` bytes, each with the fields that `fields` gives it by their offsets.
fn packets_with(len: usize, fields: impl Fn(u64) -> Vec<(usize, Vec<u8>)>) -> Vec<Vec<u8>> {
    let packet = |number| {
        let mut packet = payload(number, len);
        for (at, bytes) in fields(number) {
            packet[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        packet
    };
    (0..PACKETS).map(packet).collect()
}

/// Heaps of one packet from two sources in turn. `extras` are the last three immediate items.
fn spead(extras: impl Fn(u64, u64) -> [u64; 3]) -> Vec<Vec<u8>> {
    packets_with(64 + 128, |number| {
        let (time, source) = (number / 2, number % 2);
        let values = [time + 1, 128, 0, 128]
            .into_iter()
            .chain(extras(time, source));
        let ids = [1, 2, 3, 4, 0x1600, 0x4101, 0x4103];
        let items = values
            .zip(ids)
            .map(|(value, id): (u64, u64)| (0x8000 | id) << 48 | value);
        let words = [0x5304_0206_0000_0007].into_iter().chain(items);
        vec![(0, words.flat_map(u64::to_be_bytes).collect())]
    })
}

fn vdif() -> Vec<Vec<u8>> {
    packets_with(32 + 128, |number| {
        let words = [1000, 40 << 24 | number as u32, 20, 1 << 26, 0, 0, 0, 0];
        vec![(0, words.into_iter().flat_map(u32::to_le_bytes).collect())]
    })
}

/// The files that the commands name.
fn with_files() -> Scratch {
    let scratch = Scratch::new();
    let leg = |last: u8, packets: &[Vec<u8>]| {
        let mut file = capture_of_ports(packets.iter().map(|one| (6000, one.clone())), 65_535);
        let record_len = (file.len() - 24) / packets.len();
        // The address's last byte. Captures' checksums are not looked at.
        (file[24..].chunks_mut(record_len)).for_each(|record| record[16 + 33] = last);
        file
    };
    let all: Vec<_> = rtp_packets().collect();
    let (red, blue) = (leg(1, &[&all[..10], &all[11..]].concat()), leg(2, &all));
    scratch.write("both.pcap", &[&red, &blue[24..]].concat());
    scratch.write("red.pcap", &red);
    scratch.write("blue.pcap", &blue);
    scratch.write("feed.pcap", &capture_of_keys(0..PACKETS, 200));
    scratch.write("samples.bin", &payloads(0..PACKETS, 8192));
    scratch.write("threads.bin", &payloads(0..PACKETS, 8000));
    scratch.write("heaps.bin", &payloads(0..PACKETS, 1024));
    scratch.write("scan.vdif", &vdif().concat());
    scratch.write("audio.pcm", &payloads(0..PACKETS, 1024));
    scratch.write("clip.yuv", &payloads(0..720, 3200));
    let columns = packets_with(200, |number| {
        let [frame, column] = [number / 32, number % 32 * 16].map(|one| (one as u16).to_le_bytes());
        vec![(2, frame.into()), (40, column.into())]
    });
    scratch.write("lidar.pcap", &capture(columns));
    scratch.write("tiles.pcap", &capture(spead(|_, source| [0, 0, source])));
    scratch
        .shell("gzip -k feed.pcap && editcap tiles.pcap tiles.pcapng")
        .exits(0);
    scratch
}

/// Sends what a live command is to hear. Its addresses take turns, or are its sources.
fn send_stream(command: &str, addresses: &Endpoints) {
    let packets = match command {
        _ if command.contains("--format spead") => spead(|time, source| [time << 19, source, 0]),
        _ if command.contains("--format vdif") => vdif(),
        _ => rtp_packets().collect(),
    };
    let sources = match command.contains("--source destination") {
        true => addresses.len(),
        false => 1,
    };
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    for (nth, to) in (0..packets.len()).zip(addresses.iter().cycle()) {
        socket
            .send_to(&packets[nth / sources], to.address())
            .unwrap();
    }
}

/// Sends raw frames with the command's own address and layout, or else with any.
fn send_raw_stream(command: &str, scratch: &Scratch) {
    let (_, rest) = command.split_once("eth://").unwrap();
    let own = rest.split(" -o ").next().filter(|own| own.contains("--"));
    let stream = own.unwrap_or("sim0/0x88B5 --header-len 8 --seq 0:u64be");
    let line = format!("rawlane send heaps.bin eth://{stream} --payload-len 1024");
    scratch.shell(&line).exits(0);
}

fn addresses_of(command: &str) -> Option<Endpoints> {
    command.split(' ').nth(2)?.parse().ok()
}

#[test]
fn each_recv_places_every_packet() {
    in_sim("--lossless", || {
        for command in commands("recv") {
            let (scratch, stream) = (with_files(), addresses_of(&command));
            let mut line = format!("exec {}", command.replace("| ffplay -", ">played"));
            let is_raw = command.contains("eth://");
            if stream.is_some() || is_raw {
                line += " --idle-timeout 1s";
            }
            let report = command.split("--report ").nth(1).map(str::trim);
            if report.is_none() {
                line += " --report report.json";
            }
            println!("{line}");
            let mut running = scratch.start_shell(&line);
            if is_raw {
                running.wait_for_line("listening");
                send_raw_stream(&command, &scratch);
            } else if let Some(addresses) = stream {
                running.wait_for_line("listening");
                send_stream(&command, &addresses);
            }
            running.finish().exits(0);
            let report = scratch.ledger(report.unwrap_or("report.json"));
            if command.contains("everything") {
                // The kernel has frames of its own.
                assert!(report["received"].as_u64() >= Some(PACKETS));
                continue;
            }
            assert_reports(&report, json!({"lost": 0, "outcomes": {"placed": PACKETS}}));
        }
    });
}

#[test]
fn each_send_and_inspect_works() {
    in_sim("--lossless", || {
        let scratch = with_files();
        for command in commands("send") {
            scratch
                .shell(&format!("{command} --report sent.json"))
                .exits(0);
            let report = scratch.json("sent.json");
            let count = |name| report[name].as_u64().unwrap();
            // The clip's 720 lines have four packets each, on two legs.
            let packets = match command.contains("clip.yuv") {
                true => 720 * 4 * 2,
                false => PACKETS,
            };
            assert_eq!(count("sent") + count("dropped"), packets, "{command}");
        }
        for command in commands("inspect") {
            let mut running = scratch.start_shell(&command);
            running.wait_for_line("listening");
            let format = if command.contains("eth://") {
                send_raw_stream("eth://sim0 --format ecpri", &scratch);
                "--format ecpri"
            } else {
                send_stream(&command, &addresses_of(&command).unwrap());
                "--format rtp"
            };
            let advice = String::from_utf8(running.finish().exits(0).stdout).unwrap();
            assert!(advice.contains(format), "{advice}");
        }
    });
}

#[test]
fn each_sim_runs_its_program() {
    let scratch = Scratch::new();
    // Each stands for the reader's own program, and fails unless it finds the card.
    for program in ["receiver", "sender", "test", "program"] {
        scratch.write(program, b"#!/bin/sh\nibv_devices | grep mlx5_\n");
    }
    scratch.write("Makefile", b"check:\n\t./test\n");
    scratch.shell("chmod +x *").exits(0);
    // The witnesses run DPDK's, and the self-test has tests of its own.
    let is_light = |line: &String| !line.contains("dpdk") && !line.contains("selftest");
    let loops = blocks("sh")
        .into_iter()
        .filter(|block| block.starts_with("for "));
    for command in commands("sim").into_iter().filter(is_light).chain(loops) {
        let finished = scratch.shell(&format!("set -e; {command}")).exits(0);
        assert!(
            String::from_utf8_lossy(&finished.stdout).contains("mlx5_"),
            "{command}"
        );
    }
}

#[test]
fn every_block_of_rust_is_in_this_file() {
    let squeezed = |code: &str| code.split_whitespace().collect::<String>();
    let here = squeezed(include_str!("main.rs"));
    for block in blocks("rust") {
        assert!(
            here.contains(&squeezed(&block.replace("eth2", "sim0"))),
            "{block}"
        );
    }
    assert!(blocks("rust").len() >= 4);
}

/// Ends an example that would go on for ever.
struct Enough;

fn enough() {
    panic::resume_unwind(Box::new(Enough));
}

/// Runs `example` until it has had enough of a stream.
fn with_rtp_to(address: &str, example: impl FnOnce() -> anyhow::Result<()> + Send) {
    thread::scope(|scope| {
        let running = scope.spawn(example);
        let mut sequence = 0..;
        wait_until("the example has had enough", || {
            send_all(address, sequence.next().map(|key| rtp(key, 7, b"payload")));
            running.is_finished()
        });
        assert!(running.join().is_err_and(|cause| cause.is::<Enough>()));
    });
}

#[test]
#[rustfmt::skip]
fn the_receivers_get_their_payloads() {
    in_sim("--lossless", || {
        with_rtp_to("239.1.2.3:5004", || {
            let process = |_, payload: &[u8], present: &[bool]| {
                assert!(payload.starts_with(b"payload") && present[0]);
                enough();
            };
            let mut receiver = rawlane::Receiver::builder(rawlane::Layout::rtp()).listen("udp://239.1.2.3:5004".parse()?)?;
            while let Some(block) = receiver.recv()? {
                process(block.first_key(), block.payload(), block.present());
            }
            Ok(())
        });
        with_rtp_to(GROUP, || {
            let process = |payload: &[u8]| {
                assert!(payload.ends_with(b"payload"));
                enough();
            };
            let device = Device::open("sim0", Backend::Auto)?;
            let mut receiver = datagrams::Receiver::builder(&device).ring(1024).build()?;
            receiver.join("udp://239.1.2.3:5000".parse()?)?;
            while let Some(batch) = receiver.recv_timeout(Duration::from_secs(1))? {
                for datagram in batch.iter() {
                    process(datagram.payload()); // lent until the next call
                }
            }
            Ok(())
        });
    });
}

#[test]
#[rustfmt::skip]
fn a_kernel_gets_its_payloads() {
    in_sim("--lossless", || with_rtp_to("239.1.2.3:5004", || {
        let gpu = gpu::Gpu::new(64 << 20);
        let (fd, offset, len, address, allocation) = (gpu.file.clone(), gpu::OFFSET, gpu.len, gpu.address, ());
        let launch_kernel = |address, _, len| assert_eq!(gpu.bytes(address, len), b"payload");
        let when_it_is_done = |callback: Box<dyn FnOnce() + Send>| {
            thread::spawn(callback).join().unwrap();
            enough();
        };
        let memory = DeviceMemory::dmabuf(&fd, offset, len, address)?.owned_by(allocation);
        let builder = rawlane::Receiver::builder(Layout::rtp()).device_memory(memory);
        let mut receiver = builder.listen("udp://239.1.2.3:5004".parse()?)?;
        while let Some(block) = receiver.recv()? {
            launch_kernel(block.address(), block.len(), block.payload_len());
            when_it_is_done(Box::new(move || drop(block)));
        }
        Ok(())
    }));
}

#[test]
#[rustfmt::skip]
fn a_feeds_messages_are_handed_over() {
    struct Book(Vec<(u64, Vec<u8>)>);
    impl Book {
        fn apply(&mut self, key: u64, messages: &[u8]) {
            self.0.push((key, messages.into()));
        }
    }
    let example = || -> anyhow::Result<()> {
        let packet = [&b"SESSION  1"[..], &7_u64.to_be_bytes(), &[0, 1, 0, 1, 9]].concat();
        let mut receiver = Receiver::builder(Layout::preset(Format::MoldUdp64)).read_datagrams([packet])?;
        let mut book = Book(Vec::new());
        while !receiver.is_finished() {
            receiver.recv_messages(Duration::MAX, |messages| book.apply(messages.first_key, messages.payload))?;
        }
        assert_eq!(book.0, [(7, vec![0, 1, 9])]);
        Ok(())
    };
    example().unwrap();
}

#[test]
#[rustfmt::skip]
fn a_feeds_gap_is_asked_for_and_filled() {
    let mold = |number: u64| [&b"SESSION  1"[..], &number.to_be_bytes(), &[0, 1, 0, 1, number as u8]].concat();
    let example = || -> anyhow::Result<()> {
        let (requests, asked) = std::sync::mpsc::channel();
        let mut receiver = Receiver::builder(Layout::preset(Format::MoldUdp64))
            .on_gap_event(move |gap| if gap.state == GapState::Opened { _ = requests.send((gap.key, gap.len)); })
            .backup("udp://233.54.12.2:26477".parse()?, None)
            .listen("udp://233.54.12.1:26477".parse()?)?;
        let retransmissions = receiver.retransmissions()?; // on any thread: retransmissions.push(&answer)?

        for leg in ["233.54.12.1:26477", "233.54.12.2:26477"] {
            send_all(leg, [1, 3].map(mold));
        }
        // On this thread, the answer is there before the receiver next looks at its clock.
        wait_until("the gap has been asked for", || {
            receiver.recv_within(Duration::ZERO).unwrap();
            asked.try_recv().inspect(|gap| assert_eq!(*gap, (2, 1))).is_ok()
        });
        retransmissions.push(&mold(2))?;
        assert_eq!(receiver.recv()?.unwrap().first_key(), 2);
        Ok(())
    };
    in_sim("--lossless", || example().unwrap());
}

#[test]
#[rustfmt::skip]
fn the_pattern_parts_x_from_y() -> anyhow::Result<()> {
    // X and Y take turns in the payload. Each gets an array with a row of 512 bytes a packet.
    let layout = Layout::new(8, "0:u64be".parse()?)?.pattern(Pattern::new([(0, 256), (1, 256), (0, 256), (1, 256)])?);

    let scratch = Scratch::new();
    scratch.write("one.pcap", &capture_of_keys([0], 1024));
    let capture = rawlane::Capture::open(scratch.path("one.pcap"))?;
    let block = rawlane::Receiver::builder(layout).read(capture)?.recv()?.unwrap();
    let sent = payload(0, 1024);
    assert_eq!(block.array(1).unwrap(), [&sent[256..512], &sent[768..]].concat());
    Ok(())
}

#[test]
#[rustfmt::skip]
fn the_sender_goes_round_its_pool() {
    at_peer(|| {
        let socket = UdpSocket::bind(GROUP).unwrap();
        socket.join_multicast_v4(&[239, 1, 2, 3].into(), &[0; 4].into()).unwrap();
        std::io::Write::write_all(&mut std::io::stderr(), b"listening\n").unwrap();
        assert_eq!(receive_all(&socket, 32), vec![vec![7; 1400]; 32]);
    });
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let mut peer = scratch.start_peer();
        peer.wait_for_line("listening");
        let mut buffers = 0..3000;
        let mut fill = |buffer: &mut [u8]| buffers.next().map_or_else(enough, |_| buffer.fill(7));
        let example = || -> anyhow::Result<()> {
            let device = Device::open("sim0", Backend::Auto)?;
            let mut pool = device.pool(1024, 1400)?;
            let mut sender = datagrams::Sender::builder(&device).build()?;
            let group = sender.resolve("239.1.2.3:5000".parse()?)?;
            let mut burst = Vec::new();
            loop {
                while burst.len() < 32 && let Some(mut buffer) = pool.take() {
                    fill(&mut buffer);
                    burst.push(buffer);
                }
                sender.send(&mut burst, &group)?;    // takes what there is room for
                sender.reap(|_buffer, _result| {})?; // a dropped buffer is free again
            }
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(example)).is_err_and(|cause| cause.is::<Enough>()));
        peer.finish().exits(0);
    });
}
