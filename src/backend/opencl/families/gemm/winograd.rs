//! Which convolutions take Winograd's F(2 x 2, 3 x 3), which `kernels/gemm/winograd/common.cl` describes.

use super::config::{Config, WINOGRAD_TILE};
use super::partition::tile_count;
use super::workspace::Workspace;
use crate::info::Maker;
use crate::plan::gemm::{A, B, Product};
use crate::{DType, DeviceInfo};

/// With fewer channels or outputs, the transforms take as long as the multiplications that they save.
const MIN_CHANNELS_ON_A_CPU: usize = 16;
const MIN_CHANNELS_ON_A_GPU: usize = 32;

/// The product as Winograd's kernels take it, with a row for each patch.
pub(super) fn in_patches(product: &Product) -> Product {
    let window = product.window(A).expect("it is a convolution");
    let patches = window.axes.iter().fold(window.images, |count, axis| count * axis.positions.div_ceil(2));
    Product { m: patches, ..product.clone() }
}

/// The configuration that should replace `plain`, which is the best of the others, if one should.
pub(super) fn config(info: &DeviceInfo, plain: Config, product: &Product) -> Option<Config> {
    let window = product.window(A)?;
    let is_3_by_3 = window.axes.iter().map(|axis| (axis.taps, axis.step, axis.dilation)).eq([(3, 1, 1); 2]);
    if !is_3_by_3 || product.matrices[B].row != 1 {
        return None;
    }
    let patches = in_patches(product);
    let narrowest = window.channels.min(product.n);
    // A strip or a tile of patches is computed whole. Transforming the filters takes about as long as one more.
    let pays = |rows: usize, strips: usize| 16 * (patches.m.next_multiple_of(rows) + strips * rows) < 7 * product.m;
    match plain {
        Config::Panels { rows, vectors, vector_bytes } => {
            let has_room = Workspace::of(info, DType::F32).winograd_block()[1] > 0;
            let suits = narrowest >= MIN_CHANNELS_ON_A_CPU && window.channels.is_multiple_of(vector_bytes / 4);
            (has_room && suits && pays(rows, 1)).then_some(Config::WinogradCpu { rows, vectors, vector_bytes })
        }
        _ => {
            // A work-item has 64 accumulators, and there is no split-K.
            let has_registers = matches!(info.maker(), Maker::Nvidia | Maker::Amd);
            let fills_the_device = tile_count(&patches, [WINOGRAD_TILE.m, WINOGRAD_TILE.n]) >= info.cores();
            let suits = narrowest >= MIN_CHANNELS_ON_A_GPU && window.channels.is_multiple_of(WINOGRAD_TILE.k);
            (has_registers && fills_the_device && suits && pays(WINOGRAD_TILE.m, 0)).then_some(Config::WinogradGpu)
        }
    }
}
