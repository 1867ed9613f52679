//! Streams that spead2, ffmpeg and GStreamer send, and files that baseband writes and reads.

mod correlator;
mod of_our_streams;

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
            // A stream that the clock starts is read packet by packet until it has been learned.
            let options = "--backend mlx5 --format spead --idle-timeout 2s --flush-after 1m";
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
            let options = "--backend mlx5 --format rtp --idle-timeout 2s --flush-after 1m";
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

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn ffmpeg_s_description_gives_each_of_its_streams() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let inputs = "-f lavfi -i testsrc=s=64x48:d=1 -f lavfi -i sine=r=48000:d=1";
        let (video, audio) = (
            "-map 0 -c:v rawvideo -pix_fmt uyvy422",
            "-map 1 -c:a pcm_s16be",
        );
        let ffmpeg = |outputs: &str| {
            let command = format!("ffmpeg -nostdin -v error {inputs} {outputs}");
            scratch.shell(&command).exits(0).stdout
        };
        ffmpeg(&format!(
            "{video} -f rawvideo video.raw {audio} -f s16be audio.raw"
        ));
        let send = format!("{video} -f rtp rtp://{GROUP} {audio} -f rtp rtp://239.1.2.4:5002");
        scratch.write("live.sdp", &ffmpeg(&send));
        let receivers = ["video", "audio"].map(|media| {
            let options = format!("--media {media} --idle-timeout 2s -o {media}");
            let mut running = scratch.start(&format!("recv live.sdp {options}"));
            running.wait_for_line("listening");
            (media, running)
        });
        ffmpeg(&send);
        for (media, running) in receivers {
            running.finish().exits(0);
            scratch.assert_holds(media, &scratch.read(&format!("{media}.raw")));
        }
    });
}

fn check_media(program: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/media.py");
    let command = format!("python3 -B '{script}' '{RAWLANE}' {program}");
    in_sim("--lossless", || _ = Scratch::new().shell(&command).exits(0));
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn gstreamer_s_audio_and_video_come_out_exact_and_keep_their_timing() {
    check_media("gstreamer");
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn ffmpeg_s_audio_and_video_come_out_exact_and_keep_their_timing() {
    check_media("ffmpeg");
}
