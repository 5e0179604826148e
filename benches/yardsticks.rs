//! Work as people write it, beside a yardstick: the same job arranged to suit the machine. Both run on the best device.
//!
//! `cargo bench --bench yardsticks -- [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`

#[allow(dead_code, reason = "this benchmark has no flags of its own")]
mod interleaved;
mod settled;

use cltensor::{DType, Device, DeviceKind, INFER, Order, Pairs, Result, Rng, Tensor, s};
use interleaved::timing::{median, median_time, spell};
use interleaved::{Options, Outcome, Table, check, verdict};

/// The work's name, the yardstick's name, the target for the ratio of their speeds, and what makes the two.
type Row = (&'static str, &'static str, f64, fn(&mut Inputs) -> Result<Pair>);

const ROWS: &[Row] = &[
    ("pad the last axis", "the first axis", 0.67, padding),
    ("five-point stencil with padding", "a grid padded beforehand", 0.5, stencil),
    ("distances with a last axis of 3", "separate coordinates", 0.67, distances),
    ("normalise images, channels last", "channels first", 0.67, images),
    ("rope of neighbours, 512 tokens", "of halves", 0.9, |inputs| rope(inputs, 512)),
    ("rope of neighbours, one token", "of halves", 0.9, |inputs| rope(inputs, 1)),
    ("pow(4)", "square().square()", 0.67, fourth_power),
    ("ten nearest neighbours", "stored blocks of distances", 1.0, neighbours),
    ("conjugate gradients with no eval", "the loop with eval", 0.9, conjugate_gradients),
    ("linear of one row, bf16 weights by output", "a copy of as many bytes", 1.0, |inputs| one_row(inputs, false)),
    ("linear of one row, bf16 weights by input", "a copy of as many bytes", 1.0, |inputs| one_row(inputs, true)),
    ("linear, bias, GELU and residual", "addmm and a second launch", 1.0, layer),
];

type Job = Box<dyn Fn() -> Result<Tensor>>;

struct Pair {
    work: Job,
    yardstick: Job,
    /// Gives what the work must give, from the yardstick's result.
    expected: Box<dyn Fn(Tensor) -> Result<Tensor>>,
}

impl Pair {
    /// Both sides get the same `inputs`.
    fn new<T: Clone + 'static>(inputs: T, work: fn(&T) -> Result<Tensor>, yardstick: fn(&T) -> Result<Tensor>) -> Pair {
        let same = inputs.clone();
        Pair {
            work: Box::new(move || work(&inputs)),
            yardstick: Box::new(move || yardstick(&same)),
            expected: Box::new(Ok),
        }
    }

    fn expecting(self, expected: impl Fn(Tensor) -> Result<Tensor> + 'static) -> Pair {
        Pair { expected: Box::new(expected), ..self }
    }
}

struct Inputs {
    device: Device,
    rng: Rng,
    small: bool,
}

impl Inputs {
    /// The length of a long axis.
    fn long(&self, size: usize) -> usize {
        if self.small { size.min(100) } else { size }
    }

    fn normal(&mut self, shape: &[usize]) -> Result<Tensor> {
        stored(self.rng.normal(shape, DType::F32, &self.device)?)
    }

    fn grid(&mut self) -> Result<Tensor> {
        let is_cpu = matches!(self.device.info().kind, DeviceKind::Cpu | DeviceKind::OpenClCpu);
        let side = self.long(if is_cpu { 4096 } else { 8192 });
        self.normal(&[side, side])
    }
}

/// Contiguous and evaluated, so that making an input is not timed.
fn stored(x: Tensor) -> Result<Tensor> {
    let x = x.contiguous();
    x.eval()?;
    Ok(x)
}

fn padding(inputs: &mut Inputs) -> Result<Pair> {
    let grid = inputs.grid()?;
    let both = (stored(grid.t())?, grid);
    let pair = Pair::new(both, |(_, grid)| grid.pad(1, 1, 1, 0.0), |(transposed, _)| transposed.pad(0, 1, 1, 0.0));
    Ok(pair.expecting(|transposed| Ok(transposed.t())))
}

