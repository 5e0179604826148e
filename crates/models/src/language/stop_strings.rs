//! Finds stop strings in a text that comes in pieces.

/// Holds back the end of the text for as long as it could be the start of a stop string.
#[derive(Debug)]
pub struct StopStrings {
    /// None is empty.
    strings: Vec<String>,
    held: String,
}

impl StopStrings {
    pub fn new(strings: Vec<String>) -> StopStrings {
        StopStrings { strings, held: String::new() }
    }

    /// Takes the next piece. Gives the text that is now known to come before any stop string, and whether one follows.
    pub fn push(&mut self, piece: &str) -> (String, bool) {
        self.held += piece;
        if let Some(start) = self.strings.iter().filter_map(|string| self.held.find(string)).min() {
            self.held.truncate(start);
            return (self.finish(), true);
        }
        let may_start_one = |&start: &usize| self.strings.iter().any(|string| string.starts_with(&self.held[start..]));
        let undecided = self.held.char_indices().map(|(start, _)| start).find(may_start_one);
        (self.held.drain(..undecided.unwrap_or(self.held.len())).collect(), false)
    }

    /// The text that was held back, now that no more will come.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_at_the_same_place_however_it_comes_in_pieces() {
        let cases =
            [("né-né-né!x", "né-", true), ("a né-né", "a né-né", false), ("ab;né-né!", "ab", true), (";", "", true)];
        for (text, expected, stops) in cases {
            let letters = Vec::from_iter(text.chars());
            for length in 1..=letters.len() {
                let mut filter = StopStrings::new(vec!["né-né!".into(), ";".into()]);
                let mut shown = String::new();
                let has_stopped = letters.chunks(length).any(|piece| {
                    let (text, stops) = filter.push(&String::from_iter(piece));
                    shown += &text;
                    stops
                });
                assert_eq!((shown + &filter.finish(), has_stopped), (expected.into(), stops), "{text} by {length}");
            }
        }
    }
}
