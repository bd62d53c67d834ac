//! Opens a candidate file and checks that it is the one that ran.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use capture::{Arch, map_regular};
use object::elf;

use super::{BuildId, Member};
use crate::elf::Elf;
use crate::files;
use crate::problem::Rejection;

/// What a capture knows about a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Wanted {
    /// The path on the traced machine.
    pub path: String,
    pub build_id: Option<BuildId>,
    /// The library, if the file is an APK.
    pub member: Option<Member>,
}

impl Wanted {
    /// simpleperf's name for a library in an APK, which is also its path once taken out.
    pub fn extracted_path(&self) -> Option<String> {
        let Some(Member::Named(name)) = &self.member else { return None };
        Some(format!("{}!/{name}", self.path))
    }
}

/// An ELF file that was found.
#[derive(Clone)]
pub(crate) struct Binary {
    pub path: PathBuf,
    /// The whole file, which may be an archive or compressed.
    pub file: Bytes,
    pub elf: Elf,
    /// The file offset that mappings give to the ELF header.
    pub base: u64,
}

impl Binary {
    /// Gives `None` if there is no such file.
    pub fn open(path: &Path, member: Option<&Member>) -> Option<Result<Self, Rejection>> {
        match map_regular(path) {
            Ok(file) => Some(Self::parse(path, file, member)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
            Err(_) if path.is_dir() => None,
            Err(error) => Some(Err(Rejection::Unreadable(error.to_string()))),
        }
    }

    /// Opens a file that the user named, which has to be there.
    pub fn open_named(path: &Path) -> Result<Self, Rejection> {
        Self::parse(path, map_regular(path).map_err(|error| Rejection::Unreadable(error.to_string()))?, None)
    }

    pub fn parse(path: &Path, file: Bytes, member: Option<&Member>) -> Result<Self, Rejection> {
        let not_elf = |why: &str| Rejection::NotElf(why.to_owned());
        let (data, base) = match member {
            // A library that was taken out of its APK will do, if offsets count from its start.
            None | Some(Member::Named(_)) if file.starts_with(&elf::ELFMAG) => (file.clone(), 0),
            Some(member) => {
                member.extract(&file).ok_or_else(|| not_elf("the library is not stored in it"))?
            }
            None => (files::expand(path, &file).ok_or_else(|| not_elf("it does not decompress"))?, 0),
        };
        let elf = Elf::parse(data).map_err(|error| not_elf(&error.to_string()))?;
        Ok(Self { path: path.to_owned(), file, elf, base })
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.elf.build_id.as_ref().map(|id| BuildId(id.to_vec()))
    }

    /// Refuses a file that cannot be the code that ran.
    pub fn check(self, arch: Option<Arch>, build_id: Option<&BuildId>) -> Result<Self, Rejection> {
        if let Some(arch) = arch {
            // A 64-bit machine also runs 32-bit programs, and 32-bit perf reports a 32-bit machine.
            let family = match arch {
                Arch::Aarch64 => [elf::EM_AARCH64, elf::EM_ARM],
                Arch::Arm => [elf::EM_ARM, elf::EM_AARCH64],
                Arch::X86_64 => [elf::EM_X86_64, elf::EM_386],
                Arch::X86 => [elf::EM_386, elf::EM_X86_64],
            };
            if !family.contains(&self.elf.machine) {
                let [expected, found] = [family[0], self.elf.machine].map(machine_name);
                return Err(Rejection::WrongMachine { expected, found });
            }
        }
        if let Some(expected) = build_id.filter(|id| !self.is_build(id)) {
            let found = self.build_id().map(|id| id.to_string());
            return Err(Rejection::WrongBuildId { expected: expected.to_string(), found });
        }
        if self.elf.has_code() { Ok(self) } else { Err(Rejection::NoCode) }
    }

    pub fn is_build(&self, id: &BuildId) -> bool {
        self.build_id().is_some_and(|own| own.key() == id.key())
    }
}

fn machine_name(machine: u16) -> String {
    match machine {
        elf::EM_AARCH64 => "aarch64".to_owned(),
        elf::EM_ARM => "arm".to_owned(),
        elf::EM_X86_64 => "x86-64".to_owned(),
        elf::EM_386 => "i386".to_owned(),
        other => format!("ELF machine {other}"),
    }
}
