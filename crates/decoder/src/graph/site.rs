//! What is known of a node beyond its link.

use bytemuck::{CheckedBitPattern, NoUninit};
use image::RegionId;

use crate::{Branch, Flags, Isa, Kind};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    /// The run from the start of the chain through this node, with `to` set if the code gives it.
    pub run: Branch,
    pub target_isa: Isa,
    pub is_first: bool,
    /// Reaching this exit means that an unconditional branch was not taken.
    pub is_impossible: bool,
}

/// A site in half the size, as plain words that threads can share without a lock.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Packed {
    start: u64,
    to: u64,
    /// One more than the ID, or 0.
    region: u32,
    instructions: u16,
    length: u16,
    last_size: u16,
    kind: Kind,
    flags: u8,
    isa: Isa,
    target_isa: Isa,
    is_first: bool,
    is_impossible: bool,
}

impl Site {
    /// Whether there is no code at all here.
    pub fn is_dead(&self) -> bool {
        self.run.instructions == 0
    }

    #[inline]
    pub(super) fn pack(&self) -> [u64; 4] {
        let Self { run, target_isa, is_first, is_impossible } = *self;
        bytemuck::cast(Packed {
            start: run.start,
            to: run.to,
            region: run.region.map_or(0, |region| region.0 + 1),
            instructions: run.instructions as u16,
            length: run.end.wrapping_sub(run.start) as u16,
            last_size: run.end.wrapping_sub(run.from) as u16,
            kind: run.kind,
            flags: run.flags.bits(),
            isa: run.isa,
            target_isa,
            is_first,
            is_impossible,
        })
    }

    #[inline]
    pub(super) fn unpack(words: [u64; 4]) -> Self {
        let it: Packed = bytemuck::checked::cast(words);
        let end = it.start.wrapping_add(it.length.into());
        let run = Branch {
            start: it.start,
            end,
            from: if it.instructions == 0 { 0 } else { end.wrapping_sub(it.last_size.into()) },
            to: it.to,
            instructions: it.instructions.into(),
            region: it.region.checked_sub(1).map(RegionId),
            to_region: None,
            kind: it.kind,
            flags: Flags::from_bits_retain(it.flags),
            isa: it.isa,
        };
        Self { run, target_isa: it.target_isa, is_first: it.is_first, is_impossible: it.is_impossible }
    }
}
