//! The inner loop: TNT bits and TIPs, for as long as they lead along links that have been taken before.

use super::parser::Parser;
use crate::graph::{Cursor, Graph, Key, Outcomes};
use crate::return_stack::ReturnStack;
use crate::{BranchId, Class};

/// The most branches in a sprint. Running out of room is what ends a loop of jumps.
const ROOM: usize = 1024;

/// What the loop writes to. It is one block of fixed size, which takes one register and no bounds checks.
pub(super) struct Track {
    pub returns: ReturnStack,
    passed: [BranchId; ROOM],
}

impl Default for Track {
    fn default() -> Self {
        Self { returns: ReturnStack::default(), passed: [BranchId::default(); ROOM] }
    }
}

impl Track {
    /// Runs from `at`, and returns the node that it stopped before and the branches that it passed.
    ///
    /// It passes nothing that the packets so far do not prove was passed, since an interrupt may come next.
    #[inline(never)]
    pub fn sprint(
        &mut self,
        graph: &Graph,
        mut at: Cursor,
        parser: &mut Parser,
        unused: &mut Outcomes,
    ) -> (Cursor, &[BranchId]) {
        let (links, mut outcomes, mut count) = (graph.links(), *unused, 0);
        'packets: loop {
            let is_dry = outcomes.is_empty() && {
                outcomes = parser.outcomes();
                outcomes.is_empty()
            };
            let target = parser.peek_target();
            loop {
                let Some(passed) = self.passed.get_mut(count) else { break 'packets };
                let mut link;
                (at, link) = links.skip_not_taken(at, &mut outcomes);
                if outcomes.is_empty_unless(at.is_exit() & target.is_some()) {
                    if is_dry || target.is_some() {
                        break 'packets;
                    }
                    break;
                }
                if link.next.is_node() {
                    outcomes.drop_if(!at.is_exit());
                    self.returns.push_if(link.branch.class() == Class::Call, at);
                    (*passed, at, count) = (link.branch, link.next, count + 1);
                } else if !outcomes.is_empty() {
                    let call =
                        self.returns.top().filter(|_| link.next == Cursor::RETURN && outcomes.is_taken());
                    let Some(known) = call.and_then(|call| graph.shortcut(Key::returning(at, call))) else {
                        break 'packets;
                    };
                    link = known;
                    outcomes.drop_if(true);
                    self.returns.pop();
                    (*passed, at, count) = (link.branch, link.next, count + 1);
                } else {
                    let Some(target) = target else { break 'packets };
                    let Some(link) = graph.shortcut(Key::target(at, target.0)) else { break 'packets };
                    parser.take_target(target);
                    self.returns.follow(link.branch, at);
                    (*passed, at, count) = (link.branch, link.next, count + 1);
                    break;
                }
            }
        }
        *unused = outcomes;
        (at, &self.passed[..count])
    }
}
