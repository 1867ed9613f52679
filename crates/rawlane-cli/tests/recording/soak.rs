//! One recorder through restarts, loss and rotation, with a monitor that comes and goes and a
//! scraper. `RAWLANE_SOAK_PACKETS` sets its length.
//!
//! Payloads are small and go 64 to a system call, and each file is checked and removed once it is
//! finished, so that a long run takes little CPU and disk.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use rawlane::Receiver;
use serde_json::json;

use crate::service::{METRICS, SOURCES, STREAM, ask, assert_agree, scrape};
use crate::*;

const RUNS: u64 = 8;
const FILES: u64 = 100;
/// In each run.
const GAPS: u64 = 200;
const DATAGRAM_LEN: usize = 17;
const PER_SEND: usize = 64;
/// The report's lists grow with the gaps and the files, and the allocator keeps some pages.
const MOST_GROWTH: u64 = 2 << 20;

/// Two sources, and runs of so many keys.
#[derive(Clone, Copy)]
struct Plan(u64);

impl Plan {
    /// The payload of a slot of the output, or 0 where it is not sent.
    fn payload(self, position: u64) -> u64 {
        let (key, spacing) = (position / 2 % self.0, self.0 / GAPS);
        let is_lost = key % spacing == spacing / 2 && key / spacing % 2 == position % 2;
        (position + 1) * u64::from(!is_lost)
    }

    #[track_caller]
    fn check(self, first: u64, bytes: &[u8]) {
        for (position, payload) in (first..).zip(bytes.chunks(8)) {
            assert!(
                payload == self.payload(position).to_le_bytes(),
                "slot {position}"
            );
        }
    }

    /// Gives how many packets it has sent.
    fn send(self, run: u64, socket: &UdpSocket) -> u64 {
        let (mut batch, mut sent, end) = (Vec::new(), 0, 2 * self.0 * (run + 1));
        let mut sends = 0;
        for position in 2 * self.0 * run..end {
            if let payload @ 1.. = self.payload(position) {
                batch.extend_from_slice(&(position / 2 % self.0).to_be_bytes());
                batch.push([3, 7][position as usize % 2]);
                batch.extend_from_slice(&payload.to_le_bytes());
                sent += 1;
            }
            // A sender that is held up within a row would have the rest of that given up.
            let is_full = position % 2 == 1 && batch.len() >= (PER_SEND - 1) * DATAGRAM_LEN;
            if is_full || (position + 1 == end && !batch.is_empty()) {
                socket.send_to(&batch, STREAM).unwrap();
                batch.clear();
                sends += 1;
                if sends % 32 == 0 {
                    wait_for_room();
                }
            }
        }
        sent
    }
}

/// Until the recorder's socket can take 32 more sends, even with the kernel's default buffer.
fn wait_for_room() {
    let queued = || {
        let sockets = fs::read_to_string("/proc/net/udp").unwrap();
        let own = sockets
            .lines()
            .find(|line| line.contains(":1388 "))
            .expect("the recorder listens");
        u64::from_str_radix(&own.split_whitespace().nth(4).unwrap()[9..], 16).unwrap()
    };
    while queued() > 64 << 10 {
        thread::sleep(Duration::from_micros(200));
    }
}

#[allow(unsafe_code, reason = "no crate of ours sets this option")]
fn segmenting_socket() -> UdpSocket {
    let (socket, len) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        DATAGRAM_LEN as libc::c_int,
    );
    let value = (&raw const len).cast();
    // SAFETY: the value is an `int`, and outlives the call.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_UDP,
            libc::UDP_SEGMENT,
            value,
            4,
        )
    };
    assert_eq!(status, 0);
    socket
}

/// The bytes of private memory, the descriptors and the threads. The blocks' shared memory has a
/// fixed size. Each is the least of several looks, as visitors have descriptors while they stay.
fn footprint(process: u32) -> [u64; 3] {
    let count = |what: &str| {
        fs::read_dir(format!("/proc/{process}/{what}"))
            .unwrap()
            .count() as u64
    };
    let look = |_| {
        thread::sleep(Duration::from_millis(20));
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let private = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        [
            private.unwrap().trim().parse::<u64>().unwrap() << 10,
            count("fd"),
            count("task"),
        ]
    };
    (0..25).map(look).fold([u64::MAX; 3], |least, one| {
        [0, 1, 2].map(|at| least[at].min(one[at]))
    })
}

/// Takes a few blocks and leaves. Gives how many it has checked.
fn visit(name: &str, plan: Plan) -> u64 {
    let mut monitor = Receiver::attach(name).unwrap();
    let next = || monitor.recv_timeout(Duration::from_millis(50)).unwrap();
    let check = |block: rawlane::Block| {
        plan.check(
            2 * (block.segment() * plan.0 + block.first_key()),
            block.payload(),
        );
    };
    std::iter::from_fn(next).take(4).map(check).count() as u64
}

