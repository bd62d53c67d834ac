//! Exceptions, signals, and the stretches in which a thread is not followed.

use decoder::{Branch, Cause, Flags, Isa, Kind};
use image::System;

use super::clues::{SystemCall, system_call_before};
use super::frames::Evidence;
use super::role::Role;
use super::thread::{Doubt, ThreadStack};
use super::watcher::{Entry, Exit, Watcher};
use crate::Place;

/// The most bytes of code between a signal handler's return and the system call that undoes the signal.
const TRAMPOLINE_SIZE: u64 = 16;

/// Where and why a thread stopped being followed.
#[derive(Clone, Copy)]
pub(super) struct Pause {
    at: Place,
    why: Why,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Why {
    /// It took an exception, and is due back at the same place.
    Exception,
    /// The trace stopped, and for all that is known only because a buffer ended.
    Seam,
    /// It runs on, in code that is filtered out or has no image.
    Unseen,
    /// It returned from the outermost exception to code that is not traced, and left nothing behind.
    Gone,
}

/// A signal handler has returned, to the code `at` which the signal is undone.
#[derive(Clone, Copy)]
pub(super) struct Trampoline {
    pub at: u64,
    pub depth: usize,
    /// Where the signal arrived.
    pub back: Place,
}

impl<T> ThreadStack<T> {
    /// Takes in a gap that is no loss.
    pub(super) fn pause(&mut self, cause: Cause, at: Place) {
        let pause = self.pause.get_or_insert(Pause { at, why: Why::Unseen });
        if pause.why == Why::Seam && cause != Cause::BufferEnd {
            pause.why = Why::Unseen;
        }
    }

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

    /// The trace stops after an ordinary branch, or after none.
    pub(super) fn stop(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let mut at = Place::target(branch);
        match (branch.kind, self.frames.top()) {
            (Kind::Return, (Entry::Call, back)) if at.address == 0 => {
                at = back;
                self.frames.pop(Exit::Return, watcher);
            }
            (Kind::Fallthrough, _) => at = Place::after(branch),
            (Kind::Jump, _) if at.address == 0 => at = Place::source(branch),
            _ => {
                let role = Role::of(&Branch { flags: branch.flags - Flags::END, ..*branch }, system);
                if role != Role::Edge {
                    self.apply_fully(role, branch, system, watcher);
                }
            }
        }
        self.pause = Some(Pause { at, why: Why::Seam });
    }

    /// The thread is followed again, from `to`.
    pub(super) fn resume(
        &mut self,
        to: Place,
        isa: Isa,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let mut pause = self.pause.take().unwrap_or(Pause { at: Place::default(), why: Why::Unseen });
        if self.is_empty() || pause.why == Why::Gone {
            return self.restart(to, watcher);
        }
        if pause.at.address != 0 && pause.at.is_kernel() != to.is_kernel() {
            if to.is_kernel() {
                return self.frames.push(Entry::Exception, to, pause.at, watcher);
            }
            let Some(outer) = self.leave_exception(to, watcher) else {
                return self.surface(Exit::Unwound, to, watcher);
            };
            pause = outer;
        }
        let has_left =
            |it: &mut Trampoline| !to.is_kernel() && to.address.wrapping_sub(it.at) >= TRAMPOLINE_SIZE;
        if let Some(trampoline) = self.trampoline.take_if(has_left).filter(|it| it.depth == self.depth()) {
            pause = Pause { at: trampoline.back, why: Why::Exception };
        }

        // A system call that is restarted goes back one instruction.
        let is_restart = pause.why == Why::Exception
            && pause.at.address.wrapping_sub(to.address) == isa.system_call_size();
        if pause.at.address == to.address || is_restart && !to.is_entry(system) {
            self.doubt.take_if(|doubt| *doubt == Doubt::Loss);
        } else if !to.is_kernel() && self.is_outdated(pause.at, to, system) {
            self.restart(to, watcher);
        } else if pause.why == Why::Exception && !is_imageless(pause.at, system) {
            self.divert(pause.at, to, system, watcher);
        } else if to.has_code(system) {
            self.rejoin(pause, to, system, watcher);
        } else {
            self.pause = Some(Pause { why: Why::Unseen, ..pause });
        }
    }

    /// Whether the frames are of no more use, given that the thread left off `at` one place and goes on at another.
    fn is_outdated(&self, at: Place, to: Place, system: &System) -> bool {
        match self.doubt {
            _ if system_call_before(at, system) == Some(SystemCall::Exec) => true,
            // Sparse timestamps can give the news late, and then a function's entry is a signal handler's.
            Some(Doubt::Exec) => is_imageless(at, system) || !to.is_entry(system),
            doubt => doubt.is_some(),
        }
    }

    fn restart(&mut self, to: Place, watcher: &mut impl Watcher<Data = T>) {
        self.clear(watcher);
        self.frames.start(to, watcher);
    }

    /// Goes on at `to`, further out than any frame.
    fn surface(&mut self, exit: Exit, to: Place, watcher: &mut impl Watcher<Data = T>) {
        match self.doubt {
            Some(Doubt::Exec) => self.restart(to, watcher),
            _ => self.frames.reveal(exit, to, watcher),
        }
    }

    /// Closes the innermost exception that can return to `to`, if its start was seen.
    fn leave_exception(&mut self, to: Place, watcher: &mut impl Watcher<Data = T>) -> Option<Pause> {
        let depth = self.frames.all.iter().rposition(|frame| {
            frame.entry == Entry::Exception && (to.address == 0 || frame.back.is_kernel() == to.is_kernel())
        })?;
        let at = self.frames.all[depth].back;
        self.frames.unwind(depth, Exit::Unwound, watcher);
        self.frames.pop(Exit::Return, watcher);
        Some(Pause { at, why: Why::Exception })
    }

    /// Finds the place of `to` in the stack, after trace that was off or code that has no image.
    fn rejoin(&mut self, pause: Pause, to: Place, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let (is_seam, is_entry) = (pause.why == Why::Seam, to.is_entry(system));
        let stays = is_in_same_function(pause.at, to, system);
        if self.frames.top().1.address == to.address && !(is_seam && stays) {
            self.frames.pop(Exit::Unwound, watcher);
        } else if is_seam && (pause.at.address == 0 || is_entry) {
            // The buffer ended before the target of the last branch.
            self.frames.replace(to, watcher);
        } else if is_entry {
            self.frames.push(Entry::Callback, to, Place::default(), watcher);
        } else if self.fibers.waits_at(to.address) {
            self.switch_out(to, watcher);
        } else if !stays {
            match self.frames.find(to, Evidence::Any, usize::MAX, system) {
                Some(depth) => self.frames.unwind(depth, Exit::Unwound, watcher),
                None if is_seam && to.function(system).is_none() => {}
                // The kernel turns tracing off in one routine and on in another, under the same frames.
                None if to.is_kernel() => self.frames.push(Entry::Callback, to, Place::default(), watcher),
                None => self.frames.reveal(Exit::Unwound, to, watcher),
            }
        }
    }

    /// The thread was due back at `back` from an exception, whose handler sent it to `to`.
    fn divert(&mut self, back: Place, to: Place, system: &System, watcher: &mut impl Watcher<Data = T>) {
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

/// Whether an exception's return address has no code. Straight after a branch its mapping is that of the
/// branch, which need not hold it.
fn is_imageless(back: Place, system: &System) -> bool {
    back.region.is_none_or(|region| system.dso(region).file().is_none() && !back.has_code(system))
}

fn is_in_same_function(one: Place, other: Place, system: &System) -> bool {
    other.function(system).is_some_and(|function| function.contains(&one.address))
}
