//! Elementwise operations as data.

pub(crate) mod math;
mod philox;
pub(crate) mod table;

pub(crate) use philox::random_words;

use crate::DType;
use crate::error::{Result, bail};
use table::{binary_table, unary_table};

/// How an operation's dtypes follow from the dtype in which its operands meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The dtype is kept.
    Keep,
    /// The dtype is kept, and no operand may be a bool.
    NoBool,
    /// Bools become i64.
    Numeric,
    /// Integers and bools become f32.
    Float,
    /// The dtype is kept, and may not be a float.
    Bits,
    /// The operands keep their dtype, and the result is a bool.
    Test,
}

impl Rule {
    /// Refuses an operand that the operation is not defined for.
    pub fn check(self, op: &'static str, dtype: DType) -> Result<()> {
        match self {
            Rule::NoBool if dtype == DType::Bool => {
                bail!(DType, op, "is not defined for bool; use ! or ^ for logic, or to_dtype for arithmetic")
            }
            Rule::Bits if dtype.is_float() => bail!(DType, op, "needs integers or bools, not {dtype}"),
            _ => Ok(()),
        }
    }

    /// The dtype that the operands are converted to, and the dtype of the result.
    pub fn dtypes(self, common: DType) -> (DType, DType) {
        match self {
            Rule::Numeric if common == DType::Bool => (DType::I64, DType::I64),
            Rule::Float => (common.or_f32(), common.or_f32()),
            Rule::Test => (common, DType::Bool),
            _ => (common, common),
        }
    }
}

/// What the table says about an operation, apart from its Rust functions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    method: &'static str,
    visibility: &'static str,
    pub rule: Rule,
    /// Roughly, in simple instructions.
    pub cost: u32,
    float: Option<&'static str>,
    int: Option<&'static str>,
}

impl Row {
    /// The name in messages and profiles: the method's, or for an operator its trait's.
    pub fn name(&self) -> &'static str {
        self.method.trim_start_matches("try_").trim_start_matches("general_")
    }

    /// Whether users can call the method, and so the function in `from_expr`.
    pub fn is_public(&self) -> bool {
        self.visibility.trim() == "pub"
    }

    /// The OpenCL expression for operands of this dtype, which the rule has chosen.
    pub fn opencl(&self, operands: DType) -> &'static str {
        if operands.is_float() { self.float } else { self.int }.expect("the rule picks a dtype that the row has")
    }
}

macro_rules! operations {
    ($name:ident; $($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal,
        $(float($float:expr, $float_text:literal))? $(int($int:expr, $int_text:literal))?;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum $name { $($variant),* }

        impl $name {
            pub const ALL: &'static [$name] = &[$($name::$variant),*];

            pub fn row(self) -> &'static Row {
                match self {
                    $($name::$variant => &Row {
                        method: stringify!($method),
                        visibility: stringify!($visibility),
                        rule: Rule::$rule,
                        cost: $cost,
                        float: operations!(@option $($float_text)?),
                        int: operations!(@option $($int_text)?),
                    },)*
                }
            }
        }
    };
    (@option) => { None };
    (@option $text:literal) => { Some($text) };
}
macro_rules! unary { ($($rows:tt)*) => { operations!(Unary; $($rows)*); }; }
macro_rules! binary { ($($rows:tt)*) => { operations!(Binary; $($rows)*); }; }
unary_table!(unary);
binary_table!(binary);

/// What a pending node, or one step of a fused kernel, does with its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// Converts its argument to the result's dtype; between equal dtypes, a copy.
    Cast,
    Unary(Unary),
    Binary(Binary),
    /// The second argument where the first, a bool, is true, and the third elsewhere.
    Select,
    /// One of the two u64 of [`random_words`], from the u64 arguments position, stream and seed.
    Random {
        second: bool,
    },
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Cast => "cast",
            Op::Unary(op) => op.row().name(),
            Op::Binary(op) => op.row().name(),
            Op::Select => "where",
            Op::Random { .. } => "random",
        }
    }

    pub fn cost(self) -> u32 {
        match self {
            Op::Cast | Op::Select => 1,
            Op::Unary(op) => op.row().cost,
            Op::Binary(op) => op.row().cost,
            Op::Random { .. } => 100,
        }
    }
}
