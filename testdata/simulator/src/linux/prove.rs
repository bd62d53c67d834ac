//! `prove-kernel`: makes a capture of a run of Linux, and holds decoders to what it executed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use capture::{Cpu, Tid};
use clap::Parser;
use simulator::{Branch, Kind, LinuxRun, SCRIPT_ARGUMENTS, Score, Truth, idle_thread};

/// Where the count of segments is in a 64-bit ELF file.
const SEGMENT_COUNT: usize = 56;

/// The second half of testdata/kernel/prove, which boots the guest.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    run: LinuxRun,
    /// The folder to write the capture to.
    #[arg(short, long)]
    output: PathBuf,
    /// The kernel's ELF file.
    #[arg(long)]
    vmlinux: PathBuf,
    /// The etmdecode to prove.
    #[arg(long)]
    etmdecode: PathBuf,
    /// A perf to score beside it.
    #[arg(long)]
    perf: Option<PathBuf>,
}

/// How one decoder did on one form of the capture.
struct Outcome {
    score: Score,
    /// How many exceptions and returns from them were printed, in their order, before the first wrong one of each thread.
    exceptions: (usize, usize),
    /// The kernel addresses whose name is none of those that kallsyms gives them.
    misnamed: Vec<String>,
    warnings: String,
}

impl Outcome {
    fn is_exact(&self) -> bool {
        let Self { score, exceptions: (right, all), misnamed, warnings } = self;
        let is_true = score.branches_equal() && score.wrong_kind == 0 && score.true_depths == score.calls;
        is_true && right == all && misnamed.is_empty() && warnings.is_empty()
    }
}

/// What executed, and what the guest called it.
struct Judge {
    truth: Truth,
    names: BTreeMap<u64, Vec<String>>,
    symfs: PathBuf,
}

impl Judge {
    fn judge(&self, title: &str, decoder: &Path, input: &Path, options: &[&OsStr]) -> io::Result<Outcome> {
        let mut script = Command::new(decoder);
        script.arg("script").arg("-i").arg(input).arg("--symfs").arg(&self.symfs).args(options);
        let output = script.args(SCRIPT_ARGUMENTS).args(["-F", "+cpu"]).output()?;
        let text: String = String::from_utf8_lossy(&output.stdout).lines().filter_map(without_cpu).collect();
        let outcome = Outcome {
            score: self.truth.score(&text),
            exceptions: self.exceptions(&text),
            misnamed: self.misnamed(&text),
            warnings: String::from_utf8_lossy(&output.stderr).into(),
        };
        let Outcome { score, exceptions: (right, all), misnamed, warnings } = &outcome;
        println!("\n{title}\n  {score}\n  {right} of {all} exception entries and returns");
        println!("  {} addresses misnamed {:?}", misnamed.len(), &misnamed[..misnamed.len().min(3)]);
        warnings.lines().take(8).for_each(|line| println!("  > {line}"));
        Ok(outcome)
    }

    fn exceptions(&self, text: &str) -> (usize, usize) {
        let mut printed: BTreeMap<Tid, Vec<_>> = BTreeMap::new();
        for (tid, flag, [(from, _), (to, _)]) in text.lines().filter_map(parse) {
            if matches!(flag, "syscall" | "sysret" | "hw" | "int" | "iret") {
                printed.entry(tid).or_default().push((from, to));
            }
        }
        let (mut right, mut all) = (0, 0);
        for (tid, thread) in &self.truth.threads {
            let branches =
                thread.branches.iter().filter(|it| !it.kind.is_instruction() && it.kind != Kind::Signal);
            let printed = printed.remove(tid).unwrap_or_default();
            all += branches.clone().count();
            // Decoders put an interrupt at the last instruction that ran, and the truth at the next.
            let is_right = |(branch, (from, to)): &(&Branch, _)| {
                branch.to == *to && (branch.from == *from || branch.kind == Kind::Interrupt)
            };
            right += branches.zip(printed).take_while(is_right).count();
        }
        (right, all)
    }

    fn misnamed(&self, text: &str) -> Vec<String> {
        let mut places = BTreeSet::new();
        for (_, _, [source, target]) in text.lines().filter_map(parse) {
            // kallsyms does not list veneers, but each must have the name of the function that it leads to.
            let source = source.1.strip_suffix("@plt").map_or(source, |callee| (target.0, callee));
            places.extend([source, target].into_iter().filter(|(_, name)| !name.ends_with("@plt")));
        }
        let is_wrong = |(address, name): &(u64, &str)| {
            let listed = self.names.range(..=address).next_back();
            listed.is_some_and(|(_, aliases)| !aliases.iter().any(|alias| alias == name))
        };
        places.into_iter().filter(is_wrong).map(|(address, name)| format!("{address:x} {name}")).collect()
    }
}

