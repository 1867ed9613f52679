//! The flow rules of every process, in the shared file.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::rule::{Flow, KEY_LEN, Loopback, Pattern, Rule};
use super::{Address, Wire, layout};

const SLOTS: usize = 4096;

// A slot. Its rule counts while its id is not zero.
const SLOT_LEN: usize = 192;
const OWNER: usize = 0;
const ID: usize = 4;
const CONTEXT: usize = 8;
const INBOX: usize = 12;
const TICKET: usize = 16;
const TAG: usize = 20;
const LEVEL: usize = 24;
const LOOPBACK_UNICAST: usize = 28;
const LOOPBACK_MULTICAST: usize = 32;
const VALUE: usize = 64;
const MASK: usize = VALUE + KEY_LEN;

/// Slots are taken from the front, and this word says how many ever were.
const SLOTS_USED: usize = layout::RULES + SLOTS * SLOT_LEN;

fn offset(slot: usize, field: usize) -> usize {
    layout::RULES + slot * SLOT_LEN + field
}

impl Wire {
    fn rule_word(&self, slot: usize, field: usize) -> &AtomicU32 {
        self.memory.u32(offset(slot, field))
    }

    fn used_slots(&self) -> std::ops::Range<usize> {
        0..SLOTS.min(self.memory.u32(SLOTS_USED).load(Acquire) as usize)
    }

    /// Changes whenever the rules do.
    pub(super) fn rule_generation(&self) -> u64 {
        self.memory.u64(layout::RULE_GENERATION).load(Acquire)
    }

    fn publish_id(&self, slot: usize, id: u32) {
        self.rule_word(slot, ID).store(id, Release);
        self.memory
            .u64(layout::RULE_GENERATION)
            .fetch_add(1, Release);
    }

    /// Returns the rule's slot, unless the table is full.
    pub fn add_rule(&self, rule: &Rule) -> Option<usize> {
        let slot = (0..SLOTS).find(|&slot| {
            self.rule_word(slot, OWNER)
                .compare_exchange(0, self.member, Acquire, Relaxed)
                .is_ok()
        })?;
        self.memory
            .u32(SLOTS_USED)
            .fetch_max(slot as u32 + 1, Release);
        for (field, value) in [
            (CONTEXT, rule.context),
            (INBOX, rule.inbox.index),
            (TICKET, rule.inbox.ticket),
            (TAG, rule.flow.tag),
            (LEVEL, rule.flow.level.into()),
            (LOOPBACK_UNICAST, rule.loopback.unicast.into()),
            (LOOPBACK_MULTICAST, rule.loopback.multicast.into()),
        ] {
            self.rule_word(slot, field).store(value, Relaxed);
        }
        let Pattern { value, mask } = &rule.flow.pattern;
        self.memory.write(offset(slot, VALUE), value);
        self.memory.write(offset(slot, MASK), mask);
        self.publish_id(slot, rule.id);
        Some(slot)
    }

    pub fn remove_rule(&self, slot: usize) {
        self.publish_id(slot, 0);
        self.rule_word(slot, OWNER).store(0, Release);
    }

    pub(super) fn free_rules_of(&self, member: u32) {
        for slot in self.used_slots() {
            if self.rule_word(slot, OWNER).load(Acquire) == member {
                self.remove_rule(slot);
            }
        }
    }

    /// Every rule, in the order in which a frame meets them.
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules: Vec<_> = self.used_slots().flat_map(|slot| self.rule(slot)).collect();
        rules.sort_by_key(|rule| (rule.flow.level, rule.id));
        rules
    }

    fn rule(&self, slot: usize) -> Option<Rule> {
        let id = self.rule_word(slot, ID).load(Acquire);
        let word = |field| self.rule_word(slot, field).load(Relaxed);
        let mut pattern = Pattern::ANY;
        self.memory.read(offset(slot, VALUE), &mut pattern.value);
        self.memory.read(offset(slot, MASK), &mut pattern.mask);
        let rule = Rule {
            flow: Flow {
                pattern,
                level: word(LEVEL) as u8,
                tag: word(TAG),
            },
            id,
            context: word(CONTEXT),
            inbox: Address {
                index: word(INBOX),
                ticket: word(TICKET),
            },
            loopback: Loopback {
                unicast: word(LOOPBACK_UNICAST) != 0,
                multicast: word(LOOPBACK_MULTICAST) != 0,
            },
        };
        // If the slot changed hands meanwhile, what was read is a mixture.
        fence(Acquire);
        (id != 0 && word(ID) == id).then_some(rule)
    }
}
