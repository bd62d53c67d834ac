//! `-F ipc`: instructions per cycle, since the last line that showed them.

use std::io::{self, Write};

use capture::Protocol;
use decoder::Class;
use synth::{Place, Span};

use super::columns::Columns;
use super::spans::{SpanPrinter, Target};

/// What one source has run since its last line with a figure.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    instructions: u64,
    cycles: u64,
}

impl Tally {
    /// Prints `span` a branch at a time, and adds a figure to each line that the cycles are known up to.
    pub fn print(
        &mut self,
        span: &Span,
        mut depths: &[u32],
        printer: &mut SpanPrinter,
        columns: Columns,
        to: Target,
    ) -> io::Result<()> {
        let Target { page, layout, sink, ticket } = to;
        let (session, lists_instructions) = (columns.session, columns.format.lists_instructions());
        // An estimate holds for no branch in particular, so it waits for the next line.
        let is_estimate =
            matches!(session.source(span.source()).protocol, Protocol::Pt(config) if !config.cyc);
        let (mut counts, mut text) = (span.cycles().peekable(), Vec::new());
        for (position, &id) in span.branches().iter().enumerate() {
            let (branch, before) = (&session.branches()[id], page.len());
            let to = Target { page, layout, sink, ticket };
            if lists_instructions {
                printer.instructions(span, position..position + 1, to)?;
            } else {
                let depth = depths.split_off(..usize::from(id.class() != Class::Plain)).unwrap_or_default();
                printer.branches(span, [(position, id)].into_iter(), depth, to)?;
            }
            let counted = std::iter::from_fn(|| counts.next_if(|at| at.position <= position + 1));
            let cycles = counted.map(|at| u64::from(at.value)).reduce(u64::saturating_add);
            self.instructions += u64::from(branch.instructions);
            self.cycles += cycles.unwrap_or(0);
            if page.len() == before || self.cycles == 0 || cycles.is_none() && !is_estimate {
                continue;
            }
            let Self { instructions, cycles } = std::mem::take(self);
            if instructions > 0 {
                // On the line of a branch, the fields that look into the binary come after it.
                text.clear();
                if lists_instructions {
                    text.push(b'\n');
                } else {
                    columns.inside_binary(&mut text, Place::source(branch), branch.isa);
                }
                let (rest, percent) = (text.len(), instructions * 100 / cycles);
                write!(text, " \t IPC: {}.{:02} ({instructions}/{cycles}) ", percent / 100, percent % 100)?;
                page.insert(rest, &text[rest..]);
            }
        }
        Ok(())
    }
}
