//! Random numbers. Everything that draws them is a method of `Rng`.

/// The generator, with `uniform`, `normal`, `bernoulli` and `randint`.
mod rng;

/// `dropout`, `permutation`, `multinomial`.
mod sampling;

pub use rng::Rng;
