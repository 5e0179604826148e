//! LoRA, from Hu and others, "LoRA: Low-Rank Adaptation of Large Language Models" (2021).

use super::{Linear, constant, uniform};
use crate::error::bail;
use crate::{Frozen, Result, Rng, Tensor, Weight, parameters};

/// A frozen linear layer with a trained update of low rank: `x @ weight.T + bias + scale * lora_b(lora_a(x))`.
///
/// The weight may be quantised, as in QLoRA. Its tensors are named `weight` and `bias`, as in the pretrained model's
/// file, and `lora_A.weight` and `lora_B.weight`, as in an adapter file of PEFT.
///
/// ```
/// use cltensor::{DType, Device, Parameters, Quantization, Rng, Weight, nn};
///
/// let mut rng = Rng::new(1);
/// let device = Device::cpu();
/// let pretrained = Weight::quantize(&rng.normal([32, 64], DType::F32, &device)?, Quantization::Q8_0)?;
/// let layer = nn::Lora::new(pretrained, None, 4, 8.0, &mut rng)?;
/// assert_eq!(layer.forward(&rng.normal([5, 64], DType::F32, &device)?)?.shape(), [5, 32]);
/// assert_eq!(Vec::from_iter(layer.trained_state_dict()?.keys()), ["lora_A.weight", "lora_B.weight"]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("LoraLinear", "LoraConfig", "QLoRA", "peft", "adapter"))]
#[derive(Debug, Clone)]
pub struct Lora {
    /// `[outputs, inputs]`.
    pub weight: Frozen<Weight>,
    /// `[outputs]`.
    pub bias: Frozen<Option<Tensor>>,
    /// From the inputs down to the rank.
    pub lora_a: Linear,
    /// From the rank up to the outputs.
    pub lora_b: Linear,
    /// The factor of the update: `alpha / rank`.
    pub scale: f64,
}
parameters!(Lora { weight, bias, lora_a as "lora_A", lora_b as "lora_B"; scale });

impl Lora {
    /// `rank` and `alpha` are PEFT's `r` and `lora_alpha`.
    ///
    /// As there, `lora_a` starts as a [`Linear`] does and `lora_b` as zeros, so the layer's result starts as the
    /// pretrained one. Both are f32, on the weight's device.
    pub fn new(
        weight: impl Into<Weight>,
        bias: Option<Tensor>,
        rank: usize,
        alpha: f64,
        rng: &mut Rng,
    ) -> Result<Lora> {
        let op = "Lora::new";
        let weight = weight.into();
        let &[outputs, inputs] = weight.shape() else {
            bail!(Shape, op, "the weight must be a matrix [outputs, inputs], but its shape is {:?}", weight.shape());
        };
        if let Some(bias) = bias.as_ref().filter(|bias| bias.shape() != [outputs]) {
            bail!(Shape, op, "the bias has the shape {:?}, but the weight has {outputs} outputs", bias.shape());
        }
        if rank == 0 || !alpha.is_finite() {
            bail!(InvalidArgument, op, "needs a rank of at least 1 and a finite alpha, not {rank} and {alpha}");
        }
        let lora_b = Linear { weight: constant(0, &[outputs, rank], weight.device())?, bias: None };
        let lora_a = Linear { weight: uniform(&[rank, inputs], inputs, rng, weight.device())?, bias: None };
        Ok(Lora { weight: Frozen(weight), bias: Frozen(bias), lora_a, lora_b, scale: alpha / rank as f64 })
    }

    /// From `[.., inputs]` to `[.., outputs]`, in the dtype of `x`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.adapted(x, x)
    }

    /// [`forward`](Self::forward), with dropout on the input of the update alone: PEFT's `lora_dropout`.
    pub fn forward_with_dropout(&self, x: &Tensor, p: f64, rng: &mut Rng) -> Result<Tensor> {
        let mut advanced = rng.clone();
        let result = self.adapted(x, &advanced.dropout(x, p)?)?;
        *rng = advanced;
        Ok(result)
    }

    /// The plain layer that gives the same results in one product, for inference.
    ///
    /// Its weight keeps its float dtype. A quantised one becomes f32, since quantising the sum would lose most of a
    /// small update.
    #[doc(alias("merge", "merge_and_unload"))]
    pub fn merged(&self) -> Result<Linear> {
        let dtype = self.weight.placeholder().dtype();
        let wide = dtype.computed_in();
        let down = self.lora_a.weight.to_dtype(wide)?;
        let update = self.lora_b.weight.to_dtype(wide)?.linear(down.t(), None)? * self.scale;
        let weight = self.weight.to_tensor(wide)?.try_add(update)?.cast(dtype);
        weight.eval()?;
        Ok(Linear { weight, bias: self.bias.0.clone().map(Tensor::unmarked) })
    }

    fn adapted(&self, x: &Tensor, update_input: &Tensor) -> Result<Tensor> {
        let pretrained = x.linear(&*self.weight, self.bias.as_ref())?;
        // As in PEFT, an f32 adapter works in f32 beside a model of 16 bits.
        let dtype = x.dtype().promote(self.lora_a.weight.dtype()).unwrap_or(x.dtype());
        let update = self.lora_b.forward(&self.lora_a.forward(&update_input.cast(dtype))?)? * self.scale;
        Ok(pretrained.try_add(update)?.cast(x.dtype()))
    }
}
