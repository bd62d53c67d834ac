//! The block graph, which makes each taken branch one indexed step.
//!
//! Code is read once, into *chains*. A chain starts where a branch landed and has a node for each
//! instruction from there on that the trace gives an outcome for, then one *exit* node for what
//! happens if none of them is taken. The nodes of a chain are adjacent, so any number of branches
//! that were not taken is skipped by one addition.
//!
//! On x86 only conditional branches have outcomes. The first other branch is the exit of its chain.

use image::RegionId;
use rustc_hash::FxHashMap;

use crate::isa::{Flow, Instructions, Location, may_fall_through};
use crate::{Branch, BranchId, BranchTable, Flags, Isa, Kind, Traced, View};

/// The most nodes with an outcome in one chain: what fits beside the index in a [`Cursor`].
const CHAIN_LIMIT: u32 = 15;
/// The most instructions in one chain, so that a jump into data is cheap.
const RUN_LIMIT: u32 = 4096;
/// A graph is started afresh past this size, which only damaged trace or a huge JIT reaches.
const NODE_LIMIT: usize = 1 << 21;

/// A queue of branch outcomes: a set bit for each taken one, oldest lowest, under a marker bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Outcomes(u64);

impl Outcomes {
    pub const CAPACITY: u32 = 63;
    pub const NONE: Self = Self(1);

    #[inline]
    pub fn new(taken: u64, count: u32) -> Self {
        Self(taken | 1 << count)
    }

    pub fn one(taken: bool) -> Self {
        Self::new(taken.into(), 1)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// Whether the oldest, which there must be, is taken.
    #[inline]
    pub fn is_taken(self) -> bool {
        self.0 & 1 == 1
    }

    /// Removes the oldest, which there must be, on a condition that is too irregular to branch on.
    #[inline]
    pub fn drop_if(&mut self, condition: bool) {
        self.0 >>= u32::from(condition);
    }

    /// Removes the oldest for as long as they are not taken and in the chain of `at`, and returns the node after them.
    #[inline]
    pub fn skip_not_taken(&mut self, at: Cursor) -> Cursor {
        let skipped = self.0.trailing_zeros().min(at.left());
        self.0 >>= skipped;
        at.skip(skipped)
    }

    /// Removes the oldest.
    pub fn pop(&mut self) -> Option<bool> {
        let taken = (!self.is_empty()).then_some(self.0 & 1 == 1)?;
        self.0 >>= 1;
        Some(taken)
    }
}

impl std::fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut rest = *self;
        std::iter::from_fn(|| rest.pop()).try_for_each(|taken| f.write_str(if taken { "E" } else { "N" }))
    }
}

/// A node, with the number of outcomes from it to its chain's exit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cursor(u32);

impl Cursor {
    /// In a link: the target is in the instruction, and has not been needed yet.
    const UNLINKED: Self = Self(u32::MAX - 3);
    /// In a link: the target is in another mapping, so it depends on who is running.
    const FOREIGN: Self = Self(u32::MAX - 2);
    /// In a link: an x86 near return, which takes an outcome if it goes back to its call.
    pub const RETURN: Self = Self(u32::MAX - 1);
    /// In a link: the trace gives the target.
    const INDIRECT: Self = Self(u32::MAX);

    /// A number that no other node has.
    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    #[inline]
    fn index(self) -> usize {
        (self.0 >> 4) as usize
    }

    #[inline]
    fn left(self) -> u32 {
        self.0 & CHAIN_LIMIT
    }

    #[inline]
    pub fn skip(self, nodes: u32) -> Self {
        Self(self.0 + nodes * CHAIN_LIMIT)
    }

    #[inline]
    pub fn is_node(self) -> bool {
        self.0 < Self::UNLINKED.0
    }

    /// Whether this is the exit of its chain, which is passed without an outcome.
    #[inline]
    pub fn is_exit(self) -> bool {
        self.left() == 0
    }
}

/// What passing a node records, and where that leads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub branch: BranchId,
    pub next: Cursor,
}

/// What is known of a node beyond its [`Link`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    /// The run from the start of the chain through this node, with `to` set if the code gives it.
    pub run: Branch,
    pub target_isa: Isa,
    pub is_first: bool,
    /// Reaching this exit means that an unconditional branch was not taken.
    pub is_impossible: bool,
}

impl Site {
    /// Whether there is no code at all here.
    pub fn is_dead(&self) -> bool {
        self.run.instructions == 0
    }
}

