//! Launches `kernels/normalize.cl`.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::checks;
use super::common::{self, CPU_STRETCH, GROUP_REDUCE, GROUP_SIZE, VECTORS, sub_groups};
use super::fused::space::{Space, Tiling};
use super::fused::{self, Key};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::plan::{Normalize, Strided};
use crate::{Result, Scalar};

const NORMALIZE: &str = include_str!("../../../../kernels/normalize.cl");

/// The bytes of a row that a GPU's work-item keeps in registers. It takes the lesser if that holds the whole row, since
/// more work-groups can then run at once.
const HELD_BYTES: [usize; 2] = [64, 256];
/// An exponential and three passes take as long as this many additions.
const ADDITIONS_EACH: u64 = 64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    rows: u64,
    length: u64,
    offset: u64,
    row_stride: i64,
    sharing_log2: u64,
    rows_each: u64,
    has_weight: u64,
    weight_offset: u64,
    has_bias: u64,
    bias_offset: u64,
    eps: u64,
}

const JOB_WORDS: usize = size_of::<Job>() / 8;

pub(super) fn run(runtime: &Runtime, plan: &Normalize<'_>) -> Result<()> {
    let Normalize { kind, input, weight, bias, eps, output } = plan;
    let dtype = input.dtype();
    let [rows, length] = input.rows_and_length();
    // A stored input with contiguous rows is read as it is. Any other is a fused expression.
    let stored = input.as_stored().and_then(|stored| Some((stored.buffer, stored.layout.reshape(&[rows, length])?)));
    let stored = stored.filter(|(_, layout)| length == 1 || layout.strides[1] == 1);
    let affine = weight.iter().chain(bias).next().map_or(dtype, |affine| affine.dtype);
    let gpu = common::is_gpu(runtime);
    let width = fused::vector_width(runtime, [dtype].into_iter());
    // A row that starts inside a vector may reach into one more.
    let vectors = length.div_ceil(width) + usize::from(rows > 1 && length % width > 1);
    let [few, many] = HELD_BYTES.map(|bytes| bytes / (width * dtype.computed_in().size()));
    let held = match gpu {
        true if vectors <= few * GROUP_SIZE => few,
        true => many,
        false => 0,
    };
    let space = stored.is_none().then(|| Space::along_last_axis(input, width));
    let key = space.as_ref().map(|space| Key::new(runtime, input, space, JOB_WORDS + 2));
    // The check must build this same program, so it takes two lengths of row that choose the same `held`. The longer
    // one fills the registers, or overflows them.
    let most_held = |held: usize| held * GROUP_SIZE * width;
    let lengths = match gpu {
        true if held == few => [37, most_held(few) - width - 1],
        true => [most_held(few) + 37, most_held(many) + 37],
        false => [37, 1001],
    };
    let check = |sub_groups| checks::rows::normalize(runtime, plan, affine, lengths, sub_groups);
    let program = sub_groups::program(runtime, (*kind, dtype, affine, held, key.clone()), check, || {
        let name = kind.name();
        let dtype = dtype_token(dtype);
        let affine = dtype_token(affine);
        let upper = name.to_uppercase();
        let output = format!("buffer{}", input.inputs.len());
        let start = match &key {
            Some(key) => key.source(name, true),
            None => common::source(runtime, name, &[("WIDTH", &width)], &[]),
        };
        let defines: [(_, &dyn std::fmt::Display); 6] = [
            (&*upper, &""),
            ("DTYPE", &dtype),
            ("AFFINE", &affine),
            ("MOST_HELD", &held),
            ("FUSED", &u8::from(key.is_some())),
            ("OUTPUT_BUFFER", &output),
        ];
        common::continued(start, &defines, &[VECTORS, GROUP_REDUCE, NORMALIZE])
    })?;
    let kernel = program.kernel("normalize_rows")?;

    let (sharing, rows_each, grid) = if gpu {
        let group_size = common::group_size(kernel);
        // At least 8 work-items share a row, to cover a 128-byte cache line. More do if few rows must fill the device.
        let to_fill = runtime.info().cores() * group_size / rows;
        let sharing = vectors.div_ceil(held).max(vectors.min(to_fill.max(8))).next_power_of_two().min(group_size);
        (sharing, 1, Grid { groups: rows.div_ceil(group_size / sharing), group_size })
    } else {
        let rows_each = CPU_STRETCH.div_ceil(length);
        (1, rows_each, Grid { groups: rows.div_ceil(rows_each), group_size: 1 })
    };
    let (offset, row_stride) =
        stored.as_ref().map_or((0, length as isize), |(_, layout)| (layout.offset, layout.strides[0]));
    let offset_of = |affine: &Option<Strided<'_>>| affine.as_ref().map_or(0, |affine| affine.layout.offset as u64);
    let job = Job {
        rows: rows as u64,
        length: length as u64,
        offset: offset as u64,
        row_stride: row_stride as i64,
        sharing_log2: sharing.ilog2().into(),
        rows_each: rows_each as u64,
        has_weight: weight.is_some().into(),
        weight_offset: offset_of(weight),
        has_bias: bias.is_some().into(),
        bias_offset: offset_of(bias),
        eps: Scalar::from(*eps).to_word(dtype.computed_in()),
    };
    let packed = key
        .zip(space)
        .map(|(key, space)| key.space_argument(runtime, input, &space, Tiling::NONE, None))
        .transpose()?;
    let mut args: SmallVec<[Arg<'_>; 8]> =
        packed.iter().map(|packed| packed.arg()).chain(fused::input_args(input)).collect();
    args.push(Arg::Buffer(output));
    // The output stands in for a weight or a bias that is absent.
    args.extend([weight, bias].map(|affine| Arg::Buffer(affine.as_ref().map_or(output, |affine| affine.buffer))));
    args.push(Arg::value(&job));
    runtime.launch(kernel, &args, grid, fused::cost(input, input.numel() * dtype.size(), ADDITIONS_EACH))
}
