//! The stacks that a thread has switched away from.

use std::collections::VecDeque;

use super::frames::{Frame, Frames};
use super::watcher::Watcher;
use crate::Place;

/// The most stacks that one thread keeps parked. The oldest is given up first.
pub const FIBER_LIMIT: usize = 1 << 14;
/// How many returns after a switch can still show that another fiber was resumed.
const DOUBT: usize = 16;

struct Parked<T> {
    resumes_at: u64,
    frames: Frames<T>,
}

/// Which stack a switch resumed is a guess when several wait at the same address.
struct Guess {
    resumed_at: u64,
    depth: usize,
    /// Where the stack's innermost frames returned to at the time, innermost first.
    backs: Vec<Place>,
}

pub(super) struct Fibers<T> {
    /// Longest parked first.
    parked: VecDeque<Parked<T>>,
    guess: Option<Guess>,
}

impl<T> Default for Fibers<T> {
    fn default() -> Self {
        Self { parked: VecDeque::new(), guess: None }
    }
}

impl<T> Fibers<T> {
    /// Sets `frames` aside, leaving it empty.
    pub fn park(&mut self, frames: &mut Frames<T>, resumes_at: u64, watcher: &mut impl Watcher<Data = T>) {
        if self.parked.len() >= FIBER_LIMIT
            && let Some(mut oldest) = self.parked.pop_front()
        {
            oldest.frames.clear(watcher);
        }
        self.guess = None;
        self.parked.push_back(Parked { resumes_at, frames: std::mem::take(frames) });
    }

    /// Swaps `frames`, which stopped at `left_at`, for a stack that waits at `target`, if there is one.
    ///
    /// Schedulers tend to take turns, so the one that has waited longest is chosen.
    pub fn switch(
        &mut self,
        frames: &mut Frames<T>,
        left_at: u64,
        target: u64,
        watcher: &mut impl Watcher<Data = T>,
    ) -> bool {
        let found = self.parked.iter().position(|parked| parked.resumes_at == target);
        let Some(resumed) = found.and_then(|index| self.parked.remove(index)) else { return false };
        self.park(frames, left_at, watcher);
        *frames = resumed.frames;
        let backs = frames.0.iter().skip(1).rev().take(DOUBT).map(|frame| frame.back).collect();
        self.guess = Some(Guess { resumed_at: target, depth: frames.depth(), backs });
        true
    }

    /// After a return to `target` that `frames` cannot explain: if another parked stack explains it
    /// and every return since the last switch, makes that the current one.
    pub fn reconsider(&mut self, frames: &mut Frames<T>, target: u64) -> bool {
        let Some(guess) = &self.guess else { return false };
        let Some(backs) = guess.depth.checked_sub(frames.depth()).and_then(|left| guess.backs.get(..left))
        else {
            return false;
        };
        let explains = |parked: &&mut Parked<T>| {
            let returns = backs.iter().map(|back| back.address).chain([target]);
            let waits = parked.frames.0.iter().skip(1).rev().map(|frame: &Frame<T>| frame.back.address);
            parked.resumes_at == guess.resumed_at && waits.take(backs.len() + 1).eq(returns)
        };
        let Some(other) = self.parked.iter_mut().find(explains) else { return false };
        // The frames that were popped from the wrong stack are made up for with their twins.
        frames.0.extend(other.frames.0.drain(other.frames.0.len() - backs.len()..));
        std::mem::swap(frames, &mut other.frames);
        let (resumed_at, depth) = (guess.resumed_at, frames.depth() + backs.len());
        let waits = frames.0.iter().skip(1).rev().map(|frame| frame.back);
        let backs = backs.iter().copied().chain(waits).take(DOUBT).collect();
        self.guess = Some(Guess { resumed_at, depth, backs });
        true
    }

    pub fn clear(&mut self, watcher: &mut impl Watcher<Data = T>) {
        self.guess = None;
        self.parked.drain(..).for_each(|mut parked| parked.frames.clear(watcher));
    }
}
