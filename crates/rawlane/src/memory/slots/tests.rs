use super::*;

const FIRST: Slot = Slot {
    buffer: 1,
    index: 0,
};

fn slots() -> Slots {
    let shape = Shape {
        buffers: 2,
        slots_per_buffer: 4,
        prefix_len: 42,
        header_len: 2,
        payload_len: 3,
        has_times: false,
        pattern: crate::Pattern::new([(0, 1), (1, 1), (0, 1)]).unwrap(),
    };
    let region = Region::new(shape.size()).unwrap();
    Slots::new(Arc::new(region), &shape).unwrap()
}

#[test]
#[should_panic(expected = "assertion failed")]
fn a_lent_slot_cannot_be_read() {
    let mut slots = slots();
    let _lease = slots.lend(FIRST.run(2));
    slots.read(Slot { index: 1, ..FIRST }.run(3), false);
}

#[test]
#[should_panic(expected = "assertion failed")]
fn a_shared_slot_cannot_be_written() {
    let mut slots = slots();
    let _view = slots.share(FIRST.run(1));
    slots.write(FIRST, None, b"", 0);
}

#[test]
#[should_panic(expected = "a foreign lease")]
fn another_memorys_lease_is_refused() {
    let (mut ours, mut theirs) = (slots(), slots());
    let _ours = ours.lend(FIRST.run(1));
    ours.take_back(theirs.lend(FIRST.run(1)));
}

#[test]
fn a_buffer_is_reclaimed_only_when_device_and_user_are_done() {
    let mut slots = slots();
    let view = slots.share(FIRST.run(2));
    let lease = slots.lend(Slot { index: 2, ..FIRST }.run(2));
    drop(view);
    assert!(!slots.reclaim(1));
    let run = slots.take_back(lease);
    assert!(!slots.reclaim(1));
    slots.release(run);
    let view = slots.share(run);
    assert!(!slots.reclaim(1));
    drop(view);
    assert!(slots.reclaim(1));
}

#[test]
fn a_view_outlives_the_slots() {
    let mut slots = slots();
    slots.write(FIRST, Some(b"hd"), b"abc", 0);
    slots.mark(FIRST.run(1), Some(3));
    let view = slots.share(FIRST.run(2));
    drop(slots);
    assert_eq!(view.header(0), b"hd");
    assert_eq!(view.array(0).unwrap(), b"ac\0\0");
    assert_eq!(view.array(1).unwrap(), b"b\0");
    assert_eq!(view.pieces(0).collect::<Vec<_>>().concat(), b"abc");
    assert_eq!(view.present(), [true, false]);
}
