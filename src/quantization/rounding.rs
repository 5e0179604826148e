//! Rounds floats to a file's blocks, with the same choices as llama.cpp's reference quantiser.

use half::f16;

use super::{Quantization, SLICE};

/// Appends the block of some weights, unless one is not finite or their scale is beyond f16.
pub(crate) type Rounding = fn(&[f32; SLICE], &mut Vec<u8>) -> Option<()>;

pub(crate) fn rounding(format: Quantization) -> Option<Rounding> {
    match format {
        Quantization::Q8_0 => Some(to_8_bits),
        Quantization::Q4_0 => Some(to_4_bits),
        _ => None,
    }
}

fn to_8_bits(weights: &[f32; SLICE], block: &mut Vec<u8>) -> Option<()> {
    let inverse = append_scale(first_extreme(weights)?.abs() / 127.0, block)?;
    block.extend(weights.map(|weight| (weight * inverse).round() as i8 as u8));
    Some(())
}

/// The extreme weight gets the level -8, which has no positive twin.
fn to_4_bits(weights: &[f32; SLICE], block: &mut Vec<u8>) -> Option<()> {
    let inverse = append_scale(first_extreme(weights)? / -8.0, block)?;
    let codes = weights.map(|weight| ((weight * inverse + 8.5) as u8).min(15));
    block.extend((0..16).map(|k| codes[k] | (codes[k + 16] << 4)));
    Some(())
}

fn first_extreme(weights: &[f32; SLICE]) -> Option<f32> {
    let extreme =
        weights.iter().fold(weights[0], |best, &weight| if weight.abs() > best.abs() { weight } else { best });
    weights.iter().all(|weight| weight.is_finite()).then_some(extreme)
}

/// Gives the factor that turns weights into levels.
fn append_scale(scale: f32, block: &mut Vec<u8>) -> Option<f32> {
    block.extend(Some(f16::from_f32(scale)).filter(|scale| scale.is_finite())?.to_le_bytes());
    Some(if scale == 0.0 { 0.0 } else { 1.0 / scale })
}
