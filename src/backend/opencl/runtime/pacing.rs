//! Decides when to flush.
//!
//! Some drivers start nothing until a flush, and in others a flush costs more than a small kernel. So an idle device
//! gets its first work at once, and the batches grow with the work that it already has. Times are estimated from each
//! launch's cost and never measured, so the same work is flushed at the same places in every run.

/// About what a flush costs. A shorter batch would lose more than it gains.
const SHORTEST_BATCH_SECONDS: f64 = 50e-6;
/// A watchdog times what is submitted together, and a display waits behind it.
const LONGEST_BATCH_SECONDS: f64 = 20e-3;
/// A batch is this share of the work before it. So a device that outruns the host ends that much later at most.
const SHARE_OF_FLUSHED: f64 = 1.0 / 6.0;

/// The estimated seconds of the launches since the queue was last seen empty.
#[derive(Default)]
pub(super) struct Pacing {
    flushed: f64,
    unflushed: f64,
}

impl Pacing {
    pub fn note_launch(&mut self, seconds: f64) {
        self.unflushed += seconds;
    }

    pub fn is_flush_due(&self) -> bool {
        self.unflushed > (self.flushed * SHARE_OF_FLUSHED).clamp(SHORTEST_BATCH_SECONDS, LONGEST_BATCH_SECONDS)
    }

    pub fn note_flush(&mut self) {
        self.flushed += std::mem::take(&mut self.unflushed);
    }

    pub fn note_empty_queue(&mut self) {
        *self = Pacing::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of launches in each batch.
    fn batches(pacing: &mut Pacing, launches: usize, seconds: f64) -> Vec<usize> {
        let mut batches = Vec::new();
        let mut batch = 0;
        for _ in 0..launches {
            pacing.note_launch(seconds);
            batch += 1;
            if pacing.is_flush_due() {
                pacing.note_flush();
                batches.push(std::mem::take(&mut batch));
            }
        }
        batches
    }

    #[test]
    fn an_idle_device_gets_a_long_launch_at_once_and_tiny_ones_in_a_batch() {
        assert_eq!(batches(&mut Pacing::default(), 1, 1e-4), [1]);
        assert_eq!(batches(&mut Pacing::default(), 30, 4e-6), [13, 13]);
    }

    #[test]
    fn batches_grow_up_to_a_limit_and_start_again_on_an_empty_queue() {
        let mut pacing = Pacing::default();
        let sizes = batches(&mut pacing, 2000, 3e-4);
        assert!(sizes.is_sorted() && sizes.len() < 60, "{sizes:?}");
        assert_eq!((sizes[0], sizes[sizes.len() - 1]), (1, 67));
        pacing.note_empty_queue();
        assert_eq!(batches(&mut pacing, 2000, 3e-4), sizes);
    }
}
