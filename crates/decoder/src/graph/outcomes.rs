//! The taken and not-taken bits of any protocol.

/// A queue of branch outcomes: a set bit for each taken one, oldest lowest, under a marker bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Outcomes(pub(super) u64);

impl Outcomes {
    pub const CAPACITY: u32 = 63;
    pub const NONE: Self = Self(1);

    #[inline]
    pub fn new(taken: u64, count: u32) -> Self {
        Self(taken | 1 << count)
    }

    pub fn one(taken: bool) -> Self {
        Self::new(taken.into(), 1)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// Whether the oldest, which there must be, is taken.
    #[inline]
    pub fn is_taken(self) -> bool {
        self.0 & 1 == 1
    }

    /// Removes the oldest, which there must be, on a condition that is too irregular to branch on.
    #[inline]
    pub fn drop_if(&mut self, condition: bool) {
        self.0 >>= u32::from(condition);
    }

    /// Whether there are none and `excuse` is false, in one comparison.
    #[inline]
    pub fn is_empty_unless(self, excuse: bool) -> bool {
        self.0 <= u64::from(!excuse)
    }

    /// Removes the oldest.
    pub fn pop(&mut self) -> Option<bool> {
        let taken = (!self.is_empty()).then_some(self.0 & 1 == 1)?;
        self.0 >>= 1;
        Some(taken)
    }
}

impl std::fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut rest = *self;
        std::iter::from_fn(|| rest.pop()).try_for_each(|taken| f.write_str(if taken { "E" } else { "N" }))
    }
}
