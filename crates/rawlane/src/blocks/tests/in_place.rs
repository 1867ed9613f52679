//! After a fault, packets stay where they landed, unless the user fixed the blocks' size.

use super::*;

const LEN: usize = 1024;
const KEYS: u64 = 24_000;
const RING: usize = 4096;

fn plain(key: u64) -> Vec<u8> {
    [&key.to_be_bytes()[..], &payload(key, LEN)].concat()
}

fn sls(key: u64) -> Vec<u8> {
    let numbers = [key / 16, (key % 16) << 32, 0, 0, 0, 0].map(u64::to_le_bytes);
    [numbers.concat(), payload(key, LEN)].concat()
}

/// Checks the bytes and the times, and gives the outcome.
#[track_caller]
fn land(builder: ReceiverBuilder, encode: fn(u64) -> Vec<u8>, keys: Vec<u64>) -> Outcome {
    let packets: Vec<_> = keys.iter().map(|&key| Sent::from(encode(key))).collect();
    let outcome = on_a_ring(RING, builder.timestamps(true), &packets).unwrap();
    let mut times = vec![0; KEYS as usize];
    for (index, &key) in keys.iter().enumerate().rev() {
        times[key as usize] = 1 + index as u64;
    }
    outcome.has_file(&file(0..KEYS, LEN, |key| times[key as usize] == 0));
    assert!(outcome.times == times, "a packet has another's time");
    outcome
}

fn builder() -> ReceiverBuilder {
    Receiver::builder(spelled(8, "0:u64be").payload_len(LEN))
}

fn losing(one_in: u64) -> Vec<u64> {
    (0..KEYS).filter(|key| key % one_in != one_in / 2).collect()
}

#[test]
fn a_clean_stream_lands_from_its_start_in_whole_blocks() {
    let outcome = land(builder(), plain, (0..KEYS).collect());
    assert!(outcome.report.copied <= 64, "{:?}", outcome.report);
    let (whole, ends) =
        (outcome.blocks.iter()).partition::<Vec<&(u64, usize)>, _>(|block| block.1 == 2048);
    assert!(whole.iter().all(|(key, _)| key % 2048 == 0));
    assert!(
        ends.iter()
            .all(|(key, _)| !(2048..KEYS - 2048).contains(key)),
        "{ends:?}"
    );
}

#[test]
fn a_loss_cuts_the_block_and_copies_nothing() {
    let outcome = land(builder(), plain, losing(1000));
    assert!(outcome.report.copied <= 128, "{:?}", outcome.report);
    assert!(outcome.blocks.contains(&(4500, 1)) && outcome.blocks.contains(&(4501, 999)));
}

#[test]
fn a_duplicate_or_a_swap_copies_next_to_nothing() {
    let mut keys: Vec<_> = (0..KEYS)
        .flat_map(|key| vec![key; 1 + usize::from(key % 1000 == 300)])
        .collect();
    (700..keys.len())
        .step_by(1000)
        .for_each(|at| keys.swap(at, at + 1));
    let report = land(builder(), plain, keys).report;
    assert!(report.copied <= 200 && report.reordered == 24, "{report:?}");
}

#[test]
fn only_a_damaged_frame_is_copied() {
    let layout = Layout::preset(Format::Sls);
    let clean = land(Receiver::builder(layout.clone()), sls, (0..KEYS).collect());
    let damaged = land(Receiver::builder(layout), sls, losing(1000));
    let copied = damaged.report.copied.saturating_sub(clean.report.copied);
    assert!(copied <= 2 * 24 * 16, "{copied}");
}

#[test]
fn heavy_loss_gives_no_tiny_blocks() {
    let outcome = land(builder(), plain, losing(10));
    assert_eq!(outcome.blocks.len() as u64, KEYS.div_ceil(2048));
    assert_eq!(outcome.report.copied, outcome.report.outcomes.placed);
}

#[test]
fn blocks_of_a_given_size_keep_it_and_land_again_after_a_loss() {
    let keys = (0..KEYS).filter(|&key| key != 12_000).collect();
    let outcome = land(builder().block_packets(500), plain, keys);
    let whole = (0..KEYS).step_by(500).map(|key| (key, 500));
    assert_eq!(outcome.blocks, whole.collect::<Vec<_>>());
    assert!(
        outcome.report.copied < 2 * (RING as u64 + 1000),
        "{:?}",
        outcome.report
    );
}

#[test]
fn blocks_say_which_segment_they_are_in() {
    let keys = (5000..5100).chain(0..400).chain(9000..9100);
    let mut receiver = builder().read_datagrams(keys.map(plain)).unwrap();
    let mut segments = Vec::new();
    while let Some(block) = receiver.recv().unwrap() {
        segments.push((block.segment(), block.first_key()));
    }
    segments.dedup_by_key(|&mut (segment, _)| segment);
    assert_eq!(segments, [(0, 5000), (1, 0)]);
}

#[test]
fn a_consumer_that_stalls_has_nearly_as_much_room_under_loss() {
    let slots_held = |one_in: u32| {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = (0..70_000).filter(|_| random.u32(..one_in) > 0);
        let packets: Vec<_> = keys.map(|key| Sent::from(plain(key))).collect();
        let mut pump = ring_pump(1024, builder().memory(64 << 20), &packets).unwrap();
        let wait = Some(std::time::Duration::from_millis(200));
        let (mut held, mut received) = (Vec::new(), None);
        // On a busy host the time may run out while there is still room.
        while received.replace(pump.report().received) != Some(pump.report().received) {
            held.extend(std::iter::from_fn(|| pump.recv(wait).unwrap()));
        }
        held.iter().map(|block| block.len).sum::<u64>()
    };
    let clean = slots_held(u32::MAX);
    assert!((48_000..70_000).contains(&clean), "{clean}");
    for one_in in [100, 500, 5000] {
        let lossy = slots_held(one_in);
        assert!(lossy > clean * 8 / 10, "{lossy} of {clean}");
    }
}
