//! The rules by which branches move one thread's stack.

use decoder::{Branch, BranchId, Cause, Flags, Isa, Kind};
use image::System;

use super::fibers::Fibers;
use super::frames::Frames;
use super::role::{Role, unwinds};
use super::watcher::{Entry, Exit, Watcher};
use crate::{Place, Session};

/// How many frames are searched on the mere chance that an indirect jump unwinds them.
const CASUAL_REACH: usize = 1024;

/// Why a thread is not being followed.
#[derive(Clone, Copy)]
enum Pause {
    /// It took an exception whose handler is not traced, and is due back here.
    Exception(Place),
    /// The trace stopped here, or the code did.
    Stopped { at: Place, at_seam: bool },
    /// It went back to code that is not traced, and left nothing behind.
    Gone,
}

/// What sent a thread somewhere other than where it left off.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Diversion {
    Exception,
    Switch,
}

pub(crate) struct ThreadStack<T> {
    frames: Frames<T>,
    fibers: Fibers<T>,
    pause: Option<Pause>,
    /// The depth of a signal handler's frame that has returned, and is in the trampoline that undoes the signal.
    leaving_signal: Option<usize>,
    /// Whether the thread has called `exec`, and will not return to its user-space frames.
    pub(super) is_reborn: bool,
    /// Whether there is no operating system that the capture knows of, so that tasks share this stack.
    is_bare: bool,
}

impl<T> ThreadStack<T> {
    pub(super) fn new(is_bare: bool) -> Self {
        Self {
            frames: Frames::default(),
            fibers: Fibers::default(),
            pause: None,
            leaving_signal: None,
            is_reborn: false,
            is_bare,
        }
    }

    /// The number of frames above the outermost.
    #[inline]
    pub fn depth(&self) -> usize {
        self.frames.depth()
    }

    pub fn top(&mut self) -> Option<&mut T> {
        self.frames.0.last_mut().map(|frame| &mut frame.data)
    }

