//! Notices that a state's names and a model's differ by a prefix, for an error that says so.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::quote;

type Names<'a> = BTreeSet<&'a str>;

/// A change of prefix that turns some of the state's names into the model's.
struct Renaming<'a> {
    stripped: &'a str,
    added: &'a str,
    /// What follows the prefix, in each name that it makes match.
    matches: Vec<&'a str>,
}

/// Advice on a change of prefix, if that makes most names match, and more than the `matched` that do already.
pub(super) fn advice(model: &Names<'_>, state: &Names<'_>, matched: usize) -> Option<String> {
    let shared = shared_prefix(model);
    let unprefixed = model.iter().map(|name| &name[shared.len()..]).collect();
    let replacing =
        best_prefix(state, &unprefixed).map(|(stripped, matches)| Renaming { stripped, added: shared, matches });
    let adding = best_prefix(model, state).map(|(added, matches)| Renaming { stripped: "", added, matches });
    let stripping = best_prefix(state, model).map(|(stripped, matches)| Renaming { stripped, added: "", matches });
    // Of equals the last is chosen, and is the simplest.
    let best = [replacing, adding, stripping].into_iter().flatten().max_by_key(|renaming| renaming.matches.len())?;

    let Renaming { stripped, added, matches } = best;
    if matches.len() <= matched || 2 * matches.len() <= model.len().min(state.len()) {
        return None;
    }
    let call = |method: &str, prefix: &str| match prefix {
        "" => String::new(),
        _ => format!(".{method}({})", quote(prefix)),
    };
    Some(format!(
        "the names differ by a prefix: it has {} for the model's {}, so load it with Load::default(){}{}",
        quote(&format!("{stripped}{}", matches[0])),
        quote(&format!("{added}{}", matches[0])),
        call("strip_prefix", stripped),
        call("add_prefix", added)
    ))
}

/// The lengths of a name's prefixes that are empty or end in a dot, shortest first.
fn prefix_lengths(name: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(name.match_indices('.').map(|(at, _)| at + 1))
}

/// The longest prefix of all the names.
fn shared_prefix<'a>(names: &Names<'a>) -> &'a str {
    // They are sorted, so what the first and the last share, all do.
    let (Some(first), Some(last)) = (names.first(), names.last()) else { return "" };
    prefix_lengths(first).map(|length| &first[..length]).filter(|prefix| last.starts_with(prefix)).last().unwrap_or("")
}

/// The prefix without which the most of the `long` names are among the `short` ones, and those short names.
fn best_prefix<'a>(long: &Names<'a>, short: &Names<'_>) -> Option<(&'a str, Vec<&'a str>)> {
    let mut matches = BTreeMap::<_, Vec<_>>::new();
    for name in long {
        for (prefix, rest) in prefix_lengths(name).map(|length| name.split_at(length)) {
            if short.contains(rest) {
                matches.entry(prefix).or_default().push(rest);
            }
        }
    }
    matches.into_iter().rev().max_by_key(|(_, matches)| matches.len())
}
