//! The inner loop: TNT bits and TIPs, for as long as they lead along links that have been taken before.

use super::parser::Parser;
use crate::graph::{Cursor, Graph, Key, Outcomes};
use crate::return_stack::ReturnStack;
use crate::{BranchId, Class};

/// The processor keeps 64 calls.
pub(super) type Returns = ReturnStack<128>;

/// The least room for branches that a sprint starts with. Running out of it is what ends a loop of jumps.
const ROOM: usize = 1024;

/// All that the loop reads and changes.
pub(super) struct Sprint<'a, 'b> {
    pub graph: &'a Graph,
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
        let Self { graph, returns, .. } = self;
        // Locals stay in registers.
        let (mut parser, mut outcomes, mut branches) =
            (self.parser.clone(), *self.outcomes, std::mem::take(self.branches));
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
                    let Some(link) = call.and_then(|call| graph.shortcut(Key::returning(at, call))) else {
                        break 'packets;
                    };
                    outcomes.drop_if(true);
                    returns.pop();
                    branches.push(link.branch);
                    at = link.next;
                } else {
                    let Some(target) = target.filter(|_| outcomes.is_empty()) else { break 'packets };
                    let Some(link) = graph.shortcut(Key::target(at, target.0)) else { break 'packets };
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
