//! The inner loop of the stack: plain calls, and returns that match them.
//!
//! Which of the two comes next is too irregular to branch on, so both are done the same way: a frame
//! is written above the top, and the top moves by -1, 0 or 1.

use decoder::{BranchId, Class};

use super::frames::{DEPTH_LIMIT, Frame, Frames, call_bit};
use super::role::Role;
use super::watcher::Entry;
use crate::Place;
use crate::piece::Turn;

/// How many spare frames are laid above the top.
const HEADROOM: usize = 12;

/// A [`Role`], in the form that the loop needs.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    /// Where a call returns to, or a return goes.
    back: Place,
    /// What a call adds to its frame's record of calls.
    call_bit: u64,
    entered: u32,
    /// How many of the top frame's two marks of the right call must be there: its kind, and its address.
    needs: u8,
    rise: u8,
    nesting: i8,
}

impl Stride {
    /// It needs more than there can be, so the loop leaves it alone.
    pub const SPECIAL: Self = Self {
        back: Place { address: 0, region: None },
        call_bit: 0,
        entered: 0,
        needs: 3,
        rise: 0,
        nesting: 0,
    };

    pub fn new(id: BranchId, role: Role) -> Self {
        let level = Self { needs: 0, ..Self::SPECIAL };
        match (id.class(), role) {
            (Class::Call, Role::Call { to, back }) => Self {
                back,
                call_bit: call_bit(back.address),
                entered: to.address as u32,
                rise: 1,
                nesting: 1,
                ..level
            },
            (Class::Return, Role::Return(address)) => {
                Self { back: Place { address, region: None }, needs: 2, nesting: -1, ..level }
            }
            (Class::Other, Role::None | Role::Tail(_)) => level,
            _ => Self::SPECIAL,
        }
    }
}

impl<T: Copy> Frames<T> {
    /// Applies `turns` up to the first that takes more care, fills in their `depths`, and returns how many they were.
    ///
    /// A new frame has the data of its parent, and no watcher is told.
    #[inline]
    pub(super) fn stride(&mut self, turns: &[Turn], depths: &mut [u32], strides: &[Stride]) -> usize {
        let (Some(&spare), top @ ..DEPTH_LIMIT) = (self.all.last(), self.depth()) else { return 0 };
        self.all.resize((self.all.len() + HEADROOM.min(turns.len())).min(DEPTH_LIMIT), spare);
        let (count, top) = run(&mut self.all, top, turns, depths, strides);
        self.all.truncate(top + 1);
        count
    }
}

#[inline(never)]
fn run<T: Copy>(
    frames: &mut [Frame<T>],
    mut top: usize,
    turns: &[Turn],
    depths: &mut [u32],
    strides: &[Stride],
) -> (usize, usize) {
    let highest = frames.len() - 1;
    for (count, (turn, depth)) in turns.iter().zip(depths).enumerate() {
        let Some(stride) = strides.get(turn.id.index()).filter(|_| top < highest) else {
            return (count, top);
        };
        let frame = &mut frames[top];
        if u8::from(frame.entry == Entry::Call) + u8::from(frame.back.address == stride.back.address)
            < stride.needs
        {
            return (count, top);
        }
        frame.calls |= stride.call_bit;
        frames[top + 1] = Frame {
            back: stride.back,
            entry: Entry::Call,
            entered: stride.entered,
            calls: 0,
            data: frame.data,
        };
        *depth = top as u32 + u32::from(stride.rise);
        top = top.wrapping_add_signed(stride.nesting.into());
    }
    (turns.len(), top)
}
