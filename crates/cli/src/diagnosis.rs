//! Says what went wrong in decoding, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::{Result, anyhow, bail};
use capture::{Recorder, TraceId};
use decoder::Cause;
use image::Problem;
use rustc_hash::FxHashSet;
use synth::{Place, Session, Summary};

use crate::output::warn;

/// The most binaries that are listed as missing or stripped.
const LISTED: usize = 12;

/// Warns of what could not be decoded, and fails if that is everything.
pub fn conclude(session: &Session, summary: &Summary) -> Result<()> {
    warn_of_binaries(&summary.problems(session.system()));
    for (&region, count) in &summary.contradictions {
        let dso = session.system().dso(region);
        let remedy = match dso.is_kernel() {
            true => "The kernel patches its own code; record with `perf record --kcore`",
            false if dso.is_verified() => {
                "Its build ID is right, so the trace is damaged or the code changed as it ran"
            }
            false => {
                "It is probably not the build that ran; supply that one with --symfs DIR, --search DIR or --elf FILE"
            }
        };
        warn(format_args!("the trace contradicts the code of {} {}. {remedy}", dso.name(), times(*count)));
    }
    warn_of_strays(session, &summary.strays);
    let gaps = summary.gaps();
    for (&cause, &count) in &gaps {
        if let Some((what, remedy)) = explain(cause) {
            warn(format_args!("{what} {}. {remedy}", times(count)));
        }
    }
    if summary.found_instructions {
        return if session.has_selected() { Ok(()) } else { Err(nothing_selected(session, summary)) };
    }
    let why = if gaps.contains_key(&Cause::NoImage) {
        "none of the traced code was found. Supply the binaries with --symfs DIR or --search DIR, the kernel with \
         -k VMLINUX, or firmware with --elf FILE"
    } else if gaps.contains_key(&Cause::NoSync) && session.capture().recorder == Recorder::Raw {
        "the trace has no sync point (A-sync). Capture a longer trace, or start capturing before the trace unit is \
         turned on. If the framing or the ID was misjudged, give --trace-format or --trace-id"
    } else if gaps.contains_key(&Cause::NoSync) {
        "the trace has no sync point. Capture a longer trace, or start it before the program so that it begins with one"
    } else if !summary.strays.is_empty() {
        "all of the trace is under trace IDs that the capture does not describe. Check the trace unit's configuration"
    } else if gaps.keys().any(|cause| cause.is_error()) {
        "the trace is damaged, or does not fit the trace unit's configuration. `etmdecode dump` shows its packets"
    } else {
        "the trace holds no instructions. Check that the program ran while tracing was on, and that the address \
         filter covers it"
    };
    bail!("nothing could be decoded: {why}")
}

/// Warns of trace under IDs that no source has.
pub fn warn_of_strays(session: &Session, strays: &BTreeMap<TraceId, u64>) {
    let list = |ids: Vec<TraceId>| {
        let shown: Vec<_> = ids.iter().take(LISTED).map(|id| format!("{:#x}", id.0)).collect();
        shown.join(", ") + if ids.len() > LISTED { " and more" } else { "" }
    };
    if !strays.is_empty() {
        warn(format_args!(
            "{} bytes under trace ID {} were skipped, as the capture describes no such source there (it has {}). \
             Either the buffer is damaged, or another trace unit shared the sink",
            strays.values().sum::<u64>(),
            list(strays.keys().copied().collect()),
            list(session.capture().sources.iter().filter_map(|it| it.trace_id).collect())
        ));
    }
}

/// The error for a filter that matches nothing, which lists what the trace and the samples have.
pub fn nothing_selected(session: &Session, summary: &Summary) -> anyhow::Error {
    nothing_selected_by(&session.options().filter, session, summary)
}