/// Where [`Graph::follow`] stopped.
pub(crate) enum Stop {
    /// The outcomes ran out.
    Drained(Cursor),
    /// This node is passed next, and has no ready link. Its outcome, if it takes one, is used up.
    At(Cursor),
}

/// What a graph needs to grow.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub traced: &'a dyn Traced,
    pub table: &'a BranchTable,
}

/// The chains of all the code that one thread has decoded.
#[derive(Default)]
pub(crate) struct Graph {
    links: Vec<Link>,
    sites: Vec<Site>,
    chains: FxHashMap<(Option<RegionId>, Location), Cursor>,
    /// The links that depend on a target, each with the view that it holds for, if not for all.
    targets: FxHashMap<(u64, Cursor, Isa), (Link, Option<ViewId>)>,
    views: FxHashMap<View, ViewId>,
    view: Option<(View, ViewId)>,
    /// Whether the trace gives outcomes for instructions that wait for an event.
    waits: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ViewId(u32);

impl ViewId {
    /// Stands for every view.
    pub const ALL: Self = Self(u32::MAX);
}

impl Graph {
    pub fn new(waits: bool) -> Self {
        Self { waits, ..Self::default() }
    }

    /// Bounds the graph's memory. Returns whether it started afresh, which makes every cursor void.
    pub fn trim(&mut self) -> bool {
        let is_full = self.links.len() + self.targets.len() > NODE_LIMIT;
        if is_full {
            *self = Self::new(self.waits);
        }
        is_full
    }

    /// Sets whose code the addresses that follow refer to.
    pub fn set_view(&mut self, view: View) {
        let next = ViewId(self.views.len() as u32);
        self.view = Some((view, *self.views.entry(view).or_insert(next)));
    }

    pub fn site(&self, node: Cursor) -> &Site {
        &self.sites[node.index()]
    }

    #[inline]
    pub fn view(&self) -> ViewId {
        self.view.map_or(ViewId::ALL, |(_, id)| id)
    }

    /// The link of `node` as it stands, which is ready if it leads to a node.
    #[inline]
    pub fn peek(&self, node: Cursor) -> Link {
        self.links[node.index()]
    }

    /// Keeps the link of `node` from ever being ready, since passing it takes more than following it.
    pub fn hold(&mut self, node: Cursor) {
        self.links[node.index()].next = Cursor::FOREIGN;
    }

    #[inline]
    pub fn is_indirect(&self, node: Cursor) -> bool {
        matches!(self.peek(node).next, Cursor::INDIRECT | Cursor::RETURN)
    }

    #[inline]
    pub fn is_return(&self, node: Cursor) -> bool {
        self.peek(node).next == Cursor::RETURN
    }

    /// Whether execution comes to `address` on its way to `node` from the node before.
    pub fn leads_through(&self, node: Cursor, address: u64) -> bool {
        let start = self.run_before(node).end;
        address == start || (start..self.site(node).run.end).contains(&address)
    }

    /// What has run in a chain when `node` is the next to be passed.
    pub fn run_before(&self, node: Cursor) -> Branch {
        let Site { run, is_first, .. } = self.site(node);
        if *is_first {
            return Branch::empty(run.start, run.region, run.isa);
        }
        let before = self.sites[node.index() - 1].run;
        Branch { to: 0, kind: Kind::Fallthrough, flags: before.flags & Flags::CONDITIONAL, ..before }
    }

    /// Uses up outcomes for as long as the links are ready, and calls `passed` for each taken branch.
    #[inline]
    pub fn follow(
        &self,
        mut at: Cursor,
        outcomes: &mut Outcomes,
        mut passed: impl FnMut(Cursor, BranchId),
    ) -> Stop {
        let mut bits = outcomes.0;
        let stop = loop {
            let not_taken = bits.trailing_zeros();
            let rest = bits >> not_taken;
            if rest == 1 || not_taken >= at.left() {
                let skipped = not_taken.min(at.left());
                bits >>= skipped;
                break if bits == 1 { Stop::Drained(at.skip(skipped)) } else { Stop::At(at.skip(skipped)) };
            }
            bits = rest >> 1;
            let link = self.links[at.index() + not_taken as usize];
            if !link.next.is_node() {
                break Stop::At(at.skip(not_taken));
            }
            passed(at.skip(not_taken), link.branch);
            at = link.next;
        };
        outcomes.0 = bits;
        stop
    }

