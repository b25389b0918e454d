use serde_json::json;

use crate::support::{Agent, World, assert_has};

super::in_both_images![
    no_match_is_no_failure_but_a_bad_search_is,
    patterns_mean_what_they_do_to_ripgrep,
    globs_choose_files,
    brackets_in_a_glob_also_match_themselves,
    no_mark_or_stray_byte_hides_a_match,
    many_results_are_cut_with_a_notice,
    each_of_many_files_is_searched_once_and_in_turn,
    a_search_does_not_find_its_own_scratch_files,
];

async fn no_match_is_no_failure_but_a_bad_search_is(_: &World, agent: &Agent) {
    assert_eq!(agent.ok("glob", json!({ "pattern": "*" })).await, "No files found");
    agent.bash("echo needle > log:01.txt; ln -s nowhere dangling; ln -s . loop; ln -s self self; mkfifo pipe; ln -s pipe tap; ln -s log:01.txt twin").await;
    assert_eq!(agent.ok("grep", json!({ "pattern": "needle" })).await, "/work/log:01.txt:1:needle");
    assert_eq!(agent.ok("grep", json!({ "pattern": "absent" })).await, "No matches found");
    for (tool, call, cause) in [
        ("grep", json!({ "pattern": "[" }), "unclosed character class"),
        ("grep", json!({ "pattern": "" }), "empty"),
        ("grep", json!({ "pattern": "a{256}" }), "limited to 255"),
        ("grep", json!({ "pattern": r"a\nb" }), "line break"),
        ("grep", json!({ "pattern": "a".repeat(20_000) }), "over 16384 bytes"),
        ("grep", json!({ "pattern": "a", "path": "/absent" }), "no such file"),
        ("glob", json!({ "pattern": "{a" }), "invalid glob"),
        ("glob", json!({ "pattern": "*", "path": "log:01.txt" }), "not a directory"),
    ] {
        assert_has(agent.error(tool, call).await, cause);
    }
}

#[tokio::test]
async fn a_grep_that_fails_is_not_taken_for_no_match() {
    super::run(modal_client::Image::from_registry("debian"), async |_, agent| {
        let grep =
            json!({ "file_path": "/usr/local/bin/grep", "content": "echo broken >&2; exit 2" });
        agent.ok("write", grep).await;
        agent.bash("chmod +x /usr/local/bin/grep; echo needle > f").await;
        for tool in ["grep", "glob"] {
            assert_has(agent.error(tool, json!({ "pattern": "needle" })).await, "broken");
        }
    })
    .await;
}

async fn patterns_mean_what_they_do_to_ripgrep(_: &World, agent: &Agent) {
    let content = "port = 8080\n--force\naéb\nCafÉ\nx[0]^-\\\nwindows\r\nsupport d\nf(a|b) {}\n";
    agent.ok("write", json!({ "file_path": "/work/f", "content": content })).await;
    for (pattern, lines) in [
        (r"\d{4}", "1"),
        (r"^\w+\s*=\s*\S+?$", "1"),
        ("--force", "2"),
        ("^a.b$", "3"),
        ("^a[^x]b$", "3"),
        ("a[è-ê]b", "3"),
        ("(?i)café", "4"),
        (r"^\p{Lu}af\p{Lu}", "4"),
        (r"^x[\[\]\^\-\\\d]+$", "5"),
        (r"[\^-]{2}\\", "5"),
        ("windows$", "6"),
        (r"\bport\b", "1"),
        ("(?:sup|)port ", "17"),
        (r"f\(a\|b\) \{\}", "8"),
        (r"^[\D]+$", "234678"),
    ] {
        let found = agent.ok("grep", json!({ "pattern": pattern, "path": "f" })).await;
        let numbers: String = found.lines().filter_map(|line| line.split(':').nth(1)).collect();
        assert_eq!(numbers, lines, "{pattern}");
    }
}

