//! Feeds a machine's log to a trace unit for each CPU, and to the truth.

use std::collections::{HashMap, VecDeque};
use std::io;

use capture::{Change, Cpu, Origin, Switch, Task, Tid};
use fastrand::Rng;

use super::guest::Guest;
use super::idle_thread;
use super::stack::Stack;
use crate::encode::Place;
use crate::execution::{Block, Exception, Exit, Step};
use crate::output::Output;
use crate::qemu::log::{Entry, Log};
use crate::sink::Sink;
use crate::tracer::Tracer;
use crate::truth::{Branch, Kind, Witness, Witnessed};
use crate::{Arch, Mode, Truth, clock};

/// The offsets in the table of vectors at which Linux takes synchronous exceptions, from itself and from user space.
const SYNCHRONOUS: [u64; 2] = [0x200, 0x400];
const INTERRUPTS: [u64; 2] = [0x280, 0x480];

struct Core {
    tracer: Tracer,
    /// The thread that the trace names.
    origin: Origin,
    /// What is in `CONTEXTIDR_EL1`, which reaches the trace at the next `ISB`.
    context: Tid,
    /// The block that has started. Only the next one tells how it ended.
    running: Option<Block>,
    /// What the latest waypoint did. If the trace ends with it, decoders print it without a target.
    unconfirmed: Vec<(Tid, Witnessed)>,
}

pub(super) struct Replay<'a> {
    guest: &'a Guest,
    output: &'a mut Output,
    cores: Vec<Core>,
    /// The index of the CPU that runs. They take turns, and share a clock of one cycle for each instruction.
    current: usize,
    now: u64,
    sink: Sink,
    stacks: HashMap<Tid, Stack>,
    unborn: VecDeque<Tid>,
    witness: Witness,
}

impl<'a> Replay<'a> {
    pub fn new(mode: &Mode, guest: &'a Guest, output: &'a mut Output) -> Self {
        let core = |index| Core {
            tracer: Tracer::new(Arch::Aarch64, mode, index, Rng::with_seed(mode.seed + u64::from(index))),
            origin: Origin::default(),
            context: Tid::UNKNOWN,
            running: None,
            unconfirmed: Vec::new(),
        };
        Self {
            guest,
            output,
            cores: (0..mode.cpus).map(core).collect(),
            current: 0,
            now: clock::START,
            sink: Sink::new(Arch::Aarch64, mode),
            stacks: HashMap::new(),
            unborn: guest.children().collect(),
            witness: Witness::default(),
        }
    }

    pub fn run(mut self, mut log: Log, blocks: &[Block]) -> io::Result<Truth> {
        let mut interrupted = (0, 0);
        while let Some(entry) = log.next()? {
            match entry {
                Entry::Cpu { index, context, link, user_sp } => {
                    self.turn_to(index, Tid(context as i32))?;
                    interrupted = (link, user_sp);
                }
                Entry::Block { number, sp } => self.start(blocks[number], sp, interrupted)?,
                _ => return Err(io::Error::other("the log is of a program, not a machine")),
            }
        }
        for core in &mut self.cores {
            core.tracer.stop(0, self.now);
            core.tracer.deliver(&mut self.sink);
        }
        self.sink.read(|contents| self.output.trace(self.now, self.cores[0].origin, 0, &contents))?;
        Ok(self.witness.finish())
    }

    fn turn_to(&mut self, index: usize, context: Tid) -> io::Result<()> {
        self.cores[self.current].tracer.deliver(&mut self.sink);
        (self.current, self.cores[index].context) = (index, context);
        if self.cores[index].origin.cpu.is_none() {
            self.cores[index].origin = self.origin(context);
            self.output.start_trace(self.now, self.origin(context), index as u32)?;
        }
        Ok(())
    }

    fn origin(&self, tid: Tid) -> Origin {
        Origin { cpu: Some(Cpu(self.current as u32)), pid: self.guest.process_of(tid), tid }
    }

    /// Ends the running block, now that `block` starts. `link` and `user_sp` count if it is an exception's first.
    fn start(&mut self, block: Block, sp: u64, (link, user_sp): (u64, u64)) -> io::Result<()> {
        let vector = block.start.wrapping_sub(self.guest.vectors);
        let Some(last) = self.cores[self.current].running.replace(block) else { return Ok(()) };
        let exception = match last.exit {
            _ if INTERRUPTS.contains(&vector) => Exception::Interrupt,
            _ if !SYNCHRONOUS.contains(&vector) => return self.execute(last, block.start, sp),
            Exit::Syscall { .. } if link == last.end() => Exception::Syscall,
            _ => Exception::Fault,
        };
        let place = Place::new(link, self.cores[self.current].origin.tid);
        let sp = if place.kernel { sp } else { user_sp };
        if exception != Exception::Fault || !(last.start..last.end()).contains(&link) {
            self.execute(last, link, sp)?;
        } else if link > last.start {
            self.execute(last.before(link), link, sp)?;
        }
        let core = &mut self.cores[self.current];
        core.tracer.exception(exception, Place { tid: core.origin.tid, ..place }, block.start, self.now);
        self.confirm();
        self.stack().exception(sp);
        match exception {
            Exception::Syscall => self.witness(Kind::Syscall, last.last(), block.start, Some(0)),
            Exception::Interrupt | Exception::Fault => {
                self.witness(Kind::Interrupt, link, block.start, Some(0))
            }
        }
        Ok(())
    }

