//! ResNet, with the names and the structure that it has in torchvision and timm, so it loads their state dicts.

use cltensor::nn::{BatchNorm, Conv2d, Linear};
use cltensor::{Conv, Device, Pool, Result, Rng, Tensor, parameters};

/// Which ResNet.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// The blocks in each of the four stages.
    pub depths: [usize; 4],
    /// Whether a block is a bottleneck (1 x 1, 3 x 3 and 1 x 1), and not a basic one (two of 3 x 3).
    pub has_bottlenecks: bool,
    /// The number of logits.
    pub classes: usize,
}

impl Sizes {
    /// ResNet-18 for ImageNet.
    pub const RESNET_18: Sizes = Sizes { depths: [2; 4], has_bottlenecks: false, classes: 1000 };
    /// ResNet-50 for ImageNet.
    pub const RESNET_50: Sizes = Sizes { depths: [3, 4, 6, 3], has_bottlenecks: true, classes: 1000 };
}

/// What the batch norms do, as PyTorch's `eval()` and `train()` choose it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// They use their running statistics.
    Inference,
    /// They use the batch's statistics, and update their running ones.
    Training,
}

/// A convolution with no bias, and its batch norm.
fn new_conv_bn(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    stride: usize,
    rng: &mut Rng,
    device: &Device,
) -> Result<(Conv2d, BatchNorm)> {
    let options = Conv::default().stride(stride).padding(kernel_size / 2);
    let conv = Conv2d::new(in_channels, out_channels, kernel_size, options, rng, device)?.without_bias();
    Ok((conv, BatchNorm::new(out_channels, device)?))
}

/// In inference, the norm and the elementwise work after it are fused into the convolution's epilogue.
fn conv_bn(conv: &Conv2d, bn: &mut BatchNorm, x: &Tensor, mode: Mode) -> Result<Tensor> {
    match mode {
        Mode::Inference => bn.forward(&conv.forward(x)?),
        Mode::Training => bn.forward_training(&conv.forward(x)?),
    }
}

/// torchvision's `BasicBlock`, or with `conv3` and `bn3`, its `Bottleneck`.
#[derive(Debug, Clone)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    conv3: Option<Conv2d>,
    bn3: Option<BatchNorm>,
    downsample: Option<(Conv2d, BatchNorm)>,
}
parameters!(Block { conv1, bn1, conv2, bn2, conv3, bn3, downsample });

impl Block {
    fn basic(in_channels: usize, channels: usize, stride: usize, rng: &mut Rng, device: &Device) -> Result<Block> {
        let (conv1, bn1) = new_conv_bn(in_channels, channels, 3, stride, rng, device)?;
        let (conv2, bn2) = new_conv_bn(channels, channels, 3, 1, rng, device)?;
        let downsample = Block::downsample(in_channels, channels, stride, rng, device)?;
        Ok(Block { conv1, bn1, conv2, bn2, conv3: None, bn3: None, downsample })
    }

    fn bottleneck(in_channels: usize, channels: usize, stride: usize, rng: &mut Rng, device: &Device) -> Result<Block> {
        let width = channels / 4;
        let (conv1, bn1) = new_conv_bn(in_channels, width, 1, 1, rng, device)?;
        let (conv2, bn2) = new_conv_bn(width, width, 3, stride, rng, device)?;
        let (conv3, bn3) = new_conv_bn(width, channels, 1, 1, rng, device)?;
        let downsample = Block::downsample(in_channels, channels, stride, rng, device)?;
        Ok(Block { conv1, bn1, conv2, bn2, conv3: Some(conv3), bn3: Some(bn3), downsample })
    }

    /// The shortcut needs a projection where the block changes the number of channels.
    fn downsample(
        in_channels: usize,
        channels: usize,
        stride: usize,
        rng: &mut Rng,
        device: &Device,
    ) -> Result<Option<(Conv2d, BatchNorm)>> {
        (in_channels != channels).then(|| new_conv_bn(in_channels, channels, 1, stride, rng, device)).transpose()
    }

    fn forward(&mut self, x: Tensor, mode: Mode) -> Result<Tensor> {
        let mut out = conv_bn(&self.conv1, &mut self.bn1, &x, mode)?.relu();
        out = conv_bn(&self.conv2, &mut self.bn2, &out, mode)?;
        if let (Some(conv3), Some(bn3)) = (&self.conv3, &mut self.bn3) {
            out = conv_bn(conv3, bn3, &out.relu(), mode)?;
        }
        let identity = match &mut self.downsample {
            Some((conv, bn)) => conv_bn(conv, bn, &x, mode)?,
            None => x,
        };
        Ok((out + identity).relu())
    }
}

/// The network alone, to train or to load by hand. It implements [`cltensor::Parameters`].
#[derive(Debug, Clone)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}
parameters!(ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc });

impl ResNet {
    /// A network with random weights.
    pub fn new(sizes: Sizes, rng: &mut Rng, device: &Device) -> Result<ResNet> {
        let (conv1, bn1) = new_conv_bn(3, 64, 7, 2, rng, device)?;
        let new_block = if sizes.has_bottlenecks { Block::bottleneck } else { Block::basic };
        let expansion = if sizes.has_bottlenecks { 4 } else { 1 };
        let mut in_channels = 64;
        let mut make_layer = |depth: usize, channels: usize, first_stride: usize| -> Result<Vec<Block>> {
            let mut blocks = Vec::new();
            for index in 0..depth {
                let stride = if index == 0 { first_stride } else { 1 };
                blocks.push(new_block(in_channels, channels * expansion, stride, rng, device)?);
                in_channels = channels * expansion;
            }
            Ok(blocks)
        };
        let layer1 = make_layer(sizes.depths[0], 64, 1)?;
        let layer2 = make_layer(sizes.depths[1], 128, 2)?;
        let layer3 = make_layer(sizes.depths[2], 256, 2)?;
        let layer4 = make_layer(sizes.depths[3], 512, 2)?;
        let fc = Linear::new(in_channels, sizes.classes, rng, device)?;
        Ok(ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc })
    }

    /// From images `[batch, 3, height, width]` to logits. Only training changes the model.
    pub fn forward(&mut self, images: &Tensor, mode: Mode) -> Result<Tensor> {
        let mut x = conv_bn(&self.conv1, &mut self.bn1, images, mode)?.relu();
        x = x.max_pool2d(Pool::new(3).stride(2).padding(1))?;
        for block in [&mut self.layer1, &mut self.layer2, &mut self.layer3, &mut self.layer4].into_iter().flatten() {
            x = block.forward(x, mode)?;
        }
        self.fc.forward(&x.mean([2, 3])?)
    }
}
