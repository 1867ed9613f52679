use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::*;
use crate::device::DmaBuf;
use crate::device::keys::Pointer;

#[test]
fn written_bytes_reach_a_dmabuf_only_with_a_read_or_after_a_second() {
    let mut rig = Rig::new();
    let (end, file) = (rig.sender(), crate::sys::memory_file(8192).unwrap());
    let first_byte = || {
        let mut byte = [0];
        file.read_exact_at(&mut byte, 4096).unwrap();
        byte[0]
    };
    let (context, port) = rig.at(&end);
    let part = DmaBuf::new(file.as_raw_fd(), 4096, 4096).unwrap();
    let key = (context.register_dmabuf(port, end.pd, part, 1 << 60, Rights(1))).unwrap();
    let at = |offset: u64| Pointer {
        len: 1,
        key,
        address: (1 << 60) + offset,
    };
    port.keys.write(end.pd, at(0), 0, &[1]).unwrap();
    assert_eq!(first_byte(), 0);
    port.keys.read(end.pd, at(99), 1, &mut Vec::new()).unwrap();
    assert_eq!(first_byte(), 1);

    port.keys.write(end.pd, at(0), 0, &[2]).unwrap();
    let start = Instant::now();
    for (milliseconds, expected) in [(0, 1), (999, 1), (1000, 2)] {
        rig.device.step(start + Duration::from_millis(milliseconds));
        assert_eq!(first_byte(), expected);
    }
}
