//! Counts of address ranges and branches, in the text that `simpleperf inject` writes for AutoFDO and BOLT.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use decoder::{Branch, Flow};
use image::{Dso, RegionId, System};
use synth::Session;

use super::Exported;
use super::profile::{Binary, by_binary};
use crate::output::{Append, warn};

/// The digits of a build ID, to which simpleperf pads shorter ones.
const BUILD_ID_DIGITS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    AutoFdo,
    Bolt,
}

impl Dialect {
    fn tool(self) -> &'static str {
        match self {
            Self::AutoFdo => "AutoFDO",
            Self::Bolt => "BOLT",
        }
    }

    /// What the tool calls `address`.
    fn address(self, system: &System, region: RegionId, address: u64) -> Option<u64> {
        match self {
            Self::AutoFdo => system.file_offset(region, address),
            Self::Bolt => system.link_address(region, address),
        }
    }
}

/// Pairs of addresses, each with a count.
type Tally = Vec<((u64, u64), u64)>;

/// What ran in one binary.
struct Counted<'a> {
    dso: &'a Dso,
    /// The first and the last instruction of each block.
    ranges: Tally,
    /// The source and the target of each taken branch. The target is 0 if it is not in this binary.
    branches: Tally,
}

pub fn export(session: &Session, dialect: Dialect, mut file: File) -> Result<Exported> {
    let (profile, summary) = session.profile()?;
    let count = |binary| Counted::new(binary, dialect, session.system());
    let mut binaries: Vec<_> = by_binary(&profile, session.system()).into_iter().map(count).collect();
    binaries.retain(|binary| !binary.ranges.is_empty());

    let mut out = Vec::new();
    // BOLT reads no comments, so a profile that was asked for by name is ready for it.
    let is_bare =
        dialect == Dialect::Bolt && binaries.len() == 1 && !session.options().filter.dsos.is_empty();
    if binaries.len() > 1 {
        let tool = dialect.tool();
        writeln!(out, "// Please split this file. {tool} only accepts profile for one binary.")?;
        warn(format_args!(
            "{} binaries ran, and {tool} reads one at a time. Choose one with --dsos NAME",
            binaries.len()
        ));
    }
    for binary in &binaries {
        match dialect {
            Dialect::AutoFdo => binary.write_autofdo(&mut out),
            Dialect::Bolt => binary.write_bolt(&mut out),
        }
        if !is_bare {
            let build_id = binary.dso.build_id().unwrap_or_default();
            writeln!(out, "// build_id: 0x{build_id:0<BUILD_ID_DIGITS$}\n// {}", binary.dso.name())?;
        }
        out.extend((dialect == Dialect::AutoFdo).then_some(b'\n'));
    }
    file.write_all(&out)?;
    Ok(Exported { summary, is_empty: binaries.is_empty() })
}

impl<'a> Counted<'a> {
    fn new(Binary { dso, runs }: Binary<'a>, dialect: Dialect, system: &System) -> Self {
        let (mut ranges, mut branches) = (Tally::new(), Tally::new());
        for (region, run, count) in runs {
            let Some(start) = dialect.address(system, region, run.start) else { continue };
            let within = |address: u64| address.wrapping_sub(run.start).wrapping_add(start);
            let mut first = run.start;
            for instruction in run.walk(system) {
                if matches!(instruction.flow, Flow::Branch { .. }) || instruction.address == run.from {
                    ranges.push(((within(first), within(instruction.address)), count));
                    first = instruction.end();
                }
            }
            if run.is_taken() {
                branches.push(((within(run.from), target(run, dso, dialect, system).unwrap_or(0)), count));
            }
        }
        Self { dso, ranges: summed(ranges), branches: summed(branches) }
    }

    fn write_autofdo(&self, out: &mut Vec<u8>) {
        // The empty list between the two is of single addresses.
        for (tally, arrow) in [(&self.ranges[..], "-"), (&[], ""), (&self.branches, "->")] {
            out.decimal(tally.len(), 0);
            out.text("\n");
            write_lines(tally, ["", arrow, ":", "\n"], out);
        }
    }

    fn write_bolt(&self, out: &mut Vec<u8>) {
        write_lines(&self.ranges, ["F ", " ", " ", "\n"], out);
        // The trace does not tell of mispredictions.
        write_lines(&self.branches, ["B ", " ", " ", " 0\n"], out);
    }
}

fn target(run: &Branch, dso: &Dso, dialect: Dialect, system: &System) -> Option<u64> {
    let region = run.to_region.filter(|&region| system.dso(region).identity() == dso.identity())?;
    dialect.address(system, region, run.to)
}

/// In order, with each pair once.
fn summed(mut tally: Tally) -> Tally {
    tally.sort_by_key(|&(pair, _)| pair);
    tally.dedup_by(|next, kept| {
        kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
        next.0 == kept.0
    });
    tally
}

fn write_lines(
    tally: &[((u64, u64), u64)],
    [lead, between, before_count, end]: [&str; 4],
    out: &mut Vec<u8>,
) {
    for &((first, second), count) in tally {
        out.text(lead);
        out.hex(first, 0);
        out.text(between);
        out.hex(second, 0);
        out.text(before_count);
        out.decimal(count, 0);
        out.text(end);
    }
}
