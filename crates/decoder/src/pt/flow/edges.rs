//! Where the flow breaks: tracing starts or stops, an interrupt comes, or the trace and the code disagree.

use super::{Follower, Position};
use crate::graph::{Cursor, Graph};
use crate::isa::{Instructions, Location};
use crate::pt::{Status, is_kernel};
use crate::{Branch, Cause, Event, Flags, Kind, Report};

/// What ended a run that a FUP gave the end of.
#[derive(Clone, Copy)]
pub struct Interruption {
    /// The instruction that was not executed.
    pub address: u64,
    pub is_abort: bool,
}

impl Follower<'_> {
    /// Follows execution from `address`, after a pause or an error.
    pub fn begin(&mut self, address: Option<u64>) {
        if !self.is_tracing() {
            self.dating.cycles.restart(&self.dating.timer);
        }
        self.cut();
        self.position = Position::Lost;
        let Some(address) = address else { return };
        if is_kernel(address) {
            self.show(self.dating.timer.now);
        } else {
            self.show_estimate(0);
        }
        self.is_switched_in = false;
        let first = self.enter(address);
        let site = self.graph.site(first);
        let kind = if site.is_dead() { Kind::Glimpse } else { Kind::Begin };
        self.record(Branch {
            to: address,
            to_region: site.run.region,
            kind,
            ..Branch::empty(0, None, self.isa)
        });
        self.count_cycles();
    }

    /// Takes in a TIP.PGD that no FUP came before: a branch went to code that is not traced.
    pub fn end(&mut self, address: Option<u64>) {
        let (traced, view) = (self.recorder.around.traced, self.recorder.view());
        // A direct branch that leaves an address filter may not say where it went (erratum SKL014).
        let is_filtered_out =
            |to| traced.region(view, to).is_some_and(|region| traced.is_filtered_out(region.id, to));
        let leaves = |graph: &Graph, node| {
            let run = graph.site(node).run;
            run.is_taken() && run.to != 0 && (Some(run.to) == address || is_filtered_out(run.to))
        };
        match self.advance(leaves) {
            Some(node) if node.is_exit() || leaves(self.graph, node) => {
                let run = self.graph.site(node).run;
                self.track.returns.pop_if(self.graph.is_return(node));
                self.track.returns.push_if(run.kind == Kind::Call && !run.flags.contains(Flags::FAR), node);
                self.position = Position::Off;
                self.show(self.dating.timer.now);
                self.finish(run, address.or((run.to != 0).then_some(run.to)));
            }
            Some(node) => self.contradict(node),
            None => {}
        }
        self.position = Position::Off;
    }

    /// Goes on to the instruction at `address`. If the code does not lead there, execution is followed afresh from it.
    pub fn reach(&mut self, address: u64) {
        match self.advance(|graph, node| graph.leads_through(node, address)) {
            Some(node) if self.graph.leads_through(node, address) => return,
            Some(node) => self.contradict(node),
            None => {}
        }
        self.begin(Some(address));
    }

    /// Goes on to where a transaction was aborted. Broadwell can give a wrong target for the last
    /// branch before that (erratum BDM64), so it is no error if the code does not lead there.
    pub fn reach_abort(&mut self, address: u64) {
        let is_there = |graph: &Graph, node| graph.leads_through(node, address);
        match self.advance(|graph, node| is_there(graph, node) || graph.site(node).is_dead()) {
            Some(node) if is_there(self.graph, node) => {}
            Some(_) => _ = self.enter(address),
            None => self.begin(Some(address)),
        }
    }

    /// Records an interrupt, a fault or an abort, once its address has been [reached](Self::reach).
    /// It goes to `target`, which is not traced if `ends`.
    pub fn interrupt(
        &mut self,
        Interruption { address, is_abort }: Interruption,
        target: Option<u64>,
        ends: bool,
    ) {
        let node = self.node();
        let run = self.run_to(address);
        let kind = match (is_abort, self.recorder.context().guest && !self.in_guest) {
            (true, _) => Kind::Abort,
            (_, true) => Kind::GuestExit,
            _ => Kind::Interrupt,
        };
        let mut branch = Branch { from: address, kind, flags: Flags::empty(), ..run };
        // A VM entry that stops tracing may be traced as an interrupt just before it (erratum SKD022).
        if let Some(entry) = node.map(|node| self.graph.site(node).run).filter(|_| ends)
            && (entry.kind, entry.from) == (Kind::GuestEntry, address)
        {
            branch = entry;
        }
        self.in_transaction = false;
        if ends {
            self.position = Position::Off;
        }
        self.show(self.dating.timer.now);
        match target {
            Some(target) if !ends => self.transfer(branch, target),
            _ => self.finish(branch, target),
        }
        self.count_cycles();
    }

    /// Ends the run before the instruction at `address`, which has been reached, so that the next can differ.
    pub fn cut_at(&mut self, address: u64) {
        let run = self.run_to(address);
        self.close(run);
        self.enter_as(run.next());
    }

    /// Takes in the first half of a sync point: execution has got as far as `address`.
    /// Returns false if it had been lost.
    pub fn reach_sync(&mut self, address: Option<u64>) -> bool {
        let was_followed = match address {
            Some(address) if self.node().is_some() => {
                let node = self.advance(|graph, node| graph.leads_through(node, address));
                match node {
                    Some(node) if self.graph.leads_through(node, address) => self.cut_at(address),
                    Some(node) => self.contradict(node),
                    None => {}
                }
                self.node().is_some()
            }
            _ => self.position == Position::Unsynced,
        };
        (self.unreadable, self.is_switched_in) = (None, self.is_switched_in && address.is_some());
        self.track.returns.clear();
        was_followed
    }

    /// Takes in the second half, once its timing packets have been.
    pub fn sync(&mut self, status: &Status, was_followed: bool) {
        let is_tracing = self.is_tracing();
        if let Some(cycles) = self.dating.cycles.flush(&self.dating.timer, is_tracing) {
            self.recorder.cycles(cycles);
        }
        self.isa = status.isa.unwrap_or(self.isa);
        (self.in_guest, self.in_transaction) = (status.in_guest, status.in_transaction);
        self.dating.resync();
        if status.address.is_none() {
            self.stop(Cause::TraceOff);
        }
        self.show(self.dating.timer.tsc);
        match status.address {
            Some(address) if was_followed => _ = self.enter(address),
            Some(_) => self.begin(status.address),
            None => {}
        }
    }

    /// Stops following, for a reason that no branch shows.
    pub fn stop(&mut self, cause: Cause) {
        let address = self.address();
        self.cut();
        if self.is_tracing() || cause.is_error() {
            self.recorder.report(cause, address);
        }
        self.position = Position::Off;
    }

    /// Stops following until the next address, which may come with tracing on or off.
    pub fn overflow(&mut self) {
        self.dating.restart_count(self.recorder.batch.branches.len(), None);
        let address = self.address();
        self.cut();
        self.lose(Cause::Overflow, address);
        (self.position, self.in_transaction) = (Position::Off, false);
    }

    /// The TIP that an interrupt or an indirect branch needs did not come.
    pub fn miss_target(&mut self) {
        self.node().into_iter().for_each(|node| self.contradict(node));
    }

    /// Stops following until the next sync point.
    pub fn lose_sync(&mut self) {
        let address = self.address();
        self.cut();
        self.lose(Cause::BadPacket, address);
        self.dating.timer.stop();
    }

    /// Records something that happened at `address`, or else after the last branch that the trace accounts for.
    pub fn report(&mut self, report: Report, address: Option<u64>) {
        let address = address.unwrap_or_else(|| self.address());
        let region = (address != 0).then(|| self.recorder.region(address)).flatten();
        self.recorder.event(Event::Report { report, address, region });
    }

    /// The first instruction that is not known to have run, or 0.
    fn address(&self) -> u64 {
        self.node().map_or(0, |node| self.graph.run_before(node).end)
    }

    /// Records `branch`, which may change the mode, the privilege or the machine, and goes on at `address`.
    pub(super) fn transfer(&mut self, branch: Branch, address: u64) {
        self.position = Position::Lost;
        if is_kernel(branch.from) && !is_kernel(address) {
            self.show_estimate(branch.instructions);
        }
        let first = self.enter(address);
        self.record(Branch { to: address, to_region: self.graph.site(first).run.region, ..branch });
    }

    /// Records `branch`, after which tracing is off.
    fn finish(&mut self, branch: Branch, target: Option<u64>) {
        let to_region = target.and_then(|address| self.recorder.region(address));
        self.record(Branch {
            to: target.unwrap_or(0),
            to_region,
            flags: branch.flags | Flags::END,
            ..branch
        });
        self.count_cycles();
        self.recorder.report(Cause::TraceOff, branch.from);
        self.position = Position::Off;
    }

    /// Goes on at an address that the trace gave, in the mode and the machine that it gave.
    fn enter(&mut self, address: u64) -> Cursor {
        self.position = Position::Lost;
        self.update_scope(address);
        self.enter_as(Location { address, isa: self.isa })
    }

    pub(super) fn enter_as(&mut self, location: Location) -> Cursor {
        let first = self.graph.enter(location, self.recorder.around);
        self.unreadable.take_if(|_| !self.graph.site(first).is_dead());
        self.position = Position::At(first);
        first
    }

    /// The run up to the instruction at `address`, which the next node leads through.
    fn run_to(&self, address: u64) -> Branch {
        let Some(node) = self.node() else { return Branch::empty(address, None, self.isa) };
        let mut run = self.graph.run_before(node);
        let code = Instructions::new(self.recorder.around.traced, run.region, run.next());
        code.take_while(|it| it.end() <= address).for_each(|instruction| run.extend(&instruction));
        // Code can jump into the middle of an instruction, past a prefix.
        Branch { end: address, ..run }
    }

    /// Records what is known to have run since the last branch, and returns where that ends.
    pub(super) fn cut(&mut self) -> Option<Location> {
        let run = self.graph.run_before(self.node()?);
        self.close(run);
        self.position = Position::Lost;
        Some(run.next())
    }

    fn close(&mut self, run: Branch) {
        if run.instructions > 0 {
            self.record(Branch { to: run.end, to_region: run.region, ..run });
        }
    }

    /// The trace does not fit the branch of `node`.
    pub(super) fn contradict(&mut self, node: Cursor) {
        let Branch { from, instructions, .. } = self.graph.site(node).run;
        self.position = Position::Lost;
        self.show_estimate(instructions);
        self.lose(Cause::WrongCode, from);
    }

    /// Execution is at `node`, which has no code.
    pub(super) fn go_blind(&mut self, node: Cursor) {
        let Branch { start, region, .. } = self.graph.site(node).run;
        if region.is_none() || self.unreadable != region {
            self.lose(Cause::NoImage, start);
        }
        (self.position, self.unreadable) = (Position::Lost, region);
        self.track.returns.clear();
    }

    /// The last `length` branches are a loop that needs no trace, so the trace that follows is not its.
    pub(super) fn leave_loop(&mut self, length: usize) {
        let address = self.address();
        // How often the fast loop went round depends on what it had met before, so no round is kept.
        let batch = &mut self.recorder.batch;
        let round: rustc_hash::FxHashSet<_> = batch.branches.drain(batch.branches.len() - length..).collect();
        let dated = batch
            .stamps
            .last()
            .map_or(0, |at| at.position)
            .max(batch.events.last().map_or(0, |at| at.position));
        while batch.branches.len() > dated && batch.branches.pop_if(|id| round.contains(id)).is_some() {}
        self.has_looped = true;
        let lowest = round.iter().map(|&id| self.recorder.around.table[id].to).min();
        self.lose(Cause::EndlessLoop, lowest.unwrap_or(address));
    }

    /// Reports an error, and follows nothing until the next address.
    pub(super) fn lose(&mut self, cause: Cause, address: u64) {
        self.position = Position::Lost;
        self.show_estimate(0);
        self.recorder.report(cause, address);
        // The calls and returns that are missed would leave the wrong ones on top.
        self.track.returns.clear();
    }
}
