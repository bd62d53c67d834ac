//! The tokens of C, as far as a `print fmt` uses them.

/// Those of two characters come first.
const SIGNS: [&str; 31] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!",
    "<", ">", "?", ":", ",", "(", ")", "[", "]", "{", "}", ".",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// A value, and whether it is signed.
    Number(u64, bool),
    Text(Vec<u8>),
    Sign(&'a str),
}

pub(super) fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches(|it: char| it.is_whitespace() || it == '\0');
        let word = text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len());
        let (token, len) = match text.bytes().next() {
            None => return Some(tokens),
            Some(b'0'..=b'9') => (number(&text[..word])?, word),
            Some(b'"') => quoted(text).map(|(bytes, len)| (Token::Text(bytes), len))?,
            Some(b'\'') => quoted(text)
                .and_then(|(bytes, len)| Some((Token::Number((*bytes.first()?).into(), true), len)))?,
            _ if word > 0 => (Token::Name(&text[..word]), word),
            _ => SIGNS
                .iter()
                .find(|&sign| text.starts_with(sign))
                .map(|sign| (Token::Sign(sign), sign.len()))?,
        };
        text = &text[len..];
        match (tokens.last_mut(), token) {
            (Some(Token::Text(before)), Token::Text(more)) => before.extend(more),
            (_, token) => tokens.push(token),
        }
    }
}

fn number(word: &str) -> Option<Token<'static>> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let value = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    value.ok().map(|value| Token::Number(value, !word.contains(['u', 'U']) && value >> 63 == 0))
}

/// The contents of the literal that `text` starts with, and its length.
fn quoted(text: &str) -> Option<(Vec<u8>, usize)> {
    let mut rest = text.bytes();
    let (quote, mut bytes) = (rest.next()?, Vec::new());
    loop {
        bytes.push(match rest.next()? {
            byte if byte == quote => return Some((bytes, text.len() - rest.len())),
            b'\\' => match rest.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'r' => b'\r',
                b'0' => 0,
                other => other,
            },
            byte => byte,
        });
    }
}
