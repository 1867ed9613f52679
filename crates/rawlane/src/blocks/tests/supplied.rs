//! Datagrams from memory, most of which are copied in runs. A tap makes each go by itself.

use super::*;

/// With loss, repeats, swaps, runts, another session, and a wrap of the 16-bit key.
fn rough_rtp(payload_len: usize, count: u64) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(count);
    let mut datagrams: Vec<Vec<u8>> = Vec::new();
    for key in 65_000..65_000 + count {
        let header = [&[0x80, 96][..], &(key as u16).to_be_bytes(), &[7; 8]].concat();
        let payload = (key..).map(|byte| (byte % 251) as u8).take(payload_len);
        datagrams.push(header.into_iter().chain(payload).collect());
        let last = datagrams.len() - 1;
        match random.u32(..300) {
            _ if last < 100 => {}
            0 => drop(datagrams.pop()),
            1 => datagrams.push(datagrams[last - 3].clone()),
            2 => datagrams.swap(last, last - 1),
            3 => datagrams[last].truncate(random.usize(..12 + payload_len)),
            4 => datagrams[last][11] = 8,
            _ => {}
        }
    }
    datagrams
}

fn outcome(builder: ReceiverBuilder, datagrams: &[Vec<u8>]) -> Outcome {
    let receiver = builder.read_datagrams(datagrams.to_vec()).unwrap();
    Outcome::of(receiver.pump, true).unwrap()
}

/// Gives the outcome of reading every packet in full.
#[track_caller]
fn compare(builder: impl Fn() -> ReceiverBuilder, datagrams: &[Vec<u8>]) -> Outcome {
    let mut in_runs = outcome(builder(), datagrams);
    let singly = outcome(builder().tap(|_| true), datagrams);
    assert!(std::mem::take(&mut in_runs.report.predicted) > 0);
    let reports = [in_runs.has_file(&singly.file), &singly].map(|one| untimed(one.report.clone()));
    assert_eq!(reports[0], reports[1]);
    assert_eq!(in_runs.present, singly.present);
    singly
}

#[test]
fn runs_give_what_single_packets_do() {
    for (payload_len, limit) in [(4, 9000), (9, 2500), (64, 9000), (1316, 9000)] {
        let builder = || {
            Receiver::builder(Layout::rtp())
                .block_packets(100)
                .packets(limit)
        };
        let singly = compare(builder, &rough_rtp(payload_len, 5000));
        assert!(singly.report.lost > 0 && singly.report.outcomes.foreign > 0);
    }
}

/// Heaps of `size` bytes in packets of 64, some with an extra item, and with the same troubles.
fn rough_spead(size: u64, states_size: bool) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(size);
    let mut datagrams: Vec<Vec<u8>> = Vec::new();
    let offsets = |heap| (0..size).step_by(64).map(move |offset| (heap, offset));
    for (heap, offset) in (1..400).flat_map(offsets) {
        let len = 64.min(size - offset);
        let mut items = vec![(1, heap), (3, offset), (4, len)];
        items.extend(states_size.then_some((2, size)));
        items.extend((heap > 200 && random.u32(..50) == 0).then_some((0x1600, heap)));
        let pointers = items.iter().map(|(id, value)| 1 << 63 | id << 48 | value);
        let words = [0x5304_0206 << 32 | items.len() as u64]
            .into_iter()
            .chain(pointers);
        let payload = (heap + offset..).map(|byte| byte as u8).take(len as usize);
        datagrams.push(words.flat_map(u64::to_be_bytes).chain(payload).collect());
        let last = datagrams.len() - 1;
        match random.u32(..200) {
            _ if heap <= 200 => {}
            0 => drop(datagrams.pop()),
            1 => datagrams.push(datagrams[last - 3].clone()),
            2 => datagrams.swap(last, last - 1),
            3 => datagrams[last][random.usize(..32)] ^= 1 << random.u8(..8),
            _ => {}
        }
    }
    datagrams
}

