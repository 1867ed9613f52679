use super::*;

#[test]
fn the_longest_record_is_adjustable() {
    let order = Order::Little;
    let long_comment = order.block(0xbad, &[], &vec![0; 17 << 20]);
    let packet = order.enhanced_packet(0, &ipv4(5000, b"a"));
    let file = [order.section(&[RAW_IP]), long_comment, packet].concat();
    let error = from_pipe(&file).next_payload().unwrap_err().to_string();
    assert!(
        error.contains("limit of 16777216") && error.contains("max_record("),
        "{error}"
    );
    assert_eq!(read(from_file(&file).max_record(18 << 20)).0, [b"a"]);

    let file = pcap(&[ipv4(5000, &[1; 100])]);
    assert_eq!(read(from_pipe(&file).max_record(144)).0.len(), 1);
    assert!(from_pipe(&file).max_record(143).next_payload().is_err());
}

#[test]
fn fragment_memory_is_adjustable() {
    // All 100 datagrams wait for their second half at once.
    let halves: Vec<_> = (0..100)
        .map(|id| fragments(&ipv4(5000, &[id as u8; 1992]), id, 1000))
        .collect();
    let in_turn = [0, 1].map(|half| halves.iter().map(move |parts| parts[half].clone()));
    let file = pcap(&in_turn.into_iter().flatten().collect::<Vec<_>>());

    let (payloads, warnings) = read(from_pipe(&file).fragment_memory(110_000));
    assert_eq!((payloads.len(), &*warnings), (100, ""));
    let (payloads, warnings) = read(from_file(&file).fragment_memory(50_000));
    assert!(
        payloads.len() < 50 && warnings.contains("fragment_memory("),
        "{warnings}"
    );
}
