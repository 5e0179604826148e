//! distilgpt2, beside what transformers gives.

use cltensor::{Activity, DType, Device, Order, Rng, Tensor};
use serde_json::json;

use super::{prompt_for, saved_lengths, whole_reply};
use crate::fixtures::{GPT2, GPT2_PROMPT, assert_fails, device_with_own_counters};
use crate::hub::downloaded_copy;
use crate::language::sampler::Sampler;
use crate::language::{FinishReason, Generation, LanguageModel, LoadOptions};

const PROMPT_TOKENS: [u32; 10] = [464, 717, 1517, 284, 760, 546, 257, 9382, 2657, 318];
/// What transformers gives in f32 for the token after the prompt.
const LIKELIEST: [i64; 5] = [326, 262, 703, 663, 340];
const LOGITS: [f32; 5] = [-44.0265, -45.7507, -46.5552, -46.9799, -47.5208];

fn open(dtype: DType) -> LanguageModel {
    LanguageModel::open_with(GPT2, &Device::best().unwrap(), LoadOptions::default().dtype(dtype), |_| {}).unwrap()
}

/// Reads the prompt in pieces of `piece` tokens.
fn logits_after_prompt(model: &LanguageModel, piece: usize) -> Tensor {
    let mut sequence = model.sequence();
    let mut logits = Vec::from_iter(PROMPT_TOKENS.chunks(piece).map(|tokens| sequence.read(tokens).unwrap()));
    logits.pop().unwrap()
}

#[test]
fn the_highest_logits_are_those_of_transformers_however_the_prompt_is_cut() {
    let model = open(DType::F32);
    assert_eq!(model.encode(GPT2_PROMPT).unwrap(), PROMPT_TOKENS);
    assert_eq!(prompt_for(&model, ""), [50256], "an empty prompt is the end of another document");
    for piece in [PROMPT_TOKENS.len(), 7, 1] {
        let (logits, tokens) = logits_after_prompt(&model, piece).topk(5, 0, Order::Descending).unwrap();
        assert_eq!(tokens.to_vec::<i64>().unwrap(), LIKELIEST);
        for (logit, expected) in logits.to_vec::<f32>().unwrap().into_iter().zip(LOGITS) {
            assert!((logit - expected).abs() < 1e-3, "pieces of {piece}: {logit} is not {expected}");
        }
    }
}

#[test]
fn sixteen_bit_logits_are_within_a_few_roundings() {
    // Between 32 and 64, neighbouring values are this far apart.
    for (dtype, spacing) in [(DType::F16, 1.0 / 32.0), (DType::BF16, 1.0 / 4.0)] {
        let logits = logits_after_prompt(&open(dtype), PROMPT_TOKENS.len()).to_device(&Device::cpu()).unwrap();
        assert_eq!(logits.argmax(..).unwrap().item::<i64>().unwrap(), LIKELIEST[0]);
        assert_eq!(logits.dtype(), dtype);
        let sampled = Sampler::new(&Generation::default().top_k(2)).sample(&logits, &[], &mut Rng::new(0)).unwrap();
        assert!(LIKELIEST[..2].contains(&sampled.into()));
        for (token, expected) in LIKELIEST.into_iter().zip(LOGITS) {
            let logit: f32 = logits.select(0, token as usize).unwrap().item().unwrap();
            assert!((logit - expected).abs() <= 4.0 * spacing, "{dtype}: {logit} is not {expected}");
        }
    }
}

#[test]
fn after_the_first_few_a_step_compiles_nothing_and_writes_each_cache_in_place_at_once() {
    let model = LanguageModel::open(GPT2, &device_with_own_counters()).unwrap();
    let device = model.device();
    let mut sequence = model.sequence();
    let sampler = Sampler::new(&Generation::default());
    let mut rng = Rng::new(0);
    let mut unread = PROMPT_TOKENS.to_vec();
    let mut steps = |count| {
        for _ in 0..count {
            unread = vec![sampler.sample(&sequence.read(&unread).unwrap(), &[], &mut rng).unwrap()];
        }
    };
    steps(8);
    let before = device.stats();
    let ((), profile) = device.profile(|| steps(150)).unwrap();
    let after = device.stats();
    // The profile also lists the programs that came from the disk cache, which `compiles` leaves out.
    assert!(profile.rows().iter().all(|row| row.activity != Activity::Build), "{profile}");
    assert_eq!((after.compiles, after.copies_on_write), (before.compiles, before.copies_on_write));

    // A block has two norms, four products, attention and one write to its cache. A GPU may split a product or attention.
    if device.info().kind == cltensor::DeviceKind::OpenClCpu {
        sequence.truncate(1);
        sequence.read(&[318]).unwrap().eval().unwrap();
        let launches = device.stats().launches - after.launches;
        assert!(launches <= 6 * 8 + 4, "a step took {launches} launches");
    }
}

#[test]
fn the_model_s_own_files_are_honoured_or_refused() {
    let folder = downloaded_copy(GPT2, &["config.json", "model.safetensors", "tokenizer.json"]);
    let device = Device::best().unwrap();
    let open = |source: &str| LanguageModel::open(source, &device);
    for (file, keys, words) in [
        ("config.json", json!({"architectures": ["GPT2ForSequenceClassification"]}), "GPT2ForSequenceClassification"),
        ("config.json", json!({"scale_attn_by_inverse_layer_idx": true}), "scale_attn_by_inverse_layer_idx"),
        ("config.json", json!({"n_layer": 1}), "tensors that its architecture does not use"),
        ("generation_config.json", json!({"num_beams": 2}), "num_beams"),
    ] {
        assert_fails(folder.with(file, &keys, open), words);
    }

    // Token 13 is the full stop.
    folder.set("generation_config.json", &json!({"do_sample": false, "eos_token_id": [50256, 13]}));
    folder.set("tokenizer.json", &saved_lengths());
    let model = open(folder.path()).unwrap();
    assert_eq!(prompt_for(&model, GPT2_PROMPT), PROMPT_TOKENS);
    let reply = |options| whole_reply(&mut model.conversation(), GPT2_PROMPT, options);
    assert_eq!(reply(Generation::default()), (" that it's not a graphics card".into(), FinishReason::Stop));
    let (penalised, _) = reply(Generation::default().repetition_penalty(2.0).max_tokens(8));
    assert!(!penalised.contains("graphics"), "{penalised}");
}
