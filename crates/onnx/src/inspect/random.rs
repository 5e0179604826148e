//! Makes up inputs that real models accept. A file does not say what its inputs mean, so this goes by the names that
//! exporters use.

use std::collections::BTreeMap;

use cltensor::{DType, Device, Rng, Tensor};

use super::Tensors;
use crate::error::{Error, Quoted, Result};
use crate::model::Model;
use crate::port::{Dim, Port};

const TOKENS: usize = 128;
const SAMPLES: usize = 512;
/// Detectors need a multiple of 32.
const PICTURE_SIDE: usize = 224;
const SAMPLE_RATE: usize = 16_000;
/// Even a vocabulary of letters has these. 0 is often the padding.
const TOKEN_IDS: std::ops::Range<i64> = 1..26;
/// A float input with no more elements is a setting, such as a speed, and a random one could be absurd.
const MAX_SETTINGS: usize = 4;

/// Random inputs for a model. They are on the host, and the same each time.
///
/// An axis with no given size is 1, except that there are 128 tokens, 512 samples, 224 by 224 pixels and an empty KV
/// cache. Floats are in `[0, 1)`. Integers suit their names: small ids, masks of ones, positions that count up, and lengths.
#[derive(Debug, Clone, Default)]
pub struct RandomInputs {
    dims: BTreeMap<String, usize>,
    shapes: BTreeMap<String, Vec<usize>>,
    given: Tensors,
}

impl RandomInputs {
    /// The size of every axis that has this name, such as `batch_size`.
    #[must_use]
    pub fn dim(mut self, name: &str, size: usize) -> RandomInputs {
        self.dims.insert(name.into(), size);
        self
    }

    /// The shape of one input. Axes of the same names in other inputs follow it.
    #[must_use]
    pub fn shape(mut self, input: &str, shape: &[usize]) -> RandomInputs {
        self.shapes.insert(input.into(), shape.into());
        self
    }

    /// An input that is not to be random. Axes of the same names in other inputs follow it.
    #[must_use]
    pub fn given(mut self, input: &str, tensor: Tensor) -> RandomInputs {
        self.given.insert(input.into(), tensor);
        self
    }

    /// Every input of the model. A name that the model lacks is an error.
    pub fn generate(&self, model: &Model) -> Result<Tensors> {
        let mut sizes = self.known_sizes(model)?;
        let mut shapes = Vec::new();
        for port in model.inputs() {
            shapes.push(self.given_shape(port).map_or_else(|| sizes.shape_of(port), |shape| Ok(shape.to_vec()))?);
        }
        let is_tokens = |(port, shape): &(&Port, &Vec<usize>)| !port.dtype().is_float() && shape.len() == 2;
        let inputs = || model.inputs().iter().zip(&shapes);
        let sequence = inputs().find(is_tokens).map(|(_, shape)| shape[1]);
        let length = sequence.or(shapes.first().and_then(|shape| shape.last().copied())).unwrap_or(1);
        let mut filler = Filler { rng: Rng::new(0), past: sizes.past(), length };

        let mut tensors = self.given.clone();
        for (port, shape) in inputs().filter(|(port, _)| !self.given.contains_key(port.name())) {
            let failed = |error| Error::Input(format!("cannot make the input {}: {error}", Quoted(port.name())));
            tensors.insert(port.name().into(), filler.fill(port, shape).map_err(failed)?);
        }
        Ok(tensors)
    }

    fn given_shape(&self, port: &Port) -> Option<&[usize]> {
        self.given.get(port.name()).map(Tensor::shape).or(self.shapes.get(port.name()).map(Vec::as_slice))
    }

    fn known_sizes(&self, model: &Model) -> Result<Sizes> {
        for name in self.shapes.keys().chain(self.given.keys()) {
            model.input_position(name)?;
        }
        let dims = || model.inputs().iter().flat_map(|port| port.shape().unwrap_or_default());
        if let Some(name) = self.dims.keys().find(|&name| !dims().any(|dim| *dim == Dim::Named(name.clone()))) {
            let ports: Vec<_> = model.inputs().iter().map(Port::to_string).collect();
            return Err(Error::Input(format!("no input has an axis {}: {}", Quoted(name), ports.join("; "))));
        }
        let mut sizes = self.dims.clone();
        for port in model.inputs() {
            for (dim, &size) in port.shape().unwrap_or_default().iter().zip(self.given_shape(port).unwrap_or_default())
            {
                if let Dim::Named(name) = dim {
                    sizes.entry(name.clone()).or_insert(size);
                }
            }
        }
        Ok(Sizes(sizes))
    }
}

