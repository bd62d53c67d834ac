//! The machine's one clock, in cycles of 2 GHz CPUs.

use capture::TimeConv;

/// When a simulation starts.
pub(crate) const START: u64 = 200_000_000_000;
/// Cycles in a tick of Arm's system counter.
pub(crate) const CYCLES_PER_ARM_TICK: u64 = 8;

const ZERO: u64 = 1_000_000_000;
/// From the TSC, which counts cycles.
pub(crate) const TSC: TimeConv = TimeConv { shift: 31, mult: 1 << 30, zero: ZERO, short: None };
/// From Arm's system counter.
pub(crate) const ARM_COUNTER: TimeConv = TimeConv { shift: 21, mult: 4 << 21, zero: ZERO, short: None };

/// perf time.
pub(crate) fn nanos(cycles: u64) -> u64 {
    TSC.nanos(cycles)
}
