//! Intel PT.

mod captures;
mod fuzzed;
mod packets;
mod recordings;
mod simulated;
mod trace;
