//! Splitting text into records, and finding the separator.

use std::collections::BTreeMap;

/// In order of preference: commas come last because decimal commas can look like separators.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// How many records the layout is guessed from.
pub(super) const SAMPLED: usize = 200;

/// The records of a text that are not empty.
pub(super) struct Records<'a> {
    reader: csv::Reader<&'a [u8]>,
    text: &'a [u8],
    record: csv::StringRecord,
}

/// The fields of one line, or of several if a quoted field has line breaks.
pub(super) struct Record<'a> {
    pub line: usize,
    fields: &'a csv::StringRecord,
}

impl<'a> Record<'a> {
    pub(super) fn fields(&self) -> impl ExactSizeIterator<Item = &'a str> + use<'a> {
        let fields = self.fields;
        (0..fields.len()).map(move |index| trimmed(&fields[index]))
    }
}

fn trimmed(field: &str) -> &str {
    let field = field.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{200b}' | '\u{feff}'));
    // How exports keep a spreadsheet from reading a value as a number.
    field.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(field)
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, separator: u8) -> Self {
        let text = text.as_bytes();
        let reader = csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        Self { reader, text, record: csv::StringRecord::new() }
    }

    pub(super) fn next(&mut self) -> Option<Record<'_>> {
        // A flexible reader of valid text with an ASCII separator has no way to fail.
        while self.reader.read_record(&mut self.record).unwrap_or(false) {
            if self.record.iter().any(|field| !trimmed(field).is_empty()) {
                // The reader's position is that before any blank lines.
                let position = self.record.position()?;
                let blank = self.text[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
                return Some(Record { line: position.line() as usize + blank, fields: &self.record });
            }
        }
        None
    }
}

/// Excel's `sep=;` line: the separator, and the length of the line.
pub(super) fn declared_separator(text: &str) -> Option<(u8, usize)> {
    let line = text.lines().next()?;
    let (key, rest) = line.trim_start_matches('"').split_at_checked(4)?;
    let separator = rest.bytes().next().filter(|byte| byte.is_ascii_punctuation() || byte.is_ascii_whitespace())?;
    (key.eq_ignore_ascii_case("sep=") && separator != b'"').then_some((separator, line.len()))
}

/// The separator that gives the most records one width; `None` if the table is a single column.
pub(super) fn guess_separator(text: &str) -> Option<u8> {
    let agreement = |separator: u8| {
        let start = &text[..text.match_indices('\n').nth(SAMPLED).map_or(text.len(), |(end, _)| end)];
        let start = tidy(start, separator).unwrap_or_else(|_| start.replace('"', ""));
        let (mut records, mut widths) = (Records::new(&start, separator), Vec::new());
        while let Some(record) = records.next() {
            widths.push(record.fields().len());
        }
        let (_, count) = most_common(widths.iter().copied().filter(|&width| width > 1))?;
        // Spaces also occur inside values, so they separate only what is perfectly regular and holds numbers.
        let convincing = match separator {
            b' ' => count == widths.len() && start.split_whitespace().any(|word| word.parse::<f64>().is_ok()),
            _ => count * 3 > widths.len(),
        };
        convincing.then_some((count, separator))
    };
    let best = SEPARATORS.into_iter().rev().filter_map(agreement).max_by_key(|&(count, _)| count);
    best.or_else(|| agreement(b' ')).map(|(_, separator)| separator)
}

/// The most frequent value and its count; the largest one in a tie.
pub(super) fn most_common<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// Removes the spaces that start a field, and refuses a stray quote.
///
/// The `csv` crate does neither: it does not see a quote after a space, and lets an open one swallow later rows.
pub(super) fn tidy(text: &str, separator: u8) -> Result<String, String> {
    let ends_field = |c: char| c == char::from(separator) || c == '\n';
    let mut tidied = String::with_capacity(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        rest = rest.trim_start_matches(' ');
        let mut end = 0;
        if rest.starts_with('"') {
            let closed = |&end: &usize| {
                let after = rest[end..].trim_start_matches(' ');
                after.is_empty() || after.starts_with(ends_field) || !rest[..end].contains('\n')
            };
            end = quoted_length(rest).filter(closed).ok_or_else(|| {
                let line = tidied.matches('\n').count() + 1;
                format!("line {line}: a quote opens here and is not closed; close it, or write a quote as two")
            })?;
        }
        end = rest[end..].find(ends_field).map_or(rest.len(), |at| end + at + 1);
        tidied.push_str(&rest[..end]);
        rest = &rest[end..];
    }
    Ok(tidied)
}

/// The length of the quoted text at the start, with both its quotes.
fn quoted_length(text: &str) -> Option<usize> {
    let mut end = 0;
    while text[end..].starts_with('"') {
        end += text[end + 1..].find('"')? + 2;
    }
    Some(end)
}
