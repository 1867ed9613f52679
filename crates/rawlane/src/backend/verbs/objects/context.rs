//! Finding an interface's card, and opening it.

use std::ffi::{CStr, c_char};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fs, io, slice};

use super::events::Health;
use super::library::{Mlx5, Verbs};
use super::{Registration, Tunings, created, device_error, succeeded};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::host::{self, Bond, Hardware, VerbsPort};
use crate::queue::Backend;

/// This host's verbs devices that a back end can use. There is at least one.
pub(crate) struct Cards {
    verbs: &'static Verbs,
    list: NonNull<*mut sys::ibv_device>,
    cards: Vec<Card>,
}

struct Card {
    handle: *mut sys::ibv_device,
    /// In sysfs.
    folder: PathBuf,
    /// Where our own data path is to run on it.
    mlx5: Option<&'static Mlx5>,
}

impl Cards {
    pub(crate) fn list(backend: Backend) -> Result<Self> {
        let verbs = Verbs::get()?;
        let mlx5 = match backend {
            Backend::Auto => Mlx5::get().ok(),
            Backend::Mlx5 => Some(Mlx5::get()?),
            Backend::Verbs | Backend::Xdp | Backend::Socket => None,
        };
        let no_device = || {
            Error::unavailable(format!(
                "this host has no {}verbs device; if it has a ConnectX card, load its driver with \
                 `sudo modprobe mlx5_ib`; without one, use --backend auto, or the software NIC: \
                 `rawlane sim -- COMMAND`",
                if backend == Backend::Mlx5 {
                    "mlx5 "
                } else {
                    ""
                }
            ))
        };
        let mut count = 0;
        // SAFETY: neither call has a precondition, and `count` is a place for the list's length.
        let list = unsafe {
            // This keeps registered memory from forked children. It fails only if the program has
            // registered memory already, and so has made its own choice.
            if !host::read("/proc/sys/kernel/osrelease").is_some_and(copies_pinned_pages_on_fork) {
                (verbs.ibv_fork_init)();
            }
            (verbs.ibv_get_device_list)(&mut count)
        };
        let list = NonNull::new(list).ok_or_else(no_device)?;
        // SAFETY: the list has `count` devices, which live until it is freed, and both calls for
        // names return C strings.
        let cards = unsafe {
            let class = Path::new(&text((verbs.ibv_get_sysfs_path)())).join("class/infiniband");
            let handles = slice::from_raw_parts(list.as_ptr(), count as usize).iter();
            let cards = handles.map(|&handle| Card {
                handle,
                folder: class.join(text((verbs.ibv_get_device_name)(handle))),
                mlx5: mlx5.filter(|mlx5| (mlx5.mlx5dv_is_supported)(handle)),
            });
            cards
                .filter(|card| backend != Backend::Mlx5 || card.mlx5.is_some())
                .collect()
        };
        let cards = Self { verbs, list, cards };
        if cards.cards.is_empty() {
            return Err(no_device());
        }
        Ok(cards)
    }

    pub(crate) fn has(&self, interface: &str) -> bool {
        self.behind(interface).is_some()
    }

    fn behind(&self, interface: &str) -> Option<(&Card, VerbsPort)> {
        (self.cards.iter()).find_map(|card| Some((card, VerbsPort::find(&card.folder, interface)?)))
    }

    /// Opens the card and port behind a network interface.
    pub(crate) fn open(&self, interface: &str) -> Result<Arc<Context>> {
        let (card, port) = self
            .behind(interface)
            .ok_or_else(|| self.not_a_card(interface))?;
        if let Some(objection) = port.objection() {
            return Err(Error::unavailable(objection));
        }
        // SAFETY: the device comes from our list, which is still alive.
        let handle = created(unsafe { (self.verbs.ibv_open_device)(card.handle) });
        let handle = handle.map_err(|cause| {
            Error::unavailable(format!(
                "cannot open the verbs device of {interface}: {cause}; check that \
                 /dev/infiniband/uverbs* exists and that you may write to it"
            ))
            .with_errno_of(&cause)
        })?;
        let mut context = Context {
            verbs: self.verbs,
            mlx5: card.mlx5,
            handle,
            domain: ptr::null_mut(),
            port: port.number,
            name: interface.into(),
            abilities: Abilities::default(),
            numa_node: Hardware(card.folder.join("device")).node(),
            health: Health::default(),
            drop_counter: port.file("hw_counters/out_of_buffer"),
            second_context: OnceLock::new(),
            drops_at_start: None,
            device_memory: Mutex::default(),
        };
        context.drops_at_start = read_number(&context.drop_counter).filter(|_| port.counts_drops());
        context
            .set_up()
            .map_err(|cause| device_error("open", &cause))?;
        context.abilities.tunings = context.abilities.tunings.as_the_user_allows()?;
        if card.mlx5.is_some()
            && context.abilities.mlx5_flags & sys::MLX5DV_CONTEXT_FLAGS_CQE_V1 == 0
        {
            return Err(Error::unavailable(format!(
                "{interface}'s card has only version 0 completions (CQEs), with which the kernel \
                 allows no raw packet queue pair; update its firmware, or use a ConnectX-4 or later"
            )));
        }
        Ok(Arc::new(context))
    }

