//! Device memory on the software NIC: a memfd, at addresses that crash whoever touches them.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{io, ptr};

use rawlane::{Block, DeviceMemory, Mover};

use super::nic;

/// Where the part starts in the memfd. As many bytes follow it.
pub const OFFSET: u64 = 4096 + 64;
const JUNK: u8 = 0xcc;

#[derive(Clone)]
pub struct Gpu {
    pub file: Arc<File>,
    pub address: u64,
    pub len: usize,
}

impl Gpu {
    pub fn new(len: usize) -> Self {
        let (size, flags) = (
            len + 2 * OFFSET as usize,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the descriptor is new, and the mapping replaces nothing.
        let (file, reserved) = unsafe {
            (
                File::from_raw_fd(libc::memfd_create(c"gpu".as_ptr(), libc::MFD_CLOEXEC)),
                libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0),
            )
        };
        assert_ne!(reserved, libc::MAP_FAILED);
        file.write_all_at(&vec![JUNK; size], 0).unwrap();
        let (file, address) = (Arc::new(file), reserved as u64 + OFFSET);
        Self { file, address, len }
    }

    /// With `has_functions`, it is its own mover.
    pub fn memory(&self, has_functions: bool) -> DeviceMemory {
        let memory = DeviceMemory::dmabuf(&*self.file, OFFSET, self.len, self.address).unwrap();
        match has_functions {
            true => memory.moved_by(Functions(self.clone(), Vec::new())),
            false => memory,
        }
    }

    #[track_caller]
    fn offset(&self, address: u64, len: usize) -> u64 {
        assert!(address >= self.address && address + len as u64 <= self.address + self.len as u64);
        address - self.address + OFFSET
    }

    #[track_caller]
    pub fn bytes(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.file
            .read_exact_at(&mut bytes, self.offset(address, len))
            .unwrap();
        bytes
    }

    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.file
            .write_all_at(bytes, self.offset(address, bytes.len()))
            .unwrap();
    }

    #[track_caller]
    pub fn payload(&self, block: &Block) -> Vec<u8> {
        assert!(block.is_on_device() && block.payload().is_empty());
        self.bytes(block.address(), block.len() * block.payload_len())
    }

    pub fn assert_nothing_is_written_outside(&self) {
        for start in [0, OFFSET + self.len as u64] {
            let mut bytes = [0; OFFSET as usize];
            self.file.read_exact_at(&mut bytes, start).unwrap();
            assert!(bytes.iter().all(|&byte| byte == JUNK));
        }
    }
}

type Work = Box<dyn FnOnce(&Gpu) + Send>;

/// Like a stream of a GPU, it does its work as late as it may.
pub struct Functions(pub Gpu, pub Vec<Work>);

impl Functions {
    fn later(&mut self, work: impl FnOnce(&Gpu) + Send + 'static) -> io::Result<()> {
        self.1.push(Box::new(work));
        Ok(())
    }

    fn catch_up(&mut self) {
        self.1.drain(..).for_each(|work| work(&self.0));
    }
}

impl Mover for Functions {
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        let (from, len) = (bytes.as_ptr().expose_provenance(), bytes.len());
        self.later(move |gpu| {
            let from = ptr::with_exposed_provenance(from);
            // SAFETY: the bytes stay until the next flush.
            gpu.put(to, unsafe { std::slice::from_raw_parts(from, len) })
        })
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        assert!(to.abs_diff(from) >= len as u64);
        self.later(move |gpu| gpu.put(to, &gpu.bytes(from, len)))
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        self.later(move |gpu| gpu.put(to, &vec![byte; len]))
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        self.catch_up();
        into.copy_from_slice(&self.0.bytes(from, into.len()));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.catch_up();
        nic::flush();
        Ok(())
    }
}
