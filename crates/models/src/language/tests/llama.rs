//! `language.py` writes the tiny models, and transformers' answers.

use cltensor::{Activity, DType, Device, Pairs, Quantization, Rng, Tensor, Weight};
use serde_json::{Value, json};

use super::{open_on_host, prompt_for};
use crate::Error;
use crate::fixtures::{Variant, answers, assert_fails, device_with_own_counters, tiny};
use crate::language::llama::{Checkpoint, Llama, LlamaConfig, inv_freq};
use crate::language::network::Network;
use crate::language::sampler::Sampler;
use crate::language::{Generation, LanguageModel, LoadOptions};

#[test]
fn each_family_gives_the_tokens_and_logits_of_transformers_from_either_kind_of_file() {
    let answers = answers("language/answers.json");
    let device = Device::best().unwrap();
    for name in ["llama", "llama.gguf", "qwen2", "qwen2.gguf", "qwen3", "qwen3.gguf"] {
        let expected = &answers[name.trim_end_matches(".gguf")];
        let model = LanguageModel::open(&tiny(name), &device).unwrap();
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

/// Random weights whose formats are mixed within a layer, as in a Q4_K_M file.
struct MixedFormats {
    dequantises: bool,
}

impl Checkpoint for MixedFormats {
    fn has(&self, name: &str) -> bool {
        name == "lm_head.weight"
    }

    fn tensor(&self, _: &str, device: &Device) -> cltensor::Result<Tensor> {
        Tensor::ones([64], DType::F32, device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        let rows = if name.contains("k_proj") || name.contains("v_proj") { 32 } else { 64 };
        let is_coarse = ["q_proj", "0.self_attn.k_proj", "up_proj"].iter().any(|part| name.contains(part));
        let floats = Rng::new(name.bytes().map(u64::from).sum()).normal([rows, 64], DType::F32, &Device::cpu())? / 8;
        let format = if is_coarse { Quantization::Q4_0 } else { Quantization::Q8_0 };
        let blocks = Weight::quantize(&floats.to_device(device)?, format)?;
        if self.dequantises { blocks.to_tensor(DType::F32).map(Weight::from) } else { Ok(blocks) }
    }
}

#[test]
fn mixed_formats_give_the_logits_of_their_floats() {
    let config = LlamaConfig {
        num_hidden_layers: 2,
        head_dim: 16,
        rms_norm_eps: 1e-5,
        max_position_embeddings: 32,
        inv_freq: inv_freq(1e4, 16).unwrap(),
        rope_pairs: Pairs::Neighbours,
    };
    let prefill_and_one_step = |dequantises: bool| {
        let llama = Llama::load(&config, &MixedFormats { dequantises }, 32, &Device::cpu()).unwrap();
        let mut caches = vec![Default::default(); 2];
        let prefill = llama.forward(&Vec::from_iter(0..20), 0, &mut caches).unwrap().narrow(0, 19, 1).unwrap();
        let step = llama.forward(&[33], 20, &mut caches).unwrap();
        [llama.logits(&prefill).unwrap(), llama.logits(&step).unwrap()]
    };
    for (got, expected) in prefill_and_one_step(false).iter().zip(&prefill_and_one_step(true)) {
        assert!(got.allclose(expected, 0.0, 1e-4).unwrap(), "{got} {expected}");
    }
}

#[test]
fn after_its_first_token_decoding_compiles_nothing_and_transfers_only_the_token() {
    let device = device_with_own_counters();
    let mut sequence = LanguageModel::open(&tiny("qwen3.gguf"), &device).unwrap().sequence();
    let sampler = Sampler::new(&Generation::default().temperature(1.0).top_p(0.9));
    let mut rng = Rng::new(1);
    let mut token = 5;
    let mut step = || token = sampler.sample(&sequence.read(&[token]).unwrap(), &[token], &mut rng).unwrap();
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
    let model = open_on_host(long.path());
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
    let logits = |sequence: &mut crate::Sequence| sequence.read(&[7]).unwrap().to_vec::<f32>().unwrap();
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
