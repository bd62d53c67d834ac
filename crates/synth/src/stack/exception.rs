//! Exceptions and signals, and the returns from them.

use decoder::{Branch, Cause};
use image::System;

use super::clues::{SystemCall, system_call_before};
use super::pause::{Pause, Why, is_imageless, is_in_same_function};
use super::thread::ThreadStack;
use super::watcher::{Entry, Exit, Watcher};
use crate::Place;

impl<T> ThreadStack<T> {
    /// Takes in an exception that interrupted code which was not being followed.
    pub(super) fn unseen_exception(&mut self, back: u64) {
        if let Some(pause) = self.pause.as_mut().filter(|pause| pause.at.address == back) {
            pause.why = Why::Exception;
        }
    }

    pub(super) fn exception(
        &mut self,
        branch: &Branch,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let handler = Place::target(branch);
        // With no code on either side, the return would never be seen.
        if !branch.ends_trace() && !handler.has_code(system) && is_imageless(Place::after(branch), system) {
            return self.pause(Cause::NoImage, Place::after(branch));
        }
        let back = match self.pause.take() {
            // It was taken in place of the return from another.
            Some(Pause { at, why: Why::Exception }) if branch.end == 0 => at,
            _ => Place::after(branch),
        };
        if branch.ends_trace() {
            self.pause = Some(Pause { at: back, why: Why::Exception });
        } else {
            self.frames.push(Entry::Exception, handler, back, watcher);
        }
    }

    pub(super) fn exception_return(
        &mut self,
        branch: &Branch,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let to = Place::target(branch);
        let is_seen = !branch.ends_trace() && to.address != 0;
        let pause = match self.leave_exception(to, watcher) {
            Some(pause) => pause,
            None if !is_seen => Pause { at: Place::default(), why: Why::Gone },
            // The kernel also does this to serialise the processor.
            None if to.is_kernel() => Pause { at: Place::source(branch), why: Why::Unseen },
            None => return self.surface(Exit::Return, to, watcher),
        };
        self.pause = Some(pause);
        if is_seen {
            self.resume(to, branch.isa, system, watcher);
        }
    }

    /// Closes the innermost exception that can return to `to`, if its start was seen.
    pub(super) fn leave_exception(
        &mut self,
        to: Place,
        watcher: &mut impl Watcher<Data = T>,
    ) -> Option<Pause> {
        let depth = self.frames.all.iter().rposition(|frame| {
            frame.entry == Entry::Exception && (to.address == 0 || frame.back.is_kernel() == to.is_kernel())
        })?;
        let at = self.frames.all[depth].back;
        self.frames.unwind(depth, Exit::Unwound, watcher);
        self.frames.pop(Exit::Return, watcher);
        Some(Pause { at, why: Why::Exception })
    }

    /// The thread was due back at `back` from an exception, whose handler sent it to `to`.
    pub(super) fn divert(
        &mut self,
        back: Place,
        to: Place,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        if self.is_bare || self.fibers.waits_at(to.address) {
            self.switch_stacks(back, to, watcher);
        } else if system_call_before(back, system) == Some(SystemCall::SignalReturn) {
            // The start of the handler was not seen, so the trampoline stands in for the interrupted code.
            self.frames.replace(to, watcher);
        } else if !to.is_kernel() && to.function(system).is_none_or(|function| function.start == to.address) {
            self.frames.push(Entry::Signal, to, back, watcher);
        } else if !to.is_kernel() && !is_in_same_function(back, to, system) {
            self.rejoin(Pause { at: back, why: Why::Unseen }, to, system, watcher);
        }
    }
}
