//! A `Weight` from integer levels, scales and zero points.

use std::ops::Range;

use super::{Matrix, Weight, check_row_length};
use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::primitives::Quantized;
use crate::quantization::{AffineFormat, AffineRows, SMALLEST_BLOCK, WHOLE_ROW};
use crate::{Affine, DType, Device, Tensor};

const OP: &str = "Weight::from_levels";

impl Weight {
    /// A weight whose values are exactly `(level - zero_point) * scale`, computed in f32.
    ///
    /// `levels` is a matrix `[outputs, inputs]` of u8 or i8, with one level in each element. `scales` are f32, f16 or
    /// bf16, and `zero_points` have the dtype of the levels and default to 0. Both broadcast to `[outputs, blocks]`.
    /// The tensors may be on any device, since they are packed on the host.
    ///
    /// ```
    /// use cltensor::{Affine, DType, Device, Tensor, Weight};
    ///
    /// let device = Device::cpu();
    /// let levels = Tensor::from_vec(vec![0u8, 8, 15, 1, 2, 3], [2, 3], &device)?;
    /// let scales = Tensor::from_vec(vec![0.5f32, 10.0], [2, 1], &device)?;
    /// let zero_points = Tensor::from_vec(vec![8u8, 0], [2, 1], &device)?;
    /// let weight = Weight::from_levels(&levels, &scales, Some(&zero_points), Affine::new(4), &device)?;
    /// assert_eq!(weight.to_tensor(DType::F32)?.to_vec::<f32>()?, [-4.0, 0.0, 3.5, 10.0, 20.0, 30.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("MatMulNBits", "DequantizeLinear", "_make_per_channel_quantized_tensor"))]
    pub fn from_levels(
        levels: &Tensor,
        scales: &Tensor,
        zero_points: Option<&Tensor>,
        affine: Affine,
        device: &Device,
    ) -> Result<Weight> {
        let &[rows, columns] = levels.shape() else {
            bail!(Shape, OP, "the levels must be a matrix [outputs, inputs], but their shape is {:?}", levels.shape());
        };
        check_row_length(OP, columns)?;
        if !matches!(levels.dtype(), DType::U8 | DType::I8) {
            bail!(DType, OP, "the levels must be u8 or i8, not {}", levels.dtype());
        }
        let zero_points = zero_points.cloned();
        let zero_points = zero_points.unwrap_or_else(|| Tensor::zeros_unchecked(&[], levels.dtype(), &Device::cpu()));
        if zero_points.dtype() != levels.dtype() {
            bail!(DType, OP, "the levels are {}, but the zero points are {}", levels.dtype(), zero_points.dtype());
        }
        let format = check_format(affine, scales.dtype(), columns)?;
        let per_block = [rows, columns.div_ceil(format.block).max(1)];
        let scales = broadcast("scales", scales, per_block)?;
        let zero_points = broadcast("zero points", &zero_points, per_block)?;

        let matrix = Quantized::in_parts(format.into(), [rows, columns], device, u64::MAX, |rows| {
            format.pack(&AffineRows {
                columns,
                codes: codes("level", &rows_of(levels, &rows), format.bits)?,
                scales: rows_of(&scales, &rows).cast(DType::F32).to_vec()?,
                zero_points: codes("zero point", &rows_of(&zero_points, &rows), format.bits)?,
            })
        });
        Ok(Weight(Matrix::Quantized(matrix?)))
    }
}

fn check_format(Affine { bits, block_len }: Affine, float: DType, columns: usize) -> Result<AffineFormat> {
    if !matches!(bits, 2 | 4 | 8) {
        bail!(InvalidArgument, OP, "a level must have 2, 4 or 8 bits, not {bits}");
    }
    if !matches!(float, DType::F32 | DType::F16 | DType::BF16) {
        bail!(DType, OP, "the scales must be f32, f16 or bf16, not {float}; convert them with to_dtype");
    }
    if block_len == 0 || (block_len < columns && !block_len.is_multiple_of(SMALLEST_BLOCK)) {
        bail!(
            InvalidArgument,
            OP,
            "a block must be a multiple of {SMALLEST_BLOCK} weights, or the whole row of {columns}, not {block_len}"
        );
    }
    Ok(AffineFormat { bits, block: if block_len < columns { block_len } else { WHOLE_ROW }, float })
}

fn broadcast(name: &str, tensor: &Tensor, shape: [usize; 2]) -> Result<Tensor> {
    if broadcast_shapes(tensor.shape(), &shape).as_deref() != Some(&shape) {
        bail!(Shape, OP, "the {name} {:?} do not broadcast to [outputs, blocks], which is {shape:?}", tensor.shape());
    }
    Ok(tensor.detach().expand_unchecked(&shape))
}

fn rows_of(matrix: &Tensor, rows: &Range<usize>) -> Tensor {
    matrix.narrow_unchecked(0, rows.start, rows.len())
}

/// Bytes as unsigned codes of so many bits. Signed ones move up by half their range, which keeps their differences.
fn codes(name: &str, bytes: &Tensor, bits: usize) -> Result<Vec<u8>> {
    let is_signed = bytes.dtype() == DType::I8;
    let shift = if is_signed { 1 << (bits - 1) } else { 0u8 };
    let mut codes = bytes.to_bytes()?;
    codes.iter_mut().for_each(|code| *code = code.wrapping_add(shift));
    let largest = codes.iter().copied().max().unwrap_or(0);
    if u32::from(largest) >> bits != 0 {
        let byte = largest.wrapping_sub(shift);
        let value = if is_signed { i32::from(byte as i8) } else { i32::from(byte) };
        bail!(InvalidArgument, OP, "the {name} {value} does not fit {bits} bits");
    }
    Ok(codes)
}
