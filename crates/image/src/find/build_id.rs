//! The hash that tells one build of a program from another.

use std::fmt;
use std::path::PathBuf;

/// What a perf.data file has room for.
const RECORDED_LEN: usize = 20;

/// A GNU build ID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BuildId(pub Vec<u8>);

impl BuildId {
    /// Recorders write zeros for a file that has no ID, and pad an MD5 or xxHash one with them.
    pub fn recorded(bytes: &[u8]) -> Option<Self> {
        let used = bytes.iter().rposition(|&byte| byte != 0)? + 1;
        let len = [8, 16].into_iter().find(|&len| used <= len && bytes.len() == RECORDED_LEN);
        Some(Self(bytes[..len.unwrap_or(bytes.len())].to_vec()))
    }

    /// The part that survives recording, which is equal for two IDs of one build.
    pub fn key(&self) -> [u8; RECORDED_LEN] {
        std::array::from_fn(|index| self.0.get(index).copied().unwrap_or(0))
    }

    /// `.build-id/ab/cdef`, followed by `suffix`.
    pub fn path(&self, suffix: &str) -> PathBuf {
        let text = self.to_string();
        let (folder, file) = text.split_at(text.len().min(2));
        format!(".build-id/{folder}/{file}{suffix}").into()
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
