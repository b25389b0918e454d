use futures_util::future::join_all;
use modal_box::mcp::Server;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Agent, World, assert_has, registry};

super::in_both_images![
    read_numbers_its_window_and_says_what_follows,
    read_fetches_only_its_window,
    read_names_what_it_cannot_show,
    write_makes_parents_and_takes_a_mebibyte,
    links_and_modes_survive_a_change,
    a_windows_file_reads_and_edits_like_any_other,
    what_read_hides_survives_a_write,
    a_relative_path_starts_at_the_working_directory,
    a_bad_edit_changes_nothing,
    concurrent_edits_are_all_kept,
    odd_paths_and_content_stay_data,
];

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({ "file_path": path, "old_string": old, "new_string": new })
}

async fn read_numbers_its_window_and_says_what_follows(_: &World, agent: &Agent) {
    agent.bash("seq 2500 > n; mkdir d; touch .e; printf 'a\\n\\nb' > open").await;
    let read = async |path, offset, limit| {
        agent.ok("read", json!({ "file_path": path, "offset": offset, "limit": limit })).await
    };
    let window = "     9\t9\n    10\t10\n[there is more; read on with offset=11]";
    assert_eq!(read("/work/n", 9, Some(2)).await, window);
    assert!(
        read("/work/n", 1, None).await.ends_with("2000\n[there is more; read on with offset=2001]")
    );
    assert_eq!(read("/work/n", 2500, Some(1)).await, "  2500\t2500");
    assert_eq!(read("/work/n", 1, Some(0)).await, "[there is more; read on with offset=1]");
    assert_eq!(read("/work/n", 2501, None).await, "[it ends before line 2501]");
    assert_eq!(read("/work/.e", 1, None).await, "[it is empty]");
    assert_eq!(read("/work/open", 1, None).await, "     1\ta\n     2\t\n     3\tb");
    assert_eq!(read("/work", 1, None).await, "     1\t.e\n     2\td/\n     3\tn\n     4\topen");
}

async fn read_fetches_only_its_window(world: &World, agent: &Agent) {
    agent
        .bash("seq 2000000 > big; (yes € | head -n 500000 | tr -d '\\n'; echo; echo b) > wide")
        .await;
    world.fake.clear_journal();
    let call = json!({ "file_path": "/work/big", "offset": 1_000_000, "limit": 100 });
    assert!(agent.ok("read", call).await.starts_with("1000000\t1000000\n"));
    assert!(world.fake.calls("*").iter().map(|call| call.bytes_out).sum::<u64>() < 5000);

    let wide = agent.ok("read", json!({ "file_path": "/work/wide" })).await;
    assert_eq!(wide.matches('€').count(), 2000);
    assert_has(&wide, "[line cut at 2000 characters");
    assert!(wide.ends_with("read on with offset=2]"));
}

async fn read_names_what_it_cannot_show(_: &World, agent: &Agent) {
    agent.bash(r"mkfifo pipe; printf 'a\0b' > binary; printf '\377\376a\0' > wide").await;
    for (path, cause) in [
        ("/work/absent", "no such file"),
        ("/work/pipe", "not a regular file"),
        ("/work/binary", "binary"),
        ("/work/wide", "UTF-16"),
        ("~/a", "write the path in full"),
        (&"/a".repeat(2049), "longer than 4096 bytes"),
    ] {
        assert_has(agent.error("read", json!({ "file_path": path })).await, cause);
    }
    assert_has(agent.error("read", json!({ "file_path": "/a", "offset": 0 })).await, "from 1");
}

async fn write_makes_parents_and_takes_a_mebibyte(_: &World, agent: &Agent) {
    for content in ["0123456789abc€".repeat(1 << 16), "short".into(), String::new()] {
        agent.ok("write", json!({ "file_path": "/work/a/b/c", "content": content })).await;
        let digest = hex::encode(Sha256::digest(content));
        assert_eq!(agent.bash("sha256sum < a/b/c").await, format!("{digest}  -\n"));
    }
    for (path, cause) in [("/work/a", "is a directory"), ("/work/a/b/c/d", "a/b/c")] {
        assert_has(agent.error("write", json!({ "file_path": path, "content": "" })).await, cause);
    }
    assert_eq!(agent.bash("ls -A /tmp").await, "");
}

async fn links_and_modes_survive_a_change(_: &World, agent: &Agent) {
    agent.bash("echo old > run.sh; chmod 750 run.sh; ln -s run.sh link; ln run.sh twin").await;
    let state = "readlink link; cat run.sh twin; stat -c %a run.sh";
    agent.ok("write", json!({ "file_path": "/work/link", "content": "new\n" })).await;
    assert_eq!(agent.bash(state).await, "run.sh\nnew\nnew\n750\n");
    agent.ok("edit", edit("/work/link", "new", "newer")).await;
    assert_eq!(agent.bash(state).await, "run.sh\nnewer\nnewer\n750\n");
}

async fn a_windows_file_reads_and_edits_like_any_other(_: &World, agent: &Agent) {
    agent.bash(r"printf '\357\273\277one\r\ntwo\r\ncaf\351' > f").await;
    let shown = agent.ok("read", json!({ "file_path": "/work/f" })).await;
    let [style, encoding, lines] = shown.splitn(3, '\n').collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(style, "[it has a byte-order mark and CRLF line ends, not shown]");
    assert_has(encoding, "not UTF-8");
    assert_eq!(lines, "     1\tone\n     2\ttwo\n     3\tcaf\u{FFFD}");
    agent.ok("edit", edit("/work/f", "one\ntwo", "1\n1.5\ntwo")).await;
    assert_eq!(agent.bash(r"printf '\357\273\2771\r\n1.5\r\ntwo\r\ncaf\351' | cmp - f").await, "");
}

