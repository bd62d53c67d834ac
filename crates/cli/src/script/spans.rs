//! The lines of branches, and of every instruction: nearly all that is ever printed.
//!
//! The text for a branch is made once. After that a line is a few copies.

use std::io;
use std::ops::Range;

use decoder::{BranchId, Class};
use synth::{Item, PerBranch, Place, Round, Span, Ticket};

use super::columns::{Columns, Who};
use super::head::Head;
use super::layout::Layout;
use super::sink::{Sink, WRITE_SIZE};
use super::text::{Page, Store};

const INDENT: u32 = 4;

/// The lengths of the pieces of a branch's line, which lie one after another in the store.
#[derive(Clone, Copy, Default)]
struct Pieces {
    start: u32,
    lead: u32,
    label: u32,
    /// 0 if the branch is not shown.
    tail: u32,
}

/// Where text goes, with what its look depends on.
pub struct Target<'a> {
    pub page: &'a mut Page,
    pub layout: &'a mut Layout,
    pub sink: &'a Sink<'a>,
    pub ticket: &'a Ticket<'a>,
}

pub struct SpanPrinter<'a> {
    columns: Columns<'a>,
    /// For each source.
    heads: Vec<Head>,
    store: Store,
    branches: PerBranch<Pieces>,
    /// The start and length of the text of each instruction in a run.
    runs: PerBranch<Box<[(u32, u32)]>>,
}

impl<'a> SpanPrinter<'a> {
    pub fn new(columns: Columns<'a>) -> Self {
        let heads = columns.session.capture().sources.iter().map(|_| Head::default()).collect();
        Self {
            columns,
            heads,
            store: Store::default(),
            branches: PerBranch::default(),
            runs: PerBranch::default(),
        }
    }

    /// Gives the length of each label in `round` with its indent, or 0 where there is none.
    pub fn measure(&mut self, round: &Round, lengths: &mut Vec<u32>) {
        let mut depths = round.depths.iter();
        for item in &round.items {
            let Item::Span(span) = item else { continue };
            let branches = span.branches();
            lengths.extend(span.turns().zip(&mut depths).map(|(position, depth)| {
                let label =
                    pieces(&mut self.branches, &mut self.store, branches[position], self.columns).label;
                if label == 0 { 0 } else { depth * INDENT + label }
            }));
        }
    }

    /// Prints the branches at `positions`, which include all the turns.
    #[inline(never)]
    pub fn branches(
        &mut self,
        span: &Span,
        positions: impl Iterator<Item = usize>,
        depths: &[u32],
        to: Target,
    ) -> io::Result<()> {
        let (columns, style) = (self.columns, &self.columns.format.branches);
        let head = &mut self.heads[span.source().0 as usize];
        head.show(Who { thread: span.thread, cpu: span.cpu(), time: 0 }, style, columns);
        let (branches, is_timed) = (span.branches(), head.has_time());
        let (mut depths, mut layout, mut write_at) = (depths.iter(), *to.layout, to.page.len() + WRITE_SIZE);
        for position in positions {
            let id = branches[position];
            let Pieces { start, lead, label, tail } =
                pieces(&mut self.branches, &mut self.store, id, columns);
            let depth = if id.class() == Class::Plain { None } else { depths.next() };
            if tail == 0 {
                continue;
            }
            if is_timed && let Some(time) = span.time(position) {
                head.set_time(layout.clock.show(time), style, columns);
            }
            let text = self.store.from(start);
            let [lead, label, tail] = [lead, label, tail].map(|length| length as usize);
            let indent = depth.filter(|_| label > 0).map(|depth| depth * INDENT);
            indent.inspect(|indent| layout.width.fit(indent + label as u32));
            let column = layout.width.get();

            let mut line = to.page.line(head.len() + lead + column + tail);
            head.copy_to(&mut line);
            if lead > 0 {
                line.copy::<32>(text, lead);
            }
            if let Some(indent) = indent {
                line.spaces(indent as usize, column);
                line.copy::<64>(&text[lead..], label);
                line.spaces(column - indent as usize - label, column);
            } else if column > 0 {
                line.spaces(column, column);
            }
            line.copy::<128>(&text[lead + label..], tail);
            drop(line);
            if to.page.len() >= write_at {
                to.sink.offer(to.page, to.ticket)?;
                write_at = to.page.len() + WRITE_SIZE;
            }
        }
        *to.layout = layout;
        Ok(())
    }

    /// Prints every instruction of the runs at `positions`.
    pub fn instructions(&mut self, span: &Span, positions: Range<usize>, to: Target) -> io::Result<()> {
        let (columns, style) = (self.columns, &self.columns.format.instructions);
        let head = &mut self.heads[span.source().0 as usize];
        head.show(Who { thread: span.thread, cpu: span.cpu(), time: 0 }, style, columns);
        let mut write_at = to.page.len() + WRITE_SIZE;
        for (position, &id) in positions.clone().zip(&span.branches()[positions]) {
            let run = self.runs.get(id, || {
                let run = &columns.session.branches()[id];
                let places =
                    run.walk(columns.system()).map(|it| Place { address: it.address, region: run.region });
                let shown = places.filter(|&place| columns.selects(place));
                shown
                    .map(|place| self.store.add(|text| columns.instruction(text, place, run.isa, &[], &[])))
                    .collect()
            });
            for &(start, length) in run {
                if head.has_time()
                    && let Some(time) = span.time(position)
                {
                    head.set_time(to.layout.clock.show(time), style, columns);
                }
                let mut line = to.page.line(head.len() + length as usize);
                head.copy_to(&mut line);
                line.copy::<128>(self.store.from(start), length as usize);
            }
            if to.page.len() >= write_at {
                to.sink.offer(to.page, to.ticket)?;
                write_at = to.page.len() + WRITE_SIZE;
            }
        }
        Ok(())
    }
}

#[inline]
fn pieces(known: &mut PerBranch<Pieces>, store: &mut Store, id: BranchId, columns: Columns) -> Pieces {
    *known.get(id, || {
        let branch = &columns.session.branches()[id];
        if !columns.format.shows(branch) || !columns.selects(Place::source(branch)) {
            return Pieces::default();
        }
        let (start, lead) = store.add(|text| columns.lead(text, branch));
        let (_, label) = store.add(|text| columns.label(text, branch));
        let (_, tail) = store.add(|text| columns.tail(text, branch));
        Pieces { start, lead, label, tail }
    })
}
