//! The items that a layout names, for each packet of a heap. Often only the first one has them.

use std::collections::{HashMap, VecDeque};

use crate::format::{Ends, HeapData, Items, Layout, Prefix, Reject, Role};

/// So many heaps' first packets are remembered.
const HEAPS: usize = 4096;

/// Its addresses, where the layout goes by them, and its counter.
type Heap = (Option<Ends>, u64);

#[derive(Debug)]
pub(super) struct HeapItems {
    /// Those of the packet that was last looked at.
    pub found: Items,
    wanted: usize,
    /// `None` for a heap of descriptors.
    firsts: HashMap<Heap, Option<Items>>,
    by_age: VecDeque<Heap>,
}

impl HeapItems {
    /// `None` if the layout names no item.
    pub(super) fn new(layout: &Layout) -> Option<Box<Self>> {
        let wanted = layout.item_ids().count();
        (wanted > 0).then(|| {
            Box::new(Self {
                found: Items::new(),
                wanted,
                // A map that is at most half full never has to grow.
                firsts: HashMap::with_capacity(2 * HEAPS + 2),
                by_age: VecDeque::with_capacity(HEAPS),
            })
        })
    }

    pub(super) fn find(
        &mut self,
        layout: &Layout,
        prefix: Prefix<'_>,
        ends: Option<&Ends>,
    ) -> Result<(), Reject> {
        self.found.clear();
        let Some((reading, own)) = layout.own_items(prefix) else {
            return Ok(());
        };
        let (heap, has_all) = (
            (ends.copied(), reading.counters.major),
            own.len() == self.wanted,
        );
        self.found = own;
        if reading.counters.minor == 0 {
            let size = Some(reading.counters.count).filter(|&size| size > 0);
            let is_empty = |data: HeapData| data(prefix, size.unwrap_or(u64::MAX)).is_empty();
            let has_no_data = match reading.role {
                Role::Mixed => layout.protocol().frames.heap_data.is_some_and(is_empty),
                role => !role.is_data(),
            };
            if has_no_data && !has_all {
                self.remember(heap, None);
                return Err(Reject::Control);
            } else if !layout.repeats_items() {
                self.remember(heap, Some(self.found.clone()));
            }
        } else if !has_all && let Some(first) = self.firsts.get(&heap) {
            for &item in first.as_ref().ok_or(Reject::Control)? {
                if self.found.iter().all(|own| own.0 != item.0) {
                    self.found.push(item);
                }
            }
        }
        Ok(())
    }

    fn remember(&mut self, heap: Heap, items: Option<Items>) {
        if self.firsts.insert(heap, items).is_some() {
            return;
        }
        if self.by_age.len() == HEAPS
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.firsts.remove(&oldest);
        }
        self.by_age.push_back(heap);
    }
}
