//! Decoding through OpenCSD: for ETMv3 and PTM, and as the reference for ETMv4 and ETE.

mod tree;

use capture::{CoreProfile, Protocol};
use tree::{Client, Element, Unsupported};

use crate::exception::Numbering;
use crate::isa::{Location, follows_supervisor_call};
use crate::recorder::Recorder;
use crate::{Branch, Cause, Chunk, Context, Ending, Event, Flags, Isa, Kind};

/// Decodes `chunk`, which must be a whole buffer.
pub(crate) fn decode(chunk: &Chunk, recorder: &mut Recorder) {
    let numbering = match chunk.protocol {
        Protocol::Etm4(config) => {
            Numbering { etm4: true, microcontroller: config.profile == CoreProfile::Microcontroller }
        }
        Protocol::Etm3(config) | Protocol::Ptm(config) => {
            Numbering { etm4: false, microcontroller: config.profile == CoreProfile::Microcontroller }
        }
        _ => return,
    };
    let mut joiner = Joiner { chunk, recorder, numbering, open: None, synced: false };
    let outcome = tree::decode(chunk.protocol, chunk.bytes, &mut joiner);
    joiner.recorder.offset = chunk.offset + chunk.bytes.len() as u64;
    joiner.stop(match (outcome, chunk.ending) {
        (Err(Unsupported), _) => Cause::BadPacket,
        _ if !joiner.synced && chunk.bytes.iter().any(|&byte| byte != 0) => Cause::NoSync,
        (_, Ending::Stop(cause)) => cause,
        (_, Ending::Handover) => Cause::BufferEnd,
    });
}

/// Joins OpenCSD's ranges into branches: it gives a target only as the start of what comes next.
struct Joiner<'a, 'b> {
    chunk: &'a Chunk<'a>,
    recorder: &'a mut Recorder<'b>,
    numbering: Numbering,
    /// The run that has not been recorded yet, with the offset of the packet that last added to it.
    open: Option<(Branch, u32)>,
    synced: bool,
}

impl Client for Joiner<'_, '_> {
    fn element(&mut self, offset: u32, element: Element) {
        self.recorder.offset = self.chunk.offset + u64::from(offset);
        self.recorder.owes_branch = self.open.is_some_and(|(run, _)| run.kind != Kind::Fallthrough);
        self.synced |= !matches!(element, Element::Gap(_));
        match element {
            Element::Range { start, end, last_size, instructions, isa, kind, flags } => {
                let from = end.wrapping_sub(last_size.into());
                let run = self.reach(Location { address: start, isa });
                self.recorder.run(Location { address: run.start, isa }, run.region);
                let instructions = run.instructions.saturating_add(instructions);
                self.open = Some((Branch { from, end, instructions, kind, flags, ..run }, offset));
            }
            Element::Unreadable(address) => {
                let location = self.locate(address);
                self.land(location);
                self.recorder.blind(location, self.recorder.region(address));
            }
            Element::Exception { number, return_address } => self.exception(number, return_address, offset),
            Element::ExceptionReturn => {
                if let Some((run, _)) = &mut self.open {
                    run.kind = Kind::ExceptionReturn;
                }
            }
            Element::Context(update) => {
                let known = self.recorder.context();
                let (context_id, vmid) = (update.context_id.or(known.context_id), update.vmid.or(known.vmid));
                let scope = self.recorder.set_context(Context { context_id, vmid, ..update }, || None);
                self.recorder.set_scope(scope);
            }
            Element::Timestamp(ticks) => {
                if let Some(clock) = self.chunk.clock.filter(|_| ticks != 0)
                    && let Some(scope) = self.recorder.stamp(clock.nanos(ticks))
                {
                    self.recorder.set_scope(scope);
                }
            }
            Element::Cycles(cycles) => self.recorder.cycles(cycles),
            Element::Gap(cause) => self.stop(cause),
        }
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> usize {
        let traced = self.recorder.around.traced;
        self.recorder.region(address).map_or(0, |region| traced.read(region, address, into))
    }
}

impl Joiner<'_, '_> {
    /// The run that `location` continues or starts.
    fn reach(&mut self, location: Location) -> Branch {
        let region = self.recorder.region(location.address);
        match self.open {
            Some((run, _))
                if run.kind == Kind::Fallthrough && run.next() == location && run.region == region =>
            {
                run
            }
            _ => {
                self.land(location);
                Branch::empty(location.address, region, location.isa)
            }
        }
    }

    fn land(&mut self, target: Location) {
        if let Some((run, _)) = self.open.take() {
            let region = self.recorder.region(target.address);
            self.recorder.push(run.landing(target, region, self.recorder.around.traced));
        }
        self.recorder.owes_branch = false;
    }

    fn locate(&self, address: u64) -> Location {
        Location { address, isa: self.open.map_or(Isa::A64, |(run, _)| run.isa) }
    }

    fn exception(&mut self, number: u16, return_address: Option<u64>, offset: u32) {
        let run = match (self.open.take(), return_address) {
            // A range from the exception's own packet ran up to it, whatever its last instruction is.
            (Some((run, at)), _) if run.kind == Kind::Fallthrough || at == offset && self.numbering.etm4 => {
                run
            }
            (Some((branch, _)), _) => {
                let back = Location { address: return_address.unwrap_or(0), isa: branch.isa };
                self.open = Some((branch, offset));
                self.land(back);
                Branch::empty(back.address, None, back.isa)
            }
            (None, _) => Branch::empty(return_address.unwrap_or(0), None, Isa::A64),
        };
        let after_svc = run.instructions > 0
            && follows_supervisor_call(self.recorder.around.traced, run.region, run.next());
        let exception = self
            .recorder
            .exception(Branch { flags: Flags::empty(), ..run }, self.numbering.kind(number, after_svc));
        self.open = exception.map(|branch| (branch, u32::MAX));
        self.recorder.owes_branch = self.open.is_some();
        self.recorder.event(Event::Exception { number, return_address: return_address.unwrap_or(0) });
    }

    fn stop(&mut self, cause: Cause) {
        if let Some((run, _)) = self.open.take() {
            self.recorder.push(run);
        }
        self.recorder.owes_branch = false;
        self.recorder.stop(cause);
    }
}
