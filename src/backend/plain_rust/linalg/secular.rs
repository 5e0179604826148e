//! The secular equation of a merge: `1 + sum of z² / (pole - root) = 0`.

use super::matrix::dot;

/// A root takes about five steps. One that has not converged after these is NaN.
const MOST_STEPS: usize = 128;
const TOLERANCE: f64 = 4.0 * f64::EPSILON;

pub(super) struct Equation<'a> {
    /// Distinct and ascending.
    pub poles: &'a [f64],
    pub z: &'a [f64],
    /// For singular values, poles and roots enter squared.
    pub is_squared: bool,
}

/// A root is kept as its offset from the nearest pole, so that its distance from every pole has full precision.
#[derive(Clone, Copy)]
pub(super) struct Root {
    origin: f64,
    offset: f64,
}

impl Equation<'_> {
    fn difference(&self, a: f64, b: f64) -> f64 {
        if self.is_squared { (a - b) * (a + b) } else { a - b }
    }

    /// The pole minus the root.
    pub fn distance(&self, pole: f64, root: Root) -> f64 {
        self.difference(pole, root.origin) - root.offset
    }

    pub fn value(&self, Root { origin, offset }: Root) -> f64 {
        if self.is_squared { (origin * origin + offset).sqrt() } else { origin + offset }
    }

    /// The root above each pole.
    pub fn roots(&self) -> Vec<Root> {
        let mut quotients = vec![0.0; self.z.len()];
        (0..self.z.len()).map(|index| self.root(index, &mut quotients)).collect()
    }

    /// The `z` for which these roots are exact, by Loewner's formula. That keeps the vectors orthogonal.
    pub fn exact_z(&self, roots: &[Root]) -> Vec<f64> {
        let mut weights = vec![1.0; roots.len()];
        for (&root, &below) in roots.iter().zip(self.poles) {
            for (weight, &pole) in weights.iter_mut().zip(self.poles) {
                *weight *= self.distance(pole, root) / if pole == below { -1.0 } else { self.difference(pole, below) };
            }
        }
        weights.iter().zip(self.z).map(|(weight, z)| weight.sqrt().copysign(*z)).collect()
    }

    /// The sum of the terms and its slope, for the poles up to `index` and for those above it.
    fn sums(&self, index: usize, at: Root, quotients: &mut [f64]) -> [[f64; 2]; 2] {
        for ((quotient, z), &pole) in quotients.iter_mut().zip(self.z).zip(self.poles) {
            *quotient = z / self.distance(pole, at);
        }
        [0..index + 1, index + 1..self.z.len()].map(|part| {
            let quotients = &quotients[part.clone()];
            [dot(quotients, &self.z[part]), dot(quotients, quotients)]
        })
    }

    /// Li's "middle way", within a bracket. It works on the distance `x` from the nearest pole.
    fn root(&self, index: usize, quotients: &mut [f64]) -> Root {
        let pole = self.poles[index];
        let next = self.poles.get(index + 1).copied();
        // The last root is within z'z of its pole.
        let gap = next.map_or_else(|| 2.0 * dot(self.z, self.z), |next| self.difference(next, pole));
        let mut x = gap / 2.0;
        let mut sums = self.sums(index, Root { origin: pole, offset: x }, quotients);
        let nearer_next = next.filter(|_| 1.0 + sums[0][0] + sums[1][0] < 0.0);
        let origin = nearer_next.unwrap_or(pole);
        let direction = if nearer_next.is_some() { -1.0 } else { 1.0 };
        let mut low = f64::MIN_POSITIVE.sqrt();
        let mut high = x;
        for _ in 0..MOST_STEPS {
            let [[below, below_slope], [above, above_slope]] = sums;
            // This rises with `x`.
            let value = direction * (1.0 + below + above);
            *(if value > 0.0 { &mut high } else { &mut low }) = x;
            let slopes = if direction > 0.0 { [below_slope, above_slope] } else { [above_slope, below_slope] };
            let guess = root_with_two_poles(value, slopes, x, gap);
            let is_inside = low < guess && guess < high;
            let is_within_rounding = value.abs() <= TOLERANCE * (1.0 + above - below);
            if is_within_rounding || (guess - x).abs().min(high - low) <= TOLERANCE * x {
                return Root { origin, offset: direction * if is_inside { guess } else { x } };
            }
            x = if is_inside { guess } else { low.sqrt() * high.sqrt() };
            sums = self.sums(index, Root { origin, offset: direction * x }, quotients);
        }
        Root { origin, offset: f64::NAN }
    }
}

/// The root of the equation with poles at zero and at `gap`, whose value and whose two terms' slopes at `x` are these.
fn root_with_two_poles(value: f64, [near_slope, far_slope]: [f64; 2], x: f64, gap: f64) -> f64 {
    let near = near_slope * x * x;
    let far = far_slope * (gap - x) * (gap - x);
    let rest = (value + near_slope * x - far_slope * (gap - x)) * gap;
    let linear = rest + near + far;
    let root = ((rest - near + far).powi(2) + 4.0 * near * far).sqrt();
    gap * if linear > 0.0 { 2.0 * near / (linear + root) } else { (linear - root) / (2.0 * rest) }
}
