//! Turns the bytes of a name into text that is safe to print.

use std::fmt::Write;

use cpp_demangle::DemangleOptions;

/// No compiler's names come near this, but a crafted one can expand without bound.
const MAX_DEMANGLED_LEN: usize = 1 << 16;

/// Makes `name` safe to print in a terminal.
///
/// Bytes that are not UTF-8 become `\xNN`. Control characters, and those that reorder or break a
/// line, become `\xNN` or `\u{NNNN}`.
pub fn printable(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if c.is_ascii_control() => push_byte(&mut text, c as u8),
                '\u{80}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    text.extend(c.escape_unicode());
                }
                _ => text.push(c),
            }
        }
        chunk.invalid().iter().for_each(|&byte| push_byte(&mut text, byte));
    }
    text
}

fn push_byte(text: &mut String, byte: u8) {
    text.push_str(&format!("\\x{byte:02x}"));
}

/// A path as printable text.
pub(crate) fn printable_path(path: &std::path::Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// The NUL-terminated string at `offset` in `table`; empty if the offset lies outside.
pub(crate) fn string_at(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// How the names of C++ and Rust symbols are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Mangled,
    Demangled,
    WithoutParameters,
}

impl Style {
    /// The printable form of a linker's name for a symbol.
    pub fn show(self, name: &[u8]) -> String {
        printable(self.demangle(name).as_ref().map_or(name, |text| text.as_bytes()))
    }

    fn demangle(self, name: &[u8]) -> Option<String> {
        if self == Self::Mangled || !(name.starts_with(b"_Z") || name.starts_with(b"_R")) {
            return None;
        }
        let mut text = Bounded(String::new());
        if let Ok(rust) = rustc_demangle::try_demangle(str::from_utf8(name).ok()?) {
            write!(text, "{rust:#}").ok()?;
        } else {
            let options = match self {
                Self::WithoutParameters => DemangleOptions::new().no_params().no_return_type(),
                _ => DemangleOptions::new(),
            };
            cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &options).ok()?;
        }
        Some(text.0)
    }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_LEN { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_keep_a_name_from_driving_the_terminal() {
        assert_eq!(printable(b"a\x1b[2J\n\xff"), r"a\x1b[2J\x0a\xff");
        assert_eq!(printable("größe\u{9b}\u{202e}".as_bytes()), r"größe\u{9b}\u{202e}");
    }

    #[test]
    fn cpp_and_rust_names_are_demangled_as_cxxfilt_does() {
        let cpp = b"_ZNKSt9type_info15__is_function_pEv";
        assert_eq!(Style::Demangled.show(cpp), "std::type_info::__is_function_p() const");
        assert_eq!(Style::WithoutParameters.show(cpp), "std::type_info::__is_function_p");
        assert_eq!(Style::Mangled.show(cpp).as_bytes(), cpp);
        assert_eq!(Style::Demangled.show(b"_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(Style::Demangled.show(b"_RNvC6_123foo3bar"), "123foo::bar");
        assert_eq!(Style::Demangled.show(b"_Znot mangled"), "_Znot mangled");
    }
}
