//! Running the command.

use std::path::{Path, PathBuf};
use std::process::Command;

use simulator::peers;

/// What a run printed, and whether it succeeded.
pub struct Outcome {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

/// The build under test: this one, or the program in `ETMDECODE_UNDER_TEST`, such as a cross build in an emulator.
pub fn program() -> Command {
    Command::new(std::env::var_os("ETMDECODE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_etmdecode").into()))
}

/// `etmdecode SUBCOMMAND -i INPUT OPTIONS`, where `line` is the subcommand and the options, separated by spaces.
pub fn command(input: impl AsRef<Path>, line: &str) -> Command {
    let mut command = program();
    command.args(line.split_whitespace()).arg("-i").arg(input.as_ref());
    command
}

/// Runs `command`, which may fail but must not crash.
pub fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().expect("the command starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).expect("output is text"));
    assert!(matches!(output.status.code(), Some(0..=2)), "{command:?} crashed: {}\n{stderr}", output.status);
    Outcome { success: output.status.success(), stdout, stderr }
}

/// The output of a run that must succeed.
#[track_caller]
pub fn etmdecode(input: impl AsRef<Path>, line: &str) -> String {
    let Outcome { success, stdout, stderr } = outcome(&mut command(input, line));
    assert!(success, "`{line}` failed: {stderr}");
    stdout
}

/// The messages of a run that must fail.
#[track_caller]
pub fn refusal(input: impl AsRef<Path>, line: &str) -> String {
    let Outcome { success, stderr, .. } = outcome(&mut command(input, line));
    assert!(!success, "`{line}` succeeded: {stderr}");
    stderr
}

/// Checks that `message` has each of `parts`.
#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// The capture that ships with the project.
pub fn demo() -> PathBuf {
    peers::repository().join("testdata/demo/perf.data")
}

/// Compares long texts, and shows only where they first differ.
#[track_caller]
pub fn assert_same_lines(ours: &str, expected: &str) {
    let (mut ours, mut expected) = (ours.lines(), expected.lines());
    for number in 1.. {
        let line = ours.next();
        assert_eq!(line, expected.next(), "line {number}");
        if line.is_none() {
            return;
        }
    }
}

/// The words of `line` with single spaces between them.
pub fn squeeze(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}
