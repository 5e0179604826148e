//! ResNet, with the names and the structure that it has in torchvision and timm.

use cltensor::nn::{BatchNorm, Conv2d, Linear};
use cltensor::{Conv, Device, Pool, Result, Rng, Tensor, parameters};

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// The blocks in each stage.
    pub depths: [usize; 4],
    /// Whether a block is 1 x 1, 3 x 3 and 1 x 1, and not two of 3 x 3.
    pub has_bottlenecks: bool,
    pub classes: usize,
}

impl Sizes {
    pub const RESNET_18: Sizes = Sizes { depths: [2; 4], has_bottlenecks: false, classes: 1000 };
    pub const RESNET_50: Sizes = Sizes { depths: [3, 4, 6, 3], has_bottlenecks: true, classes: 1000 };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Inference,
    Training,
}

/// A convolution and its norm.
fn unit(
    sides: [usize; 2],
    kernel: usize,
    stride: usize,
    rng: &mut Rng,
    device: &Device,
) -> Result<(Conv2d, BatchNorm)> {
    let options = Conv::default().stride(stride).padding(kernel / 2);
    Ok((
        Conv2d::new(sides[0], sides[1], kernel, options, rng, device)?.without_bias(),
        BatchNorm::new(sides[1], device)?,
    ))
}

/// In inference, the norm and whatever follows it join the convolution's launch.
fn apply(conv: &Conv2d, norm: &mut BatchNorm, x: &Tensor, mode: Mode) -> Result<Tensor> {
    if mode == Mode::Training { norm.forward_training(&conv.forward(x)?) } else { norm.forward(&conv.forward(x)?) }
}

#[derive(Clone)]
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
    fn new([inputs, middle, outputs]: [usize; 3], stride: usize, rng: &mut Rng, device: &Device) -> Result<Block> {
        let is_bottleneck = middle != outputs;
        let (conv1, bn1) = if is_bottleneck {
            unit([inputs, middle], 1, 1, rng, device)?
        } else {
            unit([inputs, middle], 3, stride, rng, device)?
        };
        let (conv2, bn2) = unit([middle, middle], 3, if is_bottleneck { stride } else { 1 }, rng, device)?;
        let (conv3, bn3) = is_bottleneck.then(|| unit([middle, outputs], 1, 1, rng, device)).transpose()?.unzip();
        let downsample = (inputs != outputs).then(|| unit([inputs, outputs], 1, stride, rng, device)).transpose()?;
        Ok(Block { conv1, bn1, conv2, bn2, conv3, bn3, downsample })
    }

    fn forward(&mut self, x: Tensor, mode: Mode) -> Result<Tensor> {
        let mut out = apply(&self.conv1, &mut self.bn1, &x, mode)?.relu();
        out = apply(&self.conv2, &mut self.bn2, &out, mode)?;
        if let (Some(conv3), Some(bn3)) = (&self.conv3, &mut self.bn3) {
            out = apply(conv3, bn3, &out.relu(), mode)?;
        }
        let identity = match &mut self.downsample {
            Some((conv, norm)) => apply(conv, norm, &x, mode)?,
            None => x,
        };
        Ok((out + identity).relu())
    }
}

#[derive(Clone)]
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
    pub fn new(sizes: Sizes, rng: &mut Rng, device: &Device) -> Result<ResNet> {
        let (conv1, bn1) = unit([3, 64], 7, 2, rng, device)?;
        let mut inputs = 64;
        let mut stage = |number: usize| {
            let middle = 64 << number;
            let outputs = if sizes.has_bottlenecks { 256 << number } else { 64 << number };
            let block = |place: usize| {
                let stride = if place == 0 && number > 0 { 2 } else { 1 };
                Block::new([std::mem::replace(&mut inputs, outputs), middle, outputs], stride, rng, device)
            };
            (0..sizes.depths[number]).map(block).collect::<Result<Vec<_>>>()
        };
        let [layer1, layer2, layer3, layer4] = [stage(0)?, stage(1)?, stage(2)?, stage(3)?];
        Ok(ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc: Linear::new(inputs, sizes.classes, rng, device)? })
    }

    /// From images `[batch, 3, height, width]` to logits. Only training changes the model.
    pub fn forward(&mut self, images: &Tensor, mode: Mode) -> Result<Tensor> {
        let mut x = apply(&self.conv1, &mut self.bn1, images, mode)?.relu();
        x = x.max_pool2d(Pool::new(3).stride(2).padding(1))?;
        for block in [&mut self.layer1, &mut self.layer2, &mut self.layer3, &mut self.layer4].into_iter().flatten() {
            x = block.forward(x, mode)?;
        }
        self.fc.forward(&x.mean([2, 3])?)
    }
}
