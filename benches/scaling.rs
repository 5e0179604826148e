//! How time grows from 2^20 to 2^24 elements for scans, sorts, indexing and transforms, on `Device::best()`.
//!
//! Times are for each element, so work that grows in step with its input shows the same figure at every size.
//!
//! `cargo bench --bench scaling -- [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`

mod workloads;

use cltensor::{DType, Device, Order, Result, Rng, Tensor};
use workloads::timing::median_time;
use workloads::{Options, Outcome, Table};

/// Normal f32 values, and as many random indices into themselves and into ten bins.
struct Inputs {
    values: Tensor,
    anywhere: Tensor,
    ten_bins: Tensor,
}

impl Inputs {
    fn new(count: usize, device: &Device) -> Result<Inputs> {
        let mut rng = Rng::new(1);
        let values = rng.normal([count], DType::F32, device)?;
        let anywhere = rng.randint([count], 0..count as i64, device)?;
        let ten_bins = rng.randint([count], 0..10, device)?;
        cltensor::eval([&values, &anywhere, &ten_bins])?;
        Ok(Inputs { values, anywhere, ten_bins })
    }

    fn add_into(&self, bins: usize, index: &Tensor) -> Result<Tensor> {
        let mut sums = Tensor::zeros([bins], DType::F32, self.values.device())?;
        sums.index_add_(0, index, &self.values).map(|()| sums)
    }

    /// Transforms the values in lines of this length, or in one line if they are fewer.
    fn spectra(&self, length: usize) -> Result<Tensor> {
        let length = length.min(self.values.numel());
        let whole_lines = self.values.narrow(0, 0, self.values.numel() / length * length)?;
        let spectra = whole_lines.reshape([cltensor::INFER, length])?.rfft(1)?;
        cltensor::eval([&spectra.re, &spectra.im]).map(|()| spectra.re)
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
    ("gather", |inputs| inputs.values.gather(0, &inputs.anywhere)),
    ("index_add_ into 10 bins", |inputs| inputs.add_into(10, &inputs.ten_bins)),
    ("index_add_ into as many bins", |inputs| inputs.add_into(inputs.values.numel(), &inputs.anywhere)),
    ("rfft of one line", |inputs| inputs.spectra(inputs.values.numel())),
    ("rfft of one line of prime length", |inputs| inputs.spectra(largest_prime_up_to(inputs.values.numel()))),
    ("rfft of lines of 64", |inputs| inputs.spectra(64)),
    ("rfft of lines of 61", |inputs| inputs.spectra(61)),
    ("rfft of lines of 4096", |inputs| inputs.spectra(4096)),
    ("rfft of lines of 4093", |inputs| inputs.spectra(4093)),
];

fn main() -> Outcome<()> {
    let options = Options::parse(&[])?;
    let device = Device::best()?;
    println!("{}. Nanoseconds per f32 element:\n", workloads::describe(&device));
    let powers = if options.small { [8, 10, 12] } else { [20, 22, 24] };
    let sizes = powers.iter().map(|power| Inputs::new(1 << power, &device)).collect::<Result<Vec<_>>>()?;
    let mut table = Table::start(&format!("Job | {}", powers.map(|power| format!("2^{power}")).join(" | ")), "lrrr");
    for (name, job) in JOBS.into_iter().filter(|(name, _)| options.wants(name)) {
        let cell = |inputs: &Inputs| {
            let seconds = options.median_of_rounds(|| median_time(&device, || job(inputs)?.eval()))?;
            Ok(format!("{:.3}", seconds * 1e9 / inputs.values.numel() as f64))
        };
        table.row(name, sizes.iter().map(cell).collect::<Outcome<Vec<_>>>().map(|cells| cells.join(" | ")));
    }
    table.finish()
}
