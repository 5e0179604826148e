//! Launches `kernels/normalize.cl`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};

use super::checks;
use super::common::{self, CPU_STRETCH, GROUP_REDUCE, GROUP_SIZE, VECTORS, sub_groups};
use super::fused::space::{Space, Tiling};
use super::fused::{self, Key, SpaceArgument};
use super::prologue::{self, Form};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Program, ProgramSource, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Normalization, Normalize, Strided};
use crate::{DType, Result, Scalar};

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

/// What a program's text depends on, besides a fused input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    kind: Normalization,
    dtype: DType,
    affine: DType,
    width: usize,
    /// The vectors that a work-item keeps in registers.
    held: usize,
}

impl Variant {
    fn of(runtime: &Runtime, plan: &Normalize<'_>, [rows, length]: [usize; 2]) -> Variant {
        let dtype = plan.input.dtype();
        let affine = plan.weight.iter().chain(&plan.bias).next().map_or(dtype, |affine| affine.dtype);
        let width = fused::vector_width(runtime, [dtype].into_iter());
        let variant = Variant { kind: plan.kind, dtype, affine, width, held: 0 };
        let [few, many] = variant.choices_of_held();
        match common::is_gpu(runtime) {
            true if variant.vectors([rows, length]) <= few * GROUP_SIZE => Variant { held: few, ..variant },
            true => Variant { held: many, ..variant },
            false => variant,
        }
    }

    fn choices_of_held(self) -> [usize; 2] {
        HELD_BYTES.map(|bytes| bytes / (self.width * self.dtype.computed_in().size()))
    }

    /// The most in one row. A row that starts inside a vector may reach into one more.
    fn vectors(self, [rows, length]: [usize; 2]) -> usize {
        length.div_ceil(self.width) + usize::from(rows > 1 && length % self.width > 1)
    }

    /// Two lengths of row that choose this variant, for its check. The longer one fills the registers, or overflows them.
    fn lengths_to_check(self) -> [usize; 2] {
        let [few, many] = self.choices_of_held();
        let most_held = |held: usize| held * GROUP_SIZE * self.width;
        match self.held {
            0 => [37, 1001],
            held if held == few => [37, most_held(few) - self.width - 1],
            _ => [most_held(few) + 37, most_held(many) + 37],
        }
    }

    /// With no key, the program reads stored rows.
    fn program(self, runtime: &Runtime, plan: &Normalize<'_>, key: Option<&Key>) -> Result<Arc<Program>> {
        let check =
            |sub_groups| checks::rows::normalize(runtime, plan, self.affine, self.lengths_to_check(), sub_groups);
        sub_groups::program(runtime, (self, key.cloned()), check, || self.source(runtime, plan, key))
    }

    fn source(self, runtime: &Runtime, plan: &Normalize<'_>, key: Option<&Key>) -> ProgramSource {
        let name = self.kind.name();
        let output = format!("buffer{}", key.map_or(0, |_| plan.input.inputs.len()));
        let start = match key {
            Some(key) => key.source(name, true),
            None => common::source(runtime, name, &[("WIDTH", &self.width)], &[]),
        };
        let defines: [(_, &dyn std::fmt::Display); 6] = [
            (&*name.to_uppercase(), &""),
            ("DTYPE", &dtype_token(self.dtype)),
            ("AFFINE", &dtype_token(self.affine)),
            ("MOST_HELD", &self.held),
            ("FUSED", &u8::from(key.is_some())),
            ("OUTPUT_BUFFER", &output),
        ];
        common::continued(start, &defines, &[VECTORS, GROUP_REDUCE, NORMALIZE])
    }
}

/// Where the kernel finds its rows.
enum Rows<'a> {
    /// With a layout of two axes, whose rows are contiguous.
    Stored(&'a Buffer, Layout),
    Fused(SpaceArgument),
}

pub(super) fn run(runtime: &Runtime, plan: &Normalize<'_>) -> Result<()> {
    let input = &plan.input;
    let sizes = input.rows_and_length();
    let variant = Variant::of(runtime, plan, sizes);
    let fixed = || variant.program(runtime, plan, None);
    let stored = input.as_stored().and_then(|stored| Some((stored.buffer, stored.layout.reshape(&sizes)?)));
    if let Some((buffer, layout)) = stored.filter(|(_, layout)| sizes[1] == 1 || layout.strides[1] == 1) {
        return launch(runtime, plan, variant, &*fixed()?, Rows::Stored(buffer, layout));
    }

    let space = Space::along_last_axis(input, variant.width);
    let key = Key::new(runtime, input, &space, JOB_WORDS + 2);
    let own = || variant.program(runtime, plan, Some(&key));
    let source = || variant.source(runtime, plan, Some(&key));
    match prologue::choose(runtime, input, (variant, Some(key.clone())), source, own, fixed)? {
        Form::Own(program) => {
            let packed = key.space_argument(runtime, input, &space, Tiling::NONE, None)?;
            launch(runtime, plan, variant, &program, Rows::Fused(packed))
        }
        Form::Stored(storing) => {
            storing.store(runtime, input, plan.output, Layout::contiguous(input.shape))?;
            launch(runtime, plan, variant, &*fixed()?, Rows::Stored(plan.output, Layout::contiguous(&sizes)))
        }
    }
}

/// Builds the fixed programs for rows of any length.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Normalize<'_>) -> Result<()> {
    for length in [1, Normalize::LONGEST_ROW] {
        Variant::of(runtime, plan, [1, length]).program(runtime, plan, None)?;
    }
    Ok(())
}

fn launch(runtime: &Runtime, plan: &Normalize<'_>, variant: Variant, program: &Program, from: Rows<'_>) -> Result<()> {
    let Normalize { input, weight, bias, eps, output, .. } = plan;
    let Variant { dtype, held, .. } = variant;
    let [rows, length] = input.rows_and_length();
    let vectors = variant.vectors([rows, length]);
    let kernel = program.kernel("normalize_rows")?;

    let (sharing, rows_each, grid) = if common::is_gpu(runtime) {
        let group_size = common::group_size(kernel);
        // At least 8 work-items share a row, to cover a 128-byte cache line. More do if few rows must fill the device.
        let to_fill = runtime.info().cores() * group_size / rows;
        let sharing = vectors.div_ceil(held).max(vectors.min(to_fill.max(8))).next_power_of_two().min(group_size);
        (sharing, 1, Grid { groups: rows.div_ceil(group_size / sharing), group_size })
    } else {
        let rows_each = CPU_STRETCH.div_ceil(length);
        (1, rows_each, Grid { groups: rows.div_ceil(rows_each), group_size: 1 })
    };
    let (offset, row_stride) = match &from {
        Rows::Stored(_, layout) => (layout.offset, layout.strides[0]),
        Rows::Fused(_) => (0, length as isize),
    };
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
    let mut args: SmallVec<[Arg<'_>; 8]> = match &from {
        Rows::Stored(buffer, _) => smallvec![Arg::Buffer(buffer)],
        Rows::Fused(packed) => std::iter::once(packed.arg()).chain(fused::input_args(input)).collect(),
    };
    args.push(Arg::Buffer(output));
    // The output stands in for a weight or a bias that is absent.
    args.extend([weight, bias].map(|affine| Arg::Buffer(affine.as_ref().map_or(output, |affine| affine.buffer))));
    args.push(Arg::value(&job));
    runtime.launch(kernel, &args, grid, fused::cost(input, input.numel() * dtype.size(), ADDITIONS_EACH))
}
