//! Intel PT.

mod captures;
mod fuzzed;
mod packets;
mod simulated;
mod trace;
