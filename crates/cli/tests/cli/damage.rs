//! Cut, corrupted and hostile captures, under a cap on memory and processor time.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use capture::{Capture, Protocol};
use fastrand::Rng;
use simulator::{Arch, Mode, Random, peers};
use tempfile::TempDir;

use crate::run::{Outcome, assert_same_lines, command, demo, outcome};

const ARCHES: [Arch; 2] = [Arch::Aarch64, Arch::X86_64];
const LINES: [&str; 12] = [
    "script --itrace=be -F +callindent,+flags,+addr",
    "script --itrace=i100igl",
    "script --call-ret-trace --tail 20",
    "script --itrace=b --decoder opencsd",
    "script --insn-trace=disasm",
    "stats",
    "report",
    "dump",
    "export -o - --format csv",
    "export -o - --format perfetto",
    "export -o - --format svg",
    "export -o - --format autofdo",
];

/// The command, killed if it takes 512 MiB or 20 seconds of processor time, or waits for ten minutes.
fn capped(input: &Path, line: &str) -> Command {
    let inner = command(input, &format!("{line} -j2"));
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -d 524288 && ulimit -t 20 && exec timeout 600 \"$@\"", "sh"]);
    shell.arg(inner.get_program()).args(inner.get_args()).current_dir(input.parent().unwrap());
    shell
}

/// Runs a command that may refuse its input, but must say why.
fn survives(input: &Path, line: &str) -> Result<bool, String> {
    let output = capped(input, line).stdout(Stdio::null()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(true),
        Some(1) if stderr.contains("error: ") => Ok(false),
        _ => Err(format!("`{line}` ended with {}\n{stderr}", output.status)),
    }
}

/// A capture in a folder of its own, where its files can be changed.
struct Subject {
    name: String,
    folder: TempDir,
    input: &'static str,
    options: String,
}

impl Subject {
    fn new(name: &str, input: &'static str, options: &str) -> Self {
        Self { name: name.into(), folder: TempDir::new().unwrap(), input, options: options.into() }
    }

    fn simulated(arch: Arch, name: &str, mode: &Mode, blocks: u64) -> Self {
        let subject = Self::new(&format!("{arch:?} {name}"), "perf.data", "");
        let random = Random { blocks, extensions: true, ..Random::new(arch, 5) };
        random.execution().record(mode, subject.folder.path()).unwrap();
        fs::remove_file(subject.path("kallsyms")).ok();
        Self { options: if mode.kernel { "-k vmlinux" } else { "" }.into(), ..subject }
    }

