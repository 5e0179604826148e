//! The check of a grouped GEMM's program, against plain Rust.

use bytemuck::cast_slice;

use super::super::super::checks::{Side, Tolerance, compare};
use super::super::choose::Choice;
use super::super::config::Tile;
use super::super::launch;
use super::super::variant::Variant;
use super::quantized::Activations;
use crate::backend::opencl::Runtime;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::Plan;
use crate::plan::gemm::{B, Epilogue, Gemm, Product, Routes};
use crate::quantization::PANEL;
use crate::{DType, Result};

const EXPERTS: usize = 3;
/// Whole blocks of any format.
const DEPTH: usize = 256;

/// In one product an expert has several tiles of rows, and another has none. In a second, each row names its expert.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, tile: Tile) -> Result<()> {
    let variant = choice.variant;
    let n = tile.n + 40;
    let many = tile.m as i64 + 3;
    for (is_grouped, table) in [(true, [0, 2, 2, 2 + many]), (false, [2, 0, 2, 1])] {
        let m = if is_grouped { table[EXPERTS] as usize } else { table.len() };
        compare(runtime, "matmul", Tolerance::Rounding(variant.dtype), |side| {
            // Plain Rust multiplies quantised weights by f32 alone.
            let dtype = if side.is_device || variant.blocks.is_none() { variant.dtype } else { DType::F32 };
            let a = side.array(&Activations::new(m * DEPTH, variant.dtype).exact, &[m, DEPTH], dtype)?;
            let (b, b_layout, stride) = experts(side, variant, n)?;
            let out = side.blank(&[m, n], dtype)?;
            let product = Product {
                blocks: variant.blocks,
                routes: Some(Routes { is_grouped, experts: EXPERTS, first: 0, held: EXPERTS, stride }),
                ..Product::new(&a.strided().layout, &b_layout, None)
            };
            let table = side.backend.upload(cast_slice(&table))?;
            let gemm = Gemm {
                dtype,
                product,
                a: &a.buffer,
                b: &b,
                addend: Some(&table),
                out: &out.buffer,
                alpha: 1.into(),
                beta: 0.into(),
                b_dtype: variant.operands[B],
                epilogue: epilogue.filter(|_| side.is_device),
                second_output: None,
            };
            if side.is_device {
                launch::run_for_check(runtime, &gemm, choice)?;
            } else {
                side.run(Plan::Gemm(gemm))?;
            }
            side.read(&[&out])
        })?;
    }
    Ok(())
}

/// A b that suits the variant, the layout of its first matrix, and the distance to the next.
fn experts(side: &Side<'_>, variant: Variant, n: usize) -> Result<(Buffer, Layout, isize)> {
    let column_major = Layout::contiguous(&[n, DEPTH]).transpose(0, 1);
    let Some(format) = variant.blocks else {
        let layout = if variant.along_k[B] { column_major } else { Layout::contiguous(&[DEPTH, n]) };
        return Ok((side.numbers(&[EXPERTS, n * DEPTH], variant.operands[B], 1)?.buffer, layout, (n * DEPTH) as isize));
    };
    // Each expert has other rows of one sample.
    let sample = format.sample([n + EXPERTS, DEPTH])?.packed;
    let source = format.packing().planes(n + EXPERTS, DEPTH);
    let planes = format.packing().planes(n, DEPTH);
    let stride = planes.words().next_multiple_of(PANEL);
    let mut packed = vec![0; EXPERTS * stride];
    for (expert, words) in packed.chunks_mut(stride).enumerate() {
        (0..n).for_each(|row| source.copy_row(&sample, row + expert, &planes, words, row));
    }
    Ok((side.backend.upload(cast_slice(&packed))?, column_major, stride as isize))
}