/// Takes the CPU out of a line, and names the idle task as the truth does.
fn without_cpu(line: &str) -> Option<String> {
    let (tid, rest) = line.split_once('[')?;
    let (cpu, rest) = rest.split_once(']')?;
    let tid = match tid.trim().parse().ok()? {
        0 => idle_thread(Cpu(cpu.parse().ok()?)),
        tid => Tid(tid),
    };
    Some(format!("{tid}{rest}\n"))
}

/// An address and its symbol.
type Named<'a> = (u64, &'a str);

/// A line's thread, the first word of its flags, and the address and name of its source and target.
fn parse(line: &str) -> Option<(Tid, &str, [Named<'_>; 2])> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [tid, flag, .., from, source, "=>", to, target] = words[..] else { return None };
    let [from, to] = [from, to].map(|address| u64::from_str_radix(address, 16).ok());
    Some((Tid(tid.parse().ok()?), flag, [(from?, source), (to?, target)]))
}

/// The names at each address, without the marks that tell code from data.
fn read_names(kallsyms: &Path) -> io::Result<BTreeMap<u64, Vec<String>>> {
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in fs::read_to_string(kallsyms)?.lines() {
        if let [address, _, name, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && !name.starts_with('$')
        {
            names
                .entry(u64::from_str_radix(address, 16).map_err(io::Error::other)?)
                .or_default()
                .push(name.into());
        }
    }
    Ok(names)
}

impl Arguments {
    /// Returns whether etmdecode did all that it should.
    fn prove(&self) -> io::Result<bool> {
        let Self { run, output, vmlinux, etmdecode, perf } = self;
        let truth = run.record(output)?;
        truth.write(BufWriter::new(File::create(output.join("truth.txt"))?))?;
        let count = |kind| truth.branches().filter(|branch| branch.kind == kind).count();
        let [calls, interrupts, signals] = [Kind::Syscall, Kind::Interrupt, Kind::Signal].map(count);
        let threads = truth.threads.len();
        println!(
            "{threads} threads, {calls} system calls, {interrupts} interrupts and faults, {signals} signals"
        );
        let judge =
            Judge { truth, names: read_names(&run.logs.join("kallsyms"))?, symfs: output.join("symfs") };

        let mut is_proved = judge.judge("kcore", etmdecode, output, &[])?.is_exact();
        is_proved &= judge
            .judge("kcore, with OpenCSD", etmdecode, output, &["--decoder=opencsd".as_ref()])?
            .is_exact();
        let with_vmlinux = ["-k".as_ref(), vmlinux.as_ref()];
        is_proved &= judge.judge("kcore and vmlinux", etmdecode, output, &with_vmlinux)?.is_exact();

        // The same trace with less and less beside it.
        let scratch = tempfile::tempdir()?;
        let [data, kcore, kallsyms] = ["data", "kcore", "kallsyms"].map(|name| scratch.path().join(name));
        fs::copy(output.join("data"), &data)?;
        fs::copy(run.logs.join("kallsyms"), &kallsyms)?;
        let mut without_modules = fs::read(run.logs.join("kcore"))?;
        without_modules[SEGMENT_COUNT] = 1;
        fs::write(&kcore, without_modules)?;
        let modules = run.logs.join("initramfs");
        let with_modules = ["--search".as_ref(), modules.as_ref()];
        let options = [with_modules, ["--kallsyms".as_ref(), kallsyms.as_ref()]].concat();
        let linked = judge.judge("kcore for the kernel, and .ko files", etmdecode, &data, &options)?;
        // Every call must be linked. What the kernel patched in a module can only be reported.
        let is_reported = linked.warnings.contains("contradicts") && !linked.warnings.contains("not decoded");
        is_proved &= linked.is_exact() || is_reported && linked.misnamed.is_empty();
        let unpatched =
            judge.judge("vmlinux and .ko files", etmdecode, &data, &[with_modules, with_vmlinux].concat())?;
        is_proved &= unpatched.misnamed.is_empty() && unpatched.warnings.contains("contradicts the code of");

        if let Some(perf) = perf {
            judge.judge("perf: kcore", perf, output, &[])?;
        }
        Ok(is_proved)
    }
}

fn main() -> ExitCode {
    match Arguments::parse().prove() {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("prove-kernel: etmdecode did not print what executed; see above"),
        Err(error) => eprintln!("prove-kernel: {error}"),
    }
    ExitCode::FAILURE
}
