//! Builds a module's syntax from its tokens.

use super::lexer::{self, Token};
use super::{Function, Instruction, Module, Operand, Statement, Type, Variable};
use crate::error::{Result, bail, ensure, error};

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut parser = Parser { tokens: lexer::tokens(text), position: 0 };
    parser.module().map_err(|error| error.at(format_args!("PTX line {}", parser.line())))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module<'a>> {
        let mut module = Module::default();
        ensure!(self.peek() == ".version", InvalidPtx, "a PTX module starts with `.version`");
        while self.position < self.tokens.len() {
            match self.next()? {
                ".version" | ".file" => self.skip_line(),
                ".target" => {
                    let name = self.next()?;
                    let number = name.strip_prefix("sm_").and_then(|n| n.trim_end_matches(['a', 'f']).parse().ok());
                    module.target = number.ok_or_else(|| error!(InvalidPtx, "unknown target `{name}`"))?;
                    self.skip_line();
                }
                ".address_size" => self.expect("64")?,
                ".visible" | ".extern" | ".weak" | ".common" => {}
                ".section" => while self.next()? != "}" {},
                ".pragma" => while self.next()? != ";" {},
                kind @ (".entry" | ".func") => module.functions.extend(self.function(kind == ".entry")?),
                space @ (".global" | ".const" | ".shared") => {
                    module.variables.push(self.variable(space)?);
                    self.expect(";")?;
                }
                other => bail!(InvalidPtx, "unknown directive `{other}`"),
            }
        }
        ensure!(module.target != 0, InvalidPtx, "the module has no `.target`");
        Ok(module)
    }

    /// Returns nothing for a declaration without a body.
    fn function(&mut self, is_kernel: bool) -> Result<Option<Function<'a>>> {
        let results = self.parameters()?;
        let name = self.next()?;
        let mut function = Function { name, is_kernel, results, parameters: self.parameters()?, ..Function::default() };
        loop {
            match self.next()? {
                ";" => return Ok(None),
                "{" => return Ok(Some(Function { body: self.scope()?, ..function })),
                ".maxntid" => function.max_threads = Some(self.dimensions()?),
                ".reqntid" => function.required_block = Some(self.dimensions()?),
                ".minnctapersm" | ".maxnreg" => _ = self.count()?,
                ".noreturn" => {}
                other => bail!(InvalidPtx, "unknown directive `{other}`"),
            }
        }
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            parser.expect(".param")?;
            parser.variable(".param")
        })
    }

    fn dimensions(&mut self) -> Result<[u32; 3]> {
        let x = self.count()?;
        let mut further = || if self.eat(",") { self.count() } else { Ok(1) };
        Ok([x, further()?, further()?])
    }

    fn variable(&mut self, space: &'a str) -> Result<Variable<'a>> {
        let alignment = if self.eat(".align") { self.count()? as usize } else { 1 };
        let element = self.type_name()?;
        if self.eat(".ptr") {
            _ = self.eat(".global") || self.eat(".const") || self.eat(".shared");
            if self.eat(".align") {
                self.count()?;
            }
        }
        let name = self.next()?;
        let element_bytes = element.bits().div_ceil(8) as usize;
        let mut bytes = element_bytes;
        while self.eat("[") {
            bytes = if self.peek() == "]" { 0 } else { bytes.saturating_mul(self.count()? as usize) };
            self.expect("]")?;
        }
        let initial = match self.eat("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            value => value.into_iter().collect(),
        };
        let (alignment, bytes) = (alignment.max(element_bytes), bytes.max(initial.len() * element_bytes));
        Ok(Variable { space, name, element, alignment, bytes, initial })
    }

    /// The statements up to the closing brace.
    fn scope(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        loop {
            match self.next()? {
                "}" => return Ok(statements),
                ";" => {}
                "{" => statements.push(Statement::Scope(self.scope()?)),
                ".loc" => self.skip_line(),
                ".pragma" => while self.next()? != ";" {},
                ".reg" => {
                    let bits = self.type_name()?.bits();
                    statements.extend(self.list(";", |parser| parser.registers(bits))?);
                }
                space @ (".local" | ".shared" | ".param") => {
                    statements.push(Statement::Variable(self.variable(space)?))
                }
                name if self.eat(":") => statements.push(match self.eat(".branchtargets") {
                    true => Statement::BranchTargets { name, labels: self.list(";", Self::next)? },
                    false => Statement::Label(name),
                }),
                first => statements.push(Statement::Instruction(self.instruction(first)?)),
            }
        }
    }

    fn registers(&mut self, bits: u32) -> Result<Statement<'a>> {
        let name = self.next()?;
        let count = self.eat("<").then(|| self.count()).transpose()?;
        if count.is_some() {
            self.expect(">")?;
        }
        Ok(Statement::Registers { name, count, bits })
    }

    fn instruction(&mut self, first: &'a str) -> Result<Instruction<'a>> {
        let line = self.line();
        let (guard, opcode) = if first == "@" { (Some(self.operand()?), self.next()?) } else { (None, first) };
        ensure!(!opcode.starts_with('.'), InvalidPtx, "unknown directive `{opcode}`");
        Ok(Instruction { line, guard, opcode, operands: self.list(";", Self::operand)? })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        Ok(match self.next()? {
            "{" => Operand::List(self.list("}", Self::operand)?),
            "(" => Operand::List(self.list(")", Self::operand)?),
            "!" => Operand::Not(self.next()?),
            "[" => {
                let inside = self.operand()?;
                self.expect("]")?;
                Operand::Address(Box::new(inside))
            }
            "-" => match self.operand()? {
                Operand::Integer(value) => Operand::Integer(value.wrapping_neg()),
                Operand::Single(value) => Operand::Single(-value),
                Operand::Double(value) => Operand::Double(-value),
                other => bail!(InvalidPtx, "cannot negate {other:?}"),
            },
            // A global variable's generic address is its global address.
            "generic" if self.eat("(") => {
                let name = self.next()?;
                self.expect(")")?;
                self.named(name)?
            }
            text if text.starts_with(|first: char| first.is_ascii_digit()) => {
                lexer::number(text).ok_or_else(|| error!(InvalidPtx, "malformed number `{text}`"))?
            }
            name => self.named(name)?,
        })
    }

    fn named(&mut self, name: &'a str) -> Result<Operand<'a>> {
        if self.eat("|") {
            return Ok(Operand::Pair(name, self.next()?));
        }
        if !self.eat("+") {
            return Ok(Operand::Name(name));
        }
        match self.operand()? {
            Operand::Integer(offset) => Ok(Operand::Offset(name, offset as i64)),
            other => bail!(InvalidPtx, "{other:?} is not an offset"),
        }
    }

    /// Items between commas, up to and including `close`.
    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn type_name(&mut self) -> Result<Type> {
        let text = self.next()?;
        text.strip_prefix('.').and_then(Type::from_name).ok_or_else(|| error!(InvalidPtx, "unknown type `{text}`"))
    }

    fn count(&mut self) -> Result<u32> {
        let text = self.next()?;
        text.parse().map_err(|_| error!(InvalidPtx, "expected a count, found `{text}`"))
    }

    fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'a str> {
        let token = self.tokens.get(self.position).ok_or_else(|| error!(InvalidPtx, "the text ends too early"))?;
        self.position += 1;
        Ok(token.text)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result {
        let found = self.next()?;
        ensure!(found == text, InvalidPtx, "expected `{text}`, found `{found}`");
        Ok(())
    }

    /// The line of the last token taken.
    fn line(&self) -> u32 {
        self.tokens.get(self.position.saturating_sub(1)).map_or(1, |token| token.line)
    }

    fn skip_line(&mut self) {
        let line = self.line();
        self.position += self.tokens[self.position..].iter().take_while(|token| token.line == line).count();
    }
}
