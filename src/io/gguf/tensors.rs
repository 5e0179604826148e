//! A tensor's record in the header, and reading its data.

use super::reader::Reader;
use crate::io::catalog::Place;
use crate::io::entry::{Encoding, Entry, MAX_LISTED_AXES};
use crate::io::input_file::InputFile;
use crate::io::job::Job;
use crate::primitives::{Experts, Quantized};
use crate::tensor::{Matrix, check_blocks};
use crate::{DType, Device, Error, Quantization, Result, Tensor, Weight};

#[derive(Debug, Clone, Copy)]
enum GgmlType {
    Plain(DType),
    Blocks(Quantization),
    /// A format that cannot be read: its name, and the weights and the bytes in a block.
    Unsupported(&'static str, usize, usize),
}

fn ggml_type(number: u32) -> Option<GgmlType> {
    use GgmlType::{Blocks, Plain, Unsupported};
    Some(match number {
        0 => Plain(DType::F32),
        1 => Plain(DType::F16),
        2 => Blocks(Quantization::Q4_0),
        3 => Blocks(Quantization::Q4_1),
        6 => Blocks(Quantization::Q5_0),
        7 => Blocks(Quantization::Q5_1),
        8 => Blocks(Quantization::Q8_0),
        10 => Blocks(Quantization::Q2_K),
        11 => Blocks(Quantization::Q3_K),
        12 => Blocks(Quantization::Q4_K),
        13 => Blocks(Quantization::Q5_K),
        14 => Blocks(Quantization::Q6_K),
        16 => Unsupported("IQ2_XXS", 256, 66),
        17 => Unsupported("IQ2_XS", 256, 74),
        18 => Unsupported("IQ3_XXS", 256, 98),
        19 => Unsupported("IQ1_S", 256, 50),
        20 => Blocks(Quantization::IQ4_NL),
        21 => Unsupported("IQ3_S", 256, 110),
        22 => Unsupported("IQ2_S", 256, 82),
        23 => Blocks(Quantization::IQ4_XS),
        24 => Plain(DType::I8),
        25 => Plain(DType::I16),
        26 => Plain(DType::I32),
        27 => Plain(DType::I64),
        28 => Plain(DType::F64),
        29 => Unsupported("IQ1_M", 256, 56),
        30 => Plain(DType::BF16),
        34 => Unsupported("TQ1_0", 256, 54),
        35 => Unsupported("TQ2_0", 256, 66),
        39 => Blocks(Quantization::MXFP4),
        40 => Unsupported("NVFP4", 64, 36),
        41 => Unsupported("Q1_0", 128, 18),
        _ => return None,
    })
}

/// A tensor's record, whose offset has not been checked.
pub(super) struct TensorInfo {
    pub entry: Entry,
    format: Option<Quantization>,
    /// From the end of the header.
    pub offset: u64,
    /// For an unknown format this is a lower bound.
    pub bytes: u64,
}

impl TensorInfo {
    pub fn read(reader: &mut Reader<'_>) -> Result<TensorInfo> {
        let name = reader.name()?;
        let axes = reader.u32()?;
        if axes as usize > MAX_LISTED_AXES {
            return Err(reader.error(format!("it has {axes} axes, and the limit is {MAX_LISTED_AXES}")));
        }
        let size = |_| reader.u64().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        let mut shape = (0..axes).map(size).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let number = reader.u32()?;
        let offset = reader.u64()?;

        let unreadable = |name: &str| Err(format!("{name} cannot be read; get the model in another, such as Q4_K_M"));
        let mut format = None;
        let (stored_dtype, block_len, block_bytes, dtype) = match ggml_type(number) {
            Some(GgmlType::Plain(dtype)) => (dtype.to_string().to_uppercase(), 1, dtype.size(), Ok(dtype)),
            Some(GgmlType::Blocks(blocks)) => {
                format = Some(blocks);
                let columns = shape.last().copied().unwrap_or(1);
                let dtype = match check_blocks("", [1, columns], blocks) {
                    Err(Error::Shape { detail, .. }) => Err(detail),
                    _ => Ok(DType::F32),
                };
                (blocks.to_string(), blocks.block_len(), blocks.block_bytes(), dtype)
            }
            Some(GgmlType::Unsupported(name, block_len, block_bytes)) => {
                (name.into(), block_len, block_bytes, unreadable(&format!("the format {name}")))
            }
            // Any format takes at least a byte for 256 weights.
            None => (number.to_string(), 256, 1, unreadable(&format!("the unknown format {number}"))),
        };
        let elements = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
        let bytes = (elements / block_len as u64).saturating_mul(block_bytes as u64);
        let entry = Entry::new(name, shape, &stored_dtype, dtype.map(Encoding::Plain));
        Ok(TensorInfo { entry, format, offset, bytes })
    }

