//! Fine-tunes MiniLM with LoRA, so that each query's embedding lies nearest to its answer's. It saves the adapter
//! alone, as PEFT does. `finetune.py` is its twin in PyTorch, and `pairs.tsv` is a model-written sample.
//!
//! `cargo run --release -p cltensor-models --features language --example finetune -- --help`

mod bert;
mod config;
mod data;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use cltensor::optim::{AdamW, Optimizer, Schedule, clip_grad_norm};
use cltensor::{DType, Device, Load, Loss, Parameters, Rng, Tensor, parameters, value_and_grad};
use cltensor_models::Progress;
use tokenizers::Tokenizer;

use bert::Bert;
use config::{BertConfig, LoraConfig};
use data::{Batch, Pair};

const ADAPTER_FILE: &str = "adapter_model.safetensors";

/// Fine-tunes a sentence encoder with LoRA, on the best device or the one that CLTENSOR_DEVICE selects.
#[derive(Parser)]
struct Arguments {
    /// A UTF-8 file, in which each line is a query, a tab, and its answer
    pairs: PathBuf,

    /// A Hugging Face id or a folder, of a BERT whose embedding is the mean of its tokens
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,

    /// Start from the adapter in this folder
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<PathBuf>,

    /// Save the adapter in this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,

    /// The passes over the file. With 0, it only scores the model
    #[arg(long, default_value_t = 10)]
    epochs: usize,

    /// The pairs in a step. Each query is told from the answers of the others
    #[arg(long, default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    batch: usize,

    /// The peak learning rate
    #[arg(long, default_value_t = 2e-3)]
    rate: f64,

    /// The rank of a new adapter, whose alpha is twice that
    #[arg(long, default_value_t = 8, conflicts_with = "adapter")]
    rank: usize,

    /// The probability of dropout, for hidden states and attention weights
    #[arg(long, default_value_t = 0.1)]
    dropout: f64,

