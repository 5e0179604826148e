//! Single layers of networks. Their peer is PyTorch.

use cltensor::{Attention, Conv, DType, Device, Result, Tensor, eval, value_and_grad};

use super::DeviceClass::OpenClCpu;
use super::{Run, Work, Workload, is_gpu};

fn layer(name: &str, dtype: DType, shapes: &[&[usize]], work: Work, run: Run, python: &'static str) -> Workload {
    Workload::new(&format!("{dtype} layer: {name}"), dtype, shapes, work, run, python)
}

/// Each starts from NCHW images, so its time includes any conversion to NHWC.
fn convolutions(dtype: DType, batch: usize, side: usize) -> [Workload; 5] {
    let conv2d = |name, [channels, input_side]: [usize; 2], weight: [usize; 4], stride: usize, run, python| {
        let images = [batch, channels, input_side, input_side];
        let output_pixels = batch * (input_side / stride).pow(2);
        let flops = 2 * output_pixels * weight.iter().product::<usize>();
        layer(name, dtype, &[&images, &weight], Work::Flops(flops), run, python)
    };
    let on_cpu = |workload: Workload, ratio| workload.target(OpenClCpu, "PyTorch", ratio);
    let filter_outputs = batch * side * side * 10;
    [
        on_cpu(
            conv2d(
                "3 x 3, 64 channels",
                [64, side],
                [64, 64, 3, 3],
                1,
                |t| t[0].conv2d(&t[1], None, Conv::default().same()),
                "F.conv2d(x, y, padding=1)",
            ),
            1.2,
        ),
        on_cpu(
            conv2d(
                "1 x 1, 256 to 64 channels",
                [256, side],
                [64, 256, 1, 1],
                1,
                |t| t[0].conv2d(&t[1], None, Conv::default()),
                "F.conv2d(x, y)",
            ),
            1.0,
        ),
        conv2d(
            "the 7 x 7 stem",
            [3, 4 * side],
            [64, 3, 7, 7],
            2,
            |t| t[0].conv2d(&t[1], None, Conv::default().stride(2).padding(3)),
            "F.conv2d(x, y, stride=2, padding=3)",
        ),
        on_cpu(
            conv2d(
                "depthwise 3 x 3, 144 channels",
                [144, side],
                [144, 1, 3, 3],
                1,
                |t| t[0].conv2d(&t[1], None, Conv::default().same().groups(144)),
                "F.conv2d(x, y, padding=1, groups=144)",
            ),
            1.0,
        ),
        layer(
            "a filter of 1001 taps",
            dtype,
            &[&[1, 1, filter_outputs + 1000], &[1, 1, 1001]],
            Work::Flops(2 * filter_outputs * 1001),
            |t| t[0].conv1d(&t[1], None, Conv::default()),
            "F.conv1d(x, y)",
        ),
    ]
}

/// The gradient of the keys in causal attention. Those of the queries and the values are computed too.
fn attention_gradient(t: &[Tensor]) -> Result<Tensor> {
    let loss = |(queries, keys, values): &(Tensor, Tensor, Tensor)| {
        (queries.scaled_dot_product_attention(keys, values, Attention::default().causal(0))? * &t[0]).sum(..)
    };
    let (_, (of_queries, of_keys, of_values)) = value_and_grad(&(t[0].clone(), t[1].clone(), t[2].clone()), loss)?;
    eval([&of_queries, &of_keys, &of_values])?;
    Ok(of_keys)
}

/// Attention as in prefill, as in training, and as in decoding.
fn attention(dtype: DType, [heads, positions, head_dim]: [usize; 3]) -> [Workload; 3] {
    let sequence: &[usize] = &[1, heads, positions, head_dim];
    let one_query: &[usize] = &[1, heads, 1, head_dim];
    let key_elements = heads * positions * head_dim;
    let prefill = layer(
        &format!("causal attention, {heads} heads of {head_dim} at {positions} positions"),
        dtype,
        &[sequence; 3],
        // Two products, of which the causal mask leaves half.
        Work::Flops(2 * key_elements * positions),
        |t| t[0].scaled_dot_product_attention(&t[1], &t[2], Attention::default().causal(0)),
        "F.scaled_dot_product_attention(x, y, z, is_causal=True)",
    );
    let training = layer(
        "that attention with its backward pass",
        dtype,
        &[sequence; 3],
        // Seven products, as FlashAttention counts them.
        Work::Flops(7 * key_elements * positions),
        attention_gradient,
        "attention_gradient(x, y, z)",
    );
    let decoding = layer(
        "attention of one query to those keys",
        dtype,
        &[one_query, sequence, sequence],
        Work::Bytes(2 * key_elements * dtype.size()),
        |t| t[0].scaled_dot_product_attention(&t[1], &t[2], Attention::default()),
        "F.scaled_dot_product_attention(x, y, z)",
    );
    [prefill.gpu_target(0.6).target(OpenClCpu, "PyTorch", 0.8), training.gpu_target(0.5), decoding.gpu_target(0.9)]
}

/// The gradient of an LSTM's hidden weights. That of its input weights is computed too.
fn lstm_gradient(t: &[Tensor]) -> Result<Tensor> {
    // Larger weights would make it chaotic, and no two libraries would agree.
    let scale = 0.5 / (t[2].size(1)? as f64).sqrt();
    let loss = |weights: &(Tensor, Tensor)| t[0].lstm([&weights.0, &weights.1], [None, None], None)?.0.square().sum(..);
    let (_, (of_input, of_hidden)) = value_and_grad(&(&t[1] * scale, &t[2] * scale), loss)?;
    eval([&of_input, &of_hidden])?;
    Ok(of_hidden)
}

fn lstm([steps, batch, units]: [usize; 3]) -> Workload {
    let weight: &[usize] = &[4 * units, units];
    // Two products forwards, and three backwards.
    let flops = 5 * 2 * steps * batch * 4 * units * units;
    layer(
        &format!("an LSTM of {units} units with its gradient, {steps} steps at batch {batch}"),
        DType::F32,
        &[&[steps, batch, units], weight, weight],
        Work::Flops(flops),
        lstm_gradient,
        "lstm_gradient(x, y, z)",
    )
}

pub fn all(device: &Device, small: bool) -> Vec<Workload> {
    let (batch, side, attention_sizes) = match (small, is_gpu(device)) {
        (true, _) => (1, 8, [2, 80, 16]),
        (_, true) => (32, 56, [16, 4096, 128]),
        (_, false) => (8, 56, [8, 2048, 64]),
    };
    let mut workloads = Vec::from(convolutions(DType::F32, batch, side));
    if is_gpu(device) {
        workloads.extend(convolutions(DType::F16, batch, side));
        workloads.extend(attention(DType::F16, attention_sizes));
    } else {
        workloads.extend(attention(DType::F32, attention_sizes));
    }
    let lstm_sizes: &[_] = if small { &[[20, 2, 8]] } else { &[[100_000, 1, 32], [100, 32, 256]] };
    workloads.extend(lstm_sizes.iter().copied().map(lstm));
    workloads
}
