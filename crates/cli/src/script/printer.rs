//! Turns rounds into text, on all threads at once.
//!
//! The text of a branch is made once. After that its line is a few copies.

use std::fs::File;
use std::ops::Range;

use anyhow::Result;
use decoder::{BranchId, Class, Event};
use parking_lot::Mutex;
use synth::{Gate, Item, PerBranch, Place, Round, Session, Span, Ticket};

use super::columns::{Columns, Who};
use super::fields::Fields;
use super::format::Format;
use super::text::{Page, SLACK, overwrite_digits};

/// Text is written in pieces of this size when it can be, so that it never leaves the cache.
const WRITE_SIZE: usize = 192 << 10;
/// With this much text waiting, a thread waits for its turn to write.
const PAGE_LIMIT: usize = 16 << 20;
const INDENT: u32 = 4;

/// What all printers share.
pub struct Shared<'a> {
    pub session: &'a Session,
    pub format: &'a Format,
    pub out: &'a File,
    /// The column's width after the last round to pass the layout gate.
    pub width: Mutex<Width>,
    /// Whether anything has been written.
    pub has_output: Mutex<bool>,
}

/// The width of the callindent column. As in perf it is one running value, which seldom changes.
#[derive(Clone, Copy, Default)]
pub struct Width(u32);

impl Width {
    #[inline]
    fn fit(&mut self, length: u32) {
        if length > self.0 || length != 0 && length + 52 < self.0 {
            self.0 = (length + 4).next_multiple_of(32);
        }
    }
}

/// Where the pieces of a branch's line are: one after another, in the printer's store.
#[derive(Clone, Copy)]
struct Pieces {
    start: u32,
    lead: u32,
    label: u32,
    /// 0 if the branch is not shown.
    tail: u32,
}

/// The start of the lines of one source, kept up to date.
#[derive(Default)]
struct Head {
    who: Option<Who>,
    text: Vec<u8>,
    len: usize,
    fraction: Range<usize>,
    shown_time: (u64, u32),
}

/// The text of each branch.
#[derive(Default)]
struct Store {
    pieces: PerBranch<Pieces>,
    text: Vec<u8>,
}

pub struct Printer<'a> {
    shared: &'a Shared<'a>,
    columns: Columns<'a>,
    store: Store,
    heads: Vec<Head>,
    page: Page,
    width: Width,
    /// The length of each indented label in the round.
    lengths: Vec<u32>,
    scratch: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            columns: Columns { system: shared.session.system(), format: shared.format },
            store: Store::default(),
            heads: shared.session.capture().sources.iter().map(|_| Head::default()).collect(),
            page: Page::default(),
            width: Width::default(),
            lengths: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn print(&mut self, round: &Round, ticket: &Ticket) -> Result<()> {
        let (session, format) = (self.shared.session, self.shared.format);
        if format.branches.fields.contains(Fields::CALLINDENT) {
            self.settle_width(round, ticket);
        }
        let mut depths = round.depths.as_slice();
        for item in &round.items {
            self.scratch.clear();
            match item {
                Item::Span(span) => {
                    let depths = depths.split_off(..span.turns().len()).unwrap_or_default();
                    if format.itrace.calls || format.itrace.returns {
                        self.span(span, span.turns(), depths, ticket)?;
                    } else {
                        self.span(span, 0..span.branches().len(), depths, ticket)?;
                    }
                }
                Item::Happening(happening) => match happening.event {
                    Event::Gap(gap) if format.itrace.errors && gap.cause.is_error() => {
                        self.columns.error(&mut self.scratch, happening, gap);
                    }
                    _ => {}
                },
                Item::Instruction(sample)
                    if session.options().filter.selects_code(session.system(), sample.place) =>
                {
                    let who = Who { thread: sample.thread, cpu: sample.cpu, time: sample.time.unwrap_or(0) };
                    self.columns.instruction(&mut self.scratch, sample, who);
                }
                _ => {}
            }
            self.page.push(&self.scratch);
            if self.page.len() >= WRITE_SIZE {
                self.shared.offer(&mut self.page, ticket)?;
            }
        }
        self.shared.write(&mut self.page, ticket)
    }

    /// Takes the column's width from the round before, and leaves it as the round after must find it.
    fn settle_width(&mut self, round: &Round, ticket: &Ticket) {
        let mut depths = round.depths.iter();
        self.lengths.clear();
        for item in &round.items {
            let Item::Span(span) = item else { continue };
            let branches = span.branches();
            self.lengths.extend(span.turns().zip(&mut depths).map(|(position, depth)| {
                let label = self.store.pieces(branches[position], self.shared, self.columns).label;
                if label == 0 { 0 } else { depth * INDENT + label }
            }));
        }
        ticket.wait(Gate::Layout);
        let mut width = self.shared.width.lock();
        self.width = *width;
        *width = self.lengths.iter().fold(*width, |mut width, &length| {
            width.fit(length);
            width
        });
        drop(width);
        ticket.pass(Gate::Layout);
    }

    /// Prints the branches at `positions`, which include all the turns.
    fn span(
        &mut self,
        span: &Span,
        positions: impl Iterator<Item = usize>,
        depths: &[u32],
        ticket: &Ticket,
    ) -> Result<()> {
        let Self { shared, columns, store, page, .. } = self;
        let head = &mut self.heads[span.source().0 as usize];
        let who = |time| Who { thread: span.thread, cpu: span.cpu(), time };
        head.show(who(span.time(0).unwrap_or(0)), *columns);
        let (branches, is_timed) = (span.branches(), !head.fraction.is_empty());
        let (mut depths, mut width, mut write_at) = (depths.iter(), self.width, page.len() + WRITE_SIZE);
        for position in positions {
            let id = branches[position];
            let Pieces { start, lead, label, tail } = store.pieces(id, shared, *columns);
            let depth = if id.class() == Class::Plain { None } else { depths.next() };
            if tail == 0 {
                continue;
            }
            if is_timed && let Some(time) = span.time(position) {
                head.set_time(who(time), *columns);
            }
            let text = &store.text[start as usize..];
            let [lead, label, tail] = [lead, label, tail].map(|length| length as usize);
            let indent = depth.filter(|_| label > 0).map(|depth| depth * INDENT);
            indent.inspect(|indent| width.fit(indent + label as u32));
            let column = width.0 as usize;

            let mut line = page.line(head.len + lead + column + tail);
            line.copy::<80>(&head.text, head.len);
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
            if page.len() >= write_at {
                shared.offer(page, ticket)?;
                write_at = page.len() + WRITE_SIZE;
            }
        }
        self.width = width;
        Ok(())
    }
}

