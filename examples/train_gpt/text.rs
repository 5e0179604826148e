//! A text as tokens: one for each different character.

use std::collections::BTreeSet;
use std::path::Path;

use cltensor::{Device, Result, Rng, Tensor};

use crate::Outcome;

pub struct Text {
    /// The different characters, sorted. A token is an index into them.
    pub alphabet: Vec<char>,
    pub tokens: Vec<u32>,
}

impl Text {
    /// Reads UTF-8. A byte order mark, and the carriage return before a line feed, are no part of the text.
    pub fn read(path: &Path) -> Outcome<Text> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if text.contains('\0') {
            return Err(format!("{} holds zero bytes, so it is not UTF-8 text; save it as that", path.display()).into());
        }
        let letters = || text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.chars().chain(['\n']));
        let mut seen = BTreeSet::new();
        seen.extend(letters());
        let alphabet = Vec::from_iter(seen);
        let tokens = letters().map(|letter| alphabet.partition_point(|&other| other < letter) as u32).collect();
        Ok(Text { alphabet, tokens })
    }

    /// Tells one text from another: FNV-1a, over the characters.
    pub fn fingerprint(&self) -> u64 {
        let letters = self.tokens.iter().map(|&token| u64::from(self.alphabet[token as usize]));
        letters.fold(0xcbf2_9ce4_8422_2325, |hash, letter| (hash ^ letter).wrapping_mul(0x100_0000_01b3))
    }

    /// `[count, length]` tokens, from random places.
    pub fn sequences(&self, count: usize, length: usize, rng: &mut Rng, device: &Device) -> Result<Tensor> {
        let starts =
            rng.randint([count], 0..(self.tokens.len() - length + 1) as i64, &Device::cpu())?.to_vec::<i64>()?;
        let tokens = starts.iter().flat_map(|&start| &self.tokens[start as usize..][..length]).copied().collect();
        Tensor::from_vec(tokens, [count, length], device)
    }
}
