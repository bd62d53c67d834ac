//! The tracing-data section, whose layout perf shares with trace-cmd.

use bytes::{BufMut, Bytes};

use super::Machine;
use super::token::{Token, tokens};
use crate::perf::Cursor;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The size of the `commit` field tells that of the kernel's `long`, which need not be the recorder's.
const PAGE_HEADER: &str = "\
\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;
\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;
\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;
\tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;
";

#[derive(Default)]
pub(super) struct Section<'a> {
    pub machine: Machine,
    pub formats: Vec<&'a [u8]>,
}

impl<'a> Section<'a> {
    /// Keeps what comes before any damage.
    pub fn parse(data: &'a [u8]) -> Self {
        let mut section = Self::default();
        section.read(data);
        section
    }

    fn read(&mut self, data: &'a [u8]) -> Option<()> {
        let file = |body: &mut Cursor<'a>| body.u64().and_then(|len| body.bytes(len));
        let mut body = Cursor(data.strip_prefix(MAGIC)?);
        let _version = body.c_string();
        let &[_big_endian @ 0, long_size] = body.bytes(2)? else { return None };
        let (_page_size, _name, page_header) = (body.u32()?, body.c_string(), file(&mut body)?);
        let page_header = String::from_utf8_lossy(page_header);
        let mut fields = page_header.lines().filter_map(|line| super::Field::parse(line, 8));
        let commit = fields.find(|field| field.name == "commit");
        self.machine.long_size = if commit.map_or(long_size.into(), |it| it.size) == 4 { 4 } else { 8 };
        let (_name, _event_header) = (body.c_string(), file(&mut body)?);
        self.formats = body.list(file)?;
        for _ in 0..body.u32()? {
            let _system = body.c_string();
            self.formats.extend(body.list(file)?);
        }
        let (_kallsyms, strings) = (body.counted()?, body.counted()?);
        self.machine.strings = String::from_utf8_lossy(strings).lines().filter_map(constant).collect();
        Some(())
    }
}

/// Reads a line such as `0xffffffff82a1b2c3 : "Start context switch"`.
fn constant(line: &str) -> Option<(u64, Vec<u8>)> {
    match &tokens(line)?[..] {
        [Token::Number(address, _), Token::Sign(":"), Token::Text(text)] => Some((*address, text.clone())),
        _ => None,
    }
}

/// Makes the [`tracing_data`](crate::perf::Features::tracing_data) of a 64-bit kernel from each
/// tracepoint's system, such as `sched`, and the text of its format.
pub fn tracing_data(formats: &[(&str, &str)]) -> Bytes {
    fn put_file(name: &str, count: &[u8], text: &str, out: &mut Vec<u8>) {
        out.extend([name.as_bytes(), b"\0", count].concat());
        out.put_u64_le(text.len() as u64);
        out.put_slice(text.as_bytes());
    }
    // The version, little-endian, the size of a long, and the page size.
    let mut out = [MAGIC, b"0.6\0", &[0, 8], &4096u32.to_le_bytes()].concat();
    put_file("header_page", &[], PAGE_HEADER, &mut out);
    put_file("header_event", &[], "", &mut out);
    out.put_u32_le(0); // The formats of ftrace's own events.
    out.put_u32_le(formats.len() as u32);
    for (system, text) in formats {
        put_file(system, &1u32.to_le_bytes(), text, &mut out);
    }
    out.put_bytes(0, 4 + 4 + 8); // No kallsyms, constant strings or thread names.
    out.into()
}
