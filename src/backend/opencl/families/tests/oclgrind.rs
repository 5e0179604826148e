//! The kernels of the GEMM and of attention that the self-test does not pick. `.ci/drivers` runs these on Oclgrind.

use super::super::{attention, gemm};
use crate::backend::opencl::KernelStyle;

#[test]
#[ignore = "adds nothing unless it runs under Oclgrind"]
fn gpu_kernels() {
    gemm::tests::small::run(KernelStyle::Gpu);
    attention::tests::small_ones(KernelStyle::Gpu);
}

#[test]
#[ignore = "adds nothing unless it runs under Oclgrind"]
fn cpu_kernels() {
    gemm::tests::small::run(KernelStyle::Cpu);
    attention::tests::small_ones(KernelStyle::Cpu);
}
