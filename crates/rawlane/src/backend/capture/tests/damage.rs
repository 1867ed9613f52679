use super::*;

fn frames() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut payload = || (0..52).map(|_| rng.u8(..)).collect::<Vec<_>>();
    (0..20).map(|_| ipv4(5000, &payload())).collect()
}

fn pcapng_of(order: Order, frames: &[Vec<u8>]) -> Vec<u8> {
    let packets = (frames.iter()).flat_map(|frame| order.enhanced_packet(0, frame));
    order
        .section(&[RAW_IP])
        .into_iter()
        .chain(packets)
        .collect()
}

#[test]
fn any_wrong_bit_in_a_record_s_length_is_an_error() {
    for order in [Order::Little, Order::Big] {
        let classic = order.pcap(0xa1b2_c3d4, 101, 1 << 18, &frames());
        let next_generation = pcapng_of(order, &frames());
        for (file, first, record_len) in [(classic, 24 + 8, 96), (next_generation, 48 + 4, 124)] {
            for (record, bit) in [0, 10, 18]
                .into_iter()
                .flat_map(|r| (0..32).map(move |b| (r, b)))
            {
                let mut file = file.clone();
                file[first + record * record_len + bit / 8] ^= 1 << (bit % 8);
                let (mut capture, mut packets) = (from_pipe(&file), 0);
                let error = loop {
                    match capture.next_payload() {
                        Ok(Some(_)) => packets += 1,
                        Ok(None) => panic!("bit {bit} of record {record} passed for the end"),
                        Err(error) => break error.to_string(),
                    }
                };
                assert!(packets == record && error.contains("damaged"), "{error}");
            }
        }
    }
}

#[test]
fn a_cut_at_any_byte_is_no_damage() {
    let frames = &frames()[..2];
    for file in [pcap(frames), pcapng_of(Order::Big, frames)] {
        let twice = file.repeat(2);
        for len in 24..twice.len() {
            let (payloads, _) = read(from_pipe(&twice[..len]));
            assert_eq!(payloads.len() >= 2, len >= file.len());
        }
    }
}
