//! Matrices of quantised weights: loading them, their rows as floats, and products with them.

use std::ops::Range;

use super::linear::{CONVERTED_BYTES, linear, pending_product};
use super::vjp::InputGradients;
use super::vjp::Vjp;
use super::{Tensor, join_columns, upload};
use crate::layout::Shape;
use crate::plan::gemm::Product;
use crate::plan::{Expand, Packed, Plan, Rows};
use crate::quantization::{PANEL, Quantization, SLICE};
use crate::scratch::scratch;
use crate::{DType, Device, Result};

/// The most weights in a row, which then fits a part.
pub(crate) const MOST_QUANTIZED_COLUMNS: usize = 1 << 26;
/// The largest buffer that OpenCL's full profile promises. A matrix so has the same parts on nearly every device.
const PART_BYTES: u64 = 128 << 20;
/// Up to this many rows, halves are multiplied as f32. More are worth expanding the weights for, to reach matrix units.
const FEW_ROWS: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct Quantized {
    pub format: Quantization,
    pub shape: [usize; 2],
    /// The packed words of so many rows each, but for the last. An empty matrix has one empty part.
    pub parts: Vec<Tensor>,
    part_rows: usize,
}

impl Quantized {
    /// `blocks` gives those of each range of rows, in order. A row is whole blocks, and within the limit.
    pub fn load<B: AsRef<[u8]>>(
        format: Quantization,
        shape: [usize; 2],
        device: &Device,
        mut blocks: impl FnMut(Range<usize>) -> Result<B>,
    ) -> Result<Quantized> {
        Quantized::in_parts(format, shape, device, u64::MAX, |rows| format.pack(blocks(rows)?.as_ref(), shape[1]))
    }

    /// The rows of each matrix in turn, by way of the host, in parts of at most `bytes`. They have one format, device and length.
    pub fn stack(matrices: &[&Quantized], shape: [usize; 2], bytes: u64) -> Result<Quantized> {
        let format = matrices[0].format;
        let columns = shape[1];
        Quantized::in_parts(format, shape, matrices[0].device(), bytes, |rows| {
            let planes = format.packing().planes(rows.len(), columns);
            let mut packed = scratch::<u32>(planes.words())?;
            let mut first = 0;
            for matrix in matrices.iter().filter(|matrix| matrix.shape[0] > 0) {
                for (number, part) in matrix.parts.iter().enumerate() {
                    let from = format.packing().planes(matrix.rows_of(number), columns);
                    let shared = first.max(rows.start)..rows.end.min(first + from.rows);
                    let words = if shared.is_empty() { Vec::new() } else { part.to_vec::<u32>()? };
                    shared.for_each(|row| from.copy_row(&words, row - first, &planes, &mut packed, row - rows.start));
                    first += from.rows;
                }
            }
            Ok(packed)
        })
    }

    /// `packed` gives the words of each range of rows, in order.
    fn in_parts(
        format: Quantization,
        shape @ [rows, columns]: [usize; 2],
        device: &Device,
        bytes: u64,
        mut packed: impl FnMut(Range<usize>) -> Result<Vec<u32>>,
    ) -> Result<Quantized> {
        if rows == 0 || columns == 0 {
            return Ok(Quantized { format, shape, parts: vec![upload(&[], &[0], DType::U32, device)?], part_rows: 1 });
        }
        let room = (device.info().max_allocation.min(PART_BYTES).min(bytes) as usize / 4).saturating_sub(PANEL);
        let fitting = room * PANEL / format.packing().planes(PANEL, columns).words();
        let part_rows = if fitting < PANEL { fitting.max(1) } else { fitting - fitting % PANEL };
        let part = |first: usize| {
            let words = packed(first..rows.min(first + part_rows))?;
            upload(bytemuck::cast_slice(&words), &[words.len()], DType::U32, device)
        };
        Ok(Quantized {
            format,
            shape,
            parts: (0..rows).step_by(part_rows).map(part).collect::<Result<_>>()?,
            part_rows,
        })
    }

    /// With the sizes of the parts, this tells it from a matrix of any other form.
    pub fn name(&self) -> String {
        format!("{}x{}", self.format, self.shape[1])
    }

    pub fn device(&self) -> &Device {
        self.parts[0].device()
    }

    fn rows_of(&self, part: usize) -> usize {
        self.part_rows.min(self.shape[0] - part * self.part_rows)
    }

