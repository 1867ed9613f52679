//! RDMA WRITE and READ, on a queue pair that is connected to itself.

use super::Fault;
use super::cqe::Syndrome;
use super::keys::{Keys, Pointer, Rights};
use super::wqe::{self, Control, Segment};
use crate::packet::{be32, be64};

// The remote segment follows the control segment, and the local ones follow that.
const REMOTE_ADDRESS: usize = 16;
const REMOTE_KEY: usize = 24;
const LOCAL: usize = 32;
/// A message goes in packets, so one that overlaps itself is no `memmove`. This is the least MTU.
const PACKET_LEN: usize = 256;

/// What a connection lets its other end do.
#[derive(Clone, Copy, Default)]
pub struct Responder {
    pub rights: Rights,
    /// Whether `max_dest_rd_atomic` is above 0.
    pub has_room_for_reads: bool,
}

/// Where the remote bytes start, with no length.
pub fn remote(wqe: &[u8]) -> Option<Pointer> {
    (wqe.len() >= LOCAL).then(|| Pointer {
        len: 0,
        key: be32(wqe, REMOTE_KEY),
        address: be64(wqe, REMOTE_ADDRESS),
    })
}

pub fn local(wqe: &[u8]) -> Result<Vec<Segment<'_>>, Fault> {
    let mut at = LOCAL.min(wqe.len());
    std::iter::from_fn(|| wqe::next_segment(wqe, &mut at).transpose()).collect()
}

fn len_of(segment: &Segment) -> usize {
    match segment {
        Segment::Pointer(pointer) => pointer.len as usize,
        Segment::Inline(data) => data.len(),
    }
}

/// Carries the descriptor out, and returns the message's length.
pub(super) fn run(wqe: &[u8], keys: &Keys, pd: u32, responder: Responder) -> Result<u32, Fault> {
    let refused = |rule: String| Fault {
        syndrome: Syndrome::Remote,
        rule,
    };
    let is_write = Control::decode(wqe).opcode == wqe::RDMA_WRITE;
    let mut remote =
        remote(wqe).ok_or_else(|| Fault::operation("it has no remote segment".into()))?;
    let segments = local(wqe)?;
    remote.len = u32::try_from(segments.iter().map(len_of).sum::<usize>())
        .map_err(|_| Fault::operation("its message has more than 4 GiB".into()))?;
    if let Some(right) = responder.rights.lack(is_write) {
        return Err(refused(format!("qp_access_flags lacks {right}")));
    } else if !is_write && !responder.has_room_for_reads {
        return Err(refused("a READ needs a max_dest_rd_atomic".into()));
    } else if remote.len == 0 {
        return Ok(0);
    }
    keys.check_remote(pd, remote, is_write).map_err(refused)?;

    let (mut done, mut packet) = (0, Vec::new());
    for segment in segments {
        let len = len_of(&segment);
        for start in (0..len).step_by(PACKET_LEN) {
            let part = start..len.min(start + PACKET_LEN);
            packet.clear();
            match (&segment, is_write) {
                (Segment::Inline(_), false) => {
                    return Err(Fault::operation("a READ cannot be inline".into()));
                }
                (&Segment::Pointer(local), false) => {
                    let from = done + part.start..done + part.end;
                    (keys.read_part(pd, remote, from, &mut packet)).map_err(refused)?;
                    (keys.write(pd, local, start, &packet)).map_err(Fault::protection)?;
                    continue;
                }
                (Segment::Inline(data), true) => packet.extend(&data[part]),
                (&Segment::Pointer(local), true) => {
                    (keys.read_part(pd, local, part, &mut packet)).map_err(Fault::protection)?;
                }
            }
            (keys.write(pd, remote, done + start, &packet)).map_err(refused)?;
        }
        done += len;
    }
    Ok(remote.len)
}