fn stencil(inputs: &mut Inputs) -> Result<Pair> {
    fn pad(grid: &Tensor) -> Result<Tensor> {
        grid.pad(0, 1, 1, 0.0)?.pad(1, 1, 1, 0.0)
    }
    fn laplacian(padded: &Tensor) -> Result<Tensor> {
        let size = padded.size(0)? - 2;
        let shifted = |row: usize, column: usize| padded.slice(s![row..row + size, column..column + size]);
        Ok(shifted(0, 1)? + shifted(2, 1)? + shifted(1, 0)? + shifted(1, 2)? - 4.0 * shifted(1, 1)?)
    }
    let grid = inputs.grid()?;
    let both = (stored(pad(&grid)?)?, grid);
    Ok(Pair::new(both, |(_, grid)| laplacian(&pad(grid)?), |(padded, _)| laplacian(padded)))
}

/// The squared distances between two sets of points, each `[3, count]`, written coordinate by coordinate.
fn by_coordinate(from: &Tensor, to: &Tensor) -> Result<Tensor> {
    let along = |axis: usize| -> Result<Tensor> {
        let differences = from.select(0, axis)?.unsqueeze(1)? - to.select(0, axis)?;
        Ok(differences.square())
    };
    Ok(along(0)? + along(1)? + along(2)?)
}

fn distances(inputs: &mut Inputs) -> Result<Pair> {
    let points = inputs.normal(&[inputs.long(4096), 3])?;
    let both = (stored(points.t())?, points);
    Ok(Pair::new(both, |(_, p)| (p.unsqueeze(1)? - p).square().sum(-1), |(xyz, _)| by_coordinate(xyz, xyz)))
}

fn images(inputs: &mut Inputs) -> Result<Pair> {
    let nhwc = inputs.normal(&[8, inputs.long(224), inputs.long(224), 3])?;
    let nchw = stored(nhwc.permute([0, 3, 1, 2])?)?;
    let mean = Tensor::from_slice(&[0.485f32, 0.456, 0.406], [3], &inputs.device)?;
    let std = Tensor::from_slice(&[0.229f32, 0.224, 0.225], [3], &inputs.device)?;
    let pair = Pair::new(
        [nhwc, nchw, mean, std],
        |[image, _, mean, std]| Ok((image - mean) / std),
        |[_, image, mean, std]| Ok((image - mean.reshape([3, 1, 1])?) / std.reshape([3, 1, 1])?),
    );
    Ok(pair.expecting(|nchw| nchw.permute([0, 2, 3, 1])))
}

fn rope(inputs: &mut Inputs, tokens: usize) -> Result<Pair> {
    fn interleaved(halves: Tensor) -> Result<Tensor> {
        halves.reshape([32, INFER, 2, 64])?.t().reshape(halves.shape())
    }
    let halves = inputs.normal(&[32, tokens, 128])?;
    let neighbours = stored(interleaved(halves.clone())?)?;
    let cos = inputs.normal(&[tokens, 64])?;
    let sin = inputs.normal(&[tokens, 64])?;
    let pair = Pair::new(
        [neighbours, halves, cos, sin],
        |[x, _, cos, sin]| x.rope(cos, sin, Pairs::Neighbours),
        |[_, x, cos, sin]| x.rope(cos, sin, Pairs::Halves),
    );
    Ok(pair.expecting(interleaved))
}

fn fourth_power(inputs: &mut Inputs) -> Result<Pair> {
    Ok(Pair::new(inputs.grid()?, |x| x.pow(4), |x| Ok(x.square().square())))
}

fn neighbours(inputs: &mut Inputs) -> Result<Pair> {
    fn nearest(distances: Tensor) -> Result<Tensor> {
        Ok(distances.topk(10, 1, Order::Ascending)?.0)
    }
    let in_blocks = |points: &Tensor| {
        let block = |some: &Tensor| nearest(stored(by_coordinate(some, points)?)?);
        let blocks = points.chunk(20, 1)?.iter().map(block).collect::<Result<Vec<_>>>()?;
        Tensor::cat(&blocks, 0)
    };
    let points = inputs.normal(&[3, inputs.long(20_000)])?;
    Ok(Pair::new(points, |points| nearest(by_coordinate(points, points)?), in_blocks))
}

fn conjugate_gradients(inputs: &mut Inputs) -> Result<Pair> {
    fn solve((matrix, b): &(Tensor, Tensor), with_eval: bool) -> Result<Tensor> {
        let mut x = b.zeros_like();
        let mut r = b.clone();
        let mut p = b.clone();
        let mut squares = b.dot(b)?;
        for _ in 0..30 {
            let product = matrix.matmul(&p)?;
            let step = &squares / p.dot(&product)?;
            x += &step * &p;
            r -= &step * &product;
            if with_eval {
                cltensor::eval([&x, &r])?;
            }
            let next = r.dot(&r)?;
            p = &r + &next / &squares * &p;
            if with_eval {
                p.eval()?;
            }
            squares = next;
        }
        Ok(x)
    }
    let size = inputs.long(1024);
    let root = inputs.normal(&[size, size])?;
    let matrix = root.matmul(&root.t())? / size as f64 + 0.2 * Tensor::eye(size, DType::F32, &inputs.device)?;
    let system = (stored(matrix)?, inputs.normal(&[size])?);
    Ok(Pair::new(system, |system| solve(system, false), |system| solve(system, true)))
}

