//! An output file that appears whole or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tempfile::TempPath;

/// Every temporary file and folder so far, for a signal to remove.
static TEMPORARY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A temporary file that takes the place of its target on [`commit`](Self::commit), and is removed
/// if it is dropped or the program is interrupted. A device or a pipe is written directly.
pub struct OutputFile {
    file: File,
    target: PathBuf,
    temporary: Option<TempPath>,
}

impl OutputFile {
    /// Prepares to write `target`, or standard output for `-`. It refuses to replace the capture at `input`.
    pub fn create(target: &Path, input: &Path) -> Result<Self> {
        Self::open(target, input).with_context(|| format!("cannot write {}", target.display()))
    }

    fn open(target: &Path, input: &Path) -> Result<Self> {
        let direct = |file| Self { file, target: target.into(), temporary: None };
        if target == Path::new("-") {
            return Ok(direct(super::stdout()?));
        }
        let older = fs::metadata(target).ok();
        if older.as_ref().is_some_and(|older| !older.is_file()) {
            return Ok(direct(File::options().write(true).open(target)?));
        }
        // A symbolic link stays one.
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        if let Some(older) = &older {
            ensure!(
                !is_part_of(&target, older, input),
                "that would replace the capture being read, or a file in its folder. Choose another name with -o"
            );
            ensure!(!older.permissions().readonly(), "it is read-only");
        }

        let mut all = temporaries()?;
        let folder = target.parent().unwrap_or(&target);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let (file, temporary) = (tempfile::Builder::new().prefix(".etmdecode-"))
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?
            .into_parts();
        all.push(temporary.to_path_buf());
        older.map(|older| file.set_permissions(older.permissions())).transpose()?;
        Ok(Self { file, target, temporary: Some(temporary) })
    }

    /// What to write to. It is not buffered.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The name of the temporary file. A device or a pipe has none.
    pub fn path(&self) -> Option<&Path> {
        self.temporary.as_deref()
    }

    /// Puts the file in place.
    pub fn commit(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        let renamed = temporary.persist(&self.target).map_err(|failure| failure.error);
        renamed.with_context(|| format!("cannot write {}", self.target.display()))
    }
}

/// Has a temporary folder removed if the program is interrupted.
pub fn remove_on_signal(folder: &Path) -> io::Result<()> {
    temporaries().map(|mut all| all.push(folder.into()))
}

/// The paths that a signal removes. A signal waits while they are held, so that a new one cannot be missed.
fn temporaries() -> io::Result<MutexGuard<'static, Vec<PathBuf>>> {
    let all = TEMPORARY.lock();
    if all.is_empty() {
        clean_up_on_signals()?;
    }
    Ok(all)
}

fn is_part_of(target: &Path, metadata: &Metadata, input: &Path) -> bool {
    let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    fs::metadata(input).is_ok_and(|input| (input.dev(), input.ino()) == (metadata.dev(), metadata.ino()))
        || input.canonicalize().is_ok_and(|folder| target.starts_with(folder))
}

fn clean_up_on_signals() -> io::Result<()> {
    // Those that `nohup` or a shell has set to be ignored stay so.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_fatal = |signal: &i32| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(is_fatal))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            let all = TEMPORARY.lock();
            all.iter().for_each(|path| drop(fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}
