//! Tells the kinds of input apart.

use std::path::Path;

use crate::bare::{self, SNAPSHOT_FILE};
use crate::unit::PT_SYNC;
use crate::{Capture, Error, RawOptions, Recorder, Result, file, perf};

impl Capture {
    /// Opens a perf.data file, a `perf record --kcore` folder or a snapshot folder. `-` is
    /// standard input.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &RawOptions::default())
    }

    /// Opens any input, and adds the code that `options` name. A file that is no perf.data is a raw
    /// buffer, if any option is given.
    pub fn open_with(path: impl AsRef<Path>, options: &RawOptions) -> Result<Self> {
        let path = path.as_ref();
        let main = if path.is_dir() {
            let snapshot = Some(bare::find_file(path, SNAPSHOT_FILE)).filter(|index| index.is_file());
            let problem = "this folder has no snapshot.ini, data or perf.data; name the capture file itself";
            snapshot.or_else(|| perf::main_file(path)).ok_or_else(|| Error::invalid(path, problem))?
        } else {
            path.to_owned()
        };
        let mut capture = if main.file_name().is_some_and(|name| name.eq_ignore_ascii_case(SNAPSHOT_FILE)) {
            bare::read_snapshot(&main)?
        } else {
            let bytes = file::map(&main)?;
            let meant_raw = *options != RawOptions::default() || bytes.starts_with(&PT_SYNC);
            if meant_raw && !perf::is_perf_data(&bytes) {
                bare::read_raw(&main, bytes, options)?
            } else {
                perf::read_file(&main, &bytes)?
            }
        };
        if let Some(option) = options.raw_only().filter(|_| capture.recorder != Recorder::Raw) {
            return Err(Error::invalid(
                path,
                format!("it describes its own trace, and {option} is for raw buffers; leave it out"),
            ));
        }
        capture.path = path.to_owned();
        capture.folder = file::folder_of(&main).to_owned();
        bare::add_code(&mut capture, options)?;
        Ok(capture)
    }
}
