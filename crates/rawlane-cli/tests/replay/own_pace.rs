//! A stream at the pace of its format's own clock.

use super::*;

fn times(input_len: usize, options: &str) -> Vec<u64> {
    let scratch = Scratch::new();
    scratch.write("in", &vec![0; input_len]);
    scratch
        .run(&format!("send in out.pcapng --start-at {START} {options}"))
        .exits(0);
    written(&scratch, "out.pcapng")
        .iter()
        .map(|packet| packet.0)
        .collect()
}

/// Two pictures of four lines, each of which is one packet of 40 bytes.
fn video(options: &str) -> Vec<u64> {
    let times = times(
        320,
        &format!("--format st2110-20 --image-size 16x4 --fps 50 {options}"),
    );
    times.iter().map(|time| time / 1000).collect()
}

#[test]
fn a_picture_is_spread_over_its_period_by_default() {
    assert_eq!(
        video(""),
        [0, 4800, 9600, 14_400, 20_000, 24_800, 29_600, 34_400]
    );
    assert_eq!(video("--speed 4")[3..5], [3600, 5000]);
    assert_eq!(video("--rate 1kpps")[7], 7000);
    assert_eq!(video("--pace none"), [0; 8]);
}

#[test]
fn audio_keeps_its_sample_rate_and_a_radio_stream_does_when_told() {
    let audio = "--format rtp --encoding L16 --channels 2 --sample-rate 48k --payload-len 192";
    assert_eq!(times(3 * 192, audio), [0, 1_000_000, 2_000_000]);
    let vdif = "--format vdif --frame-rate 125 --payload-len 8000";
    assert_eq!(times(16_000, vdif), [0, 0]);
    assert_eq!(
        times(16_000, &format!("{vdif} --pace format")),
        [0, 8_000_000]
    );
}
