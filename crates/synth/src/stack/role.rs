//! What each branch means to a stack, worked out once for each distinct branch.

use decoder::{Branch, BranchId, Flags, Kind};
use image::System;

use super::clues;
use super::stride::Stride;
use crate::{PerBranch, Place, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It stays in its frame.
    None,
    /// The call inside a speculation thunk, whose frame is gone by the next branch.
    Thunk,
    Call {
        to: Place,
        back: Place,
    },
    /// A return to this address.
    Return(u64),
    /// A jump to the entry of another function.
    Tail(Place),
    /// An indirect jump into the middle of another function.
    Leap,
    /// A way out of a routine that moves the stack pointer, as `longjmp` and `swapcontext` do.
    Escape,
    /// An exception, a return from one, or an edge of the trace.
    Edge,
}

impl Role {
    pub fn of(branch: &Branch, system: &System) -> Self {
        let is_thunk = branch.flags.contains(Flags::THUNK);
        match branch.kind {
            _ if branch.ends_trace() => Self::Edge,
            Kind::Fallthrough | Kind::Glimpse | Kind::GuestEntry | Kind::GuestExit => Self::None,
            Kind::Call if is_thunk => Self::Thunk,
            // A call to the next instruction only reads the program counter.
            Kind::Call if branch.to == branch.end && !Place::target(branch).is_entry(system) => Self::None,
            Kind::Call => Self::Call { to: Place::target(branch), back: Place::after(branch) },
            Kind::Return if !is_thunk && clues::escapes(branch, system) => Self::Escape,
            Kind::Return if !is_thunk => Self::Return(branch.to),
            Kind::Jump | Kind::Return | Kind::Abort => Self::of_jump(branch, system),
            _ => Self::Edge,
        }
    }

    fn of_jump(branch: &Branch, system: &System) -> Self {
        let to = Place::target(branch);
        let is_indirect = branch.flags.contains(Flags::INDIRECT);
        let function = to.function(system);
        if function.as_ref().is_some_and(|function| function.contains(&branch.from)) {
            Self::None
        } else if branch.kind == Kind::Abort {
            Self::Leap
        } else if is_indirect && clues::escapes(branch, system) {
            Self::Escape
        } else if function.is_some_and(|function| function.start == to.address) {
            if clues::is_frameless(to, system) { Self::None } else { Self::Tail(to) }
        } else if !to.has_code(system) && branch.region != branch.to_region {
            Self::Tail(to)
        } else if is_indirect {
            Self::Leap
        } else {
            Self::None
        }
    }
}

/// The role of each branch.
#[derive(Default)]
pub(crate) struct Roles {
    roles: PerBranch<Role>,
    pub(super) strides: Vec<Stride>,
}

impl Roles {
    #[inline]
    pub fn get(&mut self, id: BranchId, session: &Session) -> &Role {
        self.roles.get(id, || {
            let role = Role::of(&session.branches()[id], session.system());
            self.strides.resize(self.strides.len().max(id.index() + 1), Stride::SPECIAL);
            self.strides[id.index()] = Stride::new(id, role);
            role
        })
    }
}
