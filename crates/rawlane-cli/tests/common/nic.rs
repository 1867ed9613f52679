//! The software NIC's hooks, and an allocator that counts, for tests that run under it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;

use libloading::os::unix::Library;

/// `sim0`'s Ethernet address.
pub const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

fn hook<Function: Copy>(name: &str) -> Function {
    // SAFETY: each caller names the hook's documented signature, and the NIC is never unloaded.
    *unsafe { Library::this().get(name) }.expect("this test runs under the software NIC")
}

/// Has the card do all its pending work.
pub fn step() {
    hook::<extern "C" fn()>("rawlane_sim_step")();
}

/// Lets all that the card has written to dma-bufs arrive.
pub fn flush() {
    hook::<extern "C" fn()>("rawlane_sim_flush")();
}

/// Hands a frame to this process's flow rules, and steps.
pub fn inject(frame: &[u8]) {
    // Looking a hook up allocates.
    static INJECT: LazyLock<extern "C" fn(*const u8, usize)> =
        LazyLock::new(|| hook("rawlane_sim_inject"));
    INJECT(frame.as_ptr(), frame.len());
}

pub fn fault(name: &str) {
    let raise = hook::<extern "C" fn(*const c_char) -> c_int>("rawlane_sim_fault");
    assert_eq!(raise(CString::new(name).unwrap().as_ptr()), 0, "{name}");
}

/// One of the counts of `--summary`, which must be on.
pub fn count(name: &str) -> u64 {
    let count = hook::<extern "C" fn(*const c_char) -> i64>("rawlane_sim_count");
    u64::try_from(count(CString::new(name).unwrap().as_ptr())).expect(name)
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on unchanged. `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often `work` allocates on this thread. The card has its own allocator.
pub fn allocations_in(work: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}
