//! Receive requests for `ibv_post_recv`, kept in a ring so that each is built only once.

use std::ffi::c_int;
use std::{io, ptr};

use super::request_id;
use crate::backend::verbs::objects::succeeded;
use crate::backend::verbs::sys;
use crate::queue::Sge;

pub(crate) struct ReceiveRequests {
    requests: Vec<sys::ibv_recv_wr>,
    /// `entries` for each request.
    lists: Vec<sys::ibv_sge>,
    entries: usize,
}

impl ReceiveRequests {
    /// Their completions will name `queue`.
    pub(crate) fn new(depth: usize, entries: usize, queue: u32) -> Self {
        let request = |index| sys::ibv_recv_wr {
            wr_id: request_id(queue, index as u16),
            ..Default::default()
        };
        Self {
            requests: (0..depth).map(request).collect(),
            lists: vec![sys::ibv_sge::default(); depth * entries],
            entries,
        }
    }

    /// Sets one entry of `count` requests, each `step` bytes after the one before.
    #[inline]
    pub(crate) fn set(
        &mut self,
        first: usize,
        count: usize,
        entry: usize,
        pointer: Sge,
        step: u64,
    ) {
        let lists = self.lists[first * self.entries..].chunks_exact_mut(self.entries);
        for (list, later) in lists.zip(0..count as u64) {
            list[entry] = sys::ibv_sge {
                addr: pointer.address + later * step,
                length: pointer.len,
                lkey: pointer.lkey,
            };
        }
    }

    #[inline]
    pub(crate) fn end(&mut self, first: usize, count: usize, entries: usize) {
        assert!(entries <= self.entries);
        for request in &mut self.requests[first..first + count] {
            request.num_sge = entries as c_int;
        }
    }

    /// Chains `count` requests, which may wrap, and gives them to `post`.
    pub(crate) fn post(
        &mut self,
        first: usize,
        count: usize,
        post: impl FnOnce(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
    ) -> io::Result<()> {
        let depth = self.requests.len();
        let (requests, lists) = (self.requests.as_mut_ptr(), self.lists.as_mut_ptr());
        let mut chain = ptr::null_mut();
        for index in (first..first + count)
            .rev()
            .map(|number| number & (depth - 1))
        {
            // SAFETY: the index is masked to the two vectors.
            unsafe {
                let request = requests.add(index);
                ((*request).next, (*request).sg_list) = (chain, lists.add(index * self.entries));
                chain = request;
            }
        }
        succeeded(post(chain, &mut ptr::null_mut()))
    }
}
