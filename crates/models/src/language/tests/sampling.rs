use cltensor::{Device, Rng, Tensor};

use crate::language::Generation;
use crate::language::sampler::Sampler;

const DRAWS: usize = 1000;

/// How often each token is drawn.
fn counts(logits: &Tensor, settings: Generation, seed: u64) -> Vec<f64> {
    let sampler = Sampler::new(&settings);
    let mut rng = Rng::new(seed);
    let mut counts = vec![0.0; logits.numel()];
    for _ in 0..DRAWS {
        counts[sampler.sample(logits, &[], &mut rng).unwrap() as usize] += 1.0;
    }
    counts
}

#[test]
fn draws_follow_the_probabilities_that_are_kept() {
    let logits = Tensor::from_vec([0.1f32, 0.4, 0.05, 0.25, 0.2].map(f32::ln).to_vec(), [5], &Device::cpu()).unwrap();
    let cases: [(f64, usize, f64, f64, [f64; 5]); 7] = [
        (1.0, 40, 1.0, 0.0, [0.1, 0.4, 0.05, 0.25, 0.2]),
        (1.0, 2, 1.0, 0.0, [0.0, 0.4, 0.0, 0.25, 0.0]),
        (1.0, 40, 0.7, 0.0, [0.0, 0.4, 0.0, 0.25, 0.2]),
        (1.0, 40, 1.0, 0.2, [0.1, 0.4, 0.0, 0.25, 0.2]),
        (0.5, 40, 1.0, 0.3, [0.0, 0.16, 0.0, 0.0625, 0.0]),
        (0.5, 3, 1.0, 0.0, [0.0, 0.16, 0.0, 0.0625, 0.04]),
        (1e-300, 40, 0.0, 0.0, [0.0, 1.0, 0.0, 0.0, 0.0]),
    ];
    for (temperature, top_k, top_p, min_p, weights) in cases {
        let settings = Generation::default().temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p);
        let counts = counts(&logits, settings, 2);
        for (&count, weight) in counts.iter().zip(weights) {
            let probability = weight / weights.iter().sum::<f64>();
            assert!((count / DRAWS as f64 - probability).abs() < 0.05, "{counts:?} for {weights:?}");
            assert_eq!(count == 0.0, probability == 0.0, "{counts:?} for {weights:?}");
        }
    }
}

#[test]
fn draws_on_the_device_follow_the_softmax_of_the_likeliest_tokens() {
    // At temperature 2 the odds of tokens 3, 0 and 2 are 6 : 3 : 1. Token 1 is nearly as likely, but is fourth.
    let logits = [3f32, 0.9, 1.0, 6.0].map(|odds| 2.0 * odds.ln());
    let logits = Tensor::from_vec(logits.into(), [4], &Device::best().unwrap()).unwrap();
    let counts = counts(&logits, Generation::default().temperature(2.0).top_k(3).top_p(1.0), 1);
    for (count, probability) in counts.iter().zip([0.3f64, 0.0, 0.1, 0.6]) {
        let mean = probability * DRAWS as f64;
        assert!((count - mean).abs() <= 4.0 * (mean * (1.0 - probability)).sqrt(), "{counts:?}");
    }
}
