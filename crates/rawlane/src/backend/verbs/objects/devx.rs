//! Commands to the card's firmware, for what verbs has no call for. No card has confirmed them.
//!
//! Layouts are those of `mlx5_ifc.h`, counted in big-endian 32-bit words.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use super::interleaved_mkey::Repeat;
use super::{Context, QueuePair, WorkQueue, created, device_error, succeeded};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};

const QUERY_HCA_CAP: u32 = 0x100;
const CREATE_MKEY: u32 = 0x200;
const QUERY_RQ: u32 = 0x90b;
const LOW_24_BITS: u32 = 0xff_ffff;

/// QUERY_HCA_CAP's modifier for the general capabilities as they are now, and words of its answer.
const CURRENT_GENERAL: u32 = 1;
const CLOCK_KHZ: usize = 43;
const WAITS: usize = 56;
const WAIT_ON_TIME: u32 = 1 << 19;
const CAPABILITY_WORDS: usize = 1028;
/// The rate of a clock that counts seconds and nanoseconds.
const REAL_TIME_KHZ: u32 = 1_000_000;

/// Words of CREATE_MKEY.
const ACCESS: usize = 4;
const QUEUE_PAIR_AND_TAG: usize = 5;
const DOMAIN: usize = 7;
const LEN: usize = 10;
const LIST_CAPACITY: usize = 17;
const LIST_LEN: usize = 24;
const LIST: usize = 68;
const MKEY_INDEX: usize = 2;

const LOCAL_READ_AND_WRITE: u32 = 0xc00;
const INDIRECT: u32 = 0x200;
const ANY_QUEUE_PAIR: u32 = 0xffff_ff00;
const REPEAT_BLOCK: u32 = 0x400;
/// A list's length is a multiple of four entries of four words.
const LIST_ALIGNMENT: usize = 16;

/// Words of QUERY_RQ.
const QUEUE_NUMBER: usize = 2;
const USER_INDEX: usize = 9;
const ANSWER_WORDS: usize = 68;

/// The refusal for a feature whose firmware command failed.
pub(super) fn refusal(context: &Context, feature: &str, instead: &str, cause: &io::Error) -> Error {
    Error::unavailable(format!(
        "{}'s card or kernel has no {feature} ({cause}), which takes a ConnectX-5 or later and \
         DevX; {instead}",
        context.name
    ))
    .with_errno_of(cause)
}

impl Context {
    /// Refuses a card that cannot hold a send queue until a time of day.
    pub(crate) fn check_waits_on_time(&self) -> Result<()> {
        let ask = self.mlx5_for("timing by the card")?.mlx5dv_devx_general_cmd;
        let command = [QUERY_HCA_CAP << 16, CURRENT_GENERAL, 0, 0].map(u32::to_be);
        let mut answer = [0; CAPABILITY_WORDS];
        let (command_len, answer_len) = (size_of_val(&command), size_of_val(&answer));
        // SAFETY: the command and the answer are as long as is said.
        let asked = succeeded(unsafe {
            ask(
                self.handle.as_ptr(),
                command.as_ptr(),
                command_len,
                answer.as_mut_ptr(),
                answer_len,
            )
        });
        let lack = match asked {
            Err(cause) => {
                format!("does not say whether it can wait for a time ({cause}), which takes DevX")
            }
            Ok(()) if u32::from_be(answer[WAITS]) & WAIT_ON_TIME == 0 => {
                "cannot wait for a time, which takes a ConnectX-7 or later".into()
            }
            Ok(()) if u32::from_be(answer[CLOCK_KHZ]) != REAL_TIME_KHZ => {
                "has its real-time clock off; set REAL_TIME_CLOCK_ENABLE=1 with mlxconfig".into()
            }
            Ok(()) => return Ok(()),
        };
        Err(Error::unavailable(format!(
            "{}'s card {lack}; without --card-timing, the CPU keeps the time",
            self.name
        )))
    }
}

/// An interleaved mkey that one command made.
pub(super) struct DevxMkey {
    pub lkey: u32,
    handle: NonNull<sys::mlx5dv_devx_obj>,
    destroy: unsafe extern "C" fn(*mut sys::mlx5dv_devx_obj) -> i32,
    _context: Arc<Context>,
}

