//! Writes small 64-bit Arm ELF files, so that tests can state their input in code.

use object::elf;

/// The file offset of the code, in every file.
pub const TEXT_OFFSET: u64 = 0x1000;

/// One code section with its symbols.
#[derive(Clone, Default)]
pub struct Elf {
    address: u64,
    code: Vec<u8>,
    /// Name, address and size. An address of `None` makes it undefined.
    symbols: Vec<(String, Option<u64>, u64)>,
    /// Offset, type and symbol number. They make the file relocatable.
    relocations: Vec<(u64, u32, u64)>,
    build_id: Vec<u8>,
    debug_link: Vec<u8>,
    machine: u16,
    debug_only: bool,
    has_plt: bool,
}

impl Elf {
    pub fn new(address: u64, code: &[u8]) -> Self {
        Self { address, code: code.to_vec(), machine: elf::EM_AARCH64, ..Self::default() }
    }

    pub fn function(mut self, name: &str, address: u64, size: u64) -> Self {
        self.symbols.push((name.to_owned(), Some(address), size));
        self
    }

    /// Makes the instruction at `offset` refer to `name`, which is imported unless already defined.
    pub fn relocation(mut self, offset: u64, kind: u32, name: &str) -> Self {
        let index = self.symbols.iter().position(|symbol| symbol.0 == name).unwrap_or_else(|| {
            self.symbols.push((name.to_owned(), None, 0));
            self.symbols.len() - 1
        });
        self.relocations.push((offset, kind, index as u64 + 1));
        self
    }

    pub fn build_id(self, id: &[u8]) -> Self {
        Self { build_id: id.to_vec(), ..self }
    }

    pub fn x86(self) -> Self {
        Self { machine: elf::EM_X86_64, ..self }
    }

    /// Adds the section in which the kernel puts a module's veneers.
    pub fn plt(self) -> Self {
        Self { has_plt: true, ..self }
    }

    pub fn stripped(self) -> Self {
        Self { symbols: Vec::new(), ..self }
    }

    /// What `objcopy --only-keep-debug` leaves.
    pub fn debug_only(self) -> Self {
        Self { debug_only: true, ..self }
    }

    pub fn debug_link(self, name: &str, contents: &[u8]) -> Self {
        let mut debug_link = name.as_bytes().to_vec();
        debug_link.resize((name.len() + 1).next_multiple_of(4), 0);
        debug_link.extend(crc32fast::hash(contents).to_le_bytes());
        Self { debug_link, ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut symtab, mut strtab) = (vec![0; 24], vec![0]);
        for (name, address, size) in &self.symbols {
            let info = u64::from(elf::STB_GLOBAL << 4 | elf::STT_FUNC);
            let (name_at, section) = (add_string(&mut strtab, name), u64::from(address.is_some()));
            symtab.extend(pack(&[
                (name_at, 4),
                (info, 2),
                (section, 2),
                (address.unwrap_or(0), 8),
                (*size, 8),
            ]));
        }
        let rela =
            |&(at, kind, symbol): &(u64, u32, u64)| pack(&[(at, 8), (kind.into(), 4), (symbol, 4), (0, 8)]);
        let note_header = pack(&[(4, 4), (self.build_id.len() as u64, 4), (elf::NT_GNU_BUILD_ID.into(), 4)]);
        let note = [&note_header[..], b"GNU\0", &self.build_id].concat();
        let keep = |is_kept: bool, kind: u32| if is_kept { kind } else { elf::SHT_NOBITS };

        // Name, type, contents, link, info.
        let mut sections = vec![
            (".text", keep(!self.debug_only, elf::SHT_PROGBITS), self.code.clone(), 0, 0),
            (".symtab", keep(!self.symbols.is_empty(), elf::SHT_SYMTAB), symtab, 6, 1),
            (".rela.text", elf::SHT_RELA, self.relocations.iter().flat_map(rela).collect(), 2, 1),
            (".note.gnu.build-id", keep(!self.build_id.is_empty(), elf::SHT_NOTE), note, 0, 0),
            (
                ".gnu_debuglink",
                keep(!self.debug_link.is_empty(), elf::SHT_PROGBITS),
                self.debug_link.clone(),
                0,
                0,
            ),
            (".strtab", elf::SHT_STRTAB, Vec::new(), 0, 0),
        ];
        sections.extend(self.has_plt.then(|| (".plt", elf::SHT_PROGBITS, vec![0], 0, 0)));
        let count = sections.len() as u64 + 1;
        let names: Vec<_> = sections.iter().map(|section| add_string(&mut strtab, section.0)).collect();
        sections[5].2 = strtab;

        let (mut file, mut headers) = (vec![0; TEXT_OFFSET as usize], vec![0; 64]);
        for ((name, kind, contents, link, info), name_at) in sections.into_iter().zip(names) {
            let (flags, address) = if name == ".text" { (6, self.address) } else { (0, 0) };
            headers.extend(pack(&[(name_at, 4), (kind.into(), 4), (flags, 8), (address, 8)]));
            headers.extend(pack(&[(file.len() as u64, 8), (contents.len() as u64, 8), (link, 4), (info, 4)]));
            headers.extend(pack(&[(4, 8), (24, 8)]));
            file.extend(contents);
            file.resize(file.len().next_multiple_of(8), 0);
        }

        let (kind, segments) = if self.relocations.is_empty() { (elf::ET_DYN, 1) } else { (elf::ET_REL, 0) };
        let size = self.code.len() as u64;
        let header = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            pack(&[
                (kind.into(), 2),
                (self.machine.into(), 2),
                (1, 4),
                (0, 8),
                (64, 8),
                (file.len() as u64, 8),
            ]),
            pack(&[(0, 4), (64, 2), (56, 2), (segments, 2), (64, 2), (count, 2), (6, 2)]),
            pack(&[(elf::PT_LOAD.into(), 4), (5, 4), (TEXT_OFFSET, 8), (self.address, 8), (self.address, 8)]),
            pack(&[(size, 8), (size, 8), (0x1000, 8)]),
        ]
        .concat();
        file[..header.len()].copy_from_slice(&header);
        [file, headers].concat()
    }
}

fn add_string(table: &mut Vec<u8>, text: &str) -> u64 {
    table.extend(text.bytes().chain([0]));
    (table.len() - text.len() - 1) as u64
}

/// Little-endian fields, each a value and its size.
pub fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}
