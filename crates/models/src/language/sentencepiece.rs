//! SentencePiece's BPE with byte fallback, as Llama 2, Mistral and Gemma have it.
//!
//! A text starts as characters, with `▁` for each space. The best pair of neighbours that spells a piece is merged,
//! until none is left. The `tokenizers` crate needs a list of merges for that, and no list breaks ties as scores do.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context, Result};

const SPACE: &str = "▁";

/// A piece's type. SentencePiece and GGUF number them alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Normal,
    Unknown,
    Control,
    /// It is matched whole before any merge, as special tokens are, but is ordinary text.
    UserDefined,
    Unused,
    /// It is spelled as `<0x0A>`.
    Byte,
}

impl Kind {
    pub fn numbered(number: i32) -> Kind {
        match number {
            2 => Kind::Unknown,
            3 => Kind::Control,
            4 => Kind::UserDefined,
            5 => Kind::Unused,
            6 => Kind::Byte,
            _ => Kind::Normal,
        }
    }

    pub fn is_special(self) -> bool {
        matches!(self, Kind::Unknown | Kind::Control)
    }
}

#[derive(Debug, Clone)]
pub struct Piece {
    pub text: String,
    pub kind: Kind,
    pub score: f32,
}

/// Where a space is put in front of ordinary text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PrefixSpace {
    Never,
    AtStart,
    /// Also after each token that is matched whole.
    Always,
}

pub struct SentencePiece {
    pieces: Vec<Piece>,
    tokens: HashMap<String, u32>,
    /// The rank of each merge, by the token that it gives and the bytes of its left part. Without these, the piece with
    /// the highest score comes first.
    ranks: Option<HashMap<(u32, usize), usize>>,
    prefix_space: PrefixSpace,
    /// Finds the pieces that are matched whole, and their tokens.
    whole: (AhoCorasick, Vec<u32>),
}

/// A run of a text's bytes, in a linked list. One that has been merged into its left neighbour is empty.
#[derive(Clone, Copy)]
struct Symbol {
    start: usize,
    end: usize,
    previous: Option<usize>,
    next: usize,
}

impl SentencePiece {
    /// Each of `merges` is two pieces with a space between them, and the best comes first.
    pub fn new(pieces: Vec<Piece>, merges: Option<&[String]>, prefix_space: PrefixSpace) -> Result<SentencePiece> {
        let tokens = HashMap::from_iter((0..).zip(&pieces).map(|(token, piece)| (piece.text.clone(), token)));
        let rank = |(rank, merge): (usize, &String)| {
            let (left, right) = merge.split_once(' ')?;
            Some(((*tokens.get(&[left, right].concat())?, left.len()), rank))
        };
        let ranks = merges.map(|merges| merges.iter().enumerate().rev().filter_map(rank).collect());
        let is_whole =
            |piece: &Piece| (piece.kind.is_special() || piece.kind == Kind::UserDefined) && !piece.text.is_empty();
        let whole_tokens =
            Vec::from_iter((0..).zip(&pieces).filter(|(_, piece)| is_whole(piece)).map(|(token, _)| token));
        let spellings = whole_tokens.iter().map(|&token: &u32| pieces[token as usize].spelled_whole());
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings)?;
        Ok(SentencePiece { pieces, tokens, ranks, prefix_space, whole: (finder, whole_tokens) })
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn token(&self, spelling: &str) -> Option<u32> {
        self.tokens.get(spelling).copied()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let (finder, whole_tokens) = &self.whole;
        let mut tokens = Vec::new();
        let mut start = 0;
        for found in finder.find_iter(text) {
            self.encode_ordinary(&text[start..found.start()], &mut tokens)?;
            tokens.push(whole_tokens[found.pattern().as_usize()]);
            start = found.end();
        }
        self.encode_ordinary(&text[start..], &mut tokens)?;
        Ok(tokens)
    }

    fn encode_ordinary(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let has_prefix = match self.prefix_space {
            PrefixSpace::Never => false,
            PrefixSpace::AtStart => tokens.is_empty(),
            PrefixSpace::Always => true,
        };
        let text = if has_prefix && !text.is_empty() { SPACE } else { "" }.to_owned() + &text.replace(' ', SPACE);
        for symbol in self.merge(&text) {
            let spelling = &text[symbol.start..symbol.end];
            if let Some(token) = self.token(spelling) {
                tokens.push(token);
                continue;
            }
            let bytes = spelling.bytes().map(|byte| self.token(&format!("<0x{byte:02X}>")));
            let unknown = || Some(vec![self.pieces.iter().position(|piece| piece.kind == Kind::Unknown)? as u32]);
            let fallback = bytes.collect::<Option<Vec<_>>>().or_else(unknown);
            tokens.extend(fallback.with_context(|| format!("it has no token for {spelling:?}"))?);
        }
        Ok(())
    }

