//! Changes to a valid model: to its bytes, or to its attributes, constants, edges and inputs.

use cltensor::{DType, Device, Tensor};

use super::random::Random;
use crate::case::Tensors;
use crate::proto::{self, Message};

/// ONNX's number for each dtype.
const ELEMENT_TYPES: [(DType, i64); 13] = [
    (DType::F32, 1),
    (DType::U8, 2),
    (DType::I8, 3),
    (DType::U16, 4),
    (DType::I16, 5),
    (DType::I32, 6),
    (DType::I64, 7),
    (DType::Bool, 9),
    (DType::F16, 10),
    (DType::F64, 11),
    (DType::U32, 12),
    (DType::U64, 13),
    (DType::BF16, 16),
];

pub fn damaged(original: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=random.below(3) {
        let at = random.below(bytes.len());
        match random.below(8) {
            0 => drop(bytes.remove(at)),
            1 => drop(bytes.splice(at..=at, proto::varint(random.int()))),
            2 => bytes[at] = bytes[random.below(bytes.len())],
            3 => bytes[at] = random.pick(&[0, 1, 0x7f, 0x80, 0xff]),
            _ => bytes[at] ^= 1 << random.below(8),
        }
    }
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Model,
    Opset,
    Function,
    Graph,
    Node,
    Attribute,
    Sparse,
    Tensor,
}

impl Kind {
    fn child(self, tag: i64) -> Option<Kind> {
        use Kind::*;
        Some(match (self, tag) {
            (Model, 8) => Opset,
            (Model, 25) => Function,
            (Model, 7) | (Attribute, 6) => Graph,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 15) => Sparse,
            (Graph | Attribute, 5) | (Sparse, 1 | 2) => Tensor,
            _ => return None,
        })
    }

    /// The fields that are changed. The others are mostly names, and changing one only makes another dangle.
    fn changes(self, tag: i64) -> bool {
        use Kind::*;
        matches!((self, tag), (Opset, 2) | (Node, 1 | 2 | 5) | (Attribute, 2..=4 | 7..=9) | (Sparse, 3))
            || matches!((self, tag), (Tensor, 1 | 2 | 4 | 5 | 7 | 9))
    }
}

#[derive(Clone)]
enum Field {
    Int(i64),
    /// Its wire type, and its bytes.
    Fixed(i64, Vec<u8>),
    Bytes(Vec<u8>),
    Message(Tree),
}

#[derive(Clone)]
struct Tree {
    kind: Kind,
    fields: Vec<(i64, Field)>,
}

fn take_varint(bytes: &mut &[u8]) -> i64 {
    let len = 1 + bytes.iter().position(|byte| *byte < 0x80).unwrap();
    bytes.split_off(..len).unwrap().iter().rev().fold(0, |number, byte| number << 7 | i64::from(byte & 0x7f))
}

