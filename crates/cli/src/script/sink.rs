//! Where the text goes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use synth::{Gate, Ticket};

use super::page::Page;

/// Text is written in pieces of this size when it can be, so that it never leaves the cache.
pub const WRITE_SIZE: usize = 192 << 10;
/// With this much text waiting, a thread waits for its turn to write.
const PAGE_LIMIT: usize = 8 << 20;

pub struct Sink<'a> {
    out: &'a File,
    /// For `--tail`: how many events to keep, and the latest.
    tail: Option<(usize, Mutex<VecDeque<Vec<u8>>>)>,
    has_output: AtomicBool,
}

impl<'a> Sink<'a> {
    pub fn new(out: &'a File, tail: Option<usize>) -> Self {
        Self { out, tail: tail.map(|count| (count, Mutex::default())), has_output: AtomicBool::new(false) }
    }

    pub fn page(&self) -> Page {
        Page::new(self.tail.is_some())
    }

    /// Writes `page` if it is its turn, or if it must not grow any more.
    pub fn offer(&self, page: &mut Page, ticket: &Ticket) -> io::Result<()> {
        if ticket.is_due(Gate::Output) || page.len() >= PAGE_LIMIT {
            self.write(page, ticket)
        } else {
            Ok(())
        }
    }

    pub fn write(&self, page: &mut Page, ticket: &Ticket) -> io::Result<()> {
        ticket.wait(Gate::Output);
        self.has_output.fetch_or(page.len() > 0, Ordering::Relaxed);
        match &self.tail {
            None => { self.out }.write_all(page.text())?,
            Some((count, latest)) => {
                let mut latest = latest.lock();
                latest.extend(page.last_events(*count).map(Vec::from));
                let excess = latest.len().saturating_sub(*count);
                latest.drain(..excess);
            }
        }
        page.clear();
        Ok(())
    }

    /// Whether `--tail` has fewer events than it wants.
    pub fn wants_more(&self) -> bool {
        self.tail.as_ref().is_some_and(|(count, latest)| latest.lock().len() < *count)
    }

    /// Writes what was held back, and returns whether there was any output.
    pub fn finish(mut self) -> io::Result<bool> {
        if let Some((_, latest)) = self.tail {
            self.out.write_all(&Vec::from(latest.into_inner()).concat())?;
        }
        Ok(self.has_output.into_inner())
    }
}
