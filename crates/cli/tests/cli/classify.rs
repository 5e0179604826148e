use std::fs;
use std::path::Path;

use image::RgbImage;

use crate::fixtures::rings;
use crate::{cltensor, run, run_with_input};

fn save_rings(path: &Path) {
    RgbImage::from_raw(400, 300, rings()).unwrap().save(path).unwrap();
}

#[test]
fn pictures_come_from_files_and_standard_input_and_one_that_fails_does_not_stop_the_others() {
    let folder = tempfile::tempdir().unwrap();
    save_rings(&folder.path().join("first.png"));
    RgbImage::new(9000, 1).save(folder.path().join("narrow.png")).unwrap();
    fs::write(folder.path().join("text.jpg"), "no picture").unwrap();
    let mut classify = cltensor(&["classify", "absent.png", "first.png", "narrow.png", "text.jpg", "-", "--top", "2"]);
    let png = fs::read(folder.path().join("first.png")).unwrap();
    let outcome = run_with_input(classify.current_dir(&folder), &png);

    let lines = Vec::from_iter(outcome.stdout.lines());
    let [_, best, second, ..] = lines[..] else { panic!("{outcome:?}") };
    assert_eq!(lines, ["first.png", best, second, "-", best, second]);
    assert!(best.ends_with("%  mixing bowl"), "{best} is not the label of PyTorch's highest logit");
    for words in ["absent.png", "narrow.png: a picture of 9000 x 1", "text.jpg"] {
        outcome.assert_refused(words);
    }
    assert!(outcome.stderr.ends_with("3 of 5 pictures failed\n"), "{outcome:?}");
}

#[test]
fn a_mistake_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let classify = |arguments: &[&str]| run(cltensor(&["classify"]).args(arguments).current_dir(&folder));
    save_rings(&folder.path().join("good.png"));
    fs::write(folder.path().join("short.png"), &fs::read(folder.path().join("good.png")).unwrap()[..1000]).unwrap();
    fs::write(folder.path().join("text.jpg"), "no picture").unwrap();
    for wrong in ["short.png", "text.jpg", "absent.png"] {
        classify(&[wrong]).assert_refused(&format!("cannot read {wrong} as a PNG or JPEG"));
    }
    classify(&["-"]).assert_refused("cannot read the picture as a PNG or JPEG");
    classify(&[]).assert_refused("<PICTURE>");
    classify(&["good.png", "--model", "."]).assert_refused("config.json");
}
