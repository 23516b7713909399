//! The learning rates that the host gives to each run.

use super::not_negative;
use soklyn_runtime::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// A rate for each optimizer, before any schedule. They keep the ratios that they started with.
#[derive(Clone, Debug)]
pub(crate) struct Rates {
    main: f32,
    first: Vec<f32>,
}

impl Rates {
    pub(super) fn new(first: Vec<f32>) -> Self {
        Self { main: first[0], first }
    }

    /// The main optimizer's rate.
    pub fn main(&self) -> f32 {
        self.main
    }

    /// Multiplies them by a factor below 1, down to `floor` times what they started at.
    pub fn lower(&mut self, factor: f32, floor: f32) {
        self.main = (self.main * factor).max(floor * self.first[0]).min(self.main);
    }

    /// Changes the main optimizer's rate, or nothing.
    pub fn set(&mut self, rate: f32) -> Result<()> {
        not_negative("the new learning rate", rate).map_err(Error::invalid)?;
        self.main = rate;
        Ok(())
    }

    /// The rate of each optimizer. No ratio to 0 exists, so beside a main rate that started there the others stay.
    pub fn iter(&self) -> impl Iterator<Item = f32> {
        let change = if self.first[0] > 0.0 { f64::from(self.main) / f64::from(self.first[0]) } else { 1.0 };
        std::iter::once(self.main).chain(self.first[1..].iter().map(move |&rate| (f64::from(rate) * change) as f32))
    }
}

/// As a checkpoint holds them: the main rate, then the first rate of each optimizer.
impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.main)?;
        self.first.iter().try_for_each(|rate| write!(f, " {rate}"))
    }
}

impl FromStr for Rates {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let rate = |word: &str| word.parse().ok().filter(|&rate| not_negative("", rate).is_ok());
        match text.split(' ').map(rate).collect::<Option<Vec<f32>>>().as_deref() {
            Some([main, first @ ..]) if !first.is_empty() => Ok(Self { main: *main, first: first.into() }),
            _ => Err(()),
        }
    }
}
