//! Reading, cutting back and sharing sequences. `language.py` and `families.py` write the tiny models.

use cltensor::{Activity, DType, Device, Rng, Tensor};
use serde_json::{Value, json};

use super::{open_exact, prompt_for};
use crate::Error;
use crate::fixtures::{Variant, answers, assert_fails, device_with_own_counters, family, tiny};
use crate::language::sampler::Sampler;
use crate::language::{Generation, LanguageModel, LoadOptions, Sequence};

#[test]
fn each_family_gives_the_tokens_and_logits_of_transformers_from_either_kind_of_file() {
    let answers = answers("language/answers.json");
    let device = Device::best().unwrap();
    for name in ["llama", "llama.gguf", "qwen2", "qwen2.gguf", "qwen3", "qwen3.gguf"] {
        let expected = &answers[name.trim_end_matches(".gguf")];
        let model = open_exact(&tiny(name), &device);
        let tokens = prompt_for(&model, answers["prompt"].as_str().unwrap());
        assert_eq!(Value::from(&tokens[..]), expected["tokens"], "{name}");
        // All at once, and then the last token alone against the cache.
        let mut sequence = model.sequence();
        for kept in [0, tokens.len() - 1] {
            sequence.keep_common_prefix(&tokens);
            assert_eq!(sequence.tokens().len(), kept);
            let logits = sequence.read(&tokens[kept..]).unwrap().to_vec::<f32>().unwrap();
            for (&got, expected) in logits.iter().step_by(10).zip(expected["logits"].as_array().unwrap()) {
                assert!((f64::from(got) - expected.as_f64().unwrap()).abs() < 2e-4, "{name}: {got} {expected}");
            }
        }
        sequence.keep_common_prefix(&[tokens[0], tokens[1], 299, tokens[3]]);
        assert_eq!(sequence.tokens(), &tokens[..2]);
    }
}

#[test]
fn after_its_first_tokens_decoding_compiles_nothing_and_transfers_only_the_token() {
    for source in [tiny("qwen3.gguf"), family("qwen3_5_moe-Q8_0.gguf")] {
        decode_and_count(&source);
    }
}

fn decode_and_count(source: &str) {
    let device = device_with_own_counters();
    let mut sequence = LanguageModel::open(source, &device).unwrap().sequence();
    let sampler = Sampler::new(&Generation::default().temperature(1.0).top_p(0.9));
    let mut rng = Rng::new(1);
    let mut token = 5;
    let mut step = || token = sampler.sample(&sequence.read(&[token]).unwrap(), &[token], &mut rng).unwrap();
    // A recurrent layer's first step has no state to read.
    step();
    step();
    let before = device.stats();
    let ((), profile) = device.profile(|| (0..300).for_each(|_| step())).unwrap();
    assert_eq!(device.stats().compiles, before.compiles);
    let transfers = profile.rows().into_iter().filter(|row| row.activity == Activity::Transfer);
    let mut transfers = Vec::from_iter(transfers.map(|row| (row.name, row.calls, row.bytes)));
    transfers.sort();
    assert_eq!(transfers, [("download".into(), 300, 8 * 300), ("upload".into(), 300, 4 * 300)]);

    // A profile adds waits of its own. Without one, the host waits only for the token.
    let waits = device.stats().waits;
    (0..10).for_each(|_| step());
    assert_eq!(device.stats().waits - waits, 10);
}

#[test]
fn kept_logits_are_those_of_single_steps_even_across_a_chunk_of_prefill() {
    let long = Variant::copy_of(tiny("qwen3"));
    long.set("config.json", &json!({"max_position_embeddings": 600}));
    let model = open_exact(long.path(), &Device::cpu());
    let tokens = Vec::from_iter((0..514).map(|index| index * 7 % 290));
    let kept = model.sequence().read_keeping(&tokens, 4).unwrap();
    assert_eq!(kept.shape(), [4, model.vocab_size()]);
    let mut sequence = model.sequence();
    drop(sequence.read(&tokens[..510]).unwrap());
    for (row, &token) in tokens[510..].iter().enumerate() {
        assert!(sequence.read(&[token]).unwrap().allclose(&kept.select(0, row).unwrap(), 0.0, 1e-4).unwrap());
    }
}

#[test]
fn sequences_share_a_model_across_threads_and_a_failed_read_changes_nothing() {
    let options = LoadOptions::default().context(4);
    let model = LanguageModel::open_with(&tiny("llama"), &Device::cpu(), options, |_| {}).unwrap();
    let logits = |sequence: &mut Sequence| sequence.read(&[7]).unwrap().to_vec::<f32>().unwrap();
    let started = || {
        let mut sequence = model.sequence();
        drop(sequence.read(&[5, 6]).unwrap());
        sequence
    };
    let expected = std::thread::scope(|scope| scope.spawn(|| logits(&mut started())).join().unwrap());

    let mut sequence = started();
    assert!(matches!(sequence.read(&[1, 2, 3]), Err(Error::ContextFull { context: 4, tokens: 5 })));
    assert!(matches!(sequence.read(&[1, 100_000]), Err(Error::Tensor(_))));
    assert_fails(sequence.read(&[]), "no token");
    assert_fails(sequence.read_keeping(&[1], 2), "logits_to_keep");
    assert_eq!(logits(&mut sequence), expected);
}

