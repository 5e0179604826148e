//! Single operations that launch the hot kernels.
//!
//! Each is wide enough to get the kernel that a real job gets. Its sums are short, since one of its work-groups is
//! simulated.

use cltensor::DType::{self, F16, F32};
use cltensor::{Attention, Conv, Result};

use crate::jobs::{attention_backwards, attention_forwards, attention_of_one_query};
use crate::{Meter, Work};

pub const ALL: &[Work] = &[
    ("f32 product", |meter| dense_product(meter, F32, 128)),
    ("f16 product", |meter| dense_product(meter, F16, 512)),
    ("3 x 3, stride 1", |meter| convolution(meter, 1, 64)),
    ("3 x 3, stride 2", |meter| convolution(meter, 2, 32)),
    ("rows by Q4_K", |meter| by_q4_k(&meter.with_integer_dots(false)?, 512, [14336, 256])),
    ("rows by Q4_K, integer dots", |meter| by_q4_k(&meter.with_integer_dots(true)?, 512, [14336, 256])),
    ("one row by Q4_K", |meter| by_q4_k(meter, 1, [4096, 4096])),
    ("attention's forward kernel", |meter| attention_forwards(meter, SHORT_ATTENTION, Attention::default)),
    ("attention's backward kernel", |meter| attention_backwards(meter, SHORT_ATTENTION, Attention::default)),
    ("attention's kernel for one query", |meter| attention_of_one_query(meter, F16)),
];

const SHORT_ATTENTION: [usize; 4] = [16, 16, 128, 128];

fn dense_product(meter: &Meter, dtype: DType, depth: usize) -> Result<()> {
    let x = meter.tensor(&[4096, depth], dtype)?;
    let weight = meter.tensor(&[4096, depth], dtype)?;
    meter.count(|| x.linear(&weight, None)?.eval())
}

fn convolution(meter: &Meter, stride: usize, channels: usize) -> Result<()> {
    // Channels last, as a convolution leaves them for the next.
    let images = meter.tensor(&[32, 28 * stride, 28 * stride, channels], F32)?.permute([0, 3, 1, 2])?;
    let weight = meter.tensor(&[128, channels, 3, 3], F32)?;
    meter.count(|| images.conv2d(&weight, None, Conv::default().stride(stride).padding(1))?.eval())
}

fn by_q4_k(meter: &Meter, rows: usize, shape: [usize; 2]) -> Result<()> {
    let x = meter.tensor(&[rows, shape[1]], F16)?;
    let weight = meter.q4_k(&shape)?;
    meter.count(|| x.linear(&weight, None)?.eval())
}
