//! The table's `vjp` column: formulas, as data.
//!
//! A formula gives the gradient of one operand. It is written in the result's gradient [`G`], the result [`R`] and the
//! operands [`X`] and [`Y`]. For `tanh` it is `G * (1.0 - R.square())`.
//!
//! A formula is made of the table's own rows, so it fuses, and can itself be differentiated. It also shows which of the
//! result and the operands it reads, and only those are saved for the backward pass.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::table::{Binary, Unary, binary_methods, unary_methods};

/// Each is made once, for the life of the process. So a formula can be copied, and a part that is used twice is shared.
#[derive(Clone, Copy)]
pub(crate) struct Formula(&'static Term);

pub(crate) enum Term {
    Variable(Variable),
    Number(f64),
    Unary(Unary, Formula),
    Binary(Binary, [Formula; 2]),
    /// A condition, the value where it is true, and the value elsewhere.
    Where([Formula; 3]),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variable {
    Gradient,
    Result,
    X,
    Y,
}

pub(super) const G: Formula = Formula(&Term::Variable(Variable::Gradient));
pub(super) const R: Formula = Formula(&Term::Variable(Variable::Result));
pub(super) const X: Formula = Formula(&Term::Variable(Variable::X));
pub(super) const Y: Formula = Formula(&Term::Variable(Variable::Y));

impl Formula {
    #[inline(never)]
    fn new(term: Term) -> Formula {
        Formula(Box::leak(Box::new(term)))
    }

    pub fn term(self) -> &'static Term {
        self.0
    }

    /// Whether the two are one shared part. Parts that were only written alike are not.
    pub fn is_same_as(self, other: Formula) -> bool {
        std::ptr::eq(self.0, other.0)
    }

    pub fn reads(self, variable: Variable) -> bool {
        match self.0 {
            Term::Variable(own) => *own == variable,
            Term::Number(_) => false,
            Term::Unary(_, operand) => operand.reads(variable),
            Term::Binary(_, operands) => operands.iter().any(|operand| operand.reads(variable)),
            Term::Where(operands) => operands.iter().any(|operand| operand.reads(variable)),
        }
    }

    pub(super) fn where_cond(self, if_true: impl Into<Formula>, if_false: impl Into<Formula>) -> Formula {
        Formula::new(Term::Where([self, if_true.into(), if_false.into()]))
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Formula {
        Formula::new(Term::Number(number))
    }
}

macro_rules! unary_formulas {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        #[allow(dead_code, reason = "a formula may use any row")]
        impl Formula {$(
            pub(super) fn $method(self) -> Formula {
                Formula::new(Term::Unary(Unary::$variant, self))
            }
        )*}
    };
}
unary_methods!(unary_formulas);

macro_rules! binary_formulas {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        #[allow(dead_code, reason = "a formula may use any row")]
        impl Formula {$(
            pub(super) fn $method(self, other: impl Into<Formula>) -> Formula {
                Formula::new(Term::Binary(Binary::$variant, [self, other.into()]))
            }
        )*}
    };
}
binary_methods!(binary_formulas);

macro_rules! operators {
    ($($op:ident $method:ident $row:ident),*) => {$(
        impl<F: Into<Formula>> $op<F> for Formula {
            type Output = Formula;

            fn $method(self, other: F) -> Formula {
                self.$row(other)
            }
        }

        impl $op<Formula> for f64 {
            type Output = Formula;

            fn $method(self, other: Formula) -> Formula {
                Formula::from(self).$row(other)
            }
        }
    )*};
}
operators!(Add add try_add, Sub sub try_sub, Mul mul try_mul, Div div try_div);

impl Neg for Formula {
    type Output = Formula;

    fn neg(self) -> Formula {
        self.negate()
    }
}