async fn globs_choose_files(_: &World, agent: &Agent) {
    let files = "a.py é.md src/b.py src/deep/c.ts src/d.tsx .github/e.yml .git/f.py";
    agent
        .bash(&format!("mkdir -p src/deep .git .github; for f in {files}; do echo x > $f; done"))
        .await;
    for (pattern, path, found) in [
        ("*.py", "", "a.py src/b.py"),
        ("./*.py", "", "a.py"),
        ("*.py", "src/", "src/b.py"),
        ("src/**/*.{ts,tsx}", "", "src/d.tsx src/deep/c.ts"),
        ("/work/src/*", "", "src/b.py src/d.tsx"),
        ("é.*", "", "é.md"),
        ("!*.{py,ts*}", "", ".github/e.yml é.md"),
        ("!src", "", ".github/e.yml a.py é.md"),
        ("!deep/", "src", "src/b.py src/d.tsx"),
        ("!b", "src", "src/b.py src/d.tsx src/deep/c.ts"),
        ("deep/", "", "src/deep/c.ts"),
        ("/work/src/deep/", "", "src/deep/c.ts"),
        ("../*.py", "src", "src/../a.py"),
    ] {
        let shown = agent.ok("glob", json!({ "pattern": pattern, "path": path })).await;
        assert_eq!(shown.replace("/work/", "").replace('\n', " "), found, "{pattern}");
    }
    let call = json!({ "pattern": "x", "include": "*.{yml,rs}" });
    assert_eq!(agent.ok("grep", call).await, "/work/.github/e.yml:1:x");
    agent.bash("touch 'two\nlines'").await;
    assert_eq!(agent.ok("glob", json!({ "pattern": "two*" })).await, r#""/work/two\nlines""#);
}

async fn brackets_in_a_glob_also_match_themselves(_: &World, agent: &Agent) {
    let files = ["app/[id]/page.tsx", "app/[post-id]/a.ts", "app/[[...rest]].js", "app/x/b.ts"];
    for file in files {
        agent.ok("write", json!({ "file_path": format!("/work/{file}"), "content": "" })).await;
    }
    for (pattern, found) in files.map(|file| (file, file)).into_iter().chain([
        ("**/[id]/*.[jt]sx", files[0]),
        (r"app/\[id\]/*", files[0]),
        ("app/[w-y]/*", files[3]),
    ]) {
        assert_eq!(agent.ok("glob", json!({ "pattern": pattern })).await, format!("/work/{found}"));
    }
}

async fn no_mark_or_stray_byte_hides_a_match(_: &World, agent: &Agent) {
    agent.bash(r"printf '\357\273\277using A;\r\n' > a.cs; printf 'failed\n\0\n' > log").await;
    assert_eq!(agent.ok("grep", json!({ "pattern": "^using A;$" })).await, "/work/a.cs:1:using A;");
    let call = json!({ "pattern": "failed", "path": "log" });
    assert_eq!(agent.ok("grep", call).await, "/work/log:1:failed");
}

async fn many_results_are_cut_with_a_notice(world: &World, agent: &Agent) {
    agent.bash("seq 300000 > n; seq 200000 | tr -d '\\n' | sed 's/^/wide/' > w").await;
    world.fake.clear_journal();
    let found = agent.ok("grep", json!({ "pattern": "1" })).await;
    assert!(found.ends_with("results; narrow the pattern or the path]"));
    assert!(world.fake.calls("*").iter().map(|call| call.bytes_out).sum::<u64>() < 70_000);
    assert_has(
        agent.ok("grep", json!({ "pattern": "wide" })).await,
        "[line cut at 2000 characters",
    );
}

async fn each_of_many_files_is_searched_once_and_in_turn(_: &World, agent: &Agent) {
    let long = "b".repeat(100);
    agent.bash(&format!(r"for n in $(seq 2001); do printf 'a\na\n{long}\n' > $n; done")).await;
    let found = agent.ok("grep", json!({ "pattern": "a" })).await;
    let lines: Vec<_> = found.lines().collect();
    assert!(lines.chunks(2).all(|pair| pair[0].replace(":1:", ":2:") == pair[1]), "{found}");
    assert_eq!(std::collections::HashSet::<_>::from_iter(&lines).len(), 4002);
    assert_eq!(lines.len(), 4002);
    let found = agent.ok("grep", json!({ "pattern": "b" })).await;
    assert!(found.ends_with("results; narrow the pattern or the path]"), "{found}");
}

async fn a_search_does_not_find_its_own_scratch_files(_: &World, agent: &Agent) {
    agent.bash("echo needle > /tmp/needle.log").await;
    let search =
        async |tool, pattern| agent.ok(tool, json!({ "pattern": pattern, "path": "/tmp" })).await;
    assert_eq!(search("grep", "needle").await, "/tmp/needle.log:1:needle");
    assert_eq!(search("glob", "*").await, "/tmp/needle.log");
}
