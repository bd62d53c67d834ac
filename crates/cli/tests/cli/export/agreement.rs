//! Every format says what the others do.

use std::collections::{BTreeMap, HashMap};

use simulator::{Arch, Random};

use super::read::{self, Row, Slice};
use super::{BOTH, BUSY, Scene, assert_same};

/// As much of each row as the database holds. A whole stack has the name of its outermost frame there.
pub fn as_in_sqlite(rows: &[Row]) -> Vec<Row> {
    let mut comms = HashMap::new();
    let kept = |row: &Row| {
        let comm: String = row.parent_id.map_or(&row.comm, |parent| &comms[&parent]).clone();
        comms.insert(row.id, comm.clone());
        let Row { cpu, depth, entry, return_address, .. } = Row::default();
        let (self_instructions, self_branches, self_cycles) = (0, 0, 0);
        Row {
            comm,
            cpu,
            depth,
            entry,
            return_address,
            self_instructions,
            self_branches,
            self_cycles,
            ..row.clone()
        }
    };
    rows.iter().map(kept).collect()
}

pub fn as_slices(rows: &[Row]) -> Vec<Slice> {
    let slice = |row: &Row| Slice {
        tid: row.tid,
        start: row.call_time.unwrap(),
        end: row.return_time.unwrap(),
        depth: row.depth,
        name: row.symbol.clone(),
        instructions: row.instructions,
    };
    let mut slices: Vec<_> = rows.iter().map(slice).collect();
    slices.sort();
    slices
}

pub fn as_folded(rows: &[Row], weight: impl Fn(&Row) -> u64) -> BTreeMap<String, u64> {
    let (mut paths, mut stacks) = (HashMap::<_, String>::new(), BTreeMap::new());
    for row in rows {
        let path = format!("{};{}", row.parent_id.map_or("", |parent| &paths[&parent]), row.symbol);
        *stacks.entry(format!("{}{path}", row.comm)).or_default() += weight(row);
        paths.insert(row.id, path);
    }
    stacks.retain(|_, weight| *weight > 0);
    stacks
}

#[test]
fn all_formats_hold_the_same_calls() {
    for arch in BOTH {
        let scene = Scene::random(arch, &format!("{BUSY} --overflows 3000"));
        let rows = scene.rows("");
        assert_same(&read::csv(&scene.export("csv", "")), &rows, "CSV");
        assert_same(&read::parquet(&scene.export("parquet", "")), &rows, "Parquet");
        assert_same(&read::sqlite(&scene.export("db", "")), &as_in_sqlite(&rows), "SQLite");
        assert_same(&read::perfetto(&scene.export("pftrace", "")).calls, &as_slices(&rows), "Perfetto");
        assert_eq!(read::folded(&scene.export("folded", "")), as_folded(&rows, |row| row.self_instructions));
        assert_eq!(
            read::folded(&scene.export("folded", "--weight cycles")),
            as_folded(&rows, |row| row.self_cycles)
        );

        let flames = read::svg(&scene.export("svg", ""));
        assert_eq!(flames[0], ("all".into(), scene.counted("instructions", "")));
        let drawn: u64 = flames.iter().filter(|(name, _)| name == "main").map(|(_, weight)| weight).sum();
        assert_eq!(
            drawn,
            rows.iter().filter(|row| row.symbol == "main").map(|row| row.instructions).sum::<u64>()
        );
    }
}

#[test]
fn a_long_trace_exports_the_same_on_any_number_of_threads() {
    let scene = Scene::new(
        &Random { threads: 2, blocks: 480_000, ..Random::new(Arch::Aarch64, 5) }.execution(),
        BUSY,
    );
    for format in ["csv", "pftrace", "folded", "autofdo", "data"] {
        let [one, many] = ["-j1", "-j4"].map(|jobs| std::fs::read(scene.export(format, jobs)).unwrap());
        assert!(one == many, "{format} differs");
    }
    let rows = read::csv(&scene.folder.path().join("export.csv"));
    assert!(rows.len() > 140_000, "{} rows fit in one row group", rows.len());
    assert_same(&read::parquet(&scene.export("parquet", "")), &rows, "Parquet");
}

#[test]
fn the_timeline_shows_pauses_and_errors() {
    for arch in BOTH {
        let scene = Scene::random(arch, "--timestamps --overflows 900");
        let marks = read::perfetto(&scene.export("pftrace", "")).marks;
        let count = |category, name| marks.iter().filter(|it| it.0 == category && it.1 == name).count();
        let branches = scene.simulation.truth.branches();
        assert!(count("error", "overflow") >= branches.filter(|branch| branch.after_loss).count().max(1));
        assert!(count("gap", "overflow") > 0 && count("gap", "trace_off") > 0, "{arch:?}: {marks:?}");
    }
}

#[test]
fn a_timeline_without_times_counts_instructions_and_says_so() {
    let timeline = read::perfetto(&Scene::random(Arch::Aarch64, "").export("pftrace", ""));
    assert_eq!(timeline.thread_names, ["random [1 ns = 1 instruction]"; 2]);
    assert!(timeline.calls.len() > 1000);
    assert!(timeline.calls.iter().all(|slice| slice.end - slice.start == slice.instructions));
}
