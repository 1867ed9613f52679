//! What each end does when the other is faulty. `rawlane-cli/tests/sharing.rs` has sound ones.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::socket;
use crate::{Layout, Receiver};

fn own_name(test: &str) -> String {
    format!("{test}-{}", std::process::id())
}

/// Shares 8,000 packets in blocks of 16, with memory for a thousand.
fn sharing(name: &str) -> Receiver {
    let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
    let builder = Receiver::builder(layout).window(4).block_packets(16);
    let datagrams = (0..8000_u64).map(|key| [&key.to_be_bytes()[..], &[7; 1000]].concat());
    let builder = builder.memory(1 << 20).share(name).unwrap();
    builder.read_datagrams(datagrams).unwrap()
}

#[test]
fn a_consumer_that_talks_nonsense_keeps_its_blocks_while_it_lives() {
    let name = own_name("nonsense");
    let mut receiver = sharing(&name);
    let mut consumer = &socket::connect(&name).unwrap();
    drop(receiver.recv().unwrap());
    let is_block = |line: &String| line.starts_with("{\"Block");
    let mut lines = BufReader::new(consumer).lines().map(Result::unwrap);
    assert!(lines.any(|line| is_block(&line)));
    consumer.write_all(b"nonsense\n").unwrap();
    consumer.read_to_end(&mut Vec::new()).unwrap();

    // A block that comes back without having been returned is counted.
    assert_eq!(receiver.report().unconsumed, Some(0));
    consumer.shutdown(Shutdown::Both).unwrap();
    while receiver.recv().unwrap().is_some() {}
    assert_eq!(receiver.report().unconsumed, Some(8000));
}

/// A real receiver's notices up to its first block, and its memory files.
fn first_notices(name: &str) -> (Vec<Value>, Vec<OwnedFd>) {
    let mut receiver = sharing(name);
    let consumer = socket::connect(name).unwrap();
    drop(receiver.recv().unwrap());
    drop(receiver);
    let (mut bytes, mut files) = (Vec::new(), Vec::new());
    while socket::receive(&consumer, &mut bytes, &mut files) {}
    let notices = serde_json::Deserializer::from_slice(&bytes).into_iter();
    (notices.map(Result::unwrap).collect(), files)
}

/// What a consumer makes of its first block, if `spoil` has changed what it is told.
fn first_block(test: &str, spoil: impl FnOnce(&mut [Value])) -> Result<usize, String> {
    let name = own_name(test);
    let (mut notices, files) = first_notices(&format!("{name}-real"));
    spoil(&mut notices);
    let listener = socket::claim(&name).unwrap();
    listener.set_nonblocking(false).unwrap();
    let producer = thread::spawn(move || {
        let (socket, _) = listener.accept().unwrap();
        let lines: String = notices.iter().map(|notice| format!("{notice}\n")).collect();
        let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
        assert_eq!(
            socket::send(&socket, lines.as_bytes(), &files).unwrap(),
            lines.len()
        );
    });
    let mut consumer = Receiver::attach(&name).unwrap();
    producer.join().unwrap();
    let block = consumer.recv_timeout(Duration::from_secs(60));
    Ok(block.map_err(|error| error.to_string())?.unwrap().len())
}

fn field<'a>(notices: &'a mut [Value], path: &str) -> &'a mut Value {
    let mut found = notices
        .iter_mut()
        .filter_map(|notice| notice.pointer_mut(path));
    found.next().unwrap()
}

#[test]
fn notices_that_would_lead_outside_the_memory_are_refused() {
    assert_eq!(first_block("sound", |_| {}), Ok(16));
    let lies: [&[(&str, Value)]; 6] = [
        &[("/Block/len", json!(17))],
        &[("/Block/len", json!(0)), ("/Block/offsets", Value::Null)],
        &[("/Block/len", json!(17)), ("/Block/offsets", Value::Null)],
        &[("/Block/offsets/first_slot", json!(1_u64 << 40))],
        &[("/Outline/slots", json!(1_u64 << 62))],
        &[("/Outline/grid/parts", json!(0))],
    ];
    for (index, changes) in lies.into_iter().enumerate() {
        let refusal = first_block(&format!("lie{index}"), |notices| {
            for (path, value) in changes {
                *field(notices, path) = value.clone();
            }
        });
        assert!(refusal.is_err(), "{changes:?}");
    }
}

#[test]
fn flags_that_are_neither_true_nor_false_are_refused() {
    // The low byte of a length of 1,000 stands where the first flag should.
    let refusal = first_block("flags", |notices| {
        let lens = field(notices, "/Block/offsets/lens").clone();
        *field(notices, "/Block/offsets/present") = lens;
    });
    assert!(refusal.unwrap_err().contains("cannot understand"));
}
