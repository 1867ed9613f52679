use super::*;

const CAMERA: &str = "v=0
o=- 1443716955 1443716955 IN IP4 192.0.2.7
s=Camera 1
t=0 0
a=group:DUP primary secondary
m=video 50000 RTP/AVP 112
c=IN IP4 239.100.9.10/32
a=source-filter: incl IN IP4 239.100.9.10 192.0.2.7
a=rtpmap:112 raw/90000
a=fmtp:112 sampling=YCbCr-4:2:2; width=1280; height=720; depth=10; PM=2110GPM; 
a=ts-refclk:ptp=IEEE1588-2008:39-A7-94-FF-FE-07-CB-D0:37
a=mid:primary
m=video 50020 RTP/AVP 112
c=IN IP4 239.101.9.10/32
a=source-filter:incl IN IP4 239.101.9.10 198.51.100.7
a=rtpmap:112 raw/90000
a=mid:secondary
";

fn parsed(text: &str, media: Option<&str>) -> Description {
    Description::parse(text.as_bytes(), media).unwrap()
}

fn summary(description: &Description) -> String {
    let legs = description.legs.iter().map(Endpoints::to_string);
    let format = description.format.map_or("none", |format| format.name());
    format!("{format} {}", legs.collect::<Vec<_>>().join(" "))
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let expected = parsed(CAMERA, None);
    assert_eq!(
        summary(&expected),
        "st2110-20 udp://192.0.2.7@239.100.9.10:50000 udp://198.51.100.7@239.101.9.10:50020"
    );
    assert_eq!((expected.sender, expected.notes.len()), (None, 0));

    let wide = |unit: fn(u16) -> [u8; 2]| {
        let text = format!("\u{feff}{}", CAMERA.replace('\n', "\r\n"));
        text.encode_utf16().flat_map(unit).collect()
    };
    let texts = [
        CAMERA.replace('\n', "\r\n"),
        CAMERA.replace('\n', "\r"),
        CAMERA.replace('\n', "\r\r\n"),
        CAMERA.replace('\n', " \n\n \t\n   "),
        CAMERA.replace(' ', " \t"),
        CAMERA.trim_end().into(),
        format!("\u{feff}{CAMERA}\0"),
        format!("SDP:\n{CAMERA}# a comment\n"),
        CAMERA.replace("t=0 0", "t=now\nx=1\na=x-unknown\na=x-other:1 2 3"),
        CAMERA.replace("o=- 1443716955 1443716955", "o=Some Maker 1.5 x"),
        CAMERA.replace("raw", "RAW").replace("incl", "INCL"),
        CAMERA.replace("; ", ";\n\n  "),
        CAMERA.replace("c=", "C = ").replace("m=", "m= "),
        format!("{CAMERA}\0\0\r\n"),
    ];
    let (before, after) = CAMERA.split_once("Camera").unwrap();
    let latin = [before.as_bytes(), b"Cam\xe9ra", after.as_bytes()].concat();
    let others = [wide(u16::to_le_bytes), wide(u16::to_be_bytes), latin];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(
            Description::parse(&bytes, None),
            Ok(expected.clone()),
            "{text}"
        );
    }
}

#[test]
fn addresses_senders_and_formats_are_taken_in_each_form() {
    let audio = "m=audio 5004 RTP/AVP 97\na=rtpmap:97 L24/48000/2";
    let group = "c=IN IP4 232.1.2.3/8";
    let filter = "a=source-filter: incl IN IP4";
    for (lines, expected) in [
        (
            format!("c=IN IP4 127.0.0.1\n{audio}"),
            "rtp udp://127.0.0.1:5004",
        ),
        (
            format!("c=IN IP4 127.0.0.1\n{audio}\n{group}"),
            "rtp udp://232.1.2.3:5004",
        ),
        (
            format!("{audio}\nc=IN IP6 FF15::1"),
            "rtp udp://[ff15::1]:5004",
        ),
        (
            format!("{group}\n{filter} * 192.0.2.7\n{audio}"),
            "rtp udp://192.0.2.7@232.1.2.3:5004",
        ),
        (
            format!("{group}\n{filter} 232.9.9.9 192.0.2.7\n{audio}"),
            "rtp udp://232.1.2.3:5004",
        ),
        (
            format!("{group}\n{filter} * 0.0.0.0\n{audio}"),
            "rtp udp://232.1.2.3:5004",
        ),
        (
            format!("{group}\n{filter} * 192.0.2.7\n{audio}\n{filter} * 192.0.2.8"),
            "rtp udp://192.0.2.8@232.1.2.3:5004",
        ),
        (
            format!("{group}\n{audio}\n{filter} * 192.0.2.7 192.0.2.8\na=ssrc-group:DUP 1 2"),
            "rtp udp://192.0.2.7@232.1.2.3:5004 udp://192.0.2.8@232.1.2.3:5004",
        ),
        (
            format!("a=group:DUP b a\n{group}\n{audio}\na=mid:a\nm=audio 6 RTP/AVP 10\na=mid:b"),
            "rtp udp://232.1.2.3:6 udp://232.1.2.3:5004",
        ),
        (
            format!("a=group:DUP a b\n{group}\nm=audio 0 RTP/AVP 10\na=mid:a\n{audio}\na=mid:b"),
            "rtp udp://232.1.2.3:5004",
        ),
        (
            format!("m=application 7148 udp spead\n{group}/16"),
            "spead udp://232.1.2.3+15:7148",
        ),
        (
            format!("m=application 50001/2 udp x\n{group}"),
            "none udp://232.1.2.3:50001+1",
        ),
    ] {
        let description = parsed(&format!("v=0\n{lines}"), None);
        assert_eq!(summary(&description), expected, "{lines}");
        assert!(
            description.notes.is_empty() && !description.is_unkeyed,
            "{lines}"
        );
    }
    assert!(parsed(&format!("v=0\n{group}\nm=video 1234 udp mpeg"), None).is_unkeyed);
    let unicast = format!("v=0\nc=IN IP4 192.0.2.1\n{audio}\n{filter} * 192.0.2.7");
    assert_eq!(parsed(&unicast, None).sender, "192.0.2.7".parse().ok());
    assert!(parsed(&format!("{unicast} 192.0.2.8"), None).notes[0].contains("any sender"));
    assert!(parsed(&unicast.replace("incl", "excl"), None).notes[0].contains("--match"));
}

