//! The truth and the files of random programs, in every mode.

use std::collections::BTreeSet;
use std::fs;

use simulator::{Arch, Branch, Kind, Mode, Random, Simulation};

use crate::{ARCHS, record};

/// The instruction branches of user code, thread by thread.
fn user_branches(simulation: &Simulation) -> Vec<(u64, u64)> {
    let is_user = |branch: &&Branch| branch.kind.is_instruction() && branch.from >> 63 == 0;
    simulation.truth.branches().filter(is_user).map(|branch| (branch.from, branch.to)).collect()
}

fn small(arch: Arch) -> Random {
    Random { threads: 3, blocks: 10_000, extensions: true, ..Random::new(arch, 7) }
}

#[test]
fn a_mode_changes_the_branches_only_by_losing_some() {
    for arch in ARCHS {
        let execution = small(arch).execution();
        let all = user_branches(&record(&execution, &Mode::default()).1);
        for (name, mode) in Mode::all(arch) {
            let (_folder, simulation) = record(&execution, &mode);
            let kept = user_branches(&simulation);
            let mut rest = all.iter();
            assert!(
                kept.len() > 1000 && kept.iter().all(|branch| rest.any(|other| other == branch)),
                "{name}"
            );
            let lost_some = simulation.truth.branches().any(|branch| branch.after_loss);
            assert_eq!(lost_some, kept.len() < all.len(), "{name}");
            assert!(!lost_some || mode.is_lossy() || mode.skip > 0, "{name}");
        }
    }
}

#[test]
fn a_seed_gives_the_same_capture_each_time() {
    for arch in ARCHS {
        let capture = |seed| {
            let mode = Mode { seed, ..Mode::new("--per-cpu --cpus 4 --kernel --interrupts 5000") };
            let (_folder, simulation) = record(&small(arch).execution(), &mode);
            fs::read(simulation.perf_data()).unwrap()
        };
        assert!(capture(1) == capture(1) && capture(1) != capture(2));
    }
}

#[test]
fn threads_migrate_with_time_going_forward() {
    let (_folder, simulation) =
        record(&small(Arch::Aarch64).execution(), &Mode::new("--per-cpu --cpus 4 --interrupts 2000"));
    assert_eq!(simulation.truth.threads.len(), 3);
    for thread in simulation.truth.threads.values() {
        assert!(thread.branches.is_sorted_by_key(|branch| branch.time));
        assert!(thread.branches.iter().map(|branch| branch.cpu).collect::<BTreeSet<_>>().len() > 1);
    }
}

#[test]
fn a_return_restores_the_depth_from_before_its_call() {
    for arch in ARCHS {
        let (_folder, simulation) =
            record(&small(arch).execution(), &Mode::new("--kernel --interrupts 1000"));
        let mut kinds = BTreeSet::new();
        for thread in simulation.truth.threads.values() {
            for pair in thread.pairs.iter().filter(|pair| pair.returned) {
                let Some((call, end)) = pair.call.zip(pair.end) else { continue };
                let (call, end) = (thread.branches[call], thread.branches[end]);
                assert_eq!(call.depth, end.depth + 1);
                let is_nested = call.kind == Kind::Interrupt && call.from >> 63 == 1;
                kinds.insert((if is_nested { "nested" } else { call.kind.name() }, end.kind.name()));
            }
        }
        let expected = [
            ("call", "return"),
            ("int", "iret"),
            ("nested", "iret"),
            ("signal", "return"),
            ("syscall", "iret"),
        ];
        assert_eq!(kinds, expected.into());
    }
}

#[test]
fn a_limit_ends_the_trace_of_an_endless_program() {
    for arch in ARCHS {
        let execution = Random { blocks: u64::MAX, ..small(arch) }.execution();
        let (_folder, simulation) =
            record(&execution, &Mode::new("--per-cpu --cpus 2 --limit 100000 --no-truth"));
        assert!((100_000..101_000).contains(&simulation.trace_bytes), "{}", simulation.trace_bytes);
        assert!(simulation.truth.threads.is_empty());
    }
}

#[test]
fn cpus_past_48_need_dynamic_trace_ids() {
    let folder = tempfile::tempdir().unwrap();
    let error = small(Arch::Aarch64).execution().record(&Mode::new("--cpus 49"), folder.path()).unwrap_err();
    assert_eq!(error.to_string(), "CPU 48 has no legacy trace ID: use --trace-ids global or per-sink");
}
