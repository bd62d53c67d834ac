//! Names stay text, whatever they hold.

use std::fs;
use std::path::Path;

use simulator::Arch;

use super::{Scene, read};

/// A name in the program, one of the same length to put in its place, and how that is shown.
const SYMBOLS: [(&str, &[u8], &str); 4] = [
    ("function_39", b"=1+2,\"x\"';'", "=1+2,\"x\"';'"),
    ("on_signal", b"<script>&", "<script>&"),
    ("longjmp", b"]]>\x1b\n\xff\\", r"]]>\x1b\x0a\xff\"),
    ("main", b"@\r\t\x7f", r"@\x0d\x09\x7f"),
];
const COMM: (&[u8], &str) = (b"=\"<,\n;", r#"="<,\x0a;"#);

fn patch(path: &Path, old: &[u8], new: &[u8]) {
    let mut bytes = fs::read(path).unwrap();
    let is_name =
        |at: &usize| bytes[*at..].starts_with(old) && bytes[at + old.len()] == 0 && bytes[at - 1] != b'/';
    let places: Vec<_> = (1..bytes.len()).filter(is_name).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at..at + old.len()].copy_from_slice(new));
    fs::write(path, bytes).unwrap();
}

#[test]
fn quotes_markup_formulas_control_characters_and_bad_bytes_stay_text() {
    let scene = Scene::random(Arch::Aarch64, "--timestamps");
    patch(&scene.simulation.perf_data(), b"random", COMM.0);
    for (old, new, _) in SYMBOLS {
        patch(&scene.folder.path().join("symfs/opt/app/random"), old.as_bytes(), new);
    }
    let shown = || SYMBOLS.iter().map(|&(.., shown)| shown).chain([COMM.1]);
    let assert_holds = |format: &str, names: Vec<String>, escape: fn(&str) -> String| {
        shown().for_each(|name| assert!(names.contains(&escape(name)), "{format} lacks {name}"));
    };
    let of_rows = |rows: Vec<read::Row>| rows.into_iter().flat_map(|row| [row.comm, row.symbol]).collect();

    assert_holds("jsonl", of_rows(scene.rows("")), str::to_owned);
    assert_holds("parquet", of_rows(read::parquet(&scene.export("parquet", ""))), str::to_owned);
    assert_holds("sqlite", of_rows(read::sqlite(&scene.export("db", ""))), str::to_owned);
    let no_formula = |name: &str| if name.starts_with(['=', '@']) { format!("'{name}") } else { name.into() };
    assert_holds("csv", of_rows(read::csv(&scene.export("csv", ""))), no_formula);
    let timeline = read::perfetto(&scene.export("pftrace", ""));
    let names = timeline.calls.into_iter().map(|slice| slice.name).chain(timeline.thread_names);
    assert_holds("perfetto", names.collect(), str::to_owned);
    let flames = read::svg(&scene.export("svg", ""));
    assert_holds("svg", flames.into_iter().map(|(name, _)| name).collect(), str::to_owned);
    let stacks = read::folded(&scene.export("folded", ""));
    let names = stacks.keys().flat_map(|stack| stack.split(';')).map(String::from);
    assert_holds("folded", names.collect(), |name| name.replace(';', ":"));
}
