//! Filters leave calls out, and change nothing about those that stay.

use std::collections::HashSet;

use simulator::Arch;

use super::agreement::{as_folded, as_in_sqlite, as_slices};
use super::read::{self, Row};
use super::{BOTH, BUSY, Scene, assert_same};
use crate::run::{demo, refusal};

fn with_callers(kept: &[Row], all: &[Row]) -> Vec<Row> {
    let outwards = |row: &Row| std::iter::successors(Some(row.id), |&id| all[id as usize - 1].parent_id);
    let ids: HashSet<_> = kept.iter().flat_map(outwards).collect();
    all.iter().filter(|row| ids.contains(&row.id)).cloned().collect()
}

#[test]
fn each_filter_keeps_exactly_its_calls_and_trees_keep_their_callers() {
    let scene = Scene::random(Arch::X86_64, BUSY);
    let all = scene.rows("");
    type Keeps = fn(&Row) -> bool;
    let filters: [(&str, Keeps); 6] = [
        ("--max-depth 3", |row| row.depth <= 3),
        ("--min-duration 0.5us", |row| row.return_time.unwrap() - row.call_time.unwrap() >= 500),
        ("--min-duration 200i", |row| row.instructions >= 200),
        ("--tid 1001", |row| row.tid == 1001),
        ("--pid 1000 --dsos random", |row| row.dso.as_deref() == Some("/opt/app/random")),
        ("-S longjmp,do_syscall", |row| ["longjmp", "do_syscall"].contains(&row.symbol.as_str())),
    ];
    for (options, keeps) in filters {
        let kept: Vec<_> = all.iter().filter(|row| keeps(row)).cloned().collect();
        assert!(kept.len() < all.len());
        assert_same(&scene.rows(options), &kept, options);
        let tree = with_callers(&kept, &all);
        assert_same(&read::sqlite(&scene.export("db", options)), &as_in_sqlite(&tree), options);
        assert_same(&read::perfetto(&scene.export("pftrace", options)).calls, &as_slices(&tree), options);
    }
}

#[test]
fn a_window_or_a_cpu_counts_only_what_ran_there_in_every_format() {
    for arch in BOTH {
        let scene = Scene::random(arch, BUSY);
        let all = scene.rows("");
        let [start, stop] = [all.len() / 3, all.len() / 2].map(|index| all[index].call_time.unwrap());
        let seconds = |time: u64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let window = format!("--time {},{}", seconds(start), seconds(stop));

        let place = |row: &Row| (row.id, row.parent_id, row.depth, row.call_time, row.return_time);
        let overlaps = |row: &&Row| row.call_time <= Some(stop) && row.return_time >= Some(start);
        let expected: Vec<_> = all.iter().filter(overlaps).map(place).collect();
        assert_same(&scene.rows(&window).iter().map(place).collect::<Vec<_>>(), &expected, &window);
        let slices = read::perfetto(&scene.export("pftrace", &window)).calls;
        assert!(
            slices.len() == expected.len() && slices.iter().all(|it| start <= it.start && it.end <= stop)
        );

        for options in [window.as_str(), "--cpu 1", "--tid 1001", "--dsos random", "-S main"] {
            let instructions = scene.counted("instructions", options);
            assert!(0 < instructions && instructions < scene.counted("instructions", ""));
            let in_rows: u64 = scene.rows(options).iter().map(|row| row.self_instructions).sum();
            let in_stacks: u64 = read::folded(&scene.export("folded", options)).values().sum();
            assert_eq!([in_rows, in_stacks], [instructions; 2], "{arch:?} {options}");
            let taken = super::profiles::bolt_branches(&scene.text("bolt", options));
            assert_eq!(taken.values().sum::<u64>(), scene.counted("branches", options), "{arch:?} {options}");
        }
    }
}

#[test]
fn calls_beyond_a_limit_are_folded_into_their_callers() {
    let scene = Scene::random(Arch::Aarch64, "");
    for options in ["--max-depth 3", "--min-duration 200i"] {
        let rows = scene.rows(options);
        let in_children = |row: &Row| -> u64 {
            rows.iter().filter(|child| child.parent_id == Some(row.id)).map(|child| child.instructions).sum()
        };
        let expected = as_folded(&rows, |row| row.instructions - in_children(row));
        assert_eq!(read::folded(&scene.export("folded", options)), expected);
    }
}

#[test]
fn options_that_cannot_apply_are_refused_with_the_reason() {
    for (options, reason) in [
        ("csv --min-duration 1us", "--min-duration 1000i"),
        ("csv --min-duration 5", "one of the units"),
        ("csv --tid 7", "nothing matches the filters"),
        ("csv --min-duration 9999i", "no call is within --min-duration"),
        ("csv --weight cycles", "--weight is for folded and svg"),
        ("csv --itrace=b", "only Z and T"),
        ("autofdo --max-depth 2", "choose among calls"),
        ("folded --weight cycles", "no cycle counts"),
        ("lcov", "Build with -g"),
        ("sqlite", "regular file"),
    ] {
        let message = refusal(demo(), &format!("export -o - --format {options}"));
        assert!(message.contains(reason), "{options}: {message}");
    }
}