    /// The seed of the adapter, the order and the dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// It gives the tensors the names that they have in PEFT's files.
#[derive(Clone)]
struct PeftModel {
    bert: Bert,
}
parameters!(PeftModel { bert as "base_model.model" });

impl PeftModel {
    /// The embeddings of a batch's queries, and of its answers: the mean of a text's tokens, with a length of 1.
    fn embed(&self, batch: &Batch, dropout: f64, rng: &mut Rng) -> cltensor::Result<[Tensor; 2]> {
        let hidden = self.bert.forward(&batch.tokens, &batch.mask, dropout, rng)?;
        let mask = batch.mask.unsqueeze(-1)?;
        let embeddings = ((hidden * &mask).sum(1)? / mask.sum(1)?).normalize(1, 2.0, 1e-12)?;
        let pairs = embeddings.size(0)? / 2;
        Ok([embeddings.narrow(0, 0, pairs)?, embeddings.narrow(0, pairs, pairs)?])
    }
}

/// `MultipleNegativesRankingLoss` of sentence-transformers: each query must choose its own answer among all.
fn ranking_loss(queries: &Tensor, answers: &Tensor) -> cltensor::Result<Tensor> {
    let scores = queries.matmul(&answers.t())? * 20.0;
    let labels = Tensor::arange(0, scores.size(0)?, 1, DType::I64, scores.device())?;
    scores.cross_entropy(&labels, Loss::default())
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    let pairs = data::read_pairs(&arguments.pairs)?;
    if let Some(out) = &arguments.out {
        std::fs::create_dir_all(out).with_context(|| format!("cannot make the folder {}", out.display()))?;
    }
    let device = Device::best()?;
    let mut rng = Rng::new(arguments.seed);

    let files = ["config.json", "tokenizer.json", "model.safetensors"];
    let folder = cltensor_models::fetch(&arguments.model, &files, |progress| {
        if let Progress::Downloaded { file, .. } = progress {
            eprintln!("downloaded {file}");
        }
    })?;
    let config = BertConfig::read(&folder)?;
    let tokenizer = data::read_tokenizer(&folder, config.positions)?;
    let lora = match &arguments.adapter {
        Some(adapter) => LoraConfig::read(adapter)?,
        None => LoraConfig { rank: arguments.rank, alpha: 2.0 * arguments.rank as f64 },
    };

    let mut model = PeftModel { bert: Bert::new(&config, lora, &mut rng, &device)? };
    model.freeze_if(|name, _| !name.contains("lora_"));
    let options = Load::default().only_frozen().allow_extra();
    let report = model.bert.load_safetensors_with(folder.join("model.safetensors"), options)?;
    if let Some(adapter) = &arguments.adapter {
        model.load_safetensors_with(adapter.join(ADAPTER_FILE), Load::default().only_trained())?;
    }
    eprintln!("not used: {}", report.extra.join(", "));
    eprintln!("{} pairs and {} trained parameters, on {device}", pairs.len(), model.parameter_count());

    println!("before: {}", score(&model, &pairs, &tokenizer, &device)?);
    if arguments.epochs > 0 {
        train(&mut model, &pairs, &tokenizer, arguments, &mut rng, &device)?;
        println!("after: {}", score(&model, &pairs, &tokenizer, &device)?);
    }
    if let Some(out) = &arguments.out {
        save(&model, lora, &arguments.model, out)?;
    }
    Ok(())
}

fn train(
    model: &mut PeftModel,
    pairs: &[Pair],
    tokenizer: &Tokenizer,
    arguments: &Arguments,
    rng: &mut Rng,
    device: &Device,
) -> Result<()> {
    let batch_size = arguments.batch.min(pairs.len());
    let steps_per_epoch = pairs.len() / batch_size;
    let steps = arguments.epochs.saturating_mul(steps_per_epoch);
    let schedule = Schedule::linear(arguments.rate, 0.0, steps).warm_up(steps / 10);
    let mut optimizer = AdamW::new(arguments.rate);

    for epoch in 0..arguments.epochs {
        let order = rng.permutation(pairs.len(), &Device::cpu())?.to_vec::<i64>()?;
        let mut total = 0.0;
        for (step, picked) in order.chunks_exact(batch_size).enumerate() {
            let batch = Batch::of(picked.iter().map(|&index| &pairs[index as usize]), tokenizer, device)?;
            let (loss, mut gradients) = value_and_grad(model, |model| {
                let [queries, answers] = model.embed(&batch, arguments.dropout, rng)?;
                ranking_loss(&queries, &answers)
            })?;
            let _norm = clip_grad_norm(&mut gradients, 1.0)?;
            optimizer.set_learning_rate(schedule.at(epoch * steps_per_epoch + step));
            optimizer.step(model, &gradients)?;
            total += loss.item::<f32>()?;
        }
        println!("epoch {}: loss {:.4}", epoch + 1, total / steps_per_epoch as f32);
        ensure!(total.is_finite(), "the loss is no longer finite; try a lower --rate");
    }
    Ok(())
}

/// The loss over the whole file, with no dropout, and how many queries lie nearest to their own answer.
fn score(model: &PeftModel, pairs: &[Pair], tokenizer: &Tokenizer, device: &Device) -> Result<String> {
    let mut queries = Vec::new();
    let mut answers = Vec::new();
    for some_pairs in pairs.chunks(16) {
        let batch = Batch::of(some_pairs.iter(), tokenizer, device)?;
        let [some_queries, some_answers] = model.embed(&batch, 0.0, &mut Rng::new(0))?;
        queries.push(some_queries);
        answers.push(some_answers);
    }
    let queries = Tensor::cat(&queries, 0)?;
    let answers = Tensor::cat(&answers, 0)?;
    let loss = ranking_loss(&queries, &answers)?.item::<f32>()?;
    let nearest = queries.matmul(&answers.t())?.argmax(1)?.to_vec::<i64>()?;
    let right = pairs.iter().zip(nearest).filter(|(pair, nearest)| pair.answer == pairs[*nearest as usize].answer);
    Ok(format!("loss {loss:.4}, and {} of {} queries find their answer", right.count(), pairs.len()))
}

fn save(model: &PeftModel, lora: LoraConfig, base_model: &str, folder: &Path) -> Result<()> {
    model.save_trained_safetensors(folder.join(ADAPTER_FILE))?;
    lora.write(folder, base_model)?;
    eprintln!("saved the adapter in {}", folder.display());
    Ok(())
}
