//! Streams that spead2 and ffmpeg send, and files that baseband writes and reads.

use std::env;

use serde_json::json;

use crate::common::*;

/// Runs one of the functions in `peers.py`.
fn peer(scratch: &Scratch, arguments: &str) {
    let folder = env::var("RAWLANE_WITNESSES").expect("run scripts/witnesses");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/peers.py");
    let command = format!("'{folder}/python/bin/python' '{script}' {arguments}");
    scratch.shell(&command).exits(0);
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn spead2_s_heaps_come_out_as_their_data() {
    in_sim("--lossless", || {
        // Bits of heap address, bytes of data, heaps from one set of descriptors to the next, and
        // whether every packet has the item pointers.
        for flavour in [
            "40 500 1000 0",
            "48 65536 7 0",
            "48 8192 1 0",
            "48 4096 9 1",
        ] {
            let scratch = Scratch::new();
            let options = "--backend mlx5 --format spead --idle-timeout 2s";
            let running = scratch.listen(&format!("udp://{GROUP} {options}"));
            peer(&scratch, &format!("send_heaps {flavour}"));
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("sent"));
            assert_reports(
                &scratch.ledger("report.json"),
                json!({"lost": 0, "warnings": []}),
            );
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn spead2_s_packets_are_predicted() {
    in_sim("--lossless", || {
        for (heap_packets, repeats_pointers) in [(1, 0), (16, 1), (16, 0)] {
            let scratch = Scratch::new();
            let options = "--backend mlx5 --format spead --idle-timeout 2s";
            let running = scratch.listen(&format!("udp://{GROUP} {options}"));
            let heaps = 8000 / heap_packets;
            peer(
                &scratch,
                &format!("send_data {heaps} {heap_packets} {repeats_pointers}"),
            );
            running.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("sent"));
            // Unless pointers are repeated, a heap's first and last packets have other lengths, and
            // its second shows the usual header again.
            let each_heap = if heap_packets > 1 && repeats_pointers == 0 {
                3
            } else {
                0
            };
            assert_read_in_full(&scratch.ledger("report.json"), 8 + each_heap * heaps);
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn ffmpeg_s_packets_are_predicted() {
    let audio = "-f lavfi -i sine=r=48000:d=20:samples_per_frame=240 -c:a pcm_s16be -f rtp";
    let transport = "-f lavfi -i testsrc=d=4 -c:v mpeg2video -q:v 1 -g 1 -f rtp_mpegts";
    in_sim("--lossless", || {
        for stream in [audio, transport] {
            let scratch = Scratch::new();
            let options = "--backend mlx5 --format rtp --idle-timeout 2s";
            let running = scratch.listen(&format!("udp://{GROUP} {options}"));
            let send =
                format!("ffmpeg -nostdin -v error -readrate 10 {stream} 'rtp://{GROUP}?ttl=1'");
            scratch.shell(&send).exits(0);
            running.finish().exits(0);
            let report = scratch.ledger("report.json");
            assert!(report["received"].as_u64() > Some(500), "{report}");
            assert_reports(&report, json!({"lost": 0, "warnings": []}));
            assert_read_in_full(&report, 8);
        }
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn baseband_reads_vdif_whose_gaps_are_marked_invalid() {
    // Four threads, 125 frames a second. One gap spans the end of a second.
    let lost: Vec<_> = [1, 2, 700].into_iter().chain(490..520).collect();
    for (version, format) in [(0, "vdif"), (1, "vdif"), (3, "vdif"), (0, "vtp")] {
        let scratch = Scratch::new();
        peer(&scratch, &format!("write_vdif {version}"));
        let whole = scratch.read("whole.vdif");
        let frames = whole
            .chunks(1032)
            .enumerate()
            .filter(|(index, _)| !lost.contains(index));
        let packets = frames.map(|(index, frame)| match format {
            "vtp" => [&(index as u64).to_le_bytes(), frame].concat(),
            _ => frame.to_vec(),
        });
        scratch.write("in.pcap", &capture(packets));
        let options = format!("--format {format} --keep-headers -o out.vdif --report report.json");
        scratch.run(&format!("recv in.pcap {options}")).exits(0);
        assert_reports(&scratch.ledger("report.json"), json!({"lost": lost.len()}));
        let lost: Vec<_> = lost.iter().map(usize::to_string).collect();
        peer(&scratch, &format!("check_vdif {}", lost.join(" ")));
    }
}
