//! One merge of divide and conquer. As LAPACK does, it sorts the poles, and deflates close ones with Givens rotations.

use super::matrix::{Matrix, dot};
use super::secular::Equation;

/// For a block that has been scaled to a norm of about 1.
const NEGLIGIBLE: f64 = 2.0 * f64::EPSILON;

/// The rotation that moved all of one slot's `z` to another slot.
struct Rotation {
    kept: usize,
    deflated: usize,
    cosine: f64,
    sine: f64,
}

/// `sides` has one matrix for a symmetric block, and the left and the right one for a bidiagonal block.
pub(super) fn merge(bands: &mut Matrix<'_>, edges: &Matrix<'_>, sides: &mut [Matrix<'_>]) {
    let is_symmetric = sides.len() == 1;
    let size = bands.rows;
    let joint = size / 2 - 1;
    let beta = bands[[joint, 1]];
    let alpha = if is_symmetric { beta } else { bands[[joint, 2]] };
    let values = bands.column_mut(0);
    for side in &mut *sides {
        side.columns_mut(0).for_each(|column| column.fill(0.0));
        (0..size).for_each(|slot| side[[slot, slot]] = 1.0);
    }
    let unit = values.iter().fold(alpha.abs().max(beta.abs()), |largest, value| largest.max(value.abs()));
    if unit == 0.0 || !(values.iter().sum::<f64>() + alpha + beta).is_finite() {
        return;
    }

    // Scale. The sign of a singular value moves to its left vector.
    let flipped = Vec::from_iter((0..size).filter(|&slot| !is_symmetric && values[slot] < 0.0));
    flipped.iter().for_each(|&slot| values[slot] = -values[slot]);
    let mut poles = Vec::from_iter(values.iter().map(|value| value / unit));
    let gain = if is_symmetric { (beta.abs() / unit).sqrt() } else { 1.0 };
    let factors = if is_symmetric { [gain, gain.copysign(beta)] } else { [alpha / unit, beta / unit] };
    let half_of_z = |half: usize| edges.column(half).iter().map(move |edge| edge * factors[half]);
    let mut z = Vec::from_iter(half_of_z(0).chain(half_of_z(1)));
    z.iter_mut().filter(|z| z.is_nan() || z.abs() * gain <= NEGLIGIBLE).for_each(|z| *z = 0.0);
    if !is_symmetric {
        // Only the two null vectors are near zero, and the middle row never deflates.
        poles.iter_mut().for_each(|pole| *pole = pole.max(2.0 * NEGLIGIBLE));
        poles[joint] = 0.0;
        poles[size - 1] = 0.0;
        z[joint] = if z[joint] == 0.0 { NEGLIGIBLE } else { z[joint] };
    }
    let (slots, rotations) = deflate(&poles, &mut z);

    // Solve what is left.
    let poles = Vec::from_iter(slots.iter().map(|&slot| poles[slot]));
    let z = Vec::from_iter(slots.iter().map(|&slot| z[slot]));
    let equation = Equation { poles: &poles, z: &z, is_squared: !is_symmetric };
    let roots = equation.roots();
    let exact_z = equation.exact_z(&roots);
    for (&slot, &root) in slots.iter().zip(&roots) {
        values[slot] = equation.value(root) * unit;
        let mut vector = Vec::from_iter(exact_z.iter().zip(&poles).map(|(z, &pole)| z / equation.distance(pole, root)));
        write_normalized(sides[sides.len() - 1].column_mut(slot), &slots, &vector);
        if !is_symmetric {
            vector.iter_mut().zip(&poles).for_each(|(element, pole)| *element *= pole);
            vector[0] = -1.0;
            write_normalized(sides[0].column_mut(slot), &slots, &vector);
        }
    }

    // Go back to the basis of the halves. Null vectors are mixed only on the right.
    for (number, side) in sides.iter_mut().enumerate() {
        let is_left = !is_symmetric && number == 0;
        for column in side.columns_mut(0) {
            for rotation in rotations.iter().rev().filter(|rotation| !(is_left && rotation.kept == joint)) {
                let kept = column[rotation.kept];
                let deflated = column[rotation.deflated];
                column[rotation.kept] = rotation.cosine * kept - rotation.sine * deflated;
                column[rotation.deflated] = rotation.sine * kept + rotation.cosine * deflated;
            }
            flipped.iter().filter(|_| is_left).for_each(|&slot| column[slot] = -column[slot]);
        }
    }
}

/// The slots that still have a `z` once close poles are joined, by ascending pole, and the rotations that joined them.
fn deflate(poles: &[f64], z: &mut [f64]) -> (Vec<usize>, Vec<Rotation>) {
    let mut order = Vec::from_iter((0..z.len()).filter(|&slot| z[slot] != 0.0));
    order.sort_by(|&a, &b| poles[a].total_cmp(&poles[b]));
    let mut slots: Vec<usize> = Vec::new();
    let mut rotations = Vec::new();
    for slot in order {
        match slots.last() {
            Some(&kept) if poles[slot] - poles[kept] <= NEGLIGIBLE => {
                let length = z[kept].hypot(z[slot]);
                rotations.push(Rotation { kept, deflated: slot, cosine: z[kept] / length, sine: z[slot] / length });
                z[kept] = length;
            }
            _ => slots.push(slot),
        }
    }
    (slots, rotations)
}

fn write_normalized(column: &mut [f64], slots: &[usize], vector: &[f64]) {
    let scale = dot(vector, vector).sqrt().recip();
    slots.iter().zip(vector).for_each(|(&slot, element)| column[slot] = element * scale);
}
