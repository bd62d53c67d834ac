//! What this machine can lend to a capture that was made on the same kernel.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

use bytes::Bytes;
use object::Endianness;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use super::BuildId;
use crate::elf::build_id_among;
use crate::files::{hex, lines, split_word};

/// Whether this machine runs that build of the kernel.
pub(crate) fn runs_kernel(id: &BuildId) -> bool {
    let endian = Endianness::default();
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, &notes).ok();
    notes
        .and_then(|notes| build_id_among(notes, endian))
        .is_some_and(|own| BuildId(own.to_vec()).key() == id.key())
}

/// The vdso of this process.
pub(super) fn vdso() -> Option<Bytes> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let (range, _) = split_word(lines(&maps).find(|line| line.ends_with(b"[vdso]"))?);
    let mut bounds = range.split(|&byte| byte == b'-').map(hex);
    let (start, end) = (bounds.next()??, bounds.next()??);
    let mut memory = File::open("/proc/self/mem").ok()?;
    memory.seek(SeekFrom::Start(start)).ok()?;
    let mut image = Vec::new();
    memory.take(end - start).read_to_end(&mut image).ok()?;
    Some(image.into())
}
