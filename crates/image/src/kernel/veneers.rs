//! The veneers through which an arm64 module reaches functions that are over 128 MiB away.
//!
//! KASLR can put modules that far from the kernel, and then every call of the kernel goes through one.
//! Each is `adrp x16, page; add x16, x16, #offset; br x16`, as since Linux 5.0.

use std::ops::Range;

use bytes::Bytes;

use crate::elf::adrp_page;
use crate::memory::Memory;

pub(super) const SIZE: u64 = 12;
/// The loader aligns the veneers of a module to a cache line.
const ALIGNMENT: u64 = 64;
const ADRP_X16: u32 = 0x9000_0010;
const ADD_X16: u32 = 0x9100_0210;
const BR_X16: u32 = 0xd61f_0200;

/// A module's `.plt` section, which the loader fills as it relocates.
pub(super) struct Veneers {
    start: u64,
    targets: Vec<u64>,
}

impl Veneers {
    /// `end` is that of the code before the section.
    pub fn after(end: u64) -> Option<Self> {
        Some(Self { start: end.checked_next_multiple_of(ALIGNMENT)?, targets: Vec::new() })
    }

    /// The address of a veneer to `target`. Only the newest is used again, so the order of calls matters.
    pub fn to(&mut self, target: u64) -> u64 {
        if self.targets.last() != Some(&target) {
            self.targets.push(target);
        }
        self.start.wrapping_add(SIZE * (self.targets.len() as u64 - 1))
    }

    pub fn code(&self) -> (u64, Bytes) {
        let veneer = |(index, &target): (u64, &u64)| {
            let pages = (target >> 12).wrapping_sub(self.start.wrapping_add(SIZE * index) >> 12) as u32;
            let adrp = ADRP_X16 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5;
            [adrp, ADD_X16 | (target as u32 & 0xfff) << 10, BR_X16]
        };
        (self.start, (0..).zip(&self.targets).flat_map(veneer).flat_map(u32::to_le_bytes).collect())
    }
}

/// The address and the target of each veneer among `addresses`.
pub(super) fn find(memory: &Memory, addresses: Range<u64>) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    for (start, bytes) in memory.within(addresses) {
        for (index, words) in (0..).zip(bytes.as_chunks::<4>().0.windows(3)) {
            let [adrp, add, branch] = [0, 1, 2].map(|index| u32::from_le_bytes(words[index]));
            if branch == BR_X16 && adrp & 0x9f00_001f == ADRP_X16 && add & 0xffc0_03ff == ADD_X16 {
                let address = start + 4 * index;
                found.push((address, adrp_page(adrp, address) | u64::from(add >> 10 & 0xfff)));
            }
        }
    }
    found
}
