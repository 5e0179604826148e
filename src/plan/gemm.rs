//! The GEMM: out = alpha * a * b + beta * addend, for each batch.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Action, Fused, Input, Map, Strided, Window};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::quantization::Format;
use crate::{DType, Scalar};

/// The places of the four matrices in [`Product::matrices`] and [`BatchAxis::strides`].
pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const ADDEND: usize = 2;
pub(crate) const OUT: usize = 3;

/// The matrices have one dtype, which is not `Bool`, except that b may be narrower or quantised, and that a may then
/// be i16.
#[derive(Clone)]
pub(crate) struct Gemm<'a> {
    pub dtype: DType,
    pub product: Product,
    pub a: &'a Buffer,
    pub b: &'a Buffer,
    /// Absent where beta is zero. A product with [`Routes`] has their table here, and adds nothing.
    pub addend: Option<&'a Buffer>,
    /// Fresh, and shared with no input.
    pub out: &'a Buffer,
    pub alpha: Scalar,
    pub beta: Scalar,
    /// `dtype`; or f16 or bf16 where that is f32, and then each element of b is converted as it is read. Blocks are
    /// u32.
    pub b_dtype: DType,
    pub epilogue: Option<&'a Epilogue<'a>>,
    /// It counts only with an epilogue.
    pub second_output: Option<SecondOutput<'a>>,
}

/// A value on the way from the product to the epilogue's result, which is stored too: for example, a GELU's input.
#[derive(Clone, Copy)]
pub(crate) struct SecondOutput<'a> {
    /// One of the epilogue's [`Expression::steps_from_product`](super::Expression::steps_from_product).
    pub step: u8,
    /// Fresh, and laid out as [`Gemm::out`] is.
    pub buffer: &'a Buffer,
}

/// Elementwise work on a float product, whose one result is stored in place of the product's.
///
/// Its shape is [m, batches * n]: the only batches are a convolution's groups, which lie side by side. Its result has
/// the product's dtype. `Action::Product` is what would have been stored, after rounding. It reads no positions, and at
/// most [`MAX_EPILOGUE_INPUTS`] inputs and [`MAX_EPILOGUE_SCALARS`] scalars.
pub(crate) type Epilogue<'a> = Fused<'a>;

pub(crate) const MAX_EPILOGUE_INPUTS: usize = 6;
pub(crate) const MAX_EPILOGUE_SCALARS: usize = 8;

impl Gemm<'_> {
    pub fn a_dtype(&self) -> DType {
        if self.product.has_integer_a { DType::I16 } else { self.dtype }
    }

    /// Alpha and beta, as the bits of an accumulator.
    pub fn factors(&self) -> [u64; 2] {
        let beta = if self.addend.is_some() && self.product.routes.is_none() { self.beta } else { 0.into() };
        [self.alpha, beta].map(|factor| factor.to_word(self.dtype.computed_in()))
    }

    /// What is read and written, with each element of a batch's matrices counted once.
    pub fn bytes(&self) -> usize {
        let Product { m, n, k, .. } = self.product;
        let mut elements = [m, n].map(|lines| lines.saturating_mul(k));
        if let Some(windowed) = &self.product.windowed {
            let channels = if windowed.is_depthwise { n } else { windowed.window.channels };
            elements[windowed.operand()] = windowed.window.pixels() * channels;
        }
        if let Some(format) = self.product.blocks {
            elements[B] = format.packing().planes(n, k).words();
        }
        let a_bytes = elements[A].saturating_mul(self.a_dtype().size());
        let matrices_of_b = self.product.routes.map_or(1, |routes| routes.most_chosen(m));
        let b_bytes = elements[B].saturating_mul(matrices_of_b * self.b_dtype.size());
        let read = a_bytes.saturating_add(b_bytes).saturating_mul(self.product.batches());
        let outputs = 1 + usize::from(self.second_output.is_some());
        let results = outputs * self.product.results() * self.dtype.size();
        read.saturating_add(results).saturating_add(self.epilogue.map_or(0, Fused::bytes_read))
    }

    /// Hands `run` the epilogue, if there is one, as a plan of its own that works in place on the stored product.
    pub fn with_epilogue_as_map<R>(&self, run: impl FnOnce(Map<'_>) -> R) -> Option<R> {
        let epilogue = self.epilogue?;
        let stored = Strided { buffer: self.out, dtype: self.dtype, layout: Layout::contiguous(epilogue.shape) };
        let mut expression = epilogue.expression.clone();
        let mut inputs = Vec::new();
        // A map's inputs come in the order of their steps.
        for step in &mut expression.steps {
            let input = match step.action {
                Action::Load(input) => Input { ..epilogue.inputs[usize::from(input)] },
                Action::Product => Input { buffer: Some(self.out), dtype: self.dtype, layout: &stored.layout },
                _ => continue,
            };
            step.action = Action::Load(inputs.len() as u8);
            inputs.push(input);
        }
        let mut outputs = vec![stored.clone()];
        if let Some(SecondOutput { step, buffer }) = self.second_output {
            expression.results.push(step);
            outputs.push(Strided { buffer, ..stored.clone() });
        }
        let fused = Fused { expression: &expression, inputs: &inputs, ..*epilogue };
        Some(run(Map { fused, outputs: &outputs }))
    }
}

