//! Tiny ONNX files, written field by field. The numbers of the fields are those in `onnx.proto`.

use ort::sys::ONNXTensorElementDataType as ElementType;

const FLOAT: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

/// A protobuf message.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn integer(self, field: u64, value: u64) -> Message {
        self.varint(field << 3).varint(value)
    }

    fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn message() -> Message {
    Message::default()
}

/// Each axis is a number, a name, or `?` if it is unknown.
fn port(name: &str, element_type: ElementType, axes: &[&str]) -> Message {
    let axis = |axis: &str| match axis.parse() {
        Ok(size) => message().integer(1, size),
        Err(_) if axis == "?" => message(),
        Err(_) => message().bytes(2, axis),
    };
    let shape = axes.iter().fold(message(), |shape, text| shape.bytes(1, axis(text)));
    let tensor_type = message().integer(1, element_type as u64).bytes(2, shape);
    message().bytes(1, name).bytes(2, message().bytes(1, tensor_type))
}

fn node(operator: &str, inputs: &[&str], output: &str) -> Message {
    inputs.iter().fold(message(), |node, input| node.bytes(1, input)).bytes(2, output).bytes(4, operator)
}

fn model(graph: Message) -> Message {
    message().integer(1, 8).bytes(8, message().integer(2, 17)).bytes(7, graph)
}

/// `sum = x + y` and `difference = x - y`, of matrices with two columns. It has every kind of metadata.
pub fn arithmetic() -> Vec<u8> {
    let graph = message()
        .bytes(1, node("Add", &["x", "y"], "sum"))
        .bytes(1, node("Sub", &["x", "y"], "difference"))
        .bytes(2, "arithmetic")
        .bytes(10, "of the graph")
        .bytes(11, port("x", FLOAT, &["batch", "2"]))
        .bytes(11, port("y", FLOAT, &["?", "2"]))
        .bytes(12, port("sum", FLOAT, &["batch", "2"]))
        .bytes(12, port("difference", FLOAT, &["batch", "2"]));
    let described = model(graph).bytes(2, "by hand").bytes(4, "org.example").integer(5, 7).bytes(6, "of the model");
    let property = |key, value| message().bytes(1, key).bytes(2, value);
    described.bytes(14, property("labels", "cat,dog")).bytes(14, property("rate", "16000")).0
}

/// `y = operator(x)`, of matrices.
pub fn unary(operator: &str, element_type: ElementType) -> Vec<u8> {
    let graph = message()
        .bytes(1, node(operator, &["x"], "y"))
        .bytes(2, "unary")
        .bytes(11, port("x", element_type, &["?", "?"]))
        .bytes(12, port("y", element_type, &["?", "?"]));
    model(graph).0
}

/// `y = operator(x)`, of `f32` matrices.
pub fn unary_f32(operator: &str) -> Vec<u8> {
    unary(operator, FLOAT)
}
