//! The true stack of a thread that runs in user space and in the kernel, found from the stack pointer.

use crate::execution::StackState;

/// More frames than a thread can have had when the window opened.
const UNSEEN_FRAMES: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Frame {
    /// A function or signal handler, with the stack pointer at its first instruction.
    Function(u64),
    /// An exception, with the stack pointer of the code that it interrupted.
    Exception(u64),
}

#[derive(Default)]
pub(super) struct Stack {
    frames: Vec<Frame>,
    /// How many frames have ended that are older than the window.
    revealed: u32,
}

impl Stack {
    pub fn state(&self) -> StackState {
        StackState { fiber: 0, depth: UNSEEN_FRAMES - self.revealed + self.frames.len() as u32 }
    }

    pub fn call(&mut self, sp: u64) {
        self.frames.push(Frame::Function(sp));
    }

    pub fn exception(&mut self, sp: u64) {
        self.frames.push(Frame::Exception(sp));
    }

    /// A function returns with the stack pointer that it was called with, on the interrupt stack too.
    /// Only `cpu_switch_to` returns with another, which is that of the next thread.
    pub fn ret(&mut self, sp: u64) {
        let mut functions = self.frames.iter().rev().take_while(|frame| matches!(frame, Frame::Function(_)));
        let above = functions.position(|&frame| frame == Frame::Function(sp));
        self.pop(above.unwrap_or(0));
    }

    /// Returns whether it leads to a signal handler, for which the kernel has lowered the user's stack pointer.
    pub fn exception_return(&mut self, sp: u64, to_user: bool) -> bool {
        let above = self.frames.iter().rev().position(|frame| matches!(frame, Frame::Exception(_)));
        let ended = self.pop(above.unwrap_or(self.frames.len()));
        to_user && matches!(ended, Some(Frame::Exception(interrupted)) if sp < interrupted)
    }

    /// Ends a frame, and this many above it.
    fn pop(&mut self, above: usize) -> Option<Frame> {
        self.frames.truncate(self.frames.len() - above);
        self.revealed += u32::from(self.frames.is_empty());
        self.frames.pop()
    }
}
