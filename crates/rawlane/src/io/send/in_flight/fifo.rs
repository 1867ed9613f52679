//! A queue of a fixed size that values enter and leave many at a time, by one or two copies.

use std::mem::MaybeUninit;
use std::ptr;

pub(crate) struct Fifo<T> {
    /// As many as a power of two.
    slots: Box<[MaybeUninit<T>]>,
    front: usize,
    len: usize,
}

impl<T> Fifo<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            slots: Box::new_uninit_slice(capacity.next_power_of_two()),
            front: 0,
            len: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Where the `count` slots from the `nth` value on start, and how many come before the wrap.
    #[inline(always)]
    fn stretch(&self, nth: usize, count: usize) -> (usize, usize) {
        let start = (self.front + nth) & (self.slots.len() - 1);
        (start, count.min(self.slots.len() - start))
    }

    /// Moves the first `count` values of `from` to the back.
    #[inline(always)]
    pub(crate) fn take_from(&mut self, from: &mut Vec<T>, count: usize) {
        assert!(count <= from.len() && count <= self.slots.len() - self.len);
        let (start, before_wrap) = self.stretch(self.len, count);
        let (slots, values) = (self.slots.as_mut_ptr().cast::<T>(), from.as_mut_ptr());
        let left = from.len() - count;
        // SAFETY: the slots are free, and each value is moved once and then forgotten by `from`.
        unsafe {
            ptr::copy_nonoverlapping(values, slots.add(start), before_wrap);
            if before_wrap < count {
                ptr::copy_nonoverlapping(values.add(before_wrap), slots, count - before_wrap);
            }
            if left > 0 {
                ptr::copy(values.add(count), values, left);
            }
            from.set_len(left);
        }
        self.len += count;
    }

    /// Moves the first `count` values to the end of `into`.
    #[inline(always)]
    pub(crate) fn give_to(&mut self, into: &mut Vec<T>, count: usize) {
        assert!(count <= self.len);
        into.reserve(count);
        let (start, before_wrap) = self.stretch(0, count);
        let slots = self.slots.as_ptr().cast::<T>();
        // SAFETY: the slots have values, which are forgotten here once `into` has them.
        unsafe {
            let end = into.as_mut_ptr().add(into.len());
            ptr::copy_nonoverlapping(slots.add(start), end, before_wrap);
            ptr::copy_nonoverlapping(slots, end.add(before_wrap), count - before_wrap);
            into.set_len(into.len() + count);
        }
        (self.front, self.len) = (self.stretch(count, 0).0, self.len - count);
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let front = self.front;
        self.front = self.stretch(1, 0).0;
        // SAFETY: `front` is always within the slots. This one had a value, and now counts as free.
        Some(unsafe { self.slots.get_unchecked(front).assume_init_read() })
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn it_acts_as_a_deque_and_drops_each_value_once() {
        let (mut rng, alive) = (fastrand::Rng::with_seed(1), Rc::new(()));
        let (mut fifo, mut model) = (Fifo::new(7), VecDeque::new());
        let mut values = (0..).map(|number| (number, Rc::clone(&alive)));
        for _ in 0..1000 {
            let mut offered: Vec<_> = values.by_ref().take(rng.usize(..10)).collect();
            let (count, mut rest) = (offered.len().min(8 - model.len()), offered.clone());
            model.extend(rest.drain(..count));
            fifo.take_from(&mut offered, count);
            assert_eq!(offered, rest);

            assert_eq!(fifo.pop(), model.pop_front());
            let count = rng.usize(..=model.len());
            fifo.give_to(&mut offered, count);
            rest.extend(model.drain(..count));
            assert_eq!((offered, fifo.len()), (rest, model.len()));
        }
        drop((fifo, model));
        assert_eq!(Rc::strong_count(&alive), 1);
    }
}
