//! `etmdecode record`.
#![cfg(all(target_os = "linux", any(target_arch = "aarch64", target_arch = "x86_64")))]

mod kernel;
mod planning;

use std::path::Path;
use std::process::Command;

/// `etmdecode record`, run in `folder`, with the arguments of `line`, which are separated by spaces.
fn record(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_etmdecode"));
    command.current_dir(folder).arg("record").args(line.split_whitespace());
    command
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
