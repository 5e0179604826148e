//! Criterion benchmarks of the standard workloads on the best device, in GB/s and GFLOP/s.

mod workloads;

use std::time::Duration;

use cltensor::{Device, Result, Tensor};
use criterion::measurement::{Measurement, ValueFormatter, WallTime};
use criterion::{Criterion, SamplingMode, Throughput};
use workloads::{Work, time_calls};

/// Wall time, with a throughput of elements shown as floating-point operations.
struct Rates;

impl Measurement for Rates {
    type Intermediate = <WallTime as Measurement>::Intermediate;
    type Value = Duration;

    fn start(&self) -> Self::Intermediate {
        WallTime.start()
    }

    fn end(&self, started: Self::Intermediate) -> Duration {
        WallTime.end(started)
    }

    fn add(&self, first: &Duration, second: &Duration) -> Duration {
        *first + *second
    }

    fn zero(&self) -> Duration {
        Duration::ZERO
    }

    fn to_f64(&self, value: &Duration) -> f64 {
        WallTime.to_f64(value)
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        self
    }
}

impl ValueFormatter for Rates {
    fn scale_values(&self, typical: f64, nanoseconds: &mut [f64]) -> &'static str {
        WallTime.formatter().scale_values(typical, nanoseconds)
    }

    fn scale_throughputs(&self, typical: f64, throughput: &Throughput, nanoseconds: &mut [f64]) -> &'static str {
        let (amount, unit) = match *throughput {
            Throughput::Elements(flops) => (flops, "GFLOP/s"),
            Throughput::Bytes(bytes) => (bytes, "GB/s"),
            _ => return WallTime.formatter().scale_throughputs(typical, throughput, nanoseconds),
        };
        nanoseconds.iter_mut().for_each(|value| *value = amount as f64 / *value);
        unit
    }

    fn scale_for_machines(&self, nanoseconds: &mut [f64]) -> &'static str {
        WallTime.formatter().scale_for_machines(nanoseconds)
    }
}

fn main() -> Result<()> {
    let device = Device::best()?;
    println!("device: {device}");
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = quick.measurement_time(Duration::from_secs(1)).with_measurement(Rates).configure_from_args();
    let mut group = criterion.benchmark_group(format!("{:?}", device.info().kind));
    for workload in workloads::standard(&device) {
        group.sampling_mode(SamplingMode::Flat).throughput(match workload.work {
            Work::Bytes(bytes) => Throughput::Bytes(bytes as u64),
            Work::Flops(flops) => Throughput::Elements(flops as u64),
        });
        // Made on first use, so that a filter skips the cost; and run once, so that building is not timed.
        let inputs = std::cell::LazyCell::new(|| {
            let inputs = workload
                .host_inputs()?
                .iter()
                .map(|input| input.to_device(&device))
                .collect::<Result<Vec<Tensor>>>()?;
            time_calls(&device, 1, || (workload.run)(&inputs)?.eval()).map(|_| inputs)
        });
        group.bench_function(&workload.name, |bencher| {
            let inputs = inputs.as_ref().expect("the inputs fit the device");
            bencher.iter_custom(|calls| {
                time_calls(&device, calls, || (workload.run)(inputs)?.eval()).expect("it ran once")
            });
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
