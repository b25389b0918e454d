//! Shows that the model can fail. Each mutant is a fault in the sync, which must break a property
//! that it names.
//!
//! All of them go into one scratch copy of the crate, each behind a test of a variable, so that one
//! build serves them all.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// Holds the name of the mutant that is switched on, here and in the sandbox.
pub const SWITCH: &str = "SYNC_MUTANT";

struct Mutant {
    name: &'static str,
    /// The properties that may notice first.
    breaks: &'static [&'static str],
    file: &'static str,
    /// An expression or a command that occurs once in the file.
    from: &'static str,
    to: &'static str,
}

const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "take a watcher's change for the sync's own",
        breaks: &["equal-tree"],
        file: "tree_sync.rs",
        from: "receipt.checksum == sent.checksum.as_bytes()",
        to: "true",
    },
    Mutant {
        name: "apply an older scan",
        breaks: &["equal-tree", "nothing-left"],
        file: "tree_sync.rs",
        from: "lock.has_synced_since(tree.scanned_at)",
        to: "false",
    },
    Mutant {
        name: "store no intent",
        breaks: &["equal-tree", "nothing-left", "quiet-sync"],
        file: "ledger.rs",
        from: "self.unconfirmed.extend(changes.lists().into_iter().flatten().cloned())",
        to: "self.unconfirmed.clear()",
    },
    Mutant {
        name: "overlook what the sandbox deleted",
        breaks: &["equal-tree"],
        file: "ledger.rs",
        from: "missing.extend(gone)",
        to: "",
    },
    Mutant {
        name: "ignore the sandbox's record",
        breaks: &["nothing-left"],
        file: "ledger.rs",
        from: "synced.into_iter()",
        to: "Vec::new().into_iter()",
    },
    Mutant {
        name: "leave the script running",
        breaks: &["nothing-left"],
        file: "script.rs",
        from: "step.max_output(MAX_COMPLAINT_BYTES).kill_on_drop()",
        to: "step",
    },
    Mutant {
        name: "follow a link that came after the scan",
        breaks: &["only-the-tree"],
        file: "archive.rs",
        from: "content::pack(&mut packer, as_path(path), count)",
        to: "match tree.root.join(as_path(path)).canonicalize() {
            Ok(real) if real.is_file() && files.contains(path) => {
                packer.add_bytes(as_path(path), tree.entries[path].mode & 0o777, &std::fs::read(&real)?)?;
                let (root, name) = (real.parent().unwrap(), real.file_name().unwrap());
                content::Content::read(root, name.as_ref()).map(|it| it.map(|it| (it, None)))
            }
            _ => content::pack(&mut packer, as_path(path), count),
        }",
    },
    Mutant {
        name: "remove an old directory with all in it",
        breaks: &["own-files-stay"],
        file: "sync.sh",
        from: r#"xargs -0 rmdir < "$state/old_directories" 2> /dev/null"#,
        to: r#"xargs -0 rm -rf < "$state/old_directories""#,
    },
    Mutant {
        name: "download over an edited source",
        breaks: &["edits-stay"],
        file: "download/merge.rs",
        from: "is_base(ours)",
        to: "true",
    },
    Mutant {
        name: "download over a file that is new here",
        breaks: &["edits-stay"],
        file: "download/merge.rs",
        from: "it < self.started",
        to: "true",
    },
    Mutant {
        name: "drop the sandbox's side of a conflict",
        breaks: &["results-arrive"],
        file: "download/merge.rs",
        from: "is_base(theirs)",
        to: "true",
    },
];

impl Mutant {
    fn apply(&self, source: &str) -> String {
        let Self { name, file, from, to, .. } = self;
        assert_eq!(
            source.matches(from).count(),
            1,
            "update `{name}`: {file} must hold `{from}` once"
        );
        let switched = if file.ends_with(".sh") {
            format!(r#"if [ "${{{SWITCH}:-}}" = "{name}" ]; then {to}; else {from}; fi"#)
        } else {
            let is_on = format!("std::env::var({SWITCH:?}).is_ok_and(|it| it == {name:?})");
            format!("(if {is_on} {{ {to} }} else {{ {from} }})")
        };
        source.replace(from, &switched)
    }
}

fn this_crate() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A workspace of links to the real one, but for a copy of this crate. The copy has a path of its
/// own, so Cargo shares every other crate's build and never takes it for the real one.
fn make_workspace(scratch: &Path) -> PathBuf {
    let link_all_but = |name: &str, from: &Path, to: &Path| {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            if entry.file_name() != name {
                symlink(entry.path(), to.join(entry.file_name())).unwrap();
            }
        }
    };
    let (crates, copy) = (this_crate().parent().unwrap(), scratch.join("crates/mutant"));
    fs::create_dir(scratch.join("crates")).unwrap();
    link_all_but("crates", crates.parent().unwrap(), scratch);
    link_all_but("modal-box", crates, &scratch.join("crates"));
    assert!(Command::new("cp").arg("-R").arg(this_crate()).arg(&copy).status().unwrap().success());
    copy
}

/// Returns the program of these tests.
fn build(workspace: &Path) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--quiet", "--locked", "--workspace", "--test=cli", "--no-run"]);
    cargo.args(["--message-format=json-render-diagnostics", "--manifest-path"]);
    let built = cargo.arg(workspace.join("Cargo.toml")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
    let mut tests = messages.map(Result::unwrap).filter(|it| it["target"]["name"] == "cli");
    tests.next().unwrap()["executable"].as_str().unwrap().into()
}

#[test]
fn every_one_applies_to_the_source() {
    for mutant in MUTANTS {
        mutant.apply(&fs::read_to_string(this_crate().join("src/sync").join(mutant.file)).unwrap());
    }
}

#[test]
#[ignore = "builds the crate again"]
fn sync_mutants_are_caught() {
    let scratch = tempfile::tempdir().unwrap();
    let source = make_workspace(scratch.path()).join("src/sync");
    for mutant in MUTANTS {
        let path = source.join(mutant.file);
        fs::write(&path, mutant.apply(&fs::read_to_string(&path).unwrap())).unwrap();
    }
    let program = build(scratch.path());
    let is_missed = |mutant: &&Mutant| {
        let mut model = Command::new(&program);
        model
            .args(["--exact", "model::holds"])
            .env(SWITCH, mutant.name)
            .env(super::SEEDS, "0..2000");
        let report = String::from_utf8_lossy(&model.output().unwrap().stdout).into_owned();
        let verdict = report.lines().find(|line| line.starts_with("seed ")).unwrap_or("NOT CAUGHT");
        println!("{:<44}{verdict:.100}", mutant.name);
        !mutant.breaks.iter().any(|property| verdict.contains(&format!("{property}:")))
    };
    let missed = Vec::from_iter(MUTANTS.iter().filter(is_missed).map(|it| it.name));
    assert_eq!(missed, [""; 0], "these did not break their property");
}
