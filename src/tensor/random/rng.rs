//! The generator. It is counter-based: each element is a function of the seed, the number of the call and the element's
//! index, so any device can compute it.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::ops::Range;

use crate::error::{Result, bail};
use crate::ops::random_words;
use crate::plan::Dropout;
use crate::primitives::Bounds;
use crate::tensor::check::check_new;
use crate::{Attention, DType, Device, Tensor};

/// A Philox4x32-10 generator. A seed gives the same uniform and integer draws on every device, in every release.
///
/// Element `i` of the generator's `n`-th successful call, both counted from 0, comes from the block whose counter is
/// `(i, n)` and whose key is the seed, each as 64 bits with the low half first. `uniform` takes the block's leading
/// bits: as many as the dtype has in its significand.
///
/// ```
/// use cltensor::{DType, Device, Rng};
///
/// let mut rng = Rng::new(7);
/// let device = Device::cpu();
/// let noise = rng.normal([100, 100], DType::F32, &device)?;
/// assert!(noise.mean(..)?.item::<f32>()?.abs() < 0.05);
/// let dice = rng.randint([1000], 1..7, &device)?;
/// assert_eq!((dice.min(..)?.item::<i64>()?, dice.max(..)?.item::<i64>()?), (1, 6));
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("Generator", "default_rng"))]
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rng {
    seed: u64,
    calls: u64,
}

impl Rng {
    /// A generator that has drawn nothing yet.
    #[doc(alias("manual_seed", "seed"))]
    pub fn new(seed: u64) -> Rng {
        Rng { seed, calls: 0 }
    }

    /// An independent generator, whose seed is this generator's next draw. It counts as one call.
    pub fn fork(&mut self) -> Rng {
        let [seed, _] = random_words(0, self.calls, self.seed);
        self.calls = self.calls.wrapping_add(1);
        Rng::new(seed)
    }

    /// The seed and the number of calls so far, to save beside a model.
    #[doc(alias = "get_state")]
    pub fn state(&self) -> Result<BTreeMap<String, Tensor>> {
        let word = |(name, word): (&str, u64)| Ok((name.into(), Tensor::from_slice(&[word], [], &Device::cpu())?));
        [("seed", self.seed), ("calls", self.calls)].into_iter().map(word).collect()
    }

    /// Restores a [`state`](Self::state).
    #[doc(alias = "set_state")]
    pub fn load_state(&mut self, state: BTreeMap<String, Tensor>) -> Result<()> {
        let word = |name| match state.get(name).filter(|word| word.dtype() == DType::U64 && word.numel() == 1) {
            Some(word) if state.len() == 2 => word.item(),
            _ => bail!(InvalidArgument, "load_state", "a generator's state is one u64 each for \"seed\" and \"calls\""),
        };
        *self = Rng { seed: word("seed")?, calls: word("calls")? };
        Ok(())
    }

    /// Floats in `[0, 1)`.
    #[doc(alias("rand", "random", "rand_like"))]
    pub fn uniform(&mut self, shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        self.evaluating(|rng| rng.pending_uniform(shape.as_ref(), dtype, device))
    }

    /// [`uniform`](Self::uniform), not yet computed. The call counts at once.
    pub(crate) fn pending_uniform(&mut self, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        let bits = significand_bits("uniform", dtype)?;
        self.pending_draw("uniform", shape, dtype, device, |words, _| fraction(&words, bits, dtype.computed_in()))
    }

    /// Floats from the standard normal distribution. Devices agree to within rounding.
    #[doc(alias("randn", "standard_normal", "randn_like"))]
    pub fn normal(&mut self, shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        self.evaluating(|rng| rng.pending_normal(shape.as_ref(), dtype, device))
    }

    /// [`normal`](Self::normal), not yet computed. The call counts at once.
    pub(crate) fn pending_normal(&mut self, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        significand_bits("normal", dtype)?;
        let wide = dtype.computed_in();
        let bits = significand_bits("normal", dtype.computed_in())?;
        self.pending_draw("normal", shape, dtype, device, |first, second| {
            // The Box-Muller transform. All 64 bits go into the radius, so that the tails reach past nine sigma.
            let above_zero = first.cast(wide).try_add(0.5)?.try_mul(0.5f64.powi(64))?;
            let radius = above_zero.log().try_mul(-2.0)?.sqrt();
            radius.try_mul(fraction(&second, bits, wide)?.try_mul(TAU)?.cos())
        })
    }

