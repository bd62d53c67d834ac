//! Reads and writes hardware-trace captures: buffers, trace-unit configuration and sideband.

mod ids;
mod unit;

pub use ids::{Cpu, Moment, Pid, Tid, TraceId};
pub use unit::{CoreProfile, Etm3Config, Etm4Config, Protocol, PtConfig};
