//! The check on first use of a program for attention, against plain Rust.

use super::super::checks::{Tolerance, compare, small_numbers};
use super::super::gemm::check::SUBNORMAL_UNIT;
use super::form::{Form, PART_KEYS, TILE};
use super::launch;
use crate::backend::opencl::Runtime;
use crate::plan::{Attend, Band, Plan, Strided};
use crate::{DType, Result};

/// Which keys a query sees.
#[derive(Clone, Copy)]
enum Seen {
    All,
    /// The last query sees the last key, and none sees the first few.
    CausalWindow,
    /// As a mask of this dtype says. With bools, the first query sees nothing.
    Mask(DType),
}

#[derive(Clone, Copy)]
struct Case {
    queries: usize,
    keys: usize,
    seen: Seen,
}

/// Runs each path of the program: every kind of mask, and keys that fit one part or tile and keys that do not.
pub(in super::super) fn check(runtime: &Runtime, form: Form, dtype: DType) -> Result<()> {
    // Each size passes a tile or a part, and ends inside the next.
    let (queries, keys) = match form {
        Form::FewQueries { .. } => (3, PART_KEYS + 37),
        Form::Panels { queries, keys, .. } => (queries + 5, queries + keys + 9),
        Form::Tiled { .. } => (TILE + 5, 2 * TILE + 9),
    };
    let cases = [
        Case { queries, keys, seen: Seen::CausalWindow },
        // A step of decoding.
        Case { queries: 1, keys: 37, seen: Seen::All },
        Case { queries: 3, keys: 37, seen: Seen::Mask(DType::Bool) },
        Case { queries: 2, keys, seen: Seen::Mask(dtype) },
        Case { queries: 2, keys: 37, seen: Seen::Mask(dtype.computed_in()) },
    ];
    cases.into_iter().try_for_each(|case| check_case(runtime, form, dtype, case))
}

/// Two heads share their keys.
fn check_case(runtime: &Runtime, form: Form, dtype: DType, Case { queries, keys, seen }: Case) -> Result<()> {
    let (width, value_width) = match form {
        Form::FewQueries { .. } => (48, 48),
        Form::Panels { .. } => (40, 40),
        Form::Tiled { slices, .. } => (TILE + 8, slices * TILE - 8),
    };
    let band = match seen {
        Seen::CausalWindow => Band { lower: 3, upper: (keys - queries) as isize },
        _ => Band::ALL,
    };
    let has_subnormals = dtype == DType::F16 && form.uses_matrix_units() && matches!(seen, Seen::All);
    let unit = if has_subnormals { SUBNORMAL_UNIT } else { 1.0 };
    let scale = 1.0 / f64::from(32.0 * unit * unit);
    let mut mask_values = small_numbers(queries * keys, 3);
    mask_values[..keys].fill(-1.0);
    // The values are at most 4. Halves round the weights and the result.
    let allowed = match dtype {
        DType::BF16 => 1.0 / 32.0,
        DType::F16 => 1.0 / 256.0,
        _ => 1e-4,
    };
    compare(runtime, "attention", Tolerance::Within(allowed), |side| {
        let in_units = |shape: [usize; 4], seed: u64| {
            let numbers = small_numbers(shape.iter().product(), seed);
            side.array(&Vec::from_iter(numbers.iter().map(|number| number * unit)), &shape, dtype)
        };
        let operands = [
            in_units([1, 2, queries, width], 0)?,
            in_units([1, 1, keys, width], 1)?,
            side.numbers(&[1, 1, keys, value_width], dtype, 2)?,
        ];
        let mask = match seen {
            Seen::Mask(dtype) => Some(side.array(&mask_values, &[1, 1, queries, keys], dtype)?),
            _ => None,
        };
        let mask = mask.as_ref().map(|mask| mask.strided());
        let mask = mask.map(|mask| Strided { layout: mask.layout.broadcast_to(&[1, 2, queries, keys]), ..mask });
        let results = side.blank(&[1, queries, 2, value_width], dtype)?;
        let [queries, keys, values] = operands.each_ref().map(|operand| operand.strided());
        let plan = Attend { queries, keys, values, mask, band, scale, output: &results.buffer };
        if side.is_device {
            launch(runtime, &plan, form)?;
        } else {
            side.run(Plan::Attention(plan))?;
        }
        side.read(&[&results])
    })
}
