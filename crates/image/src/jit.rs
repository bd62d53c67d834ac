//! The files in which just-in-time compilers describe their code.

use capture::Pid;
use rustc_hash::FxHashMap;

use crate::files::{file_name, hex, lines, split_word, string_at};
use crate::symbols::Batch;

/// Whether a mapping of `path` announces a jitdump.
pub(crate) fn is_dump(path: &str) -> bool {
    let name = file_name(path).strip_prefix("jit-").and_then(|name| name.strip_suffix(".dump"));
    name.is_some_and(|pid| pid.starts_with(|c: char| c.is_ascii_digit()))
}

/// A function's code appearing at an address.
pub(crate) struct Load {
    pub timestamp: u64,
    pub address: u64,
    pub size: u64,
    /// Where the code lies in the dump.
    pub offset: u64,
}

/// A jitdump file. It serves as the binary of all its functions, each mapped from its place in the file.
pub(crate) struct Dump {
    pub loads: Vec<Load>,
    /// By file offset.
    pub symbols: Batch,
    /// Whether timestamps are the processor's counter, and not nanoseconds.
    pub counts_ticks: bool,
}

impl Dump {
    /// Reads up to the first record that is cut short, as the last one of a running process may be.
    pub fn parse(data: &[u8]) -> Option<Self> {
        const MAGIC: u32 = 0x4a69_5444;
        const CODE_LOAD: u32 = 0;
        const CODE_MOVE: u32 = 1;
        const PREFIX_LEN: usize = 16;
        const LOAD_NAME_OFFSET: u32 = 56;
        let u32_at = |data: &[u8], at: usize| Some(u32::from_le_bytes(*data.get(at..)?.first_chunk()?));
        let u64_at = |data: &[u8], at: usize| Some(u64::from_le_bytes(*data.get(at..)?.first_chunk()?));
        if u32_at(data, 0)? != MAGIC {
            return None;
        }

        let mut symbols = Batch::<Vec<u8>>::default();
        let mut offsets = FxHashMap::default();
        let mut next = u32_at(data, 8)? as usize;
        let records = std::iter::from_fn(|| {
            let (start, size) = (next, u32_at(data, next.checked_add(4)?)? as usize);
            next = next.checked_add(size).filter(|_| size >= PREFIX_LEN)?;
            Some((start as u64, data.get(start..next)?))
        });
        let load = |(start, record): (u64, &[u8])| {
            let timestamp = u64_at(record, 8)?;
            match u32_at(record, 0)? {
                CODE_LOAD => {
                    let name = string_at(record, LOAD_NAME_OFFSET);
                    let (address, size) = (u64_at(record, 32)?, u64_at(record, 40)?);
                    let code = u64::from(LOAD_NAME_OFFSET) + name.len() as u64 + 1;
                    let room = (record.len() as u64).checked_sub(code)?;
                    let offset = (1..=room).contains(&size).then_some(start + code)?;
                    offsets.insert(u64_at(record, 48)?, (offset, size));
                    symbols.push_function(offset, size, name);
                    Some(Load { timestamp, address, size, offset })
                }
                CODE_MOVE => {
                    let &(offset, size) = offsets.get(&u64_at(record, 56)?)?;
                    Some(Load { timestamp, address: u64_at(record, 40)?, size, offset })
                }
                _ => None,
            }
        };
        let loads = records.filter_map(load).collect();
        Some(Self { loads, symbols: symbols.finish(), counts_ticks: u64_at(data, 32)? & 1 != 0 })
    }
}

/// Where a process lists the names of the code that it made.
pub(crate) fn perf_map_path(pid: Pid) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Reads a `perf-PID.map`, whose lines are `address size name`. It has names but no code.
pub(crate) fn perf_map(text: &[u8]) -> Batch {
    let mut latest = FxHashMap::default();
    for line in lines(text) {
        let (address, rest) = split_word(line);
        let (size, name) = split_word(rest);
        if let (Some(address), Some(size), [_, ..]) = (hex(address), hex(size), name) {
            latest.insert(address, (size, name));
        }
    }
    let mut batch = Batch::<Vec<u8>>::default();
    latest.into_iter().for_each(|(address, (size, name))| batch.push_function(address, size, name));
    batch.finish()
}
