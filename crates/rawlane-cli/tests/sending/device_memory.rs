//! Sending from memory that the CPU cannot touch.

use std::sync::Arc;

use rawlane::ErrorKind::InvalidInput;
use rawlane::{
    Backend, Device, DeviceMemory, DeviceSlice, Format, Gather, Layout, Sender, SenderBuilder,
    datagrams, frames,
};

use crate::common::gpu::{Gpu, OFFSET};
use crate::common::*;
use crate::rig::*;

fn holding(device: &Device, bytes: &[u8]) -> DeviceSlice {
    let gpu = Gpu::new(bytes.len());
    gpu.put(gpu.address, bytes);
    device.register_device_memory(gpu.memory(false)).unwrap()
}

#[test]
fn datagrams_and_frames_leave_from_it() {
    on_every_path(|rig| {
        let bytes = payloads(0..40, 1000);
        let memory = holding(&rig.device, &bytes);
        let parts = || (0..40).map(|nth| memory.slice(nth * 1000..nth * 1000 + 1000).unwrap());
        let mut sender = datagrams::Sender::builder(&rig.device).build().unwrap();
        for address in [OWN_V4, OWN_V6] {
            let to = sender.resolve(address.parse().unwrap()).unwrap();
            assert_eq!(sender.send(&mut parts().collect(), &to).unwrap(), 40);
            assert!(payloads_of(&rig.step()).concat() == bytes);
            assert_eq!(sender.reap(|_, outcome| outcome.unwrap()).unwrap(), 40);
        }

        let (header, mut sender) = (frame(0, 18), rig.sender());
        let front = rig.device.register(header.clone()).unwrap();
        sender
            .send(&mut parts().map(|part| Gather(front.clone(), part)).collect())
            .unwrap();
        let expected: Vec<_> = bytes
            .chunks(1000)
            .map(|part| [&header, part].concat())
            .collect();
        assert!(rig.step() == expected);
        reap_sent(&mut sender);
    });
}

#[test]
fn its_addresses_may_be_those_of_host_memory_and_it_is_kept_while_in_flight() {
    on_every_path(|rig| {
        let host = rig.device.register(frame(0, 100)).unwrap();
        let (gpu, owner, address) = (Gpu::new(16384), Arc::new(()), host.as_ptr() as u64);
        let offset = 8192 + address % 4096;
        gpu.put(gpu.address + offset - OFFSET, &[7; 90]);
        let memory = DeviceMemory::dmabuf(&*gpu.file, offset, 100, address).unwrap();
        let memory = rig
            .device
            .register_device_memory(memory.owned_by(Arc::clone(&owner)));
        let mut sender = rig.sender();
        sender
            .send(&mut vec![Gather(
                host,
                memory.unwrap().slice(..90).unwrap(),
            )])
            .unwrap();
        assert_eq!(rig.step(), [[frame(0, 100), vec![7; 90]].concat()]);
        assert_eq!(Arc::strong_count(&owner), 2);
        reap_sent(&mut sender);
        assert_eq!(Arc::strong_count(&owner), 1);
    });
}

#[test]
fn what_the_cpu_would_have_to_read_is_refused() {
    on_every_path(|rig| {
        let memory = holding(&rig.device, &frame(0, 100));
        let burst = || vec![memory.clone()];
        assert!(memory.slice(1..101).is_none());
        assert_fails(
            rig.sender().send(&mut burst()),
            InvalidInput,
            "first 18 bytes",
        );
        assert_fails(
            rig.sender().send_inline(&mut burst()),
            InvalidInput,
            "cannot go inline",
        );
        assert_fails(
            rig.sender().send(&mut vec![Many(burst())]),
            InvalidInput,
            "pieces_anywhere",
        );
        let builder = datagrams::Sender::builder(&rig.device).software_checksums();
        let mut sender = builder.build().unwrap();
        let to = sender.resolve(OWN_V4.parse().unwrap()).unwrap();
        assert_fails(
            sender.send(&mut burst(), &to),
            InvalidInput,
            "compute checksums",
        );

        let other = Device::open("sim0", rig.device.backend()).unwrap();
        let mut sender = frames::Sender::builder(&other).build().unwrap();
        assert_fails(sender.send(&mut burst()), InvalidInput, "another Device");
        let sockets = Device::open("sim0", Backend::Socket).unwrap();
        let refused = sockets.register_device_memory(Gpu::new(64).memory(false));
        assert_fails(refused, InvalidInput, "the socket back end cannot");
        assert!(rig.step().is_empty());
    });
}

#[test]
fn a_block_sender_cuts_it_into_a_stream_unless_it_would_have_to_read_it() {
    on_every_path(|rig| {
        let (gpu, backend) = (Gpu::new(4050), rig.device.backend());
        gpu.put(gpu.address, &payloads(0..41, 100)[..4050]);
        let send = |builder: SenderBuilder| {
            let builder = builder.backend(backend);
            let mut sender = builder.connect(format!("udp://{OWN_V4}").parse().unwrap())?;
            let memory = sender.register_device_memory(gpu.memory(false))?;
            sender.send_device_memory(&memory).map(|()| sender)
        };
        let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
        let keyed = || Sender::builder().layout(layout.clone().payload_len(100));
        let mut sender = send(keyed()).unwrap();
        let mut expected: Vec<_> = (0..41).map(|key| datagram(key, 100)).collect();
        expected[40].truncate(8 + 50);
        assert_eq!(payloads_of(&rig.step()), expected);
        sender.flush().unwrap();

        assert_fails(
            send(keyed().software_checksums()),
            InvalidInput,
            "compute checksums",
        );
        let feed = Sender::builder().layout(Layout::preset(Format::MoldUdp64));
        assert_fails(send(feed), InvalidInput, "cannot read device memory");
    });
}