    /// Traces a block that led to `next`, and left the stack pointer at `sp`.
    fn execute(&mut self, block: Block, next: u64, sp: u64) -> io::Result<()> {
        if matches!(block.exit, Exit::None | Exit::Barrier | Exit::Syscall { .. }) && next != block.end() {
            return Err(io::Error::other(format!(
                "the block at {:#x} led to {next:#x} without a branch; the guest may have used a device",
                block.start
            )));
        }
        if block.exit != Exit::None {
            self.confirm();
        }
        self.record_tasks(block.start)?;
        let step = Step { block, next, stack: self.stack().state(), in_transaction: false };
        let (core, start) = (&mut self.cores[self.current], self.now);
        self.now += u64::from(block.instructions);
        core.tracer.execute(&step, Place::new(block.start, core.origin.tid), start, self.now);

        let from = block.last();
        match block.exit {
            Exit::Barrier if core.context != core.origin.tid => self.switch(next)?,
            Exit::Conditional if !step.falls_through() => self.witness(Kind::Conditional, from, next, None),
            Exit::Jump | Exit::IndirectJump => self.witness(Kind::Jump, from, next, None),
            Exit::Call | Exit::IndirectCall => {
                self.stack().call(sp);
                self.witness(Kind::Call, from, next, Some(block.end()));
            }
            Exit::Return => {
                self.stack().ret(sp);
                self.witness(Kind::Return, from, next, None);
            }
            Exit::ExceptionReturn => {
                let is_signal = self.stack().exception_return(sp, !Place::new(next, Tid::UNKNOWN).kernel);
                self.witness(Kind::ExceptionReturn, from, next, None);
                if is_signal {
                    self.stack().call(sp);
                    self.witness(Kind::Signal, from, next, Some(0));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes the record of a fork or an exit, if the code at `address` would have.
    fn record_tasks(&mut self, address: u64) -> io::Result<()> {
        let origin @ Origin { pid, tid, .. } = self.cores[self.current].origin;
        let task = Task { origin, pid, tid, parent_pid: pid, parent_tid: tid, synthesized: false };
        if address == self.guest.exit_hook {
            self.output.change(self.now, Change::Exit(task))?;
        } else if address == self.guest.fork_hook
            && pid.0 == 1
            && let Some(tid) = self.unborn.pop_front()
        {
            self.output
                .change(self.now, Change::Fork(Task { pid: self.guest.process_of(tid), tid, ..task }))?;
        }
        Ok(())
    }

    fn switch(&mut self, address: u64) -> io::Result<()> {
        let to = self.origin(self.cores[self.current].context);
        let core = &mut self.cores[self.current];
        let from = std::mem::replace(&mut core.origin, to);
        core.tracer.switch(Place::new(address, to.tid), self.now);
        for (origin, other, out) in [(from, to, true), (to, from, false)] {
            let switch = Switch { origin, out, preempted: false, other: Some((other.pid, other.tid)) };
            self.output.change(self.now, Change::Switch(switch))?;
        }
        Ok(())
    }

    fn thread(&self) -> Tid {
        let tid = self.cores[self.current].origin.tid;
        if tid == Tid(0) { idle_thread(Cpu(self.current as u32)) } else { tid }
    }

    fn stack(&mut self) -> &mut Stack {
        self.stacks.entry(self.thread()).or_default()
    }

    fn witness(&mut self, kind: Kind, from: u64, to: u64, return_address: Option<u64>) {
        let (time, cpu) = (clock::nanos(self.now), Cpu(self.current as u32));
        let branch = Branch { from, to, kind, time, cpu, depth: 0, after_loss: false, interrupted: false };
        let (tid, stack) = (self.thread(), self.stack().state());
        self.cores[self.current]
            .unconfirmed
            .push((tid, Witnessed { branch, stack, return_address, segment: None }));
    }

    fn confirm(&mut self) {
        for (tid, branch) in self.cores[self.current].unconfirmed.drain(..) {
            self.witness.branch(tid, branch);
        }
    }
}
