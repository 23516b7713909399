//! The syntax of a PTX module. Names borrow from its text.

mod lexer;
mod parser;

pub use parser::parse;

#[derive(Default)]
pub struct Module<'a> {
    /// The compute capability in `.target`.
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

/// A kernel or device function that has a body.
#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

pub struct Variable<'a> {
    /// The state space, such as `.shared`.
    pub space: &'a str,
    pub name: &'a str,
    pub element: Type,
    pub alignment: usize,
    /// Zero for an array of unstated length.
    pub bytes: usize,
    pub initial: Vec<Operand<'a>>,
}

pub enum Statement<'a> {
    /// One register, or with a count, the registers whose names add a number below it.
    Registers {
        name: &'a str,
        count: Option<u32>,
        bits: u32,
    },
    Variable(Variable<'a>),
    Label(&'a str),
    BranchTargets {
        name: &'a str,
        labels: Vec<&'a str>,
    },
    Scope(Vec<Statement<'a>>),
    Instruction(Instruction<'a>),
}

pub struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    /// The name with its modifiers, such as `add.rn.f32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    /// A register, variable, label or function.
    Name(&'a str),
    /// `!predicate`
    Not(&'a str),
    /// `first|second`
    Pair(&'a str, &'a str),
    Integer(u64),
    Single(f32),
    Double(f64),
    /// `name+offset`, or the inside of an address.
    Offset(&'a str, i64),
    /// `[address]`
    Address(Box<Operand<'a>>),
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand<'a>>),
}

/// A fundamental type, such as `.s32`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Type {
    Pred,
    Bits(u32),
    Unsigned(u32),
    Signed(u32),
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
}

impl Type {
    /// Reads a type's name, without its dot.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Pred,
            "f16" => Self::F16,
            "f16x2" => Self::F16x2,
            "bf16" => Self::Bf16,
            "bf16x2" => Self::Bf16x2,
            "tf32" => Self::Tf32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => match name.split_at_checked(1)? {
                (class, bits @ ("8" | "16" | "32" | "64")) => match class {
                    "b" => Self::Bits(bits.parse().ok()?),
                    "u" => Self::Unsigned(bits.parse().ok()?),
                    "s" => Self::Signed(bits.parse().ok()?),
                    _ => return None,
                },
                _ => return None,
            },
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::F16 | Self::Bf16 => 16,
            Self::F16x2 | Self::Bf16x2 | Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    pub fn is_float(self) -> bool {
        !matches!(self, Self::Pred | Self::Bits(_) | Self::Unsigned(_) | Self::Signed(_))
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }
}

impl Operand<'_> {
    /// The bits of a literal in a place `bits` wide.
    pub fn literal(&self, bits: u32) -> Option<u64> {
        match (self, bits) {
            (Self::Integer(value), 1) => Some(u64::from(*value != 0)),
            (Self::Integer(value), _) => Some(*value),
            (Self::Single(value), 32) => Some(value.to_bits().into()),
            (Self::Single(value), 64) => Some(f64::from(*value).to_bits()),
            (Self::Double(value), 32) => Some((*value as f32).to_bits().into()),
            (Self::Double(value), 64) => Some(value.to_bits()),
            _ => None,
        }
    }
}
