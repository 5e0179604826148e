//! Hands one of the GEMM's kernels its arguments, and launches it.

use bytemuck::bytes_of;
use smallvec::SmallVec;

use super::super::common::window;
use super::arguments::{Arguments, ExpressionArguments, window_needs_buffer};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Kernel, Runtime};
use crate::buffer::Buffer;
use crate::plan::Window;
use crate::plan::gemm::{Epilogue, MAX_EPILOGUE_INPUTS};

/// The largest power of two that is at most `wanted` and that the kernel allows.
pub(super) fn allowed_group_size(kernel: &Kernel, wanted: usize) -> usize {
    1 << wanted.min(kernel.max_group_size()).ilog2()
}

/// One launch of a kernel whose last argument is a `Product`.
pub(super) struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub arguments: Arguments,
    pub epilogue: Option<FusedArguments<'a>>,
    pub window: Option<&'a Window>,
    pub grid: Grid,
    pub cost: Cost,
}

/// What a kernel takes if its epilogue has a fused expression.
#[derive(Clone, Copy)]
pub(super) struct FusedArguments<'a> {
    pub epilogue: &'a Epilogue<'a>,
    pub second_output: Option<&'a Buffer>,
    pub values: ExpressionArguments,
}

impl Launch<'_> {
    /// The kernel takes `buffers`, then those of its fused expression if it has one, and then the `Product`.
    pub fn run(self, runtime: &Runtime, buffers: &[&Buffer]) -> Result<()> {
        let mut product = SmallVec::<[u8; 1024]>::from_slice(bytes_of(&self.arguments));
        if let Some(fused) = &self.epilogue {
            product.extend_from_slice(bytes_of(&fused.values));
        }
        let mut product_buffer = None;
        if let Some(window) = self.window {
            product.extend_from_slice(bytes_of(&window::Arguments::new(window)));
            if window_needs_buffer(runtime.info()) {
                product_buffer = Some(runtime.upload(&product)?);
            }
        }

        let mut args: SmallVec<[Arg<'_>; 12]> = buffers.iter().map(|buffer| Arg::Buffer(buffer)).collect();
        if let Some(FusedArguments { epilogue, second_output, .. }) = self.epilogue {
            // A buffer that the kernel does not touch still needs some argument.
            args.push(Arg::Buffer(second_output.unwrap_or(buffers[0])));
            for index in 0..MAX_EPILOGUE_INPUTS {
                let input = epilogue.inputs.get(index).and_then(|input| input.buffer);
                args.push(Arg::Buffer(input.unwrap_or(buffers[0])));
            }
        }
        args.push(product_buffer.as_ref().map_or(Arg::Value(&product), Arg::Buffer));
        runtime.launch(self.kernel, &args, self.grid, self.cost)
    }
}
