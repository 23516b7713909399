//! Splits PTX text into tokens.

use super::Operand;

/// A word (a name, directive, opcode or number), a string, or one mark of punctuation.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest, mut line) = (Vec::new(), text, 1);
    while let Some(first) = rest.chars().next() {
        let through = |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
        let (length, is_token) = match first {
            '/' if rest.starts_with("//") => (through(2, "\n"), false),
            '/' if rest.starts_with("/*") => (through(2, "*/"), false),
            '"' => (through(1, "\""), true),
            _ => (word_length(rest.as_bytes()).max(first.len_utf8()), !first.is_whitespace()),
        };
        let (text, after) = rest.split_at(length);
        if is_token {
            tokens.push(Token { text, line });
        } else {
            line += text.bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
        rest = after;
    }
    tokens
}

/// A directive ends at the next dot, as in `.reg.b32`; an opcode or a register keeps its dots.
fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match &text[length..] {
            [b'.', ..] if length > 0 && text[0] == b'.' => return length,
            [b':', b':', ..] => length += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(byte) => length += 1,
            _ => return length,
        }
    }
}

pub fn number(text: &str) -> Option<Operand<'static>> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => Some(Operand::Single(f32::from_bits(u32::from_str_radix(&text[2..], 16).ok()?))),
        [b'0', b'd' | b'D', ..] => Some(Operand::Double(f64::from_bits(integer(&text[2..], 16)?))),
        [b'0', b'x' | b'X', ..] => integer(&text[2..], 16).map(Operand::Integer),
        [b'0', b'b' | b'B', ..] => integer(&text[2..], 2).map(Operand::Integer),
        [b'0'..=b'9', ..] if text.contains('.') => text.parse().ok().map(Operand::Double),
        [b'0', ..] => integer(text, 8).map(Operand::Integer),
        [b'1'..=b'9', ..] => integer(text, 10).map(Operand::Integer),
        _ => None,
    }
}
