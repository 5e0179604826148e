//! Interval arithmetic: the bounds of a recipe, from those of its arguments.
//!
//! It works on exact integers. A result that might not fit its dtype would wrap, and so has no bounds.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Bounds;
use crate::DType;
use crate::graph::node::{Argument, Recipe, View};
use crate::ops::{Binary, Op, Unary};

/// Gives the bounds of a view of integers or bools.
type OfView<'a> = &'a dyn Fn(&View) -> Bounds;

pub(in crate::graph) fn of_recipe(recipe: &Recipe, dtype: DType) -> Option<Bounds> {
    match recipe {
        Recipe::Apply(op, arguments) => of_elementwise(*op, arguments, dtype, &View::bounds),
        Recipe::Pad(view, padding) if dtype.is_integer() => match padding.fill {
            Some(fill) => Some(view.bounds().union(of_scalar(dtype, fill)?)),
            None => Some(view.bounds()),
        },
        _ => None,
    }
}

pub(super) fn of_elementwise(op: Op, arguments: &[Argument], dtype: DType, of_view: OfView<'_>) -> Option<Bounds> {
    if !dtype.is_integer() {
        return None;
    }
    let argument = |number: usize| of_argument(&arguments[number], of_view);
    let bounds = match op {
        Op::Cast => argument(0)?,
        Op::Unary(op) => of_unary(op, argument(0)?)?,
        Op::Binary(op) => of_binary(op, argument(0)?, argument(1)?, dtype)?,
        Op::Select => of_select(arguments, of_view)?,
        Op::Random { .. } => return None,
    };
    bounds.fit(dtype).then_some(bounds)
}

fn of_argument(argument: &Argument, of_view: OfView<'_>) -> Option<Bounds> {
    match argument {
        Argument::View(view) => (!view.node.dtype.is_float()).then(|| of_view(view)),
        &Argument::Scalar { dtype, word } => of_scalar(dtype, word),
    }
}

fn of_scalar(dtype: DType, word: u64) -> Option<Bounds> {
    let value = match dtype.computed_in() {
        DType::I32 => (word as i32).into(),
        DType::U32 => (word as u32).into(),
        DType::I64 => (word as i64).into(),
        DType::U64 => word.into(),
        _ => return None,
    };
    Some(Bounds::between(value, value))
}

fn of_unary(op: Unary, x: Bounds) -> Option<Bounds> {
    Some(match op {
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => x,
        Unary::Neg => Bounds::between(-x.max, -x.min),
        Unary::Abs => Bounds::between(x.min.max(-x.max).max(0), x.max.max(-x.min)),
        Unary::Relu => Bounds::between(x.min.max(0), x.max.max(0)),
        Unary::Sign => Bounds::between(x.min.signum(), x.max.signum()),
        _ => return None,
    })
}

fn of_binary(op: Binary, x: Bounds, y: Bounds, dtype: DType) -> Option<Bounds> {
    // For a function that is monotonic in each argument while the other is fixed.
    let at_corners = |function: fn(i128, i128) -> i128| {
        let corners = [(x.min, y.min), (x.min, y.max), (x.max, y.min), (x.max, y.max)].map(|(x, y)| function(x, y));
        Some(Bounds::between(corners.into_iter().min()?, corners.into_iter().max()?))
    };
    let is_shift = y.are_below(8 * dtype.size());
    match op {
        Binary::Add => at_corners(|x, y| x + y),
        Binary::Sub => at_corners(|x, y| x - y),
        Binary::Mul => at_corners(i128::saturating_mul),
        Binary::Minimum => at_corners(i128::min),
        Binary::Maximum => at_corners(i128::max),
        Binary::FloorDivide if y.min > 0 => at_corners(i128::div_euclid),
        Binary::Shl if is_shift => at_corners(|x, y| x << y),
        Binary::Shr if is_shift => at_corners(|x, y| x >> y),
        Binary::Remainder | Binary::Fmod if x.min >= 0 && y.min > 0 => Some(Bounds::between(0, x.max.min(y.max - 1))),
        Binary::Remainder if y.min > 0 => Some(Bounds::between(0, y.max - 1)),
        Binary::BitAnd => {
            let masks = [x, y].into_iter().filter(|operand| operand.min >= 0);
            Some(Bounds::between(0, masks.map(|mask| mask.max).min()?))
        }
        Binary::BitOr | Binary::BitXor if x.min >= 0 && y.min >= 0 => {
            let all_bits = (x.max.max(y.max) as u128 + 1).next_power_of_two() - 1;
            Some(Bounds::between(0, all_bits as i128))
        }
        _ => None,
    }
}

