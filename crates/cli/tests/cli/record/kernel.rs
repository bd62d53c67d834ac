//! Recordings on this machine's kernel, read by perf and by etmdecode, and compared with perf's own.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use capture::Capture;
use simulator::peers;
use tempfile::TempDir;

use super::{assert_says, record};
use crate::run::{assert_same_lines, etmdecode, outcome};

const SPIN: &str = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done";
const NOBODY: u32 = 65534;

/// A folder to record in.
struct Desk(TempDir);

/// A process that ends with its test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Desk {
    fn new() -> Self {
        if !Path::new("/sys/kernel/tracing/events").exists() {
            // Another test may mount it first. If none can, recording says so.
            let _ = peers::run(Command::new("mount").args(["-t", "tracefs", "none", "/sys/kernel/tracing"]));
        }
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Records a shell script, and returns the messages.
    #[track_caller]
    fn record(&self, options: &str, script: &str) -> String {
        let done = outcome(record(self.0.path(), options).args(["--", "sh", "-c", script]));
        assert!(done.success, "{}", done.stderr);
        done.stderr
    }

    fn perf(&self, line: &str, more: &[&str]) -> String {
        peers::stdout(peers::perf().current_dir(self.0.path()).args(line.split(' ')).args(more))
    }

    /// Records to perf.data, and has perf do the same to own.data.
    fn record_with_both(&self, options: &str, script: &str) {
        self.perf(&format!("record -N -o own.data {options} -- sh -c"), &[script]);
        self.record(options, script);
    }

    /// Starts a recording without a command, and waits until it is on.
    fn attach(&self, options: &str) -> Running {
        let mut recorder = record(self.0.path(), options).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(recorder.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_says(&line, "Ctrl-C stops");
        Running(recorder)
    }

    /// Checks that perf and etmdecode find the same samples in perf.data, and counts them.
    #[track_caller]
    fn samples(&self) -> usize {
        // Inlined frames come from this machine's debug files, not from the recording.
        let line = "script -F tid,time,ip --no-inline";
        let perfs = self.perf(&format!("{line} -i perf.data"), &[]);
        assert_same_lines(&etmdecode(self.path("perf.data"), line), &perfs);
        perfs.lines().count()
    }
}

/// A shell that has started, and that runs `script` once it is sent a line or its input closes.
fn waiting_shell(script: &str) -> Running {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("echo; read line; {script}")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut shell = shell.spawn().unwrap();
    BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    Running(shell)
}

/// The text with each number, decimal or hexadecimal, left out.
fn without_numbers(text: &str) -> Vec<Vec<&str>> {
    let is_word = |word: &&str| !word.is_empty() && !word.starts_with(|c: char| c.is_ascii_digit());
    let words = |line| str::split(line, |c: char| !c.is_alphanumeric()).filter(is_word).collect();
    text.lines().map(words).collect()
}

#[test]
#[ignore = "needs perf and root"]
fn the_sideband_of_a_command_is_that_of_perf() {
    let desk = Desk::new();
    desk.record_with_both("-e dummy:u", "/bin/true; /bin/echo >/dev/null; true");
    let sideband =
        |file| desk.perf(&format!("script -i {file} --show-mmap-events --show-task-events -F comm"), &[]);
    let (ours, own) = (sideband("perf.data"), sideband("own.data"));
    let from_exec = |text: &str| text[text.find("COMM exec").unwrap()..].to_owned();
    assert_eq!(without_numbers(&from_exec(&ours)), without_numbers(&from_exec(&own)));
    let records = Capture::open(desk.path("perf.data")).unwrap().sideband.records;
    let maps = records.iter().filter(|(_, change)| matches!(change, capture::Change::Map(_)));
    assert_eq!(maps.count(), ours.matches("PERF_RECORD_MMAP2").count());
    assert_says(
        &desk.perf("buildid-list -i perf.data", &[]),
        desk.perf("buildid-list -i /bin/true", &[]).trim(),
    );
}

#[test]
#[ignore = "needs perf and root"]
fn a_running_process_and_the_kernel_are_mapped_as_perf_maps_them() {
    let (desk, shell) = (Desk::new(), waiting_shell(""));
    desk.record_with_both(&format!("-e cpu-clock -p {}", shell.0.id()), "true");
    let maps = |file| -> BTreeSet<_> {
        let records = Capture::open(desk.path(file)).unwrap().sideband.records;
        let maps = records.into_iter().filter_map(|(_, change)| match change {
            // perf's kernel goes on through its data, and perf has no ID for the vdso at this point.
            capture::Change::Map(map) if map.path.starts_with("[kernel") => {
                Some((map.start, 0, map.path, map.build_id))
            }
            capture::Change::Map(map) if map.mode == capture::Mode::User => {
                let id = map.build_id.filter(|_| map.path != "[vdso]");
                Some((map.start, map.len, map.path, id))
            }
            _ => None,
        });
        maps.collect()
    };
    assert!(maps("own.data").len() > 3);
    assert_eq!(maps("perf.data"), maps("own.data"));
}

#[test]
#[ignore = "needs perf and root"]
fn tracepoints_with_wildcards_and_filters_are_those_of_perf() {
    let desk = Desk::new();
    let options = "-e sched:sched_process_f*k -e sched:sched_process_exec --filter filename~\"*true\"";
    desk.record_with_both(options, "/bin/true; /bin/false; /bin/true; true");
    let line = "script -F comm,event,trace";
    let [ours, own] = ["perf.data", "own.data"].map(|file| desk.perf(&format!("{line} -i {file}"), &[]));
    assert_eq!(without_numbers(&ours), without_numbers(&own));
    assert_eq!(desk.samples(), 5);
    assert_same_lines(&etmdecode(desk.path("perf.data"), line), &ours);
}

#[test]
#[ignore = "needs perf and root"]
fn clock_samples_agree_with_those_that_perf_takes_of_the_same_run() {
    let desk = Desk::new();
    let event = "cpu-clock/period=500000/u";
    let line = format!(
        "record -N -o own.data -e {event} -- {} record -e {event} -- sh -c",
        env!("CARGO_BIN_EXE_etmdecode")
    );
    desk.perf(&line, &[SPIN]);
    let dsos = |file| desk.perf(&format!("script -i {file} --comms sh -F comm,ip,dso"), &[]);
    let (ours, own) = (dsos("perf.data"), dsos("own.data"));
    let (count, own_count) = (ours.lines().count(), own.lines().count());
    assert!(count > 20 && count.abs_diff(own_count) < own_count / 4, "{count} and perf's {own_count}");
    assert!(ours.contains("/libc.so") && !ours.contains("unknown"), "{ours}");
    assert!(desk.samples() >= count);
}

#[test]
#[ignore = "needs perf and root"]
fn every_target_gives_samples_that_both_read() {
    let desk = Desk::new();
    for options in ["--per-thread", "-i -g", "-a", "-C 0"] {
        desk.record(&format!("-e cpu-clock -F 500 {options}"), SPIN);
        assert!(desk.samples() > 0, "{options}");
    }
    // These end by themselves when the process does.
    for options in ["-p", "-t", "--per-thread -p"] {
        let mut shell = waiting_shell(SPIN);
        let mut recorder = desk.attach(&format!("-e cpu-clock {options} {}", shell.0.id()));
        shell.0.wait().unwrap();
        assert!(recorder.0.wait().unwrap().success() && desk.samples() > 20, "{options}");
    }
    let piped = record(desk.0.path(), "-e cpu-clock -o - -- sh -c")
        .arg(format!("echo text; {SPIN}"))
        .output()
        .unwrap();
    fs::write(desk.path("perf.data"), piped.stdout).unwrap();
    assert!(desk.samples() > 20);
}

#[test]
#[ignore = "needs perf and root"]
fn an_interrupt_leaves_a_complete_file() {
    for signal in ["-INT", "-TERM"] {
        let (desk, mut shell) = (Desk::new(), waiting_shell(SPIN));
        let mut recorder = desk.attach("-e cpu-clock -F 500 -a");
        shell.0.wait().unwrap();
        peers::stdout(Command::new("sh").args(["-c", &format!("kill {signal} {}", recorder.0.id())]));
        assert!(recorder.0.wait().unwrap().success() && desk.samples() > 5);
        assert!(Capture::open(desk.path("perf.data")).unwrap().warnings.is_empty());
    }
}

#[test]
#[ignore = "needs perf and root"]
fn running_out_of_room_leaves_a_readable_file_and_ends_the_command() {
    let desk = Desk::new();
    let script = "ulimit -f 100; exec \"$0\" record -e cpu-clock:u -m 4 -- sh -c 'while :; do :; done'";
    let mut shell = Command::new("sh");
    let done =
        outcome(shell.current_dir(desk.0.path()).args(["-c", script, env!("CARGO_BIN_EXE_etmdecode")]));
    assert!(!done.success);
    assert_says(&done.stderr, "what was recorded until then can be read");
    assert!(desk.samples() > 100);
}

#[test]
#[ignore = "needs root"]
fn lost_records_are_counted() {
    let script = format!("kill -STOP $PPID; {SPIN}; kill -CONT $PPID");
    assert_says(&Desk::new().record("-e cpu-clock -m 1", &script), "records were lost");
}

#[test]
#[ignore = "needs root"]
fn the_file_is_private_and_the_last_one_is_kept() {
    let desk = Desk::new();
    let read = |name| fs::read(desk.path(name)).unwrap();
    fs::write(desk.path("perf.data"), "earlier").unwrap();
    for (options, reason) in [
        ("-- ./missing", "cannot run \"./missing\""),
        ("-p 2147483647", "no process"),
        ("-o . true", "folder"),
    ] {
        assert_says(&outcome(&mut record(desk.0.path(), &format!("-e cpu-clock {options}"))).stderr, reason);
        assert_eq!((read("perf.data"), fs::read_dir(&desk.0).unwrap().count()), (b"earlier".into(), 1));
    }
    let status = record(desk.0.path(), "-q -e dummy -- sh -c").arg("exit 7").status().unwrap();
    assert_eq!((status.code(), read("perf.data.old")), (Some(7), b"earlier".into()));

    desk.record("-e cpu-clock:u --archive", SPIN);
    for name in ["perf.data", "perf.data.tar.zst"] {
        assert_eq!(fs::metadata(desk.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    let line = "script -F tid,time,ip";
    assert_same_lines(
        &etmdecode(desk.path("perf.data.tar.zst"), line),
        &etmdecode(desk.path("perf.data"), line),
    );
}

#[test]
#[ignore = "needs root, and kernel.perf_event_paranoid at 2"]
fn an_ordinary_user_is_told_which_limit_to_raise() {
    let desk = Desk::new();
    fs::set_permissions(&desk.0, fs::Permissions::from_mode(0o777)).unwrap();
    peers::stdout(Command::new("cp").arg(env!("CARGO_BIN_EXE_etmdecode")).arg(desk.0.path()));
    for (options, succeeds, advice) in [
        ("", true, "cpu-clock leaves out the kernel, since kernel.perf_event_paranoid is 2"),
        ("-a", false, "sysctl kernel.perf_event_paranoid=0"),
        ("-e cpu-clock:k", false, "sysctl kernel.perf_event_paranoid=1"),
        ("-p 1", false, "may belong to another user"),
        ("-m 256M", false, "kernel.perf_event_mlock_kb"),
    ] {
        let script = format!("ulimit -l 64; ./etmdecode record -e cpu-clock {options} -- true");
        let done =
            outcome(Command::new("sh").args(["-c", &script]).current_dir(&desk.0).uid(NOBODY).gid(NOBODY));
        assert_says(&done.stderr, advice);
        assert_eq!(done.success, succeeds, "{options}");
    }
}

#[test]
#[ignore = "needs perf and root"]
fn lock_record_gives_what_perf_lock_reads() {
    let desk = Desk::new();
    let mut command = Command::new(env!("CARGO_BIN_EXE_etmdecode"));
    let contend =
        "for i in 1 2 3 4; do dd if=/dev/zero bs=512 count=20000 & done 2>/dev/null | cat >/dev/null";
    peers::stdout(command.current_dir(&desk.0).args(["lock", "record", "--", "sh", "-c", contend]));
    assert_says(&desk.perf("evlist -i perf.data", &[]), "lock:");
    assert!(desk.samples() > 0);
    desk.perf("lock contention -i perf.data", &[]);
    assert_says(&etmdecode(desk.path("perf.data"), "lock contention"), "contended");
}
