//! A map for what is numbered in order and mostly answered in order: tokens, tags and offsets.

use std::collections::{BTreeMap, VecDeque};

/// The ring may be this much longer than twice what it holds.
const SLACK: usize = 1024;

/// Values by a rising number. The recent ones lie side by side in a ring, which spares the cache
/// misses of a hash map or a tree. One that stays moves to a tree, so memory follows what is held.
#[derive(Clone, Debug)]
pub struct Numbered<T> {
    /// It never begins with a gap.
    ring: VecDeque<Option<T>>,
    /// The number of the ring's front.
    first: u64,
    in_ring: usize,
    /// All below `first`.
    stragglers: BTreeMap<u64, T>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { ring: VecDeque::new(), first: 0, in_ring: 0, stragglers: BTreeMap::new() }
    }
}

impl<T> Numbered<T> {
    pub fn len(&self) -> usize {
        self.in_ring + self.stragglers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives what the number had before.
    pub fn insert(&mut self, number: u64, value: T) -> Option<T> {
        if number < self.first {
            return self.stragglers.insert(number, value);
        }
        while number - self.first > (2 * self.in_ring + SLACK) as u64
            && let Some((oldest, value)) = self.pop_ring()
        {
            self.stragglers.insert(oldest, value);
        }
        if self.ring.is_empty() {
            self.first = number;
        }
        let place = (number - self.first) as usize;
        while self.ring.len() <= place {
            self.ring.push_back(None);
        }
        let earlier = self.ring[place].replace(value);
        self.in_ring += usize::from(earlier.is_none());
        earlier
    }

    pub fn contains(&self, number: u64) -> bool {
        match number.checked_sub(self.first) {
            Some(place) => self.ring.get(place as usize).is_some_and(Option::is_some),
            None => self.stragglers.contains_key(&number),
        }
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        let Some(place) = number.checked_sub(self.first) else {
            return self.stragglers.remove(&number);
        };
        let value = self.ring.get_mut(place as usize)?.take()?;
        self.in_ring -= 1;
        while let Some(None) = self.ring.front() {
            self.ring.pop_front();
            self.first = self.first.saturating_add(1);
        }
        Some(value)
    }

    fn pop_ring(&mut self) -> Option<(u64, T)> {
        Some((self.first, self.remove(self.first)?))
    }

    pub fn lowest(&self) -> Option<u64> {
        let in_ring = (self.in_ring > 0).then_some(self.first);
        self.stragglers.first_key_value().map(|(number, _)| *number).or(in_ring)
    }

    /// Takes the lowest, unless it is above `last`.
    pub fn pop_through(&mut self, last: u64) -> Option<T> {
        self.remove(self.lowest().filter(|lowest| *lowest <= last)?)
    }

    /// In order of number.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.stragglers.values().chain(self.ring.iter().flatten())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.stragglers.values_mut().chain(self.ring.iter_mut().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_and_a_straggler_costs_no_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut numbered, mut tree, mut next) = (Numbered::default(), BTreeMap::new(), 0_u64);
        for step in 0..200_000 {
            let recent = next.saturating_sub(rng.u64(..40));
            match rng.u32(..1000) {
                0 => next += rng.u64(..1 << 40) >> rng.u8(..40),
                1..5 => assert_eq!(numbered.insert(recent, step), tree.insert(recent, step)),
                5..10 => {
                    let lowest = tree.first_entry().filter(|it| *it.key() <= recent);
                    assert_eq!(numbered.pop_through(recent), lowest.map(|it| it.remove()));
                }
                10..200 => {
                    next += 1;
                    assert_eq!(numbered.insert(next, step), tree.insert(next, step));
                }
                _ => assert_eq!(numbered.remove(recent), tree.remove(&recent)),
            }
            assert_eq!(numbered.contains(recent), tree.contains_key(&recent));
            assert_eq!(numbered.lowest(), tree.keys().next().copied());
            assert_eq!(numbered.len(), tree.len());
            assert!(numbered.ring.len() < 2 * SLACK);
        }
        assert!(numbered.values().eq(tree.values()) && !numbered.stragglers.is_empty());
    }
}
