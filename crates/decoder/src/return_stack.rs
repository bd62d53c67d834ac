//! The hardware's own record of calls, which lets it leave the targets of returns out of the trace.

use crate::graph::Cursor;

/// The nodes of the last `N - 1` calls that have not returned.
pub(crate) struct ReturnStack<const N: usize> {
    calls: [Cursor; N],
    top: usize,
    len: usize,
}

impl<const N: usize> Default for ReturnStack<N> {
    fn default() -> Self {
        Self { calls: [Cursor::default(); N], top: 0, len: 0 }
    }
}

impl<const N: usize> ReturnStack<N> {
    /// Takes the condition as a value, since it is too irregular to branch on.
    #[inline]
    pub fn push_if(&mut self, is_call: bool, node: Cursor) {
        self.calls[self.top % N] = node;
        self.top = (self.top + usize::from(is_call)) % N;
        self.len = (self.len + usize::from(is_call)).min(N - 1);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Cursor> {
        self.len = self.len.checked_sub(1)?;
        self.top = (self.top + N - 1) % N;
        Some(self.calls[self.top])
    }

    #[inline]
    pub fn pop_if(&mut self, is_return: bool) {
        let count = usize::from(is_return).min(self.len);
        (self.top, self.len) = ((self.top + N - count) % N, self.len - count);
    }

    #[inline]
    pub fn top(&self) -> Option<Cursor> {
        (self.len > 0).then(|| self.calls[(self.top + N - 1) % N])
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}
