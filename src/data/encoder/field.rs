//! What was learnt about one column, and how it turns cells into numbers.

use crate::Result;
use crate::data::source::{listed, quoted};
use crate::data::table::{Column, Kind, Table, category_key, name_key};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::fmt;

/// An input column keeps this many categories, the most frequent ones.
const MAX_CATEGORIES: usize = 256;
/// With fewer rows than this, values that all differ may still be categories.
const FEW_ROWS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Field {
    pub name: String,
    pub coding: Coding,
    /// Whether one more input says that the value is missing.
    pub flags_missing: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Coding {
    Number {
        mean: f64,
        deviation: f64,
        unit: String,
    },
    Category {
        names: Vec<String>,
        /// Whether rare categories were left out, so that an unknown one is no surprise.
        partial: bool,
    },
}

/// One category: its commonest spelling, and its number of rows.
struct Tally {
    name: String,
    rows: usize,
}

impl Field {
    /// What an input column becomes, or why nothing can be learnt from it. `whole` has all rows of the file.
    pub(super) fn input(table: &Table, whole: &Table, column: &Column) -> Result<Result<Self, &'static str>> {
        let coding = match table.kind(column) {
            Kind::Empty => return Ok(Err("it is empty")),
            Kind::Numbers if numbers_the_rows(column, &whole.values(column)?) => return Ok(Err("it numbers the rows")),
            Kind::Numbers => Coding::number(table, column)?,
            Kind::Text => {
                let mut tallies = tally(whole, column, false)?;
                let rows: usize = tallies.iter().map(|tally| tally.rows).sum();
                if !column.categorical && rows >= FEW_ROWS && tallies.len() * 2 > rows {
                    return Ok(Err("most of its texts occur once"));
                }
                let partial = tallies.len() > MAX_CATEGORIES;
                if partial {
                    tallies.sort_by_key(|tally| std::cmp::Reverse(tally.rows));
                    tallies.truncate(MAX_CATEGORIES);
                }
                Coding::Category { names: tallies.into_iter().map(|tally| tally.name).collect(), partial }
            }
        };
        let flags_missing = labels(table, column, false).any(|label| label.is_none());
        let constant = match &coding {
            Coding::Number { deviation, .. } => *deviation == 0.0,
            Coding::Category { names, .. } => names.len() < 2,
        };
        if constant && !flags_missing {
            return Ok(Err("it has one value"));
        }
        Ok(Ok(Self { name: column.name.clone(), coding, flags_missing }))
    }

    /// How many inputs it fills.
    pub(super) fn width(&self) -> usize {
        let values = if let Coding::Category { names, .. } = &self.coding { names.len() } else { 1 };
        values + usize::from(self.flags_missing)
    }

    /// Writes its inputs into zeroed rows.
    pub(super) fn encode<'a>(
        &self,
        table: &Table,
        allow_unknown: bool,
        rows: impl Iterator<Item = &'a mut [f32]>,
    ) -> Result<()> {
        let column = table.column(&self.name)?;
        let flag = self.flags_missing.then(|| self.width() - 1);
        let cells: Vec<Option<(usize, f32)>> = match &self.coding {
            Coding::Number { .. } => {
                let cell = |value: f32| if value.is_nan() { flag.map(|flag| (flag, 1.0)) } else { Some((0, value)) };
                self.coding.standardized(table, column)?.into_iter().map(cell).collect()
            }
            Coding::Category { names, partial } => {
                let remedy = "; correct it, or fit the encoder with `allow_unknown`";
                let unknown = (!allow_unknown && !partial).then_some(remedy);
                let found =
                    positions(table, column, names, false, unknown)?.into_iter().zip(labels(table, column, false));
                found.map(|(at, label)| if label.is_some() { at } else { flag }.map(|at| (at, 1.0))).collect()
            }
        };
        rows.zip(cells).filter_map(|(row, cell)| Some((row, cell?))).for_each(|(row, (at, value))| row[at] = value);
        Ok(())
    }
}

