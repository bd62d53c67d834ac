//! Address spaces, and the regions that they share.

use std::ops::Range;

use capture::Moment;
use rustc_hash::FxHashMap;

use super::timeline::Timeline;
use crate::kernel::Epoch;

/// Names a mapping's contents: equal IDs mean the same bytes at the same addresses. IDs count up from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegionId(pub u32);

/// An index into the list of binaries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DsoId(pub u32);

/// Part of a binary at an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub dso: DsoId,
    /// An address less this is a position in the binary.
    pub shift: u64,
    /// For kernel code, the pokes that apply.
    pub epoch: Option<Epoch>,
}

impl Mapping {
    pub fn new(range: Range<u64>, dso: DsoId, shift: u64) -> Self {
        Self { start: range.start, end: range.end, dso, shift, epoch: None }
    }

    fn has_same_code(&self, other: &Self) -> bool {
        (self.dso, self.shift) == (other.dso, other.shift)
    }
}

/// Gives each distinct mapping one ID.
#[derive(Default)]
pub(super) struct Regions {
    pub mappings: Vec<Mapping>,
    ids: FxHashMap<Mapping, RegionId>,
}

impl Regions {
    pub fn id(&mut self, mapping: Mapping) -> RegionId {
        *self.ids.entry(mapping).or_insert_with(|| {
            self.mappings.push(mapping);
            RegionId(self.mappings.len() as u32 - 1)
        })
    }
}

/// Regions that do not overlap: the end and ID of each, by its start.
///
/// Copies share their memory, so thousands of forks and generations cost little.
#[derive(Clone, Default)]
pub(super) struct Layout(rpds::RedBlackTreeMapSync<u64, (u64, RegionId)>);

impl Layout {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<RegionId> {
        let (_, &(end, id)) = self.0.range(..=address).next_back()?;
        (address < end).then_some(id)
    }

    pub fn overlapping(&self, range: Range<u64>, regions: &Regions) -> Vec<Mapping> {
        let before_end = self.0.range(..range.end).rev().map(|(_, &(_, id))| regions.mappings[id.0 as usize]);
        before_end.take_while(|mapping| mapping.end > range.start).collect()
    }

    /// Adds a mapping, and keeps only the parts of others that stick out from under it.
    pub fn insert(&mut self, new: Mapping, regions: &mut Regions) {
        let mut pieces = vec![new];
        for old in self.overlapping(new.start..new.end, regions) {
            self.0.remove_mut(&old.start);
            pieces.extend([Mapping { end: new.start, ..old }, Mapping { start: new.end, ..old }]);
        }
        for piece in pieces.into_iter().filter(|piece| piece.start < piece.end) {
            self.0.insert_mut(piece.start, (piece.end, regions.id(piece)));
        }
    }
}

/// The generations of one address space. Nothing is ever unmapped, so each covers all of the one before.
impl Timeline<Layout> {
    /// Adds a mapping to the latest generation, or to a new one if it replaces other code.
    /// Parts of `background` do not count as such.
    pub fn map(&mut self, at: Moment, new: Mapping, background: Option<DsoId>, regions: &mut Regions) {
        if new.start >= new.end {
            return;
        }
        let old = self.latest().overlapping(new.start..new.end, regions);
        if matches!(old[..], [old] if old.has_same_code(&new) && old.start <= new.start && new.end <= old.end)
        {
            return;
        }
        if old.iter().any(|old| !old.has_same_code(&new) && Some(old.dso) != background) {
            self.set(at, self.latest().clone());
        }
        self.latest_mut().insert(new, regions);
    }

    /// The region at `address` in this generation, or else in the nearest that has one.
    pub fn find(&self, generation: u32, address: u64) -> Option<RegionId> {
        self.first_from(generation as usize, |layout| layout.find(address))
    }
}