/// Where one matrix lies in its buffer, in elements. An axis of size 1 has the stride 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub offset: isize,
    pub row: isize,
    pub column: isize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchAxis {
    pub size: usize,
    pub strides: [isize; 4],
}

/// The operand that makes a convolution an implicit GEMM: a window's im2col matrix, which is never stored.
/// Of its [`Matrix`], only the offset counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Windowed {
    pub window: Window,
    /// Whether k goes along the positions, as in the gradient of the weights, and not along the taps and channels.
    pub sums_positions: bool,
    /// Each column of the result then has a matrix a of its own, one element further on than the last one's. The
    /// window has one channel, b is dense, the addend is one row, alpha and beta are 1, and there are no batches.
    pub is_depthwise: bool,
}

impl Windowed {
    pub fn operand(&self) -> usize {
        if self.sums_positions && !self.is_depthwise { B } else { A }
    }
}

/// What makes a product a grouped GEMM: b has a matrix for each expert, and a table of i64 on the device says which one
/// each row of a takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Routes {
    /// If so, the rows are in the order of their experts, and the table has each expert's first row and then m.
    /// Otherwise it has each row's expert.
    pub is_grouped: bool,
    /// The experts in all.
    pub experts: usize,
    /// The first of those that b holds. The rows of any others are left alone.
    pub first: usize,
    /// How many it holds.
    pub held: usize,
    /// The elements of b from one expert's matrix to the next.
    pub stride: isize,
}

impl Routes {
    /// The most matrices of b that so many rows can read.
    pub fn most_chosen(self, rows: usize) -> usize {
        if self.is_grouped { self.held.min(rows) } else { rows }
    }
}

/// The geometry of [m, k] times [k, n]. No size is zero.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub matrices: [Matrix; 4],
    /// Outermost first. As `new` leaves them, each batch's results are m * n neighbours, in this order.
    pub batch: SmallVec<[BatchAxis; 2]>,
    pub windowed: Option<Box<Windowed>>,
    /// The format of a b that is the transpose of packed weights, which fill its buffer. Its [`Matrix`] is as if they
    /// were floats. Then a is dense, and there is no addend, window or batch. The result is f32, or in the GPU style
    /// also f16 or bf16.
    pub blocks: Option<Format>,
    /// Whether the a of such a product is i16. The result is then f32.
    pub has_integer_a: bool,
    /// With these there is no addend, window or batch. The rows of a are dense, or are all the same dense row.
    pub routes: Option<Routes>,
}

impl Product {
    /// The layouts have the same batch axes, and the result is contiguous.
    ///
    /// Batch axes are merged where they can be, and batches that share one operand become one larger matrix.
    pub fn new(a: &Layout, b: &Layout, addend: Option<&Layout>) -> Product {
        let axes = a.shape.len() - 2;
        let m = a.shape[axes];
        let k = a.shape[axes + 1];
        let n = b.shape[axes + 1];
        let mut shape = a.shape.clone();
        shape[axes + 1] = n;
        let out = Layout::contiguous(&shape);
        let layouts = [a, b, addend.unwrap_or(&out), &out];
        let strides = |axis| layouts.map(|layout| if layout.shape[axis] == 1 { 0 } else { layout.strides[axis] });
        let rows = strides(axes);
        let columns = strides(axes + 1);
        let matrices =
            std::array::from_fn(|i| Matrix { offset: layouts[i].offset as isize, row: rows[i], column: columns[i] });

        let mut batch = SmallVec::<[BatchAxis; 2]>::new();
        for axis in (0..axes).filter(|&axis| shape[axis] > 1) {
            let inner = BatchAxis { size: shape[axis], strides: strides(axis) };
            match batch.last_mut() {
                Some(outer) if outer.strides == inner.strides.map(|stride| stride * inner.size as isize) => {
                    *outer = BatchAxis { size: outer.size * inner.size, ..inner };
                }
                _ => batch.push(inner),
            }
        }
        let product = Product::of_matrices([m, n, k], matrices, batch);
        let into_columns = || Some(product.transposed().batch_as_rows()?.transposed());
        product.batch_as_rows().or_else(into_columns).unwrap_or(product)
    }

    /// Both operands are plain matrices.
    pub fn of_matrices([m, n, k]: [usize; 3], matrices: [Matrix; 4], batch: SmallVec<[BatchAxis; 2]>) -> Product {
        Product { m, n, k, matrices, batch, windowed: None, blocks: None, has_integer_a: false, routes: None }
    }

    /// Dense rows times the transpose of `n` rows of quantised weights.
    pub fn of_blocks([m, n, k]: [usize; 3], format: impl Into<Format>) -> Product {
        let a = Layout::contiguous(&[m, k]);
        let b = Layout::contiguous(&[n, k]);
        Product { blocks: Some(format.into()), ..Product::new(&a, &b.transpose(0, 1), None) }
    }

