//! Builds the fixed set of programs: those that work must wait for, whatever its model and its expressions.
//!
//! Each function here runs a few operations on tiny tensors. While a device warms up, that builds them for every size.

use crate::backend::opencl::{Runtime, specializing};
use crate::error::bail;
use crate::{Attention, BuildProgress, Conv, DType, Device, Loss, Order, Pool, Quantization, Result, Rng, Specialize};
use crate::{Error, ErrorSource, Tensor, Weight, value_and_grad};

/// Attention has a program for heads of up to each of these sizes.
const HEAD_DIMS: [usize; 2] = [64, 128];

/// Which programs [`Device::warm`] builds. The default is those of inference in f32.
#[derive(Debug, Clone)]
#[must_use]
pub struct FixedSet {
    dtypes: Vec<DType>,
    formats: Vec<Quantization>,
    training: bool,
}

impl Default for FixedSet {
    fn default() -> FixedSet {
        FixedSet { dtypes: vec![DType::F32], formats: Vec::new(), training: false }
    }
}

impl FixedSet {
    /// The float dtypes to compute in. With f16 or bf16 come the products of f32 and such weights.
    pub fn dtypes(self, dtypes: &[DType]) -> FixedSet {
        FixedSet { dtypes: dtypes.to_vec(), ..self }
    }

    /// Adds the products and embeddings of weights in these formats.
    pub fn quantizations(self, formats: &[Quantization]) -> FixedSet {
        FixedSet { formats: formats.to_vec(), ..self }
    }

    /// Adds the backward passes.
    pub fn training(self, training: bool) -> FixedSet {
        FixedSet { training, ..self }
    }
}

impl Device {
    /// Builds, with no model at hand, the programs that networks wait for: the general map, and the bare kernels of
    /// products, convolutions, attention, norms, reductions, indexing and sorting. They stay in the cache folder.
    ///
    /// `progress` is as for [`warm_up`](Self::warm_up). It is an error if new programs cannot be written to the cache
    /// folder. The command `cltensor warm` calls this.
    ///
    /// ```no_run
    /// use cltensor::{DType, Device, FixedSet};
    ///
    /// let set = FixedSet::default().dtypes(&[DType::F32, DType::F16]).training(true);
    /// Device::best()?.warm(&set, |build| eprintln!("compiling {}", build.name))?;
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn warm(&self, set: &FixedSet, progress: impl FnMut(BuildProgress<'_>) + Send) -> Result<()> {
        for &dtype in &set.dtypes {
            if !dtype.is_float() {
                bail!(DType, "warm", "needs float dtypes, not {dtype}; the programs for indices come with each");
            }
            if !self.supports(dtype) {
                bail!(Unsupported, "warm", "{self} has no {dtype}");
            }
        }
        let work = || {
            for &dtype in &set.dtypes {
                Samples { device: self, dtype, training: set.training }.run()?;
            }
            set.formats.iter().try_for_each(|&format| quantized(format, self))
        };
        let compiles = self.stats().compiles;
        self.warm_up(|| specializing(Specialize::Never, work), progress)??;
        let cache = self.opencl().and_then(Runtime::cache).filter(|_| self.stats().compiles > compiles);
        let Some(cache) = cache else { return Ok(()) };
        cache.check_writable().map_err(|error| Error::File {
            op: "warm",
            path: cache.path().into(),
            detail: format!("the programs were built, but cannot be kept there: {error}; set CLTENSOR_CACHE_DIR"),
            source: Some(ErrorSource::new(error)),
        })
    }
}

struct Samples<'a> {
    device: &'a Device,
    dtype: DType,
    training: bool,
}

