//! Branches that go neither into a callee nor back to the caller: unwinding, and switches of stack.

use decoder::{Branch, Kind};
use image::System;

use super::clues::unwinds;
use super::frames::{CASUAL_REACH, Evidence, Frames};
use super::pause::Trampoline;
use super::thread::ThreadStack;
use super::watcher::{Entry, Exit, Watcher};
use crate::Place;

/// How many frames lie between a routine that switches stacks and the code that asked it to.
const SWITCH_REACH: usize = 4;

impl<T> ThreadStack<T> {
    /// A jump into the middle of another function. Most are jump tables with cases in a cold part.
    pub(super) fn leap(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let (evidence, reach) = match branch.kind {
            Kind::Abort => (Evidence::Any, usize::MAX),
            _ => (Evidence::Exact, CASUAL_REACH),
        };
        if let Some(depth) = self.frames.find(Place::target(branch), evidence, reach, system) {
            self.frames.unwind(depth, Exit::Unwound, watcher);
        }
    }

    /// A return that does not go to where the innermost call was made, or a jump that `moves_stack`.
    pub(super) fn escape(
        &mut self,
        branch: &Branch,
        moves_stack: bool,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let to = Place::target(branch);
        let (entry, back) = self.frames.top();
        let returns = branch.kind == Kind::Return;
        match entry {
            _ if returns && self.fibers.reconsider(&mut self.frames, to.address) => {
                self.frames.pop(Exit::Return, watcher)
            }
            Entry::Signal if returns => {
                self.frames.pop(Exit::Return, watcher);
                self.trampoline = Some(Trampoline { at: to.address, depth: self.depth(), back });
            }
            Entry::Callback if returns && (branch.ends_trace() || !to.has_code(system)) => {
                self.frames.pop(Exit::Return, watcher)
            }
            Entry::Unseen if !moves_stack && !self.fibers.waits_at(to.address) => {
                self.fibers.outlive();
                self.frames.reveal(Exit::Return, to, watcher);
            }
            _ if self.fibers.waits_at(to.address) => self.switch_out(to, watcher),
            _ if to.is_entry(system) => self.enter_afresh(to, moves_stack, watcher),
            // Another stack was left by this same routine, so the target's frame is that one's.
            _ if moves_stack && self.switch_within(back.address, SWITCH_REACH, to, system, watcher) => {}
            _ => match self.landing(branch, moves_stack, system) {
                Some(depth) if !moves_stack && depth + 1 == self.depth() => {
                    self.frames.pop(Exit::Return, watcher)
                }
                Some(depth) => self.frames.unwind(depth, Exit::Unwound, watcher),
                None => self.leave_for(branch, moves_stack, system, watcher),
            },
        }
    }

    /// The depth of the frame on this stack that `branch` goes back to.
    fn landing(&self, branch: &Branch, moves_stack: bool, system: &System) -> Option<usize> {
        let to = Place::target(branch);
        let by_code = || moves_stack.then(|| self.frames.find_by_code(to, branch.isa, system))?;
        self.frames.find(to, Evidence::Any, usize::MAX, system).or_else(by_code)
    }

    /// The innermost call ends in a switch to the stack that waits at `to`, or else a new one.
    pub(super) fn switch_out(&mut self, to: Place, watcher: &mut impl Watcher<Data = T>) {
        let back = self.end_call(watcher);
        self.switch_stacks(back, to, watcher);
    }

    /// Parks the stack, which stopped at `back`, for one that waits at `to` or else a new one.
    pub(super) fn switch_stacks(&mut self, back: Place, to: Place, watcher: &mut impl Watcher<Data = T>) {
        let chosen = self.fibers.choose(to.address, |_| true);
        self.fibers.switch(&mut self.frames, back.address, chosen, watcher);
        if self.is_empty() {
            self.frames.start(to, watcher);
        }
    }

    /// Pops the innermost frame unless it is the only one, and returns where it was called from.
    fn end_call(&mut self, watcher: &mut impl Watcher<Data = T>) -> Place {
        let (_, back) = self.frames.top();
        self.frames.unwind(self.depth().saturating_sub(1), Exit::Return, watcher);
        back
    }

    /// Enters the function at `to` without a call.
    fn enter_afresh(&mut self, to: Place, moves_stack: bool, watcher: &mut impl Watcher<Data = T>) {
        match (moves_stack || self.is_bare, to.is_kernel()) {
            (true, false) => {
                self.switch_out(to, watcher);
                self.fibers.spawn();
            }
            // The kernel's stacks are its threads, and this one is new.
            (true, true) => self.frames.reveal(Exit::Unwound, to, watcher),
            // A trampoline was put in place of the return address, as a return probe does.
            (false, _) => self.frames.replace(to, watcher),
        }
    }

    /// Switches to a stack that waits at `address` and has `to`'s function among its innermost `reach` frames.
    fn switch_within(
        &mut self,
        address: u64,
        reach: usize,
        to: Place,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) -> bool {
        let is_innermost = || to.function(system).is_some_and(|it| it.contains(&address.wrapping_sub(1)));
        let depth_in = |frames: &Frames<T>| match is_innermost() {
            true => Some(frames.depth()),
            false => frames.find(to, Evidence::Any, reach, system),
        };
        let Some(chosen) = self.fibers.choose(address, |it| depth_in(it).is_some()) else { return false };
        let back = self.end_call(watcher);
        self.fibers.switch(&mut self.frames, back.address, Some(chosen), watcher);
        self.frames.unwind(depth_in(&self.frames).unwrap_or(usize::MAX), Exit::Unwound, watcher);
        true
    }

    /// Goes on in the middle of a function that has no frame on this stack.
    fn leave_for(
        &mut self,
        branch: &Branch,
        moves_stack: bool,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let to = Place::target(branch);
        let (entry, caller) = self.frames.top();
        // The caller was not traced either. The frames below may still be returned to.
        if to.is_kernel() || entry == Entry::Callback && !moves_stack {
            return self.frames.replace(to, watcher);
        }
        let mut waits = self.fibers.likely_waits(to.function(system)).into_iter().flatten();
        if waits.any(|address| self.switch_within(address, CASUAL_REACH, to, system, watcher)) {
            return;
        }
        // The routine that makes the jump is often a nameless helper of the one that was called.
        if unwinds(Place::source(branch), system) || unwinds(caller, system) {
            self.frames.reveal(Exit::Unwound, to, watcher);
        } else {
            self.switch_out(to, watcher);
        }
    }
}
