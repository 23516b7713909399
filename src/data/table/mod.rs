//! Tables of named columns, as people save them.

mod cell;
mod column;
mod decode;
mod layout;
mod reader;
mod records;

pub(super) use cell::{category_key, name_key};
pub(super) use column::Kind;
pub use layout::Header;
pub use reader::TableReader;

use super::source::{listed, quoted};
use super::{Array, random};
use crate::{Error, Result};
use column::Survey;
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// The rows of a CSV or TSV file. An [`Encoder`](super::Encoder) turns them into samples.
///
/// The encoding, the separator, the header and the decimal mark are found from the file; where they are in doubt,
/// reading fails and names the [`TableReader`] option that settles it. Column names match in any case and
/// punctuation. Clones and parts of a table share its cells.
///
/// ```
/// # use soklyn::data::*;
/// let table = Table::parse("birds.csv", b"Name;Mass (kg)\nemu;36,9\nmoa;n/a\n")?;
/// assert_eq!(table.numbers("mass_kg")?, [Some(36.9), None]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone)]
pub struct Table {
    cells: Arc<Cells>,
    rows: Arc<[usize]>,
    /// In the order of the file.
    columns: Vec<Column>,
}

#[derive(Clone)]
pub(super) struct Column {
    index: usize,
    pub name: String,
    /// Whether the user has said that it holds categories, whatever they look like.
    pub categorical: bool,
}

/// Everything that was read from one file.
struct Cells {
    file: PathBuf,
    names: Vec<String>,
    /// All cells, row after row; `ends` holds a zero and then where each stops.
    text: String,
    ends: Vec<u32>,
    /// The line on which each row starts.
    lines: Vec<u32>,
    separator: u8,
    decimal_mark: Option<char>,
    surveys: Vec<OnceLock<Survey>>,
    marks_in_use: OnceLock<(bool, bool)>,
    /// The columns with each name key, so that a wide table is not searched once for every column.
    by_key: OnceLock<HashMap<String, Vec<usize>>>,
}

impl Cells {
    fn get(&self, row: usize, column: usize) -> &str {
        let index = row * self.names.len() + column;
        &self.text[self.ends[index] as usize..self.ends[index + 1] as usize]
    }

    fn survey(&self, column: usize) -> &Survey {
        self.surveys[column].get_or_init(|| Survey::new(self, column))
    }

    fn name(&self, column: usize) -> String {
        if self.names[column].is_empty() { format!("unnamed {}", column + 1) } else { self.names[column].clone() }
    }

    fn columns_with_key(&self, key: &str) -> &[usize] {
        let by_key = self.by_key.get_or_init(|| {
            let mut by_key = HashMap::<_, Vec<_>>::new();
            (0..self.names.len())
                .for_each(|column| by_key.entry(name_key(&self.name(column))).or_default().push(column));
            by_key
        });
        by_key.get(key).map_or(&[], Vec::as_slice)
    }

    fn error(&self, row: usize, column: usize, cause: &str) -> Error {
        let (line, name, text) = (self.lines[row], quoted(&self.name(column)), self.get(row, column));
        let value = if text.is_empty() { "an empty cell".to_owned() } else { quoted(text) };
        Error::file(&self.file, format!("line {line}, column {name}: {value} {cause}"))
    }
}

