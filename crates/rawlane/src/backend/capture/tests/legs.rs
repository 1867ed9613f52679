use super::*;
use crate::queue::{Arrival, Origin, Source};

fn to(port: u16) -> SocketAddr {
    ([239, 1, 2, 3], port).into()
}

/// Packets to `port`, each with its time in microseconds as its payload.
fn timed(port: u16, times: &[u8]) -> Vec<u8> {
    let order = Order::Little;
    let packet = |&time: &u8| order.block(6, &[0, 0, time.into(), 29, 29], &ipv4(port, &[time]));
    let packets = times.iter().flat_map(packet);
    order
        .section(&[RAW_IP])
        .into_iter()
        .chain(packets)
        .collect()
}

/// Each packet's payload and leg, and the warnings as one text.
fn replay(capture: Capture) -> Result<(Vec<(u8, u8)>, String)> {
    let (mut source, mut packets) = (Replay::new(capture), Vec::new());
    loop {
        let mut room = crate::memory::Slices::new(1);
        let mut datagrams = room.list();
        let Some(Arrival::Lent(lent)) = source.next(1, &mut datagrams)? else {
            break;
        };
        let datagrams = datagrams.finish();
        assert_eq!(lent.times, [u64::from(datagrams[0][0]) * 1000]);
        packets.push((datagrams[0][0], lent.leg));
    }
    assert!(source.has_ended());
    assert_eq!(source.legs().len(), 2);
    Ok((packets, source.warnings().join("\n")))
}

#[test]
fn a_leg_in_the_same_capture() {
    let file = [timed(6000, &[1]), timed(5000, &[2]), timed(6000, &[3])].concat();
    let expected = (vec![(1, 1), (2, 0), (3, 1)], String::new());
    for capture in [
        from_file(&file),
        from_pipe(&file),
        from_pipe(&file).destination(to(5000)),
    ] {
        assert_eq!(replay(capture.backup_to(to(6000))).unwrap(), expected);
    }
    for (main, backup) in [(5000, 7000), (7000, 5000)] {
        let capture = from_pipe(&file).destination(to(main)).backup_to(to(backup));
        let (packets, warnings) = replay(capture).unwrap();
        assert_eq!(packets, [(2, u8::from(backup == 5000))]);
        assert!(
            warnings.contains("no packets to 239.1.2.3:7000"),
            "{warnings}"
        );
    }
    assert!(replay(from_pipe(&file).destination(to(7000)).backup_to(to(7001))).is_err());
}

#[test]
fn a_second_capture_is_merged_by_time() {
    let merged = |main: &[u8], backup: &[u8]| replay(from_file(main).backup(from_file(backup)));
    let main = timed(5000, &[1, 4, 5]);
    let (packets, warnings) = merged(&main, &timed(6000, &[2, 3, 5, 9])).unwrap();
    assert_eq!(
        packets,
        [(1, 0), (2, 1), (3, 1), (4, 0), (5, 0), (5, 1), (9, 1)]
    );
    assert_eq!(warnings, "");

    let (_, warnings) = merged(&main, &timed(6000, &[6, 7])).unwrap();
    assert!(
        warnings.contains("ends before the other begins"),
        "{warnings}"
    );

    let damaged = [timed(6000, &[2]), vec![0xff; 20]].concat();
    let (packets, warnings) = merged(&main, &damaged).unwrap();
    assert_eq!(packets, [(1, 0), (2, 1), (4, 0), (5, 0)]);
    assert!(
        warnings.contains("only the other leg goes on"),
        "{warnings}"
    );
    assert!(merged(&damaged, &damaged).is_err());

    let error = merged(&main, &[timed(6000, &[2]), timed(7000, &[3])].concat()).unwrap_err();
    assert!(
        error.to_string().contains(r#"backup_to("239.1.2.3:7000")"#),
        "{error}"
    );
}

#[test]
fn only_a_whole_ethernet_frame_is_given_as_the_origin() {
    let framed = |packet: &[u8]| [&[2; 12][..], &[8, 0], packet].concat();
    let whole = framed(&ipv4(5000, b"fits"));
    let mut frames = vec![whole.clone(), framed(&ipv4(5000, &[1; 100]))];
    frames.extend(
        fragments(&ipv4(5000, &[2; 20]), 1, 16)
            .iter()
            .map(|part| framed(part)),
    );
    let mut source = Replay::new(from_pipe(&Order::Little.pcap(0xa1b2_c3d4, 1, 60, &frames)));
    for (frame, missing) in [(Some(&whole[..]), 0), (None, 82), (None, 0)] {
        let mut room = crate::memory::Slices::new(1);
        let mut datagrams = room.list();
        let Ok(Some(Arrival::Lent(received))) = source.next(1, &mut datagrams) else {
            panic!("a datagram is missing");
        };
        assert_eq!(received.missing, missing);
        assert_eq!(
            received.origins.origin(0).addresses().map(|both| both.0),
            "192.0.2.1:1234".parse().ok()
        );
        match received.origins.origin(0) {
            Origin::Frame(bytes) | Origin::RawFrame(bytes) => assert_eq!(Some(bytes), frame),
            Origin::Addresses { destination, .. } => {
                assert_eq!((destination, frame), (to(5000).into(), None))
            }
        }
    }
}
