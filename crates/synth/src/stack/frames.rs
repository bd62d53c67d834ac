//! One stack of frames, and the search for the frame that execution has gone back to.

use image::System;

use super::watcher::{Entry, Exit, Watcher};
use crate::Place;

/// The greatest depth. A stack that gets there starts again, as after a loss.
pub const DEPTH_LIMIT: usize = 1 << 18;

pub(super) struct Frame<T> {
    /// Where the frame returns to, if that is known. Its function is the frame below.
    pub back: Place,
    pub entry: Entry,
    /// A one-word Bloom filter of the return addresses of the calls that the frame has made.
    calls: u64,
    pub data: T,
}

fn call_bit(return_address: u64) -> u64 {
    1 << (return_address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
}

/// The frames of one thread or fiber, outermost first. It is empty only before its first instruction.
pub(super) struct Frames<T>(pub Vec<Frame<T>>);

impl<T> Default for Frames<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Frames<T> {
    pub fn depth(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    /// Whether `address` is where the innermost call returns to.
    #[inline]
    pub fn returns_to(&self, address: u64) -> bool {
        self.0.last().is_some_and(|top| top.back.address == address && top.entry == Entry::Call)
    }

    pub fn start(&mut self, place: Place, watcher: &mut impl Watcher<Data = T>) {
        self.clear(watcher);
        self.0.push(Frame {
            back: Place::default(),
            entry: Entry::Unseen,
            calls: 0,
            data: watcher.root(place),
        });
    }

    #[inline]
    pub fn push(&mut self, entry: Entry, place: Place, back: Place, watcher: &mut impl Watcher<Data = T>) {
        if !(1..=DEPTH_LIMIT).contains(&self.0.len()) {
            self.start(back, watcher);
        }
        if let Some(parent) = self.0.last_mut() {
            parent.calls |= call_bit(back.address);
            let data = watcher.push(entry, place, &mut parent.data);
            self.0.push(Frame { back, entry, calls: 0, data });
        }
    }

    #[inline]
    pub fn pop(&mut self, exit: Exit, watcher: &mut impl Watcher<Data = T>) {
        if let Some(frame) = self.0.pop() {
            watcher.pop(frame.data, exit, self.0.last_mut().map(|parent| &mut parent.data));
        }
    }

    /// Pops until the frame at `depth` is on top.
    pub fn unwind(&mut self, depth: usize, exit: Exit, watcher: &mut impl Watcher<Data = T>) {
        while self.depth() > depth {
            self.pop(exit, watcher);
        }
    }

    pub fn clear(&mut self, watcher: &mut impl Watcher<Data = T>) {
        while !self.0.is_empty() {
            self.pop(Exit::Unseen, watcher);
        }
    }

    pub fn replace(&mut self, place: Place, watcher: &mut impl Watcher<Data = T>) {
        if let [below @ .., top] = self.0.as_mut_slice() {
            watcher.replace(&mut top.data, place, below.last_mut().map(|parent| &mut parent.data));
        }
    }

    /// Leaves every frame, for a function further out than any seen so far.
    pub fn reveal(&mut self, exit: Exit, place: Place, watcher: &mut impl Watcher<Data = T>) {
        self.unwind(0, Exit::Unwound, watcher);
        match self.0.first_mut() {
            Some(outermost) => {
                outermost.calls = 0;
                watcher.reveal(&mut outermost.data, exit, place);
            }
            None => self.start(place, watcher),
        }
    }

    /// The depth of the frame that execution goes on in at `target`, among the innermost `reach`.
    ///
    /// The evidence is tried from the strongest: the call that the frame waits on has `target` as
    /// its landing pad or return address, or the frame made an earlier call that returned there,
    /// as `setjmp` does. Failing those, if `surely_left`, any frame of the target's function will do.
    pub fn find(&self, target: Place, reach: usize, surely_left: bool, system: &System) -> Option<usize> {
        let function = target.function(system).unwrap_or(target.address..target.address.saturating_add(1));
        // Each frame below the top, with where it waits. The call may be its function's last instruction.
        let waiting = || {
            self.0
                .windows(2)
                .enumerate()
                .rev()
                .take(reach)
                .map(|(depth, pair)| (depth, &pair[0], pair[1].back))
        };
        let inside = |back: Place| function.start < back.address && back.address <= function.end;
        let lands = |back: Place| {
            back.region.and_then(|region| system.landing_pad(region, back.address)) == Some(target.address)
        };
        let exact =
            waiting().find(|&(_, _, back)| back.address == target.address || inside(back) && lands(back));
        let called = || {
            waiting().find(|&(_, frame, back)| inside(back) && frame.calls & call_bit(target.address) != 0)
        };
        // A function's cold part, which has bounds of its own, can hold the landing pads of the rest.
        let far_pad = || waiting().find(|&(_, _, back)| surely_left && lands(back));
        let any = || waiting().find(|&(_, _, back)| surely_left && inside(back));
        exact.or_else(called).or_else(far_pad).or_else(any).map(|(depth, ..)| depth)
    }
}