impl Table {
    /// Reads a file of up to 1 GiB, which may be gzipped.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::reader().read(path)
    }

    /// Reads the contents of a file. Errors call it `name`.
    pub fn parse(name: impl AsRef<Path>, bytes: &[u8]) -> Result<Self> {
        Self::reader().parse(name, bytes)
    }

    /// A reader with options.
    pub fn reader() -> TableReader {
        TableReader::default()
    }

    fn whole(cells: Cells) -> Self {
        let column = |index| Column { index, name: cells.name(index), categorical: false };
        let columns = (0..cells.names.len()).map(column).collect();
        Self { rows: (0..cells.lines.len()).collect(), cells: Arc::new(cells), columns }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The names of the columns.
    pub fn columns(&self) -> Vec<&str> {
        self.columns.iter().map(|column| &*column.name).collect()
    }

    /// A column of numbers. A word in it is an error.
    pub fn numbers(&self, column: &str) -> Result<Vec<Option<f64>>> {
        let values = self.values(self.column(column)?)?;
        Ok(values.into_iter().map(|value| Some(value).filter(|value| !value.is_nan())).collect())
    }

    /// A column as it is written, without the spaces around each value.
    pub fn texts(&self, column: &str) -> Result<Vec<Option<&str>>> {
        Ok(self.labels(self.column(column)?).collect())
    }

    /// Columns of numbers as they are, in an array of shape `[rows, columns]`. A missing value is an error.
    pub fn array(&self, columns: &[&str]) -> Result<Array> {
        let mut values = super::array::zeros(self.len(), columns.len())?;
        for (position, name) in columns.iter().enumerate() {
            let column = self.column(name)?;
            for (row, value) in self.values(column)?.into_iter().enumerate() {
                if value.is_nan() {
                    return Err(self.error(row, column, "is a missing value; fill it in, or use an `Encoder`"));
                }
                values[row * columns.len() + position] = value as f32;
            }
        }
        Array::new(&[self.len(), columns.len()], values)
    }

    /// The table without these columns.
    pub fn without(&self, columns: &[&str]) -> Result<Self> {
        let dropped = self.indices(columns)?;
        let mut table = self.clone();
        table.columns.retain(|column| !dropped.contains(&column.index));
        Ok(table)
    }

    /// The table with these columns taken for categories, even if they look like numbers, as postcodes do.
    pub fn with_categories(&self, columns: &[&str]) -> Result<Self> {
        let marked = self.indices(columns)?;
        let mut table = self.clone();
        table.columns.iter_mut().for_each(|column| column.categorical |= marked.contains(&column.index));
        Ok(table)
    }

    /// The rows that have a value in this column.
    pub fn rows_with(&self, column: &str) -> Result<Self> {
        let present = self.labels(self.column(column)?).enumerate().filter(|(_, label)| label.is_some());
        Ok(self.part(present.map(|(row, _)| row)))
    }

    /// Holds out a random `fraction` of the rows, and returns the rest and those. A seed always gives one split.
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        let [kept, held] = random::split(self.len(), fraction, seed)?;
        Ok((self.part(kept.into_iter()), self.part(held.into_iter())))
    }

    fn part(&self, rows: impl Iterator<Item = usize>) -> Self {
        Self { rows: rows.map(|row| self.rows[row]).collect(), ..self.clone() }
    }

    fn indices(&self, names: &[&str]) -> Result<Vec<usize>> {
        names.iter().map(|name| Ok(self.column(name)?.index)).collect()
    }
}

/// What an encoder needs.
impl Table {
    pub(super) fn all_columns(&self) -> &[Column] {
        &self.columns
    }

    /// The same columns, with every row of the file.
    pub(super) fn unsplit(&self) -> Self {
        Self { rows: (0..self.cells.lines.len()).collect(), ..self.clone() }
    }

    pub(super) fn column(&self, name: &str) -> Result<&Column> {
        let key = name_key(name);
        let kept = |index| Some(&self.columns[self.columns.binary_search_by_key(index, |column| column.index).ok()?]);
        let alike: Vec<_> = self.cells.columns_with_key(&key).iter().filter_map(kept).collect();
        if let Some(column) = alike.iter().find(|column| column.name == name) {
            return Ok(column);
        }
        let name = quoted(name);
        match alike[..] {
            [column] if !key.is_empty() => Ok(column),
            [] | [_] => Err(self.refuse(&format!("there is no column {name}; there are {}", listed(self.columns())))),
            _ => {
                let names = listed(alike.iter().map(|column| &column.name));
                Err(self.refuse(&format!("{name} could be any of the columns {names}; spell it exactly")))
            }
        }
    }

    pub(super) fn kind(&self, column: &Column) -> Kind {
        match self.cells.survey(column.index).kind() {
            Kind::Numbers if column.categorical => Kind::Text,
            kind => kind,
        }
    }

    pub(super) fn unit(&self, column: &Column) -> &str {
        self.cells.survey(column.index).unit()
    }

    /// The numbers of a column, with NaN for a missing one.
    pub(super) fn values(&self, column: &Column) -> Result<Vec<f64>> {
        self.cells.numbers(column.index, &self.rows)
    }

    pub(super) fn labels(&self, column: &Column) -> impl Iterator<Item = Option<&str>> {
        // Among words, `None` is usually a class of its own, as in "complications: none".
        let has_words = self.kind(column) == Kind::Text;
        let present = move |text: &&str| !cell::is_missing(text) || (has_words && text.eq_ignore_ascii_case("none"));
        let index = column.index;
        self.rows.iter().map(move |&row| Some(self.cells.get(row, index)).filter(present))
    }

    /// An error about one cell. The cause follows its value.
    pub(super) fn error(&self, row: usize, column: &Column, cause: &str) -> Error {
        self.cells.error(self.rows[row], column.index, cause)
    }

    pub(super) fn refuse(&self, cause: &str) -> Error {
        Error::file(&self.cells.file, cause)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} rows of {}", self.cells.file.display(), self.len(), listed(self.columns()))
    }
}