    /// A copy of the files in `folder`, which shares the folders in it.
    fn copied(folder: &Path, input: &'static str, options: &str) -> Self {
        let subject = Self::new(&folder.to_string_lossy(), input, options);
        for file in files(folder) {
            subject.write(&file.file_name().unwrap().to_string_lossy(), fs::read(&file).unwrap());
        }
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|it| it.path().is_dir()) {
            std::os::unix::fs::symlink(entry.path(), subject.folder.path().join(entry.file_name())).unwrap();
        }
        subject
    }

    /// The buffer of a simulated capture, bare or as a snapshot.
    fn bare(arch: Arch, input: &'static str) -> Self {
        let subject = Self::simulated(arch, input, &Mode::new("--sync-period 256"), 6000);
        let capture = Capture::open(subject.input()).unwrap();
        fs::remove_file(subject.input()).unwrap();
        subject.write("trace.bin", capture.queues[0].buffers[0].load().unwrap());
        let mut options = "--elf symfs/opt/app/random".to_owned();
        if let Protocol::Etm4(etm) = capture.sources[0].protocol {
            let device = format!(
                "[device]\nname=etm\nclass=trace_source\ntype=ETM4\n[regs]\nTRCTRACEIDR=0x10\n\
                 TRCCONFIGR={:#x}\nTRCIDR0={:#x}\nTRCIDR1={:#x}\nTRCIDR2={:#x}\n",
                etm.configr, etm.idr0, etm.idr1, etm.idr2
            );
            subject.write("etm.ini", device);
        }
        if input == "snapshot.ini" {
            subject.write(
                input,
                "[snapshot]\nversion=1.0\n[device_list]\na=etm.ini\n[trace]\nmetadata=trace.ini",
            );
            let buffers = "[trace_buffers]\nbuffers=b\n[b]\nname=ETB\nfile=trace.bin\nformat=coresight\n";
            subject.write("trace.ini", format!("{buffers}[source_buffers]\netm=ETB"));
        } else {
            options += if arch == Arch::Aarch64 { " --config etm.ini" } else { " --core intel-pt" };
        }
        Self { input, options, ..subject }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn input(&self) -> PathBuf {
        self.path(self.input)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn run(&self, line: &str) -> Outcome {
        outcome(&mut capped(&self.input(), &format!("{line} {}", self.options)))
    }

    fn survives(&self, line: &str) -> Result<bool, String> {
        survives(&self.input(), &format!("{line} {}", self.options))
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let is_input =
        |path: &PathBuf| path.extension().is_none_or(|it| it != "xz" && it != "cpp" && it != "txt");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.is_file()).filter(is_input).collect();
    files.sort();
    files
}

fn made_here() -> Vec<Subject> {
    let mut subjects = vec![Subject::copied(demo().parent().unwrap(), "perf.data", "")];
    subjects.push(Subject::bare(Arch::Aarch64, "snapshot.ini"));
    for arch in ARCHES {
        subjects.push(Subject::bare(arch, "trace.bin"));
        subjects.extend(Mode::all(arch).map(|(name, mode)| Subject::simulated(arch, name, &mode, 6000)));
    }
    subjects
}

/// The public captures that are small enough to decode a hundred times.
fn public() -> Vec<Subject> {
    let inputs = [("perf.data", ""), ("snapshot.ini", ""), ("trace.bin", "--config etm.ini")];
    let inputs = inputs.into_iter().chain([("swo.bin", "--config etm.ini")]);
    let kinds = ["arm", "pt", "snapshots"].map(|kind| fs::read_dir(peers::captures().join(kind)).unwrap());
    let mut folders: Vec<_> = kinds.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    let subject = |folder: &PathBuf| {
        let (input, options) = inputs.clone().find(|(input, _)| folder.join(input).exists())?;
        let size: u64 = files(folder).iter().map(|file| file.metadata().unwrap().len()).sum();
        (size < 200_000 && !folder.ends_with("simulated-unwind"))
            .then(|| Subject::copied(folder, input, options))
    };
    folders.iter().filter_map(subject).collect()
}

/// Overwrites some of `bytes`.
fn corrupt(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..1 << random.u32(..4) {
        let at = random.usize(..bytes.len());
        let end = (at + (1 << random.u32(..8))).min(bytes.len());
        match random.u32(..4) {
            0 => bytes[at] ^= 1 << random.u32(..8),
            1 => bytes[at..end].fill(random.choice([0, 0xff, 0x80]).unwrap()),
            2 => random.fill(&mut bytes[at..end]),
            _ => {
                let extreme = (u64::MAX >> random.u32(..64)).to_le_bytes();
                bytes[at & !7..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = new);
            }
        }
    }
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    let part = at..(at + (1 << random.u32(..12))).min(bytes.len());
    match random.u32(..10) {
        0 | 1 => bytes.truncate(at),
        2 => drop(bytes.drain(part)),
        3 => drop(bytes.splice(at..at, bytes[part].to_vec())),
        // The headers are a small part of a file, and decide the most.
        4 | 5 => corrupt(&mut bytes[..=at.min(2048)], random),
        _ => corrupt(bytes, random),
    }
}

fn survive_damage(subjects: &[Subject], count: usize) {
    let (mut decoded, mut failures) = (0, Vec::new());
    for seed in 0..count {
        let (subject, random) = (&subjects[seed % subjects.len()], &mut Rng::with_seed(seed as u64));
        // Damage to a snapshot's many small .ini files seldom lets any trace be decoded.
        let spares_text = random.u32(..4) > 0;
        let mut victims = files(subject.folder.path());
        victims.retain(|path| !spares_text || path.extension().is_none_or(|it| it != "ini"));
        let victim = random.choice(victims).unwrap();
        let original = fs::read(&victim).unwrap();
        let mut bytes = if original.is_empty() { vec![0] } else { original.clone() };
        damage(&mut bytes, random);
        fs::write(&victim, bytes).unwrap();
        match subject.survives(random.choice(LINES).unwrap()) {
            Ok(success) => decoded += usize::from(success),
            Err(problem) => failures.push(format!("seed {seed}, {victim:?} of {}: {problem}", subject.name)),
        }
        fs::write(&victim, original).unwrap();
    }
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
    println!("{decoded} of {count} damaged copies of {} captures gave output", subjects.len());
    assert!(decoded > count / 3, "only {decoded} of {count} gave output");
}

#[test]
fn damaged_captures_give_output_or_an_error() {
    survive_damage(&made_here(), 300);
}

#[test]
#[ignore = "needs the public captures"]
fn ten_thousand_damaged_captures_give_output_or_an_error() {
    survive_damage(&made_here().into_iter().chain(public()).collect::<Vec<_>>(), 10_000);
}

/// Where the first eighth of the trace is in perf.data.
fn early_trace(subject: &Subject, file: &[u8]) -> Range<usize> {
    let buffer = Capture::open(subject.input()).unwrap().queues[0].buffers[0].load().unwrap();
    let start = file.windows(buffer.len()).position(|window| *window == *buffer).unwrap();
    start..start + buffer.len() / 8
}

fn assert_recovers(subject: &Subject, line: &str, count: u64) {
    let ending = || {
        let Outcome { stdout, .. } = subject.run(&format!("script --itrace=b {line}"));
        let last: Vec<_> = stdout.lines().rev().take(200).collect();
        assert_eq!(last.len(), 200, "{}", subject.name);
        last.join("\n")
    };
    let (original, expected) = (fs::read(subject.input()).unwrap(), ending());
    let early = early_trace(subject, &original);
    for seed in 0..count {
        println!("{}, `{line}`, seed {seed}", subject.name);
        let mut bytes = original.clone();
        corrupt(&mut bytes[early.clone()], &mut Rng::with_seed(seed));
        subject.write(subject.input, bytes);
        assert_same_lines(&ending(), &expected);
    }
    subject.write(subject.input, original);
}

#[test]
fn trace_after_the_damage_decodes_as_without_it() {
    let modes = [
        (Arch::Aarch64, "--return-stack --kernel", ""),
        (Arch::Aarch64, "--speculation", ""),
        (Arch::Aarch64, "--ete --trbe", "--decoder opencsd"),
        (Arch::Aarch64, "--per-cpu --cycle-counts", "-F +time --ns"),
        (Arch::X86_64, "--kernel --deferred-tips", ""),
        (Arch::X86_64, "--per-cpu --cycle-counts", "-F +time --ns"),
    ];
    for (arch, options, line) in modes {
        let mode = Mode::new(&format!("{options} --interrupts 5000 --sync-period 512"));
        let subject = Subject::simulated(arch, options, &mode, 10_000);
        assert_recovers(&subject, &format!("{line} -F +flags"), 20);
    }
}

#[test]
#[ignore = "needs the public captures"]
fn real_trace_after_the_damage_decodes_as_without_it() {
    for name in ["arm/fib", "pt/simulated-unwind"] {
        assert_recovers(&Subject::copied(&peers::captures().join(name), "perf.data", ""), "-F +flags", 20);
    }
}

/// An A-sync, a trace info packet, and address 0 in AArch64 state.
const ETM_START: &[u8] = b"\0\0\0\0\0\0\0\0\0\0\0\x80\x01\x00\x85\0\0\0\0\0\0\0\0\x30";
const ETE: &str = "--core cortex-a53 --reg TRCDEVARCH=0x47705a13 --reg TRCIDR0=0x28018ea1";
const A64_NOP: u32 = 0xd503_201f;

/// An ETM packet with a 32-bit address.
fn addressed(header: u8, address: u32) -> [u8; 5] {
    let [.., third, fourth] = address.to_le_bytes();
    [header, (address >> 2) as u8 & 0x7f, (address >> 9) as u8 & 0x7f, third, fourth]
}

/// `trace` of `code` at address 0.
fn crafted(options: &str, code: &[u8], trace: &[u8]) -> Subject {
    let subject = Subject::new("", "trace.bin", &format!("{options} --bin code.bin@0"));
    subject.write("code.bin", code);
    subject.write("trace.bin", trace);
    subject
}

fn etm(options: &str, code: &[u32], packets: &[u8]) -> Subject {
    let code: Vec<_> = code.iter().flat_map(|word| word.to_le_bytes()).collect();
    crafted(&format!("{options} --trace-format unformatted"), &code, &[ETM_START, packets].concat())
}

/// Intel PT that begins at address 0x10.
fn pt(code: &[u8], packets: &[u8]) -> Subject {
    let start = [&b"\x02\x82".repeat(8), &b"\x02\x23\x99\x01\x31\x10\x00"[..]].concat();
    crafted("--core intel-pt", &[&[0; 0x10], code].concat(), &[&start, packets].concat())
}

/// Checks that the commands which count end under the caps, and returns what `stats` says.
#[track_caller]
fn assert_ends(subject: &Subject) -> String {
    for line in ["script --itrace=b -F ip", "report", "export -o - --format perfetto"] {
        subject.survives(line).unwrap();
    }
    let Outcome { stdout, stderr, .. } = subject.run("stats");
    stdout + &stderr
}

#[test]
fn an_arm_loop_goes_round_once_for_each_atom() {
    let (to_itself, cycle) = ([0x1400_0000], [0x1400_0001, 0x17ff_ffff]);
    for code in [&to_itself[..], &cycle] {
        for decoder in ["native", "opencsd"] {
            let subject = etm(ETE, code, &[0xf7; 100]);
            let Outcome { stdout, .. } = subject.run(&format!("script --itrace=b --decoder {decoder}"));
            assert_eq!(stdout.lines().count(), 1 + 100, "{stdout}");
        }
    }
}

#[test]
fn an_x86_loop_that_needs_no_trace_ends() {
    let (to_itself, cycle, recursion) = (b"\xeb\xfe", b"\xeb\x00\x90\xeb\xfb", b"\xe8\xfb\xff\xff\xff");
    for code in [&to_itself[..], cycle, recursion] {
        // Outcomes, a target and an interrupt that the loop never comes to, each followed by a way back in.
        let subject = pt(code, &b"\xfe\x2d\x10\x00\x3d\x00\x10\x2d\x10\x00".repeat(2000));
        assert_ends(&subject);
        assert!(subject.run("script --itrace=be").stdout.contains("Never-ending loop"));
    }
}

#[test]
fn addresses_and_counts_far_ahead_cost_no_more_than_the_trace_pays_for() {
    let far = 0xf_f000;
    let exception = [&[0x06, 0x1d], &addressed(0x9a, far)[..]].concat();
    let q = [&addressed(0xaa, 0)[..], b"\xff\xff\xff\xff\x0f"].concat();
    let conditional = 0x5400_0040;
    for (word, packets) in [(A64_NOP, &exception[..]), (A64_NOP, &q), (conditional, &addressed(0xb6, far))] {
        let packets = [packets, &addressed(0x9a, 0)].concat().repeat(2000);
        assert!(assert_ends(&etm(ETE, &vec![word; 1 << 18], &packets)).contains("instructions"));
    }
}

#[test]
fn jumps_all_over_a_stretch_of_zeros_read_it_once() {
    let arm = (0..1000).flat_map(|index| [&addressed(0x9a, 4 * index)[..], &[0xf7]].concat());
    assert_ends(&etm(ETE, &vec![0; 1 << 20], &arm.collect::<Vec<_>>()));
    let x86 = (8..1000u16).flat_map(|index| [&[0x2d][..], &(2 * index).to_le_bytes(), &[0x06]].concat());
    assert_ends(&pt(&vec![0; 1 << 20], &x86.collect::<Vec<_>>()));
}

#[test]
fn speculation_that_is_never_resolved_is_a_bad_packet() {
    let packets = [&[0xf7][..], &[0x71; 200_000], &[0x30; 200_000]].concat();
    let subject = etm(&format!("{ETE} --reg TRCIDR8=0xffffffff"), &[0x1400_0000], &packets);
    assert!(assert_ends(&subject).contains("bad packet"));
}

#[test]
fn stray_jumps_on_top_of_a_very_deep_stack_do_not_each_search_it() {
    // `bl .`, and a `ret` that is sent on by an exception each time that it is about to run.
    let calls = [0xd4; 10_000];
    let strays = (0..20_000).flat_map(|index| {
        [&[0x06, 0x1d][..], &[0x90], &[0x04], &addressed(0x9a, 4 + index % 2 * 4), &[0xf6]].concat()
    });
    let packets: Vec<_> = calls.into_iter().chain(strays).collect();
    assert_ends(&etm(ETE, &[0x9400_0000, 0x5400_0040, 0x5400_0040, A64_NOP], &packets));
}

/// The last line's time, which is in seconds.
fn last_time(subject: &Subject) -> String {
    let Outcome { stdout, stderr, .. } = subject.run("script --itrace=b -F time,ip --ns");
    stdout.lines().last().expect(&stderr).split(':').next().unwrap().trim().to_owned()
}

#[test]
fn a_wild_timestamp_spoils_no_later_time() {
    // The first is short enough to be one chunk.
    for rounds in [10, 5000] {
        for wild in [1, rounds - 3] {
            let ticks = |round: u64| if round == wild { 1 << 50 } else { 1_000_000 + round * 1000 };
            let arm = (0..=rounds).flat_map(|round| {
                let groups = (0..8).map(|group| (ticks(round) >> (7 * group)) as u8 | 0x80);
                [ETM_START, &[0xf7, 0x02], &groups.collect::<Vec<_>>(), &[0]].concat()
            });
            let arm = etm(&format!("{ETE} --reg TRCCONFIGR=0x800"), &[0x1400_0000], &arm.collect::<Vec<_>>());
            assert_eq!(last_time(&arm), format!("0.{:09}", ticks(rounds)), "{wild} of {rounds}");
        }
    }
}

#[test]
fn a_wild_tsc_spoils_no_time_after_the_next_sync_point() {
    let mode = Mode::new("--timestamps --sync-period 256");
    let subject = Subject::simulated(Arch::X86_64, "", &mode, 6000);
    let (expected, mut file) = (last_time(&subject), fs::read(subject.input()).unwrap());
    let start = early_trace(&subject, &file).start;
    let tsc = start + file[start..].iter().position(|&byte| byte == 0x19).unwrap();
    file[tsc + 6] += 1;
    subject.write(subject.input, file);
    assert_eq!(last_time(&subject), expected);
}

#[test]
fn runaway_recursion_is_indented_only_so_far() {
    // 4,800 times `bl .`
    let subject = etm(ETE, &[A64_NOP, 0x9400_0000], &[0xd4; 200]);
    let widest = |line| subject.run(line).stdout.lines().map(str::len).max().unwrap();
    assert!((4 * 4096..4 * 4200).contains(&widest("script --itrace=b -F +callindent")));
    assert!((2 * 4096..2 * 4200).contains(&widest("ftrace")));
}

/// A capture in pipe mode, with the records that `more` makes from it added to its end.
fn extended(more: impl FnOnce(&[u8]) -> Vec<u8>) -> Subject {
    let subject = Subject::simulated(Arch::Aarch64, "", &Mode::new("--pipe"), 20_000);
    let file = fs::read(subject.input()).unwrap();
    subject.write(subject.input, [more(&file), file].into_iter().rev().flatten().collect::<Vec<_>>());
    subject
}

#[test]
fn aux_records_that_name_the_same_trace_again_and_again_are_left_out() {
    let subject = extended(|file| {
        let size = |at: usize| usize::from(u16::from_le_bytes([file[at + 6], file[at + 7]]));
        let aux = std::iter::successors(Some(16), |&at| Some(at + size(at))).find(|&at| file[at] == 11);
        aux.map(|at| file[at..at + size(at)].repeat(50_000)).unwrap()
    });
    assert!(subject.run("script --itrace=b").stdout.lines().count() < 3 * 20_000);
}

#[test]
fn records_that_expand_beyond_belief_end_the_reading() {
    // A zstd frame in which every four bytes stand for 128 KiB.
    let frame = [b"\x28\xb5\x2f\xfd\x00\x58".to_vec(), b"\x02\x00\x10\x01".repeat(1000)].concat();
    let header = [&[81, 0, 0, 0, 0, 0][..], &(frame.len() as u16 + 8).to_le_bytes()].concat();
    let Outcome { success, stderr, .. } = extended(|_| [header, frame].concat()).run("stats");
    assert!(success && stderr.contains("4006 bytes expand to over"), "{stderr}");
}

#[test]
fn a_snapshot_may_nest_thousands_of_dumps_but_not_multiply_them() {
    let subject = Subject::bare(Arch::Aarch64, "snapshot.ini");
    subject.write("memory.bin", [0; 1 << 16]);
    let dumps = (0..5000).map(|index| format!("[dump{index}]\nfile=memory.bin\naddress={}\n", 4 * index));
    subject.write("ram.ini", format!("[device]\nname=ram\nclass=memory\n{}", dumps.collect::<String>()));
    let index = fs::read_to_string(subject.input()).unwrap();
    let listing = |devices: &str| {
        subject.write(subject.input, index.replace("[trace]", &format!("{devices}\n[trace]")));
        subject.run("stats")
    };
    assert!(listing("b=ram.ini").success);
    assert!(listing("b=ram.ini\nc=ram.ini").stderr.contains("over 8192 memory dumps"));
    peers::stdout(Command::new("mkfifo").arg(subject.path("pipe.ini")));
    assert!(listing("b=pipe.ini").stderr.contains("not a regular file"));
}

#[test]
fn packets_that_opencsd_does_not_survive_are_kept_from_it() {
    let (exception, commit, mispredict) = (&[0x06, 0x1d][..], &[0x2d, 0x02][..], &[0x30][..]);
    let without_address = [&[0xf7], exception, commit].concat();
    let address_dropped = [&[0xf7], exception, &addressed(0x9a, 0), mispredict, commit].concat();
    for packets in [without_address, address_dropped] {
        let packets = [&packets, ETM_START, &[0xf7; 50]].concat();
        let subject = etm(&format!("{ETE} --reg TRCIDR8=8"), &[0x1400_0000], &packets);
        let Outcome { stdout, stderr, .. } = subject.run("script --itrace=b --decoder opencsd");
        assert!(stderr.contains("bad packet") && stdout.lines().count() > 40, "{stdout}{stderr}");
    }
}
