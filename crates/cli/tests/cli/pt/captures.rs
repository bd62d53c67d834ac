//! The public captures, against what perf 7.3.8 printed for them.

use std::collections::HashSet;
use std::path::PathBuf;

use simulator::peers;

use crate::run::{Outcome, assert_same_lines, command, outcome, squeeze};

const CALLINDENT: &str = "-F +callindent,+flags";
const BRANCHES: &str = "-F comm,tid,ip,sym,symoff,dso,addr";

struct Capture(PathBuf);

impl Capture {
    fn new(name: &str) -> Self {
        Self(peers::captures().join("pt").join(name))
    }

    fn has_programs(&self) -> bool {
        self.0.join("symfs").is_dir()
    }

    fn script(&self, options: &str) -> Outcome {
        let empty = tempfile::tempdir().unwrap();
        let symfs = if self.has_programs() { self.0.join("symfs") } else { empty.path().into() };
        outcome(
            command(self.0.join("perf.data"), &format!("script --no-demangle {options}"))
                .arg("--symfs")
                .arg(symfs),
        )
    }

    fn expected(&self, name: &str) -> String {
        peers::read_xz(self.0.join(format!("expected/{name}.txt.xz")))
    }

    /// Without its program, a capture must say what is missing and still show where tracing started.
    fn assert_missing(&self, program: &str) {
        let Outcome { success, stdout, stderr } = self.script("--itrace=be -F flags,ip,addr");
        assert!(!success && stderr.contains(program) && stderr.contains("--symfs"), "{stderr}");
        assert!(stdout.contains("tr strt") && stdout.contains("Failed to get instruction"), "{stdout}");
    }
}

/// Checks that each of `expected` is among `ours`, in order.
#[track_caller]
fn assert_among<T: PartialEq + std::fmt::Debug>(
    expected: impl Iterator<Item = T>,
    mut ours: impl Iterator<Item = T>,
) {
    let found = expected.map(|item| assert!(ours.any(|it| it == item), "{item:?} is missing")).count();
    assert!(found > 50);
}

#[test]
#[ignore = "needs the captures"]
fn one_thread_prints_as_perf_does() {
    for (name, program) in [("lldb-single", "a.out"), ("dynamorio-hello", "hello")] {
        let capture = Capture::new(name);
        if !capture.has_programs() {
            capture.assert_missing(program);
            continue;
        }
        for (file, fields) in [("branches", BRANCHES), ("callindent", CALLINDENT)] {
            assert_same_lines(
                &capture.script(&format!("--itrace=be {fields}")).stdout,
                &capture.expected(file),
            );
        }
    }
}

#[test]
#[ignore = "needs the captures"]
fn two_cpus_have_the_threads_and_times_of_perf() {
    let capture = Capture::new("lldb-multi-core");
    let (ours, expected) =
        (capture.script(&format!("--itrace=be {CALLINDENT}")).stdout, capture.expected("callindent"));
    if !capture.has_programs() {
        capture.assert_missing("m.out");
        let before_the_program = expected.lines().take_while(|line| !line.contains("m.out"));
        return assert_among(before_the_program.map(squeeze), ours.lines().map(squeeze));
    }
    // Each buffer ends in a stray newline, with tracing off. perf takes it for a TNT packet, and makes up
    // an error on one CPU, and two branches and an error on the other.
    let mut expected: Vec<_> = expected.lines().filter(|line| !line.contains("code 6")).collect();
    expected.truncate(expected.len() - 3);
    assert_among(expected.iter().map(|line| squeeze(line)), ours.lines().map(squeeze));
    let of_program = |line: &&str| line.contains("/tmp/m.out");
    assert_eq!(ours.lines().filter(of_program).count(), expected.into_iter().filter(of_program).count());
}

#[test]
#[ignore = "needs the captures"]
fn recordings_without_binaries_show_all_that_perf_does() {
    for name in ["quipper-4.14", "quipper-4.14-piped"] {
        let capture = Capture::new(name);
        let (ours, expected) =
            (capture.script(&format!("--itrace=be {CALLINDENT}")).stdout, capture.expected("callindent"));
        // perf skips packets until it meets a whole address. Where that is in an interrupt or an abort that
        // is decoded here, it shows the trace as starting at one end.
        let events: Vec<Vec<_>> = ours.lines().map(|line| line.split_whitespace().collect()).collect();
        let events = events.iter().filter(|words| words.contains(&"int") || words.contains(&"abrt"));
        let ends: HashSet<_> =
            events.flatten().copied().filter(|word| word.len() >= 12 && !word.contains(':')).collect();
        let is_recovered = |line: &str| {
            line.contains("tr strt") && line.split_whitespace().any(|word| ends.contains(word))
                || line.contains("7fb36cc726")
        };
        let branches = expected.lines().filter(|line| line.contains("branches") && !is_recovered(line));
        assert_among(branches.map(squeeze), ours.lines().map(squeeze));
    }
}

#[test]
#[ignore = "needs the captures"]
fn unwinding_has_every_true_branch_and_keeps_its_depth() {
    let capture = Capture::new("simulated-unwind");
    assert_same_lines(
        &capture.script(&format!("--itrace=b {BRANCHES}")).stdout,
        &capture.expected("branches"),
    );

    let ours = capture.script("--itrace=b -F ip,addr").stdout;
    let taken = ours.lines().map(|line| squeeze(&line.replace("=>", "")));
    let taken: Vec<_> = taken.filter(|line| !line.starts_with("0 ") && !line.ends_with(" 0")).collect();
    assert_same_lines(&taken.join("\n"), &capture.expected("truth"));

    let ours = capture.script(&format!("--itrace=b {CALLINDENT}")).stdout;
    assert!(ours.lines().map(squeeze).eq(capture.expected("callindent").lines().map(squeeze)));
    let calls = ours.lines().filter(|line| line.contains(" call "));
    let columns: Vec<_> =
        calls.filter_map(|line| line.find("landmark").filter(|&at| !line[..at].contains('+'))).collect();
    assert_eq!(columns, [columns[0]; 40]);
}
