//! C's functions that a block receiver calls: for packets that fit nowhere, and for gaps.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock};

use rawlane::ReceiverBuilder;

use crate::arguments::required;
use crate::status::{Failure, Result};

/// Gets a packet's Ethernet frame, which lasts for the call, and when it came, in nanoseconds since 1970.
pub type Unplaced =
    Option<unsafe extern "C" fn(context: *mut c_void, frame: *const u8, len: usize, time: u64)>;

/// What has become of some missing keys.
#[repr(C)]
#[allow(non_camel_case_types, reason = "these are C's names")]
pub enum GapState {
    /// A later key or a heartbeat has come. Each of the keys is later filled or given up, once.
    RAWLANE_GAP_OPENED = 0,
    /// They have come after all, or have turned out never to have been sent.
    RAWLANE_GAP_FILLED = 1,
    /// They are lost.
    RAWLANE_GAP_GIVEN_UP = 2,
}

/// News of a run of one source's keys. A gap may be filled and given up in parts.
#[repr(C)]
pub struct GapEvent {
    pub state: GapState,
    pub first_key: u64,
    pub len: u64,
    /// An index into `sources` in the report's JSON, or 0.
    pub source: usize,
}

/// The event lasts for the call.
pub type OnGapEvent = Option<unsafe extern "C" fn(context: *mut c_void, event: &GapEvent)>;

/// A function of C's, if it has been given, with its context.
pub(crate) struct Hook<F>(OnceLock<(F, usize)>);

impl<F> Default for Hook<F> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<F: Copy> Hook<Option<F>> {
    /// # Safety
    /// `function` may be called with `context` for as long as the hook lasts.
    pub(crate) unsafe fn set(
        &self,
        (function, name): (Option<F>, &str),
        context: *mut c_void,
    ) -> Result<()> {
        required(function, name)?;
        (self.0.set((function, context.expose_provenance())))
            .map_err(|_| Failure::given_twice(name))
    }

    pub(crate) fn get(&self) -> Option<(F, *mut c_void)> {
        let &(function, context) = self.0.get()?;
        Some((function?, ptr::with_exposed_provenance_mut(context)))
    }
}

/// C gives them after the receiver has been opened.
#[derive(Default)]
pub(crate) struct Hooks {
    pub unplaced: Hook<Unplaced>,
    pub gap_event: Hook<OnGapEvent>,
}

impl Hooks {
    pub(crate) fn attach(self: &Arc<Self>, builder: ReceiverBuilder) -> ReceiverBuilder {
        let (for_packets, for_gaps) = (Arc::clone(self), Arc::clone(self));
        builder
            .on_unplaced(move |packet| for_packets.show_unplaced(packet))
            .on_gap_event(move |event| for_gaps.show_gap_event(event))
    }

    fn show_unplaced(&self, packet: rawlane::Tapped<'_>) {
        if let Some((function, context)) = self.unplaced.get() {
            let frame = packet.frame;
            // SAFETY: `set`'s caller vouched for it.
            unsafe { function(context, frame.as_ptr(), frame.len(), packet.time) };
        }
    }

    fn show_gap_event(&self, event: rawlane::GapEvent) {
        if let Some((function, context)) = self.gap_event.get() {
            let event = GapEvent {
                state: match event.state {
                    rawlane::GapState::Opened => GapState::RAWLANE_GAP_OPENED,
                    rawlane::GapState::Filled => GapState::RAWLANE_GAP_FILLED,
                    rawlane::GapState::GivenUp => GapState::RAWLANE_GAP_GIVEN_UP,
                },
                first_key: event.key,
                len: event.len,
                source: event.source,
            };
            // SAFETY: `set`'s caller vouched for it.
            unsafe { function(context, &event) };
        }
    }
}
