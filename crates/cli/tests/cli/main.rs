//! The `etmdecode` command, run as a user runs it.

mod archive;
mod coresight;
mod demo;
mod record;
mod dump;
mod firmware;
mod handmade;
mod run;
mod script;
mod snapshots;
mod troubles;
