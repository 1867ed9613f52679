//! Context in `inspect` and the report, and recordings in SigMF.

use serde_json::json;

use crate::*;

/// A thousand packets a second.
fn prologue(first: u16, words: u16, tag: u64) -> Vec<u8> {
    let ids = [
        u32::from(first) << 16 | u32::from(words),
        7,
        0x6a_621e,
        0,
        (EPOCH + tag / 1000) as u32,
    ];
    [
        ids.map(u32::to_be_bytes).as_flattened(),
        &(tag % 1000 * 1_000_000_000).to_be_bytes(),
    ]
    .concat()
}

fn context(tag: u64, hertz: u64, bits: u64) -> Vec<u8> {
    let fields = [
        hertz << 20,
        (64_000 / bits) << 20,
        (0xa000_0000 | ((bits - 1) * 0x41)) << 32,
    ];
    [
        &prologue(0x49e0, 14, tag)[..],
        &[8, 0x20, 0x80, 0],
        fields.map(u64::to_be_bytes).as_flattened(),
    ]
    .concat()
}

/// Four samples of 16 bits a packet, a retune at packet 100, and then 8 bits from packet 200 on.
fn radio(first_bits: u64) -> Scratch {
    let packets = |tag: u64| {
        let data = [
            prologue(0x18e0 | tag as u16 & 15, 11, tag),
            payload(tag, 16),
        ]
        .concat();
        match tag {
            10 => vec![context(tag, 100_000_000, first_bits), data],
            100 => vec![context(tag, 433_920_000, first_bits), data],
            150..153 => vec![],
            200 => vec![context(tag, 433_920_000, 8), data],
            _ => vec![data],
        }
    };
    with_capture(&capture((0..300).flat_map(packets)))
}

const RECV: &str = "recv in.pcap --format difi -o rec.sigmf-data --report report.json --force";

#[test]
fn retunes_and_gaps_are_marked_and_another_type_of_sample_gets_another_file() {
    let scratch = radio(16);
    let advice = printed(&scratch, "rawlane inspect in.pcap");
    assert!(
        advice.contains("stream 7: 0.004 MS/s, at 100 MHz, ci16_be")
            && advice.contains("2 changes"),
        "{advice}"
    );
    scratch.run(RECV).exits(0);
    let second = &scratch.ledger("report.json")["segments"][1];
    assert_reports(
        second,
        json!({"cause": "context", "file": "rec.sigmf-data", "offset": 1600}),
    );
    assert_reports(
        &second["context"][0],
        json!({"stream_id": 7, "frequency": 433.92e6}),
    );
    let expected = json!({
        "global": {"core:datatype": "ci16_be", "core:sample_rate": 4000.0},
        "captures": [
            {"core:sample_start": 0, "core:frequency": 1e8, "core:datetime": "2023-11-14T22:13:20Z"},
            {"core:sample_start": 400, "core:frequency": 433.92e6, "core:datetime": "2023-11-14T22:13:20.1Z"},
        ],
        "annotations": [{"core:sample_start": 600, "core:sample_count": 12, "core:label": "lost", "core:comment": "3 packets did not come"}],
    });
    assert_reports(&scratch.json("rec.sigmf-meta"), expected);
    scratch.assert_holds("rec-000001.sigmf-data", &payloads(200..300, 16));
    assert_reports(
        &scratch.json("rec-000001.sigmf-meta"),
        json!({"global": {"core:datatype": "ci8"}}),
    );
}

/// Samples of 12 bits, padded to whole words. After three, the padding has room for a fourth.
fn packed(stream: u8, tag: u64, samples: usize) -> Vec<u8> {
    let digits =
        String::from_iter(values(stream, tag, samples).map(|one| format!("{:03x}", one & 0xfff)));
    let byte = |at: usize| u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap();
    let mut payload = Vec::from_iter((0..3 * samples).map(byte));
    payload.resize(payload.len().next_multiple_of(4), 0xff);
    let mut header = prologue(0x18e0 | tag as u16 & 15, 7 + payload.len() as u16 / 4, tag);
    (header[7], header[8]) = (stream, (8 * (payload.len() - 3 * samples) as u8) << 3);
    [header, payload].concat()
}

fn values(stream: u8, tag: u64, samples: usize) -> impl Iterator<Item = i16> {
    (0..2 * samples as u64)
        .map(move |nth| ((tag * 37 + nth * 601 + u64::from(stream)) % 4096) as i16 - 2048)
}

