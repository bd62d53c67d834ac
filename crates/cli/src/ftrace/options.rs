//! perf ftrace's `--graph-opts` and `--func-opts`.

use anyhow::{Result, bail};
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FunctionOption {
    /// Show the stack after each call
    CallGraph,
}

#[derive(Clone, Copy, Default)]
pub struct GraphOptions {
    /// How many levels are shown.
    pub depth: Option<u32>,
    /// The shortest call that is shown, in nanoseconds.
    pub threshold: u64,
    pub hides_interrupts: bool,
    /// Whether each line has its time and thread.
    pub is_verbose: bool,
    /// Whether every closing brace names its function.
    pub has_tails: bool,
}

impl GraphOptions {
    pub fn can_hide_calls(&self) -> bool {
        self.depth.is_some() || self.threshold > 0 || self.hides_interrupts
    }

    pub fn parse(lists: &[String]) -> Result<Self> {
        const CHOICES: &str = "use depth=N, thresh=MICROSECONDS, noirqs, verbose and tail";
        let mut it = Self::default();
        for option in lists.iter().flat_map(|list| list.split(',')) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match (name.trim(), value.trim(), value.trim().parse::<f64>()) {
                ("depth", _, Ok(depth @ 0.0..)) => it.depth = Some(depth as u32).filter(|&depth| depth > 0),
                ("thresh", _, Ok(microseconds @ 0.0..)) => {
                    it.threshold = (microseconds * 1000.0).round() as u64
                }
                ("noirqs", "" | "1", _) => it.hides_interrupts = true,
                ("verbose", "" | "1", _) => it.is_verbose = true,
                ("tail", "" | "1", _) => it.has_tails = true,
                ("args" | "retval" | "retval-hex" | "retaddr" | "nosleep-time", ..) => {
                    bail!("--graph-opts '{name}' is perf's but is not supported; {CHOICES}")
                }
                _ => bail!("--graph-opts cannot take '{option}'; {CHOICES}"),
            }
        }
        Ok(it)
    }
}
