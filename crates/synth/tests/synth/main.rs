//! Sessions on simulated captures, against the truth of what ran.

mod decoding;
mod properties;
mod systems;
mod workloads;
