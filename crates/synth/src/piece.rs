//! A decoded job, made ready for the ordered pass by the thread that decoded it.

use std::ops::Range;
use std::sync::Arc;

use capture::{Cpu, Protocol, SourceId};
use decoder::{At, Batch, BranchId, Class};
use image::Thread;

use crate::catalog::Weights;
use crate::pipeline::Decoded;
use crate::plan::StreamId;
use crate::{Session, Timing, time};

pub(crate) struct Piece {
    pub stream: StreamId,
    pub source: SourceId,
    pub cpu: Option<Cpu>,
    pub batch: Batch,
    /// The time of each branch, or nothing if the trace is timeless.
    pub times: Vec<u64>,
    pub is_interpolated: bool,
    pub start: u64,
    pub timing: Timing,
    /// The positions of the branches that can change the depth of a stack.
    pub turns: Vec<u32>,
}

impl Piece {
    pub fn new(
        Decoded { stream, source, mut batch, start }: Decoded,
        session: &Session,
        weights: &mut Weights,
    ) -> Self {
        let (unit, timing) = (session.source(source), session.timing());
        let is_interpolated = !matches!(unit.protocol, Protocol::Pt(_));
        let times = match timing {
            Timing::None => Vec::new(),
            _ if is_interpolated => {
                weights.update(session.branches());
                time::drop_wild(&mut batch.stamps);
                time::interpolated(&batch, weights, start)
            }
            _ => time::stepped(&batch, start),
        };
        let turns = turns(&batch.branches);
        Self { stream, source, cpu: unit.cpu, batch, times, is_interpolated, start, timing, turns }
    }
}

fn turns(branches: &[BranchId]) -> Vec<u32> {
    let mut turns = vec![0; branches.len() + 1];
    let mut count = 0;
    // Every position is written and only some are kept, as the choice is too irregular to branch on.
    for (position, id) in (0..).zip(branches) {
        turns[count] = position;
        count += usize::from(id.class() != Class::Plain);
    }
    turns.truncate(count);
    turns
}

/// Branches that one thread took in a row, on one CPU.
#[derive(Clone)]
pub struct Span {
    pub(crate) piece: Arc<Piece>,
    pub(crate) range: Range<usize>,
    /// Which of the piece's turns are in the range.
    pub(crate) turns: Range<usize>,
    /// The thread.
    pub thread: Thread,
    /// Whether the session's filter selects the thread, the CPU and the time.
    pub(crate) is_selected: bool,
}

impl Span {
    /// The branches.
    #[inline]
    pub fn branches(&self) -> &[BranchId] {
        &self.piece.batch.branches[self.range.clone()]
    }

    /// The positions among [`branches`](Self::branches) of those whose class is not plain.
    pub fn turns(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.piece.turns[self.turns.clone()].iter().map(|&position| position as usize - self.range.start)
    }

    /// The trace unit.
    pub fn source(&self) -> SourceId {
        self.piece.source
    }

    /// The CPU.
    pub fn cpu(&self) -> Option<Cpu> {
        self.piece.cpu
    }

    /// The time of the branch at `position`, in nanoseconds.
    #[inline]
    pub fn time(&self, position: usize) -> Option<u64> {
        self.piece.timing.shown(*self.piece.times.get(self.range.start + position)?)
    }

    /// The positions of the branches whose time comes straight from a timestamp.
    pub(crate) fn measured(&self) -> impl Iterator<Item = usize> {
        let stamps = if matches!(self.piece.timing, Timing::Real(_)) {
            self.piece.batch.stamps.as_slice()
        } else {
            &[]
        };
        let first = self.range.start + usize::from(self.piece.is_interpolated);
        stamps[stamps.partition_point(|at| at.position < first)..].iter().map(move |at| at.position - first)
    }

    /// The cycle counts, each with how many of the span's branches precede it.
    pub fn cycles(&self) -> impl Iterator<Item = At<u32>> {
        let cycles = &self.piece.batch.cycles;
        let first = cycles.partition_point(|at| at.position <= self.range.start && self.range.start > 0);
        let within = cycles[first..].iter().take_while(|at| at.position <= self.range.end);
        within.map(|at| At { position: at.position - self.range.start, value: at.value })
    }

    /// The part from position `range.start` up to `range.end`.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let range = self.range.start + range.start..self.range.start + range.end;
        let turn_at = |position| self.piece.turns.partition_point(|&turn| (turn as usize) < position);
        Self { turns: turn_at(range.start)..turn_at(range.end), range, ..self.clone() }
    }
}
