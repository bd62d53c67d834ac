//! One thread's stack, and the ordinary branches that move it.

use decoder::{Branch, BranchId, Kind};
use image::System;

use super::fibers::Fibers;
use super::frames::Frames;
use super::pause::{Pause, Trampoline};
use super::role::{Role, Roles};
use super::watcher::{Entry, Exit, Watcher};
use crate::piece::Turn;
use crate::{Place, Session, Span};

/// Why the frames may be out of date, which shows if the thread does not go on where it left off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    /// Trace was lost while the thread was thought to be off its CPU.
    Loss,
    /// About now, the thread calls `exec` or its ID goes to a new thread.
    Exec,
}

pub(crate) struct ThreadStack<T> {
    pub(super) frames: Frames<T>,
    pub(super) fibers: Fibers<T>,
    pub(super) pause: Option<Pause>,
    pub(super) trampoline: Option<Trampoline>,
    pub(super) doubt: Option<Doubt>,
    /// Whether there is no operating system that the capture knows of, so that tasks share this stack.
    pub(super) is_bare: bool,
}

impl<T> ThreadStack<T> {
    pub(super) fn new(is_bare: bool) -> Self {
        let (frames, fibers) = Default::default();
        Self { frames, fibers, pause: None, trampoline: None, doubt: None, is_bare }
    }

    /// The number of frames above the outermost.
    #[inline]
    pub fn depth(&self) -> usize {
        self.frames.depth()
    }

    pub fn top(&mut self) -> Option<&mut T> {
        self.frames.all.last_mut().map(|frame| &mut frame.data)
    }

    /// Where the frames return to, innermost first.
    pub fn returns(&self) -> impl Iterator<Item = Place> {
        self.frames.all.iter().rev().map(|frame| frame.back).filter(|back| back.address != 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.all.is_empty()
    }

    /// Starts the stack in the function that the run of `first` is in, unless the trace only begins with it.
    pub(super) fn start(&mut self, first: &Branch, watcher: &mut impl Watcher<Data = T>) {
        if first.instructions > 0 {
            self.clear(watcher);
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
            Role::None | Role::Thunk => {}
            Role::Call { to, back } => self.frames.push(Entry::Call, to, back, watcher),
            Role::Return(to) if self.frames.returns_to(to) => self.frames.pop(Exit::Return, watcher),
            Role::Tail(to) => self.frames.replace(to, watcher),
            _ => self.apply_fully(*role, &session.branches()[id], session.system(), watcher),
        }
    }

    #[inline(never)]
    pub(super) fn apply_fully(
        &mut self,
        role: Role,
        branch: &Branch,
        system: &System,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let to = Place::target(branch);
        match (role, branch.kind) {
            (Role::None | Role::Thunk, _) => {}
            (Role::Call { back, .. }, _) => self.frames.push(Entry::Call, to, back, watcher),
            (Role::Tail(_), _) => self.frames.replace(to, watcher),
            (Role::Escape, _) if self.fibers.waits_at(to.address) => self.switch_out(to, watcher),
            (Role::Return(_) | Role::Leap | Role::Escape, _) if self.frames.returns_to(to.address) => {
                self.frames.pop(Exit::Return, watcher)
            }
            (Role::Leap, _) => self.leap(branch, system, watcher),
            (Role::Return(_) | Role::Escape, _) => self.escape(branch, role == Role::Escape, system, watcher),
            (_, Kind::Begin) => self.resume(to, branch.isa, system, watcher),
            (_, Kind::SystemCall | Kind::Trap | Kind::Interrupt) => self.exception(branch, system, watcher),
            (_, Kind::SystemReturn | Kind::ExceptionReturn) => self.exception_return(branch, system, watcher),
            _ => self.stop(branch, system, watcher),
        }
    }

    /// Closes all frames, those of parked stacks too.
    pub(super) fn clear(&mut self, watcher: &mut impl Watcher<Data = T>) {
        self.frames.clear(watcher);
        self.fibers.clear(watcher);
        (self.pause, self.trampoline, self.doubt) = (None, None, None);
    }
}

impl<T: Copy> ThreadStack<T> {
    /// Applies the turns of `span`, and adds the depth to show for each to `depths`.
    ///
    /// This is for a watcher that gives each frame its parent's data, and need not hear of every one.
    #[inline]
    pub fn apply_all(
        &mut self,
        span: &Span,
        depths: &mut Vec<u32>,
        roles: &mut Roles,
        session: &Session,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let (turns, before, mut done) = (span.own_turns(), depths.len(), 0);
        depths.resize(before + turns.len(), 0);
        let depths = &mut depths[before..];
        while done < turns.len() {
            done += self.frames.stride(&turns[done..], &mut depths[done..], &roles.strides);
            let Some(&Turn { id, .. }) = turns.get(done) else { break };
            let role = roles.get(id, session);
            self.apply(role, id, session, watcher);
            let kind = session.branches()[id].kind;
            let returns = matches!(kind, Kind::Return | Kind::SystemReturn | Kind::ExceptionReturn);
            depths[done] = self.depth() as u32 + u32::from(returns || matches!(role, Role::Thunk));
            done += 1;
        }
    }
}
