//! One elementwise step of a fused expression as OpenCL C.

use crate::DType;
use crate::backend::opencl::dtype_token;
use crate::ops::{Binary, DTypeRule, Op, Unary};
use crate::plan::{Action, Step};

const ELEMENTWISE: &str = concat!(
    include_str!("../../../../../kernels/fused/elementwise.cl"),
    include_str!("../../../../../kernels/common/philox.cl"),
    include_str!("../../../../../kernels/fused/scalars_as_vectors.cl"),
    include_str!("../../../../../kernels/fused/float_functions.cl")
);
const SPECIAL: &str = include_str!("../../../../../kernels/fused/special_functions.cl");

/// What the statements for these steps use. It follows the prelude, and definitions of `WIDTH` and `GPU_STYLE`.
pub(crate) fn functions(steps: &[Step]) -> String {
    let is_special = |op| {
        matches!(
            op,
            Op::Unary(Unary::Erfinv | Unary::Lgamma | Unary::Digamma)
                | Op::Binary(Binary::LogAddExp | Binary::NextAfter)
        )
    };
    functions_with(steps.iter().any(|step| matches!(step.action, Action::Apply(op, _) if is_special(op))))
}

/// As [`functions`], with or without those that few operations need.
pub(crate) fn functions_with(has_special: bool) -> String {
    [ELEMENTWISE, if has_special { SPECIAL } else { "" }].concat()
}

/// Declares every step of an expression that reads no positions.
///
/// A load unpacks `bits{index}`, which the caller has declared. `scalars` names the array of the scalars' words.
pub(crate) fn statements(steps: &[Step], scalars: &str) -> String {
    let of_step = |(index, step): (usize, &Step)| {
        let dtype = dtype_token(step.dtype);
        let value = match step.action {
            Action::Apply(op, arguments) => return statement(steps, index, op, arguments),
            Action::Load(_) => format!("UNPACK({dtype}, WIDTH, bits{index})"),
            Action::Scalar(scalar) => format!("(WIDE(VALUE({dtype})))FROM_WORD({dtype}, {scalars}[{scalar}])"),
            Action::Product => "product".into(),
            Action::Position(_) | Action::LoadMoved(..) | Action::Overhang(..) => unreachable!("it reads no positions"),
        };
        format!("    const WIDE(VALUE({dtype})) step{index} = {value};\n")
    };
    steps.iter().enumerate().map(of_step).collect()
}

/// Declares `step{index}`, a vector of `WIDTH` values, and computes it from the earlier steps `x`, `y` and `z`.
pub(crate) fn statement(steps: &[Step], index: usize, op: Op, [x, y, z]: [u8; 3]) -> String {
    let step = steps[index];
    let dtype = dtype_token(step.dtype);
    let from = steps[usize::from(x)].dtype;
    let row = |row: &crate::ops::Row| match row.rule {
        DTypeRule::Test => format!("TRUTH({})", row.opencl(from)),
        _ => row.opencl(from).into(),
    };
    let value = match op {
        Op::Cast if step.dtype == DType::Bool => "TRUTH(x != (T)0)".into(),
        Op::Cast if from.is_float() && step.dtype.is_integer() => format!("SATURATE({dtype}, x)"),
        Op::Cast => format!("CONVERT(VALUE({dtype}), WIDTH, x)"),
        Op::Unary(op) => row(op.row()),
        Op::Binary(op) => row(op.row()),
        Op::Select => format!("WHERE(VALUE({dtype}), x) ? step{y} : step{z}"),
        Op::Random { second } => format!("random_word(x, step{y}, step{z}, {second})"),
    };
    let second = if matches!(op, Op::Binary(_)) { format!(", y = step{y}") } else { String::new() };
    format!(
        "#undef TYPE\n#define TYPE VALUE({})\n    WIDE(VALUE({dtype})) step{index};\n    \
             {{ const T x = step{x}{second}; step{index} = {value}; step{index} = ROUND({dtype}, WIDTH, step{index}); }}\n",
        dtype_token(from)
    )
}
