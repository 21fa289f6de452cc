//! Every message's life, by its number.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Inconsistent, Life,
    life::{CopyState, Particulars},
};
use crate::model::{envelope::Stamp, identity::MessageId};

/// Lives are made a page at a time, so that a plan costs nothing until its messages are sent.
const PAGE: usize = 1024;
/// No page is packed until this many are open, so that one in use seldom is.
const OPEN_PAGES: usize = 256;

#[derive(Clone)]
enum Page {
    Untouched,
    Open(Box<[Life]>),
    /// Its messages have all gone the way of this one, as nearly all do. That halves its size.
    Packed(Life, Box<[Particulars]>),
}

impl Page {
    fn get(&self, offset: usize) -> Life {
        match self {
            Self::Untouched => Life::default(),
            Self::Open(lives) => lives[offset],
            Self::Packed(usual, each) => usual.with(each[offset]),
        }
    }

    fn packed(&self) -> Option<Self> {
        let Self::Open(lives) = self else { return None };
        let are_alike = lives.iter().all(|life| lives[0].with(life.particulars()) == *life);
        are_alike.then(|| Self::Packed(lives[0], lives.iter().map(Life::particulars).collect()))
    }
}

pub(super) struct Lives {
    total: u32,
    pages: Vec<Page>,
    /// The numbers of the open pages, in the order in which they are tried for packing.
    open: VecDeque<usize>,
    /// Most messages have one copy, which lives inline.
    later_copies: FxHashMap<Stamp, CopyState>,
}

impl Lives {
    pub fn new(total: u32) -> Self {
        let pages = vec![Page::Untouched; (total as usize).div_ceil(PAGE)];
        Self { total, pages, open: VecDeque::new(), later_copies: FxHashMap::default() }
    }

    #[inline]
    pub fn get(&self, message: MessageId) -> Option<Life> {
        let (page, offset) = (message as usize / PAGE, message as usize % PAGE);
        (message < self.total).then(|| self.pages[page].get(offset))
    }

    #[inline]
    pub fn life(&mut self, message: MessageId) -> Result<&mut Life, Inconsistent> {
        let (page, offset) = (message as usize / PAGE, message as usize % PAGE);
        if message >= self.total {
            return Err(Inconsistent("a message"));
        }
        if !matches!(self.pages[page], Page::Open(_)) {
            self.open(page);
        }
        let Page::Open(lives) = &mut self.pages[page] else { unreachable!("it was just opened") };
        Ok(&mut lives[offset])
    }

    /// Tries two others for each that it opens, so that a backlog is packed once it has drained.
    #[cold]
    fn open(&mut self, page: usize) {
        for _ in 0..self.open.len().saturating_sub(OPEN_PAGES).min(2) {
            let Some(oldest) = self.open.pop_front() else { break };
            match self.pages[oldest].packed() {
                Some(packed) => self.pages[oldest] = packed,
                None => self.open.push_back(oldest),
            }
        }
        self.pages[page] = Page::Open((0..PAGE).map(|it| self.pages[page].get(it)).collect());
        self.open.push_back(page);
    }

    #[inline]
    pub fn copy(&mut self, stamp: Stamp) -> Result<&mut CopyState, Inconsistent> {
        if stamp.copy == 0 {
            return Ok(&mut self.life(stamp.message)?.first);
        }
        self.life(stamp.message)?;
        Ok(self.later_copies.entry(stamp).or_default())
    }

    /// Every copy that anything has happened to, and some that nothing has.
    pub fn copies(&self) -> impl Iterator<Item = (Stamp, CopyState)> {
        let pages = self.pages.iter().zip((0..).step_by(PAGE));
        let touched = pages.filter(|(page, _)| !matches!(page, Page::Untouched));
        let firsts = touched.flat_map(|(page, first)| {
            let each = (0..PAGE).zip(first..);
            each.map(|(offset, message)| (Stamp { message, copy: 0 }, page.get(offset).first))
        });
        firsts.chain(self.later_copies.iter().map(|(stamp, copy)| (*stamp, *copy)))
    }

    /// Lets [`Life::state`] see the later copies, as they stand now.
    pub fn gather_copies(&mut self) {
        let mut copies =
            Vec::from_iter(self.later_copies.iter().map(|(it, copy)| (it.message, *copy)));
        // In order, so that each page is opened once.
        copies.sort_unstable_by_key(|(message, _)| *message);
        for own in copies.chunk_by(|one, other| one.0 == other.0) {
            let Ok(life) = self.life(own[0].0) else { continue };
            life.lower(Life::LATER_ACK_STANDS | Life::COPY_MISSING);
            if own.iter().any(|(_, copy)| copy.is_acked()) {
                life.set(Life::LATER_ACK_STANDS);
            }
            if life.first.is_owed() || own.iter().any(|(_, copy)| copy.is_owed()) {
                life.set(Life::COPY_MISSING);
            }
        }
    }

    /// Forgets what a closed phase left unfinished, so that the next one does not wait for it.
    pub fn close(&mut self) {
        let lives = self.pages.iter_mut().flat_map(|page| match page {
            Page::Untouched => &mut [],
            Page::Open(lives) => &mut lives[..],
            Page::Packed(usual, _) => std::slice::from_mut(usual),
        });
        let firsts = lives.map(|life| {
            life.lower(Life::UNWORKED);
            &mut life.first
        });
        for copy in firsts.chain(self.later_copies.values_mut()) {
            if copy.put(CopyState::OPEN, false) {
                copy.put(CopyState::LEFT_OPEN, true);
            }
            copy.put(CopyState::WORKING, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_changes_no_life() {
        let total = (PAGE * (OPEN_PAGES + 40)) as u32;
        let (mut lives, mut plain) = (Lives::new(total), vec![Life::default(); total as usize]);
        let mut rng = fastrand::Rng::with_seed(1);
        let scattered = Vec::from_iter((0..20).map(|_| rng.u32(..total)));
        for message in (0..total).chain(scattered) {
            let (is_odd, time) = (rng.u32(..5000) == 0, rng.u32(..));
            for life in [lives.life(message).unwrap(), &mut plain[message as usize]] {
                life.deliveries += 1;
                life.set(if is_odd { Life::FAILED } else { Life::PUBLISHED });
                life.set_sent_us(u64::from(time) << 8);
                (life.first.holder, life.first.touched_ms) = (time % 7, time);
            }
        }
        assert!(lives.pages.iter().filter(|it| matches!(it, Page::Packed(..))).count() > 20);
        assert!((0..total).all(|message| lives.get(message) == Some(plain[message as usize])));
    }
}
