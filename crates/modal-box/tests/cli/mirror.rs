//! After random edits on both sides, a sync leaves the remote tree equal to the local one.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use modal_box::sync::{Rules, Tree, TreeSync};
use modal_client::{Image, Lifetime, Sandbox, SandboxOptions};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};

use crate::support::World;

const LONG: [u8; 150] = [b'l'; 150];
const NAMES: [&[u8]; 8] =
    [b"a", b"b", b"-rf", b"new\nline\n", b"\\n *'\" $x\r", b"\xff\xfe", b" .", &LONG];
const CONTENTS: [&[u8]; 4] = [b"", b"1", b"2", b"three"];
const MODES: [&[u8]; 3] = [b"600", b"755", b"666"];
const TARGETS: [&[u8]; 5] = [b"a", b"./a//b/", b"/nowhere", b"x\n", &LONG];

/// The same script edits either side. It keeps each time, so that only the content tells.
const EDIT: &str = r#"
clear() { rm -rf "./$1"; }
dir() { [ -d "./$1" ] && [ ! -L "./$1" ] || { clear "$1"; mkdir "./$1"; }; cd "./$1"; }
file() { [ -f "./$1" ] && [ ! -L "./$1" ] || clear "$1"; printf "$2" > "./$1"; touch -t 200101010000 "./$1"; }
link() { clear "$1"; ln -s -- "$2" "./$1"; }
mode() { [ ! -f "./$1" ] || [ -L "./$1" ] || chmod "$2" "./$1"; }
move() { [ "$1" = "$2" ] || { clear "$2"; mv "./$1" "./$2" 2> /dev/null || :; }; }
"#;

type Edit = (Vec<&'static [u8]>, &'static str, &'static [u8], &'static [u8]);

fn edit() -> impl Strategy<Value = Edit> {
    let name = || prop_oneof![select(&NAMES[..2]), select(&NAMES[..])];
    let action = prop_oneof![
        4 => select(&CONTENTS[..]).prop_map(|content| ("file", content)),
        1 => select(&TARGETS[..]).prop_map(|target| ("link", target)),
        1 => select(&MODES[..]).prop_map(|mode| ("mode", mode)),
        1 => name().prop_map(|to| ("move", to)),
        1 => Just(("clear", &b""[..])),
    ];
    (vec(name(), 0..3), name(), action)
        .prop_map(|(parents, name, (verb, it))| (parents, verb, name, it))
}

fn script(edits: &[Edit]) -> Vec<u8> {
    let quote = |word| shlex::bytes::try_quote(word).unwrap().into_owned();
    let mut script = format!("set -e{EDIT}").into_bytes();
    for (parents, verb, name, argument) in edits {
        script.push(b'(');
        parents.iter().for_each(|it| script.extend([b"dir ", &quote(it)[..], b"; "].concat()));
        script.extend([verb.as_bytes(), &quote(name), &quote(argument), b")\n"].join(&b' '));
    }
    script
}

/// The mode and the content or target of each file and link.
pub type Files = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn local_files(root: &Path) -> Files {
    let entries = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap);
    let describe = |entry: walkdir::DirEntry| {
        let what = match fs::read_link(entry.path()) {
            Ok(target) => (0, target.as_os_str().as_bytes().into()),
            Err(_) => (entry.metadata().unwrap().mode() & 0o777, fs::read(entry.path()).unwrap()),
        };
        (entry.path().strip_prefix(root).unwrap().into(), what)
    };
    entries.filter(|it| it.file_type().is_file() || it.path_is_symlink()).map(describe).collect()
}

pub async fn remote_files(sandbox: &Sandbox, workdir: &str) -> Files {
    let output = sandbox.command("tar").args(["c", "."]).workdir(workdir).output().await.unwrap();
    assert!(output.success(), "{output:?}");
    let mut files = Files::new();
    for entry in tar::Archive::new(&output.stdout[..]).entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = Path::new(OsStr::from_bytes(&entry.path_bytes()[2..])).to_owned();
        let mut content = entry.link_name_bytes().unwrap_or_default().into_owned();
        std::io::Read::read_to_end(&mut entry, &mut content).unwrap();
        match entry.header().entry_type() {
            tar::EntryType::Directory => None,
            tar::EntryType::Symlink => files.insert(path, (0, content)),
            _ => files.insert(path, (entry.header().mode().unwrap() & 0o777, content)),
        };
    }
    files
}

