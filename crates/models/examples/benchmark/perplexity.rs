//! Perplexity, as llama-perplexity computes it.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Loss, Tensor};

use crate::speed::PREFILL_TOKENS as CHUNK;

/// The first half of each chunk is only context for the second.
const HALF: usize = CHUNK / 2;

pub fn print(source: &str, dtype: Option<DType>, path: &Path) -> Result<()> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let model = crate::open(source, dtype)?;
    let mut tokens = Vec::from_iter(model.bos_token());
    tokens.extend(model.encode(&text)?);
    ensure!(tokens.len() >= CHUNK, "the text has {} tokens, and needs {CHUNK}", tokens.len());

    let mut sequence = model.sequence();
    let mut losses = Vec::<f64>::new();
    for chunk in tokens.chunks_exact_mut(CHUNK) {
        if let Some(bos_token) = model.bos_token() {
            chunk[0] = bos_token;
        }
        sequence.truncate(0);
        // The last token's logits have no target.
        let logits = sequence.read_keeping(chunk, HALF)?.narrow(0, 0, HALF - 1)?.to_dtype(DType::F32)?;
        let targets = Tensor::from_slice(&chunk[HALF + 1..], [HALF - 1], model.device())?;
        losses.push(logits.cross_entropy(&targets, Loss::default())?.item()?);
    }
    let mean_loss = losses.iter().sum::<f64>() / losses.len() as f64;
    Ok(writeln!(io::stdout(), "perplexity {:.4}", mean_loss.exp())?)
}
