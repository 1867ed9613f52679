//! A block receiver that shares its thread: in tokio, and stopped from elsewhere.

use std::thread;
use std::time::Duration;

use rawlane::{Backend, Layout, Received, Receiver, ReceiverBuilder, StopHandle};
use tokio::io::unix::AsyncFd;

use crate::common::{datagram, in_sim, payloads, send_all};
use crate::kinds::HANG;
use crate::traffic::Path;

fn builder(backend: Backend) -> ReceiverBuilder {
    let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
    Receiver::builder(layout)
        .backend(backend)
        .ring(256)
        .memory(64 << 20)
}

/// It never calls the receiver but when the descriptor says so.
async fn next(receiver: &mut Receiver) -> Received {
    let descriptor = receiver.descriptor().unwrap().try_clone_to_owned();
    // SAFETY: it owns the descriptor, which nothing else closes or replaces.
    #[allow(unsafe_code)]
    let descriptor = unsafe { AsyncFd::register(descriptor.unwrap()) }.unwrap();
    for _ in 0..10_000 {
        match receiver.recv_within(Duration::ZERO).unwrap() {
            Received::TimedOut if receiver.arm().unwrap() => {
                descriptor.readable().await.unwrap().clear_ready();
            }
            Received::TimedOut => thread::sleep(Duration::from_millis(1)),
            other => return other,
        }
    }
    panic!("it never sleeps");
}

#[test]
fn tokio_is_woken_by_packets_by_a_flush_and_by_a_stop() {
    in_sim("", || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_io().build().unwrap();
        let (path, local) = (Path::unicast(5000), "127.0.0.1:5000");
        for backend in [Backend::Mlx5, Backend::Verbs, Backend::Socket] {
            let address = match backend {
                Backend::Socket => format!("udp://{local}").parse().unwrap(),
                _ => path.endpoint(),
            };
            let builder = builder(backend).flush_after(Duration::from_millis(20));
            let mut receiver = builder.listen(address).unwrap();
            let idle = receiver.recv_within(Duration::ZERO).unwrap();
            assert!(matches!(idle, Received::TimedOut) && receiver.arm().unwrap());
            match backend {
                Backend::Socket => send_all(local, (0..100).map(|key| datagram(key, 64))),
                _ => path.inject(0..100, 64),
            }
            let (stop, mut file) = (receiver.stop_handle(), Vec::new());
            while let Received::Block(block) = runtime.block_on(next(&mut receiver)) {
                block.write_to(&mut file).unwrap();
                if file.len() == 100 * 64 {
                    let stop = stop.clone();
                    thread::spawn(move || stop.stop());
                }
            }
            assert!(file == payloads(0..100, 64) && receiver.report().complete);
        }
    });
}

#[test]
fn one_handle_ends_the_sleep_of_many_receivers() {
    in_sim("", || {
        let stop = StopHandle::default();
        let mut receivers = [5000, 5001].map(|port| {
            let builder = builder(Backend::Mlx5).stop_on(&stop);
            builder.listen(Path::unicast(port).endpoint()).unwrap()
        });
        thread::scope(|scope| {
            for receiver in &mut receivers {
                scope.spawn(|| assert!(matches!(receiver.recv_within(HANG), Ok(Received::Ended))));
            }
            thread::sleep(Duration::from_millis(50));
            stop.stop();
        });
    });
}
