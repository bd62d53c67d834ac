//! Line, function and branch coverage, as an lcov tracefile.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use decoder::{Flags, Flow, Instructions, Isa, Location};
use image::{LineRow, RegionId, System};
use rustc_hash::FxHashMap;
use synth::{Functions, Place, Session};

use super::Exported;
use super::profile::{Binary, by_binary};

/// How often an instruction ran, and how often it branched.
#[derive(Clone, Copy, Default)]
struct Passes {
    ran: u64,
    taken: u64,
}

/// The coverage of one source file.
#[derive(Default)]
struct Source {
    /// The line of each function, and how often it was entered.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
    /// The conditional branches of each line.
    branches: BTreeMap<u32, Vec<Passes>>,
}

/// By path.
type Sources = BTreeMap<String, Source>;

pub fn export(session: &Session, file: File) -> Result<Exported> {
    let (profile, summary) = session.profile()?;
    let (mut sources, mut functions) = (Sources::new(), session.functions());
    for binary in by_binary(&profile, session.system()) {
        let rows = session.system().line_rows(binary.runs[0].0, 0..u64::MAX);
        if !rows.is_empty() {
            Code::new(&binary, session.system()).cover(&rows, &mut functions, &mut sources);
        }
    }
    let mut out = BufWriter::new(file);
    sources.iter().try_for_each(|(path, source)| source.write(path, &mut out))?;
    out.flush()?;
    Ok(Exported { summary, is_empty: sources.is_empty() })
}

/// A binary as one of its mappings shows it, with what ran in all of them.
struct Code<'a> {
    system: &'a System,
    region: RegionId,
    passes: FxHashMap<u64, Passes>,
    /// The instruction set at the start of each run.
    sets: BTreeMap<u64, Isa>,
}

impl<'a> Code<'a> {
    fn new(binary: &Binary, system: &'a System) -> Self {
        let shift = |region, address: u64| {
            address.wrapping_sub(Place { address, region: Some(region) }.linked(system))
        };
        let (region, first, _) = binary.runs[0];
        let shown = shift(region, first.start);
        let mut code = Self { system, region, passes: FxHashMap::default(), sets: BTreeMap::new() };
        for &(region, run, count) in &binary.runs {
            let offset = shown.wrapping_sub(shift(region, run.start));
            code.sets.insert(run.start.wrapping_add(offset), run.isa);
            for instruction in run.walk(system) {
                let passes = code.passes.entry(instruction.address.wrapping_add(offset)).or_default();
                passes.ran += count;
                passes.taken += if run.is_taken() && instruction.address == run.from { count } else { 0 };
            }
        }
        code
    }

    fn passes(&self, address: u64) -> Passes {
        self.passes.get(&address).copied().unwrap_or_default()
    }

    /// The instructions of `row`. Code that never ran is taken to be in the set of its nearest neighbour that did.
    fn instructions(&self, row: &LineRow) -> impl Iterator<Item = decoder::Instruction> {
        let (address, end) = (row.addresses.start, row.addresses.end);
        let neighbour = self.sets.range(..end).next_back().or(self.sets.first_key_value());
        let start = neighbour.map(|(_, &isa)| Location { address, isa });
        let all =
            start.into_iter().flat_map(|start| Instructions::new(self.system, Some(self.region), start));
        all.take_while(move |instruction| instruction.address < end)
    }

    fn cover(&self, rows: &[LineRow], functions: &mut Functions, sources: &mut Sources) {
        // A line has run as often as its busiest instruction, in each function that has a copy of it.
        let mut busiest = FxHashMap::default();
        for row in rows {
            let place = Place { address: row.addresses.start, region: Some(self.region) };
            let id = functions.at(place);
            let function = &functions[id];
            // The linker leaves the rows of discarded functions behind.
            if function.bounds.is_empty() || !function.is_selected {
                continue;
            }
            let source = sources.entry(row.file.clone()).or_default();
            if place.linked(self.system) == function.bounds.start {
                // A comma would end the name.
                let entered =
                    source.functions.entry(function.name.replace(',', ";")).or_insert((row.line, 0));
                entered.1 += self.passes(place.address).ran;
            }
            let (line, most) = (
                source.lines.entry(row.line).or_default(),
                busiest.entry((id, &row.file, row.line)).or_insert(0),
            );
            for instruction in self.instructions(row) {
                let passes = self.passes(instruction.address);
                *line += passes.ran.saturating_sub(*most);
                *most = passes.ran.max(*most);
                if matches!(instruction.flow, Flow::Branch { flags, .. } if flags.contains(Flags::CONDITIONAL))
                {
                    source.branches.entry(row.line).or_default().push(passes);
                }
            }
        }
    }
}

impl Source {
    fn write(&self, path: &str, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "TN:\nSF:{path}")?;
        self.functions.iter().try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{name}"))?;
        self.functions.iter().try_for_each(|(name, (_, count))| writeln!(out, "FNDA:{count},{name}"))?;
        write_totals("FN", self.functions.values().map(|&(_, count)| count), out)?;

        let ways = |passes: &Passes| [passes.ran - passes.taken, passes.taken];
        for (line, branches) in &self.branches {
            for (block, passes) in branches.iter().enumerate() {
                for (way, count) in ways(passes).into_iter().enumerate() {
                    let count = if passes.ran == 0 { "-".into() } else { count.to_string() };
                    writeln!(out, "BRDA:{line},{block},{way},{count}")?;
                }
            }
        }
        write_totals("BR", self.branches.values().flatten().flat_map(ways), out)?;

        self.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        write_totals("L", self.lines.values().copied(), out)?;
        writeln!(out, "end_of_record")
    }
}

/// How many were found, and how many of them were hit.
fn write_totals(
    kind: &str,
    counts: impl Iterator<Item = u64> + Clone,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "{kind}F:{}\n{kind}H:{}", counts.clone().count(), counts.filter(|&count| count > 0).count())
}
