//! Matrices of quantised weights: loading them, dequantising them, and `linear` with them.
//!
//! A matrix is packed as `src/quantization` describes. A large one is split by rows into *parts*, each in its own
//! buffer.

use std::ops::Range;

use super::linear::{CONVERTED_BYTES, linear, pending_product};
use super::vjp::{InputGradients, Spec, Vjp, track_of};
use super::{Tensor, cat_columns, download, pad, upload};
use crate::buffer::Buffer;
use crate::layout::Shape;
use crate::plan::gemm::{ADDEND, Matrix, Product};
use crate::plan::{Expand, Packed, Plan, Rows, Wrap};
use crate::quantization::{Format, PANEL, Quantization, SLICE};
use crate::scratch::scratch;
use crate::{DType, Device, Result};

/// The largest buffer that OpenCL's full profile promises. So a matrix has the same parts on nearly every device.
const MAX_PART_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Quantized {
    pub format: Format,
    pub shape: [usize; 2],
    /// The packed words, as u32. An empty matrix has one empty part.
    pub parts: Vec<Tensor>,
    /// The rows in each part but the last.
    part_rows: usize,
}

impl Quantized {
    /// `read_blocks` gives the blocks of each range of rows, in order. A row is whole blocks, and within the limit.
    pub fn load<B: AsRef<[u8]>>(
        format: Quantization,
        shape: [usize; 2],
        device: &Device,
        mut read_blocks: impl FnMut(Range<usize>) -> Result<B>,
    ) -> Result<Quantized> {
        Quantized::in_parts(format.into(), shape, device, u64::MAX, |rows| {
            format.pack(read_blocks(rows)?.as_ref(), shape[1])
        })
    }

    /// The rows of each matrix in turn, in parts of at most `max_bytes`. They are repacked on the host.
    ///
    /// The matrices have one format, one device and one number of columns.
    pub fn stack(matrices: &[&Quantized], shape: [usize; 2], max_bytes: u64) -> Result<Quantized> {
        let first = matrices[0];
        Quantized::in_parts(first.format, shape, first.device(), max_bytes, |rows| Quantized::repack(matrices, rows))
    }

    /// Some rows of the stack of these matrices, packed on the host as a matrix of their own.
    pub fn repack(matrices: &[&Quantized], rows: Range<usize>) -> Result<Vec<u32>> {
        let format = matrices[0].format;
        let columns = matrices[0].shape[1];
        let planes = format.packing().planes(rows.len(), columns);
        let mut packed = scratch::<u32>(planes.words())?;
        // The row of the stack at which the next source part starts.
        let mut first = 0;
        for matrix in matrices.iter().filter(|matrix| matrix.shape[0] > 0) {
            for (number, part) in matrix.parts.iter().enumerate() {
                let source = format.packing().planes(matrix.rows_in_part(number), columns);
                let wanted = first.max(rows.start)..rows.end.min(first + source.rows);
                if !wanted.is_empty() {
                    let words = download::<u32>(part)?;
                    for row in wanted {
                        source.copy_row(&words, row - first, &planes, &mut packed, row - rows.start);
                    }
                }
                first += source.rows;
            }
        }
        Ok(packed)
    }

    /// A matrix that is packed as one part.
    pub fn of_words(format: Format, shape: [usize; 2], words: Tensor) -> Quantized {
        Quantized { format, shape, parts: vec![words], part_rows: shape[0] }
    }

    /// `pack` gives the packed words of each range of rows, in order.
    pub fn in_parts(
        format: Format,
        shape: [usize; 2],
        device: &Device,
        max_bytes: u64,
        mut pack: impl FnMut(Range<usize>) -> Result<Vec<u32>>,
    ) -> Result<Quantized> {
        let [rows, columns] = shape;
        if rows == 0 || columns == 0 {
            return Ok(Quantized { format, shape, parts: vec![upload(&[], &[0], DType::U32, device)?], part_rows: 1 });
        }
        let max_bytes = device.info().max_allocation.min(MAX_PART_BYTES).min(max_bytes) as usize;
        let max_words = (max_bytes / size_of::<u32>()).saturating_sub(PANEL);
        let fitting_rows = max_words * PANEL / format.packing().planes(PANEL, columns).words();
        // A part is whole panels, unless not even one fits.
        let part_rows = if fitting_rows < PANEL { fitting_rows.max(1) } else { fitting_rows - fitting_rows % PANEL };
        let mut parts = Vec::new();
        for first in (0..rows).step_by(part_rows) {
            let words = pack(first..rows.min(first + part_rows))?;
            // These words are no indices, so `upload` need not look for their bounds.
            let send = |_| device.backend().upload(bytemuck::cast_slice(&words));
            parts.push(Tensor::from_buffer(&[words.len()], DType::U32, device, send)?);
        }
        Ok(Quantized { format, shape, parts, part_rows })
    }

