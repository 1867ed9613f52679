//! `frames::Sender`.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use etherparse::PacketBuilder;
use rawlane::frames::Sender;
use rawlane::{Backend, Buffer, ErrorKind, Memory};

use crate::common::nic;
use crate::rig::*;

/// The bytes in pieces that end at `cuts`, and a last one.
fn cut(memory: &Memory, cuts: &[usize]) -> Many<Memory> {
    let bounds = [&[0], cuts, &[memory.len()]].concat();
    let piece = |bounds: &[usize]| memory.slice(bounds[0]..bounds[1]).unwrap();
    Many(bounds.windows(2).map(piece).collect())
}

#[test]
fn a_header_is_gathered_from_any_pieces_and_empty_ones_are_skipped() {
    on_every_path(|rig| {
        let mut sender = Sender::builder(&rig.device).max_pieces(16).build().unwrap();
        let memory = rig.device.register(frame(0, 100)).unwrap();
        let bytewise: Vec<_> = (1..16).collect();
        let cuts = [
            &[][..],
            &[14],
            &[18],
            &[19],
            &[6, 12, 18],
            &[0, 0, 17, 17, 100],
            &bytewise,
        ];
        for send in [Sender::send, Sender::send_inline] {
            let mut burst = cuts.iter().map(|cuts| cut(&memory, cuts)).collect();
            assert_eq!(send(&mut sender, &mut burst).unwrap(), cuts.len());
            assert_eq!(rig.step(), frames(cuts.map(|_| 0), 100));
            let too_many: Vec<_> = (1..17).collect();
            let refused = send(&mut sender, &mut vec![cut(&memory, &too_many)]);
            assert_fails(refused, ErrorKind::InvalidInput, "more than 16 pieces");
        }
    });
}

#[test]
fn inline_frames_of_every_length_wrap_round_a_small_ring() {
    on_every_path(|rig| {
        let builder = Sender::<Vec<u8>>::builder(&rig.device);
        let mut sender = builder.depth(3).max_inline(448).build().unwrap();
        let mut burst: Vec<_> = (18..=448).map(|len| frame(len, len)).collect();
        let (mut wanted, mut seen) = (burst.clone(), Vec::new());
        while !burst.is_empty() {
            assert!(sender.send_inline(&mut burst).unwrap() > 0);
            assert_eq!(sender.send_inline(&mut burst).unwrap(), 0);
            seen.extend(rig.step());
            reap_sent(&mut sender);
        }
        (wanted.iter_mut()).for_each(|frame| frame.resize(frame.len().max(60), 0));
        assert_eq!(seen, wanted);
        let refused = sender.send_inline(&mut vec![frame(0, 449)]);
        assert_fails(refused, ErrorKind::InvalidInput, "max_inline");
    });
}

#[test]
fn a_frame_must_cover_the_inline_header_and_fit_the_mtu() {
    on_every_path(|rig| {
        let (mut sender, mut pool) = (rig.sender(), rig.device.pool(4, 10_000).unwrap());
        let needs_header = rig.card == "cx4" || rig.device.backend() == Backend::Verbs;
        let shortest = if needs_header { 18 } else { 14 };
        let tagged = |len: usize| {
            [
                &frame(0, 12)[..],
                &[0x81, 0, 0, 7],
                &frame(0, len - 4)[12..],
            ]
            .concat()
        };
        for (wrong, text) in [
            (vec![], "pad it"),
            (frame(0, shortest - 1), "pad it"),
            (frame(0, 9015), "MTU of 9000"),
            (tagged(9019), "MTU of 9000"),
        ] {
            let mut burst = buffers_of(&mut pool, &[frame(0, 60), wrong]);
            assert_fails(sender.send(&mut burst), ErrorKind::InvalidInput, text);
            assert_eq!(burst.len(), 2);
        }
        let mut right = [frame(0, shortest), frame(0, 9014), tagged(9018)];
        sender.send(&mut buffers_of(&mut pool, &right)).unwrap();
        right[0].resize(60, 0);
        assert_eq!(rig.step(), right);
    });
}

#[test]
fn the_card_fills_in_checksums_only_when_asked() {
    on_every_path(|rig| {
        let ip = PacketBuilder::ethernet2([2; 6], nic::MAC).ipv4([192, 0, 2, 9], [192, 0, 2, 1], 9);
        let mut whole = Vec::new();
        ip.udp(1, 2).write(&mut whole, &[7; 50]).unwrap();
        let mut blank = whole.clone();
        blank[24..26].fill(0);
        blank[40..42].fill(0);
        let builder = Sender::builder(&rig.device);
        for (builder, wanted) in [
            (builder.clone(), &blank),
            (builder.fill_checksums(), &whole),
        ] {
            let mut sender = builder.build().unwrap();
            sender.send_inline(&mut vec![blank.clone()]).unwrap();
            assert_eq!(rig.step(), std::slice::from_ref(wanted));
        }
    });
}

