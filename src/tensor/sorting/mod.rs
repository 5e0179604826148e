//! Sorting, and what is built on a sort. Comparisons such as `lt` are in `pointwise`, and medians in `reduce`.

/// `sort`, `topk`.
mod sort;

/// `unique`, `unique_all`.
mod unique;

/// `searchsorted`, `isin`.
mod search;

pub use unique::Unique;