impl Tree {
    fn decode(kind: Kind, mut bytes: &[u8]) -> Tree {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = take_varint(&mut bytes);
            let field = match key & 7 {
                0 => Field::Int(take_varint(&mut bytes)),
                2 => {
                    let len = take_varint(&mut bytes) as usize;
                    let content = bytes.split_off(..len).unwrap();
                    let child = kind.child(key >> 3).map(|child| Field::Message(Tree::decode(child, content)));
                    child.unwrap_or_else(|| Field::Bytes(content.into()))
                }
                wire_type => {
                    let len = if wire_type == 1 { 8 } else { 4 };
                    Field::Fixed(wire_type, bytes.split_off(..len).unwrap().into())
                }
            };
            fields.push((key >> 3, field));
        }
        Tree { kind, fields }
    }

    fn encode(&self) -> Message {
        self.fields.iter().fold(Message::default(), |message, (tag, field)| match field {
            Field::Int(number) => message.int(*tag, *number),
            Field::Fixed(wire_type, bytes) => message.field(*tag, *wire_type, bytes),
            Field::Bytes(bytes) => message.bytes(*tag, bytes),
            Field::Message(tree) => message.bytes(*tag, tree.encode()),
        })
    }

    /// The path to each field that can be changed, as positions among fields.
    fn sites(&self) -> Vec<Vec<usize>> {
        let mut sites = Vec::new();
        for (index, (tag, field)) in self.fields.iter().enumerate() {
            sites.extend(self.kind.changes(*tag).then(|| vec![index]));
            if let Field::Message(tree) = field {
                sites.extend(tree.sites().into_iter().map(|path| [vec![index], path].concat()));
            }
        }
        sites
    }

    /// Gives a description of the change.
    fn change(&mut self, path: &[usize], random: &mut Random) -> String {
        let name_tag = match self.kind {
            Kind::Node => 4,
            Kind::Tensor => 8,
            _ => 1,
        };
        let name = match self.fields.iter().find(|(tag, _)| *tag == name_tag) {
            Some((_, Field::Bytes(name))) => String::from_utf8_lossy(name).into_owned(),
            _ => String::new(),
        };
        let (tag, field) = &mut self.fields[path[0]];
        let tag = *tag;
        let change = match field {
            Field::Message(tree) if path.len() > 1 => tree.change(&path[1..], random),
            _ => format!("field {tag} {}", self.change_field(path[0], random)),
        };
        format!("{name} {change}").trim().into()
    }

    fn change_field(&mut self, index: usize, random: &mut Random) -> String {
        let tag = self.fields[index].0;
        let siblings = Vec::from_iter((0..self.fields.len()).filter(|&other| self.fields[other].0 == tag));
        let sibling = random.pick(&siblings);
        match (random.below(8), self.kind, &mut self.fields[index].1) {
            (_, Kind::Opset, Field::Int(version)) => {
                *version = 7 + random.below(20) as i64;
                format!("is {version}")
            }
            (0, ..) | (_, _, Field::Message(_)) => {
                self.fields.remove(index);
                "is removed".into()
            }
            (1, ..) => {
                self.fields.insert(index, self.fields[index].clone());
                "is repeated".into()
            }
            (2..5, Kind::Node, _) => {
                self.fields.swap(index, sibling);
                format!("is swapped, at {index} and {sibling}")
            }
            (_, _, Field::Int(number)) => {
                *number = random.int();
                format!("is {number}")
            }
            (_, _, Field::Fixed(_, bytes)) => {
                let number = random.float();
                bytes[..4].copy_from_slice(&number.to_le_bytes());
                format!("is {number}")
            }
            (_, Kind::Tensor, Field::Bytes(bytes)) if tag == 9 && !bytes.is_empty() => {
                let number = random.int();
                let word = random.below(bytes.len().div_ceil(8));
                bytes[8 * word..].iter_mut().zip(number.to_le_bytes()).for_each(|(byte, new)| *byte = new);
                format!("has {number} as word {word}")
            }
            (_, Kind::Tensor, Field::Bytes(bytes)) if matches!(tag, 5 | 7) && !bytes.is_empty() => {
                let number = random.int();
                let mut rest = &bytes[..];
                take_varint(&mut rest);
                *bytes = [&proto::varint(number), rest].concat();
                format!("begins with {number}")
            }
            (_, _, Field::Bytes(bytes)) => {
                bytes.clear();
                format!("is empty, at {index}")
            }
        }
    }
}

/// The same shape, with another dtype or with other values.
fn revalued(input: &Tensor, random: &mut Random) -> cltensor::Result<Tensor> {
    let changed =
        if random.one_in(4) { input.to_dtype(random.pick(&ELEMENT_TYPES).0)? } else { with_value(input, random)? };
    // As a size, -1 in a u32 is honest work for minutes.
    let is_slow = |value: &f64| (1e6..1e12).contains(&value.abs());
    Ok(if changed.to_dtype(DType::F64)?.to_vec()?.iter().any(is_slow) { input.clone() } else { changed })
}

