//! On generated ignore files, a sync takes what Git lists, with and without a repository.

use std::{fs, os::unix::fs::symlink};

use fastrand::Rng;

use crate::support::World;

const NAMES: [&str; 16] = [
    "a", "b", "ab", "a.py", "b.env", "A", "{a}", "{a,b}", "a.py{}", "[a]", "a ", "#a", "!a", "$a",
    "a\\b", "é",
];
const WILDCARDS: [&str; 18] = [
    "*",
    "**",
    "*.py",
    "a*",
    "?",
    "??",
    "[ab]",
    "[!a]",
    "[^a]*",
    "[a-c].*",
    "[[:upper:]]",
    "[",
    "\\[a]",
    "\\#a",
    "\\!a",
    "a\\ ",
    "a\\",
    "*.{py,env}",
];
const CASES: u64 = 300;

fn path(rng: &mut Rng, part: impl Fn(&mut Rng) -> &'static str) -> String {
    let depth = rng.choice([1, 1, 2, 2, 3]).unwrap();
    Vec::from_iter((0..depth).map(|_| part(rng))).join("/")
}

/// The first few names come most often, so that patterns meet paths.
fn name(rng: &mut Rng) -> &'static str {
    let common = if rng.bool() { 2 } else { NAMES.len() };
    NAMES[rng.usize(..common)]
}

fn ignore_file(rng: &mut Rng) -> String {
    let part = |rng: &mut Rng| if rng.bool() { name(rng) } else { rng.choice(WILDCARDS).unwrap() };
    let mut text = rng.choice(["", "", "", "\u{feff}"]).unwrap().to_owned();
    for _ in 0..rng.usize(1..6) {
        text += rng.choice(["", "", "", "", "!", "!", "/", "!/", " ", "**/"]).unwrap();
        text += &path(rng, part);
        text += rng.choice(["", "", "", "", "/", "/**", "  ", "\t"]).unwrap();
        text += rng.choice(["\n", "\n", "\r\n", "\n\n"]).unwrap();
    }
    text.truncate(text.len() - usize::from(rng.bool()));
    text
}

/// Each case is a directory of one tree, so that a few processes serve them all.
fn write_case(world: &World, seed: u64) {
    let (rng, root) = (&mut Rng::with_seed(seed), world.repo.join(seed.to_string()));
    let mut directories = vec![root.clone()];
    fs::create_dir(&root).unwrap();
    for _ in 0..25 {
        // A name that is taken already by some other kind is passed over.
        let path = root.join(path(rng, name));
        let parent = path.parent().unwrap();
        if fs::create_dir_all(parent).is_ok() && path.symlink_metadata().is_err() {
            directories.push(parent.into());
            if rng.u32(..10) == 0 { symlink("nowhere", path) } else { fs::write(path, "") }
                .unwrap();
        }
    }
    for directory in [&root, rng.choice(&directories).unwrap()] {
        fs::write(directory.join(".gitignore"), ignore_file(rng)).unwrap();
    }
}

#[tokio::test]
async fn a_sync_takes_what_git_lists() {
    let world = World::new().await;
    (0..CASES).for_each(|seed| write_case(&world, seed));
    world.write(".gitignore", "b.env\n!/1*/A\n");
    world.write(world.home.join(".config/git/ignore"), "A\n");
    let planned = async || -> Vec<String> {
        let files = world.run(&["sync-plan", "--files", "--json"]).await.json();
        serde_json::from_value(files).unwrap()
    };
    let all = world.sh("find . ! -type d | wc -l").await.ok().trim().parse::<usize>().unwrap();
    let without_repository = planned().await;
    let listed = world.sh("git init -q; git ls-files -z --others --exclude-standard").await.ok();
    let listed = Vec::from_iter(listed.split_terminator('\0').map(String::from));
    assert!((all / 4..all * 9 / 10).contains(&listed.len()), "{} of {all}", listed.len());

    let check = |planned: Vec<String>| {
        let only = |one: &[String], other: &[String]| {
            Vec::from_iter(one.iter().filter(|it| other.binary_search(it).is_err()).cloned())
        };
        let (extra, missing) = (only(&planned, &listed), only(&listed, &planned));
        let Some(first) = extra.iter().chain(&missing).next() else { return };
        let rules = world.read(&format!("{}/.gitignore", first.split('/').next().unwrap()));
        panic!("extra: {extra:?}\nmissing: {missing:?}\nthe first one's rules: {rules:?}");
    };
    check(without_repository);
    check(planned().await);
    world.sh("git add -A").await.ok();
    check(planned().await);
}
