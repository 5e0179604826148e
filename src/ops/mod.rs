//! Elementwise operations as data.
//!
//! | File | Job |
//! |---|---|
//! | `table` | A row for each operation. Start here. |
//! | `row` | The types of the table's columns, and the macro that reads its rows. |
//! | `formula`, `derivatives` | The language of the `vjp` column, and its longer formulas. |
//! | `math`, `activations`, `special` | The Rust functions that rows call and the standard library lacks. |
//! | `philox` | The counter-based generator behind [`Op::Random`]. |

mod activations;
mod derivatives;
mod formula;
pub(crate) mod math;
mod philox;
mod row;
mod special;
mod table;

pub(crate) use activations::Activations;
pub(crate) use formula::{Formula, Term, Variable};
pub(crate) use philox::random_words;
pub(crate) use row::{Bound, DTypeRule, Outcome, Row, Runner};
pub(crate) use table::{Binary, Unary, binary_methods, unary_methods};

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

    /// Whether it is a function, such as `exp`, that one driver may approximate in several ways.
    pub fn is_approximated(self) -> bool {
        let bound = match self {
            Op::Unary(op) => op.row().bound,
            Op::Binary(op) => op.row().bound,
            Op::Cast | Op::Select | Op::Random { .. } => Bound::Exact,
        };
        matches!(bound, Bound::Ulps(_) | Bound::Cancelling(_))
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The accuracy test takes its list of functions and their bounds from that page.
    #[test]
    fn the_manual_states_the_bound_of_every_row() {
        let table: Vec<Vec<_>> = include_str!("../../docs/accuracy.md")
            .lines()
            .map(|line| line.split('|').map(str::trim).collect())
            .collect();
        for row in Unary::ALL.iter().map(|op| op.row()).chain(Binary::ALL.iter().map(|op| op.row())) {
            let name = format!("`{}`", row.name());
            let stated = table.iter().find(|cells| cells.len() > 2 && cells[1].contains(&name)).map(|cells| cells[2]);
            let bound = match row.bound {
                Bound::Exact => "exact".into(),
                Bound::Division(ulps) => format!("exact, or {ulps}"),
                Bound::Ulps(ulps) => ulps.to_string(),
                Bound::Cancelling(ulps) => format!("{ulps}, cancelling"),
            };
            assert_eq!(stated, Some(bound.as_str()), "the bound of {name} in docs/accuracy.md");
        }
    }
}