    /// Where the frames return to, innermost first.
    pub fn returns(&self) -> impl Iterator<Item = Place> {
        self.frames.0.iter().rev().map(|frame| frame.back).filter(|back| back.address != 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.0.is_empty()
    }

    /// Starts the stack in the function that the run of `first` is in, unless the trace only begins with it.
    pub(super) fn start(&mut self, first: &Branch, watcher: &mut impl Watcher<Data = T>) {
        if first.instructions > 0 {
            self.frames.start(Place { address: first.start, region: first.region }, watcher);
        }
    }

    #[inline]
    pub fn apply(
        &mut self,
        role: &Role,
        id: BranchId,
        session: &Session,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        match *role {
            Role::None => {}
            Role::Call { to, back } => self.frames.push(Entry::Call, to, back, watcher),
            Role::Return(to) if self.frames.returns_to(to) => self.frames.pop(Exit::Return, watcher),
            Role::Tail(to) => self.frames.replace(to, watcher),
            _ => self.apply_fully(*role, &session.branches()[id], session.system(), watcher),
        }
    }

    #[inline(never)]
    fn apply_fully(
        &mut self,
        role: Role,
        branch: &Branch,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let to = Place::target(branch);
        match (role, branch.kind) {
            (Role::None, _) => {}
            (Role::Call { back, .. }, _) => self.frames.push(Entry::Call, to, back, watcher),
            (Role::Tail(_), _) => self.frames.replace(to, watcher),
            (Role::Return(_) | Role::Leap, _) if self.frames.returns_to(to.address) => {
                self.frames.pop(Exit::Return, watcher)
            }
            (Role::Leap, _) => self.leap(branch, system, watcher),
            (Role::Switch, _) => {
                let left_at = self.frames.0.last().map_or_else(Place::default, |top| top.back);
                self.frames.unwind(self.depth().saturating_sub(1), Exit::Return, watcher);
                self.divert(left_at, to, Diversion::Switch, system, watcher);
            }
            (Role::Return(_), _) => self.stray_return(branch, system, watcher),
            (_, Kind::Begin) => self.resume(to, branch.isa, system, watcher),
            (_, Kind::SystemCall | Kind::Trap | Kind::Interrupt) => self.exception(branch, watcher),
            (_, Kind::SystemReturn | Kind::ExceptionReturn) => self.exception_return(branch, system, watcher),
            _ => self.stop(branch, system, watcher),
        }
    }

    /// Takes in a gap that is no loss.
    pub(super) fn pause(&mut self, cause: Cause, at: Place) {
        match &mut self.pause {
            Some(Pause::Stopped { at_seam, .. }) => *at_seam &= cause == Cause::BufferEnd,
            Some(_) => {}
            None => self.pause = Some(Pause::Stopped { at, at_seam: false }),
        }
    }

    /// Takes in an exception that interrupted code which was not being followed.
    pub(super) fn unseen_exception(&mut self, back: u64) {
        if let Some(Pause::Stopped { at, .. }) = self.pause
            && at.address == back
        {
            self.pause = Some(Pause::Exception(at));
        }
    }

    /// Closes the current stack's frames, after a loss.
    pub(super) fn flush(&mut self, watcher: &mut impl Watcher<Data = T>) {
        self.frames.clear(watcher);
        (self.pause, self.leaving_signal) = (None, None);
    }

    /// Closes all frames, those of parked stacks too.
    pub(super) fn clear(&mut self, watcher: &mut impl Watcher<Data = T>) {
        self.flush(watcher);
        self.fibers.clear(watcher);
        self.is_reborn = false;
    }

    /// A return that does not go to where the innermost call was made.
    fn stray_return(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let to = Place::target(branch);
        let top = self.frames.0.last().map(|top| (top.entry, top.back));
        match top {
            Some((Entry::Signal, _)) => {
                self.leaving_signal = Some(self.depth());
                self.frames.replace(to, watcher);
            }
            Some((Entry::Callback, _)) if !to.has_code(system) => self.frames.pop(Exit::Return, watcher),
            _ if self.fibers.reconsider(&mut self.frames, to.address) => {
                self.frames.pop(Exit::Return, watcher)
            }
            None | Some((Entry::Unseen, _)) => self.frames.reveal(Exit::Return, to, watcher),
            Some((_, back)) => {
                let is_unwinder = unwinds(Place::source(branch), system);
                if let Some(depth) = self.frames.find(to, usize::MAX, true, system) {
                    self.frames.pop(if is_unwinder { Exit::Unwound } else { Exit::Return }, watcher);
                    self.frames.unwind(depth, Exit::Unwound, watcher);
                } else if is_unwinder {
                    self.frames.reveal(Exit::Unwound, to, watcher);
                } else if to.is_entry(system) && !self.is_bare {
                    // A trampoline that was put in place of the return address, as a return probe does.
                    self.frames.replace(to, watcher);
                } else {
                    self.frames.pop(Exit::Return, watcher);
                    self.switch_stacks(back, to, watcher);
                }
            }
        }
    }

    /// An indirect jump into the middle of another function.
    fn leap(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let to = Place::target(branch);
        // The routine that makes the jump is often a nameless helper of the one that was called.
        let caller = self.returns().next().unwrap_or_default();
        let is_unwinder = unwinds(Place::source(branch), system) || unwinds(caller, system);
        let reach = match to.function(system) {
            _ if is_unwinder => usize::MAX,
            Some(_) => CASUAL_REACH,
            None => 0,
        };
        match self.frames.find(to, reach, is_unwinder, system) {
            Some(depth) => self.frames.unwind(depth, Exit::Unwound, watcher),
            None if is_unwinder && to.region != branch.region => {
                self.frames.reveal(Exit::Unwound, to, watcher)
            }
            None => {}
        }
    }

    fn exception(&mut self, branch: &Branch, watcher: &mut impl Watcher<Data = T>) {
        let back = match self.pause.take() {
            // It was taken in place of the return from another.
            Some(Pause::Exception(back)) if branch.end == 0 => back,
            _ => Place::after(branch),
        };
        if branch.ends_trace() {
            self.pause = Some(Pause::Exception(back));
        } else {
            self.frames.push(Entry::Exception, Place::target(branch), back, watcher);
        }
    }

    fn exception_return(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let to = Place::target(branch);
        let is_seen = !branch.ends_trace() && to.address != 0;
        let Some(depth) = self.frames.0.iter().rposition(|frame| frame.entry == Entry::Exception) else {
            if is_seen && !self.is_reborn {
                return self.frames.reveal(Exit::Return, to, watcher);
            }
            self.pause = Some(Pause::Gone);
            return is_seen.then(|| self.resume(to, branch.isa, system, watcher)).unwrap_or_default();
        };
        let back = self.frames.0[depth].back;
        self.frames.unwind(depth, Exit::Unwound, watcher);
        self.frames.pop(Exit::Return, watcher);
        self.pause = Some(Pause::Exception(back));
        if is_seen {
            self.resume(to, branch.isa, system, watcher);
        }
    }

    /// The trace stops after an ordinary branch, or after none.
    fn stop(&mut self, branch: &Branch, system: &System, watcher: &mut impl Watcher<Data = T>) {
        let mut at = Place::target(branch);
        match branch.kind {
            Kind::Return if at.address == 0 => match self.frames.0.last() {
                Some(top) if top.entry == Entry::Signal => self.leaving_signal = Some(self.depth()),
                top => {
                    at = top.map_or(at, |top| top.back);
                    self.frames.pop(Exit::Return, watcher);
                }
            },
            Kind::Fallthrough => at = Place::after(branch),
            Kind::Jump if at.address == 0 => at = Place::source(branch),
            _ => {
                let whole = Branch { flags: branch.flags - Flags::END, ..*branch };
                self.apply_fully(Role::of(&whole, system), &whole, system, watcher);
            }
        }
        self.pause = Some(Pause::Stopped { at, at_seam: true });
    }

    /// The thread is followed again, from `to`.
    fn resume(&mut self, to: Place, isa: Isa, system: &System, watcher: &mut impl Watcher<Data = T>) {
        if self.is_reborn && !to.is_kernel() {
            self.clear(watcher);
        }
        match self.pause.take() {
            _ if self.frames.0.is_empty() => self.frames.start(to, watcher),
            None | Some(Pause::Gone) => self.frames.start(to, watcher),
            Some(Pause::Exception(back) | Pause::Stopped { at: back, .. })
                if to.is_kernel() && !back.is_kernel() && back.address != 0 =>
            {
                self.frames.push(Entry::Exception, to, back, watcher);
            }
            // A system call that is restarted goes back one instruction.
            Some(Pause::Exception(back))
                if [0, isa.system_call_size()].contains(&back.address.wrapping_sub(to.address)) => {}
            Some(Pause::Exception(back)) => self.divert(back, to, Diversion::Exception, system, watcher),
            Some(Pause::Stopped { at, at_seam }) => self.rejoin(at, at_seam, to, system, watcher),
        }
    }

    /// Finds the place of `to` in the stack, after trace that was off or code that has no image.
    fn rejoin(
        &mut self,
        at: Place,
        at_seam: bool,
        to: Place,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        if at.address == to.address {
            return;
        }
        if self.leaving_signal == Some(self.depth()) {
            return self.divert(at, to, Diversion::Exception, system, watcher);
        }
        let returned = self.frames.0.last().is_some_and(|top| top.back.address == to.address);
        let is_entry = to.is_entry(system);
        if returned && !(at_seam && is_in_same_function(at, to, system)) {
            self.frames.pop(Exit::Unwound, watcher);
        } else if at_seam && (at.address == 0 || is_entry) {
            // The buffer ended before the target of the last branch.
            self.frames.replace(to, watcher);
        } else if is_entry {
            self.frames.push(Entry::Callback, to, Place::default(), watcher);
        } else if !is_in_same_function(at, to, system) {
            match self.frames.find(to, usize::MAX, true, system) {
                Some(depth) => self.frames.unwind(depth, Exit::Unwound, watcher),
                None if to.function(system).is_none() && at_seam => {}
                None => self.frames.reveal(Exit::Unwound, to, watcher),
            }
        }
    }

    /// The thread was due to go on at `back`, but something that owns its stack sent it to `to`.
    fn divert(
        &mut self,
        mut back: Place,
        to: Place,
        by: Diversion,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        if self.leaving_signal.take() == Some(self.depth())
            && let Some(handler) = self.frames.0.last()
        {
            back = handler.back;
            self.frames.pop(Exit::Return, watcher);
            if back.address.wrapping_sub(to.address) <= 4 {
                return;
            }
        }
        if self.fibers.switch(&mut self.frames, back.address, to.address, watcher)
            || back.address == to.address
        {
            return;
        }
        let is_entry = to.is_entry(system);
        if is_entry && by == Diversion::Exception && !self.is_bare {
            self.frames.push(Entry::Signal, to, back, watcher);
        } else if is_entry || self.is_bare {
            self.switch_stacks(back, to, watcher);
        } else if !is_in_same_function(back, to, system) {
            match self.frames.find(to, usize::MAX, true, system) {
                Some(depth) => self.frames.unwind(depth, Exit::Unwound, watcher),
                // With nothing known of the code, a handler is the likeliest.
                None if by == Diversion::Exception && to.function(system).is_none() => {
                    self.frames.push(Entry::Signal, to, back, watcher);
                }
                None => self.switch_stacks(back, to, watcher),
            }
        }
    }

    /// Parks the stack, which stopped at `back`, for one that waits at `to` or else a new one.
    fn switch_stacks(&mut self, back: Place, to: Place, watcher: &mut impl Watcher<Data = T>) {
        if !self.fibers.switch(&mut self.frames, back.address, to.address, watcher) {
            self.fibers.park(&mut self.frames, back.address, watcher);
            self.frames.start(to, watcher);
        }
    }
}

fn is_in_same_function(one: Place, other: Place, system: &System) -> bool {
    other.function(system).is_some_and(|function| function.contains(&one.address))
}
