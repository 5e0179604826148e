//! The host's side of `Product` in `common.cl`, which is the last argument of every kernel.

use bytemuck::{Pod, Zeroable};

use super::super::common::window;
use crate::DeviceInfo;
use crate::plan::gemm::{
    ADDEND, B, BatchAxis, Epilogue, MAX_EPILOGUE_INPUTS, MAX_EPILOGUE_SCALARS, Matrix, Product, Routes,
};

/// The start of `Product`, which every program has.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Arguments {
    /// m, n and k.
    pub sizes: [u64; 3],
    pub split_depth: u64,
    pub batches: u32,
    pub inner_batches: u32,
    pub splits: u32,
    /// Rows and columns.
    pub work_tile: [u16; 2],
    /// Alpha and beta.
    pub factors: [u64; 2],
    /// A `View` each for a, b, the addend and the output.
    pub views: [[i64; 5]; 4],
}

const POINTER_BYTES: usize = size_of::<u64>();
const _: () = assert!(size_of::<Arguments>() + 4 * POINTER_BYTES <= 256, "the least that a device may allow");

impl Arguments {
    /// For a product with at most two batch axes, and no split-K.
    pub fn new(product: &Product) -> Arguments {
        const NO_AXIS: BatchAxis = BatchAxis { size: 1, strides: [0; 4] };
        let mut axes = product.batch.iter().rev().copied();
        let inner = axes.next().unwrap_or(NO_AXIS);
        let outer = axes.next().unwrap_or(NO_AXIS);
        let view = |matrix: usize| {
            let Matrix { offset, row, column } = product.matrices[matrix];
            [offset, row, column, outer.strides[matrix], inner.strides[matrix]].map(|number| number as i64)
        };
        let mut views = std::array::from_fn(view);
        if let Some(Routes { is_grouped, first, held, stride, .. }) = product.routes {
            // As `routes.cl` reads them.
            views[ADDEND] = [first as i64, held as i64, is_grouped.into(), 0, 0];
            views[B][4] = stride as i64;
        }
        Arguments {
            sizes: [product.m, product.n, product.k].map(|size| size as u64),
            split_depth: product.k as u64,
            batches: product.batches() as u32,
            inner_batches: inner.size as u32,
            splits: 1,
            work_tile: [0; 2],
            factors: [0; 2],
            views,
        }
    }
}

/// What follows [`Arguments`] in a program whose epilogue has a fused expression.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ExpressionArguments {
    /// The offset, the row stride and the column stride of each.
    inputs: [[i64; 3]; MAX_EPILOGUE_INPUTS],
    scalars: [u64; MAX_EPILOGUE_SCALARS],
    applies_expression: u32,
    /// The step that goes to the second output, or -1.
    second_step: i32,
}

impl ExpressionArguments {
    pub fn new(epilogue: &Epilogue<'_>, second_step: Option<u8>, transposed: bool, applies_expression: bool) -> Self {
        let mut arguments = ExpressionArguments {
            applies_expression: applies_expression.into(),
            second_step: second_step.map_or(-1, i32::from),
            ..Zeroable::zeroed()
        };
        arguments.scalars[..epilogue.scalars.len()].copy_from_slice(epilogue.scalars);
        let row_axis = usize::from(transposed);
        for (index, input) in epilogue.inputs.iter().enumerate() {
            let strides = &input.layout.strides;
            arguments.inputs[index] =
                [input.layout.offset as i64, strides[row_axis] as i64, strides[1 - row_axis] as i64];
        }
        arguments
    }
}

/// What a program with an expression needs of a device's `max_parameter_size`.
pub(super) const FUSED_ARGUMENT_BYTES: usize =
    size_of::<Arguments>() + size_of::<ExpressionArguments>() + (5 + MAX_EPILOGUE_INPUTS) * POINTER_BYTES;

/// Whether `Product` with a window is too large for this device's kernel arguments, and goes in a buffer.
pub(super) fn window_needs_buffer(info: &DeviceInfo) -> bool {
    FUSED_ARGUMENT_BYTES + size_of::<window::Arguments>() > info.max_parameter_size
}
