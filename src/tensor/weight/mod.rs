//! `Weight`: the matrix of a linear layer or an embedding, as floats or quantised blocks.

mod affine;
mod experts;
mod split;

use crate::error::{Result, bail};
use crate::layout::check_shape;
use crate::primitives::{Experts, Quantized};
use crate::quantization::{Format, WHOLE_ROW, rounding};
use crate::scratch::scratch;
use crate::tensor::check::{check_new, promote};
use crate::tensor::weight::split::Split;
use crate::{DType, Device, Quantization, Tensor};

/// A matrix `[outputs, inputs]` for [`Tensor::linear`] and [`Tensor::embedding`]: floats of any dtype, GGUF's quantised
/// blocks, or [affine levels](Weight::from_levels).
///
/// With three axes, `[experts, outputs, inputs]`, it has a matrix for each expert of a mixture. That is for
/// [`Tensor::expert_linear`], and comes from a tensor, from [`Weight::stack`] or from a GGUF file.
///
/// It is cheap to clone. A quantised one is frozen: gradients pass through it to the input.
///
/// ```
/// use cltensor::{DType, Device, Quantization, Tensor, Weight};
///
/// let floats = Tensor::ones([16, 64], DType::F32, &Device::cpu())?;
/// let weight = Weight::quantize(&floats, Quantization::Q4_0)?;
/// assert_eq!((Weight::from(&floats).bytes(), weight.bytes()), (4096, 576));
/// assert_eq!(floats.linear(&weight, None)?.to_vec::<f32>()?, [64.0; 256]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Weight(pub(crate) Matrix);

/// A weight's storage.
#[derive(Debug, Clone)]
pub(crate) enum Matrix {
    Dense(Tensor),
    Split(Split),
    Quantized(Quantized),
    /// Three axes, quantised or in several buffers. One tensor of floats is `Dense`.
    Experts(Experts),
}

impl Weight {
    /// A weight from quantised blocks in row-major order, as in a GGUF file. Each row must be a whole number of blocks.
    pub fn from_blocks(blocks: &[u8], shape: [usize; 2], format: Quantization, device: &Device) -> Result<Weight> {
        let op = "Weight::from_blocks";
        let row_bytes = check_blocks(op, shape, format)?;
        if blocks.len() != shape[0] * row_bytes {
            bail!(Shape, op, "{shape:?} in {format} takes {} bytes, not {}", shape[0] * row_bytes, blocks.len());
        }
        let matrix =
            Quantized::load(format, shape, device, |rows| Ok(&blocks[rows.start * row_bytes..rows.end * row_bytes]));
        Ok(Weight(Matrix::Quantized(matrix?)))
    }

    /// Quantises a matrix of floats to [`Quantization::Q8_0`] or [`Quantization::Q4_0`], with llama.cpp's results.
    ///
    /// A tensor with three axes is a matrix for each expert. The work is done on the host.
    /// The weight is on the tensor's device.
    pub fn quantize(tensor: &Tensor, format: Quantization) -> Result<Weight> {
        let op = "Weight::quantize";
        let Some(round) = rounding(format) else {
            bail!(InvalidArgument, op, "only Q8_0 and Q4_0 can be made here, not {format}; use llama-quantize");
        };
        if !tensor.dtype().is_float() {
            bail!(DType, op, "the weights must be floats, not {}; convert them with to_dtype", tensor.dtype());
        }
        if tensor.ndim() == 3 {
            let quantize = |expert| Weight::quantize(&tensor.select_unchecked(0, expert), format);
            let experts = (0..tensor.shape()[0]).map(quantize).collect::<Result<Vec<_>>>()?;
            return Weight::stack(&Vec::from_iter(&experts));
        }
        let &[rows, columns] = tensor.shape() else {
            bail!(Shape, op, "the weights must be a matrix [outputs, inputs], but their shape is {:?}", tensor.shape());
        };
        let row_bytes = check_blocks(op, [rows, columns], format)?;
        let tensor = tensor.detach();
        let matrix = Quantized::load(format, [rows, columns], tensor.device(), |rows| {
            // A million floats pass through the host at a time.
            let step = (1usize << 20).div_ceil(columns);
            let mut blocks = scratch::<u8>(rows.len() * row_bytes)?;
            blocks.clear();
            for first in rows.clone().step_by(step) {
                let floats = tensor.viewed(|all| all.narrow(0, first, step.min(rows.end - first), 1)).cast(DType::F32);
                for (number, weights) in floats.to_vec::<f32>()?.as_chunks().0.iter().enumerate() {
                    if round(weights, &mut blocks).is_none() {
                        let row = first + number * weights.len() / columns;
                        bail!(
                            InvalidArgument,
                            op,
                            "row {row} has a weight that is not finite, or too large for {format}"
                        );
                    }
                }
            }
            Ok(blocks)
        });
        Ok(Weight(Matrix::Quantized(matrix?)))
    }

