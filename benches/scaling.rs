//! How scans, sorts, indexing and FFTs scale from 2^20 to 2^24 elements on the best device, timed by criterion.
//!
//! `cargo bench --bench scaling -- [REGEX] [--save-baseline NAME | --baseline NAME]`
//!
//! Work that is linear in its input shows the same elements per second at every size.

mod harness;
mod settled;

use cltensor::{DType, Device, Order, Result, Rng, Tensor};
use criterion::Throughput;
use harness::Harness;

const SIZES: [usize; 3] = [1 << 20, 1 << 22, 1 << 24];

/// Normal f32 values, and as many random indices into themselves and into ten bins.
struct Inputs {
    values: Tensor,
    any_index: Tensor,
    bin_of_ten: Tensor,
}

impl Inputs {
    fn new(count: usize, device: &Device) -> Result<Inputs> {
        let mut rng = Rng::new(1);
        let values = rng.normal([count], DType::F32, device)?;
        let any_index = rng.randint([count], 0..count as i64, device)?;
        let bin_of_ten = rng.randint([count], 0..10, device)?;
        cltensor::eval([&values, &any_index, &bin_of_ten])?;
        Ok(Inputs { values, any_index, bin_of_ten })
    }

    fn add_into(&self, bins: usize, index: &Tensor) -> Result<Tensor> {
        let mut sums = Tensor::zeros([bins], DType::F32, self.values.device())?;
        sums.index_add_(0, index, &self.values)?;
        Ok(sums)
    }

    /// Transforms the values in lines of this length, or in one line if they are fewer.
    fn spectra(&self, length: usize) -> Result<Tensor> {
        let length = length.min(self.values.numel());
        let whole_lines = self.values.narrow(0, 0, self.values.numel() / length * length)?;
        let spectra = whole_lines.reshape([cltensor::INFER, length])?.rfft(1)?;
        cltensor::eval([&spectra.re, &spectra.im])?;
        Ok(spectra.re)
    }
}

fn largest_prime_up_to(limit: usize) -> usize {
    let is_prime = |&number: &usize| (2..=number.isqrt()).all(|factor| number % factor != 0);
    (2..=limit).rev().find(is_prime).expect("the limit is at least 2")
}

type Job = (&'static str, fn(&Inputs) -> Result<Tensor>);

const JOBS: [Job; 13] = [
    ("cumsum", |inputs| inputs.values.cumsum(0)),
    ("sort", |inputs| Ok(inputs.values.sort(0, Order::Ascending)?.1)),
    ("sort rows of 64", |inputs| Ok(inputs.values.reshape([cltensor::INFER, 64])?.sort(1, Order::Ascending)?.1)),
    ("topk of 50", |inputs| Ok(inputs.values.topk(50, 0, Order::Descending)?.1)),
    ("gather", |inputs| inputs.values.gather(0, &inputs.any_index)),
    ("index_add_ into 10 bins", |inputs| inputs.add_into(10, &inputs.bin_of_ten)),
    ("index_add_ into as many bins", |inputs| inputs.add_into(inputs.values.numel(), &inputs.any_index)),
    ("rfft of one line", |inputs| inputs.spectra(inputs.values.numel())),
    ("rfft of one line of prime length", |inputs| inputs.spectra(largest_prime_up_to(inputs.values.numel()))),
    ("rfft of lines of 64", |inputs| inputs.spectra(64)),
    ("rfft of lines of 61", |inputs| inputs.spectra(61)),
    ("rfft of lines of 4096", |inputs| inputs.spectra(4096)),
    ("rfft of lines of 4093", |inputs| inputs.spectra(4093)),
];

fn main() -> Result<()> {
    let device = settled::device()?;
    let mut harness = Harness::new(&device);
    for (name, job) in JOBS {
        for count in SIZES {
            let throughput = Throughput::Elements(count as u64);
            let make_inputs = || Inputs::new(count, &device);
            harness.measure(name, &count.to_string(), throughput, make_inputs, |inputs| job(inputs)?.eval());
        }
    }
    Ok(())
}
