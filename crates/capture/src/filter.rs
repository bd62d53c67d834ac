//! The address filters that Intel PT was recorded with.

use std::ops::Range;

/// A range of code that is traced, or that stops the trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressFilter {
    /// Whether tracing stops for good in it. Otherwise only such ranges are traced.
    pub stops: bool,
    /// The binary, unless it is the kernel.
    pub file: Option<String>,
    /// Offsets in the binary, or addresses in the kernel.
    pub range: Range<u64>,
}

impl AddressFilter {
    /// Reads the form that perf gives the kernel: `filter 0x1139/0x2b@/bin/app,stop 0xffffffff81000000/0x10`.
    pub(crate) fn parse_all(text: &str) -> Vec<Self> {
        let number = |text: &str| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok();
        let parse = |text: &str| {
            let (action, place) = text.trim().split_once(' ')?;
            let (range, file) =
                place.split_once('@').map_or((place, None), |(range, file)| (range, Some(file)));
            let (start, size) = range.split_once('/')?;
            let range = number(start)?..number(start)?.checked_add(number(size)?)?;
            Some(Self { stops: action.ends_with("stop"), file: file.map(|file| file.trim().into()), range })
        };
        text.split(',').filter_map(parse).collect()
    }

    /// Whether `filters` keep the code at `offset` in `file` out of the trace.
    pub fn exclude(filters: &[Self], file: Option<&str>, offset: u64) -> bool {
        let covers = |filter: &Self| filter.file.as_deref() == file && filter.range.contains(&offset);
        let mut traced = filters.iter().filter(|filter| !filter.stops).peekable();
        filters.iter().any(|filter| filter.stops && covers(filter))
            || traced.peek().is_some() && !traced.any(covers)
    }
}
