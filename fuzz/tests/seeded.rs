//! The fuzz targets on seeded changes to sound inputs. `RAWLANE_FUZZ_ROUNDS` multiplies their number.

use std::{env, panic};

use fastrand::Rng;
use rawlane_fuzz::TARGETS;

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let end = rng.usize(at..=input.len().min(at + 64));
    match (rng.u8(..12), input.get_mut(at)) {
        (0, _) => drop(input.drain(at..end)),
        (1, _) => input.extend_from_within(at..end),
        (2, _) => input[at..end.min(at + 8)].fill([0, 0xff][rng.usize(..2)]),
        (3..=5, Some(byte)) => *byte ^= 1 << rng.u8(..8),
        (6 | 7, Some(byte)) => *byte = byte.wrapping_add_signed(rng.i8(-3..=3)),
        (8, Some(byte)) => *byte = [0, 0x7f, 0x80, 0xff][rng.usize(..4)],
        (9, Some(byte)) => *byte = rng.u8(..),
        _ if at > 2 => input[rng.usize(1..3)] ^= 1 << rng.u8(..8),
        _ => input.insert(at, rng.alphanumeric() as u8),
    }
}

fn fuzz(name: &str, rounds: usize) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let seeds = (target.seeds)();
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {index} is not sound");
    }
    let rounds =
        rounds * env::var("RAWLANE_FUZZ_ROUNDS").map_or(1, |factor| factor.parse().unwrap());
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for round in 0..rounds {
        let mut input = seeds[round % seeds.len()].clone();
        (0..rng.usize(1..8)).for_each(|_| mutate(&mut input, &mut rng));
        let outcome = panic::catch_unwind(|| (target.run)(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("round {round}: {input:?}")));
    }
    assert!(
        50 * accepted > rounds,
        "only {accepted} inputs got past the first check"
    );
}

#[test]
fn captures_and_wire_headers() {
    fuzz("capture", 3000);
}

#[test]
fn every_preset_through_a_receiver() {
    fuzz("stream", 3000);
}

#[test]
fn command_line_values() {
    fuzz("values", 50_000);
}
