//! The table of operators. Each is one short function on `Tensor`'s public methods.

mod activation;
mod arguments;
mod control;
mod convolution;
mod create;
mod elementwise;
mod fused;
mod fused_attention;
mod gather;
mod heads;
mod loss;
mod matmul;
mod normalization;
mod pooling;
pub(crate) mod quantized;
mod random;
mod rearrange;
pub(crate) mod recurrent;
mod reduce;
mod resize;
mod scan;
mod scatter;
mod search;
mod sequence;
mod shape;
mod signal;
mod slice;
mod transformer;
mod vision;
mod window;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use anyhow::Result;
use cltensor::Tensor;

use crate::graph::Node;
use crate::run::{Call, Runner};
use crate::value::Value;

/// The versions of the default domain that are implemented.
pub(crate) const OPSETS: RangeInclusive<i64> = 7..=29;

/// The operators that meant something else before opset 7. The others run at any earlier opset too.
const CHANGED_BY_OPSET_7: &str = "Add And BatchNormalization Cast Concat Div Dropout Equal GRU Gemm GlobalLpPool Greater \
    LSTM Less LpPool Mul Or PRelu Pad Pow RNN Reshape Selu Split Sub Tile Upsample Xor";

/// Whether an operator of the default domain has a meaning in this opset that is implemented.
pub(crate) fn knows_opset(op_type: &str, opset: i64) -> bool {
    let is_unchanged = || !CHANGED_BY_OPSET_7.split(' ').any(|changed| changed == op_type);
    OPSETS.contains(&opset) || ((1..*OPSETS.start()).contains(&opset) && is_unchanged())
}

/// The operators, under the headings of the docs' table.
const GROUPS: &[(&str, &[&[Operator]])] = &[
    ("Elementwise", &[elementwise::OPERATORS]),
    ("Activations", &[activation::OPERATORS]),
    ("Shapes", &[shape::OPERATORS, slice::OPERATORS, rearrange::OPERATORS]),
    ("New tensors", &[create::OPERATORS, random::OPERATORS]),
    ("Indexing", &[gather::OPERATORS, scatter::OPERATORS, search::OPERATORS]),
    ("Reductions", &[reduce::OPERATORS, scan::OPERATORS]),
    ("Products", &[matmul::OPERATORS, convolution::OPERATORS]),
    ("Quantisation", quantized::OPERATORS),
    ("Normalisation", &[normalization::OPERATORS]),
    ("Pooling and resizing", &[pooling::OPERATORS, resize::OPERATORS]),
    ("Warping and detection", &[vision::OPERATORS]),
    ("Recurrent layers", &[recurrent::OPERATORS]),
    ("Signals", &[signal::OPERATORS]),
    ("Transformers", transformer::OPERATORS),
    ("Losses", &[loss::OPERATORS]),
    ("Control flow", &[control::OPERATORS, sequence::OPERATORS]),
];

/// Whether a node's work may be more than `limit`, for inputs that are themselves well within that.
pub(crate) fn may_exceed(operator: &Operator, inputs: &[Value], limit: u64) -> bool {
    let mut sizes = inputs.iter().filter_map(|input| input.tensor().ok()).map(|tensor| tensor.numel() as u64);
    let first = sizes.next().unwrap_or(1);
    operator.is_superlinear && first.saturating_mul(sizes.max().unwrap_or(first)) > limit
}

/// The prefix of the operators that only rules make. No file can name one.
const INTERNAL: &str = "cltensor.";

#[derive(Debug)]
pub(crate) struct Operator {
    /// Outside the default domain it begins with the domain, as in `com.microsoft.MatMulNBits`.
    pub name: &'static str,
    pub run: Run,
    /// Refuses a node at load. The error names what is missing, as in "the element type string".
    pub check: fn(&Node) -> Result<()>,
    pub folding: Folding,
    /// How many of the first inputs decide whether the node runs on the host. Of the others it only reads the dtype.
    pub data_inputs: usize,
    /// Whether its work can grow as the product of two inputs' sizes, as a convolution's does, and not as their sum.
    pub is_superlinear: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Run {
    One(fn(&Call<'_>) -> Result<Tensor>),
    /// It may leave out the last outputs if the node does not want them.
    Many(fn(&Call<'_>) -> Result<Vec<Tensor>>),
    /// It owns its inputs, may run subgraphs, and itself decides where its outputs live.
    Values(fn(Call<'_>, &mut Runner<'_>) -> Result<Vec<Value>>),
}

/// When a node whose inputs are all constants is replaced by its outputs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Folding {
    Early,
    /// After the rewrites, which can thus keep a quantised weight small.
    Late,
    Never,
}

const fn op(name: &'static str, run: fn(&Call<'_>) -> Result<Tensor>) -> Operator {
    Operator::new(name, Run::One(run))
}

const fn with_outputs(name: &'static str, run: fn(&Call<'_>) -> Result<Vec<Tensor>>) -> Operator {
    Operator::new(name, Run::Many(run))
}

const fn on_values(name: &'static str, run: fn(Call<'_>, &mut Runner<'_>) -> Result<Vec<Value>>) -> Operator {
    Operator::new(name, Run::Values(run))
}

impl Operator {
    const fn new(name: &'static str, run: Run) -> Operator {
        Operator {
            name,
            run,
            check: |_| Ok(()),
            folding: Folding::Early,
            data_inputs: usize::MAX,
            is_superlinear: false,
        }
    }

    const fn checked_by(self, check: fn(&Node) -> Result<()>) -> Operator {
        Operator { check, ..self }
    }

    const fn folding(self, folding: Folding) -> Operator {
        Operator { folding, ..self }
    }

    const fn data_inputs(self, data_inputs: usize) -> Operator {
        Operator { data_inputs, ..self }
    }

    const fn superlinear(self) -> Operator {
        Operator { is_superlinear: true, ..self }
    }
}

const fn all_superlinear<const N: usize>(mut operators: [Operator; N]) -> [Operator; N] {
    let mut index = 0;
    while index < N {
        operators[index].is_superlinear = true;
        index += 1;
    }
    operators
}

static BY_NAME: LazyLock<HashMap<&str, &Operator>> = LazyLock::new(|| {
    let operators = GROUPS
        .iter()
        .flat_map(|(_, files)| files.iter().copied().flatten())
        .chain(fused::OPERATORS)
        .chain(heads::OPERATORS);
    operators.map(|operator| (operator.name, operator)).collect()
});

/// The operator that a file names.
pub(crate) fn find(domain: &str, op_type: &str) -> Option<&'static Operator> {
    let found = if domain.is_empty() { BY_NAME.get(op_type) } else { BY_NAME.get(&*format!("{domain}.{op_type}")) };
    found.copied().filter(|operator| !operator.name.starts_with(INTERNAL) && !op_type.contains('.'))
}

pub(crate) fn for_rule(name: &str) -> &'static Operator {
    BY_NAME.get(name).expect("a rule names an operator of the table")
}

#[cfg(test)]
mod tests;