/// Of 12 bits. Stream 7 loses packet 150, and the first context comes after several blocks.
fn packed_radio(streams: &[u8], samples: usize) -> Scratch {
    let packets = |tag| {
        let context = |&stream: &u8| {
            let mut packet = context(tag, 1_000_000 * u64::from(stream), 12);
            packet[7] = stream;
            packet
        };
        let sent = streams
            .iter()
            .filter(move |&&stream| (stream, tag) != (7, 150));
        let contexts = streams.iter().filter(|_| tag == 2900).map(context);
        Vec::from_iter(contexts.chain(sent.map(|&stream| packed(stream, tag, samples))))
    };
    with_capture(&capture((0..3000).flat_map(packets)))
}

#[test]
fn packed_samples_are_widened_and_sources_become_channels() {
    for (streams, samples) in [(&[7][..], 5), (&[7], 3), (&[7, 8], 4)] {
        let scratch = packed_radio(streams, samples);
        scratch.run(&format!("{RECV} --block-packets 64")).exits(0);
        let mut expected = Vec::new();
        for (tag, nth) in (0..3000).flat_map(|tag| (0..samples).map(move |nth| (tag, nth))) {
            for &stream in streams {
                let own = values(stream, tag, samples).skip(2 * nth).take(2);
                let sent = i16::from((stream, tag) != (7, 150));
                expected.extend(own.flat_map(|one| (one * sent).to_le_bytes()));
            }
        }
        scratch.assert_holds("rec.sigmf-data", &expected);
        let (meta, is_one) = (scratch.json("rec.sigmf-meta"), streams.len() == 1);
        assert_eq!(meta["global"]["core:datatype"], "ci16_le");
        assert_eq!(
            meta["global"]["core:num_channels"].as_u64(),
            (!is_one).then_some(2)
        );
        assert_eq!(
            meta["captures"][0]["core:frequency"].as_f64(),
            is_one.then_some(7e6)
        );
        assert_reports(
            &meta["annotations"][0],
            json!({"core:sample_start": 150 * samples, "core:sample_count": samples}),
        );
        let segment = &scratch.ledger("report.json")["segments"][0];
        assert_reports(segment, json!({"keys": 3000, "payload_len": 4 * samples}));
    }
}

#[test]
fn samples_that_sigmf_cannot_describe_are_still_recorded() {
    let scratch = radio(1);
    scratch.write("rec.sigmf-meta", b"mine");
    scratch
        .run(RECV.trim_end_matches("--force"))
        .exits(2)
        .says("rec.sigmf-meta");
    scratch.shell("rm rec.sigmf-meta").exits(0);
    scratch
        .run(RECV)
        .exits(1)
        .says("no type for samples of ci1;");
    assert!(
        scratch.read("rec.sigmf-data").len() == 3200 && !scratch.path("rec.sigmf-meta").exists()
    );
    recv(&scratch, "-o other.sigmf-data")
        .exits(2)
        .says("--datatype");
}

mod witnesses {
    use super::*;

    #[test]
    #[ignore = "needs the programs that scripts/witnesses installs"]
    fn the_sigmf_package_validates_and_reads_them() {
        let folder = std::env::var("RAWLANE_WITNESSES").expect("run scripts/witnesses");
        let scratch = radio(16);
        scratch.run(RECV).exits(0);
        scratch.write(
            "in.pcap",
            &capture_of_keys((0..50).filter(|&key| key != 9), 16),
        );
        recv(&scratch, "-o own.sigmf-data --datatype rf32_le --sample-rate 1.92M --frequency 1.42GHz --fill skip").exits(0);
        scratch.write("in.pcap", &packed_radio(&[7, 8], 4).read("in.pcap"));
        scratch.run(&RECV.replace("rec.", "two.")).exits(0);
        let script = "import sigmf
for name in 'rec', 'rec-000001', 'own', 'two':
    one = sigmf.sigmffile.fromfile(name + '.sigmf-meta')
    one.validate()
    print(len(one.read_samples()), len(one.get_captures()), len(one.get_annotations()))";
        let read = printed(
            &scratch,
            &format!("'{folder}/python/bin/python' -c \"{script}\""),
        );
        assert_eq!(read, "800 2 1\n800 1 0\n196 2 1\n12000 1 1\n");
    }
}
