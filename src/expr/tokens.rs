//! The lexer.

use super::ParseError;
use crate::Scalar;

/// A symbol comes before any that is a prefix of it, so that the longest match wins.
const SYMBOLS: [&str; 23] = [
    "||", "&&", "==", "!=", "<=", ">=", "|", "^", "&", "<", ">", "+", "-", "*", "/", "%", "!", "~", "?", ":", "(", ")",
    ",",
];

/// Syntax from other languages, with what to write instead. The first match counts.
const FOREIGN: [(&str, &str); 6] = [
    ("**", "write a power as pow(x, y)"),
    ("//", "write floor_divide(x, y); there are no comments"),
    ("<<", "multiply by a power of two"),
    (">>", "use floor_divide with a power of two"),
    (";", "give one expression, and no statements"),
    ("[", "the expression sees one element of each input; slice the inputs first"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Number(Scalar),
    Name,
    Symbol,
    End,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes from the start of the expression.
    pub at: usize,
}

/// The token at or after the byte `from`.
pub(super) fn next(expression: &str, from: usize) -> Result<Token<'_>, ParseError> {
    let rest = expression[from..].trim_start();
    let at = expression.len() - rest.len();
    let token = |kind, length: usize| Ok(Token { kind, text: &rest[..length], at });
    let Some(first) = rest.chars().next() else { return token(Kind::End, 0) };

    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|next: char| next.is_ascii_digit()) {
        let text = &rest[..number_length(rest)];
        return token(Kind::Number(number(text).map_err(|problem| ParseError::new(at, problem))?), text.len());
    }
    if first.is_alphabetic() || first == '_' {
        return token(Kind::Name, rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()));
    }
    if let Some((text, advice)) = FOREIGN.iter().find(|(text, _)| rest.starts_with(text)) {
        return Err(ParseError::new(at, format!("`{text}` is not an operator here: {advice}")));
    }
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(*symbol)) {
        return token(Kind::Symbol, symbol.len());
    }
    let advice = match first {
        '=' => ": write `==` to compare; nothing is assigned, and the result is returned",
        '.' => ": write a method as a function, such as exp(x)",
        _ => "",
    };
    Err(ParseError::new(at, format!("unexpected character {first:?}{advice}")))
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// As in C, a number takes all the letters and points that follow it, so that `2x` and `1.2.3` are each one mistake.
fn number_length(text: &str) -> usize {
    let ends = |&(at, next): &(usize, char)| {
        let signs_exponent = matches!(next, '+' | '-') && text[..at].ends_with(['e', 'E']) && !text.starts_with("0x");
        !(is_in_word(next) || next == '.' || signs_exponent)
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}

fn number(text: &str) -> Result<Scalar, String> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    if !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)) {
        let too_large = |_| "the integer does not fit 64 bits; write it as a float".into();
        return u64::from_str_radix(digits, radix).map(Scalar::from).map_err(too_large);
    }
    match text.strip_suffix(['f', 'F']).unwrap_or(text).parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(value.into()),
        Ok(_) => Err("the number does not fit f64; write inf for infinity".into()),
        Err(_) => Err(format!("`{text}` is not a number")),
    }
}
