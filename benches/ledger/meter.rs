//! Marks the counted part of some work in the output, among the driver's lines.

use std::cell::Cell;

use cltensor::{DType, Device, DeviceOptions, Quantization, Result, Specialize, Tensor, Weight};
use log::{Level, LevelFilter, Log, Metadata, Record};

/// It divides the rows of every weight.
const BAND_ROWS: usize = 128;

struct Printer;

impl Log for Printer {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        match record.level() {
            Level::Error | Level::Warn => println!("warning {}", record.args()),
            _ => println!("log {}", record.args()),
        }
    }

    fn flush(&self) {}
}

/// The library logs the name and the cost of each launch, which a driver is not told.
pub fn print_the_log() {
    log::set_logger(&Printer).expect("no other logger is set");
    log::set_max_level(LevelFilter::Trace);
}

pub struct Meter {
    /// Its own, so that no count depends on which other work has run.
    pub device: Device,
    name: &'static str,
    bytes_at_start: Cell<u64>,
}

impl Meter {
    pub fn new(name: &'static str) -> Result<Meter> {
        Meter::with_options(name, DeviceOptions::default())
    }

    fn with_options(name: &'static str, options: DeviceOptions) -> Result<Meter> {
        let device = Device::open_with("gpu", &options.specialize(Specialize::Always))?;
        Ok(Meter { device, name, bytes_at_start: Cell::new(0) })
    }

    pub fn with_integer_dots(&self, integer_dots: bool) -> Result<Meter> {
        Meter::with_options(self.name, DeviceOptions::default().integer_dots(integer_dots))
    }

    /// A stored tensor. Nothing is computed, so its values do not matter.
    pub fn tensor(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        cltensor::Rng::new(1).uniform(shape, dtype, &self.device)
    }

    /// Of two axes, or of three for experts.
    pub fn q4_k(&self, shape: &[usize]) -> Result<Weight> {
        let &[rows, columns] = shape else { return Weight::stack(&vec![&self.q4_k(&shape[1..])?; shape[0]]) };
        let format = Quantization::Q4_K;
        let blocks = vec![0; BAND_ROWS * columns / format.block_len() * format.block_bytes()];
        // The host copies rows far faster than it repacks them.
        let band = Weight::from_blocks(&blocks, [BAND_ROWS, columns], format, &self.device)?;
        Weight::cat(&vec![&band; rows / BAND_ROWS])
    }

    /// Counts the second run, which finds its programs built and its buffers in the pool.
    pub fn count(&self, mut work: impl FnMut() -> Result<()>) -> Result<()> {
        work()?;
        self.start()?;
        work()?;
        println!("end {} {}", self.device.stats().peak_bytes - self.bytes_at_start.get(), self.name);
        Ok(())
    }

    /// Inside `count`, this leaves out what has run so far.
    pub fn start(&self) -> Result<()> {
        self.device.synchronize()?;
        self.device.reset_peak_bytes();
        self.bytes_at_start.set(self.device.stats().bytes_in_use);
        println!("start");
        Ok(())
    }
}
