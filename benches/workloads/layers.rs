//! Single layers of networks. Their peer is PyTorch.

use cltensor::{Attention, Conv, DType, Device, DeviceKind, Result, Tensor};

use super::{Work, Workload, is_gpu};

type Run = fn(&[Tensor]) -> Result<Tensor>;

fn layer(
    name: &str,
    dtype: DType,
    inputs: &[&[usize]],
    multiplications: usize,
    run: Run,
    python: &'static str,
) -> Workload {
    let name = format!("{dtype} layer: {name}");
    let inputs = inputs.iter().map(|shape| shape.to_vec()).collect();
    Workload { name, inputs, dtype, work: Work::Flops(2 * multiplications), run, python, targets: Vec::new() }
}

/// Each starts from contiguous images and weights, so its time includes putting their channels last.
fn convolutions(dtype: DType, batch: usize, side: usize) -> [Workload; 5] {
    let conv = |name, shape: [usize; 3], weight: [usize; 4], run, python| {
        let multiplications =
            batch * side * side * weight.iter().product::<usize>() * if weight[2] == 7 { 4 } else { 1 };
        layer(name, dtype, &[&[&[batch], &shape[..]].concat(), &weight], multiplications, run, python)
    };
    let samples = batch * side * side * 10;
    [
        conv(
            "3 x 3, 64 channels",
            [64, side, side],
            [64, 64, 3, 3],
            |t| t[0].conv2d(&t[1], None, Conv::default().same()),
            "F.conv2d(x, y, padding=1)",
        ),
        conv(
            "1 x 1, 256 to 64 channels",
            [256, side, side],
            [64, 256, 1, 1],
            |t| t[0].conv2d(&t[1], None, Conv::default()),
            "F.conv2d(x, y)",
        ),
        conv(
            "the 7 x 7 stem",
            [3, 4 * side, 4 * side],
            [64, 3, 7, 7],
            |t| t[0].conv2d(&t[1], None, Conv::default().stride(2).padding(3)),
            "F.conv2d(x, y, stride=2, padding=3)",
        ),
        conv(
            "depthwise 3 x 3, 144 channels",
            [144, side, side],
            [144, 1, 3, 3],
            |t| t[0].conv2d(&t[1], None, Conv::default().same().groups(144)),
            "F.conv2d(x, y, padding=1, groups=144)",
        ),
        layer(
            "a filter of 1001 taps",
            dtype,
            &[&[1, 1, samples + 1000], &[1, 1, 1001]],
            samples * 1001,
            |t| t[0].conv1d(&t[1], None, Conv::default()),
            "F.conv1d(x, y)",
        ),
    ]
}

fn attention(dtype: DType, [heads, positions, width]: [usize; 3]) -> [Workload; 2] {
    let all: &[usize] = &[1, heads, positions, width];
    let one: &[usize] = &[1, heads, 1, width];
    let pairs = heads * positions * width;
    let causal: Run = |t| t[0].scaled_dot_product_attention(&t[1], &t[2], Attention::default().causal(0));
    let full: Run = |t| t[0].scaled_dot_product_attention(&t[1], &t[2], Attention::default());
    let name = format!("causal attention, {heads} heads of {width} at {positions} positions");
    let decoding = layer(
        "attention of one query to those keys",
        dtype,
        &[one, all, all],
        0,
        full,
        "F.scaled_dot_product_attention(x, y, z)",
    );
    [
        layer(
            &name,
            dtype,
            &[all; 3],
            pairs * positions,
            causal,
            "F.scaled_dot_product_attention(x, y, z, is_causal=True)",
        ),
        Workload { work: Work::Bytes(2 * pairs * dtype.size()), ..decoding },
    ]
}

pub fn all(device: &Device, small: bool) -> Vec<Workload> {
    let ([batch, side], sizes) = match (small, is_gpu(device)) {
        (true, _) => ([1, 8], [2, 80, 16]),
        (_, true) => ([32, 56], [16, 4096, 128]),
        (_, false) => ([8, 56], [8, 2048, 64]),
    };
    let mut workloads = Vec::from(convolutions(DType::F32, batch, side));
    let [many, one] = attention(if is_gpu(device) { DType::F16 } else { DType::F32 }, sizes);
    match device.info().kind {
        DeviceKind::Cpu => workloads.extend([many, one]),
        DeviceKind::OpenClCpu => workloads.extend([many.aim("PyTorch", 0.8), one]),
        _ => workloads.extend(
            convolutions(DType::F16, batch, side)
                .into_iter()
                .chain([many.aim("PyTorch", 0.6), one.aim("PyTorch", 0.9)]),
        ),
    }
    workloads
}
