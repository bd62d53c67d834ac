//! The times of a batch's branches.

use decoder::Batch;

use super::{Timing, floor, spread};
use crate::catalog::Weights;
use crate::search::leading;

/// A time for each *stretch* of branches. Only damage makes them go back.
#[derive(Default)]
pub(crate) struct Times {
    /// Nothing if the trace is timeless.
    pub values: Vec<u64>,
    /// The position after each stretch, or nothing if every branch is a stretch of its own.
    ends: Vec<u32>,
}

impl Times {
    /// For a protocol whose timestamps date what follows them.
    pub fn stepped(batch: &Batch, start: u64) -> Self {
        let room = batch.stamps.len() + 1;
        let mut times = Self { values: Vec::with_capacity(room), ends: Vec::with_capacity(room) };
        let mut add = |end: usize, time| {
            let end = end.min(batch.branches.len()) as u32;
            if end > times.ends.last().copied().unwrap_or(0) {
                times.values.push(time);
                times.ends.push(end);
            }
        };
        let mut now = batch.stamps.first().map_or(start, |stamp| stamp.value);
        for stamp in &batch.stamps {
            add(stamp.position, now);
            now = floor(now, stamp.value).max(stamp.value);
        }
        add(usize::MAX, now);
        times
    }

    /// For a protocol whose timestamps date the instruction before them. Damaged ones are dropped from `batch`.
    pub fn interpolated(batch: &mut Batch, weights: &Weights, start: u64) -> Self {
        spread::drop_wild(&mut batch.stamps);
        Self { values: spread::interpolated(batch, weights, start), ends: Vec::new() }
    }

    /// The position after `stretch`.
    #[inline]
    pub fn end(&self, stretch: usize) -> usize {
        self.ends.get(stretch).map_or(stretch + 1, |&end| end as usize)
    }

    /// The stretch that `position` is in, which is no earlier than `first`.
    #[inline]
    pub fn stretch(&self, first: usize, position: usize) -> usize {
        if self.ends.is_empty() {
            return position;
        }
        first + leading(&self.ends[first..], |&end| end as usize <= position)
    }

    /// The last stretch from `first` on that starts before position `end` and is no later than `time`, or else `first`.
    #[inline]
    pub fn last_within(&self, first: usize, end: usize, time: u64) -> usize {
        let later = &self.values[first + 1..end.clamp(first + 1, self.values.len())];
        let last = match later {
            [next, ..] if *next <= time => first + leading(later, |&value| value <= time),
            _ => return first,
        };
        if self.end(last - 1) < end { last } else { self.stretch(first, end - 1) }
    }
}

/// Reads the times of a [`Span`](crate::Span)'s branches in order, which is faster than asking for each.
#[derive(Clone, Copy)]
pub struct Timeline<'a> {
    values: &'a [u64],
    ends: &'a [u32],
    timing: Timing,
    /// Where the span starts in its batch.
    start: usize,
}

impl<'a> Timeline<'a> {
    /// Starts at the position `start`, which is in `stretch`.
    #[inline]
    pub(crate) fn new(times: &'a Times, timing: Timing, start: usize, stretch: usize) -> Self {
        let ends = times.ends.get(stretch..).unwrap_or_default();
        Self { values: times.values.get(stretch..).unwrap_or_default(), ends, timing, start }
    }

    /// The time of the branch at `position`, in nanoseconds. No earlier position may be asked for afterwards.
    #[inline(always)]
    pub fn at(&mut self, position: usize) -> Option<u64> {
        while let [end, later @ ..] = self.ends
            && *end as usize <= self.start + position
        {
            (self.ends, self.values) = (later, &self.values[1..]);
        }
        self.timing.shown(*self.values.get(if self.ends.is_empty() { position } else { 0 })?)
    }
}