#[test]
fn the_index_wraps_and_no_packet_allocates() {
    on_every_path(|rig| {
        let (mut sender, mut pool) = (rig.sender(), rig.device.pool(1000, 64).unwrap());
        let (mut burst, mut wanted) = (Vec::with_capacity(1000), frames(0..1000, 64));
        for round in 0..67 {
            wanted.rotate_left(1);
            let mut allocations = nic::allocations_in(|| {
                burst.extend(wanted.iter().map(|bytes| buffer_of(&mut pool, bytes)));
                assert_eq!(sender.send(&mut burst).unwrap(), 1000);
            });
            assert_eq!(rig.step(), wanted);
            allocations += nic::allocations_in(|| {
                assert_eq!(sender.reap(|_, outcome| outcome.unwrap()).unwrap(), 1000);
            });
            assert_eq!(allocations, 0, "in round {round}");
        }
    });
}

fn is_readable(sender: &impl AsFd) -> bool {
    let mut watched = libc::pollfd {
        fd: sender.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the argument is one valid `pollfd`.
    unsafe { libc::poll(&mut watched, 1, 0) == 1 }
}

#[test]
fn the_descriptor_is_readable_when_there_is_something_to_reap() {
    on_every_path(|rig| {
        let mut sender = rig.sender();
        // Past the two bits of the arming's sequence number.
        for number in 0..6 {
            sender.send_inline(&mut vec![frame(number, 60)]).unwrap();
            assert!(sender.arm().unwrap() && !is_readable(&sender));
            rig.step();
            assert!(is_readable(&sender) && !sender.arm().unwrap());
            assert_eq!(reap_sent(&mut sender).len(), 1);
        }
        sender.send_inline(&mut vec![frame(0, 60)]).unwrap();
        let early = sender.flush(Duration::ZERO, |_, _| panic!("nothing is done"));
        assert_fails(early, ErrorKind::Device, "1 packets are still in flight");
        rig.step();
        sender.wait(Duration::MAX).unwrap();
        sender
            .flush(Duration::MAX, |_, outcome| outcome.unwrap())
            .unwrap();
        assert_eq!(sender.in_flight(), 0);
    });
}

#[test]
fn the_card_paces_before_and_after_a_reset_or_refuses() {
    on_every_path(|rig| {
        let limited = |rate| Sender::builder(&rig.device).rate_limit(rate).build();
        if rig.card == "cx4" {
            return assert_fails(limited(1000), ErrorKind::Unavailable, "cannot pace");
        }
        for rate in [0, 999, 1 << 40, u64::MAX] {
            assert_fails(
                limited(rate),
                ErrorKind::InvalidInput,
                "from 1 to 100000000 kbit/s",
            );
        }
        let (mut sender, mut pool) = (limited(1000).unwrap(), rig.device.pool(100, 9000).unwrap());
        for fault in ["link-down", "cq-overrun", "link-down"] {
            // Two hours' worth.
            sender
                .send(&mut buffers_of(&mut pool, &frames(0..100, 9000)))
                .unwrap();
            assert!(rig.step().len() < 100);
            rig.fault(fault);
            sender.reap(|_, _| {}).unwrap_err();
            rig.fault("link-up");
            rig.replace_witness();
        }
    });
}

#[test]
fn the_largest_queue_works_and_a_larger_one_is_refused() {
    on_every_path(|rig| {
        let builder = Sender::<Buffer>::builder(&rig.device);
        for (builder, text) in [
            (builder.clone().depth(0), "depth"),
            (builder.clone().depth(4097), "depth"),
            (builder.clone().max_pieces(0), "max_pieces"),
            (builder.clone().max_pieces(usize::MAX), "max_pieces"),
            (builder.clone().max_inline(449), "max_inline"),
        ] {
            assert_fails(builder.build(), ErrorKind::InvalidInput, text);
        }
        let mut sender = builder
            .depth(4096)
            .max_pieces(16)
            .max_inline(448)
            .build()
            .unwrap();
        let mut pool = rig.device.pool(4096, 448).unwrap();
        let mut burst = buffers_of(&mut pool, &frames(0..4096, 448));
        assert_eq!(sender.send_inline(&mut burst).unwrap(), 4096);
        rig.step();
        assert_eq!(reap_sent(&mut sender).len(), 4096);
    });
}
