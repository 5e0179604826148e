//! The messages of `onnx.proto`, with the fields that this crate reads. The decoder skips the others.

use prost::Message;

#[derive(Clone, Message)]
pub(crate) struct ModelProto {
    #[prost(bytes, tag = 2)]
    pub producer_name: Vec<u8>,
    #[prost(bytes, tag = 3)]
    pub producer_version: Vec<u8>,
    #[prost(bytes, tag = 4)]
    pub domain: Vec<u8>,
    #[prost(int64, tag = 5)]
    pub model_version: i64,
    #[prost(bytes, tag = 6)]
    pub doc_string: Vec<u8>,
    #[prost(message, tag = 7)]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = 8)]
    pub opset_import: Vec<OperatorSetId>,
    #[prost(message, repeated, tag = 14)]
    pub metadata_props: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<FunctionProto>,
}

#[derive(Clone, Message)]
pub(crate) struct OperatorSetId {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Clone, Message)]
pub(crate) struct Entry {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}

#[derive(Clone, Message)]
pub(crate) struct FunctionProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = 9)]
    pub opset_import: Vec<OperatorSetId>,
    #[prost(string, tag = 10)]
    pub domain: String,
    /// The attributes that have a default.
    #[prost(message, repeated, tag = 11)]
    pub attribute_proto: Vec<AttributeProto>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Clone, Message)]
pub(crate) struct GraphProto {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<NodeProto>,
    #[prost(bytes, tag = 2)]
    pub name: Vec<u8>,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<TensorProto>,
    #[prost(bytes, tag = 10)]
    pub doc_string: Vec<u8>,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_initializer: Vec<SparseTensorProto>,
}

#[derive(Clone, Message)]
pub(crate) struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

#[derive(Clone, Message)]
pub(crate) struct AttributeProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, tag = 2)]
    pub f: f32,
    #[prost(int64, tag = 3)]
    pub i: i64,
    #[prost(bytes, tag = 4)]
    pub s: Vec<u8>,
    #[prost(message, boxed, tag = 5)]
    pub t: Option<Box<TensorProto>>,
    #[prost(message, boxed, tag = 6)]
    pub g: Option<Box<GraphProto>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes, repeated, tag = 9)]
    pub strings: Vec<Vec<u8>>,
    #[prost(int32, tag = 20)]
    pub r#type: i32,
    /// In a function's body: the attribute of the calling node that gives the value.
    #[prost(string, tag = 21)]
    pub ref_attr_name: String,
    #[prost(message, boxed, tag = 22)]
    pub sparse_tensor: Option<Box<SparseTensorProto>>,
}

// The fields of a `TensorProto` that can have its elements.
pub(super) const FLOAT_DATA: u64 = 4;
pub(super) const INT32_DATA: u64 = 5;
pub(super) const INT64_DATA: u64 = 7;
pub(super) const RAW_DATA: u64 = 9;
pub(super) const DOUBLE_DATA: u64 = 10;
pub(super) const UINT64_DATA: u64 = 11;
/// The tag of [`TensorProto::spans`], which is far from those of the standard.
pub(super) const SPAN_TAG: u64 = 1000;

#[derive(Clone, Message)]
pub(crate) struct TensorProto {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(float, repeated, tag = 4)]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = 5)]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(double, repeated, tag = 10)]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external_data: Vec<Entry>,
    /// 1 means that `external_data` says where the elements are.
    #[prost(int32, tag = 14)]
    pub data_location: i32,
    /// No file has this field. `skim` writes it in place of `raw_data` and of packed lists. So the lists above have
    /// only numbers that the file gives one by one.
    #[prost(message, repeated, tag = 1000)]
    pub spans: Vec<Span>,
}

/// A range of a file's bytes.
#[derive(Clone, Copy, Message)]
pub(crate) struct Span {
    #[prost(uint64, tag = 1)]
    pub start: u64,
    #[prost(uint64, tag = 2)]
    pub len: u64,
    /// The field that they belong to.
    #[prost(uint64, tag = 3)]
    pub tag: u64,
}

#[derive(Clone, Message)]
pub(crate) struct SparseTensorProto {
    #[prost(message, required, tag = 1)]
    pub values: TensorProto,
    #[prost(message, required, tag = 2)]
    pub indices: TensorProto,
    #[prost(int64, repeated, tag = 3)]
    pub dims: Vec<i64>,
}

#[derive(Clone, Message)]
pub(crate) struct ValueInfoProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, tag = 2)]
    pub r#type: Option<TypeProto>,
}

#[derive(Clone, Message)]
pub(crate) struct TypeProto {
    #[prost(message, tag = 1)]
    pub tensor_type: Option<TensorType>,
}

#[derive(Clone, Message)]
pub(crate) struct TensorType {
    #[prost(int32, tag = 1)]
    pub elem_type: i32,
    #[prost(message, tag = 2)]
    pub shape: Option<TensorShapeProto>,
}

#[derive(Clone, Message)]
pub(crate) struct TensorShapeProto {
    #[prost(message, repeated, tag = 1)]
    pub dim: Vec<Dimension>,
}

#[derive(Clone, Message)]
pub(crate) struct Dimension {
    #[prost(int64, optional, tag = 1)]
    pub dim_value: Option<i64>,
    #[prost(string, tag = 2)]
    pub dim_param: String,
}
