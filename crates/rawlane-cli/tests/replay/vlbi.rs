//! Files of VDIF and CODIF frames, which are played as they are.

use super::*;

type Frame = fn(Option<(u32, u32)>, usize) -> Vec<u8>;

/// With its second and its number, or else invalid and without them.
fn vdif(time: Option<(u32, u32)>, len: usize) -> Vec<u8> {
    let (second, number) =
        time.map_or((1 << 31, 0), |(second, number)| (second, 48 << 24 | number));
    let words = [second, number, (len as u32 + 32) / 8, 1 << 26, 0, 0, 0, 0];
    [words.map(u32::to_le_bytes).concat(), payload(7, len)].concat()
}

fn codif(time: Option<(u32, u32)>, len: usize) -> Vec<u8> {
    let ((second, number), mut words) = (time.unwrap_or_default(), [0; 16]);
    words[..4].copy_from_slice(&[number, second, u32::from(time.is_none()) << 17, 1 << 16]);
    (words[7], words[10]) = (len as u32 / 8, 0xfeed_cafe);
    [words.map(u32::to_le_bytes).concat(), payload(7, len)].concat()
}

const FORMATS: [(&str, Frame); 2] = [("vdif", vdif), ("codif", codif)];

/// At 200 frames a second.
fn time(nth: u32) -> Option<(u32, u32)> {
    Some((1000 + nth / 200, nth % 200))
}

fn send(scratch: &Scratch, frames: &[Vec<u8>], options: &str) -> Finished {
    scratch.write("in", &frames.concat());
    scratch.run(&format!(
        "send in out.pcapng --force --start-at {START} {options}"
    ))
}

fn sent(scratch: &Scratch) -> Vec<Vec<u8>> {
    let packets = written(scratch, "out.pcapng").into_iter();
    packets.map(|packet| packet.1).collect()
}

#[test]
fn invalid_frames_without_a_time_hide_no_headers_and_move_no_round() {
    let scratch = Scratch::new();
    for (format, frame) in FORMATS {
        for (timeless, rounds) in [(0..1, 1), (1..2, 1), (0..150, 1), (1..2, 2), (250..260, 2)] {
            let frame =
                |nth: u32| frame(time(nth).filter(|_| !timeless.contains(&(nth % 400))), 8000);
            let frames = Vec::from_iter((0..400 * rounds).map(frame));
            let options = format!("--format {format} --loop {rounds}");
            send(&scratch, &frames[..400], &options).exits(0);
            assert!(sent(&scratch) == frames, "{options}, {timeless:?}");
        }
    }
}

#[test]
fn a_file_keeps_the_pace_that_its_first_second_shows() {
    let scratch = Scratch::new();
    for (format, frame) in FORMATS {
        let frames =
            Vec::from_iter((0..400).map(|nth| frame(time(nth).filter(|_| nth != 1), 8000)));
        let options = format!("--format {format} --pace format");
        send(&scratch, &frames, &options).exits(0);
        assert_eq!(written(&scratch, "out.pcapng")[300].0, 1_500_000_000);
        send(&scratch, &frames[..150], &options)
            .exits(2)
            .says("--frame-rate for a file");
        send(
            &scratch,
            &frames[..150],
            &format!("{options} --frame-rate 200"),
        )
        .exits(0);
    }
}

#[test]
fn a_loop_within_one_second_asks_for_the_rate() {
    let scratch = Scratch::new();
    for (format, frame) in [FORMATS[0], FORMATS[1], ("vtp", vdif)] {
        let frames = Vec::from_iter((0..300).map(|nth| frame(time(nth), 64)));
        let options = format!("--format {format} --loop 3");
        send(&scratch, &frames[..100], &options)
            .exits(0)
            .says("give --frame-rate");
        let told = send(
            &scratch,
            &frames[..100],
            &format!("{options} --frame-rate 200"),
        )
        .exits(0);
        assert!(!told.stderr.contains("warning"), "{}", told.stderr);
        assert!(sent(&scratch)[299].ends_with(&frames[299]), "{format}");
    }
}

#[test]
fn a_bad_header_is_named_by_its_offset() {
    let scratch = Scratch::new();
    let mut frames = Vec::from_iter((0..400).map(|nth| vdif(time(nth), 8000)));
    // With a length that is not whole frames, it is found before anything is sent.
    for len in [2008, 2000] {
        frames[300] = 0x1122_3344_u32.to_le_bytes().repeat(len);
        send(&scratch, &frames, "--format vdif")
            .exits(2)
            .says(&format!("at byte {}", 300 * 8032));
    }
    scratch.write("scan.vdif", &payloads(0..8, 1024));
    scratch
        .run("send scan.vdif out.pcapng --force --format vdif")
        .exits(0)
        .says("is sent as samples");
}
