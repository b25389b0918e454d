//! An agent's work comes out of its box as a patch.

use std::{fs, path::PathBuf};

use modal_fake_server::{Code, FakeModal, Fault};
use serde_json::json;

use crate::{
    http,
    support::{
        Agent, TOKEN, World, assert_has, eventually, finish, git_server::GitServer, serve_stdio,
        terminate,
    },
};

const LOCAL_BOX: &str = "[[box.app.layer]]\nlocal = \"../app\"\n";
const LOCAL_SERVER: &[&str] = &["mcp", "--local", "--images=host"];

impl World {
    /// With a small source in `app`.
    fn with_source(self, tables: &str) -> Self {
        self.declare(tables);
        self.write("app/.gitignore", "*.log\n");
        self.write("app/main.py", "print('bug')\n");
        self.write("app/old.txt", "old\n");
        self
    }

    async fn sh(&self, script: &str) -> String {
        let mut command = self.command("sh");
        command.args(["-ec", script]).env("MODALBOX", env!("CARGO_BIN_EXE_modalbox"));
        let finished = finish(command).await;
        assert_eq!(finished.code, 0, "{script}: {}", finished.stderr);
        finished.stdout
    }

    fn automatic_patch(&self, agent: &Agent) -> PathBuf {
        let id = agent.sandbox_id.as_ref().unwrap();
        self.path(&format!(".local/state/modalbox/saved/patches/{id}.app.patch"))
    }

    fn automatic_archive(&self, agent: &Agent) -> PathBuf {
        let id = agent.sandbox_id.as_ref().unwrap();
        self.path(&format!(".local/state/modalbox/saved/patches/archives/{id}.app.tar"))
    }
}

#[tokio::test]
async fn an_export_has_all_the_agents_work_and_nothing_else() {
    let steps = "run = [\"echo 0 > built\"]\non_start = [\"echo 0 > started\"]\n";
    let world = World::new().await.with_source(&format!("{LOCAL_BOX}{steps}"));
    world.sh("cd ../app; git init -q; echo 0 > kept.log; git add -f kept.log").await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    assert_eq!(agent.ok("export_changes", json!({})).await, "No source has changed");

    agent
        .ok("edit", json!({ "file_path": "main.py", "old_string": "bug", "new_string": "fix" }))
        .await;
    assert_has(agent.bash("git diff").await, "-print('bug')\n+print('fix')\n");
    let work = r"git add -A; git commit -qm fix; rm old.txt; printf '\0\1' > 'new file'; chmod +x main.py
        mkdir __pycache__ target; git init -q inner; truncate -s 33M huge
        echo 1 | tee built started kept.log a.log __pycache__/a target/a target/CACHEDIR.TAG inner/a";
    agent.bash(work).await;
    let status = agent.bash("git status --short").await;
    let reply = agent.call("export_changes", json!({})).await;
    assert_eq!(agent.bash("git status --short").await, status);
    let warnings = reply["structuredContent"]["warnings"].to_string();
    assert_has(&warnings, "lacks huge, which is over 32 MiB");
    assert_has(&warnings, "lacks inner/, which is a repository of its own");

    assert_eq!(world.read("app/main.py"), "print('bug')\n");
    let paths = reply["content"][0]["text"].as_str().unwrap();
    let (path, archive) = paths.split_once('\n').unwrap();
    assert_eq!(world.sh(&format!("tar -xOf {archive} ./inner/a")).await, "1\n");
    let apply = format!("cd ../app; git apply {path}; test -x main.py; ls; cat *");
    assert_eq!(world.sh(&apply).await, "kept.log\nmain.py\nnew file\n1\nprint('fix')\n\0\x01");

    // A later state replaces no export.
    let first = fs::read(path).unwrap();
    agent.bash("git reset -q --hard HEAD~; git clean -qffd; echo later > later").await;
    assert_ne!(agent.ok("export_changes", json!({})).await, path);
    assert_eq!(fs::read(path).unwrap(), first);
    assert_has(agent.error("export_changes", json!({ "path": "/tmp/x" })).await, "unknown field");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn needs_git_server_for_a_patch_from_the_commit_at_the_start() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    world.declare(&format!("[[box.app.layer]]\ngit = \"{}\"\n", repository.url));
    world.succeed(&["prebake"]).await;
    repository.commit("version", "2");
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    agent.bash("git switch -qc fix; printf 3 > version; git commit -qam fix").await;
    repository.git(&["apply", &agent.ok("export_changes", json!({})).await]);
    assert_has(repository.git(&["diff", "--word-diff"]), "[-2-]{+3+}");
}

