//! The little that one line's look depends on in the lines before it.

/// What each round takes from the one before.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub width: Width,
    pub clock: Clock,
}

/// The width of the callindent column. As in perf it is one running value, which seldom changes.
#[derive(Clone, Copy, Default)]
pub struct Width(u32);

impl Width {
    /// The most that the column can be wider than what it was fitted to.
    pub const SPARE: usize = 36;

    #[inline]
    pub fn fit(&mut self, length: u32) {
        if length > self.0 || length != 0 && length + 52 < self.0 {
            self.0 = (length + 4).next_multiple_of(32);
        }
    }

    #[inline]
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

/// What times are counted from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Absolute,
    /// The first line.
    Relative(Option<u64>),
    /// The line before.
    Delta(Option<u64>),
}

impl Clock {
    /// The time to show on the next line.
    #[inline]
    pub fn show(&mut self, time: u64) -> u64 {
        match self {
            Self::Absolute => time,
            Self::Relative(first) => time.saturating_sub(*first.get_or_insert(time)),
            Self::Delta(last) => time.saturating_sub(last.replace(time).unwrap_or(time)),
        }
    }
}
