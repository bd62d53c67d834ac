//! What a recorder looks for in the kernel's records as it passes them on.

use super::layout::kind;
use super::wire::Cursor;
use super::{Aux, change};
use crate::{Change, Map, Origin};

/// A record from the kernel's ring buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LiveRecord {
    /// A sample.
    Sample,
    /// A mapping, without its origin.
    Map(Map),
    /// A stretch of trace is complete.
    Aux(Aux),
    /// This many records did not fit in the ring buffer.
    Lost(u64),
    /// Anything else.
    Other,
}

impl LiveRecord {
    /// Reads a run of whole records.
    pub fn all(records: &[u8]) -> impl Iterator<Item = Self> {
        let mut rest = Cursor(records);
        std::iter::from_fn(move || {
            let (kind, misc, body) = rest.record()?;
            Some(Self::parse(kind, misc, body).unwrap_or(Self::Other))
        })
    }

    fn parse(kind: u32, misc: u16, mut body: Cursor) -> Option<Self> {
        match kind {
            kind::SAMPLE => Some(Self::Sample),
            kind::AUX => Aux::parse(body).map(Self::Aux),
            kind::LOST => Some(Self::Lost(body.words(2)?[1])),
            kind::MMAP | kind::MMAP2 => match change::parse(kind, misc, Origin::default(), body)? {
                Change::Map(map) => Some(Self::Map(map)),
                _ => None,
            },
            _ => None,
        }
    }
}
