//! Building text quickly.

/// Appending to a line, without the cost of `core::fmt`.
pub trait Append {
    fn text(&mut self, text: &str);
    fn spaces(&mut self, count: usize);
    /// Lower-case hexadecimal, padded on the left to `width`.
    fn hex(&mut self, value: u64, width: usize);

    /// Pads by bytes, as perf does.
    fn right(&mut self, text: &str, width: usize) {
        self.spaces(width.saturating_sub(text.len()));
        self.text(text);
    }

    fn left(&mut self, text: &str, width: usize) {
        self.text(text);
        self.spaces(width.saturating_sub(text.len()));
    }

    fn decimal(&mut self, value: impl itoa::Integer, width: usize) {
        self.right(itoa::Buffer::new().format(value), width);
    }
}

impl Append for Vec<u8> {
    fn text(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    fn spaces(&mut self, count: usize) {
        self.resize(self.len() + count, b' ');
    }

    fn hex(&mut self, value: u64, width: usize) {
        let count = (value | 1).ilog2() as usize / 4 + 1;
        let digits: [u8; 16] =
            std::array::from_fn(|at| b"0123456789abcdef"[(value >> (60 - 4 * at)) as usize & 15]);
        self.spaces(width.saturating_sub(count));
        self.extend_from_slice(&digits[16 - count..]);
    }
}

/// Fills `field` with the last digits of `value`.
#[inline]
pub fn overwrite_digits(field: &mut [u8], mut value: u32) {
    for digit in field.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}

/// How far a copy may run past the end of its source and its destination.
pub const SLACK: usize = 128;

/// Output that is assembled from ready pieces.
///
/// A piece is copied in blocks of fixed size, which is a few vector moves where an exact copy is a
/// call and a mispredicted branch. The excess is overwritten by the next piece.
pub struct Page {
    bytes: Vec<u8>,
    len: usize,
    /// Where each event starts, if that is wanted.
    starts: Option<Vec<usize>>,
}

impl Page {
    pub fn new(keeps_starts: bool) -> Self {
        Self { bytes: Vec::new(), len: 0, starts: keeps_starts.then(Vec::new) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The text of each of the last `count` events.
    pub fn last_events(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        let starts = self.starts.as_deref().unwrap_or_default();
        let starts = &starts[starts.len().saturating_sub(count)..];
        let ends = starts.iter().skip(1).chain([&self.len]);
        starts.iter().zip(ends).map(|(&start, &end)| &self.bytes[start..end])
    }

    pub fn clear(&mut self) {
        self.len = 0;
        self.starts.iter_mut().for_each(Vec::clear);
    }

    /// Room for an event of up to `length` bytes.
    #[inline]
    pub fn line(&mut self, length: usize) -> Line<'_> {
        let needed = self.len + length + SLACK;
        if needed > self.bytes.len() {
            self.grow(needed);
        }
        if let Some(starts) = &mut self.starts {
            starts.push(self.len);
        }
        Line { room: &mut self.bytes[self.len..], used: 0, page_len: &mut self.len }
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        self.bytes.resize(needed.next_multiple_of(16 << 10), 0);
    }

    /// Adds `text` to the last event, `from_end` bytes before its end.
    pub fn insert(&mut self, from_end: usize, text: &[u8]) {
        let at = self.len - from_end;
        self.grow(self.bytes.len().max(self.len + text.len()));
        self.bytes.copy_within(at..self.len, at + text.len());
        self.bytes[at..][..text.len()].copy_from_slice(text);
        self.len += text.len();
    }

    pub fn push(&mut self, text: &[u8]) {
        if !text.is_empty() {
            let mut line = self.line(text.len());
            line.room[..text.len()].copy_from_slice(text);
            line.used = text.len();
        }
    }
}

/// Pieces of text that are kept, with the slack that copying them needs.
pub struct Store(Vec<u8>);

impl Default for Store {
    fn default() -> Self {
        Self(vec![0; SLACK])
    }
}

impl Store {
    /// Keeps what `append` adds, and returns its start and length.
    pub fn add(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> (u32, u32) {
        let start = self.0.len() - SLACK;
        self.0.truncate(start);
        append(&mut self.0);
        let length = self.0.len() - start;
        self.0.extend([0; SLACK]);
        (start as u32, length as u32)
    }

    #[inline]
    pub fn from(&self, start: u32) -> &[u8] {
        &self.0[start as usize..]
    }
}

/// A line being added to a [`Page`].
pub struct Line<'a> {
    room: &'a mut [u8],
    used: usize,
    page_len: &'a mut usize,
}

impl Line<'_> {
    /// Appends the first `length` bytes of `source`, which must have [`SLACK`] more.
    #[inline(always)]
    pub fn copy<const BLOCK: usize>(&mut self, source: &[u8], length: usize) {
        self.room[self.used..][..BLOCK].copy_from_slice(&source[..BLOCK]);
        if length > BLOCK {
            self.room[self.used..][BLOCK..length].copy_from_slice(&source[BLOCK..length]);
        }
        self.used += length;
    }

    /// Appends `count` spaces, having written `at_most`, which is the more predictable of the two.
    #[inline(always)]
    pub fn spaces(&mut self, count: usize, at_most: usize) {
        self.room[self.used..][..64].fill(b' ');
        if at_most > 64 {
            self.room[self.used..][64..128].fill(b' ');
            if count > 128 {
                self.room[self.used..][128..count].fill(b' ');
            }
        }
        self.used += count;
    }
}

impl Drop for Line<'_> {
    #[inline]
    fn drop(&mut self) {
        *self.page_len += self.used;
    }
}
