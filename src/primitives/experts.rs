//! A stack of experts' matrices, and the grouped GEMM in which each row takes the matrix of its own expert.

use super::linear::{linear, pending_product};
use super::vjp::{InputGradients, Vjp};
use super::{Indices, Quantized, Tensor, cat, download, gather, stack, upload};
use crate::layout::Layout;
use crate::plan::Plan;
use crate::plan::gemm::{Gemm, Product, Routes};
use crate::quantization::{Format, PANEL, SLICE};
use crate::scratch::scratch;
use crate::{DType, Device, Result};

/// A stack is one buffer wherever it can be, since each part takes a launch and rules out an epilogue.
const MAX_PART_BYTES: u64 = 1 << 30;

/// `[experts, outputs, inputs]`, with no size of zero.
#[derive(Debug, Clone)]
pub(crate) struct Experts {
    pub shape: [usize; 3],
    /// `None` for floats.
    pub format: Option<Format>,
    /// Consecutive experts, along the first axis. Floats have three axes and one dtype. Quantised weights are u32, with
    /// a row of [`Experts::packed_words`] for each expert.
    pub parts: Vec<Tensor>,
}

/// Which expert each row of an input takes.
#[derive(Debug, Clone)]
pub(crate) struct RowExperts {
    /// Dense i64, as [`Routes::is_grouped`] describes it.
    pub table: Tensor,
    pub is_grouped: bool,
}

impl Experts {
    /// The words of one packed matrix, with the padding that keeps the next one aligned.
    pub fn packed_words(format: Format, [_, outputs, inputs]: [usize; 3]) -> usize {
        format.packing().planes(outputs, inputs).words().next_multiple_of(PANEL)
    }

    /// How many experts of so many bytes each go in one part.
    pub fn per_part(bytes: usize, device: &Device) -> usize {
        (device.info().max_allocation.min(MAX_PART_BYTES) as usize / bytes).max(1)
    }

    /// `pack` gives the packed words of each expert, in order.
    pub fn quantized(
        format: Format,
        shape: [usize; 3],
        device: &Device,
        mut pack: impl FnMut(usize) -> Result<Vec<u32>>,
    ) -> Result<Experts> {
        let stride = Experts::packed_words(format, shape);
        let per_part = Experts::per_part(stride * size_of::<u32>(), device);
        let mut parts = Vec::new();
        for first in (0..shape[0]).step_by(per_part) {
            let count = per_part.min(shape[0] - first);
            let mut words = scratch::<u32>(count * stride)?;
            for (expert, into) in (first..).zip(words.chunks_exact_mut(stride)) {
                let packed = pack(expert)?;
                into[..packed.len()].copy_from_slice(&packed);
            }
            let send = |_| device.backend().upload(bytemuck::cast_slice(&words));
            parts.push(Tensor::from_buffer(&[count, stride], DType::U32, device, send)?);
        }
        Ok(Experts { shape, format: Some(format), parts })
    }

    /// The format and the size of a matrix, which tell this stack from one that is packed otherwise.
    pub fn name(&self) -> Option<String> {
        self.format.map(|format| format!("{format}x{}x{}", self.shape[1], self.shape[2]))
    }

    pub fn device(&self) -> &Device {
        self.parts[0].device()
    }

    /// The dtype of its floats, or the one that its blocks expand to.
    pub fn dtype(&self) -> DType {
        if self.format.is_some() { DType::F32 } else { self.parts[0].dtype() }
    }

    /// Each part, with the number of its first expert.
    fn numbered_parts(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.parts.iter().scan(0, |next, part| Some((std::mem::replace(next, *next + part.shape()[0]), part)))
    }

    /// One expert's matrix as floats.
    pub fn matrix(&self, expert: usize) -> Result<Tensor> {
        let (first, part) = self.numbered_parts().take_while(|&(first, _)| first <= expert).last().expect("0 is one");
        let stored = part.select_unchecked(0, expert - first);
        let [_, outputs, inputs] = self.shape;
        match self.format {
            Some(format) => Quantized::of_words(format, [outputs, inputs], stored).dequantize(0..outputs, 0..inputs),
            None => Ok(stored),
        }
    }

    /// Multiplies each row of `input`, which is `[rows, inputs]` and not empty, by its expert's transpose.
    pub fn linear(&self, input: &Tensor, experts: &RowExperts) -> Result<Tensor> {
        let dtype = input.dtype();
        let reads_halves = self.format.is_some() && input.backend().work_items_to_fill().is_some();
        let values = input.detach();
        // No kernel converts to or from f64 as it reads.
        let result = if (dtype == DType::F64) != (self.dtype() == DType::F64) {
            let product = |expert, rows: &Tensor| times_transpose(rows, &self.matrix(expert)?.detach());
            Groups::download(experts)?.map_rows(&values, product)?
        } else if dtype == self.dtype() || reads_halves {
            self.grouped_gemm(&values, experts)?
        } else {
            self.grouped_gemm(&values.cast(DType::F32), experts)?.cast(dtype)
        };
        let tracks = Vec::from_iter([input].into_iter().chain(&self.parts).map(Tensor::track));
        Ok(result.with_vjp(&tracks, |_| self.clone().linear_vjp(input.clone(), experts.clone())))
    }

