//! The `etmdecode` command, run as a user runs it.

mod demo;
mod run;
mod snapshots;
