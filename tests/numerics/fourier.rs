//! The transforms, beside the sums that define them.

use std::f64::consts::FRAC_PI_2;

use cltensor::{Complex, DType, Fft, FftNorm, Result, Tensor};

use crate::common;
use crate::common::random::Random;
use crate::numerics::{device, dtypes, epsilon, is_emulated, noise, read, relative_error, tensor};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Forward,
    Inverse,
    Real,
    RealInverse,
}

const KINDS: [Kind; 4] = [Kind::Forward, Kind::Inverse, Kind::Real, Kind::RealInverse];
/// Longer lines are checked at so many bins.
const SAMPLED_FROM: usize = 300;
const SAMPLES: usize = 24;

/// The cosine and sine of `step / length` of a turn. The nearest quarter turn is taken off in whole numbers.
fn root(step: usize, length: usize) -> [f64; 2] {
    let quarters = (4 * step + length / 2) / length;
    let (sin, cos) = (FRAC_PI_2 * ((4 * step) as f64 - (quarters * length) as f64) / length as f64).sin_cos();
    [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters % 4]
}

/// One bin of the unscaled transform, by a compensated sum.
fn bin_of(line: &[[f64; 2]], roots: &[[f64; 2]], bin: usize) -> [f64; 2] {
    let mut sums = [0.0; 2];
    let mut lost = [0.0; 2];
    let mut step = 0;
    for &[re, im] in line {
        let [cos, sin] = roots[step];
        let terms = [re * cos + im * sin - lost[0], im * cos - re * sin - lost[1]];
        let next = [sums[0] + terms[0], sums[1] + terms[1]];
        lost = [next[0] - sums[0] - terms[0], next[1] - sums[1] - terms[1]];
        (sums, step) = (next, (step + bin) % roots.len());
    }
    sums
}

/// A transform of random lines along one axis.
#[derive(Debug, Clone)]
struct Job {
    kind: Kind,
    shape: Vec<usize>,
    axis: usize,
    length: usize,
    norm: FftNorm,
}

impl Job {
    /// With no padding or cutting.
    fn lines(kind: Kind, count: usize, length: usize) -> Job {
        let size = if kind == Kind::RealInverse { length / 2 + 1 } else { length };
        Job { kind, shape: vec![count, size], axis: 1, length, norm: FftNorm::Backward }
    }

    fn run(&self, z: &Complex) -> Result<Vec<Tensor>> {
        let options = Fft::over([self.axis]).lengths([self.length]).norm(self.norm);
        let spectrum = match self.kind {
            Kind::Forward => z.fftn(options)?,
            Kind::Inverse => z.ifftn(options)?,
            Kind::Real => z.re.rfftn(options)?,
            Kind::RealInverse => return Ok(vec![z.irfftn(options)?]),
        };
        Ok(vec![spectrum.re, spectrum.im])
    }

    fn result_size(&self) -> usize {
        if self.kind == Kind::Real { self.length / 2 + 1 } else { self.length }
    }

    /// Places in the result, each with its value.
    fn answers(&self, [re, im]: &[Vec<f64>; 2], random: &mut Random) -> Vec<(usize, [f64; 2])> {
        let Job { kind, length, .. } = *self;
        let size = self.shape[self.axis];
        let bins = self.result_size();
        let stride: usize = self.shape[self.axis + 1..].iter().product();
        let is_inverse = matches!(kind, Kind::Inverse | Kind::RealInverse);
        let roots = Vec::from_iter((0..length).map(|step| root(if is_inverse { length - step } else { step }, length)));
        let divisor = match (self.norm, is_inverse) {
            (FftNorm::Ortho, _) => (length as f64).sqrt(),
            (FftNorm::Backward, true) | (FftNorm::Forward, false) => length as f64,
            _ => 1.0,
        };
        let mut answers = Vec::new();
        for (outer, inner) in (0..re.len() / size).map(|line| (line / stride, line % stride)) {
            let given = |at: usize| match (at < size).then_some((outer * size + at) * stride + inner) {
                Some(place) => [re[place], if kind == Kind::Real { 0.0 } else { im[place] }],
                None => [0.0; 2],
            };
            let line = Vec::from_iter((0..length).map(|at| match kind {
                Kind::RealInverse if 2 * at > length => [given(length - at)[0], -given(length - at)[1]],
                _ => given(at),
            }));
            let picked: Vec<usize> = match length {
                ..SAMPLED_FROM => (0..bins).collect(),
                _ => [0, 1, length / 2, bins - 1].into_iter().chain((4..SAMPLES).map(|_| random.below(bins))).collect(),
            };
            let answer =
                |bin| ((outer * bins + bin) * stride + inner, bin_of(&line, &roots, bin).map(|sum| sum / divisor));
            answers.extend(picked.into_iter().map(answer));
        }
        answers
    }

