//! `--weight`.

use clap::ValueEnum;
use synth::Counts;

/// What is counted in trace.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    #[default]
    Instructions,
    Branches,
    Cycles,
}

impl Measure {
    pub fn of(self, counts: Counts) -> u64 {
        match self {
            Self::Instructions => counts.instructions,
            Self::Branches => counts.branches,
            Self::Cycles => counts.cycles,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::Branches => "branches",
            Self::Cycles => "cycles",
        }
    }
}