    /// `data_start` is the offset in the file that the tensors' own offsets count from.
    pub fn locate(self, data_start: u64) -> (Entry, TensorData) {
        (self.entry, TensorData { start: data_start.saturating_add(self.offset), format: self.format })
    }
}

#[derive(Debug)]
pub(super) struct TensorData {
    start: u64,
    /// `None` for plain elements.
    format: Option<Quantization>,
}

impl TensorData {
    /// Reads a matrix. One of floats that exceeds the device's largest buffer is split by rows over several.
    pub fn load_matrix(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Weight> {
        let (encoding, bytes) = entry.check(job, device)?;
        let max_allocation = device.info().max_allocation;
        let (rows, columns) = match *entry.shape() {
            [rows, columns] if self.format.is_none() && bytes as u64 > max_allocation => (rows, columns),
            _ => return self.load_as_weight(job, input, entry, device),
        };
        let row_bytes = bytes / rows;
        let rows_per_buffer = (max_allocation as usize / row_bytes).max(1);
        let mut reader = input.reader(self.start..input.length);
        let mut parts = Vec::new();
        for first_row in (0..rows).step_by(rows_per_buffer) {
            let count = rows_per_buffer.min(rows - first_row);
            let bytes = job.read(&mut reader, count * row_bytes)?;
            parts.push(Weight::from(encoding.decode(bytes, &[count, columns], device)?));
        }
        Weight::cat(&Vec::from_iter(&parts))
    }

    /// Reads `[experts, outputs, inputs]`, which is not empty.
    pub fn load_experts(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Weight> {
        let (encoding, bytes) = entry.check(job, device)?;
        let shape @ [experts, outputs, inputs] = entry.shape().try_into().expect("it has three axes");
        let mut reader = input.reader(self.start..input.length);
        if let Some(format) = self.format {
            let pack = |_| format.pack(&job.read(&mut reader, outputs * format.row_bytes(inputs))?, inputs);
            return Ok(Weight(Matrix::Experts(Experts::quantized(format.into(), shape, device, pack)?)));
        }
        let expert_bytes = bytes / experts;
        let per_part = Experts::per_part(expert_bytes, device);
        let mut parts = Vec::new();
        for first in (0..experts).step_by(per_part) {
            let count = per_part.min(experts - first);
            let bytes = job.read(&mut reader, count * expert_bytes)?;
            parts.push(encoding.decode(bytes, &[count, outputs, inputs], device)?);
        }
        Ok(Weight::from_expert_parts(shape, parts))
    }

    /// Reads a tensor of any shape. A quantised one gives a matrix whose columns are its last axis, and passes through
    /// the host some rows at a time.
    fn load_as_weight(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Weight> {
        let (encoding, bytes) = entry.check(job, device)?;
        let mut reader = input.reader(self.start..input.length);
        let (Some(format), Some((&columns, leading))) = (self.format, entry.shape().split_last()) else {
            return encoding.decode(job.read(&mut reader, bytes)?, entry.shape(), device).map(Weight::from);
        };
        let shape = [leading.iter().product(), columns];
        let read_rows = |rows: std::ops::Range<usize>| job.read(&mut reader, rows.len() * format.row_bytes(columns));
        Ok(Weight(Matrix::Quantized(Quantized::load(format, shape, device, read_rows)?)))
    }
}

impl Place for TensorData {
    fn offset(&self) -> u64 {
        self.start
    }

    fn load(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor> {
        match self.load_as_weight(job, input, entry, device)? {
            Weight(Matrix::Dense(tensor)) => Ok(tensor),
            quantized => Ok(quantized.to_tensor(DType::F32)?.reshape_unchecked(entry.shape())),
        }
    }
}