    fn not_a_card(&self, interface: &str) -> Error {
        let bond = host::interface(interface)
            .ok()
            .and_then(|one| Bond::of(&one));
        if let Some(advice) = bond.and_then(|bond| bond.advice(interface)) {
            return Error::unavailable(advice);
        }
        let folders = self.cards.iter().map(|card| card.folder.join("device/net"));
        let names: Vec<_> = folders
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        Error::unavailable(format!(
            "{interface} is not a port of a card that this back end can use; give an address on \
             one, or name one with --interface or after eth://: {}",
            names.join(", ")
        ))
    }
}

impl Drop for Cards {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and open devices do not need it.
        unsafe { (self.verbs.ibv_free_device_list)(self.list.as_ptr()) };
    }
}

/// # Safety
/// `string` is a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}

/// From Linux 5.12 on. Before, a fork could detach pinned pages from the card.
fn copies_pinned_pages_on_fork(release: String) -> bool {
    let numbers = release
        .split(['.', '-'])
        .map_while(|part| part.parse::<u32>().ok());
    numbers.ge([5, 12])
}

fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[derive(Debug, Default)]
pub(crate) struct Abilities {
    pub offloads_checksums: bool,
    /// Scatter or gather entries in one request.
    pub max_entries: usize,
    pub max_requests: usize,
    pub mlx5_flags: u64,
    pub tunings: Tunings,
    pub striding: Option<sys::mlx5dv_striding_rq_caps>,
}

/// An open card, with a protection domain.
pub(crate) struct Context {
    pub verbs: &'static Verbs,
    /// `None` where the data path is libibverbs's.
    pub mlx5: Option<&'static Mlx5>,
    pub handle: NonNull<sys::ibv_context>,
    pub domain: *mut sys::ibv_pd,
    pub port: u8,
    /// The interface's, for messages.
    pub name: String,
    pub abilities: Abilities,
    pub(super) numa_node: Option<u16>,
    pub(super) health: Health,
    drop_counter: PathBuf,
    /// It is open only to keep the port's loopback on.
    second_context: OnceLock<Option<NonNull<sys::ibv_context>>>,
    drops_at_start: Option<u64>,
    /// What is registered for a receiver.
    pub(super) device_memory: Mutex<Weak<Registration>>,
}

