//! One layer of a network and a normalisation, on the best device here.

use std::time::Instant;

use cltensor::{DType, Device, Result, Rng, Tensor, keep};

fn layer(x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let h = (x.matmul(&weights.t())? * 0.03).tanh() + 1.0; // one GEMM; the rest is pending
    Ok(&h / h.sum(keep(-1))?) // fused into the sum and into the division
}

fn main() -> Result<()> {
    let device = Device::best()?; // a GPU, else an OpenCL CPU, else plain Rust
    println!("device: {device}");
    if let Some(reason) = Device::fallback_reason() {
        println!("OpenCL is not used, because {reason}");
    }

    let mut rng = Rng::new(7);
    let x = rng.normal([4096, 1024], DType::F32, &device)?;
    let weights = rng.normal([1024, 1024], DType::F32, &device)?;
    let p = layer(&x, &weights)?; // nothing has left the device yet
    println!("{p}");
    assert!(p.sum(-1)?.allclose(&Tensor::ones([], DType::F32, &device)?, 1e-5, 0.0)?, "each row adds up to 1");

    // The first run built the kernels. To time another, launch the pending work and wait for it.
    let started = Instant::now();
    layer(&x, &weights)?.eval()?;
    device.synchronize()?;
    let seconds = started.elapsed().as_secs_f64();
    println!("{:.1} ms, {:.0} GFLOP/s", seconds * 1e3, 2.0 * (x.numel() * 1024) as f64 / seconds / 1e9);
    Ok(())
}
