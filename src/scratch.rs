//! Host memory that may be refused.

use crate::{Error, Result};

/// Zeroed memory, for amounts that grow with a tensor or a file: `vec!` would abort where this gives an error.
pub(crate) fn scratch<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::host_is_full::<T>(len))
}
