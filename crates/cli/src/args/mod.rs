//! The options that commands share.

mod filter;
mod input;
mod itrace;
mod raw;

pub use filter::{FilterArgs, cpu_range};
pub use input::Input;
pub use itrace::Itrace;