/// With one element or all of them replaced.
fn with_value(input: &Tensor, random: &mut Random) -> cltensor::Result<Tensor> {
    let host = Device::cpu();
    let value = match input.dtype() {
        dtype if dtype.is_float() => Tensor::from_slice(&[random.float()], [], &host)?,
        DType::I64 => Tensor::from_slice(&[random.int()], [], &host)?,
        _ => Tensor::from_slice(&[random.int() as i8], [], &host)?,
    };
    let positions = Tensor::arange(0, input.numel(), 1, DType::I64, &host)?.reshape(input.shape())?;
    let chosen = random.below(input.numel().max(1));
    let is_changed = if random.one_in(4) { positions.ge(0)? } else { positions.eq(chosen)? };
    is_changed.where_cond(value.to_dtype(input.dtype())?, input)
}

fn reshaped(input: &Tensor, random: &mut Random) -> cltensor::Result<Tensor> {
    let mut shape = input.shape().to_vec();
    let axis = random.below(shape.len().max(1));
    match if shape.is_empty() { 0 } else { random.below(6) } {
        0 => shape.insert(axis, random.below(3)),
        1 => drop(shape.remove(axis)),
        2 => shape.truncate(random.below(2)),
        _ => shape[axis] = random.pick(&[0, 0, 1, shape[axis] + 1, shape[axis] / 2]),
    }
    // The old elements, repeated as often as needed.
    let len = shape.iter().product::<usize>() * input.dtype().size();
    let mut bytes = input.to_bytes()?;
    bytes = bytes.repeat(len.div_ceil(bytes.len().max(1)));
    bytes.resize(len, 0);
    Tensor::from_bytes(&bytes, shape, input.dtype(), &Device::cpu())
}

pub struct Mutant {
    pub bytes: Message,
    pub inputs: Tensors,
    pub changes: Vec<String>,
}

impl Mutant {
    pub fn new(original: &[u8], inputs: &Tensors, mut random: Random) -> Mutant {
        // With another number, a loop may rightly go on for ever. So only the shape of one input changes.
        let has_loop = original.windows(6).any(|bytes| bytes == b"\x22\x04Loop");
        let mut tree = Tree::decode(Kind::Model, original);
        let mut inputs = inputs.clone();
        let mut changes = Vec::new();
        let count = if has_loop { 1 } else { 1 + random.below(3) };
        for _ in 0..count {
            if !inputs.is_empty() && (has_loop || random.one_in(2)) {
                let chosen = random.below(inputs.len());
                let (name, input) = inputs.iter_mut().nth(chosen).unwrap();
                let change = if has_loop || random.one_in(2) { reshaped } else { revalued };
                *input = change(input, &mut random).unwrap();
                let values = if input.numel() <= 8 { input.to_string() } else { String::new() };
                changes.push(format!("{name} is {} {:?} {values}", input.dtype(), input.shape()).replace('\n', ""));
            } else if !has_loop {
                let sites = tree.sites();
                changes.push(tree.change(&sites[random.below(sites.len())], &mut random));
            }
        }

        // Each input is declared to have any shape, or becomes a constant, which rewrites and folding then see.
        let Some((_, Field::Message(graph))) = tree.fields.iter_mut().find(|(tag, _)| *tag == 7) else { panic!() };
        graph.fields.retain(|(tag, _)| *tag != 11);
        inputs.retain(|name, input| {
            let element_type = ELEMENT_TYPES.iter().find(|(dtype, _)| *dtype == input.dtype()).unwrap().1;
            if random.one_in(3) {
                let dims = Vec::from_iter(input.shape().iter().map(|&size| size as i64));
                let constant = proto::tensor(name, element_type, &dims).bytes(9, input.to_bytes().unwrap());
                graph.fields.push((5, Field::Bytes(constant.0)));
                changes.push(format!("{name} is a constant"));
                return false;
            }
            graph.fields.push((11, Field::Bytes(proto::port(name, element_type).0)));
            true
        });
        Mutant { bytes: tree.encode(), inputs, changes }
    }
}
