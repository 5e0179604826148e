//! Reads a few nodes of arithmetic as a formula. Exporters order and group the same product in many ways.

use cltensor::DType;

use super::sweep::Sweep;
use crate::graph::{Node, ValueId};
use crate::value::floats_of;

/// How many nodes deep a formula is followed.
const MAX_DEPTH: usize = 6;

/// A float constant of one element.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub value: f64,
    /// Its axes all have the size 1, yet they raise the rank of what it is combined with.
    pub rank: usize,
    /// How far, relatively, it may be from the real number that it stands for.
    pub tolerance: f64,
}

impl Number {
    const ONE: Number = Number { value: 1.0, rank: 0, tolerance: 0.0 };
    const ZERO: Number = Number { value: 0.0, ..Number::ONE };

    pub fn is(self, exact: f64) -> bool {
        (self.value - exact).abs() <= self.tolerance * exact.abs()
    }

    fn combine(self, other: Number, value: f64) -> Number {
        Number { value, rank: self.rank.max(other.rank), tolerance: self.tolerance.max(other.tolerance) }
    }

    fn times(self, other: Number) -> Number {
        self.combine(other, self.value * other.value)
    }

    fn reciprocal(self) -> Number {
        Number { value: self.value.recip(), ..self }
    }
}

/// A number times some values.
pub(super) struct Product {
    pub coefficient: Number,
    pub factors: Vec<ValueId>,
}

/// The coefficients of 1, x, x² and x³.
pub(super) type Cubic = [Number; 4];

/// A node's two inputs.
pub(super) fn operands(node: &Node) -> Option<[ValueId; 2]> {
    let &[Some(left), Some(right)] = &node.inputs[..] else { return None };
    Some([left, right])
}

/// The first match for the two inputs of a commutative node, in either order.
pub(super) fn either_order<T>(node: &Node, matches: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
    let [left, right] = operands(node)?;
    matches(left, right).or_else(|| matches(right, left))
}

impl Sweep<'_> {
    pub(super) fn number(&self, id: ValueId) -> Option<Number> {
        let tensor = self.constant(id).filter(|tensor| tensor.numel() == 1)?;
        // A few units in the last place, since a coefficient may be a product of rounded constants.
        let tolerance = match tensor.dtype() {
            DType::F64 => 1e-15,
            DType::F32 => 5e-7,
            DType::F16 => 2e-3,
            DType::BF16 => 8e-3,
            _ => return None,
        };
        Some(Number { value: floats_of(&tensor).ok()?[0], rank: tensor.ndim(), tolerance })
    }

    /// The base of a `Pow` node, and its constant exponent, which may be an integer.
    pub(super) fn power(&self, node: &Node) -> Option<(ValueId, f64)> {
        let [base, exponent] = operands(node).filter(|_| node.is("Pow"))?;
        Some((base, self.scalar(exponent)?))
    }

    /// The input and the axes of a reduction that keeps its axes and names them.
    pub(super) fn kept_reduction(&self, id: ValueId, operator: &str) -> Option<(ValueId, Vec<i64>)> {
        let node = self.made_by(id, operator).filter(|node| node.attributes.flag("keepdims", true).unwrap_or(false))?;
        Some((node.input(0)?, self.input_or_attribute(&node, 1, "axes").filter(|axes| !axes.is_empty())?))
    }

    /// A `Mul`, or a `Div` by a number, together with those that only it reads.
    pub(super) fn product(&self, node: &Node) -> Option<Product> {
        let mut product = Product { coefficient: Number::ONE, factors: Vec::new() };
        self.multiply_by_node(&mut product, node, MAX_DEPTH).then_some(product)
    }

    fn multiply_by_node(&self, product: &mut Product, node: &Node, depth: usize) -> bool {
        let Some([left, right]) = operands(node) else { return false };
        if node.is("Mul") {
            self.multiply(product, right, depth);
        } else if let Some(divisor) = self.number(right).filter(|_| node.is("Div")) {
            product.coefficient = product.coefficient.times(divisor.reciprocal());
        } else {
            return false;
        }
        self.multiply(product, left, depth);
        true
    }

    fn multiply(&self, product: &mut Product, id: ValueId, depth: usize) {
        if let Some(number) = self.number(id) {
            product.coefficient = product.coefficient.times(number);
            return;
        }
        let producer = self.producer(id).filter(|_| depth > 0 && self.readers(id) == 1);
        if !producer.is_some_and(|producer| self.multiply_by_node(product, &producer, depth - 1)) {
            product.factors.push(id);
        }
    }

    /// The value as a polynomial in `x`, if it is one of at most the third degree.
    pub(super) fn cubic(&self, id: ValueId, x: ValueId) -> Option<Cubic> {
        self.cubic_within(id, x, MAX_DEPTH)
    }

    fn cubic_within(&self, id: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
        let constant = |number| [number, Number::ZERO, Number::ZERO, Number::ZERO];
        if id == x {
            return Some([Number::ZERO, Number::ONE, Number::ZERO, Number::ZERO]);
        }
        if let Some(number) = self.number(id) {
            return Some(constant(number));
        }
        let node = self.producer(id)?;
        let [left, right] = operands(&node)?;
        let inner = |id| self.cubic_within(id, x, depth.checked_sub(1)?);
        match node.operator.name {
            "Add" => {
                let [left, right] = [inner(left)?, inner(right)?];
                Some(std::array::from_fn(|i| left[i].combine(right[i], left[i].value + right[i].value)))
            }
            "Mul" => multiply_cubics(inner(left)?, inner(right)?),
            "Div" => multiply_cubics(inner(left)?, constant(self.number(right)?.reciprocal())),
            "Pow" => {
                let base = inner(left)?;
                let square = multiply_cubics(base, base)?;
                match self.power(&node)? {
                    (_, 2.0) => Some(square),
                    (_, 3.0) => multiply_cubics(square, base),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

fn multiply_cubics(left: Cubic, right: Cubic) -> Option<Cubic> {
    let mut result = [Number::ZERO; 4];
    for (i, left) in left.into_iter().enumerate() {
        for (j, right) in right.into_iter().enumerate() {
            let term = left.times(right);
            match result.get_mut(i + j) {
                Some(sum) => *sum = sum.combine(term, sum.value + term.value),
                None if term.value == 0.0 => {}
                None => return None,
            }
        }
    }
    Some(result)
}