/// `by_input` stores the weights as `[inputs, outputs]`, and not as PyTorch does.
///
/// The copy is of half of the weights, so that its reads and writes together are as many bytes as the product reads.
fn one_row(inputs: &mut Inputs, by_input: bool) -> Result<Pair> {
    let outputs = inputs.long(49152);
    let width = 576;
    let row = inputs.normal(&[1, width])?;
    let weight = inputs.normal(&[outputs, width])?.to_dtype(DType::BF16)?;
    let weight = if by_input { stored(weight.t())?.t() } else { stored(weight)? };
    let on_host = |x: &Tensor| x.to_device(&Device::cpu())?.to_dtype(DType::F64);
    let product = on_host(&row)?.matmul(&on_host(&weight)?.t())?;
    let as_many_bytes = inputs.normal(&[outputs * width / 4])?;
    let pair =
        Pair::new([row, weight, as_many_bytes], |[row, weight, _]| row.linear(weight, None), |[.., x]| Ok(x.copy()));
    Ok(pair.expecting(move |_| Ok(product.clone())))
}

fn layer(inputs: &mut Inputs) -> Result<Pair> {
    let tokens = inputs.long(2048);
    let width = inputs.long(768);
    let weight = stored(inputs.normal(&[width, width])? / (width as f64).sqrt())?;
    Ok(Pair::new(
        [inputs.normal(&[tokens, width])?, weight, inputs.normal(&[width])?],
        |[x, weight, bias]| Ok(x.linear(weight, Some(bias))?.gelu_tanh() + x),
        |[x, weight, bias]| Ok(bias.addmm(x, &weight.t(), 1.0, 1.0)?.gelu_tanh() + x),
    ))
}

/// The launches of one call, and the MiB of buffers that it needs, its result included.
fn costs(device: &Device, job: &Job) -> Result<(u64, f64)> {
    device.empty_cache();
    let before = device.stats();
    let result = job()?;
    result.eval()?;
    let after = device.stats();
    let bytes = (after.bytes_in_use + after.bytes_cached).saturating_sub(before.bytes_in_use);
    Ok((after.launches - before.launches, bytes as f64 / (1 << 20) as f64))
}

/// A ratio is the median of the rounds' ratios.
fn cells(&(_, yardstick, target, make): &Row, device: &Device, options: &Options) -> Outcome<Vec<String>> {
    let pair = make(&mut Inputs { device: device.clone(), rng: Rng::new(1), small: options.small })?;
    let result = (pair.work)()?;
    // Alone, as it is when timed: `check` would fuse its own work into it.
    result.eval()?;
    check(&result, &(pair.expected)((pair.yardstick)()?)?, DType::F32)?;
    let (launches, mebibytes) = costs(device, &pair.work)?;
    let mut work_times = Vec::new();
    let mut yardstick_times = Vec::new();
    let mut ratios = Vec::new();
    for _ in 0..options.rounds {
        let work_time = median_time(device, || (pair.work)()?.eval())?;
        let yardstick_time = median_time(device, || (pair.yardstick)()?.eval())?;
        work_times.push(work_time);
        yardstick_times.push(yardstick_time);
        ratios.push(yardstick_time / work_time);
    }
    let ratio = median(ratios);
    Ok(vec![
        spell(median(work_times)),
        launches.to_string(),
        format!("{mebibytes:.1} MiB"),
        yardstick.into(),
        spell(median(yardstick_times)),
        format!("{ratio:.2}"),
        verdict(target.to_string(), ratio >= target),
    ])
}

fn main() -> Outcome<()> {
    let options = Options::parse(&[])?;
    let device = settled::device()?;
    println!("{}.\n", interleaved::describe(&device));
    let mut table = Table::start("Work | Time | Launches | Memory | Yardstick | Its time | Ratio | Target", "lrrrlrrr");
    for row @ (name, ..) in ROWS {
        if options.wants(name) {
            table.row(name, cells(row, &device, &options));
        }
    }
    table.finish()
}
