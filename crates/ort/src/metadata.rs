//! `OrtModelMetadata`: what a model's file says about it.

use std::ffi::{CStr, c_char};
use std::ptr;

use cltensor_onnx::Metadata;
use ort::sys::OrtModelMetadata;

use crate::allocator::Allocator;
use crate::boundary::{Handle, Out, calls};
use crate::error::Result;
use crate::session::Session;

impl Handle for Metadata {
    type Opaque = OrtModelMetadata;
}

fn give(text: &str, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
    out.set(allocator.string(text)?);
    Ok(())
}

calls!(
    fn SessionGetModelMetadata(session: &Session, out: Out<*mut OrtModelMetadata>) -> Result<()> {
        out.set(session.metadata().into_raw());
        Ok(())
    }

    fn ReleaseModelMetadata(_metadata: Box<Metadata>) {}

    fn ModelMetadataGetProducerName(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
        give(&metadata.producer, allocator, out)
    }

    fn ModelMetadataGetGraphName(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
        give(&metadata.graph_name, allocator, out)
    }

    fn ModelMetadataGetDomain(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
        give(&metadata.domain, allocator, out)
    }

    fn ModelMetadataGetDescription(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
        give(&metadata.description, allocator, out)
    }

    fn ModelMetadataGetGraphDescription(
        metadata: &Metadata,
        allocator: Allocator,
        out: Out<*mut c_char>,
    ) -> Result<()> {
        give(&metadata.graph_description, allocator, out)
    }

    fn ModelMetadataGetVersion(metadata: &Metadata, out: Out<i64>) -> Result<()> {
        out.set(metadata.version);
        Ok(())
    }

    fn ModelMetadataLookupCustomMetadataMap(
        metadata: &Metadata,
        allocator: Allocator,
        key: &CStr,
        out: Out<*mut c_char>,
    ) -> Result<()> {
        match metadata.properties.get(&*key.to_string_lossy()) {
            Some(value) => out.set(allocator.string(value)?),
            None => out.set(ptr::null_mut()),
        }
        Ok(())
    }

    fn ModelMetadataGetCustomMetadataMapKeys(
        metadata: &Metadata,
        allocator: Allocator,
        keys: Out<*mut *mut c_char>,
        count: Out<i64>,
    ) -> Result<()> {
        let properties = &metadata.properties;
        if properties.is_empty() {
            // The caller frees no empty array.
            keys.set(ptr::null_mut());
        } else {
            keys.set(allocator.strings(properties.keys().map(String::as_str))?);
        }
        count.set(properties.len() as i64);
        Ok(())
    }
);
