//! A precedence-climbing parser. It emits steps in postfix order, which can be run without recursion.

use super::ParseError;
use super::functions::Function;
use super::tokens::{self, Kind, Token};
use crate::Scalar;
use crate::ops::{Binary, Unary};

/// The most bytes in an expression.
const MAX_LENGTH: usize = 10_000;
/// The most brackets, calls, prefix operators and `?` branches around any part. It bounds the parser's recursion.
const MAX_NESTING: usize = 64;

const CONSTANTS: [(&str, f64); 3] = [("pi", std::f64::consts::PI), ("inf", f64::INFINITY), ("nan", f64::NAN)];

/// The precedence of `<`, `<=`, `>` and `>=`.
const ORDERING: u8 = 7;

/// An infix operator's function and its precedence, which is C's.
fn infix(symbol: &str) -> Option<(Function, u8)> {
    let (op, precedence) = match symbol {
        "||" => return Some((Function::Logic(Binary::BitOr), 1)),
        "&&" => return Some((Function::Logic(Binary::BitAnd), 2)),
        "|" => (Binary::BitOr, 3),
        "^" => (Binary::BitXor, 4),
        "&" => (Binary::BitAnd, 5),
        "==" => (Binary::Eq, 6),
        "!=" => (Binary::Ne, 6),
        "<" => (Binary::Lt, ORDERING),
        "<=" => (Binary::Le, ORDERING),
        ">" => (Binary::Gt, ORDERING),
        ">=" => (Binary::Ge, ORDERING),
        "+" => (Binary::Add, 8),
        "-" => (Binary::Sub, 8),
        "*" => (Binary::Mul, 9),
        "/" => (Binary::Div, 9),
        "%" => (Binary::Fmod, 9),
        _ => return None,
    };
    Some((Function::Binary(op), precedence))
}

pub(super) enum Step {
    /// Pushes the input of this index.
    Input(usize),
    Constant(Scalar),
    /// Replaces the function's arguments with its result. `at` is the byte to blame if it fails.
    Apply {
        function: Function,
        at: usize,
    },
}

/// Steps that leave exactly one value, given the names of the inputs.
pub(super) fn parse(text: &str, names: &[&str]) -> Result<Vec<Step>, ParseError> {
    if text.len() > MAX_LENGTH {
        let at = (0..=MAX_LENGTH).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        let problem = format!("the expression has {} bytes, and the limit is {MAX_LENGTH}; split it", text.len());
        return Err(ParseError::new(at, problem));
    }
    let mut parser = Parser { text, names, next: tokens::next(text, 0)?, nesting: 0, steps: Vec::new() };
    parser.conditional()?;
    if parser.next.kind != Kind::End {
        return Err(parser.expected("an operator or the end"));
    }
    Ok(parser.steps)
}

struct Parser<'a> {
    text: &'a str,
    names: &'a [&'a str],
    next: Token<'a>,
    nesting: usize,
    steps: Vec<Step>,
}

type Parsed<T = ()> = Result<T, ParseError>;

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Parsed<Token<'a>> {
        let following = tokens::next(self.text, self.next.at + self.next.text.len())?;
        Ok(std::mem::replace(&mut self.next, following))
    }

    fn require(&mut self, symbol: &str, wanted: &str) -> Parsed {
        if self.next.text == symbol { self.advance().map(drop) } else { Err(self.expected(wanted)) }
    }

    fn expected(&self, wanted: &str) -> ParseError {
        ParseError::new(self.next.at, format!("expected {wanted}"))
    }

    /// Consumes the token that opens a level of nesting, and parses what is inside it.
    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_NESTING {
            let problem = format!("the nesting passes the limit of {MAX_NESTING} levels; split the expression");
            return Err(ParseError::new(self.next.at, problem));
        }
        self.advance()?;
        self.nesting += 1;
        let parsed = inside(self);
        self.nesting -= 1;
        parsed
    }

    /// `a ? b : c ? d : e`. The chain is a loop, so a function of many pieces does not count as nested.
    fn conditional(&mut self) -> Parsed {
        let mut choices = Vec::new();
        self.operators(0)?;
        while self.next.text == "?" {
            choices.push(Step::Apply { function: Function::Choose, at: self.next.at });
            self.nested(Self::conditional)?;
            self.require(":", "an operator or the `:` of `?:`")?;
            self.operators(0)?;
        }
        self.steps.extend(choices.into_iter().rev());
        Ok(())
    }

    /// Operands joined by operators that bind more tightly than `looser`.
    fn operators(&mut self, looser: u8) -> Parsed {
        self.operand()?;
        let mut previous = 0;
        while let Some((function, precedence)) = infix(self.next.text).filter(|&(_, precedence)| precedence > looser) {
            // C would compare the first comparison's 0 or 1, which nobody means.
            if (previous, precedence) == (ORDERING, ORDERING) {
                return Err(ParseError::new(self.next.at, "comparisons do not chain: write a < b && b < c".into()));
            }
            previous = precedence;
            let at = self.advance()?.at;
            self.operators(precedence)?;
            self.steps.push(Step::Apply { function, at });
        }
        Ok(())
    }

    fn operand(&mut self) -> Parsed {
        let Token { kind, text, at } = self.next;
        let step = match (kind, text) {
            (Kind::Number(value), _) => self.advance().map(|_| Step::Constant(value))?,
            (Kind::Name, _) => {
                self.advance()?;
                if self.next.text == "(" { self.call(text, at)? } else { self.name(text, at)? }
            }
            (_, "(") => {
                self.nested(Self::conditional)?;
                return self.require(")", "an operator or `)`");
            }
            (_, "+") => return self.nested(Self::operand),
            (_, "-") => self.prefix(Function::Negate)?,
            (_, "~") => self.prefix(Function::Invert)?,
            (_, "!") => self.prefix(Function::Unary(Unary::LogicalNot))?,
            _ => return Err(self.expected("a name, a number or `(`")),
        };
        self.steps.push(step);
        Ok(())
    }

    fn prefix(&mut self, function: Function) -> Parsed<Step> {
        let at = self.next.at;
        self.nested(Self::operand).map(|()| Step::Apply { function, at })
    }

    fn call(&mut self, name: &str, at: usize) -> Parsed<Step> {
        let function = Function::named(name).map_err(|problem| ParseError::new(at, problem))?;
        let mut given = 0;
        self.nested(|parser| {
            while parser.next.text != ")" {
                if given > 0 {
                    parser.require(",", "an operator, `,` or `)`")?;
                }
                parser.conditional()?;
                given += 1;
            }
            parser.advance()
        })?;
        if given != function.arity() {
            let wanted = ["one argument", "two arguments", "three arguments"][function.arity() - 1];
            return Err(ParseError::new(at, format!("{name} takes {wanted}, not {given}")));
        }
        Ok(Step::Apply { function, at })
    }

    fn name(&self, name: &str, at: usize) -> Parsed<Step> {
        if let Some(input) = self.names.iter().position(|&input| input == name) {
            return Ok(Step::Input(input));
        }
        let float = CONSTANTS.iter().find(|constant| constant.0 == name).map(|constant| constant.1.into());
        match float.or_else(|| name.parse::<bool>().ok().map(Scalar::from)) {
            Some(value) => Ok(Step::Constant(value)),
            None => Err(ParseError::new(at, format!("`{name}` is unknown: the inputs are {}", self.names.join(", ")))),
        }
    }
}
