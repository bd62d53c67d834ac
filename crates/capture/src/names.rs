//! Turns the bytes of a name into text that is safe to print.

use std::path::Path;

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

/// A path as [`printable`] text.
pub fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_keep_a_name_from_driving_the_terminal() {
        assert_eq!(printable(b"a\x1b[2J\n\xff"), r"a\x1b[2J\x0a\xff");
        assert_eq!(printable("größe\u{9b}\u{202e}".as_bytes()), r"größe\u{9b}\u{202e}");
    }
}
