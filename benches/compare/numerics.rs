//! Transforms and solvers, beside SciPy, NumPy and PyTorch.

use cltensor::{Complex, DType, Device, DeviceKind, Fft, Result, Rng, Tensor, eval};

use crate::Comparison;
use crate::workloads::{Options, Outcome, Table, Target, Work, Workload, check, is_gpu};

/// What a job's inputs hold. The square matrices are well conditioned, so that results can be compared.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "the matrices are for solvers")]
enum Input {
    Normal,
    /// A real and an imaginary part.
    Complex,
    Symmetric,
    PositiveDefinite,
    /// A matrix whose rows must be exchanged, and one column to solve for.
    System,
}

impl Input {
    fn draw(self, shape: &[usize], dtype: DType) -> Result<Vec<Tensor>> {
        let (mut rng, host, last) = (Rng::new(1), Device::cpu(), shape.len() - 1);
        let x = rng.normal(shape, dtype, &host)?;
        let symmetric = || x.transpose(-1, -2)?.try_add(&x);
        let dominant =
            |x: Tensor| (x / (shape[last] as f64).sqrt()).try_add(Tensor::eye(shape[last], dtype, &host)? * 8.0);
        Ok(match self {
            Input::Normal => vec![x],
            Input::Complex => vec![x, rng.normal(shape, dtype, &host)?],
            Input::Symmetric => vec![symmetric()?],
            Input::PositiveDefinite => vec![dominant(symmetric()?)?],
            Input::System => {
                vec![dominant(x)?.flip(-2)?.contiguous(), rng.normal([&shape[..last], &[1]].concat(), dtype, &host)?]
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Method {
    input: Input,
    /// Gives the results that are checked, which have one shape. It evaluates any others itself.
    run: fn(&[Tensor]) -> Result<Vec<Tensor>>,
    python: &'static str,
    /// The usual count, as a multiple of n log2 n for a transform and of n³ for a solver.
    flops: f64,
}

fn parts(spectrum: Result<Complex>) -> Result<Vec<Tensor>> {
    spectrum.map(|spectrum| vec![spectrum.re, spectrum.im])
}

fn complex(t: &[Tensor]) -> Result<Complex> {
    Complex::new(t[0].clone(), t[1].clone())
}

const RFFT: Method = Method { input: Input::Normal, run: |t| parts(t[0].rfft(-1)), python: "fft.rfft(x)", flops: 2.5 };
const FFT: Method =
    Method { input: Input::Complex, run: |t| parts(complex(t)?.fft(-1)), python: "fft.fft(x)", flops: 5.0 };
const FFT_2D: Method = Method { run: |t| parts(complex(t)?.fftn(Fft::default())), python: "fft.fft2(x)", ..FFT };

struct Job {
    name: String,
    method: Method,
    dtype: DType,
    shape: Vec<usize>,
    flops: f64,
    target: Option<Target>,
}

fn transforms(device: &Device, small: bool) -> Vec<Job> {
    let [lines, power, prime_lines, prime, side] = match (small, is_gpu(device)) {
        (true, _) => [16, 64, 4, 101, 32],
        (_, true) => [4096, 4096, 1024, 10_007, 4096],
        (_, false) => [1024, 4096, 128, 10_007, 2048],
    };
    let on_cpu = (device.info().kind == DeviceKind::OpenClCpu).then_some(("SciPy", 1.0));
    let on_gpu = is_gpu(device).then_some(("PyTorch", 0.7));
    let job = |name: String, method: Method, shape: [usize; 2], length: usize, target| {
        let flops = method.flops * (shape[0] * shape[1]) as f64 * (length as f64).log2();
        Job { name: format!("f32 FFT: {name}"), method, dtype: DType::F32, shape: shape.into(), flops, target }
    };
    vec![
        job(format!("{lines} real lines of {power}"), RFFT, [lines, power], power, on_cpu.or(on_gpu)),
        job(format!("{prime_lines} real lines of {prime}, a prime"), RFFT, [prime_lines, prime], prime, on_cpu),
        job(format!("{lines} complex lines of {power}"), FFT, [lines, power], power, on_gpu),
        job(format!("2-D, complex, {side} x {side}"), FFT_2D, [side, side], side * side, None),
    ]
}

impl Job {
    fn cells(&self, comparison: &mut Comparison) -> Outcome<String> {
        let Method { input, run, python, .. } = self.method;
        let host = input.draw(&self.shape, self.dtype)?;
        let wide = host.iter().map(|x| x.to_dtype(DType::F64)).collect::<Result<Vec<_>>>()?;
        let reference = Tensor::stack(&run(&wide)?, 0)?;
        let inputs = host.iter().map(|x| x.to_device(&comparison.device)).collect::<Result<Vec<_>>>()?;
        let check = |result: &Tensor| check(result, &reference, self.dtype);
        check(&Tensor::stack(&run(&inputs)?, 0)?)?;
        let workload = Workload {
            name: self.name.clone(),
            inputs: Vec::new(),
            dtype: self.dtype,
            work: Work::Flops(self.flops as usize),
            run: |t| Ok(t[0].clone()),
            python,
            targets: self.target.into_iter().collect(),
        };
        comparison.race(&workload, || eval(&run(&inputs)?), &inputs, &host, check)
    }
}

pub fn rows(comparison: &mut Comparison, options: &Options, table: &mut Table) {
    let device = comparison.device.clone();
    let jobs = transforms(&device, options.small).into_iter();
    for job in jobs.filter(|job| device.supports(job.dtype) && options.wants(&job.name)) {
        table.row(&job.name, job.cells(comparison));
    }
}
