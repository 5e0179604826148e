//! Launches `kernels/normalize.cl`.

use super::fixed::{self, CPU_STRETCH, VECTORS};
use super::fused::{self, GROUP_SIZE};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::plan::Normalize;
use crate::{Result, Scalar};

const NORMALIZE: &str = include_str!("../../../../kernels/normalize.cl");

/// The bytes of a row that a GPU's work-item keeps in registers: few where that is enough, so that more groups run.
const HELD_BYTES: [usize; 2] = [64, 256];

pub(super) fn run(runtime: &Runtime, plan: &Normalize<'_>) -> Result<()> {
    let Normalize { kind, input, weight, bias, eps, output } = plan;
    let (dtype, rows, length) = (input.dtype, input.layout.shape[0], input.layout.shape[1]);
    let affine = weight.iter().chain(bias).next().map_or(dtype, |affine| affine.dtype);
    let (gpu, width) = (fixed::is_gpu(runtime), fused::vector_width(runtime, [dtype].into_iter()));
    // A row that starts inside a vector may reach into one more.
    let vectors = length.div_ceil(width) + usize::from(rows > 1 && length % width > 1);
    let [few, many] = HELD_BYTES.map(|bytes| bytes / (width * dtype.computed_in().size()));
    let held = match gpu {
        true if vectors <= few * GROUP_SIZE => few,
        true => many,
        false => 0,
    };
    let program = runtime.program(&(*kind, dtype, affine, held), || {
        let (name, dtype, affine) = (kind.name(), dtype_token(dtype), dtype_token(affine));
        let upper = name.to_uppercase();
        let defines: [(_, &dyn std::fmt::Display); 5] =
            [(&*upper, &""), ("DTYPE", &dtype), ("AFFINE", &affine), ("WIDTH", &width), ("HELD", &held)];
        fixed::source(runtime, name, &defines, &[VECTORS, NORMALIZE])
    })?;
    let kernel = program.kernel("normalize_rows")?;

    let (sharing, rows_each, grid) = if gpu {
        let group_size = fused::group_size(kernel);
        // At least a 128-byte line abreast, and more where the rows are too few to fill the device.
        let to_fill = runtime.info().cores() * group_size / rows;
        let sharing = vectors.div_ceil(held).max(vectors.min(to_fill.max(8))).next_power_of_two().min(group_size);
        (sharing, 1, Grid { groups: rows.div_ceil(group_size / sharing), group_size })
    } else {
        let rows_each = CPU_STRETCH.div_ceil(length);
        (1, rows_each, Grid { groups: rows.div_ceil(rows_each), group_size: 1 })
    };
    let [weight, bias] = [weight, bias].map(|affine| (affine.is_some(), affine.as_ref().unwrap_or(input)));
    let job: [u64; 11] = [
        rows as u64,
        length as u64,
        input.layout.offset as u64,
        input.layout.strides[0] as u64,
        sharing.ilog2().into(),
        rows_each as u64,
        weight.0.into(),
        weight.1.layout.offset as u64,
        bias.0.into(),
        bias.1.layout.offset as u64,
        Scalar::from(*eps).to_word(dtype.computed_in()),
    ];
    let cost = fixed::moving(2 * input.bytes());
    let [input, weight, bias, output] = [input.buffer, weight.1.buffer, bias.1.buffer, output].map(Arg::Buffer);
    runtime.launch(kernel, &[Arg::value(&job), input, weight, bias, output], grid, cost)
}
