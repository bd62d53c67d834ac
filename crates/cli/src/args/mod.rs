//! The options that commands share.

mod filter;
mod input;
mod itrace;

pub use filter::FilterArgs;
pub use input::Input;
pub use itrace::Itrace;
