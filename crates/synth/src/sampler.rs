//! Instruction samples, with their call chains and branch stacks.

use std::collections::VecDeque;

use capture::{Cpu, SourceId};
use decoder::{Branch, Isa, Kind};
use image::Thread;
use rustc_hash::FxHashMap;

use crate::stack::{Owner, ThreadStack};
use crate::{Place, Session, Span};

/// How often to sample an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// Every so many instructions.
    Instructions(u64),
    /// Every so many nanoseconds.
    Nanoseconds(u64),
}

/// What instruction samples to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// How often.
    pub period: Period,
    /// The most addresses in a call chain, the sampled one included; 0 for none.
    pub call_chain: usize,
    /// The most branches in a branch stack; 0 for none.
    pub branch_stack: usize,
}

/// One sampled instruction.
#[derive(Clone, Debug)]
pub struct InstructionSample {
    /// The thread.
    pub thread: Thread,
    /// The trace unit.
    pub source: SourceId,
    /// The CPU.
    pub cpu: Option<Cpu>,
    /// The time in nanoseconds.
    pub time: Option<u64>,
    /// The instruction.
    pub place: Place,
    /// Its instruction set.
    pub isa: Isa,
    /// The number of instructions since the sample before.
    pub period: u64,
    /// The sampled address, then the return addresses on the stack, innermost first.
    pub call_chain: Vec<Place>,
    /// The source and target of the latest branches, newest first.
    pub branch_stack: Vec<(Place, Place)>,
}

/// The progress of one source towards its next sample.
#[derive(Clone, Default)]
struct Progress {
    /// Instructions since the last sample.
    instructions: u64,
    /// When the next sample is due, if the period is a time.
    due: u64,
}

pub(crate) struct Sampler<'a> {
    session: &'a Session,
    sampling: Sampling,
    sources: Vec<Progress>,
    /// The latest branches of each thread, newest first.
    histories: FxHashMap<Owner, VecDeque<(Place, Place)>>,
}

impl<'a> Sampler<'a> {
    pub fn new(session: &'a Session, sampling: Sampling) -> Self {
        let sources = vec![Progress::default(); session.capture().sources.len()];
        Self { session, sampling, sources, histories: FxHashMap::default() }
    }

    /// Takes in the branch at `position` of `span`, before `stack` does, and gives `emit` the samples within its run.
    pub fn run(
        &mut self,
        span: &Span,
        position: usize,
        stack: &ThreadStack<()>,
        mut emit: impl FnMut(InstructionSample),
    ) {
        let (session, sampling) = (self.session, self.sampling);
        let run = &session.branches()[span.branches()[position]];
        let progress = &mut self.sources[span.source().0 as usize];
        let latest = self.histories.entry(Owner::of(span.thread, span.source())).or_default();
        let time = span.time(position);
        let mut sample = |address, period, latest: &VecDeque<_>| {
            let place = Place { address, region: run.region };
            emit(InstructionSample {
                thread: span.thread,
                source: span.source(),
                cpu: span.cpu(),
                time,
                place,
                isa: run.isa,
                period,
                call_chain: [place].into_iter().chain(stack.returns()).take(sampling.call_chain).collect(),
                branch_stack: latest.iter().copied().collect(),
            });
        };

        let before = progress.instructions;
        progress.instructions += u64::from(run.instructions);
        match sampling.period {
            Period::Instructions(period) if progress.instructions >= period.max(1) => {
                let period = period.max(1);
                let sampled =
                    addresses(run, session).skip((period - before - 1) as usize).step_by(period as usize);
                sampled.for_each(|address| sample(address, period, latest));
                progress.instructions %= period;
            }
            Period::Nanoseconds(period) if run.instructions > 0 && time >= Some(progress.due) => {
                sample(run.from, std::mem::take(&mut progress.instructions), latest);
                progress.due = time.map_or(0, |time| (time / period.max(1) + 1).saturating_mul(period));
            }
            _ => {}
        }

        // On Arm a branch stack is an unbroken stretch, so the branches before a gap get a sample of their own.
        let breaks = span.piece.is_interpolated;
        if sampling.branch_stack > 0 && breaks && run.ends_trace() {
            sample(run.from, std::mem::take(&mut progress.instructions), latest);
            latest.clear();
        } else if breaks && matches!(run.kind, Kind::Begin | Kind::Glimpse) {
            latest.clear();
        } else if sampling.branch_stack > 0 && (run.kind != Kind::Fallthrough || run.ends_trace()) {
            latest.truncate(sampling.branch_stack - 1);
            latest.push_front((Place::source(run), Place::shown_target(run)));
        }
    }
}

/// The address of each instruction in `run`.
fn addresses<'a>(run: &Branch, session: &'a Session) -> Box<dyn Iterator<Item = u64> + 'a> {
    match run.isa {
        Isa::A64 | Isa::A32 => Box::new((run.start..run.end).step_by(4)),
        _ => Box::new(run.walk(session.system()).map(|instruction| instruction.address)),
    }
}