async fn play(world: &World, sandbox: &Sandbox, rounds: Vec<(Vec<Edit>, Vec<Edit>)>) {
    let scratch = tempfile::tempdir_in(&world.home).unwrap();
    let (root, ledger) = (scratch.path().join("tree"), scratch.path().join("ledger"));
    let workdir = format!("/work/{}", scratch.path().file_name().unwrap().display());
    fs::create_dir(&root).unwrap();
    let sync = async || {
        let tree = Tree::scan(&root, &Rules::default()).unwrap();
        TreeSync::new(sandbox, &workdir).ledger(&ledger).run(tree).await.unwrap()
    };
    sync().await;
    let mut synced = Files::new();
    for (here, there) in rounds {
        let mut sh = world.program("sh");
        sh.arg("-c").arg(OsStr::from_bytes(&script(&here))).current_dir(&root);
        crate::support::ran(&mut sh).await.ok();
        let output = sandbox.command("sh").workdir(&workdir).input(script(&there)).output().await;
        assert!(output.as_ref().unwrap().success(), "{output:?}");

        let (local, before) = (local_files(&root), remote_files(sandbox, &workdir).await);
        let sent = sync().await.files_sent;
        // What the sandbox made stays, unless it is in the way of a file of the tree.
        let is_in_the_way =
            |path: &Path| local.keys().any(|it| it.starts_with(path) || path.starts_with(it));
        let was_directory = |path: &Path| synced.keys().any(|it| it.starts_with(path));
        let mut expected = before.clone();
        expected.retain(|path, _| !is_in_the_way(path) && !was_directory(path));
        expected.extend(local.clone());
        assert_eq!(remote_files(sandbox, &workdir).await, expected);

        let differs = |path: &&PathBuf| before.get(*path) != local.get(*path);
        let may_travel = local.keys().filter(|path| differs(path) || !synced.contains_key(*path));
        assert!(sent <= may_travel.count(), "{sent} files were sent");
        synced = local;
    }
    assert_eq!(sync().await.files_sent, 0);
}

fn check(image: Image, cases: u32, seed: u64) {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let (world, sandbox) = tokio.block_on(async {
        let world = World::new().await;
        let app = world.client().app("mirror").create_if_missing();
        let sandbox = app.create_sandbox(Lifetime::MAX, SandboxOptions::new().image(image)).await;
        (world, sandbox.unwrap())
    });
    let mut runner = TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..ProptestConfig::default()
    });
    let rounds = vec((vec(edit(), 0..8), vec(edit(), 0..5)), 4);
    let result = runner.run(&rounds, |rounds| {
        tokio.block_on(play(&world, &sandbox, rounds));
        Ok(())
    });
    result.unwrap();
}

pub fn busybox() -> Image {
    Image::from_scratch()
        .copy_local_file("/bin/busybox", "/bin/busybox")
        .dockerfile_commands([r#"RUN ["/bin/busybox", "--install", "-s", "/bin"]"#])
}

#[test]
fn with_the_hosts_tools() {
    check(Image::default(), 24, 1);
}

#[test]
#[ignore = "needs busybox-static"]
fn needs_busybox_and_nothing_else() {
    check(busybox(), 24, 2);
}

#[tokio::test]
#[ignore = "needs busybox-static"]
async fn needs_busybox_alone_to_run_copy_and_download() {
    let world = World::new().await;
    let image = busybox().build(&world.client().app("images").create_if_missing()).await.unwrap();
    world.write("a", "1");
    let script = format!(
        "modalbox warmup --slug box --image {}; modalbox cp a box:b
        modalbox run --id box --download 'out/*' --shell 'mkdir out; cat a b > out/c'",
        image.id().unwrap()
    );
    world.sh(&script).await.ok();
    assert_eq!(world.read("out/c"), "11");
}
