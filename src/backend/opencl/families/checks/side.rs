//! The operands and the results of a check, on either of the backends that run it.

use half::{bf16, f16};

use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Expression, Fused, Input, Plan, Strided};
use crate::{DType, Result};

pub(crate) struct Side<'a> {
    pub backend: &'a dyn Backend,
    /// False for plain Rust.
    pub is_device: bool,
}

/// Elements that a check has put on a backend.
pub(crate) struct Array {
    pub buffer: Buffer,
    dtype: DType,
    layout: Layout,
}

impl Side<'_> {
    /// A contiguous array.
    pub fn array(&self, values: &[f32], shape: &[usize], dtype: DType) -> Result<Array> {
        Ok(Array { buffer: self.backend.upload(&encode(values, dtype))?, dtype, layout: Layout::contiguous(shape) })
    }

    /// One of [`small_numbers`].
    pub fn numbers(&self, shape: &[usize], dtype: DType, seed: u64) -> Result<Array> {
        self.array(&small_numbers(shape.iter().product(), seed), shape, dtype)
    }

    /// Room for results. Every bit is set, so a float that no kernel writes is NaN.
    pub fn blank(&self, shape: &[usize], dtype: DType) -> Result<Array> {
        let layout = Layout::contiguous(shape);
        Ok(Array { buffer: self.backend.upload(&vec![0xFF; layout.numel() * dtype.size()])?, dtype, layout })
    }

    pub fn run(&self, plan: Plan<'_>) -> Result<()> {
        self.backend.run(&plan)
    }

    /// The elements of these arrays, one after another, as they lie in memory.
    pub fn read(&self, arrays: &[&Array]) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        for Array { buffer, dtype, layout } in arrays {
            let mut bytes = vec![0; layout.numel() * dtype.size()];
            self.backend.download(buffer, 0, &mut bytes)?;
            values.extend(decode(&bytes, *dtype));
        }
        Ok(values)
    }
}

impl Array {
    pub fn strided(&self) -> Strided<'_> {
        Strided { buffer: &self.buffer, dtype: self.dtype, layout: self.layout.clone() }
    }

    /// With its last two axes exchanged. No element moves.
    pub fn transposed(self) -> Array {
        let last = self.layout.shape.len() - 1;
        Array { layout: self.layout.transpose(last - 1, last), ..self }
    }

    /// Hands `work` the expression that only loads these elements.
    pub fn as_fused<R>(&self, work: impl FnOnce(Fused<'_>) -> R) -> R {
        let expression = Expression::load(self.dtype);
        let inputs = [Input { buffer: Some(&self.buffer), dtype: self.dtype, layout: &self.layout }];
        work(Fused { expression: &expression, shape: &self.layout.shape, inputs: &inputs, scalars: &[] })
    }
}

/// Whole numbers from -4 to 4 in no pattern. None is 0, so no sum is ever -0.
pub(crate) fn small_numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut state = seed;
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        [-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0][(state >> 61) as usize]
    };
    std::iter::repeat_with(next).take(count).collect()
}

/// The bytes of these values in a dtype. Integers wrap, and a bool is true for a positive value.
pub(crate) fn encode(values: &[f32], dtype: DType) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len() * dtype.size());
    for &value in values {
        let bits: u64 = match dtype {
            DType::Bool => (value > 0.0).into(),
            DType::F16 => f16::from_f32(value).to_bits().into(),
            DType::BF16 => bf16::from_f32(value).to_bits().into(),
            DType::F32 => value.to_bits().into(),
            DType::F64 => f64::from(value).to_bits(),
            _ => value as i64 as u64,
        };
        bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
    }
    bytes
}

/// The values in these bytes. Every integer is taken as signed, so that a small one which has wrapped stays exact.
pub(crate) fn decode(bytes: &[u8], dtype: DType) -> Vec<f64> {
    let value = |element: &[u8]| {
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused_bits = 64 - 8 * dtype.size();
        match dtype {
            DType::F16 => f16::from_bits(bits as u16).into(),
            DType::BF16 => bf16::from_bits(bits as u16).into(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits),
            _ => ((bits << unused_bits) as i64 >> unused_bits) as f64,
        }
    };
    bytes.chunks(dtype.size()).map(value).collect()
}
