//! Transforms and solvers, beside SciPy, NumPy and PyTorch.

use cltensor::{Complex, DType, Device, DeviceKind, Fft, Result, Rng, Tensor, eval};

use crate::Comparison;
use crate::workloads::{Options, Outcome, Table, Target, Work, Workload, check, is_gpu};

/// What a job's inputs hold. The square matrices are well conditioned, so that results can be compared.
#[derive(Clone, Copy)]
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
        let mut rng = Rng::new(1);
        let host = Device::cpu();
        let last = shape.len() - 1;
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

const CHOLESKY: Method = Method {
    input: Input::PositiveDefinite,
    run: |t| Ok(vec![t[0].cholesky()?]),
    python: "library.linalg.cholesky(x)",
    flops: 1.0 / 3.0,
};
const SOLVE: Method = Method {
    input: Input::System,
    run: |t| Ok(vec![t[0].solve(&t[1])?]),
    python: "library.linalg.solve(x, y)",
    flops: 2.0 / 3.0,
};
const EIGH: Method = Method {
    input: Input::Symmetric,
    run: |t| t[0].eigh().and_then(|(values, vectors)| vectors.eval().map(|()| vec![values])),
    python: "library.linalg.eigh(x)[0]",
    flops: 9.0,
};
const SVD: Method = Method {
    input: Input::Normal,
    run: |t| t[0].svd().and_then(|(u, s, vh)| eval([&u, &vh]).map(|()| vec![s])),
    python: "library.linalg.svd(x)[1]",
    flops: 21.0,
};
const QR_AND_BACK: Method = Method {
    input: Input::Normal,
    run: |t| t[0].qr().and_then(|(q, r)| Ok(vec![q.matmul(&r)?])),
    python: "library.matmul(*library.linalg.qr(x))",
    flops: 8.0 / 3.0 + 2.0,
};
const EIGH_AND_BACK: Method = Method {
    run: |t| t[0].eigh().and_then(|(values, vectors)| Ok(vec![(&vectors * values).matmul(&vectors.t())?])),
    python: "(lambda w, v: (v * w) @ v.T)(*library.linalg.eigh(x))",
    flops: EIGH.flops + 2.0,
    ..EIGH
};
const SVD_AND_BACK: Method = Method {
    run: |t| t[0].svd().and_then(|(u, s, vh)| Ok(vec![(u * s).matmul(&vh)?])),
    python: "(lambda u, s, vh: (u * s) @ vh)(*library.linalg.svd(x))",
    flops: SVD.flops + 2.0,
    ..SVD
};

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

fn solvers(device: &Device, small: bool) -> Vec<Job> {
    let [large, medium, many] = match (small, is_gpu(device)) {
        (true, _) => [40, 20, 10],
        (_, true) => [4096, 512, 10_000],
        (_, false) => [2048, 512, 10_000],
    };
    let on_cpu = |ratio| (device.info().kind == DeviceKind::OpenClCpu).then_some(("NumPy", ratio));
    let on_gpu = is_gpu(device).then_some(("PyTorch", 0.5));
    let mut jobs = Vec::new();
    let mut add = |name: String, method: Method, dtype: DType, shape: &[usize], target| {
        let flops = method.flops * (shape.iter().product::<usize>() * shape[1]) as f64;
        jobs.push(Job { name: format!("{dtype} solver: {name}"), method, dtype, shape: shape.into(), flops, target });
    };
    for &dtype in &[DType::F64, DType::F32][..1 + usize::from(is_gpu(device))] {
        for (name, method) in [("cholesky", CHOLESKY), ("solve", SOLVE)] {
            add(format!("{name} at {large}"), method, dtype, &[large; 2], on_cpu(0.7).or(on_gpu));
        }
    }
    for (name, method, ratio) in [("qr", QR_AND_BACK, 0.5), ("eigh", EIGH_AND_BACK, 0.3), ("svd", SVD_AND_BACK, 0.3)] {
        add(format!("{name} at {medium}, multiplied out"), method, DType::F64, &[medium; 2], on_cpu(ratio));
    }
    for (name, method) in [("solve", SOLVE), ("cholesky", CHOLESKY), ("eigh", EIGH), ("svd", SVD)] {
        add(format!("{name} of {many} matrices of 8 x 8"), method, DType::F32, &[many, 8, 8], None);
    }
    jobs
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
    let jobs = transforms(&device, options.small).into_iter().chain(solvers(&device, options.small));
    for job in jobs.filter(|job| device.supports(job.dtype) && options.wants(&job.name)) {
        table.row(&job.name, job.cells(comparison));
    }
}
