//! Function bounds and landing pads from the unwind tables, which stripping leaves in place.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, Pointer, UnwindSection};
use object::Endian;
use rustc_hash::FxHashMap;

use super::{Elf, lsda};

struct Function {
    range: Range<u64>,
    /// The address of the language-specific data area.
    lsda: Option<u64>,
}

/// The functions of one file that have unwind information, by link-time address.
#[derive(Default)]
pub(crate) struct Unwind {
    /// From `.eh_frame`.
    functions: Vec<Function>,
    /// From `.ARM.exidx`. The linker merges neighbours that unwind alike, so these give no bounds.
    arm_entries: Vec<Function>,
}

impl Unwind {
    pub fn read(elf: &Elf) -> Self {
        let mut functions = eh_frame(elf);
        functions.sort_unstable_by_key(|function| function.range.start);
        Self { functions, arm_entries: arm_exidx(elf) }
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        find(&self.functions, address).map(|function| function.range.clone())
    }

    /// Where an exception thrown through the call that returns to `return_address` lands.
    pub fn landing_pad(&self, elf: &Elf, return_address: u64) -> Option<u64> {
        let call = return_address.checked_sub(1)?;
        let function = find(&self.functions, call).or_else(|| find(&self.arm_entries, call))?;
        lsda::landing_pad(elf, function.lsda?, function.range.start, call)
    }
}

fn find(functions: &[Function], address: u64) -> Option<&Function> {
    let after = functions.partition_point(|function| function.range.start <= address);
    functions[..after].last().filter(|function| address < function.range.end)
}

fn eh_frame(elf: &Elf) -> Vec<Function> {
    let Some(section) = elf.section(".eh_frame") else { return Vec::new() };
    let contents = elf.contents(section);
    let mut frames = EhFrame::new(&contents, elf.dwarf_endian());
    frames.set_address_size(if elf.is_64 { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address);

    let mut cies = FxHashMap::default();
    let mut functions = Vec::new();
    let mut entries = frames.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|frames, bases, offset| {
            cies.entry(offset.0).or_insert_with(|| frames.cie_from_offset(bases, offset)).clone()
        });
        if let Some(fde) = parsed.ok().filter(|fde| fde.len() > 0) {
            let lsda = fde.lsda().and_then(|pointer| Pointer::direct(pointer).ok());
            functions.push(Function { range: fde.initial_address()..fde.end_address(), lsda });
        }
    }
    functions
}

/// Arm's 32-bit exception index: sorted pairs of a function and how to unwind it.
fn arm_exidx(elf: &Elf) -> Vec<Function> {
    const CANNOT_UNWIND: u32 = 1;
    const COMPACT: u32 = 1 << 31;
    let Some(section) = elf.section(".ARM.exidx") else { return Vec::new() };
    let word = |address: u64| Some(elf.endian.read_u32_bytes(*elf.bytes_from(address)?.first_chunk()?));
    let follow = |address: u64| {
        let offset = word(address).filter(|&word| word != CANNOT_UNWIND && word & COMPACT == 0)?;
        Some(u64::from((address as u32).wrapping_add_signed((offset << 1) as i32 >> 1)))
    };
    // An entry of `.ARM.extab` is a personality routine, counted words of unwind opcodes, and the LSDA.
    let lsda = |table: u64| {
        follow(table)?;
        Some(table + 8 + 4 * u64::from(word(table + 4)? >> 24))
    };
    let function = |index: usize| {
        let entry = section.address.wrapping_add(8 * index as u64);
        let start = follow(entry)? & !1;
        Some(Function { range: start..u64::MAX, lsda: follow(entry.wrapping_add(4)).and_then(lsda) })
    };
    (0..elf.contents(section).len() / 8).filter_map(function).collect()
}
