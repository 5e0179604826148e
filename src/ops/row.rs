//! The columns of the table of elementwise operations, and the one macro that reads its rows.

use bytemuck::Pod;

use crate::DType;
use crate::error::{Result, bail};

/// How an operation's dtypes follow from the dtype in which its operands meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DTypeRule {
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
    /// The dtype may not be a float, and bools become i64.
    Integer,
    /// The operands keep their dtype, and the result is a bool.
    Test,
}

impl DTypeRule {
    /// Refuses an operand that the operation is not defined for.
    pub fn check(self, op: &'static str, dtype: DType) -> Result<()> {
        match self {
            DTypeRule::NoBool if dtype == DType::Bool => {
                bail!(DType, op, "is not defined for bool; use ! or ^ for logic, or to_dtype for arithmetic")
            }
            DTypeRule::Bits | DTypeRule::Integer if dtype.is_float() => {
                bail!(DType, op, "needs integers or bools, not {dtype}")
            }
            _ => Ok(()),
        }
    }

    /// The dtype that the operands are converted to, and the dtype of the result.
    pub fn dtypes(self, common: DType) -> (DType, DType) {
        match self {
            DTypeRule::Numeric | DTypeRule::Integer if common == DType::Bool => (DType::I64, DType::I64),
            DTypeRule::Float => (common.or_f32(), common.or_f32()),
            DTypeRule::Test => (common, DType::Bool),
            _ => (common, common),
        }
    }
}

/// How far a float result may be from the true one on any conforming device, in units in the last place of the type
/// that it is computed in. `docs/accuracy.md` derives these.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Bound {
    /// The true result, rounded to nearest.
    Exact,
    /// Exact, except in f32 on a device without `exact_division`.
    Division(f64),
    Ulps(f64),
    /// Like `Ulps`, with one exception. Where every operand is negative, terms of up to [`Bound::CANCELLING_TERMS`] may
    /// cancel, and the error of a smaller result is then counted in the last place of those terms.
    Cancelling(f64),
}

impl Bound {
    pub const CANCELLING_TERMS: f64 = 16.0;

    /// The bound as a number, which is zero if the result is exact.
    pub fn ulps(self, exact_division: bool) -> f64 {
        match self {
            Bound::Division(ulps) if !exact_division => ulps,
            Bound::Ulps(ulps) | Bound::Cancelling(ulps) => ulps,
            _ => 0.0,
        }
    }
}

/// What the table says about an operation, apart from its Rust functions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    pub(super) method: &'static str,
    pub(super) visibility: &'static str,
    pub rule: DTypeRule,
    /// Roughly, in simple instructions.
    pub cost: u32,
    pub bound: Bound,
    pub(super) float: Option<&'static str>,
    pub(super) int: Option<&'static str>,
}

impl Row {
    /// The name in messages and profiles: the method's, or for an operator its trait's.
    pub fn name(&self) -> &'static str {
        self.method.strip_prefix("try_").or_else(|| self.method.strip_prefix("general_")).unwrap_or(self.method)
    }

    /// Whether users can call the method, and so the function in `from_expr`.
    pub fn is_public(&self) -> bool {
        self.visibility.trim() == "pub"
    }

    /// Whether the row has a function for operands of this dtype.
    pub fn is_defined_for(&self, operands: DType) -> bool {
        if operands.is_float() { self.float } else { self.int }.is_some()
    }

    /// The OpenCL expression for operands of this dtype, which the rule has chosen.
    pub fn opencl(&self, operands: DType) -> &'static str {
        if operands.is_float() { self.float } else { self.int }.expect("the rule picks a dtype that the row has")
    }
}

/// A visitor, which is handed a row's Rust function for one type. `VECTORISES` tells whether a loop over it gains from
/// wide registers.
pub(crate) trait Runner {
    fn map<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T) -> R);
    fn zip<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T, T) -> R);
}

/// What a row's function returns: a lane, or a bool, which is held as i32.
pub(crate) trait Outcome: Into<Self::Lane> {
    type Lane: Pod;
}

