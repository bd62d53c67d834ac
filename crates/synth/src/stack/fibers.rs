//! The stacks that a thread has switched away from.

use std::collections::BTreeMap;
use std::ops::Range;

use super::frames::Frames;
use super::watcher::Watcher;

/// The most stacks that one thread keeps parked. The oldest is given up first.
pub const FIBER_LIMIT: usize = 1 << 14;
/// How many returns after a switch can still show that another fiber was resumed.
const TELLING_RETURNS: usize = 32;
/// How many stacks are examined for one switch.
const CANDIDATES: usize = 64;

/// Where a stack waits, and the number of the switch that parked it.
pub(super) type Key = (u64, u64);

/// What is known of a fiber's habits.
#[derive(Clone, Copy, Default)]
struct Habits {
    /// Whether it last switched to the fiber that had resumed it, as a coroutine does and a scheduler does not.
    yields_back: bool,
    /// Whether its entry function has returned, so that it will not be resumed.
    has_ended: bool,
    /// Whether it was seen to start.
    is_spawned: bool,
}

struct Parked<T> {
    frames: Frames<T>,
    habits: Habits,
}

/// The latest switch. Which stack it resumed is a guess when several wait at the same address.
#[derive(Default)]
struct Switch {
    /// The stack that made it, and the one that had resumed that.
    by: Option<Key>,
    before: Option<Key>,
    resumed: Key,
    depth: usize,
    /// Where the resumed stack's innermost frames returned to at the time, innermost first.
    backs: Vec<u64>,
}

pub(super) struct Fibers<T> {
    parked: BTreeMap<Key, Parked<T>>,
    /// Where each parked stack waits, by the switch that parked it.
    ages: BTreeMap<u64, u64>,
    switches: u64,
    running: Habits,
    latest: Switch,
}

impl<T> Default for Fibers<T> {
    fn default() -> Self {
        let (parked, ages, running, latest) = Default::default();
        Self { parked, ages, switches: 0, running, latest }
    }
}

impl<T> Fibers<T> {
    pub fn waits_at(&self, address: u64) -> bool {
        self.waiting_at(address).next().is_some()
    }

    /// Where the stacks wait that are likeliest to hold a frame of `function`.
    pub fn likely_waits(&self, function: Option<Range<u64>>) -> [Option<u64>; 2] {
        let inside = function.and_then(|function| {
            let (key, _) = self.parked.range((function.start.saturating_add(1), 0)..).next()?;
            (key.0 <= function.end).then_some(key.0)
        });
        [inside, self.latest.by.map(|key| key.0)]
    }

    /// Guesses which stack is resumed, of those that wait at `address` and are `plausible`.
    ///
    /// A coroutine goes back to its resumer. Schedulers take turns, so theirs is the one that has waited longest.
    pub fn choose(&self, address: u64, plausible: impl Fn(&Frames<T>) -> bool) -> Option<Key> {
        let resumer = self.latest.by.filter(|key| key.0 == address && self.running.yields_back);
        let resumer = resumer.and_then(|key| self.parked.get_key_value(&key));
        let mut candidates = resumer.into_iter().chain(self.waiting_at(address)).take(CANDIDATES);
        candidates.find(|(_, parked)| plausible(&parked.frames)).map(|(&key, _)| key)
    }

    /// Notes that the running stack is in its fiber's entry function.
    pub fn spawn(&mut self) {
        self.running.is_spawned = true;
    }

    /// Notes that the running stack has returned from its outermost frame.
    pub fn outlive(&mut self) {
        self.running.has_ended = self.running.is_spawned;
    }