    /// The relative error in each of `dtypes()`.
    fn errors(&self) -> Result<Vec<(DType, f64)>> {
        let mut random = Random(self.length as u64);
        let parts = [(); 2].map(|()| noise(&mut random, self.shape.iter().product()));
        let answers = self.answers(&parts, &mut random);
        let mut shape = self.shape.clone();
        shape[self.axis] = self.result_size();
        let error_in = |dtype| {
            let z = Complex::new(tensor(&parts[0], &self.shape, dtype)?, tensor(&parts[1], &self.shape, dtype)?)?;
            let mut got = Vec::new();
            let mut expected = Vec::new();
            for (part, result) in self.run(&z)?.iter().enumerate() {
                assert_eq!((result.shape(), result.dtype()), (&shape[..], dtype), "{self:?}");
                let values = read(result)?;
                got.extend(answers.iter().map(|&(place, _)| values[place]));
                expected.extend(answers.iter().map(|(_, answer)| answer[part]));
            }
            Ok((dtype, relative_error(&got, &expected)))
        };
        dtypes().into_iter().map(error_in).collect()
    }

    /// At these lengths SciPy's errors reach about two and a half epsilons.
    fn check(&self) -> Result<()> {
        for (dtype, error) in self.errors()? {
            assert!(error <= 5.0 * epsilon(dtype), "{self:?} in {dtype} is off by {error:.1e}");
        }
        Ok(())
    }
}

#[test]
fn every_short_length_matches_the_definition() -> Result<()> {
    let lengths = (1..=130).filter(|length| !is_emulated() || length % 9 == 1 || *length < 9);
    lengths.flat_map(|length| KINDS.map(|kind| Job::lines(kind, 3, length))).try_for_each(|job| job.check())
}

