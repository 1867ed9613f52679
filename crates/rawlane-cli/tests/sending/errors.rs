//! What becomes of packets when the card or the link fails.

use std::iter::repeat_n;
use std::time::Duration;

use rawlane::frames::Sender;
use rawlane::{Backend, Buffer, Error, ErrorKind, Gather, Pool, SendFailure};

use crate::common::{in_manual_sim, nic};
use crate::rig::*;

const LEN: usize = 100;

/// A sender of numbered frames, which must come back once each and in order.
struct Numbered {
    sender: Sender<Many<Buffer>>,
    pool: Pool,
    sent: usize,
    returned: usize,
}

impl Numbered {
    fn new(rig: &Rig) -> Self {
        Self {
            sender: Sender::builder(&rig.device)
                .depth(256)
                .max_pieces(8)
                .build()
                .unwrap(),
            pool: rig.device.pool(2048, LEN).unwrap(),
            sent: 0,
            returned: 0,
        }
    }

    /// The frames have from one to eight pieces, so that their descriptors differ in size.
    fn send(&mut self, count: usize) -> Result<(), Error> {
        let packet = |number| {
            let (bytes, piece_len) = (frame(number, LEN), LEN.div_ceil(number % 8 + 1));
            Many(
                bytes
                    .chunks(piece_len)
                    .map(|piece| buffer_of(&mut self.pool, piece))
                    .collect(),
            )
        };
        let mut burst: Vec<_> = (self.sent..).take(count).map(packet).collect();
        let result = self.sender.send(&mut burst);
        assert_eq!(burst.len(), if result.is_ok() { 0 } else { count });
        result.map(|count| self.sent += count)
    }

    #[track_caller]
    fn assert_reaps(&mut self, wanted: &[(usize, Outcome)], error: Option<ErrorKind>) {
        let mut outcomes = Vec::new();
        let result = self.sender.reap(|packet, outcome| {
            let bytes = packet.0.iter().flat_map(|piece| piece.iter().copied());
            assert!(bytes.eq(frame(self.returned, LEN)));
            self.returned += 1;
            outcomes.push(outcome);
        });
        let wanted = wanted
            .iter()
            .flat_map(|&(count, outcome)| repeat_n(outcome, count));
        assert_eq!(outcomes, wanted.collect::<Vec<_>>());
        assert_eq!(result.err().as_ref().map(Error::kind), error);
    }

    #[track_caller]
    fn assert_works(&mut self, rig: &mut Rig) {
        self.send(200).unwrap();
        assert_eq!(rig.step(), frames(self.returned..self.sent, LEN));
        self.assert_reaps(&[(200, Ok(()))], None);
    }
}

fn stopped_after(good: usize, flushed: usize) -> [(usize, Outcome); 3] {
    [
        (good, Ok(())),
        (1, Err(SendFailure::Rejected)),
        (flushed, Err(SendFailure::Flushed)),
    ]
}

#[test]
fn exactly_the_failed_send_and_those_after_it_fail() {
    on_every_path(|rig| {
        let mut numbered = Numbered::new(rig);
        // First, last and in the middle of what one completion covers, and of a burst.
        for good in [0, 1, 30, 63, 64, 99, 100, 177, 255] {
            nic::fault(&format!("send-error:{}", good + 1));
            let first = numbered.sent;
            numbered.send(100).and(numbered.send(156)).unwrap();
            assert_eq!(rig.step(), frames(first..first + good, LEN));
            numbered.assert_reaps(&stopped_after(good, 255 - good), Some(ErrorKind::Reset));
            numbered.assert_works(rig);
        }
    });
}

#[test]
fn frames_that_share_a_failed_descriptor_are_of_unknown_fate() {
    on_every_path(|rig| {
        let (mut sender, mut pool) = (rig.sender(), rig.device.pool(100, LEN).unwrap());
        nic::fault("send-error:2");
        let mut burst = buffers_of(&mut pool, &frames(0..100, LEN));
        sender.send(&mut burst).unwrap();
        let mut wanted = stopped_after(1, 98);
        if rig.card != "cx4" && rig.device.backend() == Backend::Mlx5 {
            wanted = stopped_after(32, 36);
            wanted[1] = (32, Err(SendFailure::Unknown));
        }
        assert_eq!(rig.step(), frames(0..wanted[0].0, LEN));
        let mut outcomes = Vec::new();
        let result = sender.reap(|_, outcome| outcomes.push(outcome));
        assert_fails(result, ErrorKind::Reset, "stopped sending");
        assert_eq!(
            outcomes,
            wanted.map(|(count, one)| vec![one; count]).concat()
        );

        // Reaping all at once loses neither the frames nor the cause, and leaves no failure behind.
        nic::fault("send-error:1");
        burst = buffers_of(&mut pool, &frames(0..100, LEN));
        sender.send(&mut burst).unwrap();
        assert!(rig.step().is_empty());
        assert_fails(
            sender.reap_into(&mut burst),
            ErrorKind::Reset,
            "100 packets failed",
        );
        sender.send(&mut burst).unwrap();
        assert_eq!(rig.step(), frames(0..100, LEN));
        assert_eq!(reap_sent(&mut sender).len(), 100);
    });
}

