//! Threads that have no CPU, and the order that they must keep among themselves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::task::Task;

pub(super) struct Scheduler {
    runnable: VecDeque<Task>,
    /// Threads by the ticket that they await.
    asleep: BTreeMap<u32, Task>,
    /// The lowest ticket that has not been passed, and those above it that have.
    due: u32,
    passed: BTreeSet<u32>,
}

impl Scheduler {
    pub fn new() -> Self {
        Self { runnable: VecDeque::new(), asleep: BTreeMap::new(), due: 1, passed: BTreeSet::new() }
    }

    pub fn has_work(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub fn pick(&mut self) -> Option<Task> {
        self.runnable.pop_front()
    }

    /// Takes a thread that has left its CPU, or is new. Returns whether it can run.
    pub fn put(&mut self, task: Task) -> bool {
        let awaited = task.awaited().filter(|&ticket| !self.is_due(ticket));
        match awaited {
            Some(ticket) => _ = self.asleep.insert(ticket, task),
            None => self.runnable.push_back(task),
        }
        awaited.is_none()
    }

    pub fn is_due(&self, ticket: u32) -> bool {
        ticket <= self.due
    }

    /// Passes a ticket at `now`. Returns whether that lets a thread run.
    pub fn pass(&mut self, ticket: u32, now: u64) -> bool {
        self.passed.insert(ticket);
        while self.passed.remove(&self.due) {
            self.due += 1;
        }
        self.wake(now)
    }

    /// Gives up on tickets that went down with a killed thread. Returns whether any thread was asleep.
    pub fn skip_lost_tickets(&mut self, now: u64) -> bool {
        self.due = self.asleep.keys().next().copied().unwrap_or(self.due);
        self.wake(now)
    }

    fn wake(&mut self, now: u64) -> bool {
        let Some(mut task) = self.asleep.remove(&self.due) else { return false };
        task.ready_at = task.ready_at.max(now);
        self.put(task)
    }
}
