//! Checks the simulator itself, against perf and against what its programs are known to do.

mod perf;
mod random;
mod score;
mod workloads;

use simulator::{Arch, Execution, Mode, Simulation};
use tempfile::TempDir;

const ARCHS: [Arch; 2] = [Arch::Aarch64, Arch::X86_64];

/// Records into a folder that lives as long as the first half of the result.
fn record(execution: &Execution, mode: &Mode) -> (TempDir, Simulation) {
    let folder = tempfile::tempdir().unwrap();
    let simulation = execution.record(mode, folder.path()).unwrap();
    (folder, simulation)
}
