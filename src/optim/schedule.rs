//! Learning rates that change with the step.

use std::f64::consts::PI;

/// A learning rate for each step: an optional linear warm-up, and then a constant rate, or linear or cosine decay.
///
/// ```
/// use cltensor::optim::Schedule;
///
/// let schedule = Schedule::cosine(1.0, 0.1, 1000).warm_up(100);
/// assert_eq!([0, 99, 100, 1000, 5000].map(|step| schedule.at(step)), [0.01, 1.0, 1.0, 0.1, 0.1]);
/// ```
#[doc(alias = "lr_scheduler")]
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Schedule {
    peak: f64,
    floor: f64,
    steps: usize,
    warm_up: usize,
    decay: Decay,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Decay {
    Linear,
    Cosine,
}

impl Schedule {
    /// One rate throughout.
    pub fn constant(rate: f64) -> Schedule {
        Schedule::cosine(rate, rate, 0)
    }

    /// Cosine decay from `peak` to `floor` at step `steps`, after which it stays there. With no warm-up it is PyTorch's
    /// `CosineAnnealingLR`.
    #[doc(alias = "CosineAnnealingLR")]
    pub fn cosine(peak: f64, floor: f64, steps: usize) -> Schedule {
        Schedule { peak, floor, steps, warm_up: 0, decay: Decay::Cosine }
    }

    /// Linear decay from `peak` to `floor` at step `steps`, after which it stays there. With no warm-up it is PyTorch's
    /// `LinearLR`.
    ///
    /// With a warm-up and a floor of 0 it is `get_linear_schedule_with_warmup` of transformers, except that the warm-up
    /// is one step ahead, and so wastes no step on a rate of 0.
    ///
    /// ```
    /// let schedule = cltensor::optim::Schedule::linear(1.0, 0.0, 12).warm_up(4);
    /// assert_eq!([0, 3, 4, 6, 11, 12].map(|step| schedule.at(step)), [0.25, 1.0, 1.0, 0.75, 0.125, 0.0]);
    /// ```
    #[doc(alias("LinearLR", "get_linear_schedule_with_warmup"))]
    pub fn linear(peak: f64, floor: f64, steps: usize) -> Schedule {
        Schedule { peak, floor, steps, warm_up: 0, decay: Decay::Linear }
    }

    /// Linear warm-up: the rate rises to the peak over the first `steps` steps.
    pub fn warm_up(self, steps: usize) -> Schedule {
        Schedule { warm_up: steps, ..self }
    }

    /// The rate of a step, counted from 0.
    pub fn at(&self, step: usize) -> f64 {
        let Schedule { peak, floor, steps, warm_up, decay } = *self;
        if step < warm_up {
            peak * (step + 1) as f64 / warm_up as f64
        } else if step < steps {
            let progress = (step - warm_up) as f64 / (steps - warm_up) as f64;
            let remaining = match decay {
                Decay::Linear => 1.0 - progress,
                Decay::Cosine => (1.0 + libm::cos(PI * progress)) / 2.0,
            };
            floor + (peak - floor) * remaining
        } else {
            floor
        }
    }
}