async fn what_read_hides_survives_a_write(_: &World, agent: &Agent) {
    agent.bash(r"printf '\357\273\277one\r\ntwo\r\n' > f").await;
    agent.ok("read", json!({ "file_path": "f", "offset": 2 })).await;
    let write = json!({ "file_path": "/work/f", "content": "1\n2\n" });
    assert_has(agent.ok("write", write.clone()).await, "with a byte-order mark and CRLF line ends");
    assert_eq!(agent.bash("cat f").await, "\u{feff}1\r\n2\r\n");
    for change in ["echo converted > f", "rm f"] {
        agent.bash(change).await;
        assert_eq!(agent.ok("write", write.clone()).await, "Wrote 4 bytes to /work/f");
    }
}

async fn a_relative_path_starts_at_the_working_directory(_: &World, agent: &Agent) {
    let write = json!({ "file_path": "d/f", "content": "a" });
    assert_eq!(agent.ok("write", write).await, "Wrote 1 bytes to /work/d/f");
    assert_eq!(
        agent.ok("edit", edit("./d/f", "a", "b")).await,
        "Replaced 1 occurrence in /work/d/f"
    );
    assert_eq!(agent.ok("read", json!({ "file_path": "d/f" })).await, "     1\tb");
}

#[tokio::test]
async fn a_failed_write_of_a_new_file_leaves_none() {
    super::run(modal_client::Image::from_registry("debian"), async |_, agent| {
        // A `cat` that fails part of the way when it writes that file, as one does on a full disk.
        let cat = "[ \"$(readlink /proc/$$/fd/1)\" != /work/new ] && exec /bin/cat \"$@\"
            printf partial; echo No space left on device >&2; exit 1";
        agent.ok("write", json!({ "file_path": "/usr/local/bin/cat", "content": cat })).await;
        agent.bash("chmod +x /usr/local/bin/cat").await;
        let call = json!({ "file_path": "/work/new", "content": "something" });
        assert_has(agent.error("write", call).await, "No space left");
        assert_eq!(agent.bash("ls -A").await, "");
    })
    .await;
}

async fn a_bad_edit_changes_nothing(_: &World, agent: &Agent) {
    agent.bash("echo a a a > f; head -c 17000000 /dev/zero > huge").await;
    for (call, cause) in [
        (edit("/work/f", "", "b"), "empty"),
        (edit("/work/f", "a", "a"), "the same"),
        (edit("/work/f", "z", "b"), "not found"),
        (edit("/work/f", "a", "b"), "matches 3 times"),
        (edit("/work/absent", "a", "b"), "no such file"),
        (edit("/work", "a", "b"), "not a regular file"),
        (edit("/work/huge", "a", "b"), "limited to 16 MiB"),
    ] {
        assert_has(agent.error("edit", call).await, cause);
    }
    let mut call = edit("/work/f", "a", "bb");
    call["replace_all"] = true.into();
    assert_eq!(agent.ok("edit", call).await, "Replaced 3 occurrences in /work/f");
    assert_eq!(agent.bash("cat f").await, "bb bb bb\n");
}

async fn concurrent_edits_are_all_kept(world: &World, agent: &Agent) {
    let mut rival = Agent::of(Server::new(world.engine(registry(|layer| layer)))).await;
    rival.sandbox_id.clone_from(&agent.sandbox_id);
    // A writer that died has left its lock.
    agent.bash("seq -w 10 25 | sed 's/^/old/' > f; ln -s f link; ln -s 99999 /tmp/.modal-client-write-lock").await;
    let edits = (10..=25).map(|line| {
        let path = ["/work/f", "/work/link", "/work/./f"][line % 3];
        [agent, &rival][line % 2].ok("edit", edit(path, &format!("old{line}"), &format!("{line}")))
    });
    join_all(edits).await;
    assert_eq!(agent.bash("seq 10 25 | diff - f").await, "");
}

#[tokio::test]
async fn a_full_disk_leaves_the_old_content() {
    super::run(modal_client::Image::from_registry("debian"), async |_, agent| {
        // A `tail` that fails part of the way, as one does on a full disk.
        let tail = "printf partial; echo No space left on device >&2; exit 1";
        agent.ok("write", json!({ "file_path": "/usr/local/bin/tail", "content": tail })).await;
        agent.bash("chmod +x /usr/local/bin/tail; echo old > f").await;
        let call = json!({ "file_path": "/work/f", "content": "something longer" });
        assert_has(agent.error("write", call).await, "No space left");
        assert_eq!(agent.bash("cat f").await, "old\n");
    })
    .await;
}

async fn odd_paths_and_content_stay_data(_: &World, agent: &Agent) {
    let content = "$(touch /work/ran) `touch /work/ran` '\"\\ %s & \\1\nEOF\n";
    for name in ["-rf", "a b'\"", "$(touch ran)", "new\nline", "*", "é\\n", "end\n"] {
        let path = format!("/work/{name}/{name}");
        agent.ok("write", json!({ "file_path": path, "content": content })).await;
        agent.ok("edit", edit(&path, "EOF", "$0 &")).await;
        let shown = agent.ok("read", json!({ "file_path": path })).await;
        assert_eq!(shown, format!("     1\t{}\n     2\t$0 &", content.lines().next().unwrap()));
        let search = json!({ "pattern": r"^\$0 &$", "path": format!("/work/{name}") });
        assert_eq!(agent.ok("grep", search).await, format!("{path}:2:$0 &"));
    }
    assert_eq!(agent.bash("[ -e /ran ] || [ -e ran ] || echo clean").await, "clean\n");
}
