//! Recording, where there is no perf_event to do it with.

use anyhow::{Result, bail};

pub fn run<Args>(_: Args) -> Result<()> {
    bail!("recording needs Linux on 64-bit Arm or x86; record there, or with perf, and decode here")
}

pub use run as run_for_locks;
