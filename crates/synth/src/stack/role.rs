//! What each branch means to a stack, worked out once for each distinct branch.

use decoder::{Branch, Flags, Kind};
use image::System;

use crate::Place;

/// Functions that leave by switching to another stack.
const SWITCHERS: [&str; 5] = ["swapcontext", "setcontext", "jump_fcontext", "ontop_fcontext", "gogo"];
/// Functions that leave by unwinding the stack.
const UNWINDERS: [&str; 3] = ["longjmp", "_Unwind_", "unw_resume"];
/// Functions that stand in for one branch instruction.
const THUNKS: [&str; 3] = ["__x86_indirect_", "__x86_return_thunk", "__llvm_retpoline_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It stays in its frame.
    None,
    Call {
        to: Place,
        back: Place,
    },
    /// A return to this address.
    Return(u64),
    /// A jump to the entry of another function.
    Tail(Place),
    /// An indirect jump into the middle of another function, or out of one that unwinds.
    Leap,
    /// A way out of a function that switches stacks.
    Switch,
    /// An exception, a return from one, or an edge of the trace.
    Edge,
}

impl Role {
    pub fn of(branch: &Branch, system: &System) -> Self {
        let is_thunk = branch.flags.contains(Flags::THUNK);
        match branch.kind {
            _ if branch.ends_trace() => Self::Edge,
            Kind::Fallthrough | Kind::Glimpse | Kind::GuestEntry | Kind::GuestExit => Self::None,
            Kind::Abort => Self::Leap,
            // A call to the next instruction only reads the program counter.
            Kind::Call if is_thunk || branch.to == branch.end && !Place::target(branch).is_entry(system) => {
                Self::None
            }
            Kind::Call => Self::Call { to: Place::target(branch), back: Place::after(branch) },
            Kind::Return if !is_thunk && is_in(&SWITCHERS, Place::source(branch), system) => Self::Switch,
            Kind::Return if !is_thunk => Self::Return(branch.to),
            Kind::Jump | Kind::Return => Self::of_jump(branch, system),
            _ => Self::Edge,
        }
    }

    fn of_jump(branch: &Branch, system: &System) -> Self {
        let (from, to) = (Place::source(branch), Place::target(branch));
        let is_indirect = branch.flags.contains(Flags::INDIRECT);
        let function = to.function(system);
        if function.as_ref().is_some_and(|function| function.contains(&from.address)) {
            Self::None
        } else if is_indirect && is_in(&SWITCHERS, from, system) {
            Self::Switch
        } else if function.is_some_and(|function| function.start == to.address) {
            // The part of a function that the compiler moved away has a symbol, but no frame.
            if is_in(&[".cold"], to, system) || is_in(&THUNKS, to, system) {
                Self::None
            } else {
                Self::Tail(to)
            }
        } else if !to.has_code(system) && branch.region != branch.to_region {
            Self::Tail(to)
        } else if is_indirect {
            Self::Leap
        } else {
            Self::None
        }
    }
}

pub(super) fn unwinds(place: Place, system: &System) -> bool {
    is_in(&UNWINDERS, place, system)
}

fn is_in(names: &[&str], place: Place, system: &System) -> bool {
    let named = |name: &str| !name.ends_with("@plt") && names.iter().any(|part| name.contains(part));
    place.symbol(system).is_some_and(|symbol| named(symbol.name))
}
