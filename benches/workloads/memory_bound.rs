//! Elementwise operations, reductions and scans, whose speed is limited by memory bandwidth.

use cltensor::{DType, Result, Tensor};

use super::DeviceClass::{Gpu, OpenClCpu, PlainRust};
use super::{Run, Work, Workload};

/// `passes` counts the reads and writes that are as large as the first input.
fn in_dtype(dtype: DType, name: &str, shapes: &[&[usize]], passes: usize, run: Run, python: &'static str) -> Workload {
    let bytes = passes * shapes[0].iter().product::<usize>() * dtype.size();
    Workload::new(name, dtype, shapes, Work::Bytes(bytes), run, python)
}

fn in_f32(name: &str, shapes: &[&[usize]], passes: usize, run: Run, python: &'static str) -> Workload {
    in_dtype(DType::F32, name, shapes, passes, run, python)
}

fn add(t: &[Tensor]) -> Result<Tensor> {
    t[0].try_add(&t[1])
}

fn gelu(t: &[Tensor]) -> Result<Tensor> {
    let x = &t[0];
    Ok(0.5 * x * (1.0 + (0.7978845608 * (x + 0.044715 * x * x * x)).tanh()))
}

fn mean_squared_error(t: &[Tensor]) -> Result<Tensor> {
    (&t[0] - &t[1]).square().mean(..)
}

fn layer_norm(t: &[Tensor]) -> Result<Tensor> {
    t[0].layer_norm(Some(&t[1]), Some(&t[2]), 1e-5)
}

pub fn all(matrix: &[usize]) -> Vec<Workload> {
    let row = &matrix[1..];
    vec![
        in_f32("x + y", &[matrix, matrix], 3, add, "x + y")
            .gpu_target(0.97)
            .target(OpenClCpu, "NumPy", 1.2)
            .target(PlainRust, "NumPy", 1.0),
        in_dtype(DType::F16, "x + y, f16", &[matrix, matrix], 3, add, "x + y").gpu_target(0.97),
        in_f32("x + row", &[matrix, row], 2, add, "x + y").gpu_target(1.15),
        in_f32("transpose", &[matrix], 2, |t| Ok(t[0].t().contiguous()), "contiguous(x.T)").gpu_target(2.5),
        in_f32("GELU written out", &[matrix], 2, gelu, "gelu(x)")
            .gpu_target(9.0)
            .target(Gpu, "torch.compile", 0.95)
            .target(OpenClCpu, "NumPy", 5.0)
            .target(PlainRust, "NumPy", 1.0),
        in_f32("mean squared error", &[matrix, matrix], 2, mean_squared_error, "((x - y) ** 2).mean()").gpu_target(2.7),
        in_f32("sum", &[matrix], 1, |t| t[0].sum(..), "x.sum()")
            .gpu_target(0.97)
            .target(OpenClCpu, "NumPy", 1.5)
            .target(PlainRust, "NumPy", 1.0),
        in_f32("sum of rows", &[matrix], 1, |t| t[0].sum(1), "x.sum(1)").gpu_target(0.97),
        in_f32("sum of columns", &[matrix], 1, |t| t[0].sum(0), "x.sum(0)").gpu_target(0.97),
        in_f32("row argmax", &[matrix], 1, |t| t[0].argmax(1), "x.argmax(1)").gpu_target(0.97),
        in_f32("row softmax", &[matrix], 2, |t| t[0].softmax(1), "softmax(x)").gpu_target(1.0),
        in_f32("row layer norm", &[matrix, row, row], 2, layer_norm, "layer_norm(x, y, z)").gpu_target(1.0),
        in_f32("flat cumsum", &[matrix], 2, |t| t[0].flatten().cumsum(0), "x.flatten().cumsum(0)").gpu_target(0.7),
        in_f32("256-element add", &[&[256], &[256]], 3, add, "x + y").gpu_target(1.0),
    ]
}