macro_rules! outcomes {
    ($($from:ty => $lane:ty),*) => {$(
        impl Outcome for $from {
            type Lane = $lane;
        }
    )*};
}
outcomes!(bool => i32, i32 => i32, u32 => u32, i64 => i64, u64 => u64, f32 => f32, f64 => f64);

/// Makes an enum of the rows, with their columns, and a macro that hands another the list of their methods.
macro_rules! operations {
    (
        $name:ident, run by $run:ident, listed by $list:ident;
        $(
            $(#[$doc:meta])*
            $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal $bound:expr,
            $(float($float_loop:ident $float:expr, $float_text:literal) vjp($($formula:expr),*))?
            $(int($int_loop:ident $int:expr, $int_text:literal))?;
        )*
    ) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum $name { $($variant),* }

        impl $name {
            pub const ALL: &'static [$name] = &[$($name::$variant),*];

            pub fn row(self) -> &'static Row {
                match self {
                    $($name::$variant => &Row {
                        method: stringify!($method),
                        visibility: stringify!($visibility),
                        rule: DTypeRule::$rule,
                        cost: $cost,
                        bound: $bound,
                        float: operations!(@option $($float_text)?),
                        int: operations!(@option $($int_text)?),
                    },)*
                }
            }

            /// A formula for the gradient of each operand. There are none if the result is piecewise constant, or no
            /// float.
            pub fn vjp_formulas(self) -> &'static [Formula] {
                static FORMULAS: LazyLock<Vec<Vec<Formula>>> = LazyLock::new(|| vec![$(vec![$($($formula),*)?]),*]);
                &FORMULAS[self as usize]
            }

            /// Hands `runner` the Rust function for operands of this dtype, which the rule has chosen.
            #[allow(clippy::unnecessary_cast, reason = "one row serves several types")]
            pub fn run(self, operands: DType, runner: impl Runner) {
                match (self, operands.is_float()) {
                    $(
                        $(($name::$variant, true) => {
                            operations!(@float $float_loop operands [runner $run $rule $float])
                        })?
                        $(($name::$variant, false) => {
                            operations!(@int $int_loop operands [runner $run $rule $int])
                        })?
                    )*
                    _ => unreachable!("the rule for {self:?} does not pick {operands}"),
                }
            }
        }

        macro_rules! $list {
            ($then:ident) => { $then! { $($(#[$doc])* $variant $visibility $method;)* } };
        }
        pub(crate) use $list;
    };

    (@option) => { None };
    (@option $text:literal) => { Some($text) };

    // Each type that a kind of loop is compiled for, and whether it vectorises there.
    (@float vector $($rest:tt)*) => { operations!(@by $($rest)* F32 => f32 true, _ => f64 true) };
    (@float single $($rest:tt)*) => { operations!(@by $($rest)* F32 => f32 true, _ => f64 false) };
    (@float scalar $($rest:tt)*) => { operations!(@by $($rest)* F32 => f32 false, _ => f64 false) };
    (@int wrapping $($rest:tt)*) => { operations!(@by $($rest)* I32 | U32 => u32 true, _ => u64 true) };
    (@int vector $($rest:tt)*) => {
        operations!(@by $($rest)* I32 => i32 true, U32 => u32 true, I64 => i64 true, _ => u64 true)
    };
    (@int scalar $($rest:tt)*) => {
        operations!(@by $($rest)* I32 => i32 false, U32 => u32 false, I64 => i64 false, _ => u64 false)
    };
    (@by $dtype:ident $call:tt $($pattern:pat => $type:ident $vectorises:literal),*) => {{
        use DType::*;
        match $dtype.computed_in() { $($pattern => operations!(@call $call $type $vectorises),)* }
    }};
    (@call [$runner:ident $run:ident $rule:ident $function:expr] $type:ident $vectorises:literal) => {{
        type T = $type;
        $runner.$run::<$vectorises, T, operations!(@result $rule)>($function)
    }};
    (@result Test) => { bool };
    (@result $rule:ident) => { T };
}
pub(super) use operations;
