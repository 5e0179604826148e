//! The text file of pairs, and batches of tokens.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::{Device, Tensor};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

/// Longer texts are cut, as sentence-transformers cuts them for MiniLM.
const MAX_TOKENS: usize = 256;

pub struct Pair {
    pub query: String,
    pub answer: String,
}

/// Reads UTF-8, in which each line is a query, a tab, and its answer. Blank lines are skipped.
pub fn read_pairs(path: &Path) -> Result<Vec<Pair>> {
    let file = path.display();
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {file}"))?;
    ensure!(!text.contains('\0'), "{file} holds zero bytes, so it is not UTF-8 text; save it as that");
    let mut pairs = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        match Vec::from_iter(line.split('\t').map(str::trim).filter(|text| !text.is_empty()))[..] {
            [] => {}
            [query, answer] => pairs.push(Pair { query: unquoted(query), answer: unquoted(answer) }),
            _ if line.contains('\r') => bail!("{file} ends its lines with CR alone; save it with LF or CRLF"),
            ref texts => bail!("line {number} of {file} needs 2 texts with a tab between them, not {}", texts.len()),
        }
    }
    ensure!(pairs.len() >= 2, "{file} needs at least 2 pairs to tell apart, not {}", pairs.len());
    Ok(pairs)
}

/// A spreadsheet may put a text in quotes, and then doubles the quotes within it.
fn unquoted(text: &str) -> String {
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.replace("\"\"", "").contains('"') => inner.replace("\"\"", "\""),
        _ => text.into(),
    }
}

pub fn read_tokenizer(folder: &Path, positions: usize) -> Result<Tokenizer> {
    let text = std::fs::read_to_string(folder.join("tokenizer.json")).context("cannot read tokenizer.json")?;
    let mut tokenizer: Tokenizer = text.parse().map_err(Error::from_boxed).context("cannot read tokenizer.json")?;
    let truncation = TruncationParams { max_length: MAX_TOKENS.min(positions), ..Default::default() };
    tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    Ok(tokenizer)
}

/// Texts that are padded to the longest of them. Both tensors are `[texts, positions]`.
pub struct Batch {
    pub tokens: Tensor,
    /// It is false for padding.
    pub mask: Tensor,
}

impl Batch {
    /// The queries, and then their answers.
    pub fn of<'a>(pairs: impl Iterator<Item = &'a Pair>, tokenizer: &Tokenizer, device: &Device) -> Result<Batch> {
        let (queries, answers): (Vec<_>, Vec<_>) = pairs.map(|pair| (&pair.query[..], &pair.answer[..])).unzip();
        let encodings = tokenizer.encode_batch([queries, answers].concat(), true).map_err(Error::from_boxed)?;
        let shape = [encodings.len(), encodings[0].len()];
        let tokens = encodings.iter().flat_map(|encoding| encoding.get_ids()).copied().collect();
        let mask = encodings.iter().flat_map(|encoding| encoding.get_attention_mask()).map(|&seen| seen == 1).collect();
        Ok(Batch { tokens: Tensor::from_vec(tokens, shape, device)?, mask: Tensor::from_vec(mask, shape, device)? })
    }
}
