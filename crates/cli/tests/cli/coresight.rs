//! The public CoreSight captures, against what perf 7.3 printed for them.

use std::path::PathBuf;

use simulator::peers;

use crate::run::{assert_same_lines, command, etmdecode, outcome};

/// Each capture, its program, and how many taken branches perf erases because an exception follows at once.
const CAPTURES: [(&str, &str, usize); 7] = [
    ("juno-cc1", "/opt/app/cc1", 2),
    ("simulated-unwind", "/opt/app/unwind-a64", 0),
    ("fib", "/opt/app/fib", 8),
    ("simpleperf-pixel3-loop", "/data/local/tmp/etm_test_loop", 0),
    ("simpleperf-pixel5-loop", "/data/local/tmp/etm_test_loop", 0),
    ("simpleperf-fvp-ete-loop", "/data/local/tmp/etm_test_loop", 0),
    ("simpleperf-fvp-ete-as-etm4", "/data/local/tmp/etm_test_loop", 0),
];

/// The folder of each capture that has its program. The others must say that it is missing.
fn complete_captures() -> impl Iterator<Item = (PathBuf, usize)> {
    CAPTURES.into_iter().filter_map(|(name, program, erased)| {
        let folder = peers::captures().join("arm").join(name);
        if folder.join(format!("symfs{program}")).exists() {
            return Some((folder, erased));
        }
        let messages = outcome(&mut command(folder.join("perf.data"), "script")).stderr;
        assert!(
            messages.lines().any(|line| line.contains(program) && line.contains("--symfs")),
            "{name}: {messages}"
        );
        None
    })
}

/// The flags and source address of each branch.
fn flags(folder: &std::path::Path, decoder: &str) -> Vec<(String, String)> {
    let text =
        etmdecode(folder.join("perf.data"), &format!("script --itrace=b -F flags,ip --decoder {decoder}"));
    text.lines().map(|line| (line[..24].trim().to_owned(), line[24..].trim().to_owned())).collect()
}

/// Which of our lines perf has too, and how many of the others are erased branches.
fn printed_by_perf(flags: &[(String, String)], perf_lines: usize) -> (Vec<bool>, usize) {
    let is_erased = |pair: &[(String, String)]| pair[0].1 == pair[1].1 && pair[1].0.ends_with("int");
    let mut kept: Vec<bool> = flags.windows(2).map(|pair| !is_erased(pair)).collect();
    let erased = kept.iter().filter(|&&kept| !kept).count();
    assert!(flags[flags.len() - 1].0.starts_with("tr end"), "the trace is closed");
    kept.push(flags.len() - erased == perf_lines);
    (kept, erased)
}

#[test]
#[ignore = "needs the public captures"]
fn branches_equal_perfs_but_for_the_lines_that_it_loses() {
    for (folder, expected_erased) in complete_captures() {
        let expected = peers::read_xz(folder.join("expected/branches.txt.xz"));
        for decoder in ["native", "opencsd"] {
            let line = format!(
                "script --itrace=b --no-demangle -F comm,tid,ip,sym,symoff,dso,addr --decoder {decoder}"
            );
            let ours = etmdecode(folder.join("perf.data"), &line);
            let (kept, erased) = printed_by_perf(&flags(&folder, decoder), expected.lines().count());
            let ours: String = ours
                .split_inclusive('\n')
                .zip(kept)
                .filter_map(|(line, kept)| kept.then_some(line))
                .collect();
            assert_same_lines(&ours, &expected);
            assert_eq!(erased, expected_erased, "{}", folder.display());
        }
    }
}

#[test]
#[ignore = "needs the public captures"]
fn flags_equal_perfs_once_its_return_for_br_is_read_as_jmp() {
    for (folder, _) in complete_captures() {
        let expected = peers::read_xz(folder.join("expected/callindent.txt.xz"));
        let instructions = etmdecode(folder.join("perf.data"), "script --itrace=b -F insn");
        let flags = flags(&folder, "native");
        let (kept, _) = printed_by_perf(&flags, expected.lines().count());
        let ours = flags.iter().zip(instructions.lines()).zip(kept).filter(|&(_, kept)| kept);
        for ((((ours, address), instruction), _), perfs) in ours.zip(expected.lines()) {
            let (_, perfs) = perfs.split_once("branches:u: ").expect("the event's name");
            let is_br = instruction.ends_with("1f d6");
            let perfs = if is_br { perfs[..24].replace("return", "jmp") } else { perfs[..24].to_owned() };
            assert_eq!(ours, perfs.trim(), "at {address} in {}", folder.display());
        }
    }
}

#[test]
#[ignore = "needs the public captures"]
fn depth_equals_a_plain_shadow_stack_through_system_calls_and_interrupts() {
    for (folder, _) in
        complete_captures().filter(|(folder, _)| folder.ends_with("fib") || folder.ends_with("juno-cc1"))
    {
        let text = etmdecode(folder.join("perf.data"), "script --itrace=cr -F flags,callindent,addr,insn");
        let mut depth = 0usize;
        for line in text.lines().filter(|line| !line.starts_with("  tr ")) {
            // The last byte of BL, BLR and RET, which does not rest on our own reading of them.
            let opcode = u8::from_str_radix(&line[line.len() - 2..], 16).expect("an instruction");
            let is_call = opcode & 0xfc == 0x94 || line.ends_with("3f d6");
            depth = if is_call { depth + 1 } else { depth.saturating_sub(1) };
            let expected = 4 * if is_call { depth } else { depth + 1 };
            let label = line[24..].split_whitespace().next().expect("a label");
            let is_address = label.len() == 12 && label.starts_with("ffff");
            let indent = line[24..].find(label).expect("it is there") - if is_address { 4 } else { 0 };
            assert_eq!(indent, expected, "{line}");
        }
    }
}

#[test]
#[ignore = "needs the public captures"]
fn stats_counts_the_taken_branches_that_opencsd_finds() {
    // juno-cc1 wraps the trace of this snapshot.
    let counts = std::fs::read_to_string(peers::captures().join("snapshots/counts.tsv")).unwrap();
    let row = counts.lines().find(|row| row.starts_with("bugfix-exact-match")).unwrap();
    let stats = etmdecode(peers::captures().join("arm/juno-cc1/perf.data"), "stats --json");
    let stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
    assert_eq!(stats["branches"].to_string(), row.split('\t').nth(2).unwrap());
    assert_eq!(stats["sources"][0]["branches"], stats["branches"]);
}
