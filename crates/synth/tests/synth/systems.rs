//! Threads, CPUs, time and exceptions in traces of whole systems.

use std::fs;

use etmdecode_synth::capture::{Cpu, Tid};
use etmdecode_synth::decoder::Kind;
use etmdecode_synth::{Options, Place, Timestamps};
use simulator::Arch;

use crate::decoding::{ARCHS, Recording, Step, steps};

const SYSTEM: &str = "--per-cpu --cpus 3 --kernel --interrupts 3000 --buffer 8192";

/// Each branch instruction of each thread, with its truth.
fn with_truth(recording: &Recording, steps: &[Step]) -> Vec<(Step, simulator::Branch)> {
    recording.assert_true(steps);
    let mut ours: Vec<_> = steps.iter().filter(|it| it.instruction().is_some() && it.tid != Tid(0)).collect();
    ours.sort_by_key(|step| step.tid);
    let truth = recording.simulation.truth.branches().filter(|branch| branch.kind.is_instruction());
    ours.into_iter().copied().zip(truth.copied()).collect()
}

/// How far each time is from the true one, in nanoseconds, least first.
fn time_errors(recording: &Recording) -> Vec<u64> {
    let pairs = with_truth(recording, &recording.steps());
    let mut errors: Vec<_> =
        pairs.iter().map(|(step, truth)| step.time.unwrap().abs_diff(truth.time)).collect();
    errors.sort_unstable();
    errors
}

#[test]
fn cpus_are_merged_in_time_order() {
    for arch in ARCHS {
        let steps = Recording::random(arch, 1, SYSTEM).steps();
        assert!(steps.is_sorted_by_key(|step| step.time.unwrap()), "{arch:?}");
        assert!(steps.windows(2).filter(|pair| pair[0].cpu != pair[1].cpu).count() > 20, "{arch:?}");
    }
}

#[test]
fn times_between_timestamps_are_close_to_the_true_ones() {
    // Timestamps are up to 1,024 ns apart, and count in steps of 4 ns.
    for options in [SYSTEM, "--per-cpu --cpus 2 --interrupts 10000"] {
        let errors = time_errors(&Recording::random(Arch::Aarch64, 2, options));
        let (median, high) = (errors[errors.len() / 2], errors[errors.len() * 99 / 100]);
        assert!(median <= 40 && high <= 250, "{options}: median {median} ns, 99th percentile {high} ns");
    }
}

#[test]
fn cycle_counts_put_the_time_where_the_processor_stalled() {
    let mean = |options: &str| {
        let errors =
            time_errors(&Recording::random(Arch::Aarch64, 3, &format!("--timestamps --stalls {options}")));
        errors.iter().sum::<u64>() / errors.len() as u64
    };
    let (counted, uncounted) = (mean("--cycle-counts"), mean(""));
    assert!(
        counted * 3 < uncounted * 2,
        "mean errors: {counted} ns with cycle counts, {uncounted} ns without"
    );
}

#[test]
fn a_timestamp_after_trace_on_does_not_stretch_the_code_before_the_pause() {
    // Each thread is off the CPU for two thirds of the time, which must not be given to its branches.
    let recording = Recording::random(Arch::Aarch64, 4, "--timestamps --sparse-timestamps --interrupts 2000");
    let pairs = with_truth(&recording, &recording.steps());
    let late = pairs.iter().filter(|(step, truth)| step.time.unwrap() > truth.time + 100).count();
    assert!(late * 100 < pairs.len(), "{late} of {} branches are late", pairs.len());
}

#[test]
fn branches_before_a_context_switch_are_not_credited_to_the_next_thread() {
    // With sparse timestamps, none lies between the branches on either side of a new context ID.
    let sparse = "--per-cpu --kernel --interrupts 3000 --sparse-timestamps";
    for (arch, options) in [(Arch::Aarch64, sparse), (Arch::Aarch64, SYSTEM), (Arch::X86_64, SYSTEM)] {
        let recording = Recording::random(arch, 5, options);
        let pairs = with_truth(&recording, &recording.steps());
        assert!(pairs.iter().all(|(step, truth)| step.cpu == Some(truth.cpu)), "{arch:?}, {options}");
    }
}

