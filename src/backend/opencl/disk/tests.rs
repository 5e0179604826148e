//! The cache folder on its own. `tests/drivers/cache.rs` has it under a real driver.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use super::*;

fn folder() -> (tempfile::TempDir, CacheFolder) {
    let parent = tempfile::tempdir().unwrap();
    let cache = CacheFolder::at(parent.path().join("cache"));
    (parent, cache)
}

fn age(path: &Path, seconds: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn every_truncation_and_every_changed_byte_is_a_miss() {
    let (_parent, cache) = folder();
    cache.write("file", b"some contents").unwrap();
    assert_eq!(cache.read("file").unwrap(), b"some contents");
    let path = cache.path().join("file");
    let whole = fs::read(&path).unwrap();
    for place in 0..whole.len() {
        let mut changed = whole.clone();
        changed[place] ^= 0x10;
        for damaged in [&whole[..place], &changed] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.read("file"), None, "at {place}");
        }
    }
}

#[test]
fn a_program_under_another_key_is_a_miss() {
    let (_parent, cache) = folder();
    cache.write_program("key and more", b"binary");
    fs::rename(cache.path().join(program_name("key and more")), cache.path().join(program_name("key"))).unwrap();
    assert_eq!(cache.read_program("key"), None);
}

#[test]
fn only_its_user_can_write_a_file_and_any_other_is_ignored() {
    let (_parent, cache) = folder();
    cache.write("file", b"code").unwrap();
    let path = cache.path().join("file");
    assert_eq!(
        [cache.path(), &path].map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777),
        if fs::metadata(&path).unwrap().uid() == ROOT { [0o755, 0o644] } else { [0o700, 0o600] }
    );
    fs::set_permissions(&path, fs::Permissions::from_mode(0o620)).unwrap();
    assert_eq!(cache.read("file"), None);

    cache.write("file", b"code").unwrap();
    // Only root can give a file away.
    if std::os::unix::fs::chown(&path, Some(65_534), None).is_ok() {
        assert_eq!(cache.read("file"), None);
    }
}

#[test]
fn the_programs_least_recently_used_go_and_other_files_stay() {
    let (_parent, cache) = folder();
    let cache = CacheFolder { capacity: 3500, ..cache };
    for (key, seconds) in [("a", 30), ("b", 20), ("c", 10)] {
        cache.write_program(key, &[0; 1000]);
        age(&cache.path().join(program_name(key)), seconds);
    }
    let others = [("notes.txt", 9999), (".cltensor-unfinished-old", 9999), (".cltensor-unfinished-new", 5)];
    for (name, seconds) in others {
        fs::write(cache.path().join(name), [0; 5000]).unwrap();
        age(&cache.path().join(name), seconds);
    }
    assert!(cache.read_program("a").is_some());
    cache.write_program("d", &[0; 1000]);
    assert_eq!(["a", "b", "c", "d"].map(|key| cache.read_program(key).is_some()), [true, false, true, true]);
    assert_eq!(others.map(|(name, _)| cache.path().join(name).exists()), [true, false, true]);
}

#[test]
fn the_files_of_writers_killed_in_quick_succession_do_not_pile_up() {
    let (_parent, cache) = folder();
    for _ in 0..3 * MOST_UNFINISHED {
        cache.unfinished_file().unwrap().keep().unwrap();
    }
    cache.write("tuning", b"speeds").unwrap();
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), MOST_UNFINISHED + 1);
}

/// A limit on file size stops the write half way: by an error as a full disk would, or else by a fatal signal.
#[test]
fn a_full_disk_or_a_kill_in_mid_write_leaves_the_old_file_whole() {
    const FOLDER: &str = "FOLDER_TO_OVERFILL";
    if let Some(path) = std::env::var_os(FOLDER) {
        return assert!(CacheFolder::at(path).write("file", &[1; 1 << 20]).is_err());
    }
    let (_parent, cache) = folder();
    cache.write("file", b"old").unwrap();
    for (signal, survives, files) in [("trap '' XFSZ", true, 1), ("ulimit -c 0", false, 2)] {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{signal}; ulimit -f 64; exec \"$0\" --exact \"$1\"")]).env(FOLDER, cache.path());
        shell.arg(std::env::current_exe().unwrap()).arg(std::thread::current().name().unwrap());
        assert_eq!(shell.output().unwrap().status.success(), survives);
        assert_eq!((cache.read("file").unwrap(), fs::read_dir(cache.path()).unwrap().count()), (b"old".into(), files));
    }
}