    /// Parks `frames`, which stopped at `left_at`, for the `chosen` stack or else an empty one.
    pub fn switch(
        &mut self,
        frames: &mut Frames<T>,
        left_at: u64,
        chosen: Option<Key>,
        watcher: &mut impl Watcher<Data = T>,
    ) {
        let new = Habits { yields_back: true, ..Habits::default() };
        let next = chosen.and_then(|key| self.remove(key));
        let mut left = self.swap(frames, next.unwrap_or(Parked { frames: Frames::default(), habits: new }));

        self.switches += 1;
        let by = (left_at, self.switches);
        let before = self.latest.by.replace(by);
        (self.latest.before, self.latest.resumed) = (before, chosen.unwrap_or_default());
        self.latest.backs.clear();
        self.remember(frames);
        if left.habits.has_ended || left_at == 0 {
            return left.frames.clear(watcher);
        }
        if self.parked.len() >= FIBER_LIMIT
            && let Some((&age, &address)) = self.ages.first_key_value()
            && let Some(mut oldest) = self.remove((address, age))
        {
            oldest.frames.clear(watcher);
        }
        left.habits.yields_back = chosen.is_some() && chosen == before;
        self.insert(by, left);
    }

    /// After a return to `target` that `frames` cannot explain: if another parked stack explains it
    /// and every return since the last switch, makes that the current one.
    pub fn reconsider(&mut self, frames: &mut Frames<T>, target: u64) -> bool {
        let Switch { by, before, resumed, depth, .. } = self.latest;
        let Some(returned) = depth.checked_sub(frames.depth()).filter(|&it| it <= self.latest.backs.len())
        else {
            return false;
        };
        let returns = || self.latest.backs[..returned].iter().copied().chain([target]);
        let explains = |&(&key, parked): &(&Key, &Parked<T>)| {
            Some(key) != by && parked.frames.backs().take(returned + 1).eq(returns())
        };
        let Some((&key, _)) = self.waiting_at(resumed.0).find(explains) else { return false };
        let Some(mut right) = self.remove(key) else { return false };
        // The frames that were popped from the wrong stack are made up for with their twins.
        frames.all.extend(right.frames.all.drain(right.frames.all.len() - returned..));
        let wrong = self.swap(frames, right);
        self.insert(resumed, wrong);
        if let Some(left) = by.and_then(|by| self.parked.get_mut(&by)) {
            left.habits.yields_back = Some(key) == before;
        }
        self.latest.resumed = key;
        self.latest.backs.truncate(returned);
        self.remember(frames);
        true
    }

    pub fn clear(&mut self, watcher: &mut impl Watcher<Data = T>) {
        std::mem::take(self).parked.into_values().for_each(|mut parked| parked.frames.clear(watcher));
    }

    /// Longest parked first.
    fn waiting_at(&self, address: u64) -> impl Iterator<Item = (&Key, &Parked<T>)> {
        self.parked.range((address, 0)..=(address, u64::MAX))
    }

    /// Adds the returns that `frames` has yet to make to those made since the latest switch.
    fn remember(&mut self, frames: &Frames<T>) {
        let Switch { depth, backs, .. } = &mut self.latest;
        *depth = frames.depth() + backs.len();
        backs.extend(frames.backs().take(TELLING_RETURNS.saturating_sub(backs.len())));
    }

    fn swap(&mut self, frames: &mut Frames<T>, next: Parked<T>) -> Parked<T> {
        let habits = std::mem::replace(&mut self.running, next.habits);
        Parked { frames: std::mem::replace(frames, next.frames), habits }
    }

    fn insert(&mut self, key: Key, parked: Parked<T>) {
        self.ages.insert(key.1, key.0);
        self.parked.insert(key, parked);
    }

    fn remove(&mut self, key: Key) -> Option<Parked<T>> {
        self.ages.remove(&key.1);
        self.parked.remove(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    #[test]
    fn fibers_that_are_never_resumed_are_given_up_oldest_first() {
        let (mut fibers, mut frames) = (Fibers::default(), Frames::default());
        let count = 2 * FIBER_LIMIT as u64;
        for address in 1..=count {
            frames.start(Place::default(), &mut ());
            fibers.switch(&mut frames, address, None, &mut ());
        }
        assert_eq!((fibers.parked.len(), fibers.ages.len()), (FIBER_LIMIT, FIBER_LIMIT));
        assert!(!fibers.waits_at(count / 2) && fibers.waits_at(count / 2 + 1));
    }
}