#[tokio::test]
async fn changes_are_saved_at_a_kill_and_when_the_client_leaves() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (agent, mut server) = world.agent().await;
    let agent = agent.in_new_box().await;
    agent.bash("echo killed > a").await;
    let (reply, patch) =
        (agent.call("kill_sandbox", json!({})).await, world.automatic_patch(&agent));
    assert_eq!(reply["structuredContent"]["patches"][0]["path"], patch.to_str().unwrap());
    agent.ok("kill_sandbox", json!({})).await;
    assert_has(fs::read_to_string(patch).unwrap(), "+killed");

    let agent = agent.in_new_box().await;
    agent.bash("echo left > a").await;
    agent.hang_up().await;
    assert!(server.wait().await.unwrap().success());
    assert_has(fs::read_to_string(world.automatic_patch(&agent)).unwrap(), "+left");
    assert_eq!(world.fake.running(), []);
}

#[tokio::test]
async fn a_quiet_box_is_saved_before_its_idle_timeout() {
    // Only the server's own clock runs.
    let world = World::with(FakeModal::builder().manual_clock()).await;
    let world = world.with_source(&format!("[box.app]\nidle_timeout = \"2s\"\n{LOCAL_BOX}"));
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let patch = world.automatic_patch(&agent);
    for text in ["first", "second"] {
        agent.ok("write", json!({ "file_path": "a", "content": text })).await;
        let is_saved = async || fs::read_to_string(&patch).is_ok_and(|it| it.contains(text));
        eventually("the save", is_saved).await;
    }
    world.fake.advance_clock(std::time::Duration::from_mins(1)).await;
    assert_eq!(world.fake.running(), []);
    let diff = world.run(&["diff", agent.sandbox_id.as_ref().unwrap()]).await;
    assert_eq!(diff.code, 125);
    assert_has(diff.stderr, &format!("patches were saved earlier:\n  {}", patch.display()));
}

#[tokio::test]
async fn a_busy_box_is_saved_before_its_timeout_by_whichever_server_uses_it() {
    let world = World::with(FakeModal::builder().manual_clock()).await;
    let world = world.with_source(&format!("[box.app]\ntimeout = \"10s\"\n{LOCAL_BOX}"));
    let ((creator, _server), (mut other, _other_server)) =
        (world.agent().await, world.agent().await);
    let creator = creator.in_new_box().await;
    other.sandbox_id.clone_from(&creator.sandbox_id);
    let creator = creator.in_new_box().await;
    let stay_busy = async |agent: &Agent| {
        let is_saved = async || {
            agent.ok("write", json!({ "file_path": "a", "content": "work" })).await;
            world.automatic_patch(agent).exists()
        };
        eventually("the save", is_saved).await;
    };
    tokio::join!(stay_busy(&creator), stay_busy(&other));
}

