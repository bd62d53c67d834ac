//! Cuts one source's trace into chunks.

use bytes::{Buf, BytesMut};
use capture::{Buffer, Moment, SourceId, Tid};
use decoder::{Cause, Chunk, Ending, Split};

use crate::{Session, time};

/// How far to look for a split that keeps interpolated times exact, before taking any.
const PATIENCE: usize = 64 << 10;
/// How much of an unsuccessful search to repeat, in case a split was only partly there.
const OVERLAP: usize = 8 << 10;
/// How long before its first timestamp a buffer's first instruction may be dated, in nanoseconds.
const BACKDATING: u64 = 100_000;

/// Numbers the streams of a capture: each is the trace of one source in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(pub usize);

/// A chunk of trace, with all that is needed to decode it.
pub(crate) struct Job {
    pub stream: StreamId,
    pub source: SourceId,
    pub origin: Origin,
    /// Whether trace was lost just before the chunk.
    pub follows_loss: bool,
    /// A time that nothing in the chunk precedes, or without timestamps its place in the output.
    pub start: u64,
    bytes: Vec<u8>,
    lead_in: usize,
    ending: Ending,
    offset: u64,
}

/// What the capture says about the buffer that a chunk ends in.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub moment: Moment,
    /// The thread that the whole queue follows.
    pub followed: Option<Tid>,
    /// The thread that was running when the buffer was collected.
    pub last_seen: Option<Tid>,
    pub reference: u64,
}

impl Origin {
    pub fn new(buffer: &Buffer, followed: Option<Tid>) -> Self {
        Self { moment: buffer.moment, followed, last_seen: buffer.tid, reference: buffer.reference }
    }
}

impl Job {
    pub fn chunk<'a>(&'a self, session: &'a Session) -> Chunk<'a> {
        Chunk {
            bytes: &self.bytes,
            lead_in: self.lead_in,
            ending: self.ending,
            offset: self.offset,
            protocol: &session.source(self.source).protocol,
            clock: session.timing().conversion(),
            reference: self.origin.reference,
        }
    }

    /// The number of bytes that no other job has.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.lead_in
    }
}

/// The trace of one source that has been read but not yet cut off.
pub(super) struct Stream {
    id: StreamId,
    source: SourceId,
    pending: BytesMut,
    lead_in: usize,
    /// The offset of `pending` in the source's trace.
    offset: u64,
    /// How much of `pending` is known to have no split.
    searched: usize,
    pub follows_loss: bool,
    /// The start of the last job, which the next one cannot precede.
    pub floor: u64,
}

impl Stream {
    pub fn new(id: StreamId, source: SourceId) -> Self {
        let pending = BytesMut::new();
        Self { id, source, pending, lead_in: 0, offset: 0, searched: 0, follows_loss: false, floor: 0 }
    }

    pub fn is_open(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// Cuts off a job, if enough has been read.
    pub fn cut(&mut self, session: &Session, origin: Origin) -> Option<Job> {
        let split = self.find_split(session)?;
        let job = self.job(self.pending[..split.handover].to_vec(), Ending::Handover, session, origin);
        self.pending.advance(split.sync);
        self.offset += split.sync as u64;
        self.lead_in = split.handover - split.sync;
        Some(job)
    }

    /// Makes a job of all that is left.
    pub fn finish(&mut self, cause: Cause, session: &Session, origin: Origin) -> Option<Job> {
        let bytes: Vec<u8> = self.is_open().then(|| std::mem::take(&mut self.pending).into())?;
        let length = bytes.len() as u64;
        let job = self.job(bytes, Ending::Stop(cause), session, origin);
        self.offset += length;
        self.lead_in = 0;
        Some(job)
    }

    /// Makes a job that only says that trace is missing here.
    pub fn loss(&mut self, session: &Session, origin: Origin) -> Job {
        self.job(Vec::new(), Ending::Stop(Cause::Truncated), session, origin)
    }

    fn find_split(&mut self, session: &Session) -> Option<Split> {
        let (engine, protocol) = (session.options().engine, &session.source(self.source).protocol);
        let search = |from: usize, to: usize, timed| {
            let split = engine.split(protocol, self.pending.get(from..to.min(self.pending.len()))?, timed)?;
            Some(Split { sync: from + split.sync, handover: from + split.handover })
        };
        let wanted = self.lead_in + session.chunk_size();
        let exact = || search(wanted, wanted + PATIENCE, session.timing().conversion().is_some());
        let split = (self.searched == 0).then(exact).flatten();
        let split =
            split.or_else(|| search(self.searched.max(wanted + PATIENCE - OVERLAP), usize::MAX, false));
        if self.pending.len() > wanted + PATIENCE {
            self.searched = self.pending.len() - OVERLAP;
        }
        split
    }

    fn job(&mut self, bytes: Vec<u8>, ending: Ending, session: &Session, origin: Origin) -> Job {
        let mut job = Job {
            stream: self.id,
            source: self.source,
            origin,
            follows_loss: std::mem::take(&mut self.follows_loss),
            start: 0,
            bytes,
            lead_in: self.lead_in,
            ending,
            offset: self.offset,
        };
        let margin = if self.lead_in == 0 { BACKDATING } else { 0 };
        if let Some(first) = job.chunk(session).start_time() {
            self.floor = time::floor(self.floor, first).max(first.saturating_sub(margin));
        }
        self.searched = 0;
        job.start = self.floor;
        job
    }
}
