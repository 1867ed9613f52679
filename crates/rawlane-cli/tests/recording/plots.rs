//! `--plot`, as an XML parser reads it.

use serde_json::Value;

use crate::*;

/// The picture's texts, and its rectangles as fill, left, top, width and height.
fn parse(scratch: &Scratch) -> (Vec<String>, Vec<(String, [f64; 4])>) {
    let script = r#"
import json, xml.etree.ElementTree as tree
parts = list(tree.parse("plot.svg").getroot().iter())
assert {part.tag.split("}")[1] for part in parts} == {"svg", "style", "rect", "text"}
texts = [part.text for part in parts if part.tag.endswith("text")]
box = lambda part: [float(part.get(name)) for name in ("x", "y", "width", "height")]
print(json.dumps([texts, [(part.get("fill"), box(part)) for part in parts if part.get("width") and part.get("x")]]))
"#;
    let parts: Value =
        serde_json::from_str(&printed(scratch, &format!("python3 -c '{script}'"))).unwrap();
    serde_json::from_value(parts).unwrap()
}

/// Ten seconds, in which the last source loses what it sends from 7.5 s to 8 s.
fn sources(count: u64) -> Scratch {
    let is_sent = |&(key, source): &(u64, u64)| source + 1 < count || !(150..160).contains(&key);
    let all = (0..200).flat_map(|key| (0..count).map(move |source| (key, source)));
    let packet = |(key, source): (u64, u64)| {
        let bytes = [
            &key.to_be_bytes()[..],
            &(source as u16).to_be_bytes(),
            &[1; 125],
        ]
        .concat();
        (key * 50_000, 5000, bytes)
    };
    with_capture(&timed_capture(all.filter(is_sent).map(packet)))
}

#[test]
fn loss_is_drawn_at_its_time_and_source() {
    for (count, rate, heading) in [
        (1, "20 kb/s", "Payload rate"),
        (16, "400 kb/s", "16 sources"),
        (300, "6 Mb/s", "300 sources, 2 to a row"),
    ] {
        let scratch = sources(count);
        recv(
            &scratch,
            "--header-len 10 --source 8:u16be -o out --plot plot.svg",
        )
        .exits(0);
        let (texts, rects) = parse(&scratch);
        for expected in [rate, heading, "10 lost, from 2023-11-14 22:13:20 UTC"] {
            assert!(
                texts.iter().any(|text| text.contains(expected)),
                "{expected} in {texts:?}"
            );
        }
        let axis = rects.iter().find(|(fill, _)| fill == "#888888").unwrap().1;
        let seconds = |x: f64| 10.0 * (x - axis[0]) / axis[2];
        let is_red = |fill: &str| fill[1..3] > fill[5..7];
        // The legend's boxes are 10 high and wide, and the marks of lossy sources lie past the axis.
        let red = rects.iter().filter(|(fill, [x, _, width, height])| {
            is_red(fill) && [*width, *height] != [10.0; 2] && seconds(*x) < 10.0
        });
        let red: Vec<_> = red.map(|(_, place)| place).collect();
        assert!(
            !red.is_empty()
                && red
                    .iter()
                    .all(|[x, _, width, _]| seconds(*x) > 6.9 && seconds(x + width) < 8.6),
            "{red:?}"
        );
        if count > 1 {
            let top = |places: &mut dyn Iterator<Item = &[f64; 4]>| {
                places.map(|place| place[1]).fold(0.0, f64::max)
            };
            let mut blue = rects
                .iter()
                .filter(|(fill, _)| fill[1..3] < fill[5..7])
                .map(|(_, place)| place);
            assert_eq!(
                top(&mut red.into_iter()),
                top(&mut blue),
                "the last row has the loss"
            );
            assert!(texts.contains(&format!("Loss on 1 source, most on {} (10)", count - 1)));
        }
        assert!(scratch.read("plot.svg").len() < 200_000);
    }
}

#[test]
fn a_file_name_stays_text() {
    let scratch = sources(1);
    scratch.write(
        "<a href=\"x\">]]>&amp;\x1b\u{ffff}.pcap",
        &scratch.read("in.pcap"),
    );
    scratch
        .run(&format!("recv ./?a* {LAYOUT} -o out --plot plot.svg"))
        .exits(0);
    assert_eq!(
        parse(&scratch).0[0],
        r#"./<a href="x">]]>&amp;\u{1b}\u{ffff}.pcap"#
    );
}

#[test]
fn a_stream_without_duration_says_so_and_no_file_is_harmed() {
    for count in [0, 1, 50] {
        let scratch = with_capture(&capture_of_keys(0..count, 8));
        recv(&scratch, "-o out --plot plot.svg").exits(0);
        assert!(parse(&scratch).0[2].contains("nothing to draw"));
        recv(&scratch, "-o new --plot in.pcap")
            .exits(2)
            .says("is the input");
        recv(&scratch, "-o new --plot new")
            .exits(2)
            .says("another file");
        assert!(!scratch.path("new").exists());
    }
}