impl DevxMkey {
    pub(super) fn new(context: &Arc<Context>, repeat: &Repeat) -> Result<Self> {
        let mlx5 = context.mlx5_for("interleaved keys")?;
        // SAFETY: the kind, the object and the answer belong together.
        let domain = unsafe {
            context.inspect(
                sys::MLX5DV_OBJ_PD,
                context.domain,
                sys::mlx5dv_pd::default(),
            )
        }?;
        let command = create_key_command(domain.pdn, repeat);
        let mut answer = [0u32; 4];
        // SAFETY: the command and the answer are as long as is said.
        let handle = created(unsafe {
            (mlx5.mlx5dv_devx_obj_create)(
                context.handle.as_ptr(),
                command.as_ptr(),
                size_of_val(&command[..]),
                answer.as_mut_ptr(),
                size_of_val(&answer),
            )
        });
        Ok(Self {
            // libmlx5 has made an indirect mkey by now, so the card does not lack them.
            handle: handle.map_err(|cause| device_error("create a key by DevX", &cause))?,
            lkey: u32::from_be(answer[MKEY_INDEX]) << 8,
            destroy: mlx5.mlx5dv_devx_obj_destroy,
            _context: Arc::clone(context),
        })
    }
}

impl Drop for DevxMkey {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and no queue uses its mkey any more.
        unsafe { (self.destroy)(self.handle.as_ptr()) };
    }
}

pub(super) fn no_interleaved_keys(context: &Context, cause: &io::Error) -> Error {
    refusal(context, "interleaved keys", "use --rq plain", cause)
}

/// The repeat block: a header, then an entry for each piece.
fn list(repeat: &Repeat) -> Vec<u32> {
    let mut words = vec![
        repeat.cycle_len,
        REPEAT_BLOCK,
        repeat.cycles,
        repeat.entries.len() as u32,
    ];
    for entry in &repeat.entries {
        let stride_and_len = u32::from(entry.stride) << 16 | u32::from(entry.len);
        words.extend([
            stride_and_len,
            entry.lkey,
            (entry.address >> 32) as u32,
            entry.address as u32,
        ]);
    }
    words.resize(words.len().next_multiple_of(LIST_ALIGNMENT), 0);
    words
}

fn create_key_command(domain: u32, repeat: &Repeat) -> Vec<u32> {
    let list = list(repeat);
    let len = u64::from(repeat.cycle_len) * u64::from(repeat.cycles);
    let mut words = vec![0; LIST];
    words[0] = CREATE_MKEY << 16;
    words[ACCESS] = LOCAL_READ_AND_WRITE | INDIRECT;
    words[QUEUE_PAIR_AND_TAG] = ANY_QUEUE_PAIR;
    words[DOMAIN] = domain;
    (words[LEN], words[LEN + 1]) = ((len >> 32) as u32, len as u32);
    (words[LIST_CAPACITY], words[LIST_LEN]) = (list.len() as u32 / 4, list.len() as u32 / 4);
    words.into_iter().chain(list).map(u32::to_be).collect()
}

type Query<T> = unsafe extern "C" fn(*mut T, *const u32, usize, *mut u32, usize) -> c_int;

/// The index by which a queue's completions are told from others'. libmlx5 picks it, and keeps
/// it to itself.
///
/// # Safety
/// `queue` is alive, and `query` is libmlx5's for its kind.
unsafe fn user_index<T>(
    context: &Context,
    (queue, queue_number): (*mut T, u32),
    query: Query<T>,
) -> Result<u32> {
    let mut command = [(QUERY_RQ << 16).to_be(), 0, 0, 0];
    command[QUEUE_NUMBER] = queue_number.to_be();
    let mut answer = [0; ANSWER_WORDS];
    let (command_len, answer_len) = (size_of_val(&command), size_of_val(&answer));
    // SAFETY: the caller's, and the command and the answer are as long as is said.
    let status = unsafe {
        query(
            queue,
            command.as_ptr(),
            command_len,
            answer.as_mut_ptr(),
            answer_len,
        )
    };
    succeeded(status).map_err(|cause| {
        refusal(
            context,
            "query of a queue's user index",
            "do not share completions",
            &cause,
        )
    })?;
    Ok(u32::from_be(answer[USER_INDEX]) & LOW_24_BITS)
}

impl QueuePair {
    pub(crate) fn user_index(&self) -> Result<u32> {
        let query = self.context.mlx5_for("user index")?.mlx5dv_devx_qp_query;
        let number = self.inspect(sys::MLX5DV_QP_MASK_RAW_QP_HANDLES)?.rqn;
        // SAFETY: the handle lives as long as `self`.
        unsafe { user_index(&self.context, (self.handle.as_ptr(), number), query) }
    }
}

impl WorkQueue {
    pub(crate) fn user_index(&self) -> Result<u32> {
        let query = self.context().mlx5_for("user index")?.mlx5dv_devx_wq_query;
        // SAFETY: the handle lives as long as `self`.
        unsafe { user_index(self.context(), (self.handle.as_ptr(), self.number()), query) }
    }
}
