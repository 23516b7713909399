//! Finding where a table starts, how wide it is, and what its columns are called.

use super::cell::{self, Cell};
use super::records::{Records, SAMPLED, most_common};
use crate::data::source::quoted;
use std::collections::HashSet;

const MAX_COLUMNS: usize = 1 << 20;

/// Where the column names of a table are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Header {
    /// Wherever they seem to be. If that is in doubt, reading fails.
    #[default]
    Guess,
    /// On this line, counted from 1. The lines above it are ignored.
    Line(usize),
    /// Nowhere: the first line is data, and the columns are called `1`, `2` and so on.
    None,
}

pub(super) struct Layout {
    /// Empty for a column that the header does not name.
    pub names: Vec<String>,
    /// The first line that can hold data.
    pub first_line: usize,
}

struct Line {
    number: usize,
    fields: Vec<String>,
}

impl Line {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.is_empty()).count()
    }

    /// The number of fields, without the empty ones that trailing separators leave.
    fn used(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }
}

pub(super) fn find(mut records: Records<'_>, header: Header) -> Result<Layout, String> {
    let mut lines = Vec::new();
    while let Some(record) = records.next().filter(|_| lines.len() < SAMPLED) {
        if record.fields().len() > MAX_COLUMNS {
            return Err(format!("line {}: a table has at most {MAX_COLUMNS} columns", record.line));
        }
        if !matches!(header, Header::Line(line) if record.line < line) {
            lines.push(Line { number: record.line, fields: record.fields().map(str::to_owned).collect() });
        }
    }
    let width = match (header, lines.first()) {
        (Header::Line(line), first) if first.is_none_or(|first| first.number != line) => {
            return Err(format!("line {line} should hold the column names, but it is empty"));
        }
        (_, None) => return Err("the file is empty".into()),
        _ => width(&lines),
    };
    match header {
        Header::None => Ok(numbered(width)),
        Header::Line(_) => named(&lines[0], width),
        Header::Guess => guess(&lines, width),
    }
}

fn width(lines: &[Line]) -> usize {
    let counts = lines.iter().map(|line| line.fields.len());
    // The first line wins a tie, so that the blame for a ragged row falls on that row.
    let (common, count) = most_common(counts.clone()).unwrap_or((0, 0));
    let first = lines[0].fields.len();
    let usual = if first > 1 && counts.filter(|&len| len == first).count() == count { first } else { common };
    lines.iter().filter(|line| line.fields.len() == usual).map(Line::used).max().unwrap_or(0)
}

fn guess(lines: &[Line], width: usize) -> Result<Layout, String> {
    // A title, export details or a row of group names fills at most half of the columns.
    let is_full = |line: &Line| line.filled() * 2 > width || (width == 2 && line.used() == 2);
    let spans = |line: &Line| is_full(line) && (line.fields.len() >= width || line.filled() > 2);
    let start = lines.iter().position(spans).unwrap_or(0);
    let (first, below) = (&lines[start], &lines[start + 1..]);
    match is_header(first, below) {
        Some(true) => named(first, width),
        Some(false) if start == 0 => Ok(numbered(width)),
        _ => Err(format!(
            "line {}: cannot tell whether this line holds data or column names; \
             say so with `TableReader::header`, or put a line of names first",
            first.number
        )),
    }
}

fn is_header(first: &Line, below: &[Line]) -> Option<bool> {
    let column = |index: usize| below.iter().filter_map(move |line| line.fields.get(index));
    let (mut numbers, mut words) = (Vec::new(), Vec::new());
    for (index, field) in first.fields.iter().enumerate() {
        match cell::classify(field) {
            Cell::Missing => {}
            Cell::Number(number) if number.unit.is_empty() => numbers.push(number.point.or(number.comma)?),
            _ => words.push((index, field)),
        }
    }
    let holds_numbers = |index: usize| {
        let vote = |field: &String| match cell::classify(field) {
            Cell::Number(_) => 1,
            Cell::Missing => 0,
            Cell::Word => -1,
        };
        column(index).map(vote).sum::<i64>() > 0
    };
    let above_numbers = words.iter().filter(|&&(index, _)| holds_numbers(index)).count();
    if numbers.is_empty() || above_numbers >= numbers.len() {
        return Some(true);
    }
    if words.iter().any(|&(index, word)| column(index).any(|field| field == word)) {
        return Some(false);
    }
    // Years, and the 0, 1, 2 that pandas calls the columns of a bare array.
    let counts_up = numbers.len() > 1 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    match (counts_up, words.is_empty()) {
        (true, false) => Some(true),
        (true, true) => (numbers[0] == 0.0 && numbers.len() > 3).then_some(true),
        (false, true) => Some(false),
        (false, false) => None,
    }
}

fn numbered(width: usize) -> Layout {
    Layout { names: (1..=width).map(|number| number.to_string()).collect(), first_line: 1 }
}

fn named(header: &Line, width: usize) -> Result<Layout, String> {
    let mut names = header.fields.clone();
    names.truncate(header.used().max(width));
    let mut seen = HashSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        return Err(format!("line {}: two columns are called {}; rename one", header.number, quoted(twice)));
    }
    Ok(Layout { names, first_line: header.number + 1 })
}
