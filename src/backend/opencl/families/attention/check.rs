//! The check on first use of a variant, against plain Rust.

use super::super::checks::{Tolerance, compare, small_numbers};
use super::super::gemm::parts::SUBNORMAL_UNIT;
use super::check_backward::check_statistics;
use super::launch::launch;
use super::variant::{SPLIT_KEYS, Variant};
use crate::backend::opencl::Runtime;
use crate::plan::{Attend, Band, Dropout, Plan, Strided};
use crate::{DType, Result};

/// Each half of the stream and of the seed matters. It scales the results, and so their errors, only slightly.
pub(super) const DROPOUT: Dropout = Dropout { probability: 0.125, stream: 3 << 32 | 5, seed: 7 << 32 | 9 };

/// About the size of a score, so that it bends most of them.
const SOFTCAP: f64 = 1.5;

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

/// Runs each path of the program: every kind of mask, and keys that fit one split or tile and keys that do not.
pub(super) fn check(runtime: &Runtime, variant: Variant, dtype: DType) -> Result<()> {
    // Each size passes a tile or a split, and ends inside the next.
    let (queries, keys) = match variant {
        Variant::Decoding { .. } => (3, SPLIT_KEYS + 37),
        Variant::FlashGpu(flash) => (flash.multiply.held() + 5, flash.multiply.held() + 2 * flash.tile + 9),
        Variant::FlashCpu { tile_queries, tile_keys, .. } => (tile_queries + 5, tile_queries + tile_keys + 9),
    };
    let cases = [
        Case { queries, keys, seen: Seen::CausalWindow },
        // A step of decoding.
        Case { queries: 1, keys: 37, seen: Seen::All },
        Case { queries: 3, keys: 37, seen: Seen::Mask(DType::Bool) },
        Case { queries: 2, keys, seen: Seen::Mask(dtype) },
        Case { queries: 2, keys: 37, seen: Seen::Mask(dtype.computed_in()) },
    ];
    cases.into_iter().try_for_each(|case| check_case(runtime, variant, dtype, case))?;
    match variant {
        Variant::FlashGpu(flash) if !flash.has_softcap => check_statistics(runtime, flash, dtype),
        _ => Ok(()),
    }
}

/// Two query heads share one KV head.
fn check_case(runtime: &Runtime, variant: Variant, dtype: DType, Case { queries, keys, seen }: Case) -> Result<()> {
    let (head_dim, value_dim) = match variant {
        Variant::Decoding { .. } => (48, 48),
        Variant::FlashGpu(flash) => (flash.dim - 8, flash.dim - 8),
        Variant::FlashCpu { .. } => (40, 40),
    };
    let band = match seen {
        Seen::CausalWindow => Band { lower: 3, upper: (keys - queries) as isize },
        _ => Band::ALL,
    };
    // In one case the queries and keys are subnormal, which finds matrix units that flush those.
    let has_subnormals = dtype == DType::F16 && variant.uses_matrix_units() && matches!(seen, Seen::All);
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
        let in_units = |shape: [usize; 4], dtype, seed: u64| {
            let numbers = small_numbers(shape.iter().product(), seed);
            side.array(&Vec::from_iter(numbers.iter().map(|number| number * unit)), &shape, dtype)
        };
        let query_array = in_units([1, 2, queries, head_dim], dtype, 0)?;
        let key_array = in_units([1, 1, keys, head_dim], variant.kv_dtype(dtype), 1)?;
        let value_array = side.numbers(&[1, 1, keys, value_dim], variant.kv_dtype(dtype), 2)?;
        let mask_array = match seen {
            Seen::Mask(dtype) => Some(side.array(&mask_values, &[1, 1, queries, keys], dtype)?),
            _ => None,
        };
        let mask = mask_array.as_ref().map(|mask| {
            let mask = mask.strided();
            Strided { layout: mask.layout.broadcast_to(&[1, 2, queries, keys]), ..mask }
        });
        let results = side.blank(&[1, queries, 2, value_dim], dtype)?;
        let plan = Attend {
            queries: query_array.strided(),
            keys: key_array.strided(),
            values: value_array.strided(),
            mask,
            band,
            scale,
            softcap: variant.has_softcap().then_some(SOFTCAP),
            dropout: variant.has_dropout().then_some(DROPOUT),
            output: &results.buffer,
            statistics: None,
        };
        if side.is_device {
            launch(runtime, &plan, variant)?;
        } else {
            side.run(Plan::Attention(plan))?;
        }
        side.read(&[&results])
    })
}