#[test]
fn errors_stay_near_scipy_s() -> Result<()> {
    // The errors of SciPy 1.18's `fft` in f32 and f64, on uniform noise, beside its own result in 80 bits.
    const SCIPY: [(usize, [f64; 2]); 12] = [
        (256, [1.0e-7, 1.7e-16]),
        (400, [1.1e-7, 2.2e-16]),
        (1000, [1.2e-7, 2.4e-16]),
        (1009, [2.5e-7, 5.2e-16]),
        (2187, [1.4e-7, 3.5e-16]),
        (4096, [1.3e-7, 2.4e-16]),
        (4199, [1.3e-7, 2.9e-16]),
        (10_007, [2.7e-7, 5.9e-16]),
        (30_030, [1.6e-7, 3.2e-16]),
        (65_536, [1.5e-7, 2.7e-16]),
        (65_537, [3.3e-7, 8.8e-16]),
        (100_000, [1.7e-7, 3.4e-16]),
    ];
    let mut failures = Vec::new();
    for (length, theirs) in SCIPY.into_iter().filter(|&(length, _)| !is_emulated() || length < 31_000) {
        for kind in KINDS {
            for ((dtype, ours), theirs) in
                Job::lines(kind, 1 + 10_000 / length, length).errors()?.into_iter().zip(theirs)
            {
                println!("{kind:?} of {length} in {dtype}: {ours:.1e}, and SciPy's {theirs:.1e}");
                // SciPy takes factors of 13, 17 and 19 directly, which halves the error of a convolution.
                let allowed = if matches!(length, 4199 | 30_030) { 4.0 } else { 2.5 };
                if ours.is_nan() || ours > allowed * theirs {
                    failures.push(format!("{kind:?} of {length} in {dtype} is off by {ours:.1e}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

#[test]
fn every_element_of_long_lines_comes_back() -> Result<()> {
    let lengths: &[usize] = if is_emulated() { &[8192, 8209] } else { &[8192, 19_683, 65_537, 100_000, 1 << 18] };
    for (&length, dtype) in lengths.iter().zip(dtypes().into_iter().cycle()) {
        let parts = [1, 2].map(|seed| noise(&mut Random(seed), 3 * length));
        let z = Complex::new(tensor(&parts[0], &[length, 3], dtype)?, tensor(&parts[1], &[length, 3], dtype)?)?;
        let back = z.fft(0)?.ifft(0)?;
        for (result, part) in [(back.re, 0), (back.im, 1), (z.re.rfft(0)?.irfft(length, 0)?, 0)] {
            let error = relative_error(&read(&result)?, &parts[part]);
            assert!(error <= 10.0 * epsilon(dtype), "{length} in {dtype} is off by {error:.1e}");
        }
    }
    Ok(())
}

#[test]
fn any_axis_is_padded_cut_and_scaled() -> Result<()> {
    let mut random = Random(1);
    for kind in KINDS.into_iter().cycle().take(if is_emulated() { 24 } else { 160 }) {
        let mut shape = Vec::from_iter((0..1 + random.below(3)).map(|_| random.pick(&[1, 2, 3, 5, 9])));
        let axis = random.below(shape.len());
        shape[axis] = random.pick(&[1, 2, 6, 16, 23, 35]);
        let length = (shape[axis] as isize + random.between(-20, 30)).max(1) as usize;
        let norm = random.pick(&[FftNorm::Backward, FftNorm::Ortho, FftNorm::Forward]);
        Job { kind, shape, axis, length, norm }.check()?;
    }
    for (kind, [size, length]) in KINDS.into_iter().flat_map(|kind| [(kind, [5000, 9001]), (kind, [9001, 8192])]) {
        Job { kind, shape: vec![size, 2], axis: 0, length, norm: FftNorm::Ortho }.check()?;
    }
    Ok(())
}

#[test]
fn batches_need_not_fill_a_vector() -> Result<()> {
    for (count, length) in [1, 2, 7, 8, 9, 15, 17, 31, 33, 67].into_iter().flat_map(|count| [(count, 12), (count, 19)])
    {
        KINDS.into_iter().try_for_each(|kind| Job::lines(kind, count, length).check())?;
    }
    Ok(())
}

#[test]
fn views_give_what_their_copies_give() -> Result<()> {
    let grid = tensor(&noise(&mut Random(1), 40 * 50), &[40, 50], DType::F32)?;
    let views = [
        grid.narrow(0, 3, 11)?.narrow(1, 1, 14)?,
        grid.t().narrow(0, 5, 11)?.narrow(1, 0, 14)?.flip(1)?,
        grid.slice(cltensor::s![..33;3, 1..29;2])?.flip(0)?,
        grid.select(0, 7)?.narrow(0, 0, 14)?.expand([11, 14])?,
        grid.flatten().narrow(0, 0, 44)?.unfold(0, 14, 3)?,
    ];
    let copy = |view: &Tensor| tensor(&read(view)?, view.shape(), DType::F32);
    for (re, im) in views.iter().zip(views.iter().cycle().skip(1)) {
        for (kind, (axis, length)) in KINDS.into_iter().flat_map(|kind| [(kind, (0, 11)), (kind, (1, 14))]) {
            let job = Job { kind, shape: vec![11, 14], axis, length, norm: FftNorm::Backward };
            let [got, expected] =
                [(re.clone(), im.clone()), (copy(re)?, copy(im)?)].map(|(re, im)| job.run(&Complex { re, im }));
            for (got, expected) in got?.iter().zip(&expected?) {
                assert!(relative_error(&read(got)?, &read(expected)?) < 1e-6, "{job:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_line_is_untouched_by_a_neighbour_that_is_huge_or_not_finite() -> Result<()> {
    for (kind, length) in KINDS.into_iter().flat_map(|kind| [16, 15, 37, 1009].map(|length| (kind, length))) {
        let job = Job::lines(kind, 19, length);
        let size = job.shape[1];
        let mut values = noise(&mut Random(1), 19 * job.shape[1]);
        let run = |values: &[f64]| {
            let x = tensor(values, &job.shape, DType::F32)?;
            read(&job.run(&Complex::new(x.clone(), x)?)?[0])
        };
        let clean = run(&values)?;
        for (line, value) in [(2, f64::NAN), (9, f64::INFINITY), (13, 1e20)] {
            values[line * size + 1] = value;
        }
        let mixed = run(&values)?;
        for (line, (got, clean)) in mixed.chunks(job.result_size()).zip(clean.chunks(job.result_size())).enumerate() {
            match line {
                2 | 9 => assert!(got.iter().any(|value| !value.is_finite()), "line {line} of {job:?}"),
                13 => assert!(got.iter().all(|value| value.is_finite()), "line {line} of {job:?}"),
                _ => assert!(relative_error(got, clean) < 1e-6, "line {line} of {job:?}"),
            }
        }
    }
    Ok(())
}

#[test]
fn narrow_dtypes_are_computed_in_f32_on_plain_rust() -> Result<()> {
    let values = Vec::from_iter((0..600).map(|at| f64::from(at * at % 23)));
    let exact = read(&tensor(&values, &[2, 300], DType::F64)?.rfft(1)?.im)?;
    for (dtype, result, allowed) in [
        (DType::F16, DType::F16, 2f64.powi(-11)),
        (DType::BF16, DType::BF16, 2f64.powi(-8)),
        (DType::U8, DType::F32, 2e-6),
        (DType::I64, DType::F32, 2e-6),
    ] {
        let spectrum = tensor(&values, &[2, 300], dtype)?.rfft(1)?;
        assert_eq!((spectrum.re.dtype(), spectrum.im.dtype()), (result, result));
        assert!(relative_error(&read(&spectrum.im)?, &exact) <= allowed, "{dtype}");
    }
    Ok(())
}

#[test]
fn an_empty_batch_is_kept_and_an_empty_line_is_refused_or_padded() -> Result<()> {
    let none = Tensor::zeros([0, 6], DType::F32, &device())?;
    assert_eq!((none.fft(1)?.im.shape(), none.rfft(1)?.re.shape()), (&[0, 6][..], &[0, 4][..]));
    assert_eq!(none.rfft(1)?.irfft(7, 1)?.shape(), [0, 7]);
    assert!(none.fft(0).unwrap_err().to_string().contains("fft"));
    assert_eq!(read(&none.rfftn(Fft::over([0]).lengths([4]))?.re)?, [0.0; 18]);
    Ok(())
}

#[test]
fn a_new_length_compiles_nothing() -> Result<()> {
    let device = &common::own(&common::devices()[0]);
    let transform = |lengths: &[usize]| -> Result<Option<u64>> {
        for &length in lengths {
            read(&Tensor::from_vec(vec![1.0f32; 3 * length], [3, length], device)?.rfft(1)?.re)?;
        }
        Ok(common::programs_built(device))
    };
    let first = transform(&[64, 105, 101, 202, 20_000, 10_007])?;
    assert_eq!(transform(&[6, 32, 49, 53, 120, 400, 997, 1000, 4096, 16_384, 20_011])?, first);
    Ok(())
}

#[test]
fn the_mean_of_a_real_line_has_no_imaginary_part() -> Result<()> {
    for length in [22, 45, 101] {
        let x = tensor(&noise(&mut Random(1), 4 * length), &[4, length], DType::F32)?;
        assert_eq!(read(&x.rfft(1)?.im.select(1, 0)?)?, [0.0; 4]);
    }
    Ok(())
}
