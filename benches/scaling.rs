//! How time grows from 2^20 to 2^24 elements for scans, sorts and indexing, on `Device::best()`.
//!
//! Throughput is in elements, so work that grows in step with its input shows the same figure at every size.

use std::time::Duration;

use cltensor::{DType, Device, Order, Result, Rng, Tensor};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};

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
        let (anywhere, ten_bins) =
            (rng.randint([count], 0..count as i64, device)?, rng.randint([count], 0..10, device)?);
        cltensor::eval([&values, &anywhere, &ten_bins])?;
        Ok(Inputs { values, anywhere, ten_bins })
    }

    fn add_into(&self, bins: usize, index: &Tensor) -> Result<Tensor> {
        let mut sums = Tensor::zeros([bins], DType::F32, self.values.device())?;
        sums.index_add_(0, index, &self.values).map(|()| sums)
    }
}

type Job = (&'static str, fn(&Inputs) -> Result<Tensor>);

const JOBS: [Job; 7] = [
    ("cumsum", |inputs| inputs.values.cumsum(0)),
    ("sort", |inputs| Ok(inputs.values.sort(0, Order::Ascending)?.1)),
    ("sort rows of 64", |inputs| Ok(inputs.values.reshape([cltensor::INFER, 64])?.sort(1, Order::Ascending)?.1)),
    ("topk of 50", |inputs| Ok(inputs.values.topk(50, 0, Order::Descending)?.1)),
    ("gather", |inputs| inputs.values.gather(0, &inputs.anywhere)),
    ("index_add_ into 10 bins", |inputs| inputs.add_into(10, &inputs.ten_bins)),
    ("index_add_ into as many bins", |inputs| inputs.add_into(inputs.values.numel(), &inputs.anywhere)),
];

fn main() -> Result<()> {
    let device = Device::best()?;
    eprintln!("on {device}");
    let sizes = [20, 22, 24].into_iter().map(|power| Ok((power, Inputs::new(1 << power, &device)?)));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
    let mut criterion = quick.measurement_time(Duration::from_millis(500)).configure_from_args();
    for (name, job) in JOBS {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        for (power, inputs) in &sizes {
            let run = || job(inputs).and_then(|_| device.synchronize()).expect("the job runs");
            group.throughput(Throughput::Elements(1 << power));
            group.bench_function(BenchmarkId::from_parameter(format!("2^{power}")), |bencher| {
                run(); // builds the kernels
                bencher.iter(run);
            });
        }
        group.finish();
    }
    criterion.final_summary();
    Ok(())
}