/// Ends the visitors, also if the test fails.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_long_recording_stays_flat_and_its_metrics_report_and_files_agree() {
    in_empty_network(|| {
        let packets =
            env::var("RAWLANE_SOAK_PACKETS").map_or(1_000_000, |text| text.parse().unwrap());
        let plan = Plan(u64::div_ceil(packets, 2 * RUNS * GAPS) * GAPS + GAPS);
        let (scratch, name) = (Scratch::new(), format!("soak-{}", std::process::id()));
        let (bytes, file_len) = (16 * RUNS * plan.0, (RUNS * plan.0).div_ceil(FILES) * 16);
        let mut running = scratch.listen(&format!(
            "udp://{STREAM} {SOURCES} --backend socket --memory 32MiB --rotate-size {file_len} \
             --gaps gaps.csv --share {name} --metrics {METRICS} --flush-after 200ms"
        ));
        let path = |number: u64| scratch.path(&format!("out-{number:06}"));
        let check_file = |number: u64| {
            let file = fs::read(path(number)).unwrap();
            assert_eq!(file.len() as u64, file_len.min(bytes - number * file_len));
            plan.check(number * file_len / 8, &file);
            fs::remove_file(path(number)).unwrap();
        };
        let (is_over, is_paused) = (AtomicBool::new(false), AtomicBool::new(false));
        let (seen, scrapes) = (AtomicU64::new(0), AtomicU64::new(0));
        let goes_on = || {
            thread::sleep(Duration::from_millis(50));
            !is_over.load(Relaxed)
        };
        let (mut sent, mut checked, mut footprints) = (0, 0, Vec::new());
        thread::scope(|scope| {
            let _over = Over(&is_over);
            scope.spawn(|| {
                while goes_on() {
                    if !is_paused.load(Relaxed) {
                        seen.fetch_add(visit(&name, plan), Relaxed);
                    }
                }
            });
            scope.spawn(|| {
                let mut before = scrape();
                while goes_on() {
                    let now = scrape();
                    assert!(before.iter().all(|(name, count)| now[name] >= *count));
                    assert!(ask(b"\0\r\n").starts_with("HTTP/1.1 400"));
                    scrapes.fetch_add(1, Relaxed);
                    before = now;
                }
            });
            let socket = segmenting_socket();
            for run in 0..RUNS {
                sent += plan.send(run, &socket);
                while path(checked + 1).exists() {
                    check_file(checked);
                    checked += 1;
                }
                if run == 1 || run == RUNS - 1 {
                    let due = bytes / RUNS * (run + 1);
                    wait_until("all is written", || {
                        goes_on() && scrape()["written_bytes_total"] == due
                    });
                    is_paused.store(true, Relaxed);
                    footprints.push(footprint(running.id()));
                    let open = printed(
                        &scratch,
                        &format!("ls -l /proc/{}/fd || true", running.id()),
                    );
                    assert!(!open.contains("out-000000") || run == 1, "{open}");
                    is_paused.store(false, Relaxed);
                }
            }
        });
        wait_until("all are counted", || {
            scrape()["packets_total{outcome=\"placed\"}"] == sent
        });
        let metrics = scrape();
        running.wait_for_line("segment 7 began");
        running.signal("TERM");
        running.finish().exits(0);

        let (report, files) = (scratch.ledger("report.json"), bytes.div_ceil(file_len));
        (checked..files).for_each(check_file);
        assert_agree(&metrics, &report);
        assert_reports(
            &report,
            json!({"received": sent, "lost": RUNS * GAPS, "restarts": RUNS - 1, "files": files, "written_bytes": bytes}),
        );
        let mut position = 0;
        for segment in report["segments"].as_array().unwrap() {
            let file = format!("out-{:06}", position / file_len);
            let first_key = position / 16 % plan.0;
            assert_reports(
                segment,
                json!({"file": file, "offset": position % file_len, "first_key": first_key}),
            );
            position += 16 * segment["keys"].as_u64().unwrap();
        }
        assert_eq!(position, bytes);
        assert_eq!(
            printed(&scratch, "wc -l <gaps.csv"),
            format!("{}\n", RUNS * GAPS + 1)
        );

        let (early, late) = (footprints[0], footprints[1]);
        let summary = format!(
            "{sent} packets, {files} files, {seen:?} blocks monitored, {scrapes:?} scrapes; bytes of \
             private memory, descriptors and threads were {early:?} after a quarter and {late:?} at the end\n"
        );
        if let Some(path) = env::var_os("RAWLANE_SOAK_SUMMARY") {
            fs::write(path, &summary).unwrap();
        }
        assert!(sent >= packets && seen.load(Relaxed) > 0, "{summary}");
        assert!(
            late[0] <= early[0] + MOST_GROWTH && late[1..] == early[1..],
            "{summary}"
        );
    });
}
