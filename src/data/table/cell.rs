//! What the text of one cell can mean.

use std::borrow::Cow;
use unicode_normalization::UnicodeNormalization;

/// How people and programs write that there is no value, in lower case.
const MISSING: [&str; 28] = [
    "",
    "na",
    "n/a",
    "n.a.",
    "n.a",
    "<na>",
    "#n/a",
    "#na",
    "#nv",
    "#null!",
    "nan",
    "-nan",
    "nat",
    "null",
    "(null)",
    "nil",
    "none",
    "missing",
    "(blank)",
    "undefined",
    "\\n",
    "?",
    ".",
    "..",
    "-",
    "--",
    "–",
    "—",
];
const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '¢'];

pub(super) enum Cell {
    Missing,
    Number(Number),
    Word,
}

/// A number as it reads with either decimal mark. At least one reading exists.
pub(super) struct Number {
    pub point: Option<f64>,
    pub comma: Option<f64>,
    /// `$`, `%` or `kg`; empty if there is none.
    pub unit: String,
}

pub(super) fn is_missing(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit()) && MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

impl Number {
    pub(super) fn is_money(&self) -> bool {
        self.unit.starts_with(CURRENCIES)
    }
}

pub(super) fn classify(text: &str) -> Cell {
    if let Some(number) = plain(text) {
        return Cell::Number(number);
    }
    if is_missing(text) {
        return Cell::Missing;
    }
    let text = compatible(text);
    if !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return Cell::Word;
    }
    let (negative, digits, unit) = take_apart(&text);
    let read = |mark| magnitude(digits, mark).map(|value| if negative { -value } else { value });
    let point = read('.');
    match (point, if digits.contains(['.', ',']) { read(',') } else { point }) {
        (None, None) => Cell::Word,
        (point, comma) => Cell::Number(Number { point, comma, unit: unit.to_owned() }),
    }
}

/// Most cells are bare digits, perhaps with a point that cannot be one between thousands. They need none of the rest.
fn plain(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let decimals = unsigned.iter().rev().position(|&byte| byte == b'.');
    if decimals == Some(3) || !unsigned.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
        return None;
    }
    let value = text.parse().ok()?;
    Some(Number { point: Some(value), comma: decimals.is_none().then_some(value), unit: String::new() })
}

/// The text without differences of typography: full-width forms, separate accents, special spaces and minus signs.
fn compatible(text: &str) -> Cow<'_, str> {
    let typed = |c| match c {
        '−' | '–' => '-',
        '’' => '\'',
        other => other,
    };
    if text.is_ascii() { text.into() } else { text.nfkc().map(typed).collect::<String>().into() }
}

/// The sign, the digits and the unit of `-$1,200`, `(1,200)`, `1200-`, `12 %` or `12 kg`.
fn take_apart(text: &str) -> (bool, &str, &str) {
    let (negative, text) = unsigned(text);
    let is_unit = |word: &str| word.starts_with(|c: char| c.is_alphabetic() || c == '°');
    let (digits, unit) = if let Some(digits) = text.strip_prefix(CURRENCIES) {
        (digits, &text[..text.len() - digits.len()])
    } else if let Some(digits) = text.strip_suffix(CURRENCIES).or_else(|| text.strip_suffix('%')) {
        (digits, &text[digits.len()..])
    } else {
        text.rsplit_once(' ').filter(|(_, word)| is_unit(word)).unwrap_or((text, ""))
    };
    let (negative, digits) = if negative { (true, digits.trim()) } else { unsigned(digits.trim()) };
    (negative, digits, unit)
}

fn unsigned(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix('-').or_else(|| text.strip_suffix('-')).or_else(bracketed) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// An unsigned number with this decimal mark, and perhaps with separators between its thousands.
fn magnitude(text: &str, mark: char) -> Option<f64> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
        return None;
    }
    let (whole, rest) = text.split_at(text.find([mark, 'e', 'E']).unwrap_or(text.len()));
    match whole.chars().find(|c| !c.is_ascii_digit()) {
        None if mark == '.' => text.parse().ok(),
        None => text.replacen(mark, ".", 1).parse().ok(),
        Some(separator @ (',' | '.' | ' ' | '\'')) if is_grouped(whole, separator) => {
            (whole.replace(separator, "") + &rest.replacen(mark, ".", 1)).parse().ok()
        }
        Some(_) => None,
    }
}

/// Whether this is `1,234,567`, or `12,34,567` as in India.
fn is_grouped(whole: &str, separator: char) -> bool {
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let all_have = |digits: usize| middle.iter().all(|group| group.len() == digits);
    let regular = all_have(3) || (separator == ',' && all_have(2));
    regular && (1..=3).contains(&first.len()) && !first.starts_with('0') && last.len() == 3
}

/// What two spellings of one category share: `Biscoe`, `biscoe.` and `ＢＩＳＣＯＥ` are one, but `A` and `a` are two.
pub(in crate::data) fn category_key(text: &str) -> String {
    let text = compatible(text);
    let text = text.strip_suffix('.').unwrap_or(&text).split_whitespace().collect::<Vec<_>>().join(" ");
    if text.chars().count() > 2 || text.eq_ignore_ascii_case("no") { text.to_lowercase() } else { text }
}

/// What two spellings of one column name share: `Bill length (mm)` is `bill_length_mm`.
pub(in crate::data) fn name_key(name: &str) -> String {
    compatible(name).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
