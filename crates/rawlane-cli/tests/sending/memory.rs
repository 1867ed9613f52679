//! Registration, and who owns memory while the card reads it.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{iter, mem, thread};

use bytes::Bytes;
use rawlane::frames::Sender;
use rawlane::{Backend, Buffer, Device, ErrorKind, Memory};

use crate::common::{in_manual_sim, in_sim, nic};
use crate::rig::*;

/// Memory that shows when it is dropped.
struct Watched(Vec<u8>, #[expect(dead_code)] Arc<()>);

fn watched(bytes: Vec<u8>) -> (Watched, Weak<()>) {
    let alive = Arc::new(());
    let watcher = Arc::downgrade(&alive);
    (Watched(bytes, alive), watcher)
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Watched {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn one_burst_mixes_any_number_of_pools() {
    on_every_path(|rig| {
        let mut sender = rig.sender();
        for count in [9, 1000] {
            let mut pools: Vec<_> = (0..count)
                .map(|_| rig.device.pool(114, 64).unwrap())
                .collect();
            let wanted = frames(0..1024, 64);
            let from_next_pool = |(number, bytes): (usize, &Vec<u8>)| {
                buffer_of(&mut pools[number * 7 % count], bytes)
            };
            let mut burst = wanted.iter().enumerate().map(from_next_pool).collect();
            assert_eq!(sender.send(&mut burst).unwrap(), 1024);
            assert_eq!(rig.step(), wanted);
            assert_eq!(reap_sent(&mut sender).len(), 1024);
            let free =
                |pool: &mut rawlane::Pool| iter::from_fn(|| pool.take()).collect::<Vec<_>>().len();
            assert!(pools.iter_mut().all(|pool| free(pool) == 114));
        }
    });
}

#[test]
fn a_pool_outlives_its_handles_until_the_card_has_read_it() {
    on_every_path(|rig| {
        let (owner, alive) = watched(vec![0; 1000]);
        let (mut sender, wanted) = (rig.sender(), frames(0..10, 100));
        let mut own = rig.device.pool_in(owner, 100).unwrap();
        let mut allocated = rig.device.pool(10, 100).unwrap();
        sender.send(&mut buffers_of(&mut own, &wanted)).unwrap();
        sender
            .send(&mut buffers_of(&mut allocated, &wanted))
            .unwrap();
        assert!(own.take().is_none() && reap_sent(&mut sender).is_empty());
        drop((own, allocated));
        assert_eq!(alive.strong_count(), 1);
        assert_eq!(rig.step(), [&wanted[..], &wanted].concat());
        assert_eq!(reap_sent(&mut sender).len(), 20);
        assert_eq!(alive.strong_count(), 0);
    });
}

#[test]
fn slices_of_registered_bytes_are_found_by_address_and_keep_it_registered() {
    on_every_path(|rig| {
        let (mut sender, wanted) = (rig.sender::<Bytes>(), frames(0..10, 100));
        let bytes = Bytes::from(wanted.concat());
        let slices = || {
            (0..10)
                .map(|number| bytes.slice(number * 100..).split_to(100))
                .collect()
        };
        let registration = rig.device.register(bytes.clone()).unwrap();
        sender.send(&mut slices()).unwrap();
        drop(registration);
        // The old table now has to be kept beside a new one.
        let other = Bytes::from(frame(10, 100));
        let _other = rig.device.register(other.clone()).unwrap();
        sender.send(&mut vec![other]).unwrap();
        assert_fails(
            sender.send(&mut slices()),
            ErrorKind::InvalidInput,
            "registered with this device",
        );
        assert!(reap_sent(&mut sender).is_empty());

        assert_eq!(rig.step(), frames(0..11, 100));
        assert_eq!(reap_sent(&mut sender).len(), 11);
        assert!(bytes.is_unique());
    });
}

#[test]
fn an_address_outside_registered_memory_stops_the_whole_burst() {
    on_every_path(|rig| {
        let (mut sender, bytes) = (
            rig.sender::<Bytes>(),
            Bytes::from(frames(0..5, 100).concat()),
        );
        let register = |range| rig.device.register(bytes.slice(range)).unwrap();
        let _overlapping = [register(110..120), register(100..300), register(200..400)];
        let elsewhere = Device::open("sim0", Backend::Auto).unwrap();
        let _on_another_device = elsewhere.register(bytes.clone()).unwrap();
        let mut burst = vec![
            bytes.slice(100..200),
            bytes.slice(300..400),
            bytes.slice(130..230),
        ];
        for outside in [0..100, 99..199, 301..401, 400..500, 150..350] {
            burst[2] = bytes.slice(outside);
            let before = burst.clone();
            assert_fails(
                sender.send(&mut burst),
                ErrorKind::InvalidInput,
                "packet 2 of",
            );
            assert!(burst == before && sender.in_flight() == 0 && rig.step().is_empty());
        }
        burst[2] = bytes.slice(200..300);
        assert_eq!(sender.send(&mut burst).unwrap(), 3);
        assert_eq!(rig.step(), frames([1, 3, 2], 100));
    });
}

#[test]
fn memory_is_registered_once_however_many_use_it() {
    in_manual_sim("--memlock 6M", || {
        for backend in BACKENDS {
            let device = Device::open("sim0", backend).unwrap();
            let bytes: Arc<[u8]> = frame(0, 4 << 20).into();
            let handles = [(); 3].map(|()| device.register(Arc::clone(&bytes)).unwrap());
            let mut senders = handles.each_ref().map(|memory| {
                let mut sender = Sender::<Memory>::builder(&device).depth(4).build().unwrap();
                sender
                    .send(&mut vec![memory.slice(..100).unwrap()])
                    .unwrap();
                sender
            });
            assert_fails(device.pool(1024, 4096), ErrorKind::Unavailable, "ulimit -l");
            drop((handles, bytes));
            nic::step();
            assert!(
                senders
                    .iter_mut()
                    .all(|sender| reap_sent(sender).len() == 1)
            );
            // Idle senders pin nothing.
            device.pool(1024, 4096).unwrap();
        }
    });
}

#[test]
fn forgetting_a_sender_leaks_what_the_card_may_read() {
    on_every_path(|rig| {
        let (owner, alive) = watched(frame(0, 100));
        let mut sender = rig.sender();
        sender
            .send(&mut vec![rig.device.register(owner).unwrap()])
            .unwrap();
        mem::forget(sender);
        assert_eq!(rig.step(), [frame(0, 100)]);
        assert_eq!(alive.strong_count(), 1);
    });
}

#[test]
fn dropping_a_sender_stops_the_card_before_memory_goes() {
    on_every_path(|rig| {
        let (owner, alive) = watched(frame(0, 100));
        let mut sender = rig.sender();
        sender
            .send(&mut vec![rig.device.register(owner).unwrap()])
            .unwrap();
        drop(sender);
        assert!(alive.strong_count() == 0 && rig.step().is_empty());
    });
}

/// Gives each of its answers once, and then panics.
struct Fickle<T>(Vec<T>, Cell<usize>);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Fickle<T> {
    fn as_ref(&self) -> &[u8] {
        self.0[self.1.replace(self.1.get() + 1)].as_ref()
    }
}

#[test]
fn types_that_change_their_answer_or_panic_do_no_harm() {
    on_every_path(|rig| {
        let owner = Fickle(vec![frame(0, 100), vec![]], Cell::new(0));
        let memory = rig.device.register(owner).unwrap();
        let fickle = |answers| Fickle(vec![memory.clone(); answers], Cell::new(0));
        let mut sender = rig.sender();

        let mut burst = vec![fickle(9), fickle(0)];
        panic::catch_unwind(AssertUnwindSafe(|| sender.send(&mut burst))).unwrap_err();
        assert!(burst.len() == 2 && rig.step().is_empty());
        burst[1] = fickle(1);
        sender.send(&mut burst).unwrap();
        assert_eq!(rig.step(), frames([0, 0], 100));

        panic::catch_unwind(AssertUnwindSafe(|| sender.reap(|_, _| panic!()))).unwrap_err();
        assert_eq!(reap_sent(&mut sender).len(), 1);
    });
}

/// Shows registered memory, and after so many answers other bytes.
struct Turncoat(rawlane::Memory, Cell<usize>);

impl AsRef<[u8]> for Turncoat {
    fn as_ref(&self) -> &[u8] {
        match self.1.replace(self.1.get().saturating_sub(1)) {
            0 => &[0; 100],
            _ => &self.0,
        }
    }
}

#[test]
fn an_answer_that_leaves_registered_memory_is_refused() {
    on_every_path(|rig| {
        let memory = rig.device.register(frame(0, 100)).unwrap();
        let mut burst: Vec<_> = (0..16)
            .map(|_| Turncoat(memory.clone(), 9.into()))
            .collect();
        burst[0].1.set(1);
        assert_fails(
            rig.sender().send(&mut burst),
            ErrorKind::InvalidInput,
            "registered",
        );
    });
}

#[test]
fn threads_register_and_drop_memory_while_others_send() {
    in_sim("", || {
        for backend in BACKENDS {
            let device = Device::open("sim0", backend).unwrap();
            let work = || {
                let mut sender = Sender::<Buffer>::builder(&device).depth(8).build().unwrap();
                let mut sent = 0;
                let mut count = |_, outcome: Outcome| sent += usize::from(outcome.is_ok());
                for number in 0..200 {
                    let buffer = buffer_of(&mut device.pool(1, 64).unwrap(), &frame(number, 64));
                    assert_eq!(sender.send(&mut vec![buffer]).unwrap(), 1);
                    if sender.room() == 0 {
                        sender.flush(Duration::from_secs(60), &mut count).unwrap();
                    }
                }
                assert_eq!(sent, 200);
            };
            thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
        }
    });
}

#[test]
fn impossible_memory_is_refused() {
    in_manual_sim("", || {
        let device = Device::open("sim0", Backend::Auto).unwrap();
        for (buffers, len) in [(0, 1), (1, 0), (1, usize::MAX), (usize::MAX, 64)] {
            assert_fails(
                device.pool(buffers, len),
                ErrorKind::InvalidInput,
                "above 0",
            );
        }
        assert_fails(
            device.pool(1 << 50, 64),
            ErrorKind::Unavailable,
            "cannot allocate",
        );
        for len in [0, 11] {
            assert_fails(
                device.pool_in([0; 10], len),
                ErrorKind::InvalidInput,
                "10 bytes",
            );
        }
        assert_fails(
            device.register(Vec::new()),
            ErrorKind::InvalidInput,
            "no bytes",
        );
        let memory = device.register([1, 2, 3]).unwrap();
        assert_eq!(*memory.slice(1..).unwrap().slice(1..=1).unwrap(), [3]);
        assert!(memory.slice(..4).is_none() && memory.slice(..=usize::MAX).is_none());
    });
}

#[test]
#[allow(unsafe_code)]
fn a_shared_mapping_is_sent_from_where_it_is() {
    on_every_path(|rig| {
        let (wanted, file) = (frames(0..8, 64), tempfile::tempfile().unwrap());
        file.set_len(8 * 64).unwrap();
        // SAFETY: the file has no name, and only this test writes it.
        let mapping = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
        let mut pool = rig.device.pool_in(mapping, 64).unwrap();
        let mut burst = wanted
            .iter()
            .map(|bytes| buffer_of(&mut pool, bytes))
            .collect();
        let mut sender = rig.sender();
        assert_eq!(sender.send(&mut burst).unwrap(), 8);
        assert_eq!(rig.step(), wanted);
        assert_eq!(reap_sent(&mut sender).len(), 8);
        let mut in_file = Vec::new();
        std::io::Read::read_to_end(&mut &file, &mut in_file).unwrap();
        assert_eq!(in_file, wanted.concat());
    });
}

#[test]
fn the_last_key_that_was_used_is_forgotten_with_its_registration() {
    on_every_path(|rig| {
        let (mut sender, bytes) = (rig.sender::<Bytes>(), Bytes::from(frame(0, 100)));
        let registration = rig.device.register(bytes.clone()).unwrap();
        sender.send(&mut vec![bytes.clone()]).unwrap();
        drop(registration);
        let refused = sender.send(&mut vec![bytes]);
        assert_fails(
            refused,
            ErrorKind::InvalidInput,
            "registered with this device",
        );
        assert_eq!(rig.step(), frames(0..1, 100));
    });
}
