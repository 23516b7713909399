//! Reading a table's cells from a file.

use super::layout::{self, Header};
use super::records::{self, Record, Records};
use super::{Cells, Table, decode, name_key};
use crate::data::source::{self, quoted};
use crate::{Error, Result};
use std::path::Path;
use std::sync::OnceLock;

/// Stands in for the separator of a single column. It is ASCII's own unit separator.
const NO_SEPARATOR: u8 = 0x1f;

/// Reads a [`Table`] whose layout cannot, or should not, be guessed.
///
/// ```
/// # use soklyn::data::*;
/// let reader = Table::reader().decimal_mark(',').missing("-999");
/// let table = reader.parse("masses.csv", b"id;mass\n1;1.250\n2;-999\n")?;
/// assert_eq!(table.numbers("mass")?, [Some(1250.0), None]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableReader {
    separator: Option<char>,
    decimal_mark: Option<char>,
    header: Header,
    missing: Vec<String>,
}

impl TableReader {
    /// The ASCII character between fields. A space stands for any run of spaces.
    pub fn separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// `'.'` or `','`. The other one may then separate thousands.
    pub fn decimal_mark(self, mark: char) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    /// Where the column names are.
    pub fn header(self, header: Header) -> Self {
        Self { header, ..self }
    }

    /// Adds a spelling of a missing value to the usual ones.
    pub fn missing(mut self, text: &str) -> Self {
        self.missing.push(text.trim().to_owned());
        self
    }

    /// Reads a file, which may be gzipped.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Table> {
        let path = path.as_ref();
        let (file, length) = source::open(path)?;
        if length > decode::MAX_BYTES {
            return Err(Error::file(path, decode::too_large()));
        }
        let bytes = source::read_up_to(file, decode::MAX_BYTES + 1).map_err(|error| Error::file(path, error))?;
        self.parse(path, &bytes)
    }

    /// Reads the contents of a file. Errors call it `name`.
    pub fn parse(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<Table> {
        if let Some(mark) = self.decimal_mark.filter(|mark| !matches!(mark, '.' | ',')) {
            return Err(Error::invalid(format!("the decimal mark is {mark:?}; use '.' or ','")));
        }
        if let Some(separator) = self.separator.filter(|c| !c.is_ascii() || matches!(c, '"' | '\n' | '\r')) {
            return Err(Error::invalid(format!("{separator:?} cannot separate fields; use an ASCII sign or a tab")));
        }
        let name = name.as_ref();
        self.cells(name, bytes).map(Table::whole).map_err(|cause| Error::file(name, cause))
    }

    fn cells(&self, file: &Path, bytes: &[u8]) -> Result<Cells, String> {
        let decoded = decode::decode(bytes)?;
        let declared = records::declared_separator(&decoded);
        let text = &decoded[declared.map_or(0, |(_, length)| length)..];
        let given = self.separator.map(|c| c as u8).or(declared.map(|(separator, _)| separator));
        let separator = given.or_else(|| records::guess_separator(text)).unwrap_or(NO_SEPARATOR);
        let text = records::tidy(text, separator)?;
        drop(decoded);

        let layout = layout::find(Records::new(&text, separator), self.header)?;
        let mut cells = Cells {
            file: file.to_owned(),
            surveys: layout.names.iter().map(|_| OnceLock::new()).collect(),
            names: layout.names,
            text: String::with_capacity(text.len()),
            ends: vec![0],
            lines: Vec::new(),
            by_key: OnceLock::new(),
            marks_in_use: OnceLock::new(),
            decimal_mark: self.decimal_mark,
            separator,
        };
        let mut records = Records::new(&text, separator);
        while let Some(record) = records.next() {
            if record.line >= layout.first_line {
                self.push_row(&mut cells, &record)?;
            }
        }
        if cells.lines.is_empty() {
            return Err("the table has column names but no rows".into());
        }
        refuse_totals(&cells)?;
        Ok(cells)
    }

    fn push_row(&self, cells: &mut Cells, record: &Record<'_>) -> Result<(), String> {
        let (line, width, found) = (record.line, cells.names.len(), record.fields().len());
        if let Some(name) = cells.names.get(found) {
            let name = quoted(name);
            return Err(format!(
                "line {line}, column {name}: the row ends after {found} of {width} fields; complete it, or delete it"
            ));
        }
        if let Some((index, extra)) = record.fields().enumerate().skip(width).find(|(_, field)| !field.is_empty()) {
            return Err(format!(
                "line {line}, column {}: {} lies past the last of {width} columns; name the column, \
                 or put quotes around values that hold the separator",
                index + 1,
                quoted(extra)
            ));
        }
        for field in record.fields().take(width) {
            if !self.missing.iter().any(|word| word.eq_ignore_ascii_case(field)) {
                cells.text.push_str(field);
            }
            cells.ends.push(cells.text.len() as u32);
        }
        cells.lines.push(line as u32);
        Ok(())
    }
}

/// A spreadsheet's row of totals would pass for a sample, and for a huge one.
fn refuse_totals(cells: &Cells) -> Result<(), String> {
    let last = cells.lines.len() - 1;
    let Some(column) = (0..cells.names.len()).find(|&column| !cells.get(last, column).is_empty()) else {
        return Ok(());
    };
    let text = cells.get(last, column);
    let says_total = ["total", "totals", "grandtotal", "sum"].contains(&&*name_key(text));
    if last < 2 || !says_total || (0..last).any(|row| cells.get(row, column) == text) {
        return Ok(());
    }
    let (line, name, text) = (cells.lines[last], quoted(&cells.name(column)), quoted(text));
    Err(format!("line {line}, column {name}: {text} makes the last row look like totals; delete it, or rename it"))
}