#[test]
fn a_step_of_decoding_has_few_launches() {
    // Each model has two layers of 10 launches, or of 12 with a QK norm. The embedding and the logits take 4 more.
    for (name, most) in [("llama", 24), ("llama.gguf", 24), ("qwen2.gguf", 24), ("qwen3.gguf", 28)] {
        let device = Device::open_with("cpu", &Default::default()).unwrap();
        let mut sequence = LanguageModel::open(&tiny(name), &device).unwrap().sequence();
        sequence.read(&[5, 6]).unwrap().eval().unwrap();
        let before = device.stats().launches;
        sequence.read(&[7]).unwrap().eval().unwrap();
        let launches = device.stats().launches - before;
        assert!(launches <= most, "{name}: {launches} launches");
    }
}

fn some_tokens(count: u32) -> Vec<u32> {
    (0..count).map(|index| (index * index + 3) % 290).collect()
}

#[track_caller]
fn assert_close(got: &Tensor, expected: &Tensor, name: &str) {
    assert!(got.allclose(expected, 0.0, 2e-4).unwrap(), "{name}: {got} {expected}");
}

#[test]
fn a_sequence_that_is_cut_back_or_cloned_goes_on_as_a_fresh_one_would() {
    // Long enough that a sliding window's cache drops its oldest positions twice.
    let tokens = some_tokens(1700);
    for name in ["mistral", "qwen3_5", "gemma4.gguf"] {
        let model = open_exact(&family(name), &Device::cpu());
        let fresh = |len: usize| model.sequence().read(&[&tokens[..len], &[9]].concat()).unwrap();
        let mut whole = model.sequence();
        drop(whole.read(&tokens[..1000]).unwrap());
        whole.save_state();
        for step in tokens[1000..1030].chunks(1).chain(tokens[1030..].chunks(333)) {
            drop(whole.read(step).unwrap());
        }
        for len in [1700, 1699, 1010, 1000, 999, 0] {
            let mut cut = whole.clone();
            cut.truncate(len);
            assert_eq!(cut.tokens(), &tokens[..len]);
            assert!(cut.read(&[1, 100_000]).is_err());
            assert_close(&cut.read(&[9]).unwrap(), &fresh(len), &format!("{name} at {len}"));
        }
    }
}

#[test]
fn a_sliding_window_sees_the_same_after_its_cache_has_dropped_positions() {
    // With a context of 1024 the cache is never cut. Two layers see at most 15 tokens back, and RoPE is relative.
    let tokens = some_tokens(1600);
    let model = open_exact(&family("mistral"), &Device::cpu());
    let long = model.sequence().read_keeping(&tokens, 600).unwrap();
    let short = model.sequence().read_keeping(&tokens[900..], 600).unwrap();
    assert_close(&long, &short, "mistral");
}

#[test]
fn a_cache_is_f16_grows_with_use_and_stays_bounded_under_a_window() {
    let cache_bytes = |source: &str, options: LoadOptions, count: u32| {
        let device = Device::open_with("cpu", &Default::default()).unwrap();
        let model = LanguageModel::open_with(source, &device, options, |_| {}).unwrap();
        let mut sequence = model.sequence();
        drop(sequence.read(&some_tokens(count)).unwrap());
        let with_cache = device.stats().bytes_in_use;
        drop(sequence);
        with_cache - device.stats().bytes_in_use
    };
    // Two layers, each with one head of 8 keys and 8 values.
    let position_bytes = 2 * 16 * 2;
    let default = LoadOptions::default();
    assert_eq!(cache_bytes(&family("llama2"), default, 5), 512 * position_bytes);
    assert_eq!(cache_bytes(&family("llama2"), default, 2000), 2048 * position_bytes);
    assert_eq!(cache_bytes(&family("llama2"), default.dtype(DType::F32), 5), 2 * 512 * position_bytes);
    assert_eq!(cache_bytes(&family("mistral"), default, 2000), 1024 * position_bytes);
}

#[test]
fn a_layer_whose_values_leave_the_range_of_f16_keeps_them_in_f32() {
    let host = Device::cpu();
    let expected = open_exact(&family("mistral"), &host).sequence().read(&some_tokens(20)).unwrap();
    for factor in [2f64.powi(20), 2f64.powi(-24)] {
        let model = Variant::copy_of(family("mistral"));
        let mut tensors = cltensor::io::read_safetensors(model.file("model.safetensors"), &host).unwrap();
        for (part, factor) in [("v_proj", factor), ("o_proj", factor.recip())] {
            let weight = tensors.get_mut(&format!("model.layers.1.self_attn.{part}.weight")).unwrap();
            *weight = &*weight * factor;
        }
        cltensor::io::write_safetensors(model.file("model.safetensors"), &tensors).unwrap();
        let got = LanguageModel::open(model.path(), &host).unwrap().sequence().read(&some_tokens(20)).unwrap();
        assert!(got.allclose(&expected, 0.0, 0.01).unwrap(), "{factor}: {got} {expected}");
    }
}
