use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cltensor::{DType, Device, Order, Tensor};
use gpt2::model::Model;
use gpt2::sampler::Sampler;

use crate::{FOLDER, PROMPT};

/// What transformers gives in f32 for the token after the prompt.
const LIKELIEST: [i64; 5] = [326, 262, 703, 663, 340];
const LOGITS: [f32; 5] = [-44.0265, -45.7507, -46.5552, -46.9799, -47.5208];

static TOKENS: LazyLock<Vec<u32>> =
    LazyLock::new(|| gpt2::read_tokenizer(&FOLDER).unwrap().encode(PROMPT, false).unwrap().get_ids().to_vec());

/// The tests take turns, since a device's counters see every thread.
fn device() -> (MutexGuard<'static, ()>, Device) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), Device::best().unwrap())
}

/// Feeds the prompt in pieces of `piece` tokens.
fn logits_after_prompt(model: &Model, piece: usize) -> Tensor {
    let mut cache = model.cache(TOKENS.len()).unwrap();
    let mut logits: Vec<_> = TOKENS.chunks(piece).map(|tokens| model.forward(tokens, &mut cache).unwrap()).collect();
    logits.pop().unwrap()
}

#[test]
fn the_highest_logits_are_those_of_transformers_however_the_prompt_is_cut() {
    let (_turn, device) = device();
    let model = Model::load(&FOLDER, DType::F32, &device).unwrap();
    for piece in [TOKENS.len(), 7, 1] {
        let (logits, tokens) = logits_after_prompt(&model, piece).topk(5, 0, Order::Descending).unwrap();
        assert_eq!(tokens.to_vec::<i64>().unwrap(), LIKELIEST);
        for (logit, expected) in logits.to_vec::<f32>().unwrap().into_iter().zip(LOGITS) {
            assert!((logit - expected).abs() < 1e-3, "pieces of {piece}: {logit} is not {expected}");
        }
    }
}

#[test]
fn sixteen_bit_logits_are_within_a_few_roundings() {
    let (_turn, device) = device();
    // Between 32 and 64, neighbouring values are this far apart.
    for (dtype, spacing) in [(DType::F16, 1.0 / 32.0), (DType::BF16, 1.0 / 4.0)] {
        let logits = logits_after_prompt(&Model::load(&FOLDER, dtype, &device).unwrap(), TOKENS.len());
        assert_eq!(logits.dtype(), dtype);
        let logits = logits.to_device(&Device::cpu()).unwrap();
        assert_eq!(logits.argmax(..).unwrap().item::<i64>().unwrap(), LIKELIEST[0]);
        for (token, expected) in LIKELIEST.into_iter().zip(LOGITS) {
            let logit: f32 = logits.select(0, token as usize).unwrap().item().unwrap();
            assert!((logit - expected).abs() <= 4.0 * spacing, "{dtype}: {logit} is not {expected}");
        }
    }
}

#[test]
fn after_the_first_few_a_step_compiles_nothing_and_does_not_copy_the_cache() {
    let (_turn, device) = device();
    let model = Model::load(&FOLDER, DType::F32, &device).unwrap();
    let mut cache = model.cache(model.config.positions).unwrap();
    let mut sampler = Sampler::new(0.8, 40, 0).unwrap();
    let mut unseen = TOKENS.clone();
    let mut steps = |count| {
        for _ in 0..count {
            unseen = vec![sampler.pick(&model.forward(&unseen, &mut cache).unwrap()).unwrap()];
        }
    };
    steps(8);
    let before = device.stats();
    let ((), profile) = device.profile(|| steps(150)).unwrap();
    let after = device.stats();
    // The profile also lists the programs that came from the disk cache, which `compiles` leaves out.
    assert!(profile.rows().iter().all(|row| row.activity != cltensor::Activity::Build), "{profile}");
    assert_eq!((after.compiles, after.copies_on_write), (before.compiles, before.copies_on_write));
}

#[test]
fn sampling_follows_the_softmax_of_the_likeliest_tokens() {
    const DRAWS: usize = 1000;
    let (_turn, device) = device();
    // At temperature 2 the odds of tokens 3, 0 and 2 are 6 : 3 : 1. Token 1 is nearly as likely, but is fourth.
    let logits = Tensor::from_vec([3f32, 0.9, 1.0, 6.0].map(|odds| 2.0 * odds.ln()).into(), [4], &device).unwrap();
    let mut sampler = Sampler::new(2.0, 3, 1).unwrap();
    let mut counts = [0.0; 4];
    for _ in 0..DRAWS {
        counts[sampler.pick(&logits).unwrap() as usize] += 1.0;
    }
    for (count, share) in counts.into_iter().zip([0.3f64, 0.0, 0.1, 0.6]) {
        let mean = share * DRAWS as f64;
        assert!((count - mean).abs() <= 4.0 * (mean * (1.0 - share)).sqrt(), "{counts:?}");
    }
}
