//! A chunk's packets, for people to read.

use std::fmt::Display;
use std::ops::ControlFlow;

use capture::Protocol;

use crate::etm4::{self, Features};
use crate::{Chunk, opencsd};

/// A packet, a stretch that cannot be read as packets, or what STM or ITM packets add up to.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    /// Where it starts, counted as in a [`Gap`](crate::Gap).
    pub offset: u64,
    /// Its bytes. What packets add up to has none.
    pub bytes: &'a [u8],
    /// What it says.
    pub text: &'a dyn Display,
}

pub(crate) struct Lister<'a> {
    chunk: &'a Chunk<'a>,
    each: &'a mut dyn FnMut(Listed) -> ControlFlow<()>,
}

impl Lister<'_> {
    /// Lists what starts `at` bytes into the chunk, unless the chunk before has done so.
    pub fn add(&mut self, at: usize, bytes: &[u8], text: &dyn Display) -> ControlFlow<()> {
        if at < self.chunk.lead_in {
            return ControlFlow::Continue(());
        }
        (self.each)(Listed { offset: self.chunk.offset + at as u64, bytes, text })
    }
}

impl Chunk<'_> {
    /// Gives `each` the packets in order, until it breaks. This needs no code.
    pub fn list(&self, each: &mut dyn FnMut(Listed) -> ControlFlow<()>) -> ControlFlow<()> {
        let lister = &mut Lister { chunk: self, each };
        match self.protocol {
            Protocol::Etm4(config) => etm4::list(self.bytes, &Features::new(config), lister),
            protocol => opencsd::list(protocol, self.bytes, lister),
        }
    }
}
