//! `grep` and `glob` see the files that Git sees.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Agent, PLAIN_BOX, World};

const NAMES: [&str; 12] =
    ["a", "b.py", "C.PY", "c.log", "{x}.env", "x.env", "[id]", "i", "d e", "#f", "!g", "é"];
const DIRECTORIES: [&str; 6] = ["", "src/", "src/out/", "out/", "[id]/", "src/deep/er/"];
const RULES: [&str; 30] = [
    "*",
    "!*/",
    "*.py",
    "!b.py",
    "*.py{}",
    "{x}.env",
    "{a,i}",
    "[id]",
    r"\[id\]",
    "out",
    "out/",
    "/out",
    "!out/",
    "out/*",
    "!out/a",
    "**/deep",
    "src/**",
    "!src/**/a",
    "src/*/",
    "/*.log",
    "#f",
    r"\#f",
    r"\!g",
    "d e ",
    r"d\ e",
    "?",
    "[[:upper:]]*",
    "[!a-c]",
    "é",
    "",
];

/// Writes a random tree with random rules into a new directory, in one command.
fn setup(random: &mut fastrand::Rng, root: &str, has_repository: bool) -> String {
    let quote = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let mut script = format!("set -e; mkdir {root}; cd {root}; git init -q\n");
    for directory in DIRECTORIES {
        script += &format!("mkdir -p ./{}\n", quote(&format!("{directory}.")));
        for name in NAMES.iter().filter(|it| **it != "[id]" || !directory.is_empty()) {
            if random.bool() {
                script += &format!("echo needle > {}\n", quote(&format!("./{directory}{name}")));
            }
        }
    }
    script += "echo needle > src/target; ln -s target src/link\n";
    let mut files = vec![".gitignore", "src/.gitignore", "out/.gitignore", "../excludes"];
    if has_repository {
        let (tracked, folds_case) = (random.choice(NAMES).unwrap(), random.bool());
        script += &format!(
            "git add -f -- src/target; git add -f -- {} 2> /dev/null || :\n",
            quote(&format!("*{tracked}"))
        );
        script += &format!("git config core.ignoreCase {folds_case}; mkdir -p .git/info\n");
        script += "touch gone.log; git add -f gone.log; rm gone.log\n";
        files.push(".git/info/exclude");
    }
    for file in files {
        let rules: Vec<_> = (0..random.usize(..4)).map(|_| random.choice(RULES).unwrap()).collect();
        let text = rules.join(random.choice(["\n", "\r\n"]).unwrap());
        let mark = random.choice(["", "", "\u{feff}"]).unwrap();
        script += &format!("printf %s {} > {file}\n", quote(&format!("{mark}{text}")));
    }
    script
}

fn set(lines: &str, prefix: &str) -> BTreeSet<String> {
    let found: Vec<_> = lines.lines().filter(|line| !line.starts_with("No ")).collect();
    let path = |line: &&str| line.strip_prefix(prefix).unwrap().replace(":1:needle", "");
    found.iter().map(path).collect()
}

/// With an empty repository, Git's answer is what it would be after `git init`.
async fn compare(agent: &Agent, seed: u64) -> usize {
    let (root, has_repository) = (format!("/work/{seed}"), !seed.is_multiple_of(3));
    let script = setup(&mut fastrand::Rng::with_seed(seed), &root, has_repository);
    let ask_git = "git grep --untracked -l needle || :; git grep -l needle || :; echo ==
        git ls-files --cached --others --exclude-standard | grep -vx gone.log || :";
    let leave = if has_repository { "" } else { "rm -rf .git" };
    let answer = agent.bash(&format!("{script}{ask_git}; {leave}")).await;
    let (matching, listed) = answer.split_once("==\n").unwrap_or_else(|| panic!("{answer}"));

    let prefix = format!("{root}/");
    for (tool, pattern, expected) in [("grep", "needle", matching), ("glob", "*", listed)] {
        let found = agent.ok(tool, json!({ "pattern": pattern, "path": root })).await;
        assert_eq!(set(&found, &prefix), set(expected, ""), "{tool} after:\n{script}");
        assert_eq!(found.lines().count(), set(&found, &prefix).len().max(1), "{found}");

        // From a directory within, unless that is ignored, and so searched whole.
        let within: BTreeSet<_> =
            set(expected, "").into_iter().filter(|it| it.starts_with("src/deep/")).collect();
        if within.len() > 1 {
            let call = json!({ "pattern": pattern, "path": format!("{root}/src/deep") });
            let found = set(&agent.ok(tool, call).await, &prefix);
            let ignored = agent
                .bash(&format!(
                    "cd {root}; git init -q; git check-ignore --no-index src/deep/; {leave}"
                ))
                .await;
            let is_ignored = ignored.starts_with("src/deep");
            assert!(found == within || is_ignored && found.is_superset(&within), "{script}");
        }
    }
    set(listed, "").len()
}

/// `PROPTEST_CASES` sets how many trees are tried.
#[tokio::test]
#[ignore = "needs Git"]
async fn on_generated_ignore_files_with_and_without_a_repository() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let settings = "git config --global core.excludesFile /work/excludes
        git config --global core.quotePath false";
    assert_eq!(agent.bash(settings).await, "");
    let cases = std::env::var("PROPTEST_CASES").map_or(24, |it| it.parse().unwrap());
    let mut sizes = BTreeSet::new();
    for seed in 0..cases {
        sizes.insert(compare(&agent, seed).await);
    }
    assert!(sizes.len() > 5, "the rules make no difference: {sizes:?}");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_tracked_file_and_an_ignored_directory_that_is_named_are_found() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let setup = "git init -q; printf 'out/\n*.log\nlib/*\n' > .gitignore; mkdir out lib .venv
        echo '*' > .venv/.gitignore
        for f in out/a.js lib/b.js .venv/c.js kept.log other.log; do echo needle > $f; done
        git add -f kept.log";
    assert_eq!(agent.bash(setup).await, "");
    for (tool, call, found) in [
        ("grep", json!({ "pattern": "needle" }), "/work/kept.log:1:needle"),
        ("glob", json!({ "pattern": "*.{js,log}" }), "/work/kept.log"),
        ("glob", json!({ "pattern": "out/*.js" }), "/work/out/a.js"),
        ("glob", json!({ "pattern": "./out/**" }), "/work/out/a.js"),
        ("glob", json!({ "pattern": "lib/*.js" }), "/work/lib/b.js"),
        ("grep", json!({ "pattern": "needle", "path": ".venv" }), "/work/.venv/c.js:1:needle"),
        ("glob", json!({ "pattern": "absent/*.js" }), "No files found"),
        ("glob", json!({ "pattern": ".git/HEAD" }), "/work/.git/HEAD"),
        ("grep", json!({ "pattern": "needle", "include": "out/*" }), "/work/out/a.js:1:needle"),
    ] {
        assert_eq!(agent.ok(tool, call.clone()).await, found, "{call}");
    }
}
