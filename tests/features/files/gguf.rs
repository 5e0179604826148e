//! GGUF's header, its limits and its shards. `tests/products` has the quantised formats.

use cltensor::io::{Gguf, GgufArray, GgufValue};
use cltensor::{DType, Device, Error, Parameters, Result, Tensor, value_and_grad};

use super::{LITTLE_MEMORY, assert_fails, file_of};
use crate::common::child::{Child, role};
use crate::common::{self, random::Random};

const F32: u32 = 0;
const Q8_0: u32 = 8;

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&text(name)[..], &kind.to_le_bytes(), value].concat()
}

fn array(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

/// The sizes are in the file's order.
fn tensor(name: &str, sizes: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let listed: Vec<u8> = sizes.iter().flat_map(|size| size.to_le_bytes()).collect();
    [&text(name)[..], &(sizes.len() as u32).to_le_bytes(), &listed, &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

fn aligned(alignment: usize, keys: &[Vec<u8>], tensors: &[Vec<u8>], data: &[u8]) -> Vec<u8> {
    let counts = [tensors.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut file = [b"GGUF\x03\0\0\0", &counts[..], &keys.concat(), &tensors.concat()].concat();
    file.resize(file.len().next_multiple_of(alignment), 0);
    [&file, data].concat()
}

fn gguf(keys: &[Vec<u8>], tensors: &[Vec<u8>], data: &[u8]) -> Vec<u8> {
    aligned(32, keys, tensors, data)
}

fn floats(count: usize) -> Vec<u8> {
    (0..count).flat_map(|number| (number as f32).to_le_bytes()).collect()
}

fn open(bytes: &[u8]) -> Result<Gguf> {
    let file = file_of(bytes);
    let mut result = None;
    let memory = crate::allocator::measure(|| result = Some(Gguf::open(file.path()))).peak;
    assert!(memory < LITTLE_MEMORY, "{memory} bytes were allocated");
    result.unwrap()
}

/// Every type of value, and tensors of floats and of blocks.
fn sample() -> Vec<u8> {
    let nested = array(9, 2, &[array(3, 1, &[0xFE, 0xFF]), array(8, 0, &[])].concat());
    let mut keys = Vec::from_iter(
        [0, 1, 2, 3, 4, 5, 7, 10, 11]
            .into_iter()
            .zip([1, 1, 2, 2, 4, 4, 1, 8, 8])
            .map(|(kind, size): (u32, usize)| key(&format!("ones{kind}"), kind, &vec![0xFF; size])),
    );
    keys.extend([
        key("f32", 6, &0.5f32.to_le_bytes()),
        key("f64", 12, &0.1f64.to_le_bytes()),
        key("名前", 8, &text("a\n\0б")),
        key("tokens", 9, &array(8, 2, &[text("x"), text("")].concat())),
        key("nested", 9, &nested),
    ]);
    // A scale of 0.5, and levels from -16.
    let block = Vec::from_iter([0, 0x38].into_iter().chain((-16..16i8).map(|level| level as u8)));
    let data = [floats(8), block.repeat(2)].concat();
    gguf(&keys, &[tensor("b", &[32, 1, 2], Q8_0, 32), tensor("a", &[3, 2], F32, 0)], &data)
}

#[test]
fn metadata_keeps_its_types_and_shapes_are_reversed() {
    use GgufValue::*;
    for version in [2, 3] {
        let mut bytes = sample();
        bytes[4] = version;
        let file = open(&bytes).unwrap();
        let ones = [0, 1, 2, 3, 4, 5, 7, 10, 11].map(|kind| file.metadata()[&format!("ones{kind}")].clone());
        assert_eq!(ones, [U8(255), I8(-1), U16(65535), I16(-1), U32(!0), I32(-1), Bool(true), U64(!0), I64(-1)]);
        assert_eq!([&ones[2], &ones[3], &ones[7]].map(GgufValue::as_u64), [Some(65535), None, Some(u64::MAX)]);
        assert_eq!([&ones[1], &ones[6], &ones[7]].map(GgufValue::as_i64), [Some(-1), None, None]);
        assert_eq!((ones[6].as_bool(), ones[0].as_bool()), (Some(true), None));
        let value = |name: &str| &file.metadata()[name];
        assert_eq!(["f32", "f64", "ones5"].map(|name| value(name).as_f64()), [Some(0.5), Some(0.1), Some(-1.0)]);
        assert_eq!(
            (value("名前").as_str(), value("tokens").as_strings().unwrap()),
            (Some("a\n\0б"), &["x".into(), "".into()][..])
        );
        assert_eq!(
            *value("nested"),
            Array(GgufArray::Array(vec![GgufArray::I16(vec![-2]), GgufArray::String(vec![])]))
        );

        let listed = Vec::from_iter(file.entries().map(|entry| (entry.name(), entry.shape(), entry.stored_dtype())));
        assert_eq!(listed, [("a", &[2, 3][..], "F32"), ("b", &[2, 1, 32], "Q8_0")]);
        let [a, b] = ["a", "b"].map(|name| file.tensor(name, &Device::cpu()).unwrap());
        assert_eq!((a.shape(), a.to_vec::<f32>().unwrap()), (&[2, 3][..], vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0]));
        let levels = Vec::from_iter((-16..16i8).map(|level| f32::from(level) / 2.0));
        assert_eq!((b.shape(), b.to_vec::<f32>().unwrap()), (&[2, 1, 32][..], levels.repeat(2)));
        assert_eq!(file.weight("a", &Device::cpu()).unwrap().quantization(), None);
        assert_fails(file.tensor("c", &Device::cpu()), "no tensor has this name");
    }
}

#[test]
fn the_alignment_is_the_files_own() {
    let with = |alignment: u32| [key("general.alignment", 4, &alignment.to_le_bytes())];
    for alignment in [1, 8, 256] {
        let file =
            open(&aligned(alignment, &with(alignment as u32), &[tensor("a", &[1], F32, 256)], &floats(65))).unwrap();
        assert_eq!(file.tensor("a", &Device::cpu()).unwrap().item::<f32>().unwrap(), 64.0);
    }
    for alignment in [0, 24] {
        assert_fails(open(&gguf(&with(alignment), &[], &[])), "not a power of two");
    }
}

#[test]
fn a_format_that_cannot_be_read_blocks_only_its_tensor() {
    let tensors = [
        tensor("known", &[256], 16, 0),
        tensor("new", &[256], 99, 96),
        tensor("ragged", &[48], Q8_0, 128),
        tensor("fine", &[2], F32, 192),
    ];
    let file = open(&gguf(&[], &tensors, &floats(50))).unwrap();
    for (name, words) in [("known", "IQ2_XXS cannot be read"), ("new", "unknown format 99"), ("ragged", "rows of 48")] {
        assert_eq!(file.entry(name).unwrap().dtype(), None);
        assert_fails(file.tensor(name, &Device::cpu()), words);
        assert_fails(file.weight(name, &Device::cpu()), words);
    }
    assert_eq!(file.entry("fine").unwrap().dtype(), Some(DType::F32));
    assert_eq!(file.tensor("fine", &Device::cpu()).unwrap().to_vec::<f32>().unwrap(), [48.0, 49.0]);
}

#[test]
fn a_damaged_header_is_refused_in_little_memory() {
    let changed = |at: usize, bytes: &[u8]| {
        let mut file = sample();
        file[at..at + bytes.len()].copy_from_slice(bytes);
        file
    };
    let of_key = |kind: u32, value: &[u8]| gguf(&[key("k", kind, value)], &[], &[]);
    let of_tensors = |tensors: &[Vec<u8>]| gguf(&[], tensors, &floats(32));
    let deep = [array(9, 1, &[]).repeat(5000), array(0, 0, &[])].concat();
    let cases = [
        (changed(0, b"\x01\x02"), "not a GGUF file"),
        (changed(4, &[1]), "version 1 of GGUF"),
        (changed(4, &[4]), "version 4 of GGUF"),
        (changed(4, &[0, 0, 0, 3]), "big-endian"),
        (changed(8, &[0xFF; 8]), "tensors, and the limit is 65536"),
        (changed(16, &[1, 0, 1]), "65537 keys"),
        (changed(24, &[0xFF; 8]), "cut off or damaged"),
        (gguf(&[key(&"k".repeat(65_536), 0, &[0])], &[], &[]), "a name has 65536 bytes"),
        (of_key(13, &[0]), "\"k\": it has a value of the unknown type 13"),
        (of_key(9, &array(13, 0, &[])), "an array of the unknown type 13"),
        (of_key(9, &array(8, u64::MAX, &[])), "\"k\": the header needs"),
        (of_key(9, &array(10, 1 << 61, &[])), "cut off or damaged"),
        (of_key(8, &(1u64 << 40).to_le_bytes()), "cut off or damaged"),
        (of_key(9, &deep), "nested more than 8 deep"),
        (gguf(&[key("k", 0, &[1]), key("k", 0, &[1])], &[], &[]), "this key twice"),
        (of_tensors(&[tensor("a", &[1], F32, 0), tensor("a", &[1], F32, 32)]), "two members have this name"),
        (of_tensors(&[tensor("a", &[1; 65], F32, 0)]), "65 axes"),
        (of_tensors(&[tensor("a", &[1 << 32, 1 << 32], F32, 0)]), "cut off or damaged"),
        (of_tensors(&[tensor("a", &[1], F32, u64::MAX - 31)]), "cut off or damaged"),
        (of_tensors(&[tensor("a", &[1], F32, 4)]), "no multiple of the alignment"),
        (
            of_tensors(&[tensor("a", &[1], F32, 32), tensor("b", &[9], F32, 0)]),
            "\"a\": its data overlaps that of \"b\"",
        ),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS pointer"),
        (b"tjgg\x03\0\0\0".to_vec(), "a GGML model"),
    ];
    for (bytes, words) in cases {
        assert_fails(open(&bytes), words);
    }
    let whole = sample();
    (4..whole.len()).for_each(|length| drop(assert_fails(open(&whole[..length]), "cut off")));

    let long = file_of(&of_key(8, &200_000_000u64.to_le_bytes()));
    long.as_file().set_len(1 << 28).unwrap();
    assert_fails(Gguf::open(long.path()), "the limit is 100000000");
}

#[test]
fn any_change_of_a_file_gives_an_error_or_what_it_lists() {
    let rounds = std::env::var("TEST_FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap());
    let mut random = Random(13);
    let mut opened = 0;
    for _ in 0..rounds {
        let mut bytes = sample();
        for _ in 0..=random.below(3) {
            let at = random.below(bytes.len());
            let any = random.bits() as u8;
            let end = bytes.len().min(at + random.pick(&[1, 1, 1, 4, 8]));
            bytes[at..end].fill(random.pick(&[0, 1, 9, 0x80, 0xFF, any]));
        }
        match open(&bytes) {
            Err(error) => drop(assert_fails::<()>(Err(error), "")),
            Ok(file) => {
                opened += 1;
                for entry in file.entries() {
                    let read = file.tensor(entry.name(), &Device::cpu()).ok();
                    let listed = entry.dtype().map(|dtype| (entry.shape(), dtype));
                    assert_eq!(read.as_ref().map(|tensor| (tensor.shape(), tensor.dtype())), listed);
                }
            }
        }
    }
    assert!(opened > rounds / 20 && opened < rounds, "{opened} opened");
}

#[test]
fn any_shard_opens_the_whole_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = |place: u16| folder.path().join(format!("a-b-{:05}-of-00003.gguf", place + 1));
    let write = |place: u16, claimed: u16, name: &str, total: i32| {
        let keys = [
            key("split.no", 2, &claimed.to_le_bytes()),
            key("split.count", 2, &[3, 0]),
            key("split.tensors.count", 5, &total.to_le_bytes()),
        ];
        std::fs::write(path(place), gguf(&keys, &[tensor(name, &[place.into()], F32, 0)], &floats(2))).unwrap();
    };
    (0..3).for_each(|place| write(place, place, &format!("t{place}"), 3));
    for place in 0..3 {
        let model = Gguf::open(path(place)).unwrap();
        assert_eq!((model.entries().len(), model.metadata()["split.no"].as_u64()), (3, Some(0)));
        assert_eq!(model.tensor("t2", &Device::cpu()).unwrap().to_vec::<f32>().unwrap(), [0.0, 1.0]);
    }
    write(0, 0, "t0", 4);
    assert_fails(Gguf::open(path(0)), "has 4 tensors, but its shards hold 3");
    write(2, 2, "t0", 4);
    assert_fails(Gguf::open(path(0)), "two members have this name");
    write(2, 1, "t2", 4);
    assert_fails(Gguf::open(path(0)), "00003-of-00003.gguf: its metadata does not say that it is shard 3 of 3");
    std::fs::rename(path(1), folder.path().join("renamed.gguf")).unwrap();
    assert_fails(Gguf::open(path(0)), "00002-of-00003.gguf: ");
    assert_fails(Gguf::open(folder.path().join("renamed.gguf")), "must end in -00002-of-00003.gguf");
}

#[test]
fn floats_beyond_the_largest_buffer_are_split() -> Result<()> {
    if role().is_none() {
        match Device::open("opencl").is_ok() && common::shim::shim_path().is_some() {
            true => _ = Child::this_test().with_shim(&[("max_allocation", 1 << 20)]).keeping_no_programs().run(),
            false => common::skip("there is no OpenCL device, or no C compiler for the shim"),
        }
        return Ok(());
    }
    // Each element is its own position, and a buffer holds 1024 rows.
    let device = Device::open("opencl")?;
    let rows = 2500;
    let file = file_of(&gguf(&[], &[tensor("a", &[256, rows as u64], F32, 0)], &floats(rows * 256)));
    let weight = Gguf::open(file.path())?.weight("a", &device)?;
    assert_eq!((weight.shape(), weight.bytes(), weight.state_dict()?.len()), (&[rows, 256][..], rows * 1024, 3));

    let picks = [2499, 0, 1024, 1023, 2048];
    let line = |row: usize| (row * 256..).take(256).map(|at| at as f32);
    let embed = |picks: &[usize]| {
        Tensor::from_vec(Vec::from_iter(picks.iter().map(|&row| row as i32)), [picks.len()], &device)?
            .embedding(&weight)
    };
    assert!(embed(&picks)?.to_vec::<f32>()?.into_iter().eq(picks.into_iter().flat_map(line)));
    assert!(matches!(embed(&[rows]), Err(Error::Index { .. })));
    for row in picks {
        assert!(weight.row(row)?.to_vec::<f32>()?.into_iter().eq(line(row)));
    }

    let x = Tensor::from_vec(Vec::from_iter((0..256).map(|at| f32::from(at == 7))), [256], &device)?;
    let bias = Tensor::from_vec(Vec::from_iter((0..rows).map(|row| row as f32)), [rows], &device)?;
    assert!(
        x.linear(&weight, Some(&bias))?.to_vec::<f32>()?.into_iter().eq((0..rows).map(|row| (257 * row + 7) as f32))
    );
    let (_, gradient) = value_and_grad(&weight, |weight| x.linear(weight, None)?.sum(..))?;
    assert_eq!(gradient.row(1500)?.to_vec::<f32>()?, x.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn three_axes_are_a_weight_for_each_expert() -> Result<()> {
    let weight = open(&sample())?.weight("b", &Device::cpu())?;
    assert_eq!((weight.shape(), weight.quantization()), (&[2, 1, 32][..], Some(cltensor::Quantization::Q8_0)));
    let levels = (-16..16).map(|level| level as f32 / 2.0);
    assert_eq!(weight.to_tensor(DType::F32)?.to_vec::<f32>()?, Vec::from_iter(levels.clone().chain(levels)));
    let four_axes = open(&gguf(&[], &[tensor("b", &[32, 1, 1, 1], Q8_0, 0)], &[0; 34]))?;
    assert_fails(four_axes.weight("b", &Device::cpu()), "a weight is a matrix");
    Ok(())
}
