//! `etmdecode lock contention`, and the other views of a program that fights over a mutex.

use simulator::{Arch, Kind, Mode, Workload};

use crate::run::{command, demo, etmdecode, outcome};
use crate::sampled::{Hit, Sampled, Tracepoint, content};

const LOCKDEP_FIELDS: &[(&str, usize)] =
    &[("void * lockdep_addr", 8), ("__data_loc char[] name", 4), ("unsigned int flags", 4)];
const LOCKDEP_PRINT: &str = r#""%p %s", REC->lockdep_addr, __get_str(name)"#;
const TRACEPOINTS: [Tracepoint; 6] = [
    Tracepoint("lock:lock_acquire", LOCKDEP_FIELDS, LOCKDEP_PRINT),
    Tracepoint("lock:lock_contended", LOCKDEP_FIELDS.split_at(2).0, LOCKDEP_PRINT),
    Tracepoint("lock:lock_acquired", LOCKDEP_FIELDS.split_at(2).0, LOCKDEP_PRINT),
    Tracepoint("lock:lock_release", LOCKDEP_FIELDS.split_at(2).0, LOCKDEP_PRINT),
    Tracepoint(
        "lock:contention_begin",
        &[("void * lock_addr", 8), ("unsigned int flags", 4)],
        r#""%p", REC->lock_addr"#,
    ),
    Tracepoint("lock:contention_end", &[("void * lock_addr", 8), ("int ret", 4)], r#""%p", REC->lock_addr"#),
];

/// The thread, start, wait, lock, flags and stack of each acquisition. The waits overlap.
const ACQUISITIONS: [(i32, u64, u64, &str, u32, &str); 5] = [
    (1, 1000, 3000, "mmap_lock", 4, "a b dup_mmap down_write rwsem_down_write_slowpath"),
    (2, 2000, 2_500_000, "mmap_lock", 4, "a b dup_mmap down_write rwsem_down_write_slowpath"),
    (1, 9000, 700, "rq_lock", 1, "a b wake_up _raw_spin_lock queued_spin_lock_slowpath"),
    (3, 9100, 0, "rq_lock", 1, "a b wake_up _raw_spin_lock"),
    (3, 9500, 100, "rq_lock", 1, "a b schedule _raw_spin_lock queued_spin_lock_slowpath"),
];

/// A capture of those with the tracepoints of `events`, which is a range of [`TRACEPOINTS`].
fn written(events: std::ops::Range<usize>, has_chains: bool) -> Sampled {
    let mut hits = Vec::new();
    for (tid, start, wait, lock, flags, stack) in ACQUISITIONS {
        let times = [start - 10, start, start + wait, start + wait + 10, start + 1, start + wait - 1];
        for event in events.clone().filter(|event| wait > 0 || [0, 2, 3].contains(event)) {
            let (name, tracer) =
                (24 | (lock.len() as u32 + 1) << 16, TRACEPOINTS[event].0.replace("lock:", "perf_trace_"));
            let address = (0xffff_8880_0000_0000 + u64::from(flags) * 64).to_le_bytes();
            let fields = [
                &address[..],
                &if event < 4 { name } else { flags }.to_le_bytes(),
                &[0; 4],
                lock.as_bytes(),
                &[0],
            ]
            .concat();
            let stack = if has_chains { format!("{stack} {tracer} perf_trace_buf") } else { tracer };
            hits.push(Hit { event: event - events.start, tid, time: times[event], period: 1, stack, fields });
        }
    }
    hits.sort_by_key(|hit| hit.time);
    Sampled::write(&TRACEPOINTS[events], &hits)
}

#[test]
fn lockdep_comes_first_and_is_named_as_the_source() {
    let outcome = written(0..6, true).run("lock contention");
    assert!(outcome.stderr.contains("lockdep tracepoints lock:lock_contended"), "{}", outcome.stderr);
    let expected = " \
 contended   total wait     max wait     avg wait         type   caller

         2      2.50 ms      2.50 ms      1.25 ms      rwsem:W   dup_mmap+0x10
         1       700 ns       700 ns       700 ns     spinlock   wake_up+0x10
         1       100 ns       100 ns       100 ns     spinlock   schedule+0x10
";
    assert_eq!(outcome.stdout, expected);
}

#[test]
fn lockdep_without_call_chains_is_by_lock() {
    let rows = content(&written(0..4, false).ours("lock contention -x ,"));
    assert_eq!(
        rows,
        [
            "2, 2503000, 2500000, 1251500, ffff888000000100, mmap_lock, unknown",
            "2, 800, 700, 400, ffff888000000040, rq_lock, unknown"
        ]
    );
}

#[test]
fn contention_tracepoints_are_grouped_sorted_and_filtered() {
    let capture = written(4..6, true);
    assert!(capture.run("lock contention").stderr.contains("lock:contention_begin"));
    let rows = |options| {
        content(&capture.ours(&format!("lock contention -x , -F contended,wait_min -k contended {options}")))
    };
    assert_eq!(rows("-t -E 2"), ["2, 698, 1, worker1", "1, 2499998, 2, worker2"]);
    assert_eq!(rows("-l -Y rwsem"), ["2, 2998, ffff888000000100, , rwsem"]);
    for options in ["--tid 3", "-t 3", "-c worker3", "-S chedul", "--symbols schedule", "--time 0.0000094,"] {
        assert_eq!(rows(options), ["1, 98, spinlock, schedule+0x10"], "{options}");
    }
    assert_eq!(rows("-L ffff888000000100 --cpu 0"), ["1, 2499998, rwsem:W, dup_mmap+0x10"]);
    assert!(capture.run("lock contention --tid 9").stderr.contains("worker3 1/3"));
    assert!(capture.run("lock contention -Y mutex").stderr.contains("none of the 4 waits"));
}

#[test]
fn an_empty_table_says_why() {
    let samples = Sampled::write(&[], &[Hit { tid: 1, stack: "idle".into(), ..Hit::default() }]);
    assert!(samples.run("lock contention").stderr.contains("no lock tracepoints and no hardware trace"));
    assert!(outcome(&mut command(demo(), "lock contention")).stderr.contains("nothing waited for a lock"));
    assert!(outcome(&mut command(demo(), "lock contention --use-bpf")).stderr.contains("--use-bpf"));
}

#[test]
#[ignore = "needs perf 7.3"]
fn lockdep_has_the_numbers_of_perf_lock_report() {
    let capture = written(0..4, false);
    let fields = "-F contended,wait_total,wait_max,wait_min,avg_wait -k wait_total -q";
    let ours = content(&capture.ours(&format!("lock contention {fields}")));
    let perfs = content(&capture.perfs(&format!("lock report {fields}")));
    assert_eq!((ours.len(), perfs.len()), (2, 2), "{perfs:?}");
    for (ours, perfs) in ours.iter().zip(perfs) {
        let (name, numbers) = perfs.split_once(' ').unwrap();
        assert!(ours.starts_with(numbers) && ours.contains(name), "{ours} is not {perfs}");
    }
}

#[test]
#[ignore = "needs perf 7.3, two CPUs, and the right to record the kernel's tracepoints"]
fn a_fresh_recording_has_perfs_table() {
    let capture = Sampled::record("lock record");
    let sorted = |text: String, options: &str| {
        // perf has forgotten the names of threads that exited, and without the kernel's data symbols
        // it names a static lock after whatever symbol is last.
        let width = if options.ends_with("-t") {
            62
        } else if options == "-l" {
            68
        } else {
            usize::MAX
        };
        let mut lines: Vec<_> = text.lines().map(|line| line[..line.len().min(width)].to_owned()).collect();
        lines.sort();
        lines
    };
    for options in [
        "",
        "-t",
        "-l",
        "-x , -F contended,wait_min,avg_wait",
        "-Y spinlock -t",
        "--stack-skip 2 --max-stack 5",
    ] {
        let line = format!("lock contention {options}");
        let ours = sorted(capture.ours(&line), options);
        assert!(ours.len() > 2, "{line}");
        assert_eq!(ours, sorted(capture.perfs(&line), options), "{line}");
    }
}

#[test]
#[ignore = "needs qemu-user and both compilers"]
fn all_three_views_name_the_true_callers_of_a_mutex() {
    for arch in [Arch::Aarch64, Arch::X86_64] {
        let folder = tempfile::tempdir().unwrap();
        let execution =
            Workload { optimised: true, ..Workload::new("mutex", arch) }.run(folder.path()).unwrap();
        let mut counts = Vec::new();
        for mode in ["--per-cpu --cpus 2 --kernel", "--per-cpu --cpus 3 --interrupts 20000", ""] {
            let simulation = execution.record(&Mode::new(mode), folder.path()).unwrap();
            let run = |line: &str| {
                let kernel =
                    simulation.mode.kernel.then(|| format!("--vmlinux {}/vmlinux", folder.path().display()));
                let text =
                    etmdecode(simulation.perf_data(), &format!("{line} {}", kernel.unwrap_or_default()));
                // The version shows if libc's debug symbols are installed.
                text.replace("@@GLIBC_2.2.5", "").replace("@@GLIBC_2.17", "")
            };

            // Each row is: count, total, type, caller+offset, and the addresses and names of its stack.
            let mut rows =
                content(&run("lock contention -Y mutex -S deposit,withdraw -x , -F contended,wait_total -v"));
            rows.sort_by_key(|row| row.contains("withdraw"));
            assert_eq!(rows.len(), 2, "{arch:?} {mode}: {rows:?}");
            for (row, (caller, outer)) in rows.iter().zip([("deposit", "saver"), ("withdraw", "spender")]) {
                let words: Vec<_> = row.split([' ', ',', ':', '+']).filter(|word| !word.is_empty()).collect();
                let after = words.iter().position(|word| *word == "mutex").unwrap() + 1;
                assert_eq!(
                    [words[after], words[after + 5], words[after + 7]],
                    [caller, caller, outer],
                    "{row}"
                );
                counts.push(words[0].parse::<usize>().unwrap());
                if simulation.mode.kernel {
                    let hex = |word: &str| u64::from_str_radix(&word[2..], 16).unwrap();
                    let (count, total) =
                        true_waits(&simulation.truth, hex(words[after + 4]) + hex(words[after + 1]));
                    assert_eq!(words[0], count.to_string(), "{row}");
                    assert!(
                        words[1].parse::<u64>().unwrap().abs_diff(total) < total / 10,
                        "{row}: truly {total}"
                    );
                }
            }

            let report = run("report --no-children -g folded,0,callee");
            for chain in [";deposit;saver;", ";withdraw;spender;"] {
                assert!(
                    report.lines().any(|line| line.contains(&format!("pthread_mutex_lock{chain}"))),
                    "{arch:?} {mode}"
                );
            }
            for (index, tid) in simulation.truth.threads.keys().enumerate().skip(1) {
                let (caller, other) =
                    if index % 2 == 1 { ("deposit", "withdraw") } else { ("withdraw", "deposit") };
                let calls = content(&run(&format!(
                    "ftrace --tracer function -T pthread_mutex_lock -T deposit -T withdraw --tid {tid}"
                )));
                assert!(
                    calls.iter().all(|line| line.contains(&format!("-{tid} [")) && !line.contains(other))
                );
                let locks =
                    calls.iter().filter(|line| line.ends_with(&format!("pthread_mutex_lock <-{caller}")));
                assert_eq!(locks.count(), 50, "{arch:?} {mode} {tid}");
            }
        }
        assert!(counts[0] > 0 && counts.chunks(2).all(|pair| pair == &counts[..2]), "{counts:?}");
    }
}

/// The number and total length of the calls that return to `address` and have a system call in them.
fn true_waits(truth: &simulator::Truth, address: u64) -> (usize, u64) {
    let calls = truth.threads.values().flat_map(|thread| {
        thread.pairs.iter().filter_map(|pair| Some(&thread.branches[pair.call?..=pair.end?]))
    });
    let waits = calls
        .filter(|it| it[it.len() - 1].to == address && it.iter().any(|branch| branch.kind == Kind::Syscall));
    waits.fold((0, 0), |(count, total), it| (count + 1, total + it[it.len() - 1].time - it[0].time))
}