    /// Runs `work` on each part that has one of `rows`.
    fn for_parts(&self, rows: Range<usize>, work: impl Fn(Packed<'_>) -> Result<()>) -> Result<()> {
        (rows.start / self.part_rows..rows.end.div_ceil(self.part_rows)).try_for_each(|number| {
            let words = self.parts[number].dense()?;
            let first = number * self.part_rows;
            let rows = self.rows_of(number);
            let columns = self.shape[1];
            work(Packed { buffer: words.stored()?.buffer, format: self.format, first, rows, columns })
        })
    }

    /// A rectangle of the weights as f32. Its columns are whole slices.
    pub fn expand(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Tensor> {
        Tensor::produce(&[rows.len(), columns.len()], DType::F32, self.device(), |output| {
            self.for_parts(rows.clone(), |part| {
                let count = rows.len();
                let slices = columns.start / SLICE..columns.end / SLICE;
                let plan = Expand { part, rows: Rows::From(rows.start), count, slices, output };
                self.device().backend().run(&Plan::Expand(plan))
            })
        })
    }

    /// The rows that indices pick, which are known to be in range, as f32 of `shape`.
    pub fn pick(&self, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
        Tensor::produce(shape, DType::F32, self.device(), |output| {
            let index = index.dense()?;
            self.for_parts(0..self.shape[0], |part| {
                let rows = Rows::Picked(index.stored()?);
                let slices = 0..part.columns / SLICE;
                index.backend().run(&Plan::Expand(Expand { part, rows, count: index.numel(), slices, output }))
            })
        })
    }

    /// `input @ self.T + bias` in `shape`, on the terms of the dense `linear`.
    pub fn linear(&self, input: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let [outputs, columns] = self.shape;
        let count = input.numel() / columns;
        let dtype = input.dtype();
        let values = input.detach();
        let product = if dtype == DType::F32 || (count <= FEW_ROWS && dtype != DType::F64) {
            self.multiply(&values.cast(DType::F32).dense()?, shape)?
        } else {
            let values = values.dense()?;
            let part = |rows: Range<usize>| {
                linear(&values, &self.expand(rows.clone(), 0..columns)?.cast(dtype), None, &[count, rows.len()])
            };
            self.in_stretches([count, outputs], columns, PANEL, part)?.reshape_unchecked(shape)
        };
        let product = product.with_vjp(&[input.track()], |_| self.clone().rule(input.shape().to_vec(), dtype));
        let sum = bias.map(|bias| product.add_unchecked(&bias.cast(product.dtype()).expand_unchecked(shape)));
        Ok(sum.unwrap_or(product).cast(dtype))
    }

    /// The input is dense f32. With one part, the product is lazy.
    fn multiply(&self, input: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let columns = self.shape[1];
        let input_rows = input.numel() / columns;
        join_columns(self.parts.iter().enumerate().map(|(number, part)| {
            let outputs = self.rows_of(number);
            let mut shape = Shape::from_slice(shape);
            *shape.last_mut().expect("the result has an axis") = outputs;
            let product = Product::of_blocks([input_rows, outputs, columns], self.format);
            Ok(pending_product([input, &part.dense()?], None, product, &shape))
        }))
    }

    /// The weights are frozen, so only the input has a gradient.
    fn rule(self, input: Vec<usize>, dtype: DType) -> impl Vjp<Tensor> {
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            let [outputs, columns] = self.shape;
            let count = gradient.numel() / outputs;
            let gradient = gradient.cast(dtype).dense()?;
            let part = |columns: Range<usize>| {
                let weights = self.expand(0..outputs, columns.clone())?.cast(dtype);
                linear(&gradient, &weights.t(), None, &[count, columns.len()])
            };
            inputs.add(0, || Ok(self.in_stretches([count, columns], outputs, SLICE, part)?.reshape_unchecked(&input)))
        }
    }

    /// A matrix whose columns are each a sum over `depth` weights, made in stretches that are multiples of `unit`. Each is
    /// launched, and its expanded weights dropped, before the next.
    fn in_stretches(
        &self,
        shape: [usize; 2],
        depth: usize,
        unit: usize,
        stretch: impl Fn(Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let floats = (self.device().info().max_allocation / 2).min(CONVERTED_BYTES as u64) as usize / 4;
        let step = (floats / depth / unit).max(1) * unit;
        join_columns((0..shape[1]).step_by(step).map(|start| stretch(start..shape[1].min(start + step))?.dense()))
    }
}