    /// The symbols that are left when no more merge.
    fn merge(&self, text: &str) -> impl Iterator<Item = Symbol> + use<> {
        let symbol = |(index, (start, character)): (usize, (usize, char))| Symbol {
            start,
            end: start + character.len_utf8(),
            previous: index.checked_sub(1),
            next: index + 1,
        };
        let mut symbols = Vec::from_iter(text.char_indices().enumerate().map(symbol));
        // The best comes first, and of equals the leftmost. Its end tells whether it is still what it was.
        let candidate = |symbols: &[Symbol], left: usize| {
            let Symbol { start, end: middle, next, .. } = symbols[left];
            let end = symbols.get(next)?.end;
            Some((self.priority(&text[start..end], middle - start)?, Reverse(left), middle, end))
        };
        let mut candidates = BinaryHeap::from_iter((0..symbols.len()).filter_map(|left| candidate(&symbols, left)));
        while let Some((_, Reverse(left), middle, end)) = candidates.pop() {
            let right = symbols[left].next;
            if symbols[left].end != middle || symbols.get(right).is_none_or(|right| right.end != end) {
                continue;
            }
            let next = symbols[right].next;
            symbols[left] = Symbol { end, next, ..symbols[left] };
            symbols[right].end = symbols[right].start;
            if let Some(after) = symbols.get_mut(next) {
                after.previous = Some(left);
            }
            let changed = symbols[left].previous.into_iter().chain([left]);
            candidates.extend(changed.filter_map(|left| candidate(&symbols, left)));
        }
        symbols.into_iter().filter(|symbol| symbol.start < symbol.end)
    }

    /// That of the merge whose left part has `left_len` bytes, if there is such a merge. The highest comes first.
    fn priority(&self, merged: &str, left_len: usize) -> Option<i64> {
        let token = self.token(merged)?;
        let piece = &self.pieces[token as usize];
        match &self.ranks {
            _ if piece.kind.is_special() => None,
            Some(ranks) => Some(-(*ranks.get(&(token, left_len))? as i64)),
            // The bits of a float's magnitude are in its order.
            None => Some(i64::from(piece.score.abs().to_bits()) * if piece.score < 0.0 { -1 } else { 1 }),
        }
    }

    pub fn decode(&self, tokens: &[u32]) -> String {
        let mut stream = self.decode_stream();
        let text: String = tokens.iter().map(|&token| stream.step(token)).collect();
        text + &String::from_utf8_lossy(&stream.unfinished)
    }

    pub fn decode_stream(&self) -> DecodeStream<'_> {
        DecodeStream {
            pieces: &self.pieces,
            unfinished: Vec::new(),
            drops_space: self.prefix_space != PrefixSpace::Never,
        }
    }
}

impl Piece {
    fn spelled_whole(&self) -> String {
        if self.kind.is_special() { self.text.clone() } else { self.text.replace(SPACE, " ") }
    }

    fn byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>').filter(|_| self.kind == Kind::Byte)?;
        u8::from_str_radix(digits, 16).ok()
    }
}

pub struct DecodeStream<'a> {
    pieces: &'a [Piece],
    /// The first bytes of a character.
    unfinished: Vec<u8>,
    /// Whether the next piece is the first, and its space was put there by the encoder.
    drops_space: bool,
}

impl DecodeStream<'_> {
    /// The text that this token completes. A token that is not in the vocabulary gives none.
    pub fn step(&mut self, token: u32) -> String {
        let Some(piece) = self.pieces.get(token as usize) else { return String::new() };
        match piece.byte() {
            Some(byte) => self.unfinished.push(byte),
            None => self.unfinished.extend(piece.spelled_whole().bytes()),
        }
        if std::mem::take(&mut self.drops_space) && self.unfinished.first() == Some(&b' ') {
            self.unfinished.remove(0);
        }
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let rest = self.unfinished.split_off(self.unfinished.len() - if may_go_on { tail.len() } else { 0 });
        String::from_utf8_lossy(&std::mem::replace(&mut self.unfinished, rest)).into()
    }
}
