//! A node's attributes. One of the wrong type is an error, and one that is absent has the default that its reader gives.

use anyhow::{Context, Result, anyhow, bail};
use cltensor::{DType, Tensor, Weight};

use super::Graph;
use crate::element::ElementType;
use crate::error::Quoted;

#[derive(Debug, Clone)]
pub(crate) enum Attribute {
    Float(f64),
    Int(i64),
    String(String),
    /// On the host.
    Tensor(Tensor),
    Graph(Graph),
    Floats(Vec<f64>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
    /// No file has one. A rewrite makes it from constants.
    Weight(Weight),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Attributes(Vec<(String, Attribute)>);

macro_rules! getters {
    ($($getter:ident: $variant:ident $result:ty, $what:literal;)*) => {$(
        pub fn $getter(&self, name: &str) -> Result<Option<&$result>> {
            match self.get(name) {
                None => Ok(None),
                Some(Attribute::$variant(value)) => Ok(Some(value)),
                Some(_) => bail!("the attribute {name} must be {}", $what),
            }
        }
    )*};
}

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn set(&mut self, name: &str, value: Attribute) {
        self.0.retain(|(key, _)| key != name);
        self.0.push((name.into(), value));
    }

    getters! {
        find_int: Int i64, "an integer";
        find_float: Float f64, "a float";
        find_string: String str, "a string";
        find_graph: Graph Graph, "a graph";
        ints: Ints [i64], "a list of integers";
        floats: Floats [f64], "a list of floats";
        strings: Strings [String], "a list of strings";
        tensor: Tensor Tensor, "a tensor";
        weight: Weight Weight, "a weight";
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.find_int(name)?.map_or(default, |&value| value))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.find_int(name)?.copied().with_context(|| format!("the attribute {name} is missing"))
    }

    /// A required integer that is at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        let value = self.required_int(name)?;
        let count = usize::try_from(value).ok().filter(|&count| count > 0);
        count.with_context(|| format!("the attribute {name} must be positive, not {value}"))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.find_float(name)?.map_or(default.into(), |&value| value))
    }

    /// The meaning of a string that must be one of `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.find_string(name)?.unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(choice, _)| *choice == given).map(|&(_, meaning)| meaning);
        chosen.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
            anyhow!("the attribute {name} is {}, and must be one of {}", Quoted(given), names.join(", "))
        })
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.find_int(name)?.map(|&number| ElementType(number).dtype()).transpose()
    }

    pub fn graph(&self, name: &str) -> Result<&Graph> {
        self.find_graph(name)?.with_context(|| format!("the attribute {name} is missing"))
    }

    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.0.iter().filter_map(|(_, value)| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }

    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.0.iter_mut().filter_map(|(_, value)| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }
}

impl<N: Into<String>> FromIterator<(N, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (N, Attribute)>>(attributes: I) -> Attributes {
        Attributes(attributes.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}
