//! Counts that need no order and no stack, so that every thread works on its own.

use decoder::{Branch, BranchId, Cause, Event};

use crate::catalog::Weights;
use crate::merge::{Merged, Merger};
use crate::piece::Piece;
use crate::pipeline::Decoded;
use crate::{Counts, Filter, Place, Result, Session, Summary};

impl Session {
    /// Decodes everything, and counts what each source executed, as far as the filter selects it.
    pub fn count(&self) -> Result<(Vec<Counts>, Summary)> {
        let sources = self.capture().sources.len();
        let start = || (Weights::default(), vec![Counts::default(); sources]);
        let (states, summary) = self.in_any_order(start, |(weights, counts), decoded| {
            let counts = &mut counts[decoded.source.0 as usize];
            weights.update(self.branches());
            if self.options().filter == Filter::default() {
                *counts += everything(&decoded, weights);
                return Some(decoded.batch);
            }
            self.selected(decoded, weights, |ids, weights| {
                let chosen = |&&id: &&BranchId| self.selects_run(&self.branches()[id]);
                *counts += ids.iter().filter(chosen).map(|&id| weights.of(id)).sum();
            });
            None
        });
        let of_source = |source: usize| states.iter().map(|(_, counts)| counts[source]).sum();
        Ok(((0..sources).map(of_source).collect(), summary))
    }

    /// Decodes everything, and counts how often each distinct branch that the filter selects was
    /// passed. They come in order of mapping and address.
    pub fn profile(&self) -> Result<(Vec<(Branch, u64)>, Summary)> {
        let (states, summary) =
            self.in_any_order(<(Weights, Vec<u64>)>::default, |(weights, passes), decoded| {
                passes.resize(self.branches().len(), 0);
                let mut count = |ids: &[BranchId]| ids.iter().for_each(|id| passes[id.index()] += 1);
                if self.options().filter == Filter::default() {
                    count(&decoded.batch.branches);
                    return Some(decoded.batch);
                }
                self.selected(decoded, weights, |ids, _| count(ids));
                None
            });
        let passes = |index: usize| states.iter().filter_map(|(_, passes)| passes.get(index)).sum();
        let counted = self.branches().since(0).enumerate().map(|(index, &branch)| (branch, passes(index)));
        let mut profile: Vec<_> =
            counted.filter(|(branch, passes)| *passes > 0 && self.selects_run(branch)).collect();
        profile.sort_unstable_by_key(|(it, _)| {
            (it.region, it.start, it.from, it.to, it.to_region, it.kind as u8, it.flags.bits())
        });
        profile.dedup_by(|(branch, passes), (kept, total)| {
            *total += if branch == kept { *passes } else { 0 };
            branch == kept
        });
        Ok((profile, summary))
    }

    fn selects_run(&self, branch: &Branch) -> bool {
        self.options().filter.selects_code(self.system(), Place::source(branch))
    }

    /// Gives `take` the branches of the threads, CPUs and times that the filter selects.
    fn selected(&self, decoded: Decoded, weights: &mut Weights, mut take: impl FnMut(&[BranchId], &Weights)) {
        let mut merger = Merger::new(self, std::num::NonZeroU64::MIN);
        merger.push(Piece { stream: crate::plan::StreamId(0), ..Piece::new(decoded, self, weights) });
        while let Some(merged) = merger.next(u64::MAX) {
            if let Merged::Span(span) = merged
                && span.is_selected
            {
                take(span.branches(), weights);
            }
        }
    }
}

fn everything(Decoded { batch, .. }: &Decoded, weights: &Weights) -> Counts {
    let mut counts = weights.sum(&batch.branches);
    counts.cycles = batch.cycles.iter().map(|at| u64::from(at.value)).sum();
    for at in &batch.events {
        if let Event::Gap(gap) = at.value.event
            && let Cause::Elided(instructions) = gap.cause
        {
            counts.instructions += u64::from(instructions);
        }
    }
    counts
}
