//! The operations that `throughput` and `compare` both time, through the public API alone.

mod layers;
mod memory_bound;
pub mod products;

use cltensor::{DType, Device, DeviceKind, Result, Rng, Tensor};

/// The kinds of device that have sizes and targets of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceClass {
    /// Its targets are meant for an NVIDIA H100 or H200, beside PyTorch with TF32 off.
    Gpu,
    OpenClCpu,
    PlainRust,
}

impl DeviceClass {
    pub fn of(device: &Device) -> DeviceClass {
        match device.info().kind {
            DeviceKind::Cpu => DeviceClass::PlainRust,
            DeviceKind::OpenClCpu => DeviceClass::OpenClCpu,
            _ => DeviceClass::Gpu,
        }
    }
}

pub fn is_gpu(device: &Device) -> bool {
    DeviceClass::of(device) == DeviceClass::Gpu
}

/// On this class of device, cltensor should be `ratio` times as fast as `peer`.
#[derive(Clone, Copy)]
pub struct Target {
    pub class: DeviceClass,
    pub peer: &'static str,
    pub ratio: f64,
}

impl Target {
    pub fn new(class: DeviceClass, peer: &'static str, ratio: f64) -> Target {
        Target { class, peer, ratio }
    }
}

/// What a throughput counts.
#[derive(Clone, Copy)]
pub enum Work {
    /// The least that must be read and written.
    Bytes(usize),
    Flops(usize),
}

type Run = fn(&[Tensor]) -> Result<Tensor>;

pub struct Workload {
    pub name: String,
    /// The shapes of the inputs, which are normal random numbers.
    pub shapes: Vec<Vec<usize>>,
    pub dtype: DType,
    pub work: Work,
    pub run: Run,
    /// The same as a Python expression over `x`, `y` and `z`, with the functions of `compare/peer.py`.
    pub python: &'static str,
    pub targets: Vec<Target>,
}

impl Workload {
    fn new(name: &str, dtype: DType, shapes: &[&[usize]], work: Work, run: Run, python: &'static str) -> Workload {
        let shapes = shapes.iter().map(|shape| shape.to_vec()).collect();
        Workload { name: name.into(), shapes, dtype, work, run, python, targets: Vec::new() }
    }

    fn target(mut self, class: DeviceClass, peer: &'static str, ratio: f64) -> Workload {
        self.targets.push(Target::new(class, peer, ratio));
        self
    }

    fn gpu_target(self, ratio: f64) -> Workload {
        self.target(DeviceClass::Gpu, "PyTorch", ratio)
    }

    pub fn host_inputs(&self) -> Result<Vec<Tensor>> {
        let mut rng = Rng::new(1);
        self.shapes.iter().map(|shape| rng.normal(shape, self.dtype, &Device::cpu())).collect()
    }
}

pub fn to_device(tensors: &[Tensor], device: &Device) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| tensor.to_device(device)).collect()
}

/// The shape of the memory-bound workloads' matrix.
pub fn matrix_shape(device: &Device, small: bool) -> [usize; 2] {
    match (small, is_gpu(device)) {
        (true, _) => [256, 256],
        (_, true) => [8192, 16384],
        (_, false) => [4096, 4096],
    }
}

/// Every workload that the device can run. With `small` the inputs are tiny, and show only that a benchmark works.
pub fn standard(device: &Device, small: bool) -> Vec<Workload> {
    let mut workloads = if is_gpu(device) { products::for_gpu(small) } else { products::for_cpu(small) };
    workloads.extend(memory_bound::all(&matrix_shape(device, small)));
    workloads.extend(layers::all(device, small));
    workloads.retain(|workload| device.supports(workload.dtype));
    workloads
}
