use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};

use super::*;

/// Each line is an entry: its kind as tar writes it, its name, and a link's target or the contents.
fn archive(listing: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for line in listing.lines() {
        let Some((name, rest)) = line.get(2..).and_then(|it| it.split_once(' ')) else { continue };
        let field = |it: &str| std::array::from_fn(|at| *it.as_bytes().get(at).unwrap_or(&0));
        let contents = if line.starts_with('0') { rest.as_bytes() } else { &[] };
        let mut header = tar::Header::new_gnu();
        let raw = header.as_old_mut();
        // An absolute name would be outside of what these tests can check.
        (raw.linkflag[0], raw.name, raw.linkname) =
            (line.as_bytes()[0], field(name.trim_start_matches('/')), field(rest));
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn unpack(bytes: &[u8], unpacker: Unpacker) -> Result<Unpacked> {
    entries::unpack(&mut &*bytes, unpacker, Staging::default())
}

fn names(root: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    entries.map(|it| local::relative(root, it.unwrap().path()).display().to_string()).collect()
}

#[test]
fn git_and_outward_links_are_refused_and_cost_no_other_entry() {
    let root = tempfile::tempdir().unwrap();
    let listing = "0 a/.GIT/hooks/x 1\n2 out ../x\n2 abs /etc\n2 hooks .git\n5 d \n2 in d\n\
        0 in/through 1\n0 ../up 1\n1 twin absent\n0 ./d/f 1\n1 g d/f";
    let unpacked = unpack(&archive(listing), Unpacker::new(root.path())).unwrap();
    let failed: Vec<_> = unpacked.failures.iter().map(|it| it.0.to_str().unwrap()).collect();
    assert_eq!(failed, ["a/.GIT/hooks/x", "out", "abs", "hooks", "in/through", "../up", "twin"]);
    assert_eq!(names(root.path()), ["d", "d/f", "g", "in"]);
}

#[test]
fn the_caller_decides_on_each_entry_once_it_has_arrived() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("both"), "ours").unwrap();
    let unpacker = Unpacker::new(root.path()).decide(|entry| {
        match &*fs::read_to_string(entry.staged).unwrap() {
            "theirs" => Placement::SaveAs(entry.path.with_extension("theirs")),
            "skip" => Placement::Skip,
            _ => Placement::Refuse("not asked for".into()),
        }
    });
    let unpacked = unpack(&archive("0 both theirs\n0 a/b skip\n0 c/d other"), unpacker).unwrap();
    assert_eq!(unpacked.check().unwrap_err().to_string(), "cannot save c/d: not asked for");
    assert_eq!(names(root.path()), ["both", "both.theirs"]);
    assert_eq!(fs::read(root.path().join("both")).unwrap(), b"ours");
}

#[test]
fn a_stream_that_breaks_anywhere_leaves_the_old_file_or_the_new() {
    let (root, new) = (tempfile::tempdir().unwrap(), "n".repeat(2000));
    let bytes = archive(&format!("0 f {new}"));
    for length in (0..bytes.len()).step_by(97) {
        fs::write(root.path().join("f"), "old").unwrap();
        assert!(unpack(&bytes[..length], Unpacker::new(root.path())).is_err(), "{length}");
        assert!(["old", &new].contains(&&*fs::read_to_string(root.path().join("f")).unwrap()));
        assert_eq!(names(root.path()), ["f"]);
    }
}

#[tokio::test]
async fn a_dropped_unpack_leaves_nothing_by_the_time_the_drop_returns() {
    let root = tempfile::tempdir().unwrap();
    let bytes = archive(&format!("0 new/f {}", "n".repeat(500_000)));
    let stalled = futures_util::stream::iter([Ok(Bytes::from(bytes).slice(..400_000))]);
    let stalled = futures_util::StreamExt::chain(stalled, futures_util::stream::pending());
    let staged = async {
        while names(root.path()).is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        result = Unpacker::new(root.path()).unpack_chunks(stalled) => unreachable!("{result:?}"),
        () = staged => {}
    }
    assert_eq!(names(root.path()), [""; 0]);
}

#[test]
fn a_file_past_the_limit_is_refused_before_its_contents() {
    let mut header = tar::Header::new_gnu();
    header.set_path("big").unwrap();
    header.set_size(DEFAULT_MAX_DOWNLOAD + 1);
    header.set_cksum();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(header.as_bytes()).unwrap();
    let root = tempfile::tempdir().unwrap();
    let error = unpack(&gzip.finish().unwrap(), Unpacker::new(root.path())).unwrap_err();
    assert_eq!(io::Error::from(error).kind(), io::ErrorKind::FileTooLarge);
}

#[test]
fn fuzz_archives_change_nothing_outside() {
    let words = ["../", "..", "./", "\n2 a ..", "\n1 c ", "\n0 a/b/x ", "\n5 d ", ".git/", "b/"];
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    let above = top.join("1/2/3/4/5/6");
    let root = above.join("root");
    crate::fuzz::fuzz_cases(400, &["0 ./a/f \n2 a/b ../c\n1 g a/f"], &words, |listing| {
        let lenient = Unpacker::new(&root).allow_git_and_outward_links();
        [(lenient, false), (Unpacker::new(&root), true)].into_iter().fold(
            true,
            |_, (unpacker, is_strict)| {
                fs::create_dir_all(&root).unwrap();
                let result = unpack(&archive(listing), unpacker).and_then(Unpacked::check);
                for entry in walkdir::WalkDir::new(&top) {
                    let mut path = entry.unwrap().into_path();
                    if is_strict {
                        path = path.canonicalize().unwrap_or(path);
                        assert!(!path.ends_with(".git"));
                    }
                    assert!(path.starts_with(&root) || above.starts_with(&path), "{path:?}");
                }
                fs::remove_dir_all(&root).unwrap();
                result.is_ok()
            },
        )
    });
}

/// Runs itself again in namespaces of its own, where it can mount a small disk.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_leaves_the_old_file_and_is_named() {
    let Some(disk) = std::env::var_os("SMALL_DISK").map(PathBuf::from) else {
        let disk = tempfile::tempdir().unwrap();
        let output = std::process::Command::new("unshare")
            .args(["-rm", "sh", "-c", r#"mount -t tmpfs -o size=64k none "$SMALL_DISK" && "$@""#])
            .args(["sh".into(), std::env::current_exe().unwrap(), "a_full_disk_leaves".into()])
            .env("SMALL_DISK", disk.path())
            .output()
            .unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    };
    fs::write(disk.join("f"), "old").unwrap();
    let error = unpack(&archive(&format!("0 f {}", "n".repeat(1 << 20))), Unpacker::new(&disk));
    assert!(error.unwrap_err().to_string().contains("No space left"));
    assert_eq!(fs::read(disk.join("f")).unwrap(), b"old");
    assert_eq!(names(&disk), ["f"]);
}
