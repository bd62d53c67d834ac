//! Gives each branch a time, from the timestamps around it.

use std::ops::Range;

use capture::{Capture, Clock, TimeConv};
use decoder::{At, Batch, Event, Notice};

use crate::catalog::Weights;

/// Nanoseconds an instruction where only one side has a timestamp. No core is faster, so such an
/// estimate never overtakes a real time.
const FASTEST: f64 = 0.1;
/// Time that goes back by more than this many nanoseconds shows that what came before was damaged.
const WILD: u64 = 100_000;

/// What to make of the timestamps in a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timestamps {
    /// What the capture says.
    #[default]
    AsRecorded,
    /// Nothing: decode as if there were none.
    Ignored,
    /// They are the kernel's time, even if the capture cannot vouch for that.
    Trusted,
}

/// What times a session's branches have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// None.
    None,
    /// Timestamps put the CPUs in order, but are not on the kernel's clock. Every branch shows
    /// `collected`, the time that the last buffer was saved.
    Ordering {
        /// How timestamps are compared.
        conversion: TimeConv,
        /// The time to show.
        collected: u64,
    },
    /// Times on the kernel's clock.
    Real(TimeConv),
}

impl Timing {
    pub(crate) fn new(capture: &Capture, timestamps: Timestamps) -> Self {
        match (capture.clock, timestamps) {
            (Clock::None, _) | (_, Timestamps::Ignored) => Self::None,
            (Clock::Kernel(conversion), _) | (Clock::Ordering(conversion), Timestamps::Trusted) => {
                Self::Real(conversion)
            }
            // With no sideband to disagree with, the trace's own clock is as real as any.
            (Clock::Ordering(conversion), _) if capture.events.is_empty() => Self::Real(conversion),
            (Clock::Ordering(conversion), _) => {
                let moments =
                    capture.queues.iter().flat_map(|queue| &queue.buffers).map(|buffer| buffer.moment.0);
                Self::Ordering {
                    conversion,
                    collected: moments.max().filter(|_| capture.timed_sideband).unwrap_or(0),
                }
            }
        }
    }

    pub(crate) fn conversion(self) -> Option<TimeConv> {
        match self {
            Self::None => None,
            Self::Ordering { conversion, .. } | Self::Real(conversion) => Some(conversion),
        }
    }

    /// The time to show for something that the trace dates `time`.
    #[inline]
    pub(crate) fn shown(self, time: u64) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Ordering { collected, .. } => Some(collected),
            Self::Real(_) => Some(time),
        }
    }
}

/// The time that `time` must not precede, given that `latest` has been seen.
pub(crate) fn floor(latest: u64, time: u64) -> u64 {
    if latest.saturating_sub(time) > WILD { 0 } else { latest }
}

