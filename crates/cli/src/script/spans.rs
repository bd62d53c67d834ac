//! The lines of branches, and of every instruction: nearly all that is ever printed.
//!
//! The text for a branch is made once. After that a line is a few copies.

use std::io;
use std::ops::Range;

use decoder::Class;
use synth::{Item, PerBranch, Place, Round, Span, Ticket};

use super::columns::{Columns, Who};
use super::head::Head;
use super::layout::{Layout, Width};
use super::pieces::{BranchTexts, Pieces};
use super::sink::{Sink, WRITE_SIZE};
use super::text::{Page, Pen, SLACK};
use crate::output::DEEPEST_INDENT;

#[inline]
fn indent(depth: u32) -> u32 {
    4 * depth.min(DEEPEST_INDENT)
}

/// How many branches are printed between checks of the page.
const BATCH: usize = 256;

/// Where text goes, with what its look depends on.
pub struct Target<'a> {
    pub page: &'a mut Page,
    pub layout: &'a mut Layout,
    pub sink: &'a Sink<'a>,
    pub ticket: &'a Ticket<'a>,
}

impl Target<'_> {
    /// The last line stays on the page, where the caller may add to it.
    fn offer_if(&mut self, has_more: bool) -> io::Result<()> {
        if has_more && self.page.len() >= WRITE_SIZE {
            self.sink.offer(self.page, self.ticket)
        } else {
            Ok(())
        }
    }
}

pub struct SpanPrinter<'a> {
    columns: Columns<'a>,
    /// For each source.
    heads: Vec<Head>,
    texts: BranchTexts,
    /// The start and length of the text of each instruction in a run.
    runs: PerBranch<Box<[(u32, u32)]>>,
}

impl<'a> SpanPrinter<'a> {
    pub fn new(columns: Columns<'a>) -> Self {
        let heads = columns.session.capture().sources.iter().map(|_| Head::default()).collect();
        Self { columns, heads, texts: BranchTexts::default(), runs: PerBranch::default() }
    }

    /// Gives the length of each label in `round` with its indent, or 0 where there is none.
    pub fn measure(&mut self, round: &Round, lengths: &mut Vec<u32>) {
        let mut depths = round.depths.as_slice();
        for item in &round.items {
            let Item::Span(span) = item else { continue };
            let (branches, depths) =
                (span.branches(), depths.split_off(..span.turns().len()).unwrap_or_default());
            lengths.extend(span.turns().zip(depths).map(|(position, depth)| {
                let label = self.texts.get(branches[position], &self.columns).label;
                u32::from(label > 0) * (indent(*depth) + label)
            }));
        }
    }

    /// Prints the branches at `positions`, which include all the turns.
    pub fn branches<P>(
        &mut self,
        span: &Span,
        mut positions: P,
        mut depths: &[u32],
        mut to: Target,
    ) -> io::Result<()>
    where
        P: ExactSizeIterator<Item = usize> + Clone,
    {
        let (columns, branches) = (&self.columns, span.branches());
        let head = &mut self.heads[span.source().0 as usize];
        head.show(Who { thread: span.thread, cpu: span.cpu(), time: 0 }, &columns.format.branches, *columns);
        while positions.len() > 0 {
            let deepest = depths.iter().take(BATCH).max().map_or(0, |&depth| indent(depth)) as usize;
            let widest = to.layout.width.get().max(deepest);
            let count = if to.page.keeps_starts() { 1 } else { (WRITE_SIZE / (widest + 1)).clamp(1, BATCH) };
            let batch = positions.clone().take(count);
            positions.nth(count - 1);
            batch.clone().for_each(|position| _ = self.texts.get(branches[position], columns));

            let longest = head.longest() + widest + 2 * self.texts.longest + Width::SPARE;
            let lines =
                Lines { span, columns, texts: &self.texts, head, layout: to.layout, depths: &mut depths };
            to.page.add(count * longest, |pen| match lines.head.has_time() {
                true => lines.copy::<true>(batch, pen),
                false => lines.copy::<false>(batch, pen),
            });
            to.offer_if(positions.len() > 0)?;
        }
        Ok(())
    }

    /// Prints every instruction of the runs at `positions`.
    pub fn instructions(&mut self, span: &Span, positions: Range<usize>, mut to: Target) -> io::Result<()> {
        let (columns, style, store) =
            (&self.columns, &self.columns.format.instructions, &mut self.texts.store);
        let head = &mut self.heads[span.source().0 as usize];
        head.show(Who { thread: span.thread, cpu: span.cpu(), time: 0 }, style, *columns);
        for (position, &id) in positions.clone().zip(&span.branches()[positions.clone()]) {
            let run = self.runs.get(id, || {
                let run = &columns.session.branches()[id];
                let places =
                    run.walk(columns.system()).map(|it| Place { address: it.address, region: run.region });
                let shown = places.filter(|&place| columns.selects(place));
                shown
                    .map(|place| store.add(|text| columns.instruction(text, place, run.isa, &[], &[])))
                    .collect()
            });
            let time = span.time(position).filter(|_| head.has_time());
            for &(start, length) in run {
                time.inspect(|&time| head.set_time(to.layout.clock.show(time), style, columns));
                let (text, length) = (&store.text()[start as usize..], length as usize);
                to.page.add(head.longest() + length, |pen| head.copy(pen).copy::<SLACK>(text, length));
            }
            to.offer_if(position + 1 < positions.end)?;
        }
        Ok(())
    }
}

/// What the inner loop reads and changes.
struct Lines<'a, 'b> {
    span: &'a Span,
    columns: &'a Columns<'a>,
    texts: &'a BranchTexts,
    head: &'a mut Head,
    layout: &'a mut Layout,
    depths: &'a mut &'b [u32],
}

impl Lines<'_, '_> {
    /// The text of every branch must have been made, and `pen` must have room.
    #[inline(never)]
    fn copy<const TIMED: bool>(self, positions: impl Iterator<Item = usize>, mut pen: Pen<'_>) -> Pen<'_> {
        let Self { span, columns, head, .. } = self;
        // Locals stay in registers.
        let (branches, pieces, store) =
            (span.branches(), self.texts.pieces.as_slice(), self.texts.store.text());
        let (mut width, mut depths) = (self.layout.width, *self.depths);
        for position in positions {
            let id = branches[position];
            let Pieces { start, lead, label, tail } = pieces[id.index()];
            let depth = depths.first().copied().unwrap_or(0);
            depths = depths.get(usize::from(id.class() != Class::Plain)..).unwrap_or_default();
            if tail == 0 {
                continue;
            }
            if TIMED && let Some(time) = span.time(position) {
                head.set_time(self.layout.clock.show(time), &columns.format.branches, columns);
            }
            pen = head.copy(pen);
            let mut text = &store[start as usize..];
            if lead > 0 {
                pen = pen.copy::<64>(text, lead as usize);
                text = &text[lead as usize..];
            }
            if label > 0 {
                width.fit(indent(depth) + label);
                pen = pen.column(width.get(), Some((indent(depth) as usize, text, label as usize)));
                text = &text[label as usize..];
            } else {
                pen = pen.column(width.get(), None);
            }
            pen = pen.copy::<SLACK>(text, tail as usize);
        }
        (self.layout.width, *self.depths) = (width, depths);
        pen
    }
}