impl Coding {
    pub(super) fn number(table: &Table, column: &Column) -> Result<Self> {
        let mut values = table.values(column)?;
        values.retain(|value| !value.is_nan());
        let count = values.len().max(1) as f64;
        // Summing differences keeps the mean of a constant column exact, and so its deviation 0.
        let first = values.first().copied().unwrap_or(0.0);
        let mean = first + values.iter().map(|value| value - first).sum::<f64>() / count;
        let deviation = (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
        Ok(Self::Number { mean, deviation, unit: table.unit(column).into() })
    }

    pub(super) fn classes(table: &Table, column: &Column) -> Result<Self> {
        let names = tally(&table.unsplit(), column, true)?.into_iter().map(|tally| tally.name).collect();
        Ok(Self::Category { names, partial: false })
    }

    /// What a number is shifted by, and then divided by.
    pub(super) fn shift_and_scale(&self) -> (f64, f64) {
        match *self {
            Self::Number { mean, deviation, .. } => (mean, if deviation > 0.0 { deviation } else { 1.0 }),
            Self::Category { .. } => (0.0, 1.0),
        }
    }

    /// The standardised numbers of a column, with NaN for a missing one.
    pub(super) fn standardized(&self, table: &Table, column: &Column) -> Result<Vec<f32>> {
        let (values, found) = (table.values(column)?, table.unit(column));
        if let Self::Number { unit, .. } = self
            && !(unit.is_empty() || found.is_empty() || found == unit)
        {
            let (name, found, unit) = (quoted(&column.name), quoted(found), quoted(unit));
            return Err(table.refuse(&format!("column {name} is in {found}, but training was in {unit}; convert it")));
        }
        let (shift, scale) = self.shift_and_scale();
        let standardize = |(row, value): (usize, f64)| match ((value - shift) / scale) as f32 {
            far if far.is_infinite() => Err(table.error(row, column, "is too far from the values in training")),
            value => Ok(value),
        };
        values.into_iter().enumerate().map(standardize).collect()
    }
}

/// `None` is a class of its own in a target. In an input it can join the missing values, which are a category too.
fn labels<'a>(table: &'a Table, column: &Column, is_target: bool) -> impl Iterator<Item = Option<&'a str>> {
    table.labels(column).map(move |label| label.filter(|label| is_target || !label.eq_ignore_ascii_case("none")))
}

/// The categories of a column: by value if they are numbers, and else by name.
fn tally(table: &Table, column: &Column, is_target: bool) -> Result<Vec<Tally>> {
    if table.kind(column) == Kind::Numbers {
        let mut values = table.values(column)?;
        values.retain(|value| !value.is_nan());
        values.sort_unstable_by(f64::total_cmp);
        let runs = values.chunk_by(|a, b| a == b);
        return Ok(runs.map(|run| Tally { name: number_name(run[0]), rows: run.len() }).collect());
    }
    let mut spellings = BTreeMap::new();
    labels(table, column, is_target).flatten().for_each(|label| *spellings.entry(label).or_insert(0) += 1);
    let mut spellings = Vec::from_iter(spellings);
    spellings.sort_by_key(|&(_, rows)| std::cmp::Reverse(rows));
    let mut categories = BTreeMap::new();
    for (name, rows) in spellings {
        categories.entry(category_key(name)).or_insert_with(|| Tally { name: name.into(), rows: 0 }).rows += rows;
    }
    Ok(categories.into_values().collect())
}

/// Adding zero turns -0 into 0.
fn number_name(value: f64) -> String {
    (value + 0.0).to_string()
}

/// The position of each row's category among `names`. With a remedy, an unknown one is an error.
pub(super) fn positions(
    table: &Table,
    column: &Column,
    names: &[String],
    is_target: bool,
    remedy: Option<&str>,
) -> Result<Vec<Option<usize>>> {
    let known: HashMap<_, _> = names.iter().enumerate().map(|(at, name)| (category_key(name), at)).collect();
    let numbers = table.values(column).unwrap_or_default();
    let mut seen = HashMap::new();
    let find = |(row, label): (usize, Option<&str>)| {
        let Some(label) = label else { return Ok(None) };
        let by_value = || known.get(&number_name(*numbers.get(row)?));
        let look_up = || known.get(&category_key(label)).or_else(by_value).copied();
        let found = seen.get(label).copied().unwrap_or_else(|| *seen.entry(label.to_owned()).or_insert(look_up()));
        match (found, remedy) {
            (None, Some(remedy)) => Err(table.error(row, column, &format!("is none of {}{remedy}", listed(names)))),
            _ => Ok(found),
        }
    };
    labels(table, column, is_target).enumerate().map(find).collect()
}

/// A file sorted by its target would give the target away through such a column.
fn numbers_the_rows(column: &Column, values: &[f64]) -> bool {
    let key = name_key(&column.name);
    let named_so = ["index", "row", "rownames", "no", "nr", ""].contains(&&*key);
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let all_differ = sorted.windows(2).all(|pair| pair[0] < pair[1]) && values.iter().all(|value| value.fract() == 0.0);
    let in_order = key.ends_with("id") && sorted == values;
    all_differ && (named_so || key.starts_with("unnamed") || key == "id" || in_order)
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.coding {
            Coding::Number { mean, deviation, .. } => write!(f, "number, mean {mean:.4}, deviation {deviation:.4}")?,
            Coding::Category { names, partial: true } => write!(f, "the {} most frequent categories", names.len())?,
            Coding::Category { names, .. } => write!(f, "one of {}", listed(names))?,
        }
        f.write_str(if self.flags_missing { ", or missing" } else { "" })
    }
}
