//! The products that the same layer would make at other batch sizes and lengths.

use crate::plan::gemm::{A, B, Matrix, Product, Routes};

/// Both sides of each limit on the rows of a GEMV, and then aligned and unaligned sizes for each size of tile.
const SIZES: [usize; 21] =
    [1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 64, 127, 128, 256, 511, 512, 1024, 2047, 2048, 8191, 8192];

/// Only a choice of kernel can be made from these: they describe no buffer.
///
/// The sizes of a weight stay. So a layer varies m, and the gradient of its weight varies k. A batched product is taken
/// for a part of attention, which also varies the number of keys.
pub(super) fn of(product: &Product) -> Vec<Product> {
    let &Product { m, n, k, .. } = product;
    let sums_over_the_batch = match &product.windowed {
        Some(windowed) => windowed.sums_positions,
        None => is_column_major(product.matrices[A]),
    };
    let mut products = Vec::new();
    for size in SIZES {
        if let Some(routes) = product.routes {
            let routes = Routes { is_grouped: true, ..routes };
            products.push(Product { m: size * routes.experts, routes: Some(routes), ..product.clone() });
            continue;
        }
        if product.batch.is_empty() || product.windowed.is_some() {
            products.push(resized(product, if sums_over_the_batch { [m, n, size] } else { [size, n, k] }));
            continue;
        }
        for queries in [size, m] {
            let has_keys_in_n = is_column_major(product.matrices[B]);
            let mut other = resized(product, if has_keys_in_n { [queries, size, k] } else { [queries, n, size] });
            for batches in [2, product.batch[0].size, 256] {
                other.batch[0].size = batches;
                products.push(other.clone());
            }
        }
    }
    products
}

fn is_column_major(matrix: Matrix) -> bool {
    matrix.row == 1 && matrix.column != 1
}

/// An operand whose lines change their length becomes dense.
fn resized(product: &Product, [m, n, k]: [usize; 3]) -> Product {
    let mut other = Product { m, n, k, ..product.clone() };
    if product.windowed.is_some() {
        return other;
    }
    for (operand, old, [rows, columns]) in [(A, [product.m, product.k], [m, k]), (B, [product.k, product.n], [k, n])] {
        let matrix = &mut other.matrices[operand];
        let (stride, old_length, length) = match is_column_major(*matrix) {
            true => (&mut matrix.column, old[0], rows),
            false => (&mut matrix.row, old[1], columns),
        };
        if length != old_length || *stride == 0 {
            *stride = length as isize;
        }
        if length != old_length {
            other.batch.iter_mut().for_each(|axis| axis.strides[operand] = 0);
        }
        // As in any product, an axis of size 1 has the stride 0.
        matrix.row *= isize::from(rows > 1);
        matrix.column *= isize::from(columns > 1);
    }
    other
}
