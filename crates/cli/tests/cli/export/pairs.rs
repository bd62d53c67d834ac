//! Call/return pairs, against what the simulator executed.

use std::collections::HashMap;

use simulator::{Arch, Kind, Random, ThreadTruth, Workload};

use super::read::{Row, hex};
use super::{BOTH, BUSY, Scene, assert_same};

/// A frame whose call was seen, from the call to the return of the last function that it jumped to.
#[derive(Debug, PartialEq)]
struct Frame {
    entry: Option<String>,
    /// Its parent's position in the list, if that is in it.
    parent: Option<usize>,
    /// For an ordinary call: where it was made.
    site: Option<String>,
    /// If that returned: from where, to where, and how many branches it took.
    returned: Option<(Option<String>, Option<String>, u64)>,
}

/// The frames, each with the time of its call.
fn true_frames(truth: &ThreadTruth, is_counted: impl Fn(Kind) -> bool) -> Vec<(Frame, u64)> {
    let (mut frames, mut open) = (Vec::new(), Vec::new());
    // A landing pad can follow the call that threw, but the unwinder's return is only the innermost frame's.
    let innermost: HashMap<_, _> = truth.pairs.iter().map(|pair| (pair.end, pair.call)).collect();
    for (call, pair) in truth.pairs.iter().filter_map(|pair| Some((pair.call?, pair))) {
        let lost =
            truth.branches[call + 1..].iter().position(|branch| branch.after_loss).map(|it| call + 1 + it);
        open.retain(|&(_, end)| end > call);
        let (branch, parent) = (truth.branches[call], open.last().map(|&(index, _)| index));
        open.push((frames.len(), pair.end.or(lost).unwrap_or(usize::MAX)));
        let is_call = branch.kind == Kind::Call;
        let returned =
            pair.end.filter(|_| is_call && pair.returned && innermost[&pair.end] == pair.call).map(|end| {
                let within = truth.branches[call + 1..=end].iter();
                let taken = within.filter(|branch| is_counted(branch.kind)).count();
                (hex(truth.branches[end].from), hex(truth.branches[end].to), taken as u64)
            });
        let site = hex(branch.from).filter(|_| is_call);
        frames.push((Frame { entry: hex(branch.to), parent, site, returned }, branch.time));
    }
    frames
}

/// A row, and those that took its place by tail calls.
struct Chain<'a> {
    first: &'a Row,
    last: &'a Row,
    parent: Option<usize>,
    branches: u64,
}

fn chains(rows: &[Row], tid: i32) -> Vec<Chain<'_>> {
    let mut chains: Vec<Chain> = Vec::new();
    let (mut of_row, mut latest_child) = (HashMap::new(), HashMap::new());
    for row in rows.iter().filter(|row| row.tid == tid) {
        // The truth ends a handler's frame before the trampoline, which takes its place here.
        if row.symbol == "sigreturn" {
            of_row.insert(row.id, row.parent_id.and_then(|parent| of_row[&parent]));
            continue;
        }
        let chain = match latest_child.get(&row.parent_id) {
            Some(&chain) if row.tail_call => chain,
            _ if row.no_call => None,
            _ => {
                let parent = row.parent_id.and_then(|parent| of_row[&parent]);
                chains.push(Chain { first: row, last: row, parent, branches: 0 });
                Some(chains.len() - 1)
            }
        };
        if let Some(chain) = chain.map(|index| &mut chains[index]) {
            (chain.last, chain.branches) = (row, chain.branches + row.branches);
        }
        of_row.insert(row.id, chain);
        latest_child.insert(row.parent_id, chain);
    }
    chains
}

#[track_caller]
fn assert_true(scene: &Scene, arch: Arch, what: &str) {
    let rows = scene.rows("");
    // On x86 a system call is a branch instruction, and the truth has it only if the kernel is traced.
    let has_counts = arch == Arch::Aarch64 || scene.simulation.mode.kernel;
    let is_counted = |kind| match kind {
        Kind::Syscall => arch == Arch::X86_64,
        kind => has_counts && (kind.is_instruction() || kind == Kind::ExceptionReturn),
    };
    for (tid, truth) in &scene.simulation.truth.threads {
        let (expected, times): (Vec<_>, Vec<_>) = true_frames(truth, is_counted).into_iter().unzip();
        let chains = chains(&rows, tid.0);
        let frame = |(index, Chain { first, last, parent, branches }): (usize, &Chain)| {
            let is_call = expected.get(index).is_none_or(|frame| frame.site.is_some());
            let returned = (
                last.return_site.clone(),
                last.return_address.clone(),
                if has_counts { *branches } else { 0 },
            );
            Frame {
                entry: first.entry.clone(),
                parent: *parent,
                site: first.call_site.clone().filter(|_| is_call),
                returned: (is_call && !last.no_return).then_some(returned),
            }
        };
        assert_same(
            &chains.iter().enumerate().map(frame).collect::<Vec<_>>(),
            &expected,
            &format!("{what}, {tid}"),
        );
        for (chain, time) in chains.iter().zip(times) {
            assert_eq!(chain.first.call_time.is_some(), scene.simulation.mode.is_timed());
            assert!(
                chain.first.call_time.is_none_or(|it| it.abs_diff(time) < 10_000),
                "{time}: {:?}",
                chain.first
            );
        }
    }
}

