//! The flow rules of every process, in the shared file.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::hash::{self, Hasher, MAX_TABLE_LEN};
use super::rule::{Flow, KEY_LEN, Loopback, Pattern, Rule};
use super::{Address, Wire, layout};

const SLOTS: usize = 4096;

// A slot. Its rule counts while its id is not zero.
const SLOT_LEN: usize = INBOXES + MAX_TABLE_LEN * INBOX_LEN;
const OWNER: usize = 0;
const ID: usize = 4;
const CONTEXT: usize = 8;
const INBOX_COUNT: usize = 12;
const HASH_FIELDS: usize = 16;
const TAG: usize = 20;
const LEVEL: usize = 24;
const LOOPBACK_UNICAST: usize = 28;
const LOOPBACK_MULTICAST: usize = 32;
const IS_COUNTED: usize = 36;
/// Packets, and then bytes.
const COUNTS: [usize; 2] = [40, 48];
const VALUE: usize = 64;
const MASK: usize = VALUE + KEY_LEN;
const HASH_KEY: usize = MASK + KEY_LEN;
/// An index and a ticket for each.
const INBOXES: usize = HASH_KEY + hash::KEY_LEN;
const INBOX_LEN: usize = 8;
const TICKET: usize = 4;

/// Slots are taken from the front, and this word says how many ever were.
const SLOTS_USED: usize = layout::RULES + SLOTS * SLOT_LEN;

const _: () = assert!(SLOTS_USED < layout::INBOX_RINGS);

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
            (INBOX_COUNT, rule.inboxes.len() as u32),
            (
                HASH_FIELDS,
                rule.hasher.map_or(0, |hasher| hasher.fields.into()),
            ),
            (TAG, rule.flow.tag),
            (LEVEL, rule.flow.level.into()),
            (LOOPBACK_UNICAST, rule.loopback.unicast.into()),
            (LOOPBACK_MULTICAST, rule.loopback.multicast.into()),
            (IS_COUNTED, rule.counted_in.is_some().into()),
        ] {
            self.rule_word(slot, field).store(value, Relaxed);
        }
        for (at, inbox) in (INBOXES..SLOT_LEN).step_by(INBOX_LEN).zip(&rule.inboxes) {
            self.rule_word(slot, at).store(inbox.index, Relaxed);
            self.rule_word(slot, at + TICKET)
                .store(inbox.ticket, Relaxed);
        }
        if let Some(hasher) = &rule.hasher {
            self.memory.write(offset(slot, HASH_KEY), &hasher.key);
        }
        let Pattern { value, mask } = &rule.flow.pattern;
        self.memory.write(offset(slot, VALUE), value);
        self.memory.write(offset(slot, MASK), mask);
        for field in COUNTS {
            self.memory.u64(offset(slot, field)).store(0, Relaxed);
        }
        self.publish_id(slot, rule.id);
        Some(slot)
    }

    pub(super) fn count_in_rule(&self, slot: usize, frame_len: usize) {
        for (field, amount) in COUNTS.into_iter().zip([1, frame_len as u64]) {
            (self.memory.u64(offset(slot, field))).fetch_add(amount, Relaxed);
        }
    }

    /// The packets and the bytes that a counting rule has matched.
    pub fn rule_counts(&self, slot: usize) -> [u64; 2] {
        COUNTS.map(|field| self.memory.u64(offset(slot, field)).load(Relaxed))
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
        let mut hasher = Hasher {
            fields: word(HASH_FIELDS) as u8,
            key: [0; hash::KEY_LEN],
        };
        self.memory.read(offset(slot, HASH_KEY), &mut hasher.key);
        let inboxes = (INBOXES..SLOT_LEN)
            .step_by(INBOX_LEN)
            .take(word(INBOX_COUNT).max(1) as usize);
        let rule = Rule {
            flow: Flow {
                pattern,
                level: word(LEVEL) as u8,
                tag: word(TAG),
            },
            id,
            context: word(CONTEXT),
            inboxes: inboxes
                .map(|at| Address {
                    index: word(at),
                    ticket: word(at + TICKET),
                })
                .collect(),
            hasher: (hasher.fields != 0).then_some(hasher),
            loopback: Loopback {
                unicast: word(LOOPBACK_UNICAST) != 0,
                multicast: word(LOOPBACK_MULTICAST) != 0,
            },
            counted_in: (word(IS_COUNTED) != 0).then_some(slot),
        };
        // If the slot changed hands meanwhile, what was read is a mixture.
        fence(Acquire);
        (id != 0 && word(ID) == id).then_some(rule)
    }
}