/// The union of the two branches, each under its own condition. So `where(x == -100, 0, x)` has no -100, and
/// `where(x < 0, x + size, x)` adds the size only to what is negative.
fn of_select(arguments: &[Argument], of_view: OfView<'_>) -> Option<Bounds> {
    let [mask, if_true, if_false] = arguments else { return None };
    let Some(condition) = Condition::of(mask) else {
        return Some(of_argument(if_true, of_view)?.union(of_argument(if_false, of_view)?));
    };
    let subject = of_view(&condition.subject);
    let mut branches = SmallVec::<[Bounds; 2]>::new();
    for (branch, holds) in [(if_true, true), (if_false, false)] {
        // A branch that is never taken adds nothing.
        let Some(narrowed) = condition.narrow(subject, holds) else { continue };
        let assuming = |view: &View| if condition.is_about(view) { narrowed } else { of_view(view) };
        let direct = of_argument(branch, &assuming)?;
        let computed = as_binary(branch).and_then(|(op, operands, dtype)| {
            of_elementwise(Op::Binary(op), &operands, dtype, &assuming)?.intersection(direct)
        });
        branches.push(computed.unwrap_or(direct));
    }
    branches.into_iter().reduce(Bounds::union)
}

/// The operation, its operands and its dtype, if an argument is the whole of a pending binary operation, in order.
fn as_binary(argument: &Argument) -> Option<(Binary, SmallVec<[Argument; 2]>, DType)> {
    let Argument::View(View { node, layout }) = argument else { return None };
    let is_whole = layout.shape == node.shape && layout.offset == 0 && layout.is_contiguous();
    match node.as_elementwise().filter(|_| is_whole)? {
        (Op::Binary(op), operands) => Some((op, operands, node.dtype)),
        _ => None,
    }
}

/// A mask that compares integers with a scalar.
struct Condition {
    subject: View,
    /// Whether the mask is true where the subject is below, equal to and above the scalar.
    outcomes: [bool; 3],
    scalar: i128,
}

impl Condition {
    fn of(mask: &Argument) -> Option<Condition> {
        let (op, operands, _) = as_binary(mask)?;
        let [Argument::View(subject), Argument::Scalar { dtype, word }] = &operands[..] else { return None };
        let outcomes = match op {
            Binary::Eq => [false, true, false],
            Binary::Ne => [true, false, true],
            Binary::Lt => [true, false, false],
            Binary::Le => [true, true, false],
            Binary::Gt => [false, false, true],
            Binary::Ge => [false, true, true],
            _ => return None,
        };
        Some(Condition { subject: subject.clone(), outcomes, scalar: of_scalar(*dtype, *word)?.min })
    }

    fn is_about(&self, view: &View) -> bool {
        Arc::ptr_eq(&view.node, &self.subject.node) && view.layout == self.subject.layout
    }

    /// The subject's values where the mask is `holds`, if there can be any.
    fn narrow(&self, subject: Bounds, holds: bool) -> Option<Bounds> {
        let ranges = [(i128::MIN, self.scalar - 1), (self.scalar, self.scalar), (self.scalar + 1, i128::MAX)];
        let chosen = ranges.into_iter().zip(self.outcomes).filter(|&(_, outcome)| outcome == holds);
        chosen.filter_map(|((min, max), _)| subject.within(min, max)).reduce(Bounds::union)
    }
}