    /// The format and the row length. With the sizes of the parts, it tells this matrix from one that is packed
    /// otherwise.
    pub fn name(&self) -> String {
        format!("{}x{}", self.format, self.shape[1])
    }

    pub fn device(&self) -> &Device {
        self.parts[0].device()
    }

    fn rows_in_part(&self, part: usize) -> usize {
        self.part_rows.min(self.shape[0] - part * self.part_rows)
    }

    /// The length of a row in the packed form, where zeros fill its last slice.
    fn packed_columns(&self) -> usize {
        self.shape[1].next_multiple_of(SLICE)
    }

    /// Runs `work` on each part that has one of `rows`.
    fn for_parts(&self, rows: Range<usize>, work: impl Fn(Packed<'_>) -> Result<()>) -> Result<()> {
        for number in rows.start / self.part_rows..rows.end.div_ceil(self.part_rows) {
            let words = self.parts[number].dense()?;
            work(Packed {
                buffer: words.stored()?.buffer,
                format: self.format,
                first: number * self.part_rows,
                rows: self.rows_in_part(number),
                columns: self.packed_columns(),
            })?;
        }
        Ok(())
    }

    /// A rectangle of the weights as f32. Its columns start at a multiple of `SLICE`.
    pub fn dequantize(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Tensor> {
        self.expanded(&[rows.len(), columns.len()], |output| {
            self.for_parts(rows.clone(), |part| {
                let slices = columns.start / SLICE..columns.end.div_ceil(SLICE);
                let plan = Expand { part, rows: Rows::From(rows.start), count: rows.len(), slices, output };
                self.device().backend().run(&Plan::Expand(plan))
            })
        })
    }

    /// The rows that indices pick, as f32 of `shape`. The indices are known to be in range.
    pub fn pick(&self, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
        self.expanded(shape, |output| {
            let index = index.dense()?;
            self.for_parts(0..self.shape[0], |part| {
                let rows = Rows::Picked(index.stored()?);
                let slices = 0..part.columns / SLICE;
                index.backend().run(&Plan::Expand(Expand { part, rows, count: index.numel(), slices, output }))
            })
        })
    }

    /// An f32 tensor of `shape`, from a buffer in which `expand` writes whole slices.
    fn expanded(&self, shape: &[usize], expand: impl FnOnce(&Buffer) -> Result<()>) -> Result<Tensor> {
        let last = shape.len() - 1;
        let slices = Tensor::produce(&in_whole_slices(shape), DType::F32, self.device(), expand)?;
        Ok(slices.narrow_unchecked(last, 0, shape[last]))
    }

    /// `input @ self.T + bias` in `shape`, for an input of i16. The bias and the result are f32.
    pub fn integer_linear(&self, input: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let product = self.packed_linear(input, None, shape)?;
        Ok(match bias {
            Some(bias) => product.add_unchecked(&bias.expand_unchecked(shape)),
            None => product,
        })
    }

    /// `input @ self.T + bias` in `shape`. The arguments are as for the dense [`linear`].
    pub fn linear(&self, input: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let [n, k] = self.shape;
        let m = input.numel() / k;
        let dtype = input.dtype();
        let values = input.detach();
        // Only the GPU style has kernels that read halves. Elsewhere they would gain nothing.
        if dtype.size() == 2 && input.backend().work_items_to_fill().is_some() {
            // The GEMM adds the bias, before it rounds to a half.
            let bias = bias.map(|bias| bias.cast(dtype));
            let result = self.packed_linear(&values, bias.as_ref().map(Tensor::detach).as_ref(), shape)?;
            let tracks = [input.track(), &track_of(bias.as_ref())];
            return Ok(result.with_vjp(&tracks, |_| self.clone().linear_vjp(input.shape().into(), dtype)));
        }
        let product = if dtype != DType::F64 {
            self.packed_linear(&values.cast(DType::F32), None, shape)?
        } else {
            let values = values.dense()?;
            let of_outputs = |outputs: Range<usize>| {
                linear(&values, &self.dequantize(outputs.clone(), 0..k)?.cast(dtype), None, &[m, outputs.len()])
            };
            self.in_chunks(n, k, PANEL, of_outputs)?.reshape_unchecked(shape)
        };
        let product = product
            .with_vjp(&[input.track(), &track_of(None)], |_| self.clone().linear_vjp(input.shape().into(), dtype));
        let result = match bias {
            Some(bias) => product.add_unchecked(&bias.cast(product.dtype()).expand_unchecked(shape)),
            None => product,
        };
        Ok(result.cast(dtype))
    }

    /// A GEMM that decodes the weights as it reads them. The input is not f64. With one part, the result is lazy.
    fn packed_linear(&self, input: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let k = self.packed_columns();
        let input = &input.zero_padded(k)?.dense()?;
        let m = input.numel() / k;
        let has_integer_a = input.dtype() == DType::I16;
        let mut first_output = 0;
        cat_columns(self.parts.iter().enumerate().map(|(number, part)| {
            let n = self.rows_in_part(number);
            let bias = bias.map(|bias| bias.narrow_unchecked(0, first_output, n));
            first_output += n;
            let mut shape = Shape::from_slice(shape);
            *shape.last_mut().expect("the result has an axis") = n;
            let mut product = Product { has_integer_a, ..Product::of_blocks([m, n, k], self.format) };
            if let Some(layout) = bias.as_ref().map(Tensor::layout) {
                product.matrices[ADDEND] = Matrix { offset: layout.offset as isize, row: 0, column: layout.strides[0] };
            }
            Ok(pending_product([input, &part.dense()?], bias.as_ref(), product, &shape))
        }))
    }

    /// `gradient @ self`. The weights are frozen, so only the input and the bias have gradients.
    fn linear_vjp(self, input_shape: Shape, dtype: DType) -> impl Vjp<Tensor> {
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            let [n, k] = self.shape;
            let m = gradient.numel() / n;
            let gradient = gradient.cast(dtype).dense()?;
            inputs.add(1, || gradient.sum_to(&Spec { shape: Shape::from_slice(&[n]), dtype }))?;
            let of_columns = |columns: Range<usize>| {
                let weights = self.dequantize(0..n, columns.clone())?.cast(dtype);
                linear(&gradient, &weights.t(), None, &[m, columns.len()])
            };
            inputs.add(0, || Ok(self.in_chunks(k, n, SLICE, of_columns)?.reshape_unchecked(&input_shape)))
        }
    }

    /// A product with so many `columns`, each a sum over `depth` weights, computed in chunks of columns.
    ///
    /// Each chunk is launched, and its dequantised weights dropped, before the next. It starts at a multiple of
    /// `alignment`.
    fn in_chunks(
        &self,
        columns: usize,
        depth: usize,
        alignment: usize,
        chunk: impl Fn(Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let max_bytes = (self.device().info().max_allocation / 2).min(CONVERTED_BYTES as u64) as usize;
        let width = (max_bytes / size_of::<f32>() / depth / alignment).max(1) * alignment;
        cat_columns((0..columns).step_by(width).map(|start| chunk(start..columns.min(start + width))?.dense()))
    }
}

impl Tensor {
    /// With zeros behind each row, up to a length of `columns`.
    pub(super) fn zero_padded(&self, columns: usize) -> Result<Tensor> {
        let mut shape = Shape::from_slice(self.shape());
        shape[self.ndim() - 1] = columns;
        pad(self, &vec![0; self.ndim()], &shape, Wrap::Nearest, Some(0.into()))
    }
}

/// The shape with its last axis lengthened to whole slices.
fn in_whole_slices(shape: &[usize]) -> Shape {
    let (columns, others) = shape.split_last().expect("it has an axis");
    others.iter().copied().chain([columns.next_multiple_of(SLICE)]).collect()
}
