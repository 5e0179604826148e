//! Draws the Mandelbrot set. It shows a kernel of your own among tensor operations, and the profiler's table.
//!
//! `cargo run --release --example mandelbrot` writes `mandelbrot.png`. It needs an OpenCL device.

mod picture;

use std::error::Error;

use cltensor::{DType, Device, Kernel, Result, Tensor};

const WIDTH: usize = 960;
const HEIGHT: usize = 768;
const MAX_STEPS: i32 = 500;

/// Each point loops for as long as it needs to, which operations on whole tensors cannot do.
const SOURCE: &str = "
// `steps` gets how long each point takes to escape, with a fraction that hides the bands, or -1 if it never does.
kernel void escape(global const float *real, global const float *imaginary, global float *steps, int max_steps) {
    const size_t column = get_global_id(0);
    const size_t row = get_global_id(1);
    const float2 c = (float2)(real[column], imaginary[row]);
    float2 z = 0.0f;
    int step = 0;
    for (; step < max_steps && dot(z, z) < 256.0f; step++)
        z = (float2)(z.x * z.x - z.y * z.y, 2.0f * z.x * z.y) + c;
    steps[row * get_global_size(0) + column] = step == max_steps ? -1.0f : step + 4.0f - log2(log2(dot(z, z)));
}";

/// The picture, and the area of the set.
#[allow(unsafe_code)]
fn draw(escape: &Kernel, device: &Device) -> Result<(Tensor, f64)> {
    let real = Tensor::linspace(-2.2, 0.8, WIDTH, DType::F32, device)?;
    let imaginary = Tensor::linspace(1.2, -1.2, HEIGHT, DType::F32, device)?;
    let mut steps = Tensor::zeros([HEIGHT, WIDTH, 1], DType::F32, device)?;
    let arguments = escape.args().input(&real).input(&imaginary).output(&mut steps).scalar(MAX_STEPS);
    // SAFETY: there is one work-item for each element of `steps`, and it reads its own column and row.
    unsafe { arguments.launch(&[WIDTH, HEIGHT], None)? };

    let inside = steps.lt(0)?;
    let phases = Tensor::from_slice(&[0.0f32, 0.5, 1.0], [3], device)?;
    let colours = (1.0 - (steps.sqrt() * 0.7 + phases - 1.0).cos()) * 127.5;
    let picture = colours.masked_fill(&inside, 0)?.to_dtype(DType::U8)?;
    picture.eval()?;
    // The picture spans 3.0 x 2.4 of the complex plane.
    let area = inside.mean(..)?.item::<f64>()? * 3.0 * 2.4;
    Ok((picture, area))
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    // Returning the error itself would print its `Debug` form, which hides the line breaks of a compiler's log.
    let escape = Kernel::build(SOURCE, "escape", &device).map_err(|error| error.to_string())?;
    // The first time also compiles the fused kernels.
    let (picture, area) = draw(&escape, &device)?;
    let (again, profile) = device.profile(|| draw(&escape, &device).map(drop))?;
    again?;
    println!("{device}\n{profile}\n\nthe set has an area of about {area:.2}");
    assert!((area - 1.507).abs() < 0.03, "the best estimates are near 1.507");
    picture::write("mandelbrot.png", &picture)
}