fn has_any(name: &str, words: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    words.iter().any(|word| name.contains(word))
}

/// The size of each named axis so far.
struct Sizes(BTreeMap<String, usize>);

impl Sizes {
    fn shape_of(&mut self, port: &Port) -> Result<Vec<usize>> {
        let dims = port.shape().ok_or_else(|| Error::Input(format!("give a shape for the input {port}")))?;
        let mut shape = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            shape.push(match dim {
                Dim::Fixed(size) => *size,
                Dim::Unknown => self.guess("", port.dtype(), axis, dims.len()),
                Dim::Named(name) => {
                    let guess = self.guess(name, port.dtype(), axis, dims.len());
                    *self.0.entry(name.clone()).or_insert(guess)
                }
            });
        }
        Ok(shape)
    }

    fn guess(&self, name: &str, dtype: DType, axis: usize, rank: usize) -> usize {
        let is_last = axis + 1 == rank;
        // Optimum names the length of a mask "past_sequence_length + 1", for any number of new tokens.
        if has_any(name, &["total"]) || (has_any(name, &["past"]) && name.contains('+')) {
            self.past().saturating_add(self.0.get("sequence_length").copied().unwrap_or(TOKENS))
        } else if has_any(name, &["past"]) {
            self.past()
        } else if has_any(name, &["batch"]) {
            1
        } else if has_any(name, &["channel"]) {
            3
        } else if dtype.is_float() && is_last && rank <= 2 {
            SAMPLES
        } else if has_any(name, &["seq", "len", "token", "time", "frame"]) {
            TOKENS
        } else if rank == 4 {
            [1, 3, PICTURE_SIDE, PICTURE_SIDE][axis]
        } else if has_any(name, &["height", "width"]) {
            PICTURE_SIDE
        } else if is_last && rank > 1 {
            TOKENS
        } else {
            1
        }
    }

    /// The tokens that a KV cache already has.
    fn past(&self) -> usize {
        self.0.get("past_sequence_length").copied().unwrap_or(0)
    }
}

struct Filler {
    rng: Rng,
    past: usize,
    /// The number of new tokens, or else the last size of the first input.
    length: usize,
}

impl Filler {
    fn fill(&mut self, port: &Port, shape: &[usize]) -> cltensor::Result<Tensor> {
        let host = Device::cpu();
        let name = port.name();
        let dtype = port.dtype();
        let full = |value: usize| Tensor::full(shape, value, DType::I64, &host);
        let total = self.past.saturating_add(self.length);
        let count = full(0)?.numel();
        let tensor = if has_any(name, &["mask"]) || (dtype.is_float() && count <= MAX_SETTINGS) {
            full(1)?
        } else if dtype.is_float() {
            self.rng.uniform(shape, dtype, &host)?
        } else if dtype == DType::Bool || has_any(name, &["type", "segment"]) {
            full(0)?
        } else if let (true, Some(&len)) = (has_any(name, &["position"]), shape.last()) {
            Tensor::arange(0, len, 1, DType::I64, &host)?.try_add(full(self.past)?)?
        } else if name == "sr" || has_any(name, &["rate"]) {
            full(SAMPLE_RATE)?
        } else if name == "seqlens_k" {
            full(total.saturating_sub(1))?
        } else if has_any(name, &["total"]) {
            full(total)?
        } else if has_any(name, &["len"]) {
            full(self.length)?
        } else if has_any(name, &["size", "shape"]) {
            full(PICTURE_SIDE)?
        } else if dtype == DType::U8 {
            self.rng.randint(shape, 0..256, &host)?
        } else if shape.len() >= 2 {
            self.rng.randint(shape, TOKEN_IDS, &host)?
        } else {
            full(0)?
        };
        let tensor = tensor.to_dtype(dtype)?;
        tensor.eval()?;
        Ok(tensor)
    }
}
