//! From the 24-bit user index in a completion to the lane that it is of.

const PAGE_BITS: u32 = 12;
const PAGE_LEN: usize = 1 << PAGE_BITS;
const NO_LANE: u32 = u32::MAX;

/// Two levels, so that a few lanes take a few pages wherever their indices lie.
pub(super) struct Routes {
    pages: Box<[Option<Box<[u32; PAGE_LEN]>>]>,
    /// Completions come in runs.
    last: Option<(u32, usize)>,
}

fn split(index: u32) -> (usize, usize) {
    (
        (index >> PAGE_BITS) as usize % PAGE_LEN,
        index as usize % PAGE_LEN,
    )
}

impl Routes {
    pub(super) fn new() -> Self {
        Self {
            pages: vec![None; PAGE_LEN].into(),
            last: None,
        }
    }

    pub(super) fn set(&mut self, index: u32, lane: Option<usize>) {
        let (page, entry) = split(index);
        let page = self.pages[page].get_or_insert_with(|| Box::new([NO_LANE; PAGE_LEN]));
        page[entry] = lane.map_or(NO_LANE, |lane| lane as u32);
        self.last = None;
    }

    #[inline]
    pub(super) fn find(&mut self, index: u32) -> Option<usize> {
        if let Some((_, lane)) = self.last.filter(|&(last, _)| last == index) {
            return Some(lane);
        }
        let (page, entry) = split(index);
        let lane = Some(self.pages[page].as_ref()?[entry]).filter(|&lane| lane != NO_LANE)?;
        self.last = Some((index, lane as usize));
        Some(lane as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_index_is_found_and_a_removed_one_is_not_remembered() {
        let mut routes = Routes::new();
        let indices = [0, 0xfff, 0x1000, 0xff_f000, 0xff_ffff];
        for (lane, index) in indices.into_iter().enumerate() {
            routes.set(index, Some(lane));
        }
        assert_eq!(
            indices.map(|index| routes.find(index)),
            [0, 1, 2, 3, 4].map(Some)
        );
        assert_eq!((routes.find(1), routes.find(0x2000)), (None, None));
        routes.set(0xff_ffff, None);
        assert_eq!(routes.find(0xff_ffff), None);
    }
}
