//! Criterion, set up to time work on a device.

use std::path::Path;
use std::time::{Duration, Instant};

use cltensor::{Device, Result};
use criterion::{Criterion, SamplingMode, Throughput};

pub struct Harness {
    criterion: Criterion,
    device: Device,
}

impl Harness {
    /// Reads criterion's arguments, which override the short sampling that is set here.
    pub fn new(device: &Device) -> Harness {
        eprintln!("On {device}");
        // Each device has its own folder of baselines, so that none is compared with another's.
        let folder = device.to_string().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let baselines = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("criterion").join(folder);
        let criterion = Criterion::default()
            .output_directory(&baselines)
            .without_plots()
            .warm_up_time(Duration::from_millis(300))
            .measurement_time(Duration::from_secs(1))
            .sample_size(10)
            .nresamples(10_000)
            .configure_from_args();
        Harness { criterion, device: device.clone() }
    }

    /// Times `run` as the benchmark `group/name`. `make_inputs` is called only if the command line selects it.
    pub fn measure<Inputs>(
        &mut self,
        group: &str,
        name: &str,
        throughput: Throughput,
        make_inputs: impl Fn() -> Result<Inputs>,
        run: impl Fn(&Inputs) -> Result<()>,
    ) {
        let device = &self.device;
        let time = |inputs: &Inputs, calls: u64| {
            let started = Instant::now();
            for _ in 0..calls {
                run(inputs).expect("the work failed");
            }
            // A call only queues its launches, so the wait is timed too.
            device.synchronize().expect("the device failed");
            started.elapsed()
        };
        let prepare = || {
            let inputs = make_inputs().expect("the inputs could not be made");
            // The first call builds the kernels. Inside the warm-up, that would spoil criterion's estimate of a call.
            time(&inputs, 1);
            inputs
        };

        let mut inputs = None;
        let mut group = self.criterion.benchmark_group(group);
        // Linear sampling makes at least 55 calls, which is too many for the slow rows.
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(throughput);
        group.bench_function(name, |bencher| {
            let inputs = inputs.get_or_insert_with(&prepare);
            bencher.iter_custom(|calls| time(inputs, calls));
        });
        group.finish();
    }
}