#[test]
fn an_error_is_placed_rightly_where_the_index_wraps() {
    on_every_path(|rig| {
        let mut sender = rig.sender();
        let memory = rig.device.register(frame(0, 60)).unwrap();
        let halves = Gather(memory.slice(..30).unwrap(), memory.slice(30..).unwrap());
        let mut burst = vec![halves; 65_560];
        nic::fault("send-error:65540");
        let mut outcomes = Vec::new();
        while !burst.is_empty() {
            let mut part = burst.split_off(burst.len().saturating_sub(1000));
            sender.send(&mut part).unwrap();
            rig.step();
            let result = sender.reap(|_, outcome| outcomes.push(outcome));
            assert_eq!(result.is_err(), burst.is_empty());
        }
        let wanted = stopped_after(65_539, 20).map(|(count, outcome)| vec![outcome; count]);
        assert!(outcomes == wanted.concat());
    });
}

#[test]
fn a_send_recovers_the_queue_and_the_failures_wait_to_be_reaped() {
    on_every_path(|rig| {
        let mut numbered = Numbered::new(rig);
        nic::fault("send-error:3");
        numbered.send(5).unwrap();
        rig.step();
        numbered.send(4).unwrap();
        assert!(!numbered.sender.arm().unwrap());
        assert_eq!(rig.step(), frames(5..9, LEN));
        let wanted = [&stopped_after(2, 2)[..], &[(4, Ok(()))]].concat();
        numbered.assert_reaps(&wanted, Some(ErrorKind::Reset));
        numbered.assert_reaps(&[], None);
    });
}

#[test]
fn after_an_overrun_unknown_outcomes_fail_and_a_new_queue_works() {
    on_every_path(|rig| {
        let mut numbered = Numbered::new(rig);
        for _ in 0..2 {
            numbered.send(10).unwrap();
            rig.step();
            numbered.send(20).unwrap();
            assert!(!numbered.sender.arm().unwrap());
            rig.fault("cq-overrun");
            let wanted = [(10, Ok(())), (20, Err(SendFailure::Unknown))];
            numbered.assert_reaps(&wanted, Some(ErrorKind::Reset));
            rig.replace_witness();
            numbered.assert_works(rig);
        }
    });
}

#[test]
fn nothing_counts_as_sent_into_a_link_that_is_down() {
    on_every_path(|rig| {
        let mut numbered = Numbered::new(rig);
        numbered.send(10).unwrap();
        rig.fault("link-down");
        // The card completes them all the same.
        assert!(rig.step().is_empty());
        assert_fails(numbered.send(1), ErrorKind::LinkDown, "sim0 is down");
        assert_fails(
            Numbered::new(rig).send(1),
            ErrorKind::LinkDown,
            "sim0 is down",
        );
        numbered.assert_reaps(
            &[(10, Err(SendFailure::LinkDown))],
            Some(ErrorKind::LinkDown),
        );
        rig.fault("link-up");
        numbered.assert_works(rig);

        // A link that is back by the time that the sender looks.
        numbered.send(5).unwrap();
        nic::fault("link-down");
        nic::step();
        rig.fault("link-up");
        numbered.assert_reaps(
            &[(5, Err(SendFailure::LinkDown))],
            Some(ErrorKind::LinkDown),
        );

        // With nothing in flight, nothing fails.
        nic::fault("link-down");
        rig.fault("link-up");
        numbered.assert_works(rig);
    });
}

#[test]
fn a_removed_card_gives_every_buffer_back() {
    for (card, backend) in CARDS
        .into_iter()
        .flat_map(|card| BACKENDS.map(|one| (card, one)))
    {
        // A card stays removed, so each back end needs a simulation, told apart by its options.
        let distinct = if backend == BACKENDS[0] {
            ""
        } else {
            "--lossless"
        };
        in_manual_sim(&format!("--nic {card} {distinct}"), || {
            let mut rig = Rig::new(card, backend);
            let mut numbered = Numbered::new(&rig);
            numbered.send(3).unwrap();
            rig.step();
            numbered.send(7).unwrap();
            nic::fault("remove");
            numbered.sender.wait(Duration::MAX).unwrap();
            rig.device.is_link_up();
            let wanted = [(3, Ok(())), (7, Err(SendFailure::Unknown))];
            numbered.assert_reaps(&wanted, Some(ErrorKind::Device));
            numbered.assert_reaps(&[], Some(ErrorKind::Device));
            assert_fails(numbered.send(1), ErrorKind::Device, "has been removed");
            assert_fails(
                numbered.sender.wait(Duration::MAX),
                ErrorKind::Device,
                "has been removed",
            );
            assert_fails(
                Sender::<Buffer>::builder(&rig.device).build(),
                ErrorKind::Device,
                "removed",
            );
        });
    }
}
