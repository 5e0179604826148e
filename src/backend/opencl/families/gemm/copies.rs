//! Copies the operands that a kernel cannot read where they lie.

use super::arguments::Arguments;
use super::config::{Config, USUAL_ITEMS};
use super::enqueue::{Launch, allowed_group_size};
use super::programs::Key;
use super::variant::{Lines, Variant, needs_copy};
use crate::backend::Backend;
use crate::backend::opencl::{Cost, Grid, Runtime};
use crate::buffer::Buffer;
use crate::plan::gemm::{A, B, BatchAxis, Matrix, OUT, Product};
use crate::{DType, Result};

/// Makes `product` describe an operand as the variant's kernel takes it. Gives the copy that it then lies in, if any.
pub(super) fn arrange(
    runtime: &Runtime,
    variant: Variant,
    product: &mut Product,
    operand: usize,
    from: &Buffer,
) -> Result<Option<Buffer>> {
    match (variant.config, needs_copy(variant.config, variant.dtype, product, operand)) {
        (Config::Packed { tile, .. }, true) => pack(runtime, variant, tile.n, product, from).map(Some),
        (Config::Packed { tile, .. }, false) if operand == B => {
            // Its panels lie side by side.
            product.matrices[B].column = tile.n as isize;
            Ok(None)
        }
        (_, true) => align(runtime, variant.dtype, product, operand, from).map(Some),
        (_, false) => Ok(None),
    }
}

/// Copies b into panels of `width` columns, for `packed.cl`.
fn pack(runtime: &Runtime, variant: Variant, width: usize, product: &mut Product, from: &Buffer) -> Result<Buffer> {
    let panels = product.n.div_ceil(width);
    let mut copy = product.clone();
    let mut elements = panels * width * product.k;
    for (axis, copied) in product.batch.iter_mut().zip(&mut copy.batch).rev() {
        // An operand that the batches share is copied once.
        let is_shared = axis.strides[B] == 0;
        copied.size = if is_shared { 1 } else { axis.size };
        axis.strides[B] = if is_shared { 0 } else { elements as isize };
        elements = elements.saturating_mul(copied.size);
    }
    product.matrices[B] = Matrix { offset: 0, row: width as isize, column: (width * product.k) as isize };

    let bytes = elements.saturating_mul(variant.operands[B].size());
    let packed = runtime.allocate(bytes)?;
    let program = Key::of_copy(variant).program(runtime)?;
    let kernel = program.kernel("pack")?;
    let group_size = allowed_group_size(kernel, USUAL_ITEMS);
    let items = copy.batches() * panels * product.k.div_ceil(16) * width;
    let launch = Launch {
        kernel,
        arguments: Arguments::new(&copy),
        epilogue: None,
        window: copy.windowed.as_ref().map(|windowed| &windowed.window),
        grid: Grid { groups: items.div_ceil(group_size), group_size },
        cost: Cost::new(2 * bytes as u64, 0),
    };
    launch.run(runtime, &[from, &packed])?;
    Ok(packed)
}

/// Copies an operand so that each line starts at a multiple of 16 bytes, for matrix units.
fn align(runtime: &Runtime, dtype: DType, product: &mut Product, operand: usize, from: &Buffer) -> Result<Buffer> {
    let lines = Lines::of(product, operand);

    // The kernel takes the copy as a `Product`, whose a and out have a row for each line.
    let piece = 16 / dtype.size();
    let pitch = lines.length.next_multiple_of(piece);
    let mut copy = Product { m: lines.count, n: lines.length, k: 1, windowed: None, ..product.clone() };
    copy.matrices[A] = Matrix { offset: product.matrices[operand].offset, row: lines.stride, column: lines.step };
    copy.matrices[OUT] = Matrix { offset: 0, row: pitch as isize, column: 1 };
    let mut elements = lines.count * pitch;
    for (axis, copied) in product.batch.iter_mut().zip(&mut copy.batch).rev() {
        // An operand that the batches share is copied once.
        let is_shared = axis.strides[operand] == 0;
        let size = if is_shared { 1 } else { axis.size };
        let stride = if is_shared { 0 } else { elements as isize };
        *copied = BatchAxis { size, strides: [axis.strides[operand], 0, 0, stride] };
        axis.strides[operand] = stride;
        elements = elements.saturating_mul(size);
    }
    let lines_are_rows = lines.along_k == (operand == A);
    product.matrices[operand] = match lines_are_rows {
        true => Matrix { offset: 0, row: pitch as isize, column: 1 },
        false => Matrix { offset: 0, row: 1, column: pitch as isize },
    };

    let bytes = elements.saturating_mul(dtype.size());
    let aligned = runtime.allocate(bytes)?;
    let program = Key::Align(dtype).program(runtime)?;
    let kernel = program.kernel("align")?;
    let group_size = allowed_group_size(kernel, USUAL_ITEMS);
    let pieces_per_line = pitch / piece;
    let columns = pieces_per_line.next_power_of_two().min(group_size).min(32);
    let rows = group_size / columns;
    let groups = lines.count.div_ceil(rows) * pieces_per_line.div_ceil(columns) * copy.batches();
    let launch = Launch {
        kernel,
        arguments: Arguments { work_tile: [rows as u16, columns as u16], ..Arguments::new(&copy) },
        epilogue: None,
        window: None,
        grid: Grid { groups, group_size },
        cost: Cost::new(2 * bytes as u64, 0),
    };
    launch.run(runtime, &[from, &aligned])?;
    Ok(aligned)
}