impl Samples<'_> {
    fn run(&self) -> Result<()> {
        self.elementwise()?;
        self.products()?;
        self.attention()?;
        self.rows()?;
        self.indexing()?;
        self.convolutions()
    }

    fn floats(&self, shape: &[usize]) -> Result<Tensor> {
        stored_ones(shape, self.dtype, self.device)
    }

    /// Runs `layer` on tensors of these shapes, and for training its backward pass too.
    fn layer(&self, shapes: &[&[usize]], layer: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
        let inputs = shapes.iter().map(|shape| self.floats(shape)).collect::<Result<Vec<_>>>()?;
        layer(&inputs)?.eval()?;
        if self.training {
            let (_, gradients) = value_and_grad(&inputs, |inputs| layer(inputs)?.square().sum(..))?;
            crate::eval(&gradients)?;
        }
        Ok(())
    }

    fn elementwise(&self) -> Result<()> {
        let x = self.floats(&[8])?;
        x.exp().eval()?;
        x.erfinv().eval()
    }

    fn products(&self) -> Result<()> {
        self.layer(&[&[32, 512], &[512, 512], &[512]], |x| x[0].linear(&x[1], Some(&x[2])))?;
        self.layer(&[&[32, 512], &[4, 512]], |x| x[0].linear(&x[1], None))?;
        self.layer(&[&[32, 512], &[512, 512]], |x| x[0].matmul(&x[1]))?;
        self.layer(&[&[2, 32, 64], &[2, 32, 64]], |x| x[0].matmul(&x[1].transpose(1, 2)?)?.matmul(&x[1]))?;
        if self.dtype.size() == 2 {
            stored_ones(&[32, 512], DType::F32, self.device)?.linear(&self.floats(&[512, 512])?, None)?.eval()?;
        }
        Ok(())
    }

    fn attention(&self) -> Result<()> {
        for head_dim in HEAD_DIMS {
            let shape: &[usize] = &[1, 2, 8, head_dim];
            let causal = || Attention::default().causal(0);
            self.layer(&[shape; 3], |x| x[0].scaled_dot_product_attention(&x[1], &x[2], causal()))?;
        }
        Ok(())
    }

    fn rows(&self) -> Result<()> {
        let shapes: &[&[usize]] = &[&[4, 32], &[32], &[32]];
        self.layer(shapes, |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-5))?;
        self.layer(shapes, |x| x[0].rms_norm(Some(&x[1]), 1e-5))?;
        self.layer(shapes, |x| x[0].softmax(1))?;
        self.layer(shapes, |x| x[0].log_softmax(1))?;

        let x = self.floats(&[4, 32])?;
        let reductions = [x.sum(1)?, x.max(1)?, x.min(1)?, x.argmax(1)?, x.var(1, 0)?, x.norm(1, 2.0)?];
        crate::eval(&reductions)?;
        let mask = x.gt(0)?;
        crate::eval([&mask.sum(1)?, &mask.any(1)?, &mask.all(1)?, &x.cumsum(1)?])?;
        x.topk(2, 1, Order::Descending).map(drop)
    }

    fn indexing(&self) -> Result<()> {
        let indices = Rng::new(0).randint([4], 0..8, self.device)?;
        // As a check of indices finds their range.
        crate::eval([&indices.min(..)?, &indices.max(..)?])?;
        self.layer(&[&[8, 32]], |x| indices.embedding(&x[0]))?;
        self.layer(&[&[4, 8]], |x| x[0].cross_entropy(&indices, Loss::default()))?;
        self.floats(&[8, 32])?.index_copy_(0, &Tensor::arange(0, 4, 1, DType::I64, self.device)?, 0.0)
    }

    fn convolutions(&self) -> Result<()> {
        let images: &[usize] = &[1, 16, 8, 8];
        self.layer(&[images, &[16, 16, 3, 3], &[16]], |x| x[0].conv2d(&x[1], Some(&x[2]), Conv::default().padding(1)))?;
        self.layer(&[images, &[16, 1, 3, 3]], |x| x[0].conv2d(&x[1], None, Conv::default().groups(16)))?;
        self.layer(&[images], |x| x[0].max_pool2d(Pool::new(2)))
    }
}

fn quantized(format: Quantization, device: &Device) -> Result<()> {
    const SHAPE: [usize; 2] = [32, 256];
    let weight = Weight::from_blocks(&format.sample(SHAPE[0] * SHAPE[1] / format.block_len()), SHAPE, format, device)?;
    // A long input may take another way than a product of the weights as they are stored.
    for rows in [1, 512] {
        stored_ones(&[rows, SHAPE[1]], DType::F32, device)?.linear(&weight, None)?.eval()?;
    }
    Tensor::from_slice(&[0i64], [1], device)?.embedding(&weight)?.eval()
}

fn stored_ones(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    Tensor::ones(shape, dtype, &Device::cpu())?.contiguous().to_device(device)
}
