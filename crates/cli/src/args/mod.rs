//! The options that commands share.

mod filter;
mod input;
mod itrace;
mod measure;
mod raw;

pub use filter::{FilterArgs, cpu_range};
pub use input::Input;
pub use itrace::Itrace;
pub use measure::Measure;
