//! Checks a choice's programs against known answers: on first use, and in tuning.
//!
//! A check runs the very programs that the caller needs. A fused expression is part of them, and is switched off.

mod compare;
mod matrices;
pub(super) mod quantized;
mod routes;
mod window;

use super::choose::Choice;
use super::config::{Tile, WINOGRAD_TILE};
use crate::Result;
use crate::backend::opencl::Runtime;
use crate::plan::gemm::Epilogue;
pub(crate) use compare::SUBNORMAL_UNIT;

/// Checks the programs that a choice runs, on a GPU or on matrix units, unless that has been done.
pub(super) fn once(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    let Choice { variant, splits, .. } = choice;
    if !runtime.checks_every_kernel() && !variant.config.uses_matrix_units() {
        return Ok(());
    }
    let programs = (variant, splits > 1, epilogue.map(|epilogue| epilogue.expression.clone()));
    runtime.check_once(&programs, format_args!("matmul in {} ({})", variant.dtype, variant.config), || {
        check(runtime, choice, epilogue)
    })
}

pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    /// The sizes to exceed in a kernel whose build fixes no tile.
    const ANY_TILE: Tile = Tile { m: 40, n: 256, k: 48 };
    let variant = choice.variant;
    let choice = Choice { variant, transposed: false, splits: choice.splits.min(2) };
    let tile = variant.config.tile().unwrap_or(if variant.config.is_winograd() { WINOGRAD_TILE } else { ANY_TILE });
    match variant.blocks {
        _ if variant.is_routed => routes::check(runtime, choice, epilogue, tile),
        Some(format) => quantized::check(runtime, choice, epilogue, format),
        None if variant.window_axes > 0 => window::check(runtime, choice, epilogue, tile),
        None => matrices::check(runtime, choice, epilogue, tile),
    }
}
