use super::*;
use crate::sys::try_receive;

const SOLICITED: u32 = 1 << 24;

fn arm_word(end: &End, sequence: u32, flags: u32) -> [u8; 4] {
    (sequence << 28 | flags | end.polled & 0xff_ffff).to_be_bytes()
}

fn arm(rig: &mut Rig, end: &End, sequence: u32, flags: u32) {
    let word = arm_word(end, sequence, flags);
    end.records.write(68, &word);
    rig.store(end, 0x20, &[word, end.cq.to_be_bytes()].concat());
}

fn event(channel: &std::fs::File) -> Option<Vec<u8>> {
    let mut event = [0; 64];
    try_receive(channel, &mut event, false).map(|len| event[..len].to_vec())
}

fn has_event(end: &End) -> bool {
    event(&end.channel)
        .inspect(|event| assert_eq!(event, &0xc0ffee_u64.to_ne_bytes()))
        .is_some()
}

#[test]
fn indices_wrap_with_either_size_of_entry() {
    for cqe_len in [64, 128] {
        let mut rig = Rig::new();
        let [tx, rx] = [(); 2].map(|()| rig.try_end(cqe_len, |_| {}).unwrap());
        let (mut tx, mut rx, frame) = (rig.start(tx), rig.start(rx), frame());
        rig.flow(&rx, 0, 0, &[]).unwrap();
        for n in 0..70_000_u32 {
            rx.post_buffers(1);
            rig.send(&mut tx, &frame);
            for (end, outcome) in [(&mut tx, SENT), (&mut rx, RECEIVED)] {
                let cqe = end.poll().unwrap();
                assert_eq!((cqe.outcome(), cqe.wqe()), (outcome, n as u16));
            }
        }
    }
}

#[test]
fn arming_works_past_the_24_bit_index() {
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    // Flushes are the cheapest completions.
    rig.modify(&rx, &[QpState::Err]).unwrap();
    while rx.polled < (1 << 24) + CQES {
        rx.posted = rx.posted.wrapping_add(WQES);
        rx.records.write(0, &u32::from(rx.posted).to_be_bytes());
        rig.device.step(Instant::now());
        (0..WQES).for_each(|_| assert!(rx.poll().is_some()));
    }
    arm(&mut rig, &rx, 0, 0);
    rig.device.settle();
    assert!(!has_event(&rx));
    rx.post_buffers(1);
    rig.device.settle();
    assert!(has_event(&rx));
}

#[test]
fn an_overrun_kills_the_queue_and_raises_an_event() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    for _ in 0..=CQES {
        rig.send(&mut tx, &frame());
    }
    rig.said(&[&format!("CQ {:#x}: CQE 16 overruns", tx.cq)]);
    let cq_error = [0xc0ffee_u64.to_ne_bytes(), [0; 8]].concat();
    assert_eq!(event(&tx.async_events), Some(cq_error));
    assert_eq!(tx.outcomes(), [SENT; CQES as usize]);
    rig.send(&mut tx, &frame());
    assert_eq!(tx.outcomes(), []);
}

#[test]
fn each_arming_gives_one_event() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    for sequence in 0..6 {
        arm(&mut rig, &tx, sequence % 4, 0);
        rig.wait();
        assert!(!has_event(&tx));
        for expected in [true, false] {
            rig.send(&mut tx, &frame());
            assert_eq!(has_event(&tx), expected);
        }
        assert_eq!(tx.outcomes(), [SENT; 2]);
    }
}

#[test]
fn arming_behind_a_completion_fires_at_once() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    rig.send(&mut tx, &frame());
    arm(&mut rig, &tx, 0, 0);
    rig.device.settle();
    assert!(has_event(&tx));
}

#[test]
fn a_stale_sequence_number_arms_nothing() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    arm(&mut rig, &tx, 0, 0);
    rig.send(&mut tx, &frame());
    // No fault yet: the program cannot know of the event.
    arm(&mut rig, &tx, 0, 0);
    rig.device.settle();
    assert!(has_event(&tx) && !has_event(&tx));
    rig.device.settle();
    arm(&mut rig, &tx, 0, 0);
    rig.send(&mut tx, &frame());
    rig.said(&["sequence number 0 where 1 is due"]);
    assert!(!has_event(&tx));
}

#[test]
fn arming_takes_both_the_record_and_the_doorbell() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let word = arm_word(&tx, 0, 0);
    rig.store(&tx, 0x20, &[word, tx.cq.to_be_bytes()].concat());
    rig.send(&mut tx, &frame());
    rig.said(&["arm word was not written"]);
    tx.records.write(68, &word);
    rig.store(&tx, 0x20, &[word, [0, 9, 9, 9]].concat());
    rig.wait();
    rig.said(&["CQ 0x90909", "names no CQ"]);
    rig.said(&["no doorbell followed"]);
    assert!(!has_event(&tx));
}

#[test]
fn solicited_arming_waits_for_an_error() {
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    rx.post_buffers(1);
    rx.post_receive(&[rx.pointer(0, 1)]);
    arm(&mut rig, &rx, 0, SOLICITED);
    for expected in [false, true] {
        rig.device.inject(&frame());
        assert_eq!(has_event(&rx), expected);
    }
    rig.said(&["length error"]);
}

#[test]
fn destroying_counts_the_events_that_were_read_and_takes_back_the_rest() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    arm(&mut rig, &tx, 0, 0);
    rig.send(&mut tx, &frame());
    assert!(has_event(&tx));
    arm(&mut rig, &tx, 1, 0);
    rig.device.settle();
    let (context, port) = rig.at(&tx);
    context.destroy_qp(port, tx.qp).unwrap();
    assert_eq!(context.destroy_cq(port, tx.cq), Ok([1, 0]));
    assert!(!has_event(&tx));
}
