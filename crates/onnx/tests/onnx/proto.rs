//! Writes ONNX files by hand, valid or not. It shares no code with the loader. The numbers are those of `onnx.proto`.

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const STRING: i64 = 8;
pub const BOOL: i64 = 9;
pub const DOUBLE: i64 = 11;

/// The bytes of a protobuf message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn varint(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = number as u64;
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

impl Message {
    /// `wire_type` says how long `content` is.
    pub fn field(mut self, tag: i64, wire_type: i64, content: &[u8]) -> Message {
        self.0.extend(varint(tag << 3 | wire_type));
        self.0.extend_from_slice(content);
        self
    }

    pub fn int(self, tag: i64, value: i64) -> Message {
        self.field(tag, 0, &varint(value))
    }

    pub fn ints(self, tag: i64, values: &[i64]) -> Message {
        values.iter().fold(self, |message, &value| message.int(tag, value))
    }

    pub fn packed(self, tag: i64, values: &[i64]) -> Message {
        self.bytes(tag, Vec::from_iter(values.iter().flat_map(|&value| varint(value))))
    }

    pub fn float(self, tag: i64, value: f32) -> Message {
        self.field(tag, 5, &value.to_le_bytes())
    }

    /// A string, bytes or a message.
    pub fn bytes(self, tag: i64, content: impl AsRef<[u8]>) -> Message {
        let mut message = self.field(tag, 2, &varint(content.as_ref().len() as i64));
        message.0.extend_from_slice(content.as_ref());
        message
    }

    pub fn repeated(self, tag: i64, contents: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Message {
        contents.into_iter().fold(self, |message, content| message.bytes(tag, content))
    }

    /// Adds to a node.
    pub fn attribute(self, attribute: Message) -> Message {
        self.bytes(5, attribute)
    }

    /// Adds to a graph.
    pub fn initializer(self, tensor: Message) -> Message {
        self.bytes(5, tensor)
    }

    /// Adds to a model.
    pub fn functions(self, functions: impl IntoIterator<Item = Message>) -> Message {
        self.repeated(25, functions)
    }
}

fn named(tag: i64, name: &str) -> Message {
    Message::default().bytes(tag, name)
}

/// In a list of names, `_` is an omitted one.
fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name })
}

/// From text such as `y = Add x w`, or `y = local.Twice x` for another domain.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    named(4, operator).bytes(7, domain).repeated(1, names(inputs)).repeated(2, names(outputs))
}

pub fn int_attribute(name: &str, value: i64) -> Message {
    named(1, name).int(20, 2).int(3, value)
}

pub fn ints_attribute(name: &str, values: &[i64]) -> Message {
    named(1, name).int(20, 7).ints(8, values)
}

pub fn float_attribute(name: &str, value: f32) -> Message {
    named(1, name).int(20, 1).float(2, value)
}

pub fn tensor_attribute(name: &str, tensor: Message) -> Message {
    named(1, name).int(20, 4).bytes(5, tensor)
}

pub fn graph_attribute(name: &str, graph: Message) -> Message {
    named(1, name).int(20, 5).bytes(6, graph)
}

/// In a function's body: an attribute that has the value of the call's attribute `source`.
pub fn reference(name: &str, source: &str) -> Message {
    named(1, name).bytes(21, source)
}

/// A tensor with no elements yet.
pub fn tensor(name: &str, element_type: i64, dims: &[i64]) -> Message {
    named(8, name).int(2, element_type).ints(1, dims)
}

pub fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> Message {
    tensor(name, FLOAT, dims).bytes(9, float_bytes(values))
}

pub fn integers(name: &str, dims: &[i64], values: &[i64]) -> Message {
    tensor(name, INT64, dims).packed(7, values)
}

/// Floats in another file, which entries such as `("location", "w.bin")` describe.
pub fn external(name: &str, dims: &[i64], entries: &[(&str, &str)]) -> Message {
    tensor(name, FLOAT, dims).int(14, 1).repeated(13, entries.iter().map(|(key, value)| named(1, key).bytes(2, value)))
}

/// An input or output of any shape.
pub fn port(name: &str, element_type: i64) -> Message {
    named(1, name).bytes(2, Message::default().bytes(1, Message::default().int(1, element_type)))
}

/// Each axis is a size or a name.
pub fn shaped_port(name: &str, element_type: i64, axes: &[&str]) -> Message {
    let dim = |axis: &&str| axis.parse().map_or_else(|_| named(2, axis), |size| Message::default().int(1, size));
    let kind = Message::default().int(1, element_type).bytes(2, Message::default().repeated(1, axes.iter().map(dim)));
    named(1, name).bytes(2, Message::default().bytes(1, kind))
}

pub fn graph_with(inputs: &[Message], nodes: impl IntoIterator<Item = Message>, outputs: &[Message]) -> Message {
    Message::default().repeated(1, nodes).repeated(11, inputs).repeated(12, outputs)
}

/// Its inputs and outputs are floats of any shape.
pub fn graph(inputs: &str, nodes: impl IntoIterator<Item = Message>, outputs: &str) -> Message {
    let ports = |list: &str| Vec::from_iter(names(list).map(|name| port(name, FLOAT)));
    graph_with(&ports(inputs), nodes, &ports(outputs))
}

/// A function of the domain `local`.
pub fn function(name: &str, inputs: &str, nodes: impl IntoIterator<Item = Message>, outputs: &str) -> Message {
    named(1, name).bytes(10, "local").repeated(4, names(inputs)).repeated(5, names(outputs)).repeated(7, nodes)
}

pub fn opset(domain: &str, version: i64) -> Message {
    named(1, domain).int(2, version)
}

pub fn model_of_opset(graph: Message, version: i64) -> Message {
    Message::default().int(1, 10).bytes(7, graph).bytes(8, opset("", version))
}

pub fn model(graph: Message) -> Message {
    model_of_opset(graph, 21)
}
