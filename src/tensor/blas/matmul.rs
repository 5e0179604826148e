//! Matrix products.

use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes};
use crate::primitives::Factors;
use crate::tensor::check::{check_factors, check_new};
use crate::{DType, Scalar, Tensor};

/// # Matrix products
impl Tensor {
    /// The matrix product, with PyTorch's rules for shapes.
    ///
    /// The last two axes hold the matrices, and any before them are batches, which broadcast. A vector is a row on the
    /// left and a column on the right, and the result loses that axis. Transposed and sliced operands are read in
    /// place, with no copy.
    ///
    /// Both operands need the same dtype, which cannot be `Bool`. Integers wrap, and f16 and bf16 are summed in f32.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
    /// assert_eq!(a.matmul(&a.t())?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    ///
    /// let batches = Tensor::ones([7, 3, 2], DType::F32, a.device())?;
    /// assert_eq!(batches.matmul(&a)?.shape(), [7, 3, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("mm", "mv", "bmm", "gemm"))]
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        let operands = factors("matmul", self, other)?;
        if operands.shape.is_empty() { self.dot(other) } else { operands.addmm(None, 0.into(), 1.into()) }
    }

    /// `beta * self + alpha * a.matmul(b)`, in one kernel and with one rounding to the dtype.
    ///
    /// `self` broadcasts to the product's shape, which may have batches. Where `beta` is 0 it is not read, so its NaNs
    /// do not reach the result. For integers, `beta` and `alpha` must be whole numbers that fit the dtype.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::ones([2, 3], DType::F32, &Device::cpu())?;
    /// let weight = Tensor::ones([2, 3], DType::F32, x.device())?;
    /// let bias = Tensor::from_vec(vec![10.0f32, 20.0], [2], x.device())?;
    /// let linear = bias.addmm(&x, &weight.t(), 1.0, 1.0)?;
    /// assert_eq!(linear.to_vec::<f32>()?, [13.0, 23.0, 13.0, 23.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("addmv", "baddbmm"))]
    pub fn addmm(&self, a: &Tensor, b: &Tensor, beta: f64, alpha: f64) -> Result<Tensor> {
        let operands = factors("addmm", a, b)?;
        check_factors("addmm", self, a)?;
        let own = self.shape();
        let product = &operands.shape;
        if broadcast_shapes(own, product).as_ref() != Some(product) {
            bail!(
                Shape,
                "addmm",
                "cannot add {own:?} to a product of the shape {product:?}: it does not broadcast to that"
            );
        }
        let addend = Some(self).filter(|_| beta != 0.0);
        operands.addmm(addend, coefficient("beta", beta, self.dtype())?, coefficient("alpha", alpha, self.dtype())?)
    }

    /// The product of bytes, summed exactly in i32. Each operand is i8 or u8, and the shapes are as in
    /// [`matmul`](Self::matmul). Both are first converted to i32. A sum that i32 cannot hold wraps.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let a = Tensor::from_vec(vec![255u8, 200], [1, 2], &Device::cpu())?;
    /// let b = Tensor::from_vec(vec![-128i8, 1], [2, 1], a.device())?;
    /// assert_eq!(a.int_mm(&b)?.to_vec::<i32>()?, [-32440]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("_int_mm", "MatMulInteger"))]
    pub fn int_mm(&self, other: &Tensor) -> Result<Tensor> {
        let op = "int_mm";
        let widened = |bytes: &Tensor| match bytes.dtype() {
            DType::I8 | DType::U8 => Ok(bytes.cast(DType::I32)),
            dtype => bail!(DType, op, "the operands must be i8 or u8, not {dtype}; use matmul"),
        };
        factors(op, &widened(self)?, &widened(other)?)?.addmm(None, 0.into(), 1.into())
    }
}

/// An operand of `matmul` as a batch of matrices.
struct Matrices<'a> {
    batch: &'a [usize],
    /// The size that is summed over: K.
    inner: usize,
    /// The size that the result keeps: M or N. A vector has none.
    outer: Option<usize>,
}

/// Checks that two tensors can be multiplied.
fn factors<'a>(op: &'static str, a: &'a Tensor, b: &'a Tensor) -> Result<Factors<'a>> {
    check_factors(op, a, b)?;
    let left = a.shape();
    let right = b.shape();
    let refuse = |problem: String| bail!(Shape, op, "cannot multiply {left:?} by {right:?}: {problem}");
    if left.is_empty() || right.is_empty() {
        return refuse("both need an axis; to scale, use *".into());
    }
    let of_a = match *left {
        [ref batch @ .., m, k] => Matrices { batch, inner: k, outer: Some(m) },
        _ => Matrices { batch: &[], inner: left[0], outer: None },
    };
    let of_b = match *right {
        [ref batch @ .., k, n] => Matrices { batch, inner: k, outer: Some(n) },
        _ => Matrices { batch: &[], inner: right[0], outer: None },
    };
    if of_a.inner != of_b.inner {
        return refuse(format!("the inner sizes {} and {} differ", of_a.inner, of_b.inner));
    }
    let Some(batch) = broadcast_shapes(of_a.batch, of_b.batch) else {
        return refuse(format!("the batches {:?} and {:?} do not broadcast", of_a.batch, of_b.batch));
    };
    let shape: Shape = batch.iter().copied().chain(of_a.outer).chain(of_b.outer).collect();
    check_new(op, &shape, a.dtype(), a.device())?;
    let sizes = [of_a.outer.unwrap_or(1), of_a.inner, of_b.outer.unwrap_or(1)];
    Ok(Factors { a, b, batch, sizes, shape })
}

