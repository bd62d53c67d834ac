//! Lets rounds that are worked on at once take turns at whatever must happen in order.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};

/// A step that rounds take one at a time, in order.
#[derive(Clone, Copy, Debug)]
pub enum Gate {
    /// Whatever small state the layout of the output carries along.
    Layout,
    /// Writing.
    Output,
}

#[derive(Default)]
pub(super) struct Gates {
    /// The round whose turn it is at each gate.
    turns: [AtomicU64; 2],
    sleepers: Mutex<()>,
    passed: Condvar,
}

impl Gates {
    /// The ticket of the round with `number`. Every number from 0 up must have one.
    pub fn ticket(&self, number: u64) -> Ticket<'_> {
        Ticket { gates: self, number }
    }
}

/// A round's place in line.
pub struct Ticket<'a> {
    gates: &'a Gates,
    number: u64,
}

impl Ticket<'_> {
    /// Whether all earlier rounds have passed `gate`.
    pub fn is_due(&self, gate: Gate) -> bool {
        self.gates.turns[gate as usize].load(Ordering::Acquire) >= self.number
    }

    /// Waits until all earlier rounds have passed `gate`.
    pub fn wait(&self, gate: Gate) {
        // Most waits are shorter than the time that it takes to wake up.
        for _ in 0..200 {
            if self.is_due(gate) {
                return;
            }
            std::thread::yield_now();
        }
        self.gates.passed.wait_while(&mut self.gates.sleepers.lock(), |_| !self.is_due(gate));
    }

    /// Lets the next round through `gate`. Gates that are never passed open when the round ends.
    pub fn pass(&self, gate: Gate) {
        self.wait(gate);
        self.gates.turns[gate as usize].fetch_max(self.number + 1, Ordering::AcqRel);
        let _sleepers = self.gates.sleepers.lock();
        self.gates.passed.notify_all();
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.pass(Gate::Layout);
        self.pass(Gate::Output);
    }
}
