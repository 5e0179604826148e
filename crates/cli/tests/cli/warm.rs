use crate::{cltensor, run};

#[test]
fn a_second_run_finds_every_program_in_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let warm = || run(cltensor(&["warm", "--quantization", "q8_0"]).env("CLTENSOR_CACHE_DIR", cache.path()));
    let first = warm();
    if cltensor::Device::best().unwrap() == cltensor::Device::cpu() {
        return assert!(first.into_stdout().contains("no programs"));
    }
    assert!(first.stderr.contains("compiling program 1: ") && first.stderr.contains("Q8_0"), "{first:?}");
    assert!(warm().into_stdout().contains("compiled 0 programs"));
    run(cltensor(&["warm"]).env("CLTENSOR_CACHE_DIR", "/dev/null/none")).assert_refused("/dev/null/none");
}

#[test]
fn a_wrong_type_or_format_is_named() {
    run(&mut cltensor(&["warm", "--dtype", "f32,i32"])).assert_refused("i32");
    let outcome = run(&mut cltensor(&["warm", "--quantization", "Q9"]));
    assert!(outcome.stderr.contains("Q9") && outcome.stderr.contains("Q4_K"), "{outcome:?}");
}
