//! The CoreSight formatter's frames, which interleave the trace of several sources.

use capture::TraceId;

const FRAME: usize = 16;
const FULL_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
const HALF_SYNC: [u8; 2] = [0xff, 0x7f];
/// What Linux writes over a frame where trace was lost: four full syncs.
const BARRIER: u128 = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff;
/// The low bit of each even byte, which is set where that byte is a trace ID.
const ID_FLAGS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;
/// The ID of padding, which also stands in until the first real one.
const NULL_ID: u8 = 0;

/// For each value of a frame's last byte, the low bits that it gives the even bytes.
const LOW_BITS: [u128; 256] = {
    let mut table = [0; 256];
    let mut bit = 0;
    while bit < 256 * 8 {
        table[bit / 8] |= (((bit / 8) >> (bit % 8)) as u128 & 1) << (bit % 8 * 16);
        bit += 1;
    }
    table
};

/// Sorts the bytes of a formatted buffer by trace ID.
pub struct Deformatter {
    id: u8,
    streams: Box<[Vec<u8>; 128]>,
    /// On a trace port: the frame being gathered, once a full sync has shown where frames start.
    partial: Option<Vec<u8>>,
}

/// How far a [`Deformatter`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The bytes used.
    pub used: usize,
    /// Whether it stopped after a barrier, which means that trace was lost there.
    pub barrier: bool,
}

impl Default for Deformatter {
    fn default() -> Self {
        Self { id: NULL_ID, streams: Box::new(std::array::from_fn(|_| Vec::new())), partial: None }
    }
}

impl Deformatter {
    /// Takes frames as a sink stores them in memory, up to the first barrier.
    pub fn memory(&mut self, bytes: &[u8]) -> Progress {
        for (index, frame) in bytes.as_chunks().0.iter().enumerate() {
            if u128::from_le_bytes(*frame) == BARRIER {
                self.id = NULL_ID;
                return Progress { used: (index + 1) * FRAME, barrier: true };
            }
            self.frame(frame);
        }
        Progress { used: bytes.len(), barrier: false }
    }

    /// Takes frames as they leave a trace port, with syncs between and inside them.
    ///
    /// Unless `last`, the start of what may be a sync is left.
    pub fn port(&mut self, bytes: &[u8], last: bool) -> Progress {
        let mut used = 0;
        let limit = if last { bytes.len() } else { bytes.len().saturating_sub(FULL_SYNC.len()) };
        while used < limit {
            let rest = &bytes[used..];
            // Looking at every byte finds the frames again after a capture has dropped one.
            if rest.starts_with(&FULL_SYNC) {
                self.partial.get_or_insert_default().clear();
                used += FULL_SYNC.len();
                continue;
            }
            used += 1;
            let Some(partial) = &mut self.partial else { continue };
            if partial.len() % 2 == 0 && rest.starts_with(&HALF_SYNC) {
                used += 1;
                continue;
            }
            partial.push(rest[0]);
            if let Some(&frame) = partial.first_chunk() {
                partial.clear();
                self.frame(&frame);
            }
        }
        Progress { used, barrier: false }
    }

    /// Hands over what each trace ID has gathered.
    pub fn drain(&mut self, mut take: impl FnMut(TraceId, &[u8])) {
        for (id, bytes) in (0..).zip(self.streams.iter_mut()) {
            if !bytes.is_empty() && (1..0x70).contains(&id) {
                take(TraceId(id), bytes);
            }
            bytes.clear();
        }
    }

    #[inline]
    fn frame(&mut self, frame: &[u8; FRAME]) {
        let word = u128::from_le_bytes(*frame);
        let flags = frame[FRAME - 1];
        let data = word | LOW_BITS[usize::from(flags)];
        let mut ids = word & ID_FLAGS;
        let mut done = 0;
        while ids != 0 {
            let at = ids.trailing_zeros() as usize / 8;
            ids &= ids - 1;
            self.append(data, done, at);
            done = at + 1;
            // The flag of an ID byte says that the byte after it still belongs to the old ID.
            if flags >> (at / 2) & 1 == 1 && done < FRAME - 1 {
                self.append(data, done, done + 1);
                done += 1;
            }
            self.id = frame[at] >> 1;
        }
        self.append(data, done, FRAME - 1);
    }

    /// Gives bytes `start..end` of `data` to the current ID. A copy of fixed size is the fastest.
    #[inline]
    fn append(&mut self, data: u128, start: usize, end: usize) {
        let stream = &mut self.streams[usize::from(self.id & 0x7f)];
        let length = stream.len() + end - start;
        stream.extend_from_slice(&(data >> (start * 8)).to_le_bytes());
        stream.truncate(length);
    }
}
