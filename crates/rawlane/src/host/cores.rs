//! Sets of cores, and pinning a thread to one.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::c_ulong;
use std::str::FromStr;
use std::{fmt, io};

use super::Hardware;
use super::interface::Interfaces;
use crate::error::{Error, Result};

/// The most that Linux can be built for.
const MAX_CORES: usize = 8192;
const WORD_BITS: usize = c_ulong::BITS as usize;
type Mask = [c_ulong; MAX_CORES / WORD_BITS];

/// Some of this host's cores, at least one. They are written as for `taskset -c`: `2` or `0-3,8`.
///
/// A receiver works on the thread that calls it, so pin that one. Doing so before the receiver is made
/// also puts its rings on those cores' NUMA node.
///
/// ```no_run
/// rawlane::Cores::near("eth2")?.pin_this_thread()?;
/// "4-5".parse::<rawlane::Cores>()?.pin_this_thread()?;
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cores(BTreeSet<usize>);

impl Cores {
    /// Those that the calling thread may run on now.
    #[doc(hidden)]
    pub fn of_this_thread() -> Result<Self> {
        let mut mask: Mask = [0; _];
        // SAFETY: the mask is as large as is said.
        if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
            let cause = io::Error::last_os_error();
            return Err(Error::io("find this thread's cores", cause));
        }
        let is_set = |core: &usize| mask[core / WORD_BITS] >> (core % WORD_BITS) & 1 != 0;
        Ok(Self((0..MAX_CORES).filter(is_set).collect()))
    }

    /// Those of the calling thread's cores that are on the NUMA node of an interface's card. Where
    /// the host names no node for it, all of them are.
    ///
    /// # Errors
    ///
    /// If there is no such interface, or the thread is confined to other nodes.
    pub fn near(interface: &str) -> Result<Self> {
        let (interfaces, ours) = (Interfaces::list()?, Self::of_this_thread()?);
        let port = interfaces.named(interfaces.named(interface)?.port_name())?;
        let Some(near) = Hardware::of(port).and_then(|hardware| hardware.cores()) else {
            return Ok(ours);
        };
        near.shared_with(&ours).ok_or_else(|| {
            Error::unavailable(format!(
                "{interface}'s card is near cores {near}, and this process is confined to {ours}; \
                 start it with `taskset -c {near}`, or widen its container's cpuset"
            ))
        })
    }

    /// The cores' numbers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }

    /// Confines the calling thread, and those that it starts later, to these cores.
    ///
    /// # Errors
    ///
    /// If one of them does not exist, is offline, or is outside the process's cpuset. The thread
    /// then stays as it was.
    pub fn pin_this_thread(&self) -> Result<()> {
        let before = Self::of_this_thread()?;
        // The kernel quietly leaves out those that it cannot give.
        if self.apply().is_ok() && Self::of_this_thread()? == *self {
            return Ok(());
        }
        let possible =
            (Self((0..MAX_CORES).collect()).apply()).and_then(|()| Self::of_this_thread());
        before.apply()?;
        Err(Error::unavailable(format!(
            "cannot run on cores {self}; choose from {}",
            possible?
        )))
    }

    /// The `nth` alone, counting round.
    pub(crate) fn nth(&self, nth: usize) -> Self {
        Self(self.iter().skip(nth % self.0.len()).take(1).collect())
    }

    fn apply(&self) -> Result<()> {
        let mut mask: Mask = [0; _];
        for core in self.iter() {
            mask[core / WORD_BITS] |= 1 << (core % WORD_BITS);
        }
        // SAFETY: the mask is as large as is said.
        match unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } {
            0 => Ok(()),
            _ => Err(Error::io("pin a thread", io::Error::last_os_error())),
        }
    }

    pub(crate) fn shared_with(&self, other: &Self) -> Option<Self> {
        Some(Self(&self.0 & &other.0)).filter(|shared| !shared.0.is_empty())
    }
}

impl FromStr for Cores {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut cores = BTreeSet::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match [first, last].map(|core| core.trim().parse::<usize>()) {
                [Ok(first), Ok(last)] if first <= last && last < MAX_CORES => {
                    cores.extend(first..=last);
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "{text:?} is not a list of cores; write numbers below {MAX_CORES} and \
                         rising ranges, as in 2 or 0-3,8"
                    )));
                }
            }
        }
        Ok(Self(cores))
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores: Vec<_> = self.iter().collect();
        let runs = cores.chunk_by(|core, next| core + 1 == *next);
        let runs = runs.map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_and_written_as_the_kernel_does() {
        let tidy = |text: &str| text.parse::<Cores>().map(|cores| cores.to_string());
        assert_eq!(tidy("9, 0-2,3,8191,7-7,1\n").unwrap(), "0-3,7,9,8191");
        for wrong in ["", "1,", "3-1", "-1", "8192", "0-99999999999", "a", "1-2-3"] {
            assert!(tidy(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_thread_is_pinned_to_all_of_a_list_or_stays_as_it_was() {
        let all = Cores::of_this_thread().unwrap();
        let last: Cores = all.iter().last().unwrap().to_string().parse().unwrap();
        last.pin_this_thread().unwrap();
        let kernels = || std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let line = format!("Cpus_allowed_list:\t{last}\n");
        assert!(kernels().contains(&line));
        for impossible in [format!("{all},8191"), "8191".into()] {
            let refused = impossible.parse::<Cores>().unwrap().pin_this_thread();
            assert!(refused.unwrap_err().to_string().contains("choose from"));
            assert!(kernels().contains(&line));
        }
    }
}