    /// Turns the innermost batch axis into more rows, if it shares b and the other matrices' rows run on evenly.
    fn batch_as_rows(&self) -> Option<Product> {
        let BatchAxis { size, strides } = *self.batch.last().filter(|axis| axis.strides[B] == 0)?;
        let mut folded = Product { m: self.m * size, ..self.clone() };
        folded.batch.pop();
        for place in [A, ADDEND, OUT] {
            let row = &mut folded.matrices[place].row;
            if self.m == 1 {
                *row = strides[place];
            } else if strides[place] != *row * self.m as isize {
                return None;
            }
        }
        Some(folded)
    }

    /// With the operands swapped: the transpose of a * b is the transpose of b times that of a. Both are plain
    /// matrices.
    pub fn transposed(&self) -> Product {
        let mut matrices = self.matrices.map(|matrix| Matrix { row: matrix.column, column: matrix.row, ..matrix });
        matrices.swap(A, B);
        let mut batch = self.batch.clone();
        batch.iter_mut().for_each(|axis| axis.strides.swap(A, B));
        Product::of_matrices([self.n, self.m, self.k], matrices, batch)
    }

    /// The product that kernels and tiles are chosen for. With routes, each chosen expert is a batch that has an even
    /// share of the rows, since the host does not know the real shares.
    pub fn evenly_routed(&self) -> Cow<'_, Product> {
        let Some(routes) = self.routes else { return Cow::Borrowed(self) };
        let m = if routes.is_grouped { self.m.div_ceil(routes.experts) } else { 1 };
        let experts = BatchAxis { size: routes.most_chosen(self.m), strides: [0, routes.stride, 0, 0] };
        Cow::Owned(Product { m, batch: SmallVec::from_slice(&[experts]), ..self.clone() })
    }

    /// The window that this operand is, if it is one.
    pub fn window(&self, operand: usize) -> Option<&Window> {
        self.windowed.as_ref().filter(|windowed| windowed.operand() == operand).map(|windowed| &windowed.window)
    }

    pub fn is_depthwise(&self) -> bool {
        self.windowed.as_ref().is_some_and(|windowed| windowed.is_depthwise)
    }

    pub fn batches(&self) -> usize {
        self.batch.iter().map(|axis| axis.size).product()
    }

    /// The elements of the output, in all batches.
    pub fn results(&self) -> usize {
        self.batches() * self.m * self.n
    }

    /// Multiplications in all.
    pub fn work(&self) -> usize {
        self.results().saturating_mul(self.k)
    }

    /// Keeps `len` positions of a batch axis, from `start` on. An axis of size 1 is removed.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Product {
        let mut part = self.clone();
        for (matrix, stride) in part.matrices.iter_mut().zip(self.batch[axis].strides) {
            matrix.offset += start as isize * stride;
        }
        part.batch[axis].size = len;
        part.batch.retain(|axis| axis.size > 1);
        part
    }

    /// The matrices of the batch with this number.
    pub fn matrices_of(&self, mut batch: usize) -> [Matrix; 4] {
        let mut matrices = self.matrices;
        for axis in self.batch.iter().rev() {
            for (matrix, stride) in matrices.iter_mut().zip(axis.strides) {
                matrix.offset += (batch % axis.size) as isize * stride;
            }
            batch /= axis.size;
        }
        matrices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(a: Layout, b: Layout) -> (Vec<usize>, usize, usize) {
        let product = Product::new(&a, &b, None);
        (product.batch.iter().map(|axis| axis.size).collect(), product.m, product.n)
    }

    #[test]
    fn batches_that_share_an_operand_become_one_matrix() {
        let dense = Layout::contiguous;
        assert_eq!(sizes(dense(&[2, 3, 4, 5]), dense(&[5, 6]).broadcast_to(&[2, 3, 5, 6])), (vec![], 24, 6));
        assert_eq!(sizes(dense(&[4, 5]).broadcast_to(&[7, 4, 5]), dense(&[7, 5, 1])), (vec![], 4, 7));
        assert_eq!(sizes(dense(&[2, 3, 1, 5]), dense(&[2, 1, 5, 6]).broadcast_to(&[2, 3, 5, 6])), (vec![2], 3, 6));
    }

    #[test]
    fn batch_axes_merge_only_where_every_matrix_allows_it() {
        let dense = Layout::contiguous;
        assert_eq!(sizes(dense(&[2, 3, 4, 5]), dense(&[2, 3, 5, 6])), (vec![6], 4, 6));
        assert_eq!(sizes(dense(&[2, 4, 3, 5]).transpose(1, 2), dense(&[2, 3, 5, 6])), (vec![2, 3], 4, 6));
        assert_eq!(sizes(dense(&[3, 5, 4]).transpose(1, 2), dense(&[5, 6]).broadcast_to(&[3, 5, 6])), (vec![3], 4, 6));
    }
}
