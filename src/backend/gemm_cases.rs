//! Matrix products for the tests of both backends, with answers worked out in f64 or in wrapping u64.

use half::{bf16, f16};

use super::Backend;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product};
use crate::{DType, Result};

/// How a test lays a matrix out. Every gap holds NaN, which spoils any sum that takes it in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lay {
    /// Contiguous rows that start at multiples of 16 elements.
    Rows,
    Columns,
    /// Contiguous rows that start anywhere.
    OddRows,
    OddColumns,
    /// Every other element, backwards along all axes.
    Reversed,
    /// One row, repeated by a stride of zero.
    Repeated,
    /// As `Rows`, with one matrix for all of the innermost batch axis.
    Shared,
}

impl Lay {
    fn layout(self, batch: &[usize], rows: usize, columns: usize) -> Layout {
        let (row, column) = (batch.len(), batch.len() + 1);
        let shape = |rows, columns| [batch, &[rows, columns]].concat();
        // A spare position along each batch axis keeps them from merging.
        let dense = |rows, columns| {
            let padded: Vec<_> = batch.iter().map(|size| size + 1).chain([rows, columns]).collect();
            (0..row).fold(Layout::contiguous(&padded), |layout, axis| layout.narrow(axis, 1, batch[axis], 1))
        };
        match self {
            Lay::Rows => {
                dense(rows + 1, columns.next_multiple_of(16)).narrow(row, 1, rows, 1).narrow(column, 0, columns, 1)
            }
            Lay::OddRows => dense(rows, (columns + 1) | 1).narrow(column, 1, columns, 1),
            Lay::Columns => Lay::Rows.layout(batch, columns, rows).transpose(row, column),
            Lay::OddColumns => Lay::OddRows.layout(batch, columns, rows).transpose(row, column),
            Lay::Reversed => {
                let layout = dense(rows, 2 * columns).narrow(column, 2 * columns - 1, columns, -2);
                shape(rows, 0)[..column]
                    .iter()
                    .enumerate()
                    .fold(layout, |all, (axis, &size)| all.narrow(axis, size - 1, size, -1))
            }
            Lay::Repeated => Lay::Rows.layout(&[], 1, columns).broadcast_to(&shape(rows, columns)),
            Lay::Shared => {
                let all = Lay::Rows.layout(batch, rows, columns);
                if row == 0 { all } else { all.narrow(row - 1, 0, 1, 1).broadcast_to(&shape(rows, columns)) }
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Case {
    pub dtype: DType,
    pub batch: Vec<usize>,
    /// m, n and k.
    pub sizes: [usize; 3],
    pub lays: [Lay; 2],
    /// With one, alpha is -2 and beta is 3.
    pub addend: Option<Lay>,
}

/// Bytes after the result, which must stay as they are.
const GUARD_BYTES: usize = 256;

impl Case {
    pub fn new(dtype: DType, sizes: [usize; 3], lays: [Lay; 2]) -> Case {
        Case { dtype, batch: Vec::new(), sizes, lays, addend: None }
    }

    pub fn batched(self, batch: &[usize]) -> Case {
        Case { batch: batch.to_vec(), ..self }
    }

    pub fn adding(self, addend: Lay) -> Case {
        Case { addend: Some(addend), ..self }
    }

    /// Has `run` compute the product, and panics unless every result is right.
    #[track_caller]
    pub fn check(&self, backend: &dyn Backend, run: impl FnOnce(&Gemm<'_>) -> Result<()>) {
        let (dtype, [m, n, k]) = (self.dtype, self.sizes);
        let a = Input::new(dtype, self.lays[0].layout(&self.batch, m, k), 1);
        let b = Input::new(dtype, self.lays[1].layout(&self.batch, k, n), 2);
        let addend = self.addend.map(|lay| Input::new(dtype, lay.layout(&self.batch, m, n), 3));
        let (alpha, beta) = if addend.is_some() { (-2i64, 3i64) } else { (1, 0) };
        let count = self.batch.iter().product::<usize>() * m * n;

        let upload = |bytes: &[u8]| backend.upload(bytes).unwrap();
        let mut bytes = vec![0xFF; count * dtype.size() + GUARD_BYTES];
        let (out, addend_buffer) = (upload(&bytes), addend.as_ref().map(|addend| upload(&addend.bytes)));
        let product = Product::new(&a.layout, &b.layout, addend.as_ref().map(|addend| &addend.layout));
        let (a_buffer, b_buffer) = (&upload(&a.bytes), &upload(&b.bytes));
        let gemm = Gemm {
            b_dtype: dtype,
            epilogue: None,
            dtype,
            product,
            a: a_buffer,
            b: b_buffer,
            addend: addend_buffer.as_ref(),
            out: &out,
            alpha: alpha.into(),
            beta: beta.into(),
        };
        run(&gemm).unwrap_or_else(|error| panic!("{self:?}: {error}"));
        backend.download(&out, 0, &mut bytes).unwrap();
        let (results, guard) = bytes.split_at(count * dtype.size());
        assert!(guard.iter().all(|&byte| byte == 0xFF), "{self:?} wrote past its result");

        // One rounding to the dtype, and the textbook bound on k + 2 roundings of the sum.
        let sum_epsilon = if dtype == DType::F64 { f64::EPSILON } else { f64::from(f32::EPSILON) };
        let epsilon = match dtype {
            DType::F16 => f16::EPSILON.to_f64() / 2.0,
            DType::BF16 => bf16::EPSILON.to_f64() / 2.0,
            _ => 0.0,
        };
        let b_columns = Input { layout: b.layout.clone().transpose(self.batch.len(), self.batch.len() + 1), ..b };
        let (a, b, addend) = (a.words(), b_columns.words(), addend.map_or(vec![0; count], |addend| addend.words()));
        for (place, result) in results.chunks(dtype.size()).map(|bytes| decode(dtype, bytes)).enumerate() {
            let (row, column) = (place / n, place / (m * n) * n + place % n);
            let pairs = a[row * k..][..k].iter().zip(&b[column * k..][..k]);
            if dtype.is_float() {
                let terms = pairs.map(|(&left, &right)| alpha as f64 * f64::from_bits(left) * f64::from_bits(right));
                let first = beta as f64 * f64::from_bits(addend[place]);
                let (sum, size) = terms.fold((first, first.abs()), |(sum, size), term| (sum + term, size + term.abs()));
                let bound = epsilon * sum.abs().max(f16::MIN_POSITIVE.to_f64()) + (k + 2) as f64 * sum_epsilon * size;
                let result = f64::from_bits(result);
                assert!((result - sum).abs() <= bound, "{self:?}: result {place} is {result}, not {sum}");
            } else {
                let sum = pairs.fold(0u64, |sum, (left, &right)| sum.wrapping_add(left.wrapping_mul(right)));
                let sum = sum.wrapping_mul(alpha as u64).wrapping_add(addend[place].wrapping_mul(beta as u64));
                assert_eq!(result, sum & u64::MAX >> (64 - 8 * dtype.size()), "{self:?}: result {place}");
            }
        }
    }
}

struct Input {
    dtype: DType,
    layout: Layout,
    bytes: Vec<u8>,
}

impl Input {
    /// Floats between -1 and 1, or integers with all their bits in use.
    fn new(dtype: DType, layout: Layout, mut state: u64) -> Input {
        let size = dtype.size();
        let mut bytes = vec![0xFF; (layout.last_position() + 1) * size];
        for position in positions(&layout) {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let value = state as i64 as f64 / i64::MAX as f64;
            let bits = match dtype {
                DType::F16 => f16::from_f64(value).to_bits().into(),
                DType::BF16 => bf16::from_f64(value).to_bits().into(),
                DType::F32 => (value as f32).to_bits().into(),
                DType::F64 => value.to_bits(),
                _ => state.swap_bytes(),
            };
            bytes[position * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        Input { dtype, layout, bytes }
    }

    fn words(&self) -> Vec<u64> {
        let size = self.dtype.size();
        positions(&self.layout)
            .into_iter()
            .map(|position| decode(self.dtype, &self.bytes[position * size..][..size]))
            .collect()
    }
}

fn positions(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![layout.offset], |starts, (size, stride)| {
        starts.iter().flat_map(|start| (0..size as isize).map(move |i| start.wrapping_add_signed(i * stride))).collect()
    })
}

/// A float as the bits of an f64, and an integer as its own bits.
fn decode(dtype: DType, bytes: &[u8]) -> u64 {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64().to_bits(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64().to_bits(),
        DType::F32 => f64::from(f32::from_bits(bits as u32)).to_bits(),
        _ => bits,
    }
}

/// Products of every kind, from which a backend picks its own kernels: thin, deep, tiny, batched and strided.
pub(crate) fn assortment(dtype: DType) -> Vec<Case> {
    use Lay::*;
    let case = |sizes, lays| Case::new(dtype, sizes, lays);
    vec![
        case([1, 1, 1], [Rows, Rows]),
        case([70, 50, 45], [OddRows, OddRows]).adding(Repeated),
        case([33, 47, 21], [Reversed, Reversed]).adding(Reversed).batched(&[2, 3]),
        case([20, 18, 40], [Repeated, Repeated]).adding(Columns),
        case([1, 9000, 70], [Rows, Rows]),
        case([1, 300, 9000], [Rows, Columns]).adding(Rows),
        case([2100, 1, 130], [Rows, OddRows]).adding(OddRows),
        case([500, 3, 37], [Columns, Rows]).adding(Rows).batched(&[2]),
        case([3, 5, 150_001], [OddRows, OddColumns]).adding(Rows),
        case([18, 19, 9000], [OddRows, OddRows]),
        case([3, 4, 5], [OddRows, OddRows]).batched(&[9000]),
        case([5, 6, 7], [OddRows, Shared]).adding(OddRows).batched(&[3, 2, 4, 2]),
        case([1, 40, 33], [Rows, Shared]).adding(Rows).batched(&[2, 9]),
        case([40, 1, 33], [Shared, Columns]).adding(Rows).batched(&[2, 9]),
    ]
}