/// `alpha` or `beta` of `addmm`, as a scalar that `dtype` can hold.
fn coefficient(name: &str, value: f64, dtype: DType) -> Result<Scalar> {
    if dtype.is_float() {
        return Ok(value.into());
    }
    if value.fract() != 0.0 || !Scalar::from(value).fits(dtype) {
        bail!(DType, "addmm", "{name} is {value}, which {dtype} cannot hold; convert the tensors with to_dtype");
    }
    Ok(if value < 0.0 { (value as i64).into() } else { (value as u64).into() })
}

#[cfg(test)]
mod tests {
    use crate::{DType, Device, Error, Tensor};

    fn counting(shape: &[usize], device: &Device) -> Tensor {
        let values = (0..shape.iter().product()).map(|i: usize| (i * 7 % 11) as f32 - 5.0).collect();
        Tensor::from_vec(values, shape, device).unwrap()
    }

    fn values(tensor: Tensor) -> Vec<f32> {
        tensor.to_dtype(DType::F32).unwrap().to_vec().unwrap()
    }

    #[test]
    fn addmm_broadcasts_to_every_shape_of_product() {
        let cpu = Device::cpu();
        let shapes: [[&[usize]; 3]; 7] = [
            [&[], &[4], &[4]],
            [&[5], &[4], &[4, 5]],
            [&[2, 1], &[4], &[2, 4, 5]],
            [&[3], &[2, 3, 4], &[4]],
            [&[3, 1], &[3, 4], &[4, 5]],
            [&[6, 1, 5], &[2, 1, 3, 4], &[6, 4, 5]],
            [&[5], &[3, 0], &[0, 5]],
        ];
        for [addend, a, b] in shapes.map(|shapes| shapes.map(|shape| counting(shape, &cpu))) {
            let fused = addend.addmm(&a, &b, 3.0, -2.0).unwrap();
            let apart = &addend * 3.0 - a.matmul(&b).unwrap() * 2.0;
            assert_eq!(fused.shape(), apart.shape());
            assert_eq!(values(fused), values(apart), "{:?} by {:?}", a.shape(), b.shape());
        }
    }

    #[test]
    fn addmm_with_beta_zero_ignores_nan_even_with_nothing_to_sum() {
        let nan = Tensor::full([2, 2], f32::NAN, DType::F32, &Device::cpu()).unwrap();
        for k in [0, 3] {
            let ones = Tensor::ones([2, k], DType::F32, nan.device()).unwrap();
            assert_eq!(values(nan.addmm(&ones, &ones.t(), 0.0, 2.0).unwrap()), [2.0 * k as f32; 4]);
        }
    }

    #[test]
    fn a_linear_layer_on_views_is_one_launch() {
        let device = Device::new(crate::backend::plain_rust::PlainRust::new(&Default::default()));
        let [x, weight, bias] = [&[2, 9, 8][..], &[6, 8], &[6]].map(|shape| counting(shape, &device));
        let before = device.stats().launches;
        bias.addmm(&x.narrow(1, 1, 7).unwrap().flip(2).unwrap(), &weight.t(), 1.0, 1.0).unwrap().eval().unwrap();
        assert_eq!(device.stats().launches, before + 1);
    }

    #[test]
    fn dot_sums_halves_in_f32_and_wraps_integers() {
        let full = |value: i32, dtype| Tensor::full([3000], value, dtype, &Device::cpu()).unwrap();
        // Each product overflows f16, and the halves cancel.
        let signs =
            Tensor::from_vec((0..3000).map(|i| [300, -300][i % 2]).collect::<Vec<i32>>(), [3000], &Device::cpu());
        let signs = signs.unwrap().to_dtype(DType::F16).unwrap();
        assert_eq!(values(signs.dot(&full(300, DType::F16)).unwrap()), [0.0]);
        let wrapped = full(3, DType::I8).matmul(&full(-5, DType::I8)).unwrap();
        assert_eq!(wrapped.to_vec::<i8>().unwrap(), [-45_000i32 as i8]);
    }

    #[test]
    fn wrong_arguments_are_named() {
        let of = |shape: &[usize], dtype| Tensor::zeros(shape, dtype, &Device::cpu()).unwrap();
        let floats = |shape| of(shape, DType::F32);
        let bytes = of(&[2, 2], DType::U8);
        let bools = of(&[2], DType::Bool);
        let huge = floats(&[1]).expand([1 << 31]).unwrap();
        let failures: [(Result<Tensor, Error>, &str); 11] = [
            (
                floats(&[2, 3]).matmul(&floats(&[4, 5])),
                "matmul: cannot multiply [2, 3] by [4, 5]: the inner sizes 3 and 4 differ",
            ),
            (floats(&[2, 3, 4]).matmul(&floats(&[3, 4, 5])), "the batches [2] and [3] do not broadcast"),
            (floats(&[]).matmul(&floats(&[3])), "both need an axis"),
            (floats(&[2, 2]).matmul(&bytes), "matmul: the dtypes f32 and u8 differ"),
            (bools.dot(&bools), "dot: cannot multiply bool"),
            (floats(&[2]).dot(&floats(&[1])), "dot: needs two vectors of one length, not [2] and [1]"),
            (floats(&[2]).outer(&floats(&[2, 2])), "outer: needs two vectors, not [2] and [2, 2]"),
            (huge.outer(&huge), "outer: the shape [2147483648, 2147483648] is too large"),
            (floats(&[3, 2, 2]).addmm(&floats(&[2, 2]), &floats(&[2, 2]), 1.0, 1.0), "addmm: cannot add [3, 2, 2]"),
            (bytes.addmm(&bytes, &bytes, 0.5, 1.0), "addmm: beta is 0.5, which u8 cannot hold"),
            (bytes.addmm(&bytes, &bytes, 1.0, -1.0), "addmm: alpha is -1, which u8 cannot hold"),
        ];
        for (outcome, expected) in failures {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
