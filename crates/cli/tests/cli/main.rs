//! The `etmdecode` command, run as a user runs it.

mod coresight;
mod demo;
mod record;
mod run;
mod script;
mod snapshots;