/// The same, for a filter that the command applies itself.
pub fn nothing_selected_by(filter: &synth::Filter, session: &Session, summary: &Summary) -> anyhow::Error {
    let system = session.system();
    let traced =
        session.capture().sources.iter().zip(&summary.sources).filter(|(_, decoded)| decoded.bytes > 0);
    let mut cpus: BTreeSet<_> = traced.filter_map(|(source, _)| source.cpu).collect();
    let mut places: FxHashSet<_> = session.branches().since(0).map(Place::source).collect();
    let (mut threads, mut times) = (summary.threads.clone(), summary.times);
    for sample in session.ordinary_samples() {
        threads.insert(sample.thread);
        places.insert(sample.place);
        cpus.extend(sample.record.cpu);
        if let Some(time) = sample.record.time {
            times = Some(times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        }
    }
    let threads: BTreeSet<_> = threads.iter().map(|it| (it.pid, it.tid, system.comm(it.comm))).collect();
    let dsos: BTreeSet<_> =
        places.iter().filter_map(|place| Some(system.dso(place.region?).name())).collect();
    let mut lines = vec![
        list("threads (name pid/tid)", threads.iter().map(|(pid, tid, name)| format!("{name} {pid}/{tid}"))),
        list("CPUs", cpus.iter()),
        list("binaries", dsos.iter()),
    ];
    if !filter.symbols.is_empty() {
        let names: BTreeSet<_> = places.iter().filter_map(|place| Some(place.symbol(system)?.name)).collect();
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| !filter.symbols.iter().any(|wanted| name.contains(wanted.as_str())));
        lines.push(list("symbols", names.iter()));
    }
    let seconds = |time: u64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
    lines.extend(times.map(|(first, last)| format!("\n  time: {},{}", seconds(first), seconds(last))));
    anyhow!("nothing matches the filters. The capture has{}", lines.concat())
}

fn list(title: &str, items: impl ExactSizeIterator<Item: Display>) -> String {
    const SHOWN: usize = 40;
    let more = items.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
    let items: Vec<_> = items.take(SHOWN).map(|item| item.to_string()).chain(more).collect();
    if items.is_empty() { String::new() } else { format!("\n  {title}: {}", items.join(", ")) }
}

/// Warns of binaries that are missing, wrong or stripped.
pub fn warn_of_binaries(problems: &[Problem]) {
    let (stripped, others): (Vec<_>, Vec<_>) =
        problems.iter().partition(|it| matches!(it.cause, image::Cause::Stripped { .. }));
    others.iter().take(LISTED).for_each(warn);
    if others.len() > LISTED {
        warn(format_args!(
            "{} more binaries are missing; `etmdecode stats` lists them all",
            others.len() - LISTED
        ));
    }
    if !stripped.is_empty() {
        let names: Vec<_> = stripped.iter().take(LISTED).map(|problem| problem.dso.as_str()).collect();
        warn(format_args!(
            "some functions have no name, as these binaries are stripped: {}{}. Install their debug packages (-dbgsym \
             or -debuginfo), pass --search with a folder that has the unstripped files, or pass --debuginfod",
            names.join(", "),
            if stripped.len() > LISTED { " and more" } else { "" }
        ));
    }
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

/// What happened and the remedy, for the errors that no other warning covers.
fn explain(cause: Cause) -> Option<(&'static str, &'static str)> {
    Some(match cause {
        Cause::Overflow => (
            "the trace unit overflowed",
            "Trace less at a time: use an address filter, or turn off cycle counts and branch broadcast",
        ),
        Cause::Truncated => {
            ("trace was lost to a full or wrapped buffer", "Record with a larger one, such as `-m,128M`")
        }
        Cause::NoSync => (
            "a buffer had no sync point and was skipped",
            "Record with larger buffers, or a shorter sync period",
        ),
        Cause::BadPacket => (
            "the trace had a bad packet",
            "Decoding went on from the next sync point; `etmdecode dump` shows the packets around the offset",
        ),
        Cause::MissingAddress => (
            "the target of a branch was not in the trace",
            "The trace is damaged there, or the binary is not the one that ran",
        ),
        _ => return None,
    })
}