    /// Bools that are true with probability `p`.
    #[doc(alias = "binomial")]
    pub fn bernoulli(&mut self, shape: impl AsRef<[usize]>, p: f64, device: &Device) -> Result<Tensor> {
        if !(0.0..=1.0).contains(&p) {
            bail!(InvalidArgument, "bernoulli", "the probability {p} is not between 0 and 1");
        }
        let threshold = (p * 2f64.powi(63)) as u64;
        self.draw("bernoulli", shape.as_ref(), DType::Bool, device, |words, _| {
            words.bitwise_right_shift(1)?.lt(threshold)
        })
    }

    /// Integers from `range`, as i64.
    #[doc(alias = "integers")]
    pub fn randint(&mut self, shape: impl AsRef<[usize]>, range: Range<i64>, device: &Device) -> Result<Tensor> {
        if range.is_empty() {
            bail!(InvalidArgument, "randint", "the range {range:?} is empty");
        }
        let span = range.end.abs_diff(range.start);
        self.draw("randint", shape.as_ref(), DType::I64, device, |high, low| {
            // The top 64 bits of a 128-bit draw times the span: the bias is below 2^-64 for any range.
            let middle = high.try_mul(span)?;
            let carry = middle.try_add(low.mul_high(span)?)?.lt(middle)?;
            let drawn = high.mul_high(span)?.try_add(carry)?.cast(DType::I64).try_add(range.start)?;
            Ok(drawn.with_bounds(Bounds::between(range.start.into(), (range.end - 1).into())))
        })
    }

    /// Makes one call of the generator. `transform` turns the two u64 halves of each element's Philox block into its
    /// value.
    pub(super) fn draw(
        &mut self,
        op: &'static str,
        shape: &[usize],
        dtype: DType,
        device: &Device,
        transform: impl FnOnce(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.evaluating(|rng| rng.pending_draw(op, shape, dtype, device, transform))
    }

    fn pending_draw(
        &mut self,
        op: &'static str,
        shape: &[usize],
        dtype: DType,
        device: &Device,
        transform: impl FnOnce(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        check_new(op, shape, dtype, device)?;
        let [first, second] = Tensor::positions(shape, device).cast(DType::U64).random_words(self.calls, self.seed);
        let tensor = transform(first, second)?.cast(dtype);
        self.calls = self.calls.wrapping_add(1);
        Ok(tensor)
    }

    /// Computes a pending draw. If that fails, the call does not count.
    fn evaluating(&mut self, draw: impl FnOnce(&mut Rng) -> Result<Tensor>) -> Result<Tensor> {
        let mut advanced = self.clone();
        let tensor = draw(&mut advanced)?;
        tensor.eval()?;
        *self = advanced;
        Ok(tensor)
    }
}

impl Attention {
    /// Dropout of the attention weights: each is zeroed with probability `p`, and the others are divided by `1 - p`.
    /// For inference, pass a `p` of 0.
    ///
    /// This counts as one call of `rng`, unless `p` is 0. So set it anew for each attention, since a clone of the
    /// options repeats the mask. The mask is the same on every device, and is never stored: the backward pass draws it
    /// again.
    ///
    /// ```
    /// # use cltensor::{Attention, DType, Device, Rng, Tensor};
    /// let ones = Tensor::ones([400, 1], DType::F32, &Device::cpu())?;
    /// let options = Attention::default().dropout(0.5, &mut Rng::new(1));
    /// let means = ones.scaled_dot_product_attention(&ones, &ones, options)?;
    /// assert!(!means.allclose(&ones, 0.01, 0.0)? && means.allclose(&ones, 0.25, 0.0)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("dropout_p", "attention_dropout"))]
    pub fn dropout(mut self, p: f64, rng: &mut Rng) -> Attention {
        self.dropout = (p != 0.0).then_some(Dropout { probability: p, stream: rng.calls, seed: rng.seed });
        // Attention will refuse any other `p`, and a call that fails does not count.
        if p > 0.0 && p <= 1.0 {
            rng.calls = rng.calls.wrapping_add(1);
        }
        self
    }
}

fn significand_bits(op: &'static str, dtype: DType) -> Result<i32> {
    match dtype {
        DType::BF16 => Ok(8),
        DType::F16 => Ok(11),
        DType::F32 => Ok(24),
        DType::F64 => Ok(53),
        _ => bail!(DType, op, "needs a float dtype, not {dtype}; see randint and bernoulli"),
    }
}

/// The leading bits of each word, as an exact fraction in `[0, 1)`.
fn fraction(words: &Tensor, bits: i32, dtype: DType) -> Result<Tensor> {
    let leading = words.bitwise_right_shift(64 - bits)?;
    leading.cast(if bits < 32 { DType::I32 } else { DType::I64 }).cast(dtype).try_mul(0.5f64.powi(bits))
}
