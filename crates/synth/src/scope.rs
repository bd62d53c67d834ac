//! Tells a decoder which thread runs, and what code it sees.

use std::cell::Cell;

use capture::{AddressFilter, Moment, SourceId, ThreadIdIn, Tid};
use decoder::{Code, Context, Scope, Traced, View};
use image::{Region, RegionId, World};

use crate::plan::Origin;
use crate::{Session, Timing};

/// The traced system, as seen from one chunk.
pub(crate) struct Viewpoint<'a> {
    session: &'a Session,
    source: SourceId,
    origin: Origin,
    /// Whether the last privileged code was a guest's kernel, so that user code is the guest's too.
    in_guest: Cell<bool>,
}

impl<'a> Viewpoint<'a> {
    pub fn new(session: &'a Session, source: SourceId, origin: Origin) -> Self {
        Self { session, source, origin, in_guest: Cell::new(false) }
    }

    /// The running thread, and until when it does so.
    fn running(&self, context: &Context, time: Option<Moment>) -> (Tid, Moment) {
        let traced = match self.session.capture().thread_id_in {
            ThreadIdIn::Nowhere => None,
            ThreadIdIn::ContextId => context.context_id,
            ThreadIdIn::Vmid => context.vmid,
        };
        if let Some(tid) = traced.map(|id| Tid(id as i32)).or(self.origin.followed) {
            return (tid, Moment::END);
        }
        let on_cpu = |at| Some(self.session.system().running_on(self.session.source(self.source).cpu?, at));
        let (tid, until) = time.and_then(on_cpu).unwrap_or((None, Moment::END));
        let tid = tid.or(self.origin.last_seen).or_else(|| on_cpu(self.origin.moment)?.0);
        (tid.unwrap_or(Tid::UNKNOWN), until)
    }

    fn world(&self, context: &Context) -> World {
        // A host kernel that puts thread IDs in the VMID runs at EL2, which leaves EL1 to guests.
        if let (ThreadIdIn::Vmid, Some(level @ 1..)) = (self.session.capture().thread_id_in, context.level) {
            self.in_guest.set(level == 1);
        }
        World {
            level: context.level,
            security: context.security,
            guest: self.in_guest.get() || context.guest,
            source: Some(self.source),
        }
    }
}

impl Traced for Viewpoint<'_> {
    fn scope(&self, context: &Context, time: Option<u64>) -> Scope {
        let time = time.filter(|_| matches!(self.session.timing(), Timing::Real(_))).map(Moment);
        let (tid, switched) = self.running(context, time);
        let (thread, changed) = self.session.system().thread(tid, time.unwrap_or(self.origin.moment));
        Scope {
            thread,
            world: self.world(context),
            until: time.map_or(u64::MAX, |_| switched.min(changed).0),
        }
    }

    fn region(&self, (space, world): View, address: u64) -> Option<Region> {
        self.session.system().region(space, world, address)
    }

    fn is_filtered_out(&self, region: RegionId, address: u64) -> bool {
        let (system, filters) = (self.session.system(), &self.session.capture().address_filters);
        let dso = system.dso(region);
        match dso.is_kernel() {
            true => AddressFilter::exclude(filters, None, address),
            false => (system.file_offset(region, address))
                .is_some_and(|offset| AddressFilter::exclude(filters, Some(dso.name()), offset)),
        }
    }

    fn is_switch(&self, region: RegionId, address: u64) -> bool {
        let symbol = || self.session.system().symbol(region, address);
        self.origin.followed.is_none()
            && symbol().is_some_and(|it| (it.start, it.name) == (address, "__switch_to"))
    }
}

impl Code for Viewpoint<'_> {
    fn read(&self, region: RegionId, address: u64, into: &mut [u8]) -> usize {
        self.session.system().read(region, address, into)
    }
}