    /// The link of `node`, or nothing if the trace has to give the target.
    #[inline]
    pub fn link(&mut self, node: Cursor, around: Surroundings) -> Option<Link> {
        let link = self.links[node.index()];
        match link.next {
            Cursor::INDIRECT => None,
            next if next.is_node() => Some(link),
            _ => Some(self.link_direct(node, around)),
        }
    }

    /// The link of `node` when it goes to `target`.
    #[inline]
    pub fn link_to(&mut self, node: Cursor, target: Location, around: Surroundings) -> Link {
        let view = self.view.map(|(_, id)| id);
        match self.targets.get(&(target.address, node, target.isa)) {
            Some(&(link, holds_for)) if holds_for.is_none() | (holds_for == view) => link,
            _ => self.add_target(node, target, around),
        }
    }

    /// The first node of the chain that starts at `location`.
    pub fn enter(&mut self, location: Location, around: Surroundings) -> Cursor {
        let region =
            self.view.and_then(|(view, _)| around.traced.region(view, location.address)).map(|it| it.id);
        if let Some(&first) = self.chains.get(&(region, location)) {
            return first;
        }
        let first = self.add_chain(region, location, around.traced);
        self.chains.insert((region, location), first);
        first
    }

    #[inline(never)]
    fn link_direct(&mut self, node: Cursor, around: Surroundings) -> Link {
        let site = self.site(node);
        let target = Location { address: site.run.to, isa: site.target_isa };
        if self.links[node.index()].next == Cursor::FOREIGN {
            return self.link_to(node, target, around);
        }
        let (link, is_local) = self.connect(node, target, around);
        self.links[node.index()] = if is_local { link } else { Link { next: Cursor::FOREIGN, ..link } };
        link
    }

    #[cold]
    fn add_target(&mut self, node: Cursor, target: Location, around: Surroundings) -> Link {
        let (link, is_local) = self.connect(node, target, around);
        let holds_for = self.view.filter(|_| !is_local).map(|(_, id)| id);
        self.targets.insert((target.address, node, target.isa), (link, holds_for));
        link
    }

    /// Works out a link, and whether it stays in its mapping and so holds for every view.
    pub fn connect(&mut self, node: Cursor, target: Location, around: Surroundings) -> (Link, bool) {
        let next = self.enter(target, around);
        let run = self.site(node).run;
        let branch = run.landing(target, self.site(next).run.region, around.traced);
        let is_local = branch.to_region == run.region && run.kind != Kind::ExceptionReturn;
        (Link { branch: around.table.intern(&branch), next }, is_local)
    }

    fn add_chain(&mut self, region: Option<RegionId>, start: Location, traced: &dyn Traced) -> Cursor {
        let first = self.sites.len();
        let mut run = Branch::empty(start.address, region, start.isa);
        let mut is_impossible = false;
        for instruction in Instructions::new(traced, region, start).take(RUN_LIMIT as usize) {
            run.extend(&instruction);
            match instruction.flow {
                Flow::Branch { kind, flags, target }
                    if start.isa.is_x86() && !flags.contains(Flags::CONDITIONAL) =>
                {
                    let exit = self.sites.len();
                    self.add_node(first, Branch { kind, flags, ..run }, target);
                    if kind == Kind::Return && !flags.contains(Flags::FAR) {
                        self.links[exit].next = Cursor::RETURN;
                    }
                    return Cursor((first << 4 | (exit - first)) as u32);
                }
                Flow::Branch { kind, flags, target } => {
                    self.add_node(first, Branch { kind, flags, ..run }, target);
                    if !flags.contains(Flags::CONDITIONAL) {
                        is_impossible = !may_fall_through(&run, instruction.flow);
                        break;
                    }
                }
                Flow::Barrier => self.add_node(first, run, Some(run.next())),
                Flow::Wait if self.waits => self.add_node(first, run, Some(run.next())),
                _ => continue,
            }
            if self.sites.len() - first == CHAIN_LIMIT as usize {
                break;
            }
        }
        let exit = self.sites.len();
        self.add_node(first, run, Some(run.next()));
        self.sites[exit].is_impossible = is_impossible;
        Cursor((first << 4 | (exit - first)) as u32)
    }

    fn add_node(&mut self, first: usize, run: Branch, target: Option<Location>) {
        let next = if target.is_some() { Cursor::UNLINKED } else { Cursor::INDIRECT };
        self.links.push(Link { branch: BranchId::default(), next });
        self.sites.push(Site {
            run: Branch { to: target.map_or(0, |target| target.address), ..run },
            target_isa: target.map_or(run.isa, |target| target.isa),
            is_first: self.sites.len() == first,
            is_impossible: false,
        });
    }
}
