//! The convolution layers.

use super::uniform;
use crate::error::bail;
use crate::{Conv, Device, Extent, Result, Rng, Tensor, parameters};

/// A new weight `[channels[0], channels[1] / groups, kernel..]`, and a new bias `[outputs]`.
fn initial_parameters(
    op: &'static str,
    channels: [usize; 2],
    outputs: usize,
    kernel: &[usize],
    groups: usize,
    rng: &mut Rng,
    device: &Device,
) -> Result<(Tensor, Tensor)> {
    if groups == 0 || channels.iter().any(|side| !side.is_multiple_of(groups)) {
        bail!(Shape, op, "{groups} groups do not divide {} and {} channels", channels[0], channels[1]);
    }
    let shape = [&[channels[0], channels[1] / groups], kernel].concat();
    let fan_in = shape[1..].iter().fold(1, |fan_in: usize, &size| fan_in.saturating_mul(size));
    Ok((uniform(&shape, fan_in, rng, device)?, uniform(&[outputs], fan_in, rng, device)?))
}

macro_rules! convolutions {
    ($($name:ident $method:ident $axes:literal $is_transposed:literal $shape:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`], with its weight, bias and options.")]
        #[derive(Debug, Clone)]
        pub struct $name {
            #[doc = concat!("`", $shape, "`.")]
            pub weight: Tensor,
            /// `[outputs]`.
            pub bias: Option<Tensor>,
            /// The stride, the padding and the rest.
            pub options: Conv,
        }
        parameters!($name { weight, bias; options });

        impl $name {
            /// The weight and the bias are uniform within `1 / sqrt(fan_in)` of zero, where `fan_in` counts the
            /// weight's elements past its first axis.
            pub fn new(
                inputs: usize,
                outputs: usize,
                kernel: impl Into<Extent>,
                options: Conv,
                rng: &mut Rng,
                device: &Device,
            ) -> Result<$name> {
                let op = concat!(stringify!($name), "::new");
                let channels = if $is_transposed { [inputs, outputs] } else { [outputs, inputs] };
                let kernel = kernel.into().per_axis(op, "kernel's size", $axes, 1)?;
                let (weight, bias) = initial_parameters(op, channels, outputs, &kernel, options.groups, rng, device)?;
                Ok($name { weight, bias: Some(bias), options })
            }

            /// PyTorch's `bias=False`.
            #[must_use]
            pub fn without_bias(self) -> $name {
                $name { bias: None, ..self }
            }

            /// From `[batch, inputs, ..]` to `[batch, outputs, ..]`.
            pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
                x.$method(&self.weight, self.bias.as_ref(), self.options.clone())
            }
        }
    )*};
}

convolutions! {
    Conv1d conv1d 1 false "[outputs, inputs / groups, kernel_size]";
    Conv2d conv2d 2 false "[outputs, inputs / groups, height, width]";
    Conv3d conv3d 3 false "[outputs, inputs / groups, depth, height, width]";
    ConvTranspose1d conv_transpose1d 1 true "[inputs, outputs / groups, kernel_size]";
    ConvTranspose2d conv_transpose2d 2 true "[inputs, outputs / groups, height, width]";
    ConvTranspose3d conv_transpose3d 3 true "[inputs, outputs / groups, depth, height, width]";
}
