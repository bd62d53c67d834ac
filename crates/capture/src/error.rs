//! What can be wrong with a capture. Every message gives the cause and the remedy.

use std::path::PathBuf;

/// The result of reading a capture.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a capture cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// The capture opened, but has no trace to decode.
    #[error("{} has no trace to decode: {why}", path.display())]
    NoTrace {
        /// The capture.
        path: PathBuf,
        /// The cause.
        why: NoTrace,
    },
}

/// Why a capture has no trace to decode.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTrace {
    /// No event traced into an AUX area.
    #[error("it was recorded without a trace unit; record with `-e cs_etm//` or `-e intel_pt//`")]
    NoAux,
}

/// Something wrong with a capture that could still be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    /// The kernel dropped records.
    #[error(
        "the kernel dropped {0} records, so threads or maps may be missing; record with a larger buffer (`-m`)"
    )]
    LostRecords(u64),
}
