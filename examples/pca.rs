//! Principal component analysis. Five clouds of points lie in 200 dimensions, and overlap along any two of the axes.
//! `pca.png` shows that on the left, and the first two principal components on the right.
//!
//! `cargo run --release --example pca`

mod picture;

use std::error::Error;

use cltensor::{DType, Device, Result, Rng, Tensor, s};

const POINTS: usize = 4000;
const FEATURES: usize = 200;
const SIDE: usize = 400;
const COLOURS: [[u8; 3]; 5] = [[0, 114, 178], [230, 159, 0], [0, 158, 115], [204, 121, 167], [213, 60, 0]];

/// The points' coordinates along the two directions of greatest variance, and the variance along every direction.
fn pca(points: &Tensor) -> Result<(Tensor, Tensor)> {
    let centred = points - points.mean(0)?;
    let covariance = centred.t().matmul(&centred)? / (POINTS - 1);
    let (variances, directions) = covariance.eigh()?;
    // `eigh` gives the eigenvalues in ascending order.
    let leading_directions = directions.flip(1)?.narrow(1, 0, 2)?;
    Ok((centred.matmul(&leading_directions)?, variances.flip(0)?))
}

/// A square picture with a dot for each row of `[points, 2]`.
fn scatter_plot(points: &Tensor, colours: &Tensor) -> Result<Tensor> {
    // The farthest point stays just inside the edge.
    let pixels = ((points / points.abs().max(..)? * 0.47 + 0.5) * SIDE).to_dtype(DType::I64)?;
    let corners = pixels.select(1, 1)? * SIDE + pixels.select(1, 0)?;
    let mut canvas = Tensor::full([SIDE * SIDE, 3], 255, DType::U8, points.device())?;
    // A dot is 2 x 2 pixels.
    for offset in [0, 1, SIDE, SIDE + 1] {
        canvas.index_copy_(0, &(&corners + offset), colours)?;
    }
    canvas.reshape([SIDE, SIDE, 3])?.flip(0)
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    let mut rng = Rng::new(1);
    // The clouds' centres form a pentagon, in a random plane.
    let clouds = rng.randint([POINTS], 0..5, &device)?;
    let angles = clouds.to_dtype(DType::F32)? * (std::f64::consts::TAU / 5.0);
    let (plane, _) = rng.normal([FEATURES, 2], DType::F32, &device)?.qr()?;
    let centres = Tensor::stack(&[angles.cos() * 8.0, angles.sin() * 6.0], 1)?.matmul(&plane.t())?;
    let points = centres + rng.normal([POINTS, FEATURES], DType::F32, &device)?;

    let (components, variances) = pca(&points)?;
    let leading = variances.slice(s![..2])?;
    let share: f32 = (leading.sum(..)? / variances.sum(..)?).item()?;
    println!("on {device}: 2 of {FEATURES} components hold {:.0}% of the variance", 100.0 * share);
    assert!(components.var(0, 1)?.allclose(&leading, 1e-3, 0.0)?, "a component's variance is its eigenvalue");
    // With the noise, the pentagon has the variances 8² / 2 + 1 and 6² / 2 + 1.
    let expected = Tensor::from_vec(vec![33f32, 19.0], [2], &device)?;
    assert!(leading.allclose(&expected, 0.1, 0.0)?, "the plane was not found");

    let colours = Tensor::from_slice(COLOURS.as_flattened(), [5, 3], &device)?.index_select(0, &clouds)?;
    let panels = [scatter_plot(&points.narrow(1, 0, 2)?, &colours)?, scatter_plot(&components, &colours)?];
    picture::write("pca.png", &Tensor::cat(&panels, 1)?)
}
