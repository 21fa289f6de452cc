//! Which messages a run plans, and how they descend from one another.
//!
//! Messages are numbered densely, a generation at a time, so that a message's route, parent,
//! children and name are arithmetic and the ledger can be an array.

use std::ops::Range;

use super::{
    run::{Batch, RouteInfo, RunInfo},
    shard::Shard,
};

pub type MessageId = u32;
/// A position in the scenario's list of routes.
pub type RouteId = usize;

/// The most messages one run may plan, descendants included.
pub const MAX_MESSAGES: u64 = 50_000_000;

/// The messages of one batch that land on one route.
#[derive(Clone, Debug)]
struct Generation {
    ids: Range<MessageId>,
    route: RouteId,
    /// Messages per parent; `None` for those the producer publishes.
    siblings: Option<u32>,
    /// Messages per wave.
    spread: u32,
    first_wave: u32,
    /// The waves of the batch that earlier shards have.
    skipped: u32,
    keys: u32,
    phase: usize,
}

#[derive(Clone, Debug)]
pub struct Lineage {
    generations: Vec<Generation>,
    /// The first generation of each batch.
    roots: Vec<usize>,
}

impl Lineage {
    /// Fails on a route cycle, an unknown route, an empty batch or more than [`MAX_MESSAGES`].
    pub fn new(routes: &[RouteInfo], batches: &[Batch]) -> Result<Self, String> {
        Self::of_shard(routes, batches, Shard::WHOLE)
    }

    /// A shard numbers only its own messages, and names and picks them as the whole run would.
    pub fn of(info: &RunInfo) -> Result<Self, String> {
        Self::of_shard(&info.routes, &info.batches, info.shard.unwrap_or(Shard::WHOLE))
    }

    fn of_shard(routes: &[RouteInfo], batches: &[Batch], shard: Shard) -> Result<Self, String> {
        if shard.index >= shard.of {
            return Err("the run is a shard of no run".to_owned());
        }
        let mut lineage = Self { generations: Vec::new(), roots: Vec::new() };
        let (mut next, mut first_wave) = (0u64, 0u32);
        for batch in batches {
            lineage.roots.push(lineage.generations.len());
            let own = shard.part(batch.count);
            let (mut route, mut siblings, mut count) = (batch.route, None, own.len() as u64);
            for depth in 0.. {
                let info = routes.get(route).filter(|_| depth < routes.len() && count > 0);
                let info = info.ok_or("a batch is empty, or its routes never reach a sink")?;
                if count > MAX_MESSAGES - next {
                    let limit = super::text::grouped(MAX_MESSAGES);
                    return Err(format!("the run plans more than the limit of {limit} messages"));
                }
                lineage.generations.push(Generation {
                    ids: next as u32..(next + count) as u32,
                    route,
                    siblings,
                    spread: count as u32 / own.len() as u32,
                    first_wave: first_wave.saturating_add(own.start),
                    skipped: own.start,
                    keys: batch.keys,
                    phase: batch.phase,
                });
                next += count;
                let Some(fanout) = info.fanout else { break };
                (route, siblings) = (fanout.to, Some(fanout.children));
                count *= u64::from(fanout.children);
            }
            first_wave = first_wave.checked_add(batch.count).ok_or("the batches are too large")?;
        }
        Ok(lineage)
    }

    /// How many messages the run plans. Methods that take an id expect one below this.
    pub fn total(&self) -> u32 {
        self.generations.last().map_or(0, |last| last.ids.end)
    }

    #[inline]
    fn locate(&self, id: MessageId) -> (usize, &Generation, u32) {
        let index = self.generations.partition_point(|generation| generation.ids.end <= id);
        let generation = &self.generations[index];
        (index, generation, id - generation.ids.start)
    }

    /// The messages that the producer publishes for a batch.
    pub fn roots(&self, batch: usize) -> Range<MessageId> {
        self.generations[self.roots[batch]].ids.clone()
    }

