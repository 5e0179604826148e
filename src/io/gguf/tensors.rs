//! A tensor's line in the header, and reading its data.

use super::reader::Reader;
use crate::io::catalog::Place;
use crate::io::entry::{Encoding, Entry, MAX_LISTED_AXES};
use crate::io::input_file::InputFile;
use crate::io::job::Job;
use crate::primitives::Quantized;
use crate::tensor::{Matrix, check_blocks};
use crate::{DType, Device, Error, Quantization, Result, Tensor, Weight};

#[derive(Debug, Clone, Copy)]
enum Kind {
    Plain(DType),
    Blocks(Quantization),
    /// One that is known and not read: its name, and the weights and bytes of a block.
    Other(&'static str, usize, usize),
}

fn kind(number: u32) -> Option<Kind> {
    use Kind::{Blocks, Other, Plain};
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
        16 => Other("IQ2_XXS", 256, 66),
        17 => Other("IQ2_XS", 256, 74),
        18 => Other("IQ3_XXS", 256, 98),
        19 => Other("IQ1_S", 256, 50),
        20 => Blocks(Quantization::IQ4_NL),
        21 => Other("IQ3_S", 256, 110),
        22 => Other("IQ2_S", 256, 82),
        23 => Blocks(Quantization::IQ4_XS),
        24 => Plain(DType::I8),
        25 => Plain(DType::I16),
        26 => Plain(DType::I32),
        27 => Plain(DType::I64),
        28 => Plain(DType::F64),
        29 => Other("IQ1_M", 256, 56),
        30 => Plain(DType::BF16),
        34 => Other("TQ1_0", 256, 54),
        35 => Other("TQ2_0", 256, 66),
        39 => Blocks(Quantization::MXFP4),
        40 => Other("NVFP4", 64, 36),
        41 => Other("Q1_0", 128, 18),
        _ => return None,
    })
}

/// A tensor whose place has not been checked.
pub(super) struct Listed {
    pub entry: Entry,
    format: Option<Quantization>,
    /// From the end of the header.
    pub offset: u64,
    /// At least so many, where the format is unknown.
    pub bytes: u64,
}

impl Listed {
    pub fn read(reader: &mut Reader<'_>) -> Result<Listed> {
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
        let count = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));

        let unread = |name: &str| Err(format!("{name} cannot be read; get the model in another, such as Q4_K_M"));
        let (stored, block, encoding) = match kind(number) {
            Some(Kind::Plain(dtype)) => (dtype.to_string().to_uppercase(), (1, dtype.size()), Ok(dtype)),
            Some(Kind::Blocks(format)) => {
                let encoding = match check_blocks("", [1, shape.last().copied().unwrap_or(1)], format) {
                    Err(Error::Shape { detail, .. }) => Err(detail),
                    _ => Ok(DType::F32),
                };
                (format.to_string(), (format.block_len(), format.block_bytes()), encoding)
            }
            Some(Kind::Other(name, len, bytes)) => (name.into(), (len, bytes), unread(&format!("the format {name}"))),
            None => (number.to_string(), (256, 1), unread(&format!("the unknown format {number}"))),
        };
        let format = if let Some(Kind::Blocks(format)) = kind(number) { Some(format) } else { None };
        let bytes = (count / block.0 as u64).saturating_mul(block.1 as u64);
        Ok(Listed { entry: Entry::new(name, shape, &stored, encoding.map(Encoding::Plain)), format, offset, bytes })
    }

    /// For a file whose data starts at `data`.
    pub fn placed(self, data: u64) -> (Entry, Stored) {
        (self.entry, Stored { start: data.saturating_add(self.offset), format: self.format })
    }
}

#[derive(Debug)]
pub(super) struct Stored {
    start: u64,
    format: Option<Quantization>,
}

impl Stored {
    /// A matrix, in several buffers if it is floats that outgrow the device's largest.
    pub fn matrix(&self, job: Job<'_>, source: &InputFile, entry: &Entry, device: &Device) -> Result<Weight> {
        let (encoding, bytes) = entry.check(job, device)?;
        let room = device.info().max_allocation;
        let (None, &[rows, columns], true) = (self.format, entry.shape(), bytes as u64 > room) else {
            return self.weight(job, source, entry, device);
        };
        let mut data = source.part(self.start..source.length);
        let step = (room as usize / (bytes / rows)).max(1);
        let parts = (0..rows).step_by(step).map(|first| {
            let count = step.min(rows - first);
            encoding.decode(job.read(&mut data, count * (bytes / rows))?, &[count, columns], device).map(Weight::from)
        });
        Weight::cat(&Vec::from_iter(&parts.collect::<Result<Vec<_>>>()?))
    }

    /// Blocks of any shape give a matrix of their rows, and pass through the host a part at a time.
    fn weight(&self, job: Job<'_>, source: &InputFile, entry: &Entry, device: &Device) -> Result<Weight> {
        let (encoding, bytes) = entry.check(job, device)?;
        let mut data = source.part(self.start..source.length);
        let Some((format, (&columns, rows))) = self.format.zip(entry.shape().split_last()) else {
            return encoding.decode(job.read(&mut data, bytes)?, entry.shape(), device).map(Weight::from);
        };
        let blocks = |rows: std::ops::Range<usize>| job.read(&mut data, rows.len() * format.row_bytes(columns));
        Ok(Weight(Matrix::Quantized(Quantized::load(format, [rows.iter().product(), columns], device, blocks)?)))
    }
}

impl Place for Stored {
    fn offset(&self) -> u64 {
        self.start
    }

    fn load(&self, job: Job<'_>, source: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor> {
        match self.weight(job, source, entry, device)? {
            Weight(Matrix::Dense(tensor)) => Ok(tensor),
            quantized => Ok(quantized.to_tensor(DType::F32)?.reshape_unchecked(entry.shape())),
        }
    }
}
