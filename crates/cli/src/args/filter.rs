//! Which part of a trace to show.

use std::ops::RangeInclusive;

use capture::{Cpu, Pid, Tid};
use synth::Filter;

/// More CPUs than any machine has, which keeps a mistyped range small.
const CPU_LIMIT: u32 = 1 << 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (lists are separated by commas)")]
pub struct FilterArgs {
    /// Only these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<i32>,

    /// Only these threads
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<i32>,

    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<u32>>,

    /// Only threads with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,

    /// Only code in these binaries, by path or file name
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,

    /// Only code in these functions
    #[arg(short = 'S', long, value_name = "NAMES")]
    symbols: Vec<String>,

    /// Only this time, in seconds; either end may be left out
    #[arg(long, value_name = "START,STOP", value_parser = time_range)]
    time: Option<RangeInclusive<u64>>,
}

impl FilterArgs {
    pub fn filter(&self) -> Filter {
        Filter {
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Tid).collect(),
            cpus: self.cpu.iter().cloned().flatten().map(Cpu).collect(),
            comms: self.comms.clone(),
            dsos: self.dsos.clone(),
            symbols: self.symbols.iter().flat_map(|list| names(list)).map(String::from).collect(),
            time: self.time.clone(),
        }
    }
}

/// Splits at the commas that are not inside a C++ or Rust name's brackets.
fn names(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    let splits = move |character| {
        match character {
            '(' | '<' => depth += 1,
            ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    };
    list.split(splits).map(str::trim)
}

/// One CPU, or a range such as `4-7`.
pub fn cpu_range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last @ ..CPU_LIMIT)) if first <= last => Ok(first..=last),
        _ => Err("expected a CPU number or a range such as 4-7".into()),
    }
}

fn time_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let expected =
        || "expected START,STOP in seconds, such as 12.5,12.75 (percentages are not supported)".to_owned();
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let end = |text: &str, open| {
        if text.trim().is_empty() { Ok(open) } else { nanoseconds(text.trim()).ok_or_else(expected) }
    };
    let range = end(start, 0)?..=end(stop, u64::MAX)?;
    if range.is_empty() { Err("START is after STOP".into()) } else { Ok(range) }
}

/// Exact, where a float would round the nanoseconds of a long uptime.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    format!("{whole}{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)
}