#[test]
fn the_idle_task_of_each_cpu_has_its_own_stack() {
    for arch in ARCHS {
        let steps = Recording::random(arch, 6, &format!("{SYSTEM} --cpus 5")).steps();
        let mut checked = 0;
        for cpu in (0..5).map(Cpu) {
            let idle = steps.iter().filter(|step| step.tid == Tid(0) && step.cpu == Some(cpu));
            let turns: Vec<_> = idle.filter_map(|step| Some((step.branch.kind, step.depth?))).collect();
            for pair in turns.windows(2) {
                match *pair {
                    [(Kind::Call, outer), (Kind::Call, inner)] => assert_eq!(inner, outer + 1),
                    [(Kind::Call, entered), (Kind::Return, left)] => assert_eq!(left, entered),
                    _ => continue,
                }
                checked += 1;
            }
        }
        assert!(checked > 50, "{arch:?}: {checked}");
    }
}

#[test]
fn timestamps_can_be_ignored() {
    for arch in ARCHS {
        let recording = Recording::random(arch, 7, "--timestamps --interrupts 3000");
        let steps =
            steps(&recording.open(Options { timestamps: Timestamps::Ignored, ..recording.options() }));
        assert!(steps.iter().all(|step| step.time.is_none()));
        recording.assert_true(&steps);
    }
}

#[test]
fn timestamps_of_an_unknown_clock_only_give_the_order_unless_they_are_trusted() {
    let recording = Recording::random(Arch::Aarch64, 8, &format!("{SYSTEM} --unknown-clock"));
    let ordered = recording.steps();
    recording.assert_true(&ordered);
    assert!(ordered.iter().all(|step| step.time == ordered[0].time));
    let trusted = steps(&recording.open(Options { timestamps: Timestamps::Trusted, ..recording.options() }));
    assert!(trusted == Recording::random(Arch::Aarch64, 8, SYSTEM).steps());
}

#[test]
fn a_guest_is_named_as_such_and_not_decoded_against_the_hosts_code() {
    let recording = Recording::random(Arch::Aarch64, 9, "--per-cpu --kernel --vmid --guest");
    let session = recording.open(recording.options());
    let steps = steps(&session);
    assert!(steps.len() > 100);
    for step in steps {
        assert_eq!(step.branch.instructions, 0, "{step:x?}");
        assert_eq!(session.system().dso(Place::target(&step.branch).region.unwrap()).name(), "[guest]");
    }
}

#[test]
fn an_interrupt_neither_erases_the_branch_before_it_nor_is_blamed_on_it() {
    for arch in ARCHS {
        let recording = Recording::random(arch, 10, "--kernel --interrupts 1000");
        let steps = recording.steps();
        let pairs = with_truth(&recording, &steps);
        assert!(pairs.iter().any(|(step, truth)| truth.interrupted && step.branch.kind == Kind::Call));
        // Each interrupt returns to the first instruction that it kept from running.
        for (&tid, thread) in &recording.simulation.truth.threads {
            let ours = steps.iter().filter(|step| step.tid == tid && step.branch.kind == Kind::Interrupt);
            let ours = ours.filter(|step| !step.branch.ends_trace());
            let ours: Vec<_> = ours.map(|step| (step.branch.end, step.branch.to, step.depth)).collect();
            let truth = thread.branches.iter().filter(|branch| branch.kind == simulator::Kind::Interrupt);
            let truth: Vec<_> = truth.map(|branch| (branch.from, branch.to, Some(branch.depth))).collect();
            assert!(!ours.is_empty() && ours == truth, "{arch:?}");
        }
    }
}

#[test]
fn interrupts_and_a_decode_error_in_mid_call_do_not_make_a_staircase() {
    for arch in ARCHS {
        let recording =
            Recording::random(arch, 11, "--interrupts 1000 --sync-period 256 --ete --trbe --per-cpu");
        let deepest = recording.simulation.truth.branches().map(|branch| branch.depth).max().unwrap();
        let mut bytes = fs::read(recording.simulation.perf_data()).unwrap();
        // A packet that neither protocol has, some way after every fourth sync point.
        let sync: &[u8] = if arch == Arch::Aarch64 { &[0, 0, 0, 0x80, 0x01, 0x01] } else { &[0x02, 0x23] };
        let syncs: Vec<_> = (0..bytes.len() - 200).filter(|&at| bytes[at..].starts_with(sync)).collect();
        for at in syncs.into_iter().skip(2).step_by(4) {
            bytes[at + 60..at + 76].copy_from_slice(&[0x00, 0x02].repeat(8));
        }
        fs::write(recording.simulation.perf_data(), bytes).unwrap();
        let steps = recording.steps();
        let score = recording.score(&steps);
        assert!(score.missing > 0 && score.missing < score.branches / 2, "{arch:?}: {score}");
        let calls = steps.iter().filter(|step| step.branch.kind == Kind::Call);
        assert!(calls.filter_map(|step| step.depth).max().unwrap() <= deepest, "{arch:?}");
    }
}