#[test]
fn of_several_streams_the_first_is_taken_unless_another_is_chosen() {
    let text = format!("{CAMERA}m=audio 5004 RTP/AVP 10\nc=IN IP4 239.1.1.1\na=mid:sound");
    let first = parsed(&text, None);
    assert_eq!(first.legs, parsed(CAMERA, None).legs);
    assert!(first.notes[0].contains("2 (audio 10, port 5004)"));
    for choice in ["2", "AUDIO", "sound"] {
        let chosen = parsed(&text, Some(choice));
        assert_eq!(summary(&chosen), "rtp udp://239.1.1.1:5004");
        assert!(chosen.notes.is_empty());
    }
    let mistake = Description::parse(text.as_bytes(), Some("3")).unwrap_err();
    assert!(mistake.contains("--media one of 1 (video raw, port 50000), 2"));
}

#[test]
fn a_leg_that_is_not_sent_is_left_out_with_a_warning() {
    let main = "st2110-20 udp://192.0.2.7@239.100.9.10:50000";
    let second = "st2110-20 udp://198.51.100.7@239.101.9.10:50020";
    let cut = CAMERA.split("m=video 50020").next().unwrap();
    for (text, expected, left_out) in [
        (CAMERA.replace("239.101.9.10", "0.0.0.0"), main, "secondary"),
        (format!("{CAMERA}a=inactive"), main, "secondary"),
        (cut.into(), main, "secondary"),
        (CAMERA.replace("239.100.9.10", "0.0.0.0"), second, "primary"),
    ] {
        let description = parsed(&text, None);
        assert_eq!(summary(&description), expected);
        assert!(description.notes[0].contains(left_out));
    }
    // A sender that has yet to start is waited for.
    let idle = CAMERA.replace("a=mid", "a=inactive\na=mid");
    assert_eq!(parsed(&idle, None), parsed(CAMERA, None));
}

#[test]
fn each_mistake_is_named() {
    for (text, mistake) in [
        (String::new(), "no line `v=0`"),
        ("v=0\ns=x\n".into(), "no `m=` line"),
        (CAMERA.repeat(3000), "larger than 1 MiB"),
        (CAMERA.replace("video 50000", "video 70000"), "line 6"),
        (CAMERA.replace("t=0 0\n", "\r\n\r\nnonsense\n"), "line 6"),
        (CAMERA.replace("c=IN IP4 239.100.9.10/32", ""), "c=IN IP4"),
        (
            CAMERA.replace("239.100.9.10/32", "camera.local"),
            "host names",
        ),
        (CAMERA.replace("/32", "/32/0"), "count of addresses"),
        (CAMERA.replace("/32", "/32/9999"), "1024"),
        (CAMERA.replace("50000", "50000/2"), "layers"),
        (CAMERA.replace(".10 192.0.2.7", ".10"), "no source filter"),
        (CAMERA.replace("RTP/AVP", "RTP/SAVP"), "encrypted"),
        (CAMERA.replace("RTP/AVP", "TCP/RTP/AVP"), "RTP/AVP or udp"),
    ] {
        let message = Description::parse(text.as_bytes(), None).unwrap_err();
        assert!(message.contains(mistake), "{mistake}: {message}");
    }
}

#[test]
fn a_file_that_is_cut_or_damaged_anywhere_gives_a_stream_or_a_message() {
    for at in 0..CAMERA.len() {
        let damaged = [0, b' ', b'/', b'\n', 0xff].map(|byte| {
            let mut bytes = CAMERA.as_bytes().to_vec();
            bytes[at] = byte;
            bytes
        });
        for bytes in damaged
            .iter()
            .map(Vec::as_slice)
            .chain([&CAMERA.as_bytes()[..at]])
        {
            match Description::parse(bytes, None) {
                Ok(description) => assert!(!description.legs.is_empty()),
                Err(mistake) => assert!(!mistake.contains(char::is_control), "{mistake}"),
            }
        }
    }
}