// SAFETY: libibverbs's control calls are thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn set_up(&mut self) -> io::Result<()> {
        let (verbs, handle) = (self.verbs, self.handle.as_ptr());
        let mut device = sys::ibv_device_attr::default();
        let mut port = sys::ibv_port_attr::default();
        let mut mlx5_device = sys::mlx5dv_context {
            comp_mask: sys::MLX5DV_CONTEXT_MASK_STRIDING_RQ
                | sys::MLX5DV_CONTEXT_MASK_CQE_COMPRESION,
            ..Default::default()
        };
        // SAFETY: the context is open, and each answer has a place of its type.
        unsafe {
            self.domain = created((verbs.ibv_alloc_pd)(handle))?.as_ptr();
            succeeded((verbs.ibv_query_device)(handle, &mut device))?;
            succeeded((verbs.ibv_query_port)(handle, self.port, &mut port))?;
            if let Some(mlx5) = self.mlx5 {
                succeeded((mlx5.mlx5dv_query_device)(handle, &mut mlx5_device))?;
            }
        }
        let striding = Some(mlx5_device.striding_rq_caps);
        self.abilities = Abilities {
            offloads_checksums: device.device_cap_flags & sys::IBV_DEVICE_RAW_IP_CSUM != 0,
            max_entries: device.max_sge as usize,
            max_requests: device.max_qp_wr as usize,
            mlx5_flags: mlx5_device.flags,
            tunings: Tunings::of(&mlx5_device),
            striding: striding
                .filter(|caps| caps.supported_qpts & 1 << sys::IBV_QPT_RAW_PACKET != 0),
        };
        self.start_watching(port.state == sys::IBV_PORT_ACTIVE)
    }

    /// Lets the port receive what this host's sockets send. Linux turns a ConnectX port's loopback
    /// on only while two contexts are open. If this fails, packets from other hosts still come.
    pub(crate) fn turn_loopback_on(&self) {
        // SAFETY: a device lives for as long as a context of it is open.
        let open = || NonNull::new(unsafe { (self.verbs.ibv_open_device)(self.calls().device) });
        self.second_context.get_or_init(open);
    }

    /// libmlx5, for something that only the mlx5 back end has.
    pub(crate) fn mlx5_for(&self, feature: &str) -> Result<&'static Mlx5> {
        self.mlx5.ok_or_else(|| {
            Error::unavailable(format!(
                "the verbs back end has no {feature}; use the mlx5 back end on a ConnectX card, or \
                 do without"
            ))
        })
    }

    /// The rates in kbit/s at which the card can pace a raw packet queue pair, if it can.
    pub(super) fn pacing_rates(&self) -> Option<RangeInclusive<u32>> {
        let (query, mut answer) = (
            self.extended_calls().query_device_ex,
            sys::ibv_device_attr_ex::default(),
        );
        let size = size_of_val(&answer);
        // SAFETY: the context is open, and the answer has a place of that size.
        succeeded(unsafe { query(self.handle.as_ptr(), ptr::null(), &mut answer, size) }).ok()?;
        let caps = answer.packet_pacing_caps;
        // A card takes 0 as no limit.
        (caps.supported_qpts & 1 << sys::IBV_QPT_RAW_PACKET != 0)
            .then_some(caps.qp_rate_limit_min.max(1)..=caps.qp_rate_limit_max)
    }

    /// Packets that found a receive queue empty, for all verbs programs on the port, since the
    /// card was opened. It wraps at 2^32. This waits for the card's firmware.
    pub(crate) fn drops(&self) -> Option<u64> {
        self.drop_reader()()
    }

    /// Reads [`Self::drops`] without keeping the card open.
    pub(crate) fn drop_reader(&self) -> impl Fn() -> Option<u64> + Send + use<> {
        let (counter, at_start) = (self.drop_counter.clone(), self.drops_at_start);
        move || Some((read_number(&counter)?.wrapping_sub(at_start?) as u32).into())
    }

    /// A recent reading of the card's tick counter, and the time then.
    pub(crate) fn clock_info(&self) -> Result<sys::mlx5dv_clock_info> {
        let read = self.mlx5_for("tick counter")?.mlx5dv_get_clock_info;
        let mut reading = sys::mlx5dv_clock_info::default();
        loop {
            // SAFETY: the context is open, and `reading` is a place for the answer.
            match unsafe { read(self.handle.as_ptr(), &mut reading) } {
                0 => return Ok(reading),
                // The kernel is writing the next one.
                libc::EBUSY => std::hint::spin_loop(),
                _ => return Err(self.no_timestamps()),
            }
        }
    }

    /// The card's tick counter, now.
    pub(crate) fn ticks(&self) -> Result<u64> {
        let mut values = sys::ibv_values_ex {
            comp_mask: sys::IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        let query = self.extended_calls().query_rt_values;
        // SAFETY: the context is open, and `values` is a place for the answer.
        succeeded(unsafe { query(self.handle.as_ptr(), &mut values) })
            .map_err(|cause| device_error("read its clock", &cause))?;
        Ok(values.raw_clock[1])
    }

    pub(super) fn no_timestamps(&self) -> Error {
        let name = &self.name;
        Error::unavailable(format!(
            "{name}'s card gives no wall-clock timestamps; do without them"
        ))
    }

    /// The calls that C programs reach through inline functions.
    #[inline]
    pub(crate) fn calls(&self) -> &sys::ibv_context {
        // SAFETY: the part of the context that we declare does not change while it is open.
        unsafe { self.handle.as_ref() }
    }

    pub(crate) fn extended_calls(&self) -> &sys::verbs_context_end {
        // SAFETY: every provider allocates its context directly behind this table, which does not
        // change while the device is open.
        unsafe { self.handle.cast::<sys::verbs_context_end>().sub(1).as_ref() }
    }

    /// Asks libmlx5 for the inner workings of an object.
    ///
    /// # Safety
    /// `kind` is one `MLX5DV_OBJ` bit, `object` is a live object of that kind, and `Answer` is
    /// that kind's structure.
    pub(super) unsafe fn inspect<Object, Answer>(
        &self,
        kind: u64,
        object: *mut Object,
        mut answer: Answer,
    ) -> Result<Answer> {
        let mlx5 = self.mlx5_for("direct access to queues")?;
        let mut request = sys::mlx5dv_obj::default();
        request[kind.ilog2() as usize] = [object.cast(), (&raw mut answer).cast()];
        // SAFETY: the mask names just the pair that is filled in, for which the caller vouches.
        succeeded(unsafe { (mlx5.mlx5dv_init_obj)(&mut request, kind) })
            .map_err(|cause| device_error("hand over a queue", &cause))?;
        Ok(answer)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object made on the context holds it, so none is left.
        unsafe {
            if !self.domain.is_null() {
                (self.verbs.ibv_dealloc_pd)(self.domain);
            }
            for context in self
                .second_context
                .take()
                .flatten()
                .into_iter()
                .chain([self.handle])
            {
                (self.verbs.ibv_close_device)(context.as_ptr());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forks_need_help_only_before_linux_5_12() {
        let releases = [
            "4.18.0-553.el8",
            "5.4.0",
            "5.11.22",
            "5.12-rc1",
            "5.15.0-1",
            "6.1.0",
            "",
        ];
        assert_eq!(
            releases.map(|release| copies_pinned_pages_on_fork(release.into())),
            [false, false, false, true, true, true, false]
        );
    }
}
