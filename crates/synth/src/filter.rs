//! Which part of a trace to show. Stacks follow all of it regardless, so depth stays true.

use std::ops::RangeInclusive;

use capture::{Cpu, Pid, Tid};
use image::{System, Thread};

use crate::Place;

/// A choice of threads, CPUs, code and time. An empty list chooses all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Processes.
    pub pids: Vec<Pid>,
    /// Threads.
    pub tids: Vec<Tid>,
    /// CPUs.
    pub cpus: Vec<Cpu>,
    /// Thread names.
    pub comms: Vec<String>,
    /// Binaries, by path or file name.
    pub dsos: Vec<String>,
    /// Symbols.
    pub symbols: Vec<String>,
    /// Times in nanoseconds.
    pub time: Option<RangeInclusive<u64>>,
}

fn allows<T>(list: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Filter {
    /// Whether what `thread` did on `cpu` at `time` is chosen.
    pub fn selects(&self, system: &System, thread: Thread, cpu: Option<Cpu>, time: Option<u64>) -> bool {
        allows(&self.pids, |&pid| pid == thread.pid)
            && allows(&self.tids, |&tid| tid == thread.tid)
            && allows(&self.cpus, |&it| Some(it) == cpu)
            && allows(&self.comms, |comm| comm == system.comm(thread.comm))
            && self.time.as_ref().is_none_or(|range| time.is_some_and(|time| range.contains(&time)))
    }

    /// Whether the code at `place` is chosen.
    pub fn selects_code(&self, system: &System, place: Place) -> bool {
        let dso = place.region.map(|region| system.dso(region));
        allows(&self.dsos, |name| dso.is_some_and(|dso| dso.name() == name || dso.short_name() == name))
            && allows(&self.symbols, |name| place.symbol(system).is_some_and(|symbol| symbol.name == name))
    }

    /// The last time that is on the same side of the chosen times as `time`.
    pub(crate) fn same_until(&self, time: u64) -> u64 {
        match &self.time {
            Some(range) if time < *range.start() => range.start() - 1,
            Some(range) if time <= *range.end() => *range.end(),
            _ => u64::MAX,
        }
    }
}
