//! FFTs and solvers, beside SciPy, NumPy and PyTorch.

use cltensor::{Complex, DType, Device, Fft, Result, Rng, Tensor, eval};

use crate::Comparison;
use crate::interleaved::{Outcome, check};
use crate::measurement::Measurement;
use crate::operations::to_dtype;
use crate::race::Race;
use crate::workloads::DeviceClass::{Gpu, OpenClCpu};
use crate::workloads::{Target, Work, is_gpu, to_device};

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
        let size = shape[last];
        let diagonally_heavy = |x: Tensor| (x / (size as f64).sqrt()).try_add(Tensor::eye(size, dtype, &host)? * 8.0);
        Ok(match self {
            Input::Normal => vec![x],
            Input::Complex => vec![x, rng.normal(shape, dtype, &host)?],
            Input::Symmetric => vec![symmetric()?],
            Input::PositiveDefinite => vec![diagonally_heavy(symmetric()?)?],
            Input::System => {
                let matrix = diagonally_heavy(x)?.flip(-2)?.contiguous();
                let column_shape = [&shape[..last], &[1]].concat();
                vec![matrix, rng.normal(column_shape, dtype, &host)?]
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
    /// The usual count, as a multiple of n log2 n for an FFT and of n³ for a solver.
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
    run: |t| {
        let (values, vectors) = t[0].eigh()?;
        vectors.eval()?;
        Ok(vec![values])
    },
    python: "library.linalg.eigh(x)[0]",
    flops: 9.0,
};
const SVD: Method = Method {
    input: Input::Normal,
    run: |t| {
        let (u, s, vh) = t[0].svd()?;
        eval([&u, &vh])?;
        Ok(vec![s])
    },
    python: "library.linalg.svd(x)[1]",
    flops: 21.0,
};
// Factors are unique only up to signs, so these multiply them out to get a result that can be compared.
const QR_AND_BACK: Method = Method {
    input: Input::Normal,
    run: |t| {
        let (q, r) = t[0].qr()?;
        Ok(vec![q.matmul(&r)?])
    },
    python: "library.matmul(*library.linalg.qr(x))",
    flops: 8.0 / 3.0 + 2.0,
};
const EIGH_AND_BACK: Method = Method {
    run: |t| {
        let (values, vectors) = t[0].eigh()?;
        Ok(vec![(&vectors * values).matmul(&vectors.t())?])
    },
    python: "(lambda w, v: (v * w) @ v.T)(*library.linalg.eigh(x))",
    flops: EIGH.flops + 2.0,
    ..EIGH
};
const SVD_AND_BACK: Method = Method {
    run: |t| {
        let (u, s, vh) = t[0].svd()?;
        Ok(vec![(u * s).matmul(&vh)?])
    },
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
    targets: Vec<Target>,
}

fn ffts(device: &Device, small: bool) -> Vec<Job> {
    let (lines, length, prime_lines, prime, side) = match (small, is_gpu(device)) {
        (true, _) => (16, 64, 4, 101, 32),
        (_, true) => (4096, 4096, 1024, 10_007, 4096),
        (_, false) => (1024, 4096, 128, 10_007, 2048),
    };
    let on_cpu = Target::new(OpenClCpu, "SciPy", 1.0);
    let on_gpu = Target::new(Gpu, "PyTorch", 0.7);
    let job = |name: String, method: Method, shape: [usize; 2], points: usize, targets| {
        let flops = method.flops * (shape[0] * shape[1]) as f64 * (points as f64).log2();
        Job { name: format!("f32 FFT: {name}"), method, dtype: DType::F32, shape: shape.into(), flops, targets }
    };
    vec![
        job(format!("{lines} real lines of {length}"), RFFT, [lines, length], length, vec![on_cpu, on_gpu]),
        job(format!("{prime_lines} real lines of {prime}, a prime"), RFFT, [prime_lines, prime], prime, vec![on_cpu]),
        job(format!("{lines} complex lines of {length}"), FFT, [lines, length], length, vec![on_gpu]),
        job(format!("2-D, complex, {side} x {side}"), FFT_2D, [side, side], side * side, vec![]),
    ]
}

fn solvers(device: &Device, small: bool) -> Vec<Job> {
    let (large, medium, batch) = match (small, is_gpu(device)) {
        (true, _) => (40, 20, 10),
        (_, true) => (4096, 512, 10_000),
        (_, false) => (2048, 512, 10_000),
    };
    let on_cpu = |ratio| Target::new(OpenClCpu, "NumPy", ratio);
    let on_gpu = Target::new(Gpu, "PyTorch", 0.5);
    let mut jobs = Vec::new();
    let mut add = |name: String, method: Method, dtype: DType, shape: &[usize], targets| {
        let flops = method.flops * (shape.iter().product::<usize>() * shape[1]) as f64;
        jobs.push(Job { name: format!("{dtype} solver: {name}"), method, dtype, shape: shape.into(), flops, targets });
    };
    let dtypes: &[DType] = if is_gpu(device) { &[DType::F64, DType::F32] } else { &[DType::F64] };
    for &dtype in dtypes {
        for (name, method) in [("cholesky", CHOLESKY), ("solve", SOLVE)] {
            add(format!("{name} at {large}"), method, dtype, &[large; 2], vec![on_cpu(0.7), on_gpu]);
        }
    }
    for (name, method, ratio) in [("qr", QR_AND_BACK, 0.5), ("eigh", EIGH_AND_BACK, 1.0), ("svd", SVD_AND_BACK, 1.0)] {
        add(format!("{name} at {medium}, multiplied out"), method, DType::F64, &[medium; 2], vec![on_cpu(ratio)]);
    }
    if is_gpu(device) {
        let size = 2 * medium;
        add(format!("eigh at {size}"), EIGH, DType::F32, &[size; 2], vec![Target::new(Gpu, "PyTorch", 0.3)]);
        add(format!("svd at {size}"), SVD, DType::F32, &[size; 2], vec![]);
    }
    for (name, method) in [("solve", SOLVE), ("cholesky", CHOLESKY), ("eigh", EIGH), ("svd", SVD)] {
        add(format!("{name} of {batch} matrices of 8 x 8"), method, DType::F32, &[batch, 8, 8], vec![]);
    }
    jobs
}

impl Job {
    fn measure(&self, comparison: &mut Comparison) -> Outcome<Measurement> {
        let Method { input, run, python, .. } = self.method;
        let host_inputs = input.draw(&self.shape, self.dtype)?;
        let reference = Tensor::stack(&run(&to_dtype(&host_inputs, DType::F64)?)?, 0)?;
        let inputs = to_device(&host_inputs, &comparison.device)?;
        check(&Tensor::stack(&run(&inputs)?, 0)?, &reference, self.dtype)?;
        let race = Race {
            dtype: self.dtype,
            work: Work::Flops(self.flops as usize),
            python,
            host_inputs: &host_inputs,
            reference: &reference,
            tolerance: self.dtype,
            targets: &self.targets,
        };
        race.run(comparison, || eval(&run(&inputs)?))
    }
}

pub fn rows(comparison: &mut Comparison) {
    let mut jobs = ffts(&comparison.device, comparison.options.small);
    jobs.extend(solvers(&comparison.device, comparison.options.small));
    jobs.retain(|job| comparison.device.supports(job.dtype));
    for job in jobs {
        comparison.row(&job.name, |comparison| job.measure(comparison));
    }
}
