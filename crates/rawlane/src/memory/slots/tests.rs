use std::io;
use std::sync::mpsc;

use super::*;
use crate::memory::{Backing, DeviceMemory, Pattern};

fn shape() -> Shape {
    Shape {
        buffers: 3,
        slots_per_buffer: 4,
        columns: Columns::ONE,
        framing_len: 42,
        header_len: 2,
        payload_len: 3,
        has_times: false,
        is_uniform: true,
        is_on_device: false,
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
    let _lease = slots.lend(0, 4, 2).unwrap();
    slots.rows(5..8, false);
}

#[test]
#[should_panic(expected = "is_lending")]
fn a_view_cannot_run_on_into_lent_slots() {
    let mut slots = slots();
    let _lease = slots.lend(0, 4, 2).unwrap();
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
    let _ours = ours.lend(0, 4, 1).unwrap();
    ours.take_back(theirs.lend(0, 4, 1).unwrap());
}

#[test]
fn only_leases_of_one_table_are_joined() {
    let (mut ours, mut theirs) = (slots(), slots());
    let mut lease = ours.lend(0, 4, 1).unwrap();
    assert!(lease.join(theirs.lend(0, 5, 1).unwrap()).is_some());
    assert!(lease.join(ours.lend(0, 5, 1).unwrap()).is_none());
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
    let lease = slots.lend(0, 6, 2).unwrap();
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

#[test]
fn payloads_may_have_a_region_to_themselves() {
    let region = |len| Region::new(len).unwrap();
    let memory = Exclusive::new(region(4096)).with_headers_in(region(12 * 64));
    let regions: Vec<_> = memory.regions().cloned().collect();
    let slots = Slots::new(memory, &shape(), 0).unwrap();
    let places = slots.table().stripes_in_regions().map(|(stripe, region)| {
        let index = regions.iter().position(|one| Arc::ptr_eq(one, region));
        (index.unwrap(), stripe.start.addr() - region.at(0, 0).addr())
    });
    assert_eq!(
        places.collect::<Vec<_>>(),
        [(1, 0), (0, 0), (0, 64), (0, 1)]
    );
}

fn two_columns() -> Slots {
    slots_of(&Shape {
        columns: Columns::new(2, 1),
        ..shape()
    })
}

#[test]
fn a_lent_column_leaves_the_others_free() {
    let mut slots = two_columns();
    let mut lease = slots.lend(1, 5, 2).unwrap();
    assert!(slots.lend(1, 7, 1).is_none(), "it is lent already");
    slots.write(6, b"", b"abc", Some(3));
    assert_eq!(slots.unlent_from(0, 4), usize::MAX);
    slots.take_back(lease.take_front(1));
    assert_eq!((slots.unlent_from(1, 5), slots.unlent_from(1, 7)), (1, 0));
    assert_eq!(slots.share(4..7).present().len(), 3);
}

#[test]
#[should_panic(expected = "is_lending")]
fn a_row_with_a_lent_column_cannot_be_shared() {
    let mut slots = two_columns();
    let _lease = slots.lend(1, 7, 1);
    slots.share(4..8);
}

/// Tells each call's name.
struct Names(mpsc::Sender<&'static str>);

impl Mover for Names {
    unsafe fn write(&mut self, _: u64, _: &[u8]) -> io::Result<()> {
        self.0.send("write").map_err(io::Error::other)
    }

    unsafe fn copy(&mut self, _: u64, _: u64, _: usize) -> io::Result<()> {
        self.0.send("copy").map_err(io::Error::other)
    }

    unsafe fn fill(&mut self, _: u64, _: usize, _: u8) -> io::Result<()> {
        self.0.send("fill").map_err(io::Error::other)
    }

    unsafe fn read(&mut self, _: u64, _: &mut [u8]) -> io::Result<()> {
        self.0.send("read").map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.send("flush").map_err(io::Error::other)
    }
}

#[test]
fn moves_on_a_device_are_joined_and_are_made_before_a_slot_is_lent_again() {
    let shape = Shape {
        is_on_device: true,
        pattern: Pattern::whole(3),
        ..shape()
    };
    let ((tell, told), mut backing) = (mpsc::channel(), Backing::default());
    // SAFETY: no card is given it.
    let memory = unsafe { DeviceMemory::pointer(64, shape.size()) }.unwrap();
    backing.set_device(memory.moved_by(Names(tell)), |_| 0);
    let mut slots = Slots::new(backing.take_for(&shape).unwrap(), &shape, 0).unwrap();
    (0..2).for_each(|slot| slots.write(slot, b"", b"abc", Some(3)));
    slots.copy_between(0, 4, 2);
    assert_eq!(told.try_iter().count(), 0);
    slots.lend(0, 0, 2).unwrap();
    let calls: Vec<_> = told.try_iter().collect();
    assert_eq!(calls, ["flush", "fill", "write", "copy", "flush"]);
}