    /// A phase's messages, in runs that share a route.
    pub fn planned(&self, phase: usize) -> impl Iterator<Item = (RouteId, Range<MessageId>)> + '_ {
        let own = self.generations.iter().filter(move |generation| generation.phase == phase);
        own.map(|generation| (generation.route, generation.ids.clone()))
    }

    pub fn batch(&self, id: MessageId) -> usize {
        self.roots.partition_point(|&root| self.generations[root].ids.start <= id) - 1
    }

    #[inline]
    pub fn route(&self, id: MessageId) -> RouteId {
        self.locate(id).1.route
    }

    pub fn parent(&self, id: MessageId) -> Option<MessageId> {
        let (index, generation, offset) = self.locate(id);
        let siblings = generation.siblings?;
        Some(self.generations[index - 1].ids.start + offset / siblings)
    }

    pub fn children(&self, id: MessageId) -> Range<MessageId> {
        let (index, _, offset) = self.locate(id);
        match self.generations.get(index + 1) {
            Some(Generation { ids, siblings: Some(count), .. }) => {
                let first = ids.start + offset * count;
                first..first + count
            }
            _ => 0..0,
        }
    }

    /// The message, and then each that descends from it as an only child.
    pub fn line(&self, id: MessageId) -> impl Iterator<Item = MessageId> {
        let only_child =
            |&id: &MessageId| Some(self.children(id)).filter(|it| it.len() == 1)?.next();
        std::iter::successors(Some(id), only_child)
    }

    /// What an id stands for on a route: along a chain, each service's message has the first one's id.
    pub fn on_route(&self, id: MessageId, route: RouteId) -> MessageId {
        self.line(id).find(|&it| self.route(it) == route).unwrap_or(id)
    }

    pub fn ancestors(&self, id: MessageId) -> impl Iterator<Item = MessageId> {
        std::iter::successors(self.parent(id), |&id| self.parent(id))
    }

    /// The message's place among those of its batch on its route, from 1.
    pub fn ordinal(&self, id: MessageId) -> u32 {
        let (_, generation, offset) = self.locate(id);
        generation.skipped.wrapping_mul(generation.spread).wrapping_add(offset + 1)
    }

    /// The ordering key, which children inherit.
    pub fn key(&self, id: MessageId) -> Option<u32> {
        let (_, generation, offset) = self.locate(id);
        (generation.skipped + offset / generation.spread).checked_rem(generation.keys)
    }

    /// `w17` for the seventeenth message published, `w17/c3` for its third child.
    pub fn name(&self, id: MessageId) -> String {
        let mut name = String::with_capacity(16);
        self.write_name(id, &mut name);
        name
    }

    pub fn write_name(&self, id: MessageId, out: &mut String) {
        let (_, generation, offset) = self.locate(id);
        let (letter, number) = match self.parent(id).zip(generation.siblings) {
            Some((parent, siblings)) => {
                self.write_name(parent, out);
                ("/c", offset % siblings + 1)
            }
            None => ("w", generation.first_wave + offset + 1),
        };
        out.extend([letter, itoa::Buffer::new().format(number)]);
    }

    /// The reverse of [`Self::name`].
    pub fn find(&self, name: &str) -> Option<MessageId> {
        let index =
            |part: &str, prefix| part.strip_prefix(prefix)?.parse::<u32>().ok()?.checked_sub(1);
        let mut parts = name.split('/');
        let wave = index(parts.next()?, 'w')?;
        let batch = self.roots.partition_point(|&root| self.generations[root].first_wave <= wave);
        let root = &self.generations[self.roots[batch.checked_sub(1)?]];
        let id = root.ids.clone().nth((wave - root.first_wave) as usize)?;
        parts.try_fold(id, |id, part| self.children(id).nth(index(part, 'c')? as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::run::Fanout;

    fn route(fanout: Option<(RouteId, u32)>) -> RouteInfo {
        let fanout = fanout.map(|(to, children)| Fanout { to, children });
        RouteInfo { fanout, ..RouteInfo::default() }
    }

    fn batch(route: RouteId, count: u32) -> Batch {
        Batch { phase: 0, route, count, keys: 2, on_demand: false }
    }

    #[test]
    fn names_parents_and_children_agree_for_every_message() {
        let routes = [route(Some((1, 3))), route(Some((2, 2))), route(None)];
        let lineage = Lineage::new(&routes, &[batch(0, 4), batch(2, 2), batch(1, 3)]).unwrap();
        assert_eq!(lineage.total(), 4 + 12 + 24 + 2 + 3 + 6);
        for id in 0..lineage.total() {
            assert_eq!(lineage.find(&lineage.name(id)), Some(id));
            for child in lineage.children(id) {
                assert_eq!(lineage.parent(child), Some(id));
                assert_eq!(lineage.key(child), lineage.key(id));
            }
        }
        assert_eq!(lineage.name(39), "w4/c3/c2");
        assert_eq!(lineage.name(40), "w5");
        for absent in ["w0", "w10", "w5/c1", "w1/c4", "c1", ""] {
            assert_eq!(lineage.find(absent), None, "{absent}");
        }
    }

    #[test]
    fn each_message_is_in_one_shard_with_the_name_place_and_key_that_it_has_in_the_whole() {
        let (routes, batches) = ([route(Some((1, 3))), route(None)], [batch(0, 7), batch(1, 5)]);
        let describe = |it: &Lineage, id| (it.name(id), it.route(id), it.ordinal(id), it.key(id));
        let whole = Lineage::new(&routes, &batches).unwrap();
        let shards = Shard::all(4).map(|it| Lineage::of_shard(&routes, &batches, it).unwrap());
        let shards = Vec::from_iter(shards);
        assert_eq!(shards.iter().map(Lineage::total).sum::<u32>(), whole.total());
        for id in 0..whole.total() {
            let found =
                shards.iter().filter_map(|it| Some(describe(it, it.find(&whole.name(id))?)));
            assert_eq!(Vec::from_iter(found), [describe(&whole, id)]);
        }
    }

    #[test]
    fn cycles_and_absurd_sizes_are_refused() {
        assert!(Lineage::new(&[route(Some((0, 1)))], &[batch(0, 1)]).is_err());
        let wide = [route(Some((1, u32::MAX))), route(None)];
        assert!(Lineage::new(&wide, &[batch(0, 1000)]).unwrap_err().contains("limit"));
    }
}
