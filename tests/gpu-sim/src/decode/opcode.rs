//! An opcode's modifiers, which decoding takes one by one. Any left over is an error.

use crate::error::{Error, Result, ensure, error};
use crate::ptx::Type;
use crate::rounding::Rounding;

pub struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
    types: Vec<Type>,
    target: u32,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str, target: u32) -> Self {
        let mut parts = text.split('.');
        let name = parts.next().unwrap_or_default();
        let types = parts.clone().filter_map(Type::from_name).collect();
        Self { name, modifiers: parts.filter(|part| Type::from_name(part).is_none()).collect(), types, target }
    }

    pub fn last_type(&self) -> Option<Type> {
        self.types.last().copied()
    }

    /// Takes the types, of which there must be `N`.
    pub fn types<const N: usize>(&mut self) -> Result<[Type; N]> {
        std::mem::take(&mut self.types).try_into().map_err(|_| error!(InvalidPtx, "the instruction takes {N} type(s)"))
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        let position = self.modifiers.iter().position(|&present| present == modifier);
        position.map(|position| self.modifiers.remove(position)).is_some()
    }

    /// Takes the first of `modifiers` that is present.
    pub fn take_any(&mut self, modifiers: &[&'static str]) -> Option<&'static str> {
        modifiers.iter().copied().find(|modifier| self.take(modifier))
    }

    /// Takes the first modifier of `choices` that is present, and returns its meaning.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|choice| self.take(choice.0)).map(|choice| choice.1)
    }

    /// Takes modifiers that must all be present.
    pub fn require(&mut self, modifiers: &[&str]) -> Result {
        for modifier in modifiers {
            ensure!(self.take(modifier), InvalidPtx, "the modifier `.{modifier}` is missing");
        }
        Ok(())
    }

    pub fn rounding(&mut self) -> Option<Rounding> {
        use Rounding::{Down, NearestEven, Up, Zero};
        self.choose(&[("rn", NearestEven), ("rz", Zero), ("rm", Down), ("rp", Up)])
    }

    pub fn integer_rounding(&mut self) -> Option<Rounding> {
        use Rounding::{Down, NearestEven, Up, Zero};
        self.choose(&[("rni", NearestEven), ("rzi", Zero), ("rmi", Down), ("rpi", Up)])
    }

    /// Fails if the module's target is older than `capability`.
    pub fn needs(&self, capability: u32) -> Result {
        ensure!(self.target >= capability, InvalidPtx, "needs sm_{capability}, and the target is sm_{}", self.target);
        Ok(())
    }

    /// The error for a combination of name, modifiers and types that does not exist here.
    pub fn unknown(&self) -> Error {
        error!(InvalidPtx, "unknown instruction, or unknown form of `{}`", self.name)
    }

    pub fn finish(&self) -> Result {
        ensure!(self.modifiers.is_empty(), InvalidPtx, "unknown or misplaced modifier `.{}`", self.modifiers[0]);
        ensure!(self.types.is_empty(), InvalidPtx, "the instruction takes no type");
        Ok(())
    }
}
