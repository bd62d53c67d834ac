//! The start of a line, which differs from the last one's in a few digits at most.

use std::ops::Range;

use super::columns::{Columns, Who};
use super::format::Style;
use super::text::{Line, SLACK, overwrite_digits};

#[derive(Default)]
pub struct Head {
    who: Option<Who>,
    text: Vec<u8>,
    fraction: Range<usize>,
    shown_time: (u64, u32),
}

impl Head {
    /// Makes it the head of `who`'s lines, in the one style that it is used for.
    pub fn show(&mut self, who: Who, style: &Style, columns: Columns) {
        if self.who.is_none_or(|shown| (shown.thread, shown.cpu) != (who.thread, who.cpu)) {
            self.rebuild(who, style, columns);
        }
    }

    pub fn has_time(&self) -> bool {
        !self.fraction.is_empty()
    }

    #[inline]
    pub fn set_time(&mut self, time: u64, style: &Style, columns: Columns) {
        let shown = columns.format.split_time(time);
        if shown == self.shown_time {
        } else if shown.0 == self.shown_time.0 {
            overwrite_digits(&mut self.text[self.fraction.clone()], shown.1);
            self.shown_time = shown;
        } else if let Some(who) = self.who {
            self.rebuild(Who { time, ..who }, style, columns);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.text.len() - SLACK
    }

    #[inline(always)]
    pub fn copy_to(&self, line: &mut Line) {
        line.copy::<80>(&self.text, self.len());
    }

    #[cold]
    fn rebuild(&mut self, who: Who, style: &Style, columns: Columns) {
        self.text.clear();
        self.fraction = columns.head(&mut self.text, style, who, 1);
        self.text.extend([0; SLACK]);
        (self.who, self.shown_time) = (Some(who), columns.format.split_time(who.time));
    }
}