#[tokio::test]
async fn what_a_patch_cannot_hold_is_saved_beside_it() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let work = r#"echo work > a; yes | head -c 33M > "$(printf 'a: b\nc')"
        git switch -qc side; echo side > b; git add b; git commit -qm side; git switch -q -
        for name in loose é; do git init -q $name; echo $name > $name/a; git -C $name add a
        git -C $name -c user.name=a -c user.email=a@localhost commit -qm $name; done; git add é
        cd loose; mkdir node_modules; echo 0 > node_modules/tracked; git add .; echo .env > .gitignore
        echo 1 | tee .env node_modules/tracked node_modules/new"#;
    agent.bash(work).await;
    let reply = agent.call("kill_sandbox", json!({})).await;
    assert_eq!(world.fake.running(), []);
    let [patch, archive] =
        ["patches", "archives"].map(|it| &reply["structuredContent"][it][0]["path"]);
    let apply = format!(
        "cd ../app; git apply {patch}; tar -xf {archive}; cat a; cat a:* | wc -c
        for name in loose é; do git -C $name log --format=%s; done
        git apply .git/modalbox-branches/heads/side.patch; cat b; cd loose; cat node_modules/*; ls -A"
    );
    let loose = "1\n.git\n.gitignore\na\nnode_modules\n";
    assert_eq!(world.sh(&apply).await, format!("work\n{}\nloose\né\nside\n{loose}", 33 << 20));
}

#[tokio::test]
async fn a_box_with_too_much_beside_its_patch_runs_on() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    agent.bash("echo work > a; truncate -s 3G weights; truncate -s 33M fits").await;
    assert_eq!(agent.ok("export_changes", json!({})).await.lines().count(), 2);
    let refusal = agent.error("kill_sandbox", json!({})).await;
    let patch = world.automatic_patch(&agent);
    for part in ["the box still runs", "no room for weights", patch.to_str().unwrap()] {
        assert_has(&refusal, part);
    }
    let archive = world.automatic_archive(&agent);
    assert_eq!(world.sh(&format!("tar -tf {}", archive.display())).await, "./fits\n");
    agent.bash("echo weights >> .gitignore; rm fits").await;
    agent.ok("kill_sandbox", json!({})).await;
    assert!(!archive.exists() && archive.with_added_extension("earlier").exists());
    assert_eq!(world.fake.running(), []);
}

#[tokio::test]
async fn a_source_that_lost_its_repository_is_saved_whole() {
    let world = World::new().await.with_source(LOCAL_BOX);
    for (mishap, flags) in [("rm -rf .git", LOCAL_SERVER), ("rm -rf .git; git init -q", &["mcp"])] {
        let (agent, mut server) = serve_stdio(&mut world.modalbox(flags)).await;
        let agent = agent.in_new_box().await;
        // The names are too many for one `tar`.
        let work = "echo work > a; truncate -s 3G a.log; mkdir many; (cd many; seq -f %090g 3000 | xargs touch)";
        agent.bash(&format!("{work}; {mishap}")).await;
        agent.hang_up().await;
        assert!(server.wait().await.unwrap().success());
        assert_eq!(world.fake.running(), []);
        let unpack = format!(
            "cd $(mktemp -d -p .); tar -xf {}; ls -A; cat a; ls many | wc -l",
            world.automatic_archive(&agent).display()
        );
        assert_eq!(world.sh(&unpack).await, ".gitignore\na\nmain.py\nmany\nold.txt\nwork\n3000\n");
    }
}

#[tokio::test]
async fn a_box_with_a_broken_repository_runs_on_and_its_files_are_saved() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    agent.bash("echo work > a; echo junk > .git/index").await;
    assert_has(agent.error("kill_sandbox", json!({})).await, "the box still runs");
    let archive = world.automatic_archive(&agent);
    assert_eq!(world.sh(&format!("tar -xOf {} ./a", archive.display())).await, "work\n");
    agent.bash("rm .git/index; git reset -q").await;
    agent.ok("kill_sandbox", json!({})).await;
    assert_has(fs::read_to_string(world.automatic_patch(&agent)).unwrap(), "+work");
}

#[tokio::test]
async fn neither_an_archive_nor_a_servers_start_pushes_out_a_patch() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let patch = ".local/state/modalbox/saved/patches/sb-old.app.patch";
    world.write(patch, "");
    fs::File::create(world.path(patch)).unwrap().set_len(900 << 20).unwrap();
    let (agent, _server) = serve_stdio(&mut world.modalbox(LOCAL_SERVER)).await;
    let agent = agent.in_new_box().await;
    agent.bash("git init -q inner").await;
    assert!(agent.ok("export_changes", json!({})).await.ends_with(".tar"));
    assert!(world.path(patch).exists());
}

#[tokio::test]
async fn a_local_server_that_could_not_save_does_not_start() {
    let world = World::new().await.with_source(LOCAL_BOX);
    world.write(".local/state/modalbox/saved", "in the way");
    let refused = world.run(LOCAL_SERVER).await;
    assert_eq!(refused.code, 125);
    assert_has(refused.stderr, "set MODALBOX_STATE_DIR");
}

#[tokio::test]
async fn a_server_that_stops_saves_the_boxes_that_run_on() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (creator, _server) = world.agent().await;
    let (mut agent, mut server) = world.agent().await;
    let creator = creator.in_new_box().await;
    agent.sandbox_id.clone_from(&creator.sandbox_id);
    agent.bash("echo work > a").await;
    terminate(&server);
    server.wait().await.unwrap();
    assert_has(fs::read_to_string(world.automatic_patch(&agent)).unwrap(), "+work");
    assert_eq!(world.fake.running().len(), 1);
}

#[tokio::test]
async fn a_box_without_git_is_saved_too() {
    let steps = "run = ['rm -f /usr/bin/git /usr/local/bin/git; echo 0 > built']\n";
    let world = World::new().await.with_source(&format!("{LOCAL_BOX}{steps}"));
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    assert_eq!(agent.bash("touch *; command -v git || echo none").await.trim(), "none");
    assert_eq!(agent.ok("export_changes", json!({})).await, "No source has changed");

    let work = r"sed -i s/bug/fix/ main.py; chmod +x main.py; rm old.txt; printf '\0\1' > 'new file'
        mkdir __pycache__ target src; truncate -s 33M huge; echo '*.o' > src/.gitignore
        echo Signature: 8a477f597d28d172789f06886806bc55 > target/CACHEDIR.TAG
        echo 1 | tee built a.log __pycache__/a target/a src/a.c src/a.o; ln -s src/a.c link";
    agent.bash(work).await;
    let reply = agent.call("kill_sandbox", json!({})).await;
    assert_has(&reply["structuredContent"]["warnings"], "lacks huge, which is over 32 MiB");
    let archive = &reply["structuredContent"]["archives"][0]["path"];
    assert_eq!(world.sh(&format!("tar -tf {archive}")).await, "./huge\n");
    let apply = format!(
        "cd ../app; git apply {}; test -x main.py; echo * src/*; cat link main.py new*",
        world.automatic_patch(&agent).display()
    );
    assert_eq!(
        world.sh(&apply).await,
        "link main.py new file src src/a.c\n1\nprint('fix')\n\0\x01"
    );
}

#[tokio::test]
async fn a_box_whose_changes_cannot_be_saved_ends_only_by_force() {
    let world = World::new().await.with_source(LOCAL_BOX);
    world.write(".local/state/modalbox/saved", "in the way");
    let (mut agent, _server) = world.agent().await;
    for is_by_agent in [true, false] {
        agent = agent.in_new_box().await;
        let id = agent.sandbox_id.as_deref().unwrap();
        agent.bash("echo work > a").await;
        assert_has(agent.error("kill_sandbox", json!({})).await, "the box still runs");
        assert_has(world.run(&["stop", id]).await.stderr, "the box still runs");
        assert_has(world.succeed(&["diff", id]).await.stdout, "+work");
        let forced = match is_by_agent {
            true => agent.error("kill_sandbox", json!({ "force": true })).await,
            false => world.run(&["stop", "--force", id]).await.stderr,
        };
        assert_has(forced, "was terminated, but not cleanly: cannot save the changes");
        assert_eq!(world.fake.running(), []);
    }
}

#[tokio::test]
async fn a_box_that_cannot_be_saved_outlives_its_client_until_it_is_idle() {
    let world = World::new().await.with_source(LOCAL_BOX);
    world.write(".local/state/modalbox/saved", "in the way");
    let (agent, mut server) = world.agent().await;
    let agent = agent.in_new_box().await.in_new_box().await;
    let id = agent.sandbox_id.clone().unwrap();
    agent.bash("echo work > a").await;
    agent.hang_up().await;
    assert_eq!(server.wait().await.unwrap().code(), Some(125));
    // The box with no changes has ended.
    assert_eq!(Vec::from_iter(world.fake.running().into_iter().map(|it| it.id)), [&*id]);
    assert_has(world.succeed(&["diff", &id]).await.stdout, "+work");
    world.fake.advance_clock(std::time::Duration::from_mins(31)).await;
    assert_eq!(world.fake.running(), []);
}

#[tokio::test]
async fn a_quiet_save_that_fails_is_tried_again() {
    let world = World::with(FakeModal::builder().manual_clock()).await;
    let world = world.with_source(&format!("[box.app]\nidle_timeout = \"2s\"\n{LOCAL_BOX}"));
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let refusal = Fault::status("TaskExecStart", Code::InvalidArgument).skip(1).times(1);
    world.fake.add_fault(refusal).unwrap();
    agent.bash("echo work > a").await;
    eventually("the save", async || world.automatic_patch(&agent).exists()).await;
    assert!(world.fake.unfired_faults().is_empty());
}

#[tokio::test]
async fn changes_are_saved_when_an_http_client_leaves() {
    let world = World::new().await.with_source(LOCAL_BOX);
    let (url, _server) = world.serve_http(&[]).await;
    let bash = http::bash_in_new_box(&world, &url).await;
    http::call(&url, "bash", bash("echo work > a")).await;
    let leave = reqwest::Client::builder().no_proxy().build().unwrap().delete(&url);
    let leave = leave.header("mcp-session-id", http::new_session(&url).await).bearer_auth(TOKEN);
    assert_eq!(leave.send().await.unwrap().status(), 204);
    let id = &world.fake.running()[0].id;
    assert_has(world.read(&format!(".local/state/modalbox/saved/patches/{id}.app.patch")), "+work");
}

#[tokio::test]
async fn the_commands_for_leases_work_on_boxes() {
    let inner = "[[box.app.layer]]\nname = \"lib\"\nlocal = \"../lib\"\ndirectory = \"/workspace/app/lib\"\n";
    let world = World::new().await.with_source(&format!("{LOCAL_BOX}{inner}"));
    world.write("lib/a", "0\n");
    assert_has(world.succeed(&["list"]).await.stderr, "no leases");
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let id = agent.sandbox_id.as_deref().unwrap();
    let list = world.succeed(&["list"]).await.stdout;
    assert!(list.contains(id) && list.contains("running (box)"), "{list}");

    let session = format!(
        "echo 1 > note; $MODALBOX cp note {id}:lib/a; $MODALBOX shell --id {id} -- sed -i s/bug/fix/ main.py
        $MODALBOX cp {id}:main.py copy; cat copy; cd ../app
        $MODALBOX diff {id} --project ../project | git apply; ls; cat main.py; cd ../lib
        $MODALBOX diff {id} --project ../project --layer lib | git apply; cat a"
    );
    assert_eq!(world.sh(&session).await, "print('fix')\nmain.py\nold.txt\nprint('fix')\n1\n");
    assert_eq!(world.run(&["shell", "--id", id, "--", "sh", "-c", "exit 7"]).await.code, 7);

    // Another project has no say over it.
    world.write("other/devboxes.toml", "version = 1\nname = \"other\"\n");
    assert_eq!(world.run(&["stop", id, "--project=../other"]).await.code, 125);
    assert_has(
        world.succeed(&["stop", id]).await.stderr,
        world.automatic_patch(&agent).to_str().unwrap(),
    );
    assert_eq!(world.fake.running(), []);
}

#[tokio::test]
async fn a_broken_project_hides_no_lease_unless_it_was_asked_for() {
    for mistake in ["cpu = 'many'", "cpu = -1.0"] {
        let world = World::new().await.with_source(&format!("[box.app]\n{mistake}\n{LOCAL_BOX}"));
        assert_has(world.succeed(&["list"]).await.stderr, "going on without the dev-boxes");
        assert_eq!(world.run(&["list", "--project=."]).await.code, 2);
    }
}
