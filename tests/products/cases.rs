//! Matrix products, with answers worked out in f64 or in wrapping u64. The crate's unit tests include this file too.

use half::{bf16, f16};

use crate::{DType, Device, Result, Slice, Tensor};

/// How a test lays a matrix out. Every gap holds NaN, which spoils any sum that takes it in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lay {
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
    RepeatedColumn,
    /// As `Rows`, with one matrix for all of the innermost batch axis.
    Shared,
}

impl Lay {
    /// A batch of matrices, as a view of the contiguous tensor that `storage` makes in the shape that it is asked for.
    fn view(
        self,
        batch: &[usize],
        [rows, columns]: [usize; 2],
        storage: &dyn Fn(&[usize]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let row = batch.len();
        let column = batch.len() + 1;
        let shape = [batch, &[rows, columns]].concat();
        // A spare position along each batch axis keeps them from merging.
        let dense = |rows, columns| {
            let padded: Vec<_> = batch.iter().map(|size| size + 1).chain([rows, columns]).collect();
            (0..row).try_fold(storage(&padded)?, |all, axis| all.narrow(axis, 1, batch[axis]))
        };
        let transposed = |lay: Lay| lay.view(batch, [columns, rows], storage)?.transpose(row, column);
        match self {
            Lay::Rows => {
                dense(rows + 1, columns.next_multiple_of(16))?.narrow(row, 1, rows)?.narrow(column, 0, columns)
            }
            Lay::OddRows => dense(rows, (columns + 1) | 1)?.narrow(column, 1, columns),
            Lay::Columns => transposed(Lay::Rows),
            Lay::OddColumns => transposed(Lay::OddRows),
            Lay::Reversed => {
                let mut every_other = vec![Slice::from(..); column];
                every_other.push(Slice::from(1..).step(2));
                (0..=column).try_fold(dense(rows, 2 * columns)?.slice(every_other)?, |all, axis| all.flip(axis))
            }
            Lay::Repeated => Lay::Rows.view(&[], [1, columns], storage)?.expand(shape),
            Lay::RepeatedColumn => transposed(Lay::Repeated),
            Lay::Shared if row == 0 => Lay::Rows.view(batch, [rows, columns], storage),
            Lay::Shared => Lay::Rows.view(batch, [rows, columns], storage)?.narrow(row - 1, 0, 1)?.expand(shape),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Case {
    pub dtype: DType,
    pub b_dtype: DType,
    pub batch: Vec<usize>,
    /// m, n and k.
    pub sizes: [usize; 3],
    pub lays: [Lay; 2],
    pub addend: Option<Lay>,
    /// For a kernel that adds in halves, the share of the terms' magnitudes that it may be off by.
    pub error_of_half_sums: f64,
}

pub struct Inputs {
    pub a: Input,
    pub b: Input,
    pub addend: Option<Input>,
}

impl Case {
    pub fn new(dtype: DType, sizes: [usize; 3], lays: [Lay; 2]) -> Case {
        Case { dtype, b_dtype: dtype, batch: Vec::new(), sizes, lays, addend: None, error_of_half_sums: 0.0 }
    }

    pub fn batched(self, batch: &[usize]) -> Case {
        Case { batch: batch.to_vec(), ..self }
    }

    pub fn adding(self, addend: Lay) -> Case {
        Case { addend: Some(addend), ..self }
    }

    pub fn with_b(self, b_dtype: DType) -> Case {
        Case { b_dtype, ..self }
    }

    /// Alpha and beta.
    pub fn factors(&self) -> [i64; 2] {
        let is_unsigned = [DType::U8, DType::U16, DType::U32, DType::U64].contains(&self.dtype);
        self.addend.map_or([1, 0], |_| [if is_unsigned { 101 } else { -2 }, 3])
    }

    pub fn results(&self) -> usize {
        self.batch.iter().product::<usize>() * self.sizes[0] * self.sizes[1]
    }

    pub fn inputs(&self) -> Inputs {
        let [m, n, k] = self.sizes;
        Inputs {
            a: Input::new(self.dtype, self.lays[0], &self.batch, [m, k], 1),
            b: Input::new(self.b_dtype, self.lays[1], &self.batch, [k, n], 2),
            addend: self.addend.map(|lay| Input::new(self.dtype, lay, &self.batch, [m, n], 3)),
        }
    }

    /// Panics unless `results` holds every result, and each is right.
    #[track_caller]
    pub fn judge(&self, inputs: &Inputs, results: &[u8]) {
        let dtype = self.dtype;
        let [m, n, k] = self.sizes;
        let [alpha, beta] = self.factors();
        let count = self.results();
        assert_eq!(results.len(), count * dtype.size(), "{self:?}");

        // One rounding to the dtype, and the textbook bound on k + 2 roundings of the sum.
        let sum_epsilon = if dtype == DType::F64 { f64::EPSILON } else { f64::from(f32::EPSILON) };
        let epsilon = match dtype {
            DType::F16 => f16::EPSILON.to_f64() / 2.0,
            DType::BF16 => bf16::EPSILON.to_f64() / 2.0,
            _ => 0.0,
        };
        let a = inputs.a.words();
        let b_rows = inputs.b.words();
        let by_columns = |place: usize| b_rows[place / (n * k) * n * k + place % k * n + place / k % n];
        let b: Vec<u64> = (0..b_rows.len()).map(by_columns).collect();
        let addend = inputs.addend.as_ref().map_or(vec![0; count], Input::words);
        for (place, result) in results.chunks(dtype.size()).map(|bytes| decode(dtype, bytes)).enumerate() {
            let row = place / n;
            let column = place / (m * n) * n + place % n;
            let pairs = a[row * k..][..k].iter().zip(&b[column * k..][..k]);
            if dtype.is_float() {
                let terms = pairs.map(|(&left, &right)| alpha as f64 * f64::from_bits(left) * f64::from_bits(right));
                let first = beta as f64 * f64::from_bits(addend[place]);
                let (sum, size) = terms.fold((first, first.abs()), |(sum, size), term| (sum + term, size + term.abs()));
                let of_sums = ((k + 2) as f64 * sum_epsilon + self.error_of_half_sums) * size;
                let bound = epsilon * sum.abs().max(f16::MIN_POSITIVE.to_f64()) + of_sums;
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

/// A batch of matrices in its storage.
pub struct Input {
    dtype: DType,
    lay: Lay,
    pub shape: Vec<usize>,
    /// Where each element lies, in row-major order.
    pub positions: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Input {
    /// Floats between -1 and 1, integers with all their bits in use, or bools that are mostly true.
    pub fn new(dtype: DType, lay: Lay, batch: &[usize], sizes: [usize; 2], mut state: u64) -> Input {
        let counting = |shape: &[usize]| {
            Tensor::from_vec((0..shape.iter().product::<usize>() as u32).collect(), shape, &Device::cpu())
        };
        let positions = lay.view(batch, sizes, &counting).and_then(|view| view.to_vec::<u32>()).unwrap();
        let positions = Vec::from_iter(positions.into_iter().map(|position| position as usize));
        let size = dtype.size();
        // It ends with the last element, so that a simulator sees any read past that.
        let mut bytes = vec![0xFF; (positions.iter().max().unwrap() + 1) * size];
        for &position in &positions {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let value = state as i64 as f64 / i64::MAX as f64;
            let bits = match dtype {
                DType::Bool => (value > -0.75).into(),
                DType::F16 => f16::from_f64(value).to_bits().into(),
                DType::BF16 => bf16::from_f64(value).to_bits().into(),
                DType::F32 => (value as f32).to_bits().into(),
                DType::F64 => value.to_bits(),
                _ => state.swap_bytes(),
            };
            bytes[position * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        Input { dtype, lay, shape: [batch, &sizes].concat(), positions, bytes }
    }

    pub fn tensor(&self, device: &Device) -> Tensor {
        let storage = |shape: &[usize]| {
            let mut bytes = self.bytes.clone();
            bytes.resize(shape.iter().product::<usize>() * self.dtype.size(), 0xFF);
            Tensor::from_bytes(&bytes, shape, self.dtype, device)
        };
        let (batch, &sizes) = self.shape.split_last_chunk().unwrap();
        self.lay.view(batch, sizes, &storage).unwrap()
    }

    /// Its elements in row-major order, as `decode` gives them.
    pub fn words(&self) -> Vec<u64> {
        let size = self.dtype.size();
        self.positions.iter().map(|position| decode(self.dtype, &self.bytes[position * size..][..size])).collect()
    }
}

/// A float as the bits of an f64, and an integer as its own bits.
pub fn decode(dtype: DType, bytes: &[u8]) -> u64 {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64().to_bits(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64().to_bits(),
        DType::F32 => f64::from(f32::from_bits(bits as u32)).to_bits(),
        _ => bits,
    }
}

/// Products of every kind, from which a backend picks its own kernels: thin, deep, tiny, batched and strided.
pub fn assortment(dtype: DType) -> Vec<Case> {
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
