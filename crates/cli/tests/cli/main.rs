//! The `etmdecode` command, run as a user runs it.

mod archive;
mod coresight;
mod demo;
mod dump;
mod firmware;
mod ftrace;
mod handmade;
mod lock;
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
mod tracepoints;
mod troubles;
mod truth;
