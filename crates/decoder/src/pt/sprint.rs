//! The inner loop: TNT bits and TIPs, for as long as they lead along links that have been taken before.

use super::parser::Parser;
use crate::graph::{Cursor, Graph, Link, Outcomes, ViewId};
use crate::return_stack::ReturnStack;
use crate::{BranchId, Class};

/// The processor keeps 64 calls.
pub(super) type Returns = ReturnStack<128>;

/// The least room for branches that a sprint starts with. Running out of it is what ends a loop of jumps.
const ROOM: usize = 1024;

/// What decides where an indirect branch goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    node: u32,
    detail: u64,
}

impl Key {
    #[inline]
    pub fn target(exit: Cursor, address: u64) -> Self {
        Self { node: exit.number(), detail: address }
    }

    /// A compressed return. The number of an exit is even, which leaves a bit to tell the two apart.
    #[inline]
    pub fn returning(exit: Cursor, call: Cursor) -> Self {
        Self { node: exit.number() | 1, detail: call.number().into() }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    node: u32,
    /// The view that the link holds for, unless it stays in its mapping.
    view: ViewId,
    detail: u64,
    link: Link,
}

/// The links of near indirect branches: a table with linear probing, so that a hit reads one cache line.
pub(super) struct Shortcuts {
    entries: Vec<Entry>,
    used: usize,
}

impl Default for Shortcuts {
    fn default() -> Self {
        Self::with_slots(64)
    }
}

impl Shortcuts {
    const VACANT: u32 = u32::MAX;

    fn with_slots(slots: usize) -> Self {
        let link = Link { branch: BranchId::default(), next: Cursor::default() };
        Self {
            entries: vec![Entry { node: Self::VACANT, view: ViewId::ALL, detail: 0, link }; slots],
            used: 0,
        }
    }

    /// The slot that has `key`, or else where it belongs.
    #[inline]
    fn find(&self, key: Key) -> Result<usize, usize> {
        let hash = (key.detail ^ u64::from(key.node) << 28).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut slot = (hash >> 40) as usize;
        loop {
            slot &= self.entries.len() - 1;
            let entry = &self.entries[slot];
            if (entry.node == key.node) & (entry.detail == key.detail) {
                return Ok(slot);
            } else if entry.node == Self::VACANT {
                return Err(slot);
            }
            slot += 1;
        }
    }

    #[inline]
    pub fn get(&self, key: Key, view: ViewId) -> Option<Link> {
        let entry = &self.entries[self.find(key).ok()?];
        ((entry.view == ViewId::ALL) | (entry.view == view)).then_some(entry.link)
    }

    pub fn insert(&mut self, key: Key, view: ViewId, link: Link) {
        if self.used * 3 > self.entries.len() {
            let old = std::mem::replace(self, Self::with_slots(self.entries.len() * 2));
            for Entry { node, view, detail, link } in
                old.entries.into_iter().filter(|it| it.node != Self::VACANT)
            {
                self.insert(Key { node, detail }, view, link);
            }
        }
        let slot = self.find(key).unwrap_or_else(|vacant| {
            self.used += 1;
            vacant
        });
        self.entries[slot] = Entry { node: key.node, view, detail: key.detail, link };
    }
}

/// All that the loop reads and changes.
pub(super) struct Sprint<'a, 'b> {
    pub graph: &'a Graph,
    pub shortcuts: &'a Shortcuts,
    pub returns: &'a mut Returns,
    pub parser: &'a mut Parser<'b>,
    pub outcomes: &'a mut Outcomes,
    pub branches: &'a mut Vec<BranchId>,
}

impl Sprint<'_, '_> {
    /// Runs from `at`, and returns the node that it stopped before.
    ///
    /// It passes nothing that the packets so far do not prove was passed, since an interrupt may come next.
    #[inline(never)]
    pub fn run(self, mut at: Cursor) -> Cursor {
        let Self { graph, shortcuts, returns, .. } = self;
        // Locals stay in registers.
        let (mut parser, mut outcomes, mut branches) =
            (self.parser.clone(), *self.outcomes, std::mem::take(self.branches));
        let view = graph.view();
        branches.reserve(ROOM);
        'packets: loop {
            let is_dry = outcomes.is_empty() && {
                outcomes = parser.outcomes();
                outcomes.is_empty()
            };
            let target = parser.peek_target();
            while branches.len() < branches.capacity() {
                at = outcomes.skip_not_taken(at);
                if outcomes.is_empty() && !(at.is_exit() && target.is_some()) {
                    if is_dry || target.is_some() {
                        break 'packets;
                    }
                    continue 'packets;
                }
                let link = graph.peek(at);
                if link.next.is_node() {
                    outcomes.drop_if(!at.is_exit());
                    returns.push_if(link.branch.class() == Class::Call, at);
                    branches.push(link.branch);
                    at = link.next;
                } else if link.next == Cursor::RETURN && !outcomes.is_empty() {
                    let call = returns.top().filter(|_| outcomes.is_taken());
                    let Some(link) = call.and_then(|call| shortcuts.get(Key::returning(at, call), view))
                    else {
                        break 'packets;
                    };
                    outcomes.drop_if(true);
                    returns.pop();
                    branches.push(link.branch);
                    at = link.next;
                } else {
                    let Some(target) = target.filter(|_| outcomes.is_empty()) else { break 'packets };
                    let Some(link) = shortcuts.get(Key::target(at, target.0), view) else { break 'packets };
                    parser.take_target(target);
                    returns.pop_if(link.branch.class() == Class::Return);
                    returns.push_if(link.branch.class() == Class::Call, at);
                    branches.push(link.branch);
                    at = link.next;
                    continue 'packets;
                }
            }
            break;
        }
        (*self.parser, *self.outcomes, *self.branches) = (parser, outcomes, branches);
        at
    }
}