impl Shared<'_> {
    /// Writes `page` if it is its turn, or if it must not grow any more.
    fn offer(&self, page: &mut Page, ticket: &Ticket) -> Result<()> {
        if ticket.is_due(Gate::Output) || page.len() >= PAGE_LIMIT {
            self.write(page, ticket)
        } else {
            Ok(())
        }
    }

    fn write(&self, page: &mut Page, ticket: &Ticket) -> Result<()> {
        ticket.wait(Gate::Output);
        *self.has_output.lock() |= page.len() > 0;
        Ok(page.write_to(self.out)?)
    }
}

impl Store {
    #[inline]
    fn pieces(&mut self, id: BranchId, shared: &Shared, columns: Columns) -> Pieces {
        *self.pieces.get(id, || {
            let (session, text) = (shared.session, &mut self.text);
            let branch = &session.branches()[id];
            if !shared.format.shows(branch)
                || !session.options().filter.selects_code(session.system(), Place::source(branch))
            {
                return Pieces { start: 0, lead: 0, label: 0, tail: 0 };
            }
            text.truncate(text.len().saturating_sub(SLACK));
            let start = text.len() as u32;
            let [lead, label, tail] = [Columns::lead, Columns::label, Columns::tail].map(|append| {
                let before = text.len();
                append(&columns, text, branch);
                (text.len() - before) as u32
            });
            text.extend([0; SLACK]);
            Pieces { start, lead, label, tail }
        })
    }
}

impl Head {
    fn show(&mut self, who: Who, columns: Columns) {
        if self.who.is_none_or(|shown| (shown.thread, shown.cpu) != (who.thread, who.cpu)) {
            self.rebuild(who, columns);
        }
    }

    #[inline]
    fn set_time(&mut self, who: Who, columns: Columns) {
        let time = columns.format.split_time(who.time);
        if time.0 != self.shown_time.0 {
            self.rebuild(who, columns);
        } else if time != self.shown_time {
            overwrite_digits(&mut self.text[self.fraction.clone()], time.1);
            self.shown_time = time;
        }
    }

    #[cold]
    fn rebuild(&mut self, who: Who, columns: Columns) {
        self.text.clear();
        self.fraction = columns.head(&mut self.text, &columns.format.branches, who, 1);
        (self.who, self.len, self.shown_time) =
            (Some(who), self.text.len(), columns.format.split_time(who.time));
        self.text.extend([0; SLACK]);
    }
}