#[test]
fn pairs_of_random_programs_are_those_that_ran() {
    for (arch, seed) in BOTH.into_iter().flat_map(|arch| [(arch, 1), (arch, 2)]) {
        let execution = Random { threads: 2, blocks: 5000, ..Random::new(arch, seed) }.execution();
        for mode in ["", "--skip 1500", "--per-cpu --cpus 2 --interrupts 5000", BUSY] {
            assert_true(&Scene::new(&execution, mode), arch, &format!("{arch:?} {seed} {mode}"));
        }
    }
}

#[test]
#[ignore = "needs qemu-user and the cross compilers"]
fn pairs_of_real_programs_are_those_that_ran() {
    for (arch, name) in
        BOTH.into_iter().flat_map(|arch| ["longjmp", "exceptions", "mutex"].map(|name| (arch, name)))
    {
        let (folder, workload) = (tempfile::tempdir().unwrap(), Workload::new(name, arch));
        assert_true(
            &Scene::new(&workload.run(folder.path()).unwrap(), "--per-cpu --cpus 2"),
            arch,
            &workload.to_string(),
        );
    }
}

#[test]
fn frames_nest_and_their_counts_add_up_even_when_trace_is_lost() {
    for (arch, mode) in
        BOTH.into_iter().flat_map(|arch| [(arch, BUSY), (arch, "--timestamps --overflows 900")])
    {
        let scene = Scene::random(arch, mode);
        let rows = scene.rows("");
        let mut totals: Vec<_> =
            rows.iter().map(|it| [it.self_instructions, it.self_branches, it.self_cycles]).collect();
        for (row, parent) in rows.iter().filter_map(|row| Some((row, row.parent_id? as usize - 1))) {
            (totals[parent].iter_mut().zip([row.instructions, row.branches, row.cycles]))
                .for_each(|(sum, it)| *sum += it);
            let parent = &rows[parent];
            assert_eq!((row.tid, row.depth), (parent.tid, parent.depth + 1));
            let times = [parent.call_time, row.call_time, row.return_time, parent.return_time];
            assert!(times.is_sorted(), "{arch:?} {mode}: {row:?} in {parent:?}");
        }
        assert_same(
            &rows.iter().map(|it| [it.instructions, it.branches, it.cycles]).collect::<Vec<_>>(),
            &totals,
            mode,
        );
        let sum = |cell: fn(&Row) -> u64| rows.iter().map(cell).sum::<u64>();
        assert_eq!(sum(|row| row.self_instructions), scene.counted("instructions", ""), "{arch:?} {mode}");
        assert_eq!(sum(|row| row.self_branches), scene.counted("branches", ""), "{arch:?} {mode}");
        assert_eq!(sum(|row| row.self_cycles), scene.counted("cycles", ""), "{arch:?} {mode}");
    }
}

#[test]
fn a_trace_that_starts_deep_gets_its_outer_frames_and_its_true_depths() {
    let execution = Random { longjmp: false, ..Random::new(Arch::Aarch64, 3) }.execution();
    let (whole, late) = (Scene::new(&execution, "").rows(""), Scene::new(&execution, "--skip 1500").rows(""));
    assert!(late.iter().filter(|row| row.no_call).count() > 2);
    assert!(late.iter().all(|row| row.no_call == row.entry.is_none()));
    // `main` never returns, so `_start` is not revealed.
    assert_eq!(late[0].symbol, "main");
    let last = |rows: &[Row], above| -> Vec<_> {
        rows.iter().rev().take(500).map(|row| (row.symbol.clone(), row.depth + above)).collect()
    };
    assert_same(&last(&late, 1), &last(&whole, 0), "depths");
}

#[test]
fn what_is_inferred_or_interpolated_is_marked() {
    let rows = Scene::random(Arch::Aarch64, "--timestamps").rows("");
    let named = |name: &'static str| rows.iter().filter(move |row| row.symbol == name).peekable();
    assert!(named("on_signal").peek().is_some() && named("on_signal").all(|row| row.inferred));
    assert!(named("longjmp").peek().is_some() && named("longjmp").all(|row| row.inferred && row.no_return));
    assert!(named("setjmp").all(|row| !row.inferred && !row.no_return));
    assert!(rows.iter().filter(|row| row.interpolated).count() > rows.len() / 2);
    let untimed = Scene::random(Arch::Aarch64, "--timestamps --unknown-clock").rows("");
    assert!(untimed.iter().all(|row| row.call_time.is_none() && !row.interpolated));
}
