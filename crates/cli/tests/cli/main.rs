//! The `etmdecode` command, run as a user runs it.

mod archive;
mod coresight;
mod demo;
mod dump;
mod firmware;
mod handmade;
mod pt;
mod record;
mod export;
mod record;
mod kernel;
mod record;
mod ftrace;
mod lock;
mod report;
mod run;
mod sampled;
mod script;
mod snapshots;
mod troubles;
mod tracepoints;