#[test]
fn runs_within_heaps_give_what_single_packets_do() {
    for (size, states_size) in [
        (1024, true),
        (1000, true),
        (1024, false),
        (1000, false),
        (64, true),
    ] {
        let datagrams = rough_spead(size, states_size);
        let builder = || Receiver::builder(Layout::preset(Format::Spead)).window(256);
        let singly = compare(builder, &datagrams);
        assert!(singly.report.outcomes.placed > datagrams.len() as u64 * 9 / 10);
    }
}

#[test]
fn runs_of_several_sources_give_what_single_packets_do() {
    let field = |text: &str| text.parse::<Field>().unwrap();
    let layout = Layout::new(12, field("2:u16be&0xfffc")).unwrap();
    let layout = layout.source(field("3:u8&3")).trailer_len(2);
    let datagrams = rough_rtp(64, 5000);
    for layout in [layout.clone(), layout.keep_headers(true)] {
        let builder = || {
            Receiver::builder(layout.clone())
                .window(64)
                .block_packets(8)
        };
        let singly = compare(builder, &datagrams);
        assert!(singly.report.sources.len() == 4 && singly.report.outcomes.placed > 4900);
    }
}

#[test]
fn a_consumer_that_is_far_behind_gets_the_same_bytes() {
    let datagrams = rough_rtp(1316, 50_000);
    let prompt = outcome(Receiver::builder(Layout::rtp()), &datagrams);
    let mut receiver = Receiver::builder(Layout::rtp())
        .read_datagrams(datagrams)
        .unwrap();
    let (mut held, mut file) = (VecDeque::new(), Vec::new());
    while let Some(block) = receiver.recv().unwrap() {
        block.write_to(&mut file).unwrap();
        // More than the cache is thought to hold, so that blocks are written past it.
        held.push_front(block);
        held.truncate(16);
    }
    prompt.has_file(&file);
}

#[test]
fn short_payloads_keep_their_headers_for_a_consumer_that_is_far_behind() {
    const PACKETS: u64 = 700_000;
    let datagram = |key: u64| {
        let mut bytes = [key as u8; 16 + 64];
        bytes[..8].copy_from_slice(&key.to_be_bytes());
        bytes
    };
    let builder = Receiver::builder(Layout::new(16, "0:u64be".parse().unwrap()).unwrap());
    let mut receiver = builder.read_datagrams((0..PACKETS).map(datagram)).unwrap();
    let (mut held, mut next) = (VecDeque::<crate::Block>::new(), 0);
    while let Some(block) = receiver.recv().unwrap() {
        for slot in 0..block.len() {
            let sent = datagram(next);
            assert_eq!(
                block.header(slot).zip(block.packet(slot)),
                Some(sent.split_at(16))
            );
            next += 1;
        }
        held.truncate((20 << 20) / block.payload().len());
        held.push_front(block);
    }
    assert_eq!(next, PACKETS);
}

#[test]
fn a_consumer_that_keeps_its_first_blocks_leaves_the_others_in_use() {
    let datagrams = rough_rtp(1316, 20_000);
    let builder = || {
        Receiver::builder(Layout::rtp())
            .block_packets(16)
            .window(16)
    };
    let prompt = outcome(builder(), &datagrams);
    let mut receiver = builder().memory(1 << 20).read_datagrams(datagrams).unwrap();
    let (mut held, mut file) = (Vec::new(), Vec::new());
    while let Some(block) = receiver.recv().unwrap() {
        block.write_to(&mut file).unwrap();
        held.push(block);
        held.truncate(30);
    }
    prompt.has_file(&file);
}

#[test]
fn what_memory_cannot_give_is_refused() {
    let by_sender = Layout::rtp().source(crate::SourceField::Sender);
    let refused = Receiver::builder(by_sender).read_datagrams([[0; 20]]);
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("have no addresses")
    );

    let too_long = outcome(Receiver::builder(Layout::rtp()), &[vec![0x80; 70_000]]);
    assert_eq!(too_long.report.outcomes.malformed, 1);
    assert!(
        outcome(Receiver::builder(Layout::rtp()), &[])
            .file
            .is_empty()
    );
}