    /// Concatenates the rows of several weights, so that one `linear` does the work of several, as in a fused QKV
    /// projection.
    ///
    /// The weights must share a device and a row length. They must be all floats, or all of one quantised format.
    /// Quantised weights pass through the host. Floats that would together exceed the device's largest buffer stay in
    /// their own buffers.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Quantization, Tensor, Weight};
    /// let weight = |rows: usize, value: f32| {
    ///     Weight::quantize(&Tensor::full([rows, 32], value, DType::F32, &Device::cpu())?, Quantization::Q4_0)
    /// };
    /// let both = Weight::cat(&[&weight(3, 1.0)?, &weight(2, -4.0)?])?;
    /// assert_eq!((both.shape(), both.row(3)?.to_vec::<f32>()?), (&[5, 32][..], vec![-4.0; 32]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cat(weights: &[&Weight]) -> Result<Weight> {
        let op = "Weight::cat";
        let mut rows = 0usize;
        let first = first_of_one_kind(op, weights)?;
        for weight in weights {
            if weight.shape().len() != 2 || weight.shape().get(1) != first.shape().get(1) {
                bail!(
                    Shape,
                    op,
                    "needs matrices with rows of one length, not {:?} and {:?}",
                    first.shape(),
                    weight.shape()
                );
            }
            rows = rows.saturating_add(weight.shape()[0]);
        }
        let shape = [rows, first.shape()[1]];
        let mut floats = Vec::new();
        let mut blocks = Vec::new();
        check_shape(op, &shape)?;
        weights.iter().for_each(|weight| match &weight.0 {
            Matrix::Dense(tensor) => floats.push(tensor),
            Matrix::Split(matrix) => floats.extend(&matrix.parts),
            Matrix::Quantized(matrix) => blocks.push(matrix),
            Matrix::Experts(_) => unreachable!("each has two axes"),
        });
        if !blocks.is_empty() {
            return Ok(Weight(Matrix::Quantized(Quantized::stack(&blocks, shape, u64::MAX)?)));
        }
        let dtype = floats.iter().try_fold(floats[0].dtype(), |dtype, part| promote(op, dtype, part.dtype()))?;
        let bytes = ((shape[0] * shape[1]) as u64).saturating_mul(dtype.size() as u64);
        if bytes <= first.device().info().max_allocation {
            return Tensor::cat(&floats, 0).map(Weight::from);
        }
        let parts = floats.iter().filter(|part| part.numel() > 0).map(|part| part.cast(dtype)).collect();
        Ok(Weight(Matrix::Split(Split { shape, parts })))
    }

    /// One row, as [`Tensor::embedding`] gives it, with no tensor of indices to upload.
    pub fn row(&self, row: usize) -> Result<Tensor> {
        let op = "Weight::row";
        let shape = self.shape();
        let &[rows, columns] = shape else {
            bail!(Shape, op, "the weight must be a matrix, but its shape is {shape:?}")
        };
        if row >= rows {
            bail!(Index, op, "row {row} is out of range for the shape {shape:?}");
        }
        match &self.0 {
            Matrix::Dense(tensor) => tensor.narrow(0, row, 1),
            Matrix::Split(matrix) => matrix.row(row),
            Matrix::Quantized(matrix) => matrix.dequantize(row..row + 1, 0..columns),
            Matrix::Experts(_) => unreachable!("it has two axes"),
        }
        .map(|line| line.reshape_unchecked(&[columns]))
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Matrix::Dense(tensor) => tensor.shape(),
            Matrix::Split(matrix) => &matrix.shape,
            Matrix::Quantized(matrix) => &matrix.shape,
            Matrix::Experts(experts) => &experts.shape,
        }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.parts()[0].device()
    }

    /// The dtype of its floats, or `None` if it is quantised.
    pub fn dtype(&self) -> Option<DType> {
        self.format().is_none().then(|| self.parts()[0].dtype())
    }

    /// The tensors that hold it. There is at least one.
    fn parts(&self) -> &[Tensor] {
        match &self.0 {
            Matrix::Dense(tensor) => std::slice::from_ref(tensor),
            Matrix::Split(Split { parts, .. })
            | Matrix::Quantized(Quantized { parts, .. })
            | Matrix::Experts(Experts { parts, .. }) => parts,
        }
    }

    /// The GGUF format of its blocks, or `None` if it is floats or affine levels.
    pub fn quantization(&self) -> Option<Quantization> {
        match self.format()? {
            Format::Gguf(format) => Some(format),
            Format::Affine(_) => None,
        }
    }

    fn format(&self) -> Option<Format> {
        match &self.0 {
            Matrix::Dense(_) | Matrix::Split(_) => None,
            Matrix::Quantized(matrix) => Some(matrix.format),
            Matrix::Experts(experts) => experts.format,
        }
    }

    /// The bytes that its weights take on the device, before the pool rounds them up.
    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.numel() * part.dtype().size()).sum()
    }

    /// The weights as a tensor of `dtype`. Quantised ones expand exactly to f32, and are converted from that.
    #[doc(alias = "dequantize")]
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        check_new("to_tensor", self.shape(), dtype, self.device())?;
        Ok(match &self.0 {
            Matrix::Dense(tensor) => tensor.cast(dtype),
            Matrix::Split(matrix) => Tensor::cat(&Vec::from_iter(matrix.parts.iter().map(|part| part.cast(dtype))), 0)?,
            Matrix::Quantized(matrix) => matrix.dequantize(0..matrix.shape[0], 0..matrix.shape[1])?.cast(dtype),
            Matrix::Experts(experts) => {
                let matrices = (0..experts.shape[0]).map(|expert| experts.matrix(expert)?.cast(dtype).dense());
                Tensor::stack(&matrices.collect::<Result<Vec<_>>>()?, 0)?
            }
        })
    }

    /// Splits this weight by rows or by experts, on its device, so that no buffer is larger than `bytes`.
    pub(crate) fn split_to_fit(&mut self, bytes: u64) -> Result<()> {
        let size = |tensor: &Tensor| (tensor.numel() as u64).saturating_mul(tensor.dtype().size() as u64);
        let parts = self.parts();
        if parts.iter().all(|part| size(part) <= bytes) {
            return Ok(());
        }
        let pieces = parts.iter().flat_map(|part| {
            let count = part.shape()[0];
            let rows = (bytes / (size(part) / count as u64)).max(1) as usize;
            let piece = move |first| part.viewed(|all| all.narrow(0, first, rows.min(count - first), 1));
            (0..count).step_by(rows).map(move |first| part.marked_copy(piece(first)))
        });
        self.0 = match (&self.0, self.shape()) {
            (Matrix::Quantized(matrix), _) => Matrix::Quantized(Quantized::stack(&[matrix], matrix.shape, bytes)?),
            (_, &[rows, columns]) => Matrix::Split(Split { shape: [rows, columns], parts: pieces.collect() }),
            (_, &[experts, rows, columns]) => {
                let shape = [experts, rows, columns];
                Matrix::Experts(Experts { shape, format: self.format(), parts: pieces.collect() })
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// A tensor that stands for this weight in checks: it has the weight's shape, device and float dtype, and takes no
    /// memory.
    pub(crate) fn placeholder(&self) -> Tensor {
        match &self.0 {
            Matrix::Dense(tensor) => tensor.clone(),
            _ => Tensor::zeros_unchecked(self.shape(), self.dtype().unwrap_or(DType::F32), self.device()),
        }
    }
}

/// Checks that there are weights, and that they share a device and a format.
fn first_of_one_kind<'a>(op: &'static str, weights: &[&'a Weight]) -> Result<&'a Weight> {
    let Some(&first) = weights.first() else { bail!(InvalidArgument, op, "needs at least one weight") };
    let kind = |weight: &Weight| weight.format().map_or("floats".into(), |format| format.to_string());
    for weight in weights {
        first.placeholder().same_device(op, &weight.placeholder())?;
        if weight.format() != first.format() {
            bail!(DType, op, "needs weights of one format, not {} and {}", kind(first), kind(weight));
        }
    }
    Ok(first)
}

/// Checks that a matrix can be stored in `format`. Returns the bytes of one row.
pub(crate) fn check_blocks(op: &'static str, shape @ [_, columns]: [usize; 2], format: Quantization) -> Result<usize> {
    check_shape(op, &shape)?;
    if !columns.is_multiple_of(format.block_len()) {
        bail!(Shape, op, "{format} has blocks of {}, which do not fill rows of {columns}", format.block_len());
    }
    check_row_length(op, columns)?;
    Ok(format.row_bytes(columns))
}

fn check_row_length(op: &'static str, columns: usize) -> Result<()> {
    if columns > WHOLE_ROW {
        bail!(Shape, op, "a quantised row may have {WHOLE_ROW} weights, not {columns}");
    }
    Ok(())
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Weight {
        Weight(Matrix::Dense(tensor))
    }
}

impl From<&Tensor> for Weight {
    fn from(tensor: &Tensor) -> Weight {
        tensor.clone().into()
    }
}

impl From<&Weight> for Weight {
    fn from(weight: &Weight) -> Weight {
        weight.clone()
    }
}
