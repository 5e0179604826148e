//! Matrix products.

use cltensor::DType::{self, BF16, F16, F32, F64};

use super::DeviceClass::{OpenClCpu, PlainRust};
use super::{Work, Workload};

/// `sizes` is the batch, if any, then M, N and K.
fn gemm(dtype: DType, sizes: &[usize], small: bool) -> Workload {
    let sizes: Vec<usize> = sizes.iter().map(|&size| if small { size.div_ceil(16) } else { size }).collect();
    let (batch, &[m, n, k]) = sizes.split_last_chunk().expect("there are three sizes");
    let a_shape = [batch, &[m, k]].concat();
    let b_shape = [batch, &[k, n]].concat();
    let spelled: Vec<String> = sizes.iter().map(usize::to_string).collect();
    let name = format!("{dtype} GEMM {}", spelled.join("x"));
    let work = Work::Flops(2 * sizes.iter().product::<usize>());
    Workload::new(&name, dtype, &[&a_shape, &b_shape], work, |t| t[0].matmul(&t[1]), "x @ y")
}

/// The same product with B stored as `[N, K]`, as a linear layer's weight is.
fn gemm_with_b_transposed(dtype: DType, sizes: &[usize; 3], small: bool) -> Workload {
    let mut workload = gemm(dtype, sizes, small);
    workload.name += ", B transposed";
    workload.shapes[1].reverse();
    workload.run = |t| t[0].matmul(&t[1].t());
    workload.python = "x @ y.T";
    workload
}

pub fn for_gpu(small: bool) -> Vec<Workload> {
    vec![
        gemm(F32, &[4096; 3], small).gpu_target(0.9),
        gemm(F16, &[4096; 3], small).gpu_target(0.9),
        gemm_with_b_transposed(F16, &[4096; 3], small).gpu_target(0.9),
        gemm(BF16, &[4096; 3], small).gpu_target(0.9),
        gemm(F16, &[8192; 3], small).gpu_target(0.8),
        gemm(BF16, &[8192; 3], small).gpu_target(0.8),
        gemm(F64, &[4096; 3], small).gpu_target(0.7),
        gemm(F32, &[1024; 3], small).gpu_target(0.75),
        gemm(F32, &[1000, 1001, 999], small).gpu_target(0.75),
        gemm(F32, &[1, 4096, 4096], small).gpu_target(1.0),
        gemm_with_b_transposed(F32, &[1, 4096, 4096], small).gpu_target(1.0),
        gemm(F32, &[96, 512, 512, 64], small).gpu_target(0.7),
        gemm(F16, &[96, 512, 512, 64], small).gpu_target(0.7),
    ]
}

pub fn for_cpu(small: bool) -> Vec<Workload> {
    vec![
        gemm(F32, &[1536; 3], small)
            .target(OpenClCpu, "CLBlast", 7.0)
            .target(OpenClCpu, "NumPy", 0.9)
            .target(PlainRust, "NumPy", 0.7),
        gemm(F64, &[1536; 3], small),
        gemm(F32, &[1000, 1001, 999], small),
        gemm(F32, &[1, 4096, 4096], small),
        gemm_with_b_transposed(F32, &[1, 4096, 4096], small),
        gemm(F32, &[24, 512, 512, 64], small),
    ]
}

/// Square f32 products from 64 to 4096, with odd sizes on both sides of the tiles' edges.
pub fn sweep(small: bool) -> Vec<Workload> {
    let sizes =
        [64, 65, 96, 127, 128, 129, 191, 256, 257, 383, 512, 513, 767, 1000, 1024, 1025, 1536, 2047, 2048, 3001, 4096];
    sizes.into_iter().map(|size| gemm(F32, &[size; 3], small)).collect()
}
