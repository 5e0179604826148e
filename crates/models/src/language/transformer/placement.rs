//! Which device gets each layer. It is decided from the file's header, before any weight is read.

use std::ops::Range;

use cltensor::{DType, Device};

use super::architecture::{Architecture, LayerConfig, MixerConfig};
use super::loader::{Checkpoint, Place};
use crate::Error;
use crate::language::LoadOptions;
use crate::language::cache::{PREFILL_CHUNK, capacity};

/// Without a chosen context, room is left for a cache of so many tokens.
const USUAL_TOKENS: usize = 4096;
/// A bound on the f32 activations of a prompt that are alive at once, for each token and each hidden feature.
const ACTIVATIONS: u64 = 40;

/// Layers that must share a device.
struct Unit {
    layers: Range<usize>,
    weights: u64,
    cache: u64,
}

/// The bytes that a model needs.
struct Needs {
    units: Vec<Unit>,
    /// The weights before and after the layers.
    ends: u64,
    /// Those that stay on the host.
    host: u64,
    activations: u64,
    /// Whether the user has asked for the cache that `units` count.
    is_cache_required: bool,
}

/// The device of each layer. The first device takes as many as it has room for, then the second, and so on.
pub fn place(
    architecture: &Architecture,
    checkpoint: &dyn Checkpoint,
    devices: &[Device],
    options: LoadOptions,
) -> Result<Vec<Device>, Error> {
    let needs = Needs::of(architecture, checkpoint, options);
    let room = |(index, device): (usize, &Device)| {
        let free = device.info().global_memory.saturating_sub(device.stats().bytes_in_use);
        let free = if *device == Device::cpu() { free.saturating_sub(needs.host) } else { free };
        let is_limited = index == 0 || index + 1 < devices.len();
        options.max_memory.filter(|_| is_limited).map_or(free, |limit| limit.min(free))
    };
    let rooms = Vec::from_iter(devices.iter().enumerate().map(room));
    // The margins are estimates, so they decide where layers go, but refuse no model.
    // The last devices give theirs up first.
    if let Some(numbers) = (0..=rooms.len()).rev().find_map(|with_margins| needs.fill(&rooms, with_margins)) {
        return Ok(numbers.into_iter().map(|number| devices[number].clone()).collect());
    }
    let caches = needs.units.iter().map(|unit| unit.cache).sum();
    Err(Error::TooLarge {
        weights: needs.ends + needs.units.iter().map(|unit| unit.weights).sum::<u64>(),
        cache: if needs.is_cache_required { caches } else { 0 },
        free: devices.iter().map(Device::to_string).zip(rooms).collect(),
    })
}

impl Needs {
    fn of(architecture: &Architecture, checkpoint: &dyn Checkpoint, options: LoadOptions) -> Needs {
        let tokens = options.context.unwrap_or(USUAL_TOKENS.min(architecture.longest_context()));
        let element_size = options.dtype.unwrap_or(DType::F16).size();
        let mut layer_weights = vec![0; architecture.layers.len()];
        let mut ends = 0;
        let mut host = 0;
        for (place, bytes) in checkpoint.sizes() {
            match place {
                // Another layer's tensor is not loaded.
                Place::Layer(index) => layer_weights.get_mut(index).into_iter().for_each(|total| *total += bytes),
                Place::Ends => ends += bytes,
                Place::Host => host += bytes,
            }
        }

        // A layer that reads another's cache must be on its device.
        let sources = architecture.layers.iter().filter_map(|layer| layer.attention()?.kv_source);
        let count = architecture.layers.len();
        let last_start = sources.min().unwrap_or(count - 1);
        let unit = |layers: Range<usize>| Unit {
            weights: layer_weights[layers.clone()].iter().sum(),
            cache: architecture.layers[layers.clone()]
                .iter()
                .map(|layer| cache_bytes(layer, tokens, element_size))
                .sum(),
            layers,
        };
        let units =
            (0..last_start).map(|index| index..index + 1).chain(std::iter::once(last_start..count)).map(unit).collect();
        let activations =
            ACTIVATIONS * bytes_of([tokens.min(PREFILL_CHUNK), architecture.hidden_size, size_of::<f32>()]);
        Needs { units, ends, host, activations, is_cache_required: options.context.is_some() }
    }

    /// The number of each layer's device, if they all fit. The first `with_margins` devices leave room for the
    /// activations, for a usual cache, and for the pool, which rounds a buffer up by at most an eighth.
    fn fill(&self, rooms: &[u64], with_margins: usize) -> Option<Vec<usize>> {
        let rounded = |bytes: u64, device: usize| if device < with_margins { bytes + bytes / 8 } else { bytes };
        let needed = |unit: &Unit, device: usize| {
            rounded(unit.weights, device) + if device < with_margins || self.is_cache_required { unit.cache } else { 0 }
        };
        let usable = |device: usize| {
            Some(rooms.get(device)?.saturating_sub(self.activations * u64::from(device < with_margins)))
        };
        let mut device = 0;
        let mut room = usable(0)?.checked_sub(rounded(self.ends, 0))?;
        let mut numbers = Vec::new();
        for unit in &self.units {
            while needed(unit, device) > room {
                device += 1;
                room = usable(device)?;
            }
            room -= needed(unit, device);
            numbers.extend(unit.layers.clone().map(|_| device));
        }
        Some(numbers)
    }
}

fn cache_bytes(layer: &LayerConfig, tokens: usize, element_size: usize) -> u64 {
    match &layer.mixer {
        MixerConfig::Attention(attention) if attention.kv_source.is_some() => 0,
        MixerConfig::Attention(attention) => {
            let positions = capacity(attention.sliding_window, tokens);
            bytes_of([2 * element_size, attention.num_key_value_heads, attention.head_dim, positions])
        }
        MixerConfig::DeltaNet(net) => bytes_of([size_of::<f32>(), net.num_v_heads, net.head_k_dim, net.head_v_dim]),
    }
}

/// The product of sizes that a file claims. It stops at a petabyte, so that sums of these cannot overflow.
fn bytes_of<const N: usize>(factors: [usize; N]) -> u64 {
    factors.into_iter().fold(1, |product: u64, factor| product.saturating_mul(factor as u64)).min(1 << 50)
}
