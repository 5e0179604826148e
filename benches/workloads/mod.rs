//! The work that the benchmarks time, through the public API alone.
#![allow(dead_code, reason = "each benchmark uses some of this")]

pub mod clblast;
mod layers;
mod options;
mod table;
#[path = "../../examples/gpuinfo/timing.rs"]
pub mod timing;

use cltensor::{DType, Device, DeviceKind, Result, Rng, Tensor};
#[allow(unused_imports, reason = "each benchmark uses some of this")]
pub use {
    options::Options,
    table::{Table, beside_target},
};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
pub enum Work {
    /// The least that must be read and written.
    Bytes(usize),
    Flops(usize),
}

impl Work {
    pub fn rate(self, seconds: f64) -> String {
        match self {
            Work::Bytes(bytes) => format!("{:.1} GB/s", bytes as f64 / seconds / 1e9),
            Work::Flops(flops) => format!("{:.1} GFLOP/s", flops as f64 / seconds / 1e9),
        }
    }
}

/// The ratio to aim for: this many times as fast as the peer.
pub type Target = (&'static str, f64);

pub struct Workload {
    pub name: String,
    /// The shapes of the inputs, which are normal random numbers.
    pub inputs: Vec<Vec<usize>>,
    pub dtype: DType,
    pub work: Work,
    pub run: fn(&[Tensor]) -> Result<Tensor>,
    /// The same over `x`, `y` and `z`, with the functions of `compare/peer.py`.
    pub python: &'static str,
    pub targets: Vec<Target>,
}

impl Workload {
    pub fn host_inputs(&self) -> Result<Vec<Tensor>> {
        let mut rng = Rng::new(1);
        self.inputs.iter().map(|shape| rng.normal(shape, self.dtype, &Device::cpu())).collect()
    }

    /// Whether CLBlast is timed too. It builds kernels for each kind of call, which is slow on a CPU.
    pub fn has_clblast_twin(&self, device: &Device) -> bool {
        let plain = self.python == "x @ y" && self.dtype == DType::F32 && self.inputs[0].len() == 2;
        plain
            && device.raw_queue().is_some()
            && (is_gpu(device) || self.targets.iter().any(|target| target.0 == "CLBlast"))
    }

    fn aim(mut self, peer: &'static str, ratio: f64) -> Workload {
        self.targets.push((peer, ratio));
        self
    }
}

pub fn is_gpu(device: &Device) -> bool {
    matches!(device.info().kind, DeviceKind::Gpu | DeviceKind::Accelerator)
}

pub fn describe(device: &Device) -> String {
    format!("{device}, driver {}, {} compute units", device.info().driver_version, device.info().compute_units)
}

/// The shape of the memory-bound workloads' matrix.
pub fn matrix_shape(device: &Device, small: bool) -> [usize; 2] {
    if small {
        [256, 256]
    } else if is_gpu(device) {
        [8192, 16384]
    } else {
        [4096, 4096]
    }
}

/// `sizes` is the batch, if any, then M, N and K.
fn gemm(dtype: DType, sizes: &[usize], transposed: bool, small: bool) -> Workload {
    let sizes: Vec<usize> = sizes.iter().map(|&size| if small { size.div_ceil(16) } else { size }).collect();
    let (batch, &[m, n, k]) = sizes.split_last_chunk().expect("there are three sizes");
    let spelled = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
    Workload {
        name: format!("{dtype} GEMM {spelled}{}", if transposed { ", B transposed" } else { "" }),
        inputs: vec![[batch, &[m, k]].concat(), [batch, &if transposed { [n, k] } else { [k, n] }].concat()],
        dtype,
        work: Work::Flops(2 * sizes.iter().product::<usize>()),
        run: if transposed { |t| t[0].matmul(&t[1].t()) } else { |t| t[0].matmul(&t[1]) },
        python: if transposed { "x @ y.T" } else { "x @ y" },
        targets: Vec::new(),
    }
}

/// Square f32 products from 64 to 4096, with odd sizes on both sides of the tiles' edges.
pub fn sweep(small: bool) -> Vec<Workload> {
    let sizes =
        [64, 65, 96, 127, 128, 129, 191, 256, 257, 383, 512, 513, 767, 1000, 1024, 1025, 1536, 2047, 2048, 3001, 4096];
    sizes.into_iter().map(|size| gemm(DType::F32, &[size; 3], false, small)).collect()
}

pub fn standard(device: &Device, small: bool) -> Vec<Workload> {
    let mut workloads = if is_gpu(device) { gpu_products(small) } else { cpu_products(device, small) };
    workloads.extend(memory_bound(device, &matrix_shape(device, small)));
    workloads.extend(layers::all(device, small));
    workloads.retain(|workload| device.supports(workload.dtype));
    workloads
}

fn gpu_products(small: bool) -> Vec<Workload> {
    use DType::{BF16, F16, F32, F64};
    let rows: [(DType, &[usize], bool, f64); 13] = [
        (F32, &[4096; 3], false, 0.9),
        (F16, &[4096; 3], false, 0.9),
        (F16, &[4096; 3], true, 0.9),
        (BF16, &[4096; 3], false, 0.9),
        (F16, &[8192; 3], false, 0.8),
        (BF16, &[8192; 3], false, 0.8),
        (F64, &[4096; 3], false, 0.7),
        (F32, &[1024; 3], false, 0.75),
        (F32, &[1000, 1001, 999], false, 0.75),
        (F32, &[1, 4096, 4096], false, 1.0),
        (F32, &[1, 4096, 4096], true, 1.0),
        (F32, &[96, 512, 512, 64], false, 0.7),
        (F16, &[96, 512, 512, 64], false, 0.7),
    ];
    rows.into_iter()
        .map(|(dtype, sizes, transposed, ratio)| gemm(dtype, sizes, transposed, small).aim("PyTorch", ratio))
        .collect()
}

fn cpu_products(device: &Device, small: bool) -> Vec<Workload> {
    let headline = gemm(DType::F32, &[1536; 3], false, small);
    vec![
        if device.raw_queue().is_some() {
            headline.aim("CLBlast", 7.0).aim("NumPy", 0.9)
        } else {
            headline.aim("NumPy", 0.7)
        },
        gemm(DType::F64, &[1536; 3], false, small),
        gemm(DType::F32, &[1000, 1001, 999], false, small),
        gemm(DType::F32, &[1, 4096, 4096], false, small),
        gemm(DType::F32, &[1, 4096, 4096], true, small),
        gemm(DType::F32, &[24, 512, 512, 64], false, small),
    ]
}

fn gelu(t: &[Tensor]) -> Result<Tensor> {
    let x = &t[0];
    Ok(0.5 * x * (1.0 + (0.7978845608 * (x + 0.044715 * x * x * x)).tanh()))
}

fn memory_bound(device: &Device, matrix: &[usize]) -> Vec<Workload> {
    let row = &matrix[1..];
    // `passes` counts the matrix-sized reads and writes. The targets are beside PyTorch on a GPU and NumPy on a CPU.
    let case = |name: &str, inputs: &[&[usize]], passes: usize, run, python, on_gpu: f64, on_cpu: Option<f64>| {
        let dtype = if name.ends_with("f16") { DType::F16 } else { DType::F32 };
        let targets = match device.info().kind {
            DeviceKind::OpenClCpu => on_cpu.map(|ratio| ("NumPy", ratio)),
            DeviceKind::Cpu => on_cpu.map(|_| ("NumPy", 1.0)),
            _ => Some(("PyTorch", on_gpu)),
        };
        let work = Work::Bytes(passes * inputs[0].iter().product::<usize>() * dtype.size());
        let inputs = inputs.iter().map(|shape| shape.to_vec()).collect();
        Workload { name: name.into(), inputs, dtype, work, run, python, targets: targets.into_iter().collect() }
    };
    let add: fn(&[Tensor]) -> Result<Tensor> = |t| t[0].try_add(&t[1]);
    let layer_norm = |t: &[Tensor]| t[0].layer_norm(Some(&t[1]), Some(&t[2]), 1e-5);
    let squared_error = |t: &[Tensor]| (&t[0] - &t[1]).square().mean(..);
    let written_out = case("GELU written out", &[matrix], 2, gelu, "gelu(x)", 9.0, Some(5.0));
    vec![
        case("x + y", &[matrix, matrix], 3, add, "x + y", 0.97, Some(1.2)),
        case("x + y, f16", &[matrix, matrix], 3, add, "x + y", 0.97, None),
        case("x + row", &[matrix, row], 2, add, "x + y", 1.15, None),
        case("transpose", &[matrix], 2, |t| Ok(t[0].t().contiguous()), "contiguous(x.T)", 2.5, None),
        if is_gpu(device) { written_out.aim("torch.compile", 0.95) } else { written_out },
        case("mean squared error", &[matrix, matrix], 2, squared_error, "((x - y) ** 2).mean()", 2.7, None),
        case("sum", &[matrix], 1, |t| t[0].sum(..), "x.sum()", 0.97, Some(1.5)),
        case("sum of rows", &[matrix], 1, |t| t[0].sum(1), "x.sum(1)", 0.97, None),
        case("sum of columns", &[matrix], 1, |t| t[0].sum(0), "x.sum(0)", 0.97, None),
        case("row argmax", &[matrix], 1, |t| t[0].argmax(1), "x.argmax(1)", 0.97, None),
        case("row softmax", &[matrix], 2, |t| t[0].softmax(1), "softmax(x)", 1.0, None),
        case("row layer norm", &[matrix, row, row], 2, layer_norm, "layer_norm(x, y, z)", 1.0, None),
        case("flat cumsum", &[matrix], 2, |t| t[0].flatten().cumsum(0), "x.flatten().cumsum(0)", 0.7, None),
        case("256-element add", &[&[256], &[256]], 3, add, "x + y", 1.0, None),
    ]
}

/// Refuses a result whose distance from the reference is more than its dtype explains.
pub fn check(result: &Tensor, reference: &Tensor, dtype: DType) -> Outcome<()> {
    let flat = |x: &Tensor| x.to_device(&Device::cpu())?.flatten().to_dtype(DType::F64);
    let norm = |x: Tensor| x.norm(.., 2.0)?.item::<f64>();
    let error = norm(flat(result)?.try_sub(flat(reference)?)?)? / norm(flat(reference)?)?;
    let allowed = match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-4,
        _ => 1e-12,
    };
    if error <= allowed { Ok(()) } else { Err(format!("WRONG, by {error:.1e} of the norm").into()) }
}
