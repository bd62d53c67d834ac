//! Decodes jobs on several threads, and lets them take turns at whatever must happen in order.
//!
//! Each thread carries one job from the plan to the output, so the job's data stays in one cache
//! and no more jobs are in flight than there are threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use capture::SourceId;
use decoder::{At, Batch, Cause, Decoder, Event, Gap, Notice};
use parking_lot::{Condvar, Mutex};

use crate::plan::{Job, Plan, StreamId};
use crate::scope::Viewpoint;
use crate::{Error, Session, Summary};

/// A decoded job.
pub(crate) struct Decoded {
    pub stream: StreamId,
    pub source: SourceId,
    pub batch: Batch,
    /// A time that nothing in the batch precedes.
    pub start: u64,
}

/// A step that jobs take one at a time, in order.
#[derive(Clone, Copy, Debug)]
pub enum Gate {
    /// Merging by time, and the stacks.
    Sequence,
    /// Whatever small state the layout of the output carries along.
    Layout,
    /// Writing.
    Output,
}

#[derive(Default)]
struct Gates {
    /// The job whose turn it is at each gate.
    turns: [AtomicU64; 3],
    sleepers: Mutex<()>,
    passed: Condvar,
}

/// A job's place in line.
pub struct Ticket<'a> {
    gates: &'a Gates,
    number: u64,
    /// Whether the job has more to put through the gates, so that none may be passed yet.
    pub(crate) is_held: bool,
    /// Whether the gates are in use at all.
    is_ordered: bool,
}

impl Ticket<'_> {
    /// Whether all earlier jobs have passed `gate`.
    pub fn is_due(&self, gate: Gate) -> bool {
        self.gates.turns[gate as usize].load(Ordering::Acquire) >= self.number
    }

    /// Waits until all earlier jobs have passed `gate`.
    pub fn wait(&self, gate: Gate) {
        // Most waits are shorter than the time that it takes to wake up.
        for _ in 0..200 {
            if self.is_due(gate) {
                return;
            }
            std::thread::yield_now();
        }
        self.gates.passed.wait_while(&mut self.gates.sleepers.lock(), |_| !self.is_due(gate));
    }

    /// Lets the next job through `gate`. Gates that are never passed open when the job ends.
    pub fn pass(&self, gate: Gate) {
        if !self.is_held {
            self.wait(gate);
            self.gates.turns[gate as usize].fetch_max(self.number + 1, Ordering::AcqRel);
            let _sleepers = self.gates.sleepers.lock();
            self.gates.passed.notify_all();
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.is_held = false;
        if self.is_ordered {
            [Gate::Sequence, Gate::Layout, Gate::Output].into_iter().for_each(|gate| self.pass(gate));
        }
    }
}

/// What a run through the trace is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    /// Jobs do not take turns.
    Unordered,
    Ordered,
    FirstOfTwo,
    SecondOfTwo,
}

/// What a thread is given after decoding.
pub(crate) struct Delivery<'a> {
    /// Nothing in the last delivery, which is there to finish up.
    pub decoded: Option<Decoded>,
    /// A time up to which no later job has anything.
    pub horizon: u64,
    pub ticket: Ticket<'a>,
    /// A batch that is no longer needed can be left here, to be used again.
    pub spare: &'a mut Batch,
}

/// The end of the last whole microsecond before `start`. Merging is never coarser than that.
fn horizon(start: u64) -> u64 {
    (start - start % 1000).saturating_sub(1)
}

struct Dispatcher<'a> {
    plan: Plan<'a>,
    issued: u64,
    bytes: u64,
    is_finished: bool,
}

impl Session {
    /// Decodes everything. Each thread makes a state with `start`, and hands it to `deliver` with each of its jobs.
    pub(crate) fn run<S: Send, E: From<Error> + Send>(
        &self,
        pass: Pass,
        start: impl Fn() -> S + Sync,
        deliver: impl Fn(&mut S, Delivery) -> Result<(), E> + Sync,
    ) -> Result<(Vec<S>, Summary), E> {
        let dispatcher =
            Mutex::new(Dispatcher { plan: Plan::new(self), issued: 0, bytes: 0, is_finished: false });
        let (gates, failed) = (Gates::default(), AtomicBool::new(false));
        let summary = Mutex::new(Summary::new(self));

        let next = || -> Option<(Option<(Job, u64)>, u64)> {
            let mut dispatcher = dispatcher.lock();
            if dispatcher.is_finished || failed.load(Ordering::Relaxed) {
                return None;
            }
            let job = dispatcher.plan.next();
            dispatcher.is_finished = job.is_none();
            dispatcher.issued += 1;
            dispatcher.bytes += job.as_ref().map_or(0, |(job, _)| job.len() as u64);
            self.report_progress(pass, dispatcher.bytes);
            Some((job, dispatcher.issued - 1))
        };
        let work = || -> Result<S, E> {
            let (mut state, mut spare) = (start(), Batch::default());
            let mut decoder = Decoder::new(self.options().engine, self.branches());
            while let Some((job, number)) = next() {
                let ticket =
                    Ticket { gates: &gates, number, is_held: false, is_ordered: pass != Pass::Unordered };
                let horizon = job.as_ref().map_or(u64::MAX, |&(_, next)| horizon(next));
                let decoded = job.map(|(job, _)| {
                    let decoded = self.decode(&job, &mut decoder, std::mem::take(&mut spare));
                    summary.lock().add(job.len(), &decoded, self.branches());
                    decoded
                });
                deliver(&mut state, Delivery { decoded, horizon, ticket, spare: &mut spare })?;
            }
            Ok(state)
        };
        let work = || work().inspect_err(|_| failed.store(true, Ordering::Relaxed));

        let states: Result<Vec<S>, E> = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads()).map(|_| scope.spawn(work)).collect();
            let own = work();
            let joined = helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.chain([own]).collect()
        });
        let mut summary = summary.into_inner();
        summary.strays = dispatcher.into_inner().plan.intake.strays;
        Ok((states?, summary))
    }

    fn decode(&self, job: &Job, decoder: &mut Decoder, spare: Batch) -> Decoded {
        let chunk = job.chunk(self);
        let mut batch = decoder.decode(&chunk, &Viewpoint::new(self, job.source, job.origin), spare);
        if chunk.offset == 0 && !self.tail().is_whole() {
            // Its sync point may be in the part that was left out.
            batch.events.retain(|at| !matches!(at.value.event, Event::Gap(Gap { cause: Cause::NoSync, .. })));
        }
        if job.follows_loss {
            let event =
                Event::Gap(Gap { cause: Cause::Truncated, offset: chunk.offset, address: 0, region: None });
            // After the first event, which names the thread.
            batch.events.insert(1, At { position: 0, value: Notice { time: None, event } });
        }
        Decoded { stream: job.stream, source: job.source, batch, start: job.start }
    }
}
