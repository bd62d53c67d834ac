//! The small values that records and sections are made of.

use bytes::BufMut;

use crate::{Pid, Tid};

/// Appends the format's values to a record or section.
pub trait Put {
    fn words(&mut self, words: &[u64]);
    fn halves(&mut self, halves: &[u32]);
    fn thread(&mut self, pid: Pid, tid: Tid);
    /// Pads with zeros to a multiple of eight bytes.
    fn align(&mut self);
    /// A string that ends in NUL, padded to a multiple of eight bytes.
    fn c_string(&mut self, text: &str);
    /// A string with its padded length in front.
    fn counted_string(&mut self, text: &str);
}

impl Put for Vec<u8> {
    fn words(&mut self, words: &[u64]) {
        words.iter().for_each(|&word| self.put_u64_le(word));
    }

    fn halves(&mut self, halves: &[u32]) {
        halves.iter().for_each(|&half| self.put_u32_le(half));
    }

    fn thread(&mut self, pid: Pid, tid: Tid) {
        self.halves(&[pid.0 as u32, tid.0 as u32]);
    }

    fn align(&mut self) {
        self.resize(self.len().next_multiple_of(8), 0);
    }

    fn c_string(&mut self, text: &str) {
        self.put_slice(text.as_bytes());
        self.put_bytes(0, 8 - text.len() % 8);
    }

    fn counted_string(&mut self, text: &str) {
        self.put_u32_le((text.len() + 1).next_multiple_of(8) as u32);
        self.c_string(text);
    }
}

/// `bit` if `set`, else nothing.
pub fn flag<T: Default>(set: bool, bit: T) -> T {
    if set { bit } else { T::default() }
}
