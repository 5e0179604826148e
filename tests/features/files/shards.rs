//! A model in several safetensors files, opened by its index.

use std::fs;
use std::path::Path;

use cltensor::io::{self, Safetensors};
use cltensor::{Device, Result};

use super::{assert_fails, byte};

/// The shard `one` holds `a` and `b`, and `two` holds `c` and another `b`.
fn write_shards(folder: &Path) -> Result<()> {
    Safetensors::write(folder.join("one"), [("a", &byte(1)), ("b", &byte(2))], [("shard", "1")])?;
    Safetensors::write(folder.join("two"), [("b", &byte(3)), ("c", &byte(4))], [("shard", "2"), ("format", "pt")])
}

fn open(folder: &Path, weight_map: &str) -> Result<Safetensors> {
    let index = format!("{{\r\n \"metadata\": {{\"total_size\": 3}},\r\n \"weight_map\": {{{weight_map}}}\r\n}}\r\n");
    fs::write(folder.join("index.json"), index).unwrap();
    Safetensors::open(folder.join("index.json"))
}

fn values(model: &Safetensors) -> Result<Vec<u8>> {
    model.entries().map(|entry| model.tensor(entry.name(), &Device::cpu())?.item()).collect()
}

#[test]
fn an_index_opens_every_shard_and_decides_between_them() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_shards(folder)?;
    assert_eq!(values(&open(folder, r#""c": "two", "a": "one", "b": "./one""#)?)?, [1, 2, 4]);
    let model = open(folder, r#""b": "two", "a": "one""#)?;
    assert_eq!(values(&model)?, [1, 3, 4], "with c, which the index leaves out");
    assert_eq!((&model.metadata()["shard"][..], &model.metadata()["format"][..]), ("1", "pt"));

    let index = folder.join("index.json");
    fs::write(&index, format!("\u{FEFF}{}", fs::read_to_string(&index).unwrap())).unwrap();
    assert_eq!(io::read_safetensors(&index, &Device::cpu())?["b"].item::<u8>()?, 3);
    Ok(())
}

#[test]
fn an_index_that_does_not_match_its_shards_is_refused() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    write_shards(folder.path())?;
    fs::write(folder.path().join("pointer"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    let cases = [
        (r#""a": "two""#, "\"a\": its shard \"two\" has no tensor of this name"),
        (r#""a": "one", "c": "two""#, "\"b\": two members have this name"),
        (r#""b": "one", "b": "two""#, "\"b\": the index has this name twice"),
        (r#""a": "one", "d": "absent""#, "absent: "),
        (r#""a": "pointer""#, "pointer: it is a Git LFS pointer"),
        (r#""a": "index.json""#, "it is JSON"),
        (r#""a": 1"#, "the index is malformed"),
    ];
    for (weight_map, expected) in cases {
        assert_fails(open(folder.path(), weight_map), expected);
    }
    Ok(())
}

#[test]
fn a_shard_name_cannot_lead_out_of_the_folder() -> Result<()> {
    let outer = tempfile::tempdir().unwrap();
    let inner = outer.path().join("inner");
    fs::create_dir(&inner).unwrap();
    write_shards(outer.path()).and_then(|()| write_shards(&inner))?;
    let absolute = outer.path().join("one");
    for name in ["../one", "./x/../../one", absolute.to_str().unwrap(), "..\\one", "C:one", "one\0"] {
        let weight_map = format!("\"a\": {}", serde_json::Value::from(name));
        assert_fails(open(&inner, &weight_map), "is not a name in the index's folder");
    }
    assert_eq!(values(&open(outer.path(), r#""a": "inner/one""#)?)?, [1, 2]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn the_links_of_hugging_faces_cache_are_followed() -> Result<()> {
    let cache = tempfile::tempdir().unwrap();
    let [blobs, snapshot] = ["blobs", "snapshots/commit"].map(|name| cache.path().join(name));
    fs::create_dir(&blobs).and_then(|()| fs::create_dir_all(&snapshot)).unwrap();
    write_shards(&blobs)?;
    fs::write(blobs.join("hash"), r#"{"weight_map": {"b": "1.safetensors", "c": "2.safetensors"}}"#).unwrap();
    for (blob, name) in [("one", "1.safetensors"), ("two", "2.safetensors"), ("hash", "index.json")] {
        std::os::unix::fs::symlink(format!("../../blobs/{blob}"), snapshot.join(name)).unwrap();
    }
    assert_eq!(values(&Safetensors::open(snapshot.join("index.json"))?)?, [1, 2, 4]);
    Ok(())
}
