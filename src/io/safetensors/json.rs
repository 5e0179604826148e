//! Reads JSON as it arrives, so that a header is refused at its first fault and is never in memory as a whole.
//!
//! Each visitor takes any value, since serde's own message for a string in the wrong place quotes all of it.

use std::fmt::{self, Formatter};
use std::io::{BufReader, Read};

use serde_core::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};

use crate::error::quote;
use crate::io::entry::MAX_LISTED_AXES;
use crate::io::job::Job;

/// Takes the fields of an object one by one, those with a repeated key too.
pub trait Fields {
    /// Reads exactly one value from `values`.
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, values: &mut A) -> Result<(), A::Error>;
}

/// Reads one object, which only white space may follow.
pub fn read(reader: impl Read, fields: &mut impl Fields) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(reader));
    Object(fields).deserialize(&mut json)?;
    json.end()
}

/// The file error for JSON that could not be read. `what` names the part of the file.
pub fn malformed(job: Job<'_>, what: &str, error: serde_json::Error) -> crate::Error {
    job.error(format!("the {what} is malformed: {error}")).caused_by(error.is_io().then(|| error.into()))
}

/// Stores a key's value, and refuses a second one.
pub fn set<T, E: Error>(slot: &mut Option<T>, value: T) -> Result<(), E> {
    match slot.replace(value) {
        Some(_) => Err(repeated()),
        None => Ok(()),
    }
}

pub fn repeated<E: Error>() -> E {
    E::custom("the key is repeated")
}

/// An object, or `null` for an empty one. An error names the keys that lead to it.
pub struct Object<'a, F>(pub &'a mut F);

impl<'de, F: Fields> DeserializeSeed<'de> for Object<'_, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, F: Fields> Visitor<'de> for Object<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        while let Some(key) = values.next_key::<String>()? {
            self.0.field(&key, &mut values).map_err(|error| Error::custom(format!("{}: {error}", quote(&key))))?;
        }
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(E::invalid_type(Unexpected::Other("string"), &self))
    }
}

/// A size or an offset, or a short list of them.
pub enum Numbers {
    One(u64),
    List(Vec<u64>),
}

impl Numbers {
    pub fn list<E: Error>(self) -> Result<Vec<u64>, E> {
        match self {
            Numbers::One(_) => Err(E::custom("expected a list")),
            Numbers::List(numbers) => Ok(numbers),
        }
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Numbers, D::Error> {
        json.deserialize_any(NumbersVisitor)
    }
}

struct NumbersVisitor;

impl<'de> Visitor<'de> for NumbersVisitor {
    type Value = Numbers;

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of whole numbers")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Numbers, E> {
        Ok(Numbers::One(number))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Numbers, A::Error> {
        let mut numbers = Vec::new();
        while let Some(item) = items.next_element()? {
            match item {
                Numbers::One(number) if numbers.len() < MAX_LISTED_AXES => numbers.push(number),
                Numbers::One(_) => return Err(Error::custom(format!("it has more than {MAX_LISTED_AXES} numbers"))),
                Numbers::List(_) => return Err(Error::invalid_type(Unexpected::Seq, &self)),
            }
        }
        Ok(Numbers::List(numbers))
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Numbers, E> {
        Err(E::invalid_type(Unexpected::Other("string"), &self))
    }
}
