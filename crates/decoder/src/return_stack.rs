//! The hardware's own record of calls, which lets it leave the targets of returns out of the trace.

use crate::BranchId;
use crate::graph::Cursor;

/// More calls than any hardware keeps: Intel PT has 64, and ETM 15.
const KEPT: usize = 128;

/// The nodes of the latest calls that have not returned. Older ones are overwritten, and sound trace never asks for them.
pub(crate) struct ReturnStack {
    calls: [Cursor; KEPT],
    depth: usize,
}

impl Default for ReturnStack {
    fn default() -> Self {
        Self { calls: [Cursor::default(); KEPT], depth: 0 }
    }
}

impl ReturnStack {
    /// Takes the condition as a value, since it is too irregular to branch on.
    #[inline]
    pub fn push_if(&mut self, is_call: bool, node: Cursor) {
        self.calls[self.depth % KEPT] = node;
        self.depth += usize::from(is_call);
    }

    /// Pushes `node` if its `branch` is a call, and pops if it is a return.
    #[inline]
    pub fn follow(&mut self, branch: BranchId, node: Cursor) {
        self.calls[self.depth % KEPT] = node;
        self.depth = (self.depth as isize + branch.nesting()).max(0) as usize;
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Cursor> {
        let top = self.top();
        self.pop_if(true);
        top
    }

    #[inline]
    pub fn pop_if(&mut self, is_return: bool) {
        self.depth = self.depth.saturating_sub(is_return.into());
    }

    #[inline]
    pub fn top(&self) -> Option<Cursor> {
        Some(self.calls[self.depth.checked_sub(1)? % KEPT])
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }
}