    /// The kernels can read these weights beside the input. With one part, the result is lazy.
    fn grouped_gemm(&self, input: &Tensor, experts: &RowExperts) -> Result<Tensor> {
        let [count, n, k] = self.shape;
        let m = input.shape()[0];
        let k = if self.format.is_some() { k.next_multiple_of(SLICE) } else { k };
        // The experts of one token share its row.
        let is_one_row = !experts.is_grouped && input.layout().strides[0] == 0;
        let rows = if is_one_row { input.narrow_unchecked(0, 0, 1) } else { input.clone() };
        let input = rows.zero_padded(k)?.dense()?.expand_unchecked(&[m, k]);

        let product_with = |first: usize, part: &Tensor| {
            let layout = part.layout();
            let matrix = match self.format {
                Some(_) => Layout::contiguous(&[n, k]),
                None => part.select_unchecked(0, 0).layout().clone(),
            };
            let routes = Routes {
                is_grouped: experts.is_grouped,
                experts: count,
                first,
                held: layout.shape[0],
                stride: if layout.shape[0] == 1 { 0 } else { layout.strides[0] },
            };
            let product = Product::new(input.layout(), &matrix.transpose(0, 1), None);
            Product { blocks: self.format, routes: Some(routes), ..product }
        };
        let readable = |part: &Tensor| if self.format.is_some() { part.dense() } else { Ok(part.detach()) };
        if let [part] = &self.parts[..] {
            let part = readable(part)?;
            return Ok(pending_product([&input, &part], Some(&experts.table), product_with(0, &part), &[m, n]));
        }
        Tensor::produce(&[m, n], input.dtype(), input.device(), |out| {
            self.numbered_parts().try_for_each(|(first, part)| {
                let part = readable(part)?;
                input.backend().run(&Plan::Gemm(Gemm {
                    dtype: input.dtype(),
                    product: product_with(first, &part),
                    a: input.stored()?.buffer,
                    b: part.stored()?.buffer,
                    addend: Some(experts.table.stored()?.buffer),
                    out,
                    alpha: 1.into(),
                    beta: 0.into(),
                    b_dtype: part.dtype(),
                    epilogue: None,
                    second_output: None,
                }))
            })
        })
    }

    /// It waits for the table, and then takes ordinary products for each chosen expert.
    fn linear_vjp(self, input: Tensor, experts: RowExperts) -> impl Vjp<Tensor> {
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            let groups = Groups::download(&experts)?;
            let by_weights = |expert, rows: &Tensor| times_transpose(rows, &self.matrix(expert)?.t());
            inputs.add(0, || groups.map_rows(&gradient, by_weights))?;
            let of_expert =
                |expert: usize| match groups.rows_of(expert, &gradient)?.zip(groups.rows_of(expert, &input)?) {
                    Some((gradient, input)) => Ok(gradient.t().matmul_unchecked(&input)?.cast(self.dtype())),
                    None => Ok(Tensor::zeros_unchecked(&self.shape[1..], self.dtype(), self.device())),
                };
            for (number, (first, part)) in self.numbered_parts().enumerate() {
                inputs.add(1 + number, || {
                    let matrices = (first..first + part.shape()[0]).map(of_expert).collect::<Result<Vec<_>>>()?;
                    stack(&Vec::from_iter(&matrices), 0, self.dtype())
                })?;
            }
            Ok(())
        }
    }
}

fn times_transpose(rows: &Tensor, matrix: &Tensor) -> Result<Tensor> {
    linear(rows, matrix, None, &[rows.shape()[0], matrix.shape()[0]])
}

/// The rows of each expert, as the host knows them. The list may end before the experts that have none.
struct Groups(Vec<Vec<i64>>);

impl Groups {
    fn download(experts: &RowExperts) -> Result<Groups> {
        let table = download::<i64>(&experts.table)?;
        if experts.is_grouped {
            return Ok(Groups(table.windows(2).map(|ends| Vec::from_iter(ends[0]..ends[1])).collect()));
        }
        let mut groups = vec![Vec::new(); table.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(table).for_each(|(row, expert)| groups[expert as usize].push(row));
        Ok(Groups(groups))
    }

    /// `None` if the expert has no rows.
    fn rows_of(&self, expert: usize, matrix: &Tensor) -> Result<Option<Tensor>> {
        let rows = self.0.get(expert).filter(|rows| !rows.is_empty());
        rows.map(|rows| select_rows(matrix, upload_indices(rows, matrix.device())?)).transpose()
    }

    /// Replaces each expert's rows of a matrix by what `work` makes of them.
    fn map_rows(&self, matrix: &Tensor, work: impl Fn(usize, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let mut results = Vec::new();
        for expert in 0..self.0.len() {
            if let Some(rows) = self.rows_of(expert, matrix)? {
                results.push(work(expert, &rows)?.dense()?);
            }
        }
        let count = matrix.shape()[0];
        let mut places = vec![0; count];
        (0..).zip(self.0.iter().flatten()).for_each(|(place, &row)| places[row as usize] = place);
        let grouped = cat(&Vec::from_iter(&results), 0, &[count, results[0].shape()[1]], matrix.dtype())?;
        select_rows(&grouped, upload_indices(&places, matrix.device())?)
    }
}

fn upload_indices(indices: &[i64], device: &Device) -> Result<Tensor> {
    upload(bytemuck::cast_slice(indices), &[indices.len()], DType::I64, device)
}

/// The indices are a vector, and are in range.
fn select_rows(matrix: &Tensor, index: Tensor) -> Result<Tensor> {
    let shape = [index.numel(), matrix.shape()[1]][..].into();
    gather(matrix, &Indices { axis: 0, size: matrix.shape()[0], shape, index, slices: true })
}
