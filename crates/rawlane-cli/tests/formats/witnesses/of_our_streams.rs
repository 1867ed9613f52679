//! What `send` makes, as spead2, baseband, ffmpeg and Wireshark take it.

use std::fs;

use super::peer;
use crate::common::*;

const HERE: &str = "udp://127.0.0.1:5004";

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn spead2_takes_descriptors_heaps_and_the_stop() {
    in_sim("--lossless", || peer(&Scratch::new(), "take_heaps"));
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn baseband_reads_made_up_frames_and_its_own_come_as_they_were() {
    in_sim("--lossless", || peer(&Scratch::new(), "take_vdif"));
}

/// Sends `in`, and has ffmpeg write `out` from our description of it.
fn through_ffmpeg(scratch: &Scratch, format: &str, output: &str) {
    scratch
        .run(&format!(
            "send in {HERE} {format} --sdp s.sdp --drop 100% --rate 10G"
        ))
        .exits(0);
    let input = "-protocol_whitelist file,udp,rtp -analyzeduration 100000 -i s.sdp";
    let ffmpeg = scratch.start_shell(&format!(
        "exec ffmpeg -nostdin -y -v error {input} {output} out"
    ));
    // RTCP's port is the second that it opens.
    wait_until("ffmpeg listens", || {
        let sockets = ["udp", "udp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
        sockets
            .iter()
            .flatten()
            .any(|table| table.contains(":138D "))
    });
    scratch
        .run(&format!("send in {HERE} {format} --sdp s.sdp"))
        .exits(0);
    ffmpeg.finish().exits(0);
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn ffmpeg_plays_audio_and_video_from_our_description() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..345_600).map(|_| random.u8(..)).collect();
        scratch.write("in", &noise);
        // Each is decoded and cut by its timestamps.
        for (format, output, len) in [
            (
                "rtp --encoding L16 --sample-rate 96k",
                "-t 0.5 -f s16be",
                192_000,
            ),
            (
                "rtp --encoding L24 --channels 4",
                "-t 0.25 -f s24be",
                144_000,
            ),
            (
                "st2110-20 --image-size 1440x6 --sample-bits 8 --fps 50",
                "-t 0.2 -pix_fmt uyvy422 -f rawvideo",
                172_800,
            ),
            (
                "st2110-20 --image-size 64x36 --fps 60000/1001",
                "-frames 30 -c copy -f rawvideo",
                172_800,
            ),
            (
                "st2110-20 --image-size 480x8 --encoding rgb --fps 50",
                "-t 0.2 -f rawvideo",
                115_200,
            ),
        ] {
            through_ffmpeg(&scratch, &format!("--format {format}"), output);
            scratch.assert_holds("out", &noise[..len]);
        }

        let clip = "-f lavfi -i testsrc=d=3:s=160x120 -c:v mpeg2video -g 1 -f mpegts in";
        let pictures = "-frames 25 -f rawvideo";
        let make =
            format!("ffmpeg -y -v error {clip} && ffmpeg -v error -i in {pictures} expected");
        scratch.shell(&format!("exec </dev/null; {make}")).exits(0);
        through_ffmpeg(&scratch, "--format rtp", pictures);
        scratch.assert_holds("out", &scratch.read("expected"));
    });
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn wireshark_reads_every_header() {
    let scratch = Scratch::new();
    scratch.write("in", &[[0, 46].as_slice(), &[7; 46]].concat().repeat(4));
    // The stream, its dissector, the fields to show, and what they are in each packet.
    let streams = [
        (
            "rtp --encoding L16 --payload-len 96 --first-key 65535 --dscp 46 --source-port 777",
            "rtp",
            "ip.dsfield.dscp udp.srcport rtp.p_type rtp.seq rtp.timestamp rtp.marker",
            "46 777 96 65535 48000 0, 46 777 96 0 48024 0",
        ),
        (
            "st2110-20 --image-size 24x2 --sample-bits 8 --payload-type 112 --first-key 7",
            "rtp",
            "rtp.p_type rtp.seq rtp.timestamp rtp.marker",
            "112 7 90000 0, 112 8 90000 1, 112 9 93600 0, 112 10 93600 1",
        ),
        (
            "difi --payload-len 96 --sample-rate 1M --sources 5",
            "vrt",
            "vrt.type vrt.seq vrt.len vrt.sid vrt.oui vrt.ts_int vrt.ts_frac_picosecond",
            "4 0 27 0x00000005 0x6a621e 1 0, 1 0 31 0x00000005 0x6a621e 1 0, \
             1 1 31 0x00000005 0x6a621e 1 24000000",
        ),
        (
            "vita49 --payload-len 96 --sample-rate 48 --first-key 15",
            "vrt",
            "vrt.type vrt.seq vrt.len vrt.ts_int vrt.ts_frac_picosecond",
            "4 0 25 1 0, 1 15 29 1 0, 4 1 25 1 500000000000, 1 0 29 1 500000000000",
        ),
        (
            "gvsp --image-size 16x12 --payload-len 128",
            "gvsp",
            "gvsp.format gvsp.blockid16 gvsp.packetid24 gvsp.sizex gvsp.sizey",
            "0x01 1 0 16 12, 0x03 1 1, 0x03 1 2, 0x02 1 3 12",
        ),
        (
            "moldudp64 --payload-len 150",
            "moldudp64",
            "moldudp64.session moldudp64.sequence moldudp64.count moldudp64.msglen",
            "0000000001 1 0, 0000000001 1 3 46,46,46, 0000000001 4 1 46, 0000000001 5 65535",
        ),
    ];
    let checks = "-o ip.check_checksum:TRUE -o udp.check_checksum:TRUE";
    for (format, dissector, fields, expected) in streams {
        let send = format!("send in wire.pcapng --force --start-at 1 --format {format}");
        scratch.run(&send).exits(0);
        let fields: String = fields
            .split(' ')
            .map(|field| format!(" -e {field}"))
            .collect();
        let sound = "-Y 'udp.checksum.status == 1 && ip.checksum.status == 1 && !_ws.malformed'";
        let tshark =
            format!("tshark -r wire.pcapng {checks} -d udp.port==5000,{dissector} {sound}");
        scratch
            .shell(&format!("{tshark} -T fields {fields} >shown"))
            .exits(0);
        let shown = String::from_utf8(scratch.read("shown")).unwrap();
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let shown: Vec<_> = shown.lines().map(words).collect();
        let shown = shown.join(", ").replace("True", "1").replace("False", "0");
        assert_eq!(shown, expected, "{format}");
    }
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn wireshark_reads_the_formats_of_raw_ethernet() {
    let scratch = Scratch::new();
    scratch.write("in", &[0; 96]);
    for (format, fields, expected) in [
        (
            "ecpri --dst 0xAEFE --sources 258 --vlan-priority 7",
            "eth.dst vlan.priority vlan.id ecpri.revision ecpri.type ecpri.size ecpri.pcid ecpri.seqid",
            [255, 0].map(|count| format!("ff:ff:ff:ff:ff:ff 7 2 1 0x00 52 0x0102 0x{count:02x}80")),
        ),
        (
            "avtp --dst 0x22F0 --sources 7/3/512 --sample-rate 96k --sample-bits 24 --channels 8",
            "aaf.stream_id aaf.seqnum aaf.format_info aaf.nominal_sample_rate aaf.channels_per_frame \
             aaf.bit_depth aaf.stream_data_len",
            [255, 0].map(|count| format!("0x0200000000030007 {count} 0x03 0x0007 8 24 48")),
        ),
    ] {
        let options = "--force --vlan 2 --payload-len 48 --first-key 255";
        scratch
            .run(&format!("send in wire.pcapng {options} --format {format}"))
            .exits(0);
        let fields = fields.replace(' ', " -e ");
        let tshark = "tshark -r wire.pcapng --disable-protocol oran_fh_cus -Y '!_ws.malformed'";
        let shown = scratch.shell(&format!("{tshark} -T fields -E separator=/s -e {fields}"));
        let shown = String::from_utf8(shown.exits(0).stdout).unwrap();
        assert_eq!(Vec::from_iter(shown.lines()), expected, "{format}");
    }
}
