//! A perf.data of instruction samples with branch stacks, as `perf inject --itrace=i1000il64 --strip` writes.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use capture::perf::{Attr, AttrFlags, BranchEntry, Compression, Event, Features, Sample, SampleType, Writer};
use capture::{Change, Map, MapDetails, Mode};
use parking_lot::Mutex;
use synth::{Gate, InstructionSample, Item, Period, Place, Request, Sampling, Session, Timing};

use super::Exported;
use crate::args::Itrace;
use crate::output::OutputFile;

const DEFAULT_PERIOD: u64 = 1000;
const DEFAULT_DEPTH: usize = 64;

/// From the kernel's perf_event.h.
const HARDWARE_INSTRUCTIONS: u64 = 1;
const BRANCH_ANY: u64 = 1 << 3;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;
const PROT_READ: u32 = 1;
const MAP_PRIVATE: u32 = 2;

pub fn export(session: &Session, itrace: Itrace, output: &OutputFile) -> Result<Exported> {
    let sampling = Sampling {
        period: itrace.instructions.flatten().unwrap_or(Period::Instructions(DEFAULT_PERIOD)),
        call_chain: itrace.call_chain,
        branch_stack: if itrace.branch_stack == 0 { DEFAULT_DEPTH } else { itrace.branch_stack },
    };
    let features = Features { tracing_data: Default::default(), ..session.capture().features.clone() };
    let start = if output.path().is_some() { Writer::file } else { Writer::pipe };
    let mut writer = start(output.file(), &[event(session, sampling)], &features, Compression::None)?;
    session.capture().sideband.build_ids.iter().try_for_each(|id| writer.build_id(id))?;

    let (writer, is_empty) = (Mutex::new(writer), AtomicBool::new(true));
    let request = Request {
        branches: false,
        depths: false,
        instructions: Some(sampling),
        changes: true,
        ..Request::default()
    };
    let summary = session.rounds(
        request,
        || (),
        |(), round, ticket| -> Result<()> {
            ticket.wait(Gate::Output);
            let mut writer = writer.lock();
            for item in &round.items {
                match item {
                    Item::Instruction(it)
                        if session.options().filter.selects_code(session.system(), it.place) =>
                    {
                        is_empty.store(false, Ordering::Relaxed);
                        writer.sample(&sample(it))?;
                    }
                    Item::Change(at, Change::Map(map)) => {
                        writer.change(at.0, &Change::Map(with_details(map)))?
                    }
                    // Exits are left out, as without times they would come before their threads' samples.
                    Item::Change(at, change @ (Change::Comm(_) | Change::Fork(_) | Change::Ksymbol(_))) => {
                        writer.change(at.0, change)?;
                    }
                    _ => {}
                }
            }
            Ok(writer.finished_round()?)
        },
    )?;
    writer.into_inner().finish()?;
    Ok(Exported { summary, is_empty: is_empty.into_inner() })
}

fn event(session: &Session, sampling: Sampling) -> Event {
    let mut sample_type =
        SampleType::IP | SampleType::TID | SampleType::CPU | SampleType::PERIOD | SampleType::BRANCH_STACK;
    sample_type.set(SampleType::TIME, matches!(session.timing(), Timing::Real(_)));
    sample_type.set(SampleType::CALLCHAIN, sampling.call_chain > 0);
    let (Period::Instructions(sample_period) | Period::Nanoseconds(sample_period)) = sampling.period;
    let excluded = AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    let excluded = session.capture().trace_event().map_or(AttrFlags::empty(), |it| it.attr.flags & excluded);
    let attr = Attr {
        kind: Attr::HARDWARE,
        config: HARDWARE_INSTRUCTIONS,
        sample_period,
        sample_type,
        flags: excluded | AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::SAMPLE_ID_ALL,
        branch_sample_type: BRANCH_ANY,
        ..Attr::default()
    };
    Event { name: "instructions".into(), attr, ids: vec![1] }
}

/// llvm-profgen reads only the `MMAP2` records of user code.
fn with_details(map: &Map) -> Map {
    let usual = MapDetails { protection: PROT_READ, flags: MAP_PRIVATE, ..MapDetails::default() };
    Map { details: map.details.or((map.mode == Mode::User).then_some(usual)), ..map.clone() }
}

fn sample(sample: &InstructionSample) -> Sample<'static> {
    let entry = |(from, to): &(Place, Place)| BranchEntry { from: from.address, to: to.address, flags: 0 };
    let mut callchain = Vec::new();
    for places in sample.call_chain.chunk_by(|one, next| one.is_kernel() == next.is_kernel()) {
        callchain.push(if places[0].is_kernel() { CONTEXT_KERNEL } else { CONTEXT_USER });
        callchain.extend(places.iter().map(|place| place.address));
    }
    Sample {
        mode: if sample.place.is_kernel() { Mode::Kernel } else { Mode::User },
        ip: sample.place.address,
        pid: sample.thread.pid,
        tid: sample.thread.tid,
        cpu: sample.cpu,
        time: sample.time,
        period: sample.period,
        callchain,
        branch_stack: sample.branch_stack.iter().map(entry).collect(),
        ..Sample::default()
    }
}
