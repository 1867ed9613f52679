//! Packets that wait for their time. A busy host may make them late, so only "not early" is asked.

use std::net::UdpSocket;
use std::thread;

use super::*;

#[test]
fn nothing_leaves_before_the_start_and_a_past_one_is_refused() {
    let (scratch, socket) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let send = format!("send in udp://{}", socket.local_addr().unwrap());
    scratch.write("in", b"late");
    scratch
        .run(&format!("{send} --start-at 2020-01-01T00:00Z"))
        .exits(2)
        .says("s ago");

    scratch.write("in", b"on time");
    let before = SystemTime::now();
    let running = scratch.start(&format!("{send} --start-at +1.5s"));
    assert!(receive_all(&socket, 1)[0].ends_with(b"on time"));
    assert!(before.elapsed().unwrap() >= Duration::from_millis(1500));
    running.finish().exits(0);
}

#[test]
fn a_signal_ends_the_wait_for_the_start() {
    let (scratch, socket) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    scratch.write("in", b"abc");
    let to = socket.local_addr().unwrap();
    let mut running = scratch.start(&format!("send in udp://{to} --start-at +1h"));
    running.wait_for_line("using");
    running.signal("INT");
    running.finish().exits(0).says("sent 0 packets");
}

#[test]
fn a_stalled_sender_says_how_far_it_fell_behind() {
    let (scratch, socket) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    scratch.write("in", &payloads(0..10_000, 8));
    let to = socket.local_addr().unwrap();
    let options = "--rate 100pps --payload-len 8 --report r.json";
    let running = scratch.start(&format!("send in udp://{to} {options}"));
    receive_all(&socket, 1);
    running.signal("STOP");
    thread::sleep(Duration::from_millis(1300));
    socket.set_nonblocking(true).unwrap();
    while socket.recv(&mut [0; 16]).is_ok() {}
    socket.set_nonblocking(false).unwrap();
    running.signal("CONT");
    receive_all(&socket, 3);
    running.signal("INT");
    running
        .finish()
        .exits(0)
        .says("behind its schedule, and did not make up");
    let seconds = |field| scratch.json("r.json")[field].as_f64().unwrap();
    assert!(seconds("max_lag") > 1.2 && seconds("lost_time") > 0.2);
}
