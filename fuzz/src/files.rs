//! The files that come beside a trace, as one string of bytes.

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};

use capture::{Capture, Change, Map, Mode, Moment, Pid, Program, RawOptions, Tid};
use decoder::Engine;
use image::{System, World};

/// What comes before each file's name, which a line feed ends.
const SEPARATOR: &[u8] = b"\n=FILE=";
const PID: i32 = 100;
/// The path and address of each mapping of the process, and of the kernel.
const MAPS: [(&str, u64); 6] = [
    ("/program", 0x40_0000),
    ("//anon", 0x7f00_0000),
    ("/jit-100.dump", 0x1000_0000),
    ("[kernel.kallsyms]_text", 0xffff_8000_8000_0000),
    ("/module.ko", 0xffff_8000_7000_0000),
    ("/packed.ko.zst", 0xffff_8000_7100_0000),
];
const MAP_LEN: u64 = 0x4000;

/// A folder that holds one input at a time.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }
}

impl Scratch {
    /// Writes a file, if `name` is one that stays in the folder.
    pub fn write(&self, name: &str, contents: &[u8]) -> Option<PathBuf> {
        let path = self.0.path().join(Path::new(name).file_name()?);
        fs::write(&path, contents).ok().map(|()| path)
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.path().join(name)).filter(|path| path.exists())
    }
}

/// Named files. Their names decide what reads them.
pub struct Files<'a>(pub Vec<(&'a str, &'a [u8])>);

impl<'a> Files<'a> {
    pub fn parse(input: &'a [u8]) -> Self {
        let starts: Vec<_> = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]).collect();
        let files = starts.windows(2).filter_map(|pair| {
            let file = &input[pair[0] + SEPARATOR.len()..pair[1]];
            let end = memchr::memchr(b'\n', file)?;
            Some((str::from_utf8(&file[..end]).ok()?, &file[end + 1..]))
        });
        Self(files.collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|(name, contents)| [SEPARATOR, name.as_bytes(), b"\n", contents].concat())
            .collect()
    }

    /// Opens them as an archive, a snapshot or a raw buffer, or else as the files of a traced machine.
    pub fn exercise(&self) {
        let folder = Scratch::default();
        for &(name, contents) in &self.0 {
            // Packing here lets a mutation reach what is inside.
            let is_packed = name.ends_with(".zst");
            let packed = is_packed.then(|| zstd::encode_all(contents, 1).expect("compression in memory"));
            folder.write(name, packed.as_deref().unwrap_or(contents));
        }
        let images = image::Options { symfs: Some(folder.0.path().into()), ..image::Options::default() };
        let Some(input) = ["archive.zst", "snapshot.ini", "trace.bin"].iter().find_map(|it| folder.find(it))
        else {
            return ask_about_code(&folder, images);
        };
        let options = RawOptions {
            configs: folder.find("etm.ini").into_iter().collect(),
            core: folder.find("core").and_then(|path| fs::read_to_string(path).ok()),
            maps: folder.find("maps"),
            ..RawOptions::default()
        };
        match Capture::open_with(input, &options) {
            Ok(capture) => crate::exercise(capture, images, Engine::Native, 4096),
            Err(error) => drop(black_box(error.to_string())),
        }
    }
}

fn ask_about_code(folder: &Scratch, images: image::Options) {
    let mut capture = Capture::default();
    capture.folder = folder.0.path().into();
    capture.kcore_dir = folder.find("kcore").map(|_| capture.folder.clone());
    capture.sideband.programs.extend(folder.find("firmware").map(|path| Program { path, address: None }));
    for (path, start) in MAPS {
        let (id, mode) = if start >> 63 == 1 { (-1, Mode::Kernel) } else { (PID, Mode::User) };
        let (pid, tid, path) = (Pid(id), Tid(id), path.to_owned());
        let map = Map { pid, tid, mode, start, len: MAP_LEN, path, executable: true, ..Map::default() };
        capture.sideband.records.push((Moment(1), Change::Map(map)));
    }
    let images =
        image::Options { vmlinux: folder.find("vmlinux"), kallsyms: folder.find("kallsyms"), ..images };
    let Ok(system) = System::new(&capture, &images) else { return };
    let (thread, _) = system.thread(Tid(PID), Moment::END);
    for start in MAPS.map(|(_, start)| start).into_iter().chain([0]) {
        for address in (start..start + MAP_LEN).step_by(61) {
            let Some(region) = system.region(thread.space, World::default(), address) else { continue };
            if system.read(region.id, address, &mut [0; 16]) > 0 || address == start {
                black_box((system.symbol(region.id, address), system.function(region.id, address)));
                black_box((system.landing_pad(region.id, address), system.file_offset(region.id, address)));
                black_box(system.source_lines(region.id, address));
                black_box(system.line_rows(region.id, address..address + 61));
            }
        }
    }
    black_box((system.used_files(), system.problems().iter().map(ToString::to_string).collect::<String>()));
}