/// Drops the fewest timestamps that leave the rest in order, so that a damaged one spoils no others.
pub(crate) fn drop_wild(stamps: &mut Vec<At<u64>>) {
    if stamps.is_sorted_by_key(|stamp| stamp.value) {
        return;
    }
    // For each length, the stamp that ends the sorted sequence of that length which ends lowest.
    let mut ends = Vec::<usize>::new();
    let mut before = Vec::with_capacity(stamps.len());
    for (index, stamp) in stamps.iter().enumerate() {
        let length = ends.partition_point(|&end| stamps[end].value <= stamp.value);
        before.push(ends[..length].last().copied());
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let kept = std::iter::successors(ends.last().copied(), |&index| before[index]);
    *stamps = kept.map(|index| stamps[index]).collect();
    stamps.reverse();
}

/// Times for a protocol whose timestamps date what follows them. Only damage makes them go back.
pub(crate) fn stepped(batch: &Batch, start: u64) -> Vec<u64> {
    let mut times = Vec::with_capacity(batch.branches.len());
    let mut now = batch.stamps.first().map_or(start, |stamp| stamp.value);
    for stamp in &batch.stamps {
        times.resize(stamp.position.min(batch.branches.len()), now);
        now = floor(now, stamp.value).max(stamp.value);
    }
    times.resize(batch.branches.len(), now);
    times
}

/// Times for a protocol whose timestamps date the instruction before them. Those in between are
/// spread by cycle counts where there are any, and otherwise by instructions. They must be in order.
pub(crate) fn interpolated(batch: &Batch, weights: &Weights, start: u64) -> Vec<u64> {
    let count = batch.branches.len();
    if batch.stamps.is_empty() {
        return vec![start; count];
    }
    let mut spreader = Spreader { batch, weights, times: vec![0; count] };
    let mut pauses = batch.events.iter().filter(|at| matches!(at.value.event, Event::Gap(_))).peekable();
    let mut cycles = batch.cycles.as_slice();
    let mut last: Option<At<u64>> = None;
    for stamp in &batch.stamps {
        // A timestamp that comes straight after a pause dates the restart, not the branch before it.
        let precedes = |at: &&At<Notice>| (at.position, at.value.time) < (stamp.position, Some(stamp.value));
        let pause = std::iter::from_fn(|| pauses.next_if(precedes)).last().map(|at| at.position.min(count));
        let stamp = At { position: stamp.position.min(count), ..*stamp };
        let from = last.map_or(0, |last| last.position);
        let pause = pause.filter(|&at| at >= from);
        let counted =
            cycles.split_off(..cycles.iter().take_while(|at| at.position <= stamp.position).count());
        match (last, pause) {
            (None, _) => spreader.up_to(from..stamp.position, stamp.value, FASTEST),
            (Some(last), None) => spreader.between(last, stamp, counted.unwrap_or_default()),
            // The time that is not accounted for passed while the trace was off.
            (Some(last), Some(pause)) => {
                let elapsed = (stamp.value - last.value) as f64;
                let rate = FASTEST.min(elapsed / spreader.instructions(from..stamp.position).max(1) as f64);
                spreader.on_from(from..pause, last.value, rate);
                spreader.up_to(pause..stamp.position, stamp.value, rate);
            }
        }
        last = Some(stamp);
    }
    if let Some(last) = last {
        spreader.on_from(last.position..count, last.value, FASTEST);
    }
    spreader.times
}

struct Spreader<'a> {
    batch: &'a Batch,
    weights: &'a Weights,
    times: Vec<u64>,
}

impl Spreader<'_> {
    fn instructions(&self, range: Range<usize>) -> u64 {
        self.weights.sum(&self.batch.branches[range]).instructions
    }

    /// Dates `range` on from `time`, at `rate` nanoseconds an instruction.
    fn on_from(&mut self, range: Range<usize>, time: u64, rate: f64) {
        let mut instructions = 0;
        for (slot, &id) in self.times[range.clone()].iter_mut().zip(&self.batch.branches[range]) {
            instructions += self.weights.of(id).instructions as i64;
            *slot = time.saturating_add((instructions as f64 * rate) as i64 as u64);
        }
    }

    /// Dates `range` so that it ends at `time`.
    fn up_to(&mut self, range: Range<usize>, time: u64, rate: f64) {
        let length = (self.instructions(range.clone()) as f64 * rate) as u64;
        self.on_from(range, time.saturating_sub(length), rate);
    }

    /// Dates `range` evenly from `start` to `end`.
    fn evenly(&mut self, range: Range<usize>, start: u64, end: u64) {
        // The half keeps rounding from leaving the last branch just short of `end`.
        let rate = (end.saturating_sub(start) as f64 + 0.5) / self.instructions(range.clone()).max(1) as f64;
        self.on_from(range, start, rate);
    }

    fn between(&mut self, from: At<u64>, to: At<u64>, cycles: &[At<u32>]) {
        let counted: f64 = cycles.iter().map(|at| f64::from(at.value)).sum();
        let mut reached = from;
        if let Some(last) = cycles.last().filter(|last| counted > 0.0 && last.position > from.position) {
            // What ran after the last count is taken to be as fast as what ran before it.
            let before = self.instructions(from.position..last.position).max(1) as f64;
            let total = counted * (1.0 + self.instructions(last.position..to.position) as f64 / before);
            let mut passed = 0.0;
            for count in cycles {
                passed += f64::from(count.value);
                let time =
                    from.value.saturating_add(((to.value - from.value) as f64 * (passed / total)) as u64);
                let position = count.position.max(reached.position);
                self.evenly(reached.position..position, reached.value, time);
                reached = At { position, value: time };
            }
        }
        self.evenly(reached.position..to.position, reached.value, to.value);
    }
}
