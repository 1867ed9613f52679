use super::*;
use crate::memory::{Backing, Pattern};

fn shape() -> Shape {
    Shape {
        buffers: 3,
        slots_per_buffer: 4,
        framing_len: 42,
        header_len: 2,
        payload_len: 3,
        has_times: false,
        is_uniform: true,
        pattern: Pattern::new([(0, 1), (1, 1), (0, 1)]).unwrap(),
    }
}

fn slots_of(shape: &Shape) -> Slots {
    let memory = Backing::default().take(shape.size()).unwrap();
    let mut slots = Slots::new(memory, shape, b'.').unwrap();
    (0..3).for_each(|buffer| slots.reset(buffer));
    slots
}

fn slots() -> Slots {
    slots_of(&shape())
}

#[test]
#[should_panic(expected = "is_lending")]
fn a_lent_slot_cannot_be_read() {
    let mut slots = slots();
    let _lease = slots.lend(4..6);
    slots.rows(5..8, false);
}

#[test]
#[should_panic(expected = "is_lending")]
fn a_view_cannot_run_on_into_lent_slots() {
    let mut slots = slots();
    let _lease = slots.lend(4..6);
    slots.share(2..5);
}

#[test]
#[should_panic(expected = "shared_end")]
fn a_shared_slot_cannot_be_written() {
    let mut slots = slots();
    let _view = slots.share(3..5);
    slots.write(4, b"", b"", None);
}

#[test]
#[should_panic(expected = "a foreign lease")]
fn another_memorys_lease_is_refused() {
    let (mut ours, mut theirs) = (slots(), slots());
    let _ours = ours.lend(4..5);
    ours.take_back(theirs.lend(4..5));
}

#[test]
fn only_leases_of_one_table_are_joined() {
    let (mut ours, mut theirs) = (slots(), slots());
    let mut lease = ours.lend(4..5);
    assert!(lease.join(theirs.lend(5..6)).is_some());
    assert!(lease.join(ours.lend(5..6)).is_none());
    assert_eq!(lease.len(), 2);
}

#[test]
fn the_users_memory_is_given_out_once_at_a_time() {
    let mut backing = Backing::default();
    backing.set_users(Region::of_exclusive(vec![0; 4096]));
    let mut slots = Slots::new(backing.take(4096).unwrap(), &shape(), 0).unwrap();
    let view = slots.share(0..1);
    drop(slots);
    assert!(backing.clone().take(4096).is_err());
    drop(view);
    assert!(backing.take(4096).is_ok());
}

#[test]
fn a_buffer_is_reclaimed_only_when_device_and_user_are_done() {
    let mut slots = slots();
    let view = slots.share(4..6);
    let lease = slots.lend(6..8);
    drop(view);
    assert!(!slots.reclaim(1));
    slots.take_back(lease);
    let view = slots.share(6..9);
    assert!(!slots.reclaim(1) && !slots.reclaim(2));
    drop(view);
    assert!(slots.reclaim(1) && slots.reclaim(2));
}

#[test]
fn a_view_outlives_the_slots() {
    let mut slots = slots();
    slots.write(3, b"hd", b"abc", Some(3));
    slots.write(4, b"", b"", None);
    let view = slots.share(3..5);
    drop(slots);
    assert_eq!(view.header(0), b"hd");
    assert_eq!(view.array(0).unwrap(), b"ac..");
    assert_eq!(view.array(1).unwrap(), b"b.");
    assert_eq!(view.pieces(0).collect::<Vec<_>>().concat(), b"abc");
    assert_eq!(view.present(), [true, false]);
}

#[test]
fn a_short_payload_shows_nothing_of_a_longer_one_before_it() {
    for is_uniform in [true, false] {
        let mut slots = slots_of(&Shape {
            is_uniform,
            ..shape()
        });
        for payload in ["a", "bcd", "e", "", "fg"] {
            slots.write(0, b"", payload.as_bytes(), Some(payload.len() as u32));
            let padded = slots.share(0..1).pieces(0).collect::<Vec<_>>().concat();
            assert_eq!(padded, format!("{payload:.<3}").as_bytes());
            assert!(slots.reclaim(0));
            slots.reset(0);
        }
    }
}
