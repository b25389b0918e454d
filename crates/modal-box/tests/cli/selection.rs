//! Which files a sync takes, and the guardrails.

use serde_json::json;

use crate::support::World;

const COMMIT: &str = "git add -A; git -c user.name=t -c user.email=t@example.com commit -qm t";
const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

async fn planned(world: &World) -> String {
    world.run(&["sync-plan", "--files"]).await.ok().replace('\n', " ").trim_end().into()
}

fn touch(world: &World, paths: &str) {
    paths.split(' ').for_each(|path| world.write(path, "x"));
}

#[tokio::test]
async fn git_decides_and_built_in_excludes_spare_tracked_files() {
    let world = World::new().await;
    touch(&world, "deleted dist/app.js forced.log src/target/mod.rs");
    world.sh(&format!("git init -q; {COMMIT}; rm deleted; echo '*.log' > .gitignore")).await.ok();
    touch(&world, "new a.log src/target/new.rs target/x web/node_modules/y/z.js coverage");
    world.write("target/CACHEDIR.TAG", TAG);
    let expected =
        ".gitignore coverage dist/app.js forced.log new src/target/mod.rs src/target/new.rs";
    assert_eq!(planned(&world).await, expected);
}

#[tokio::test]
async fn a_plain_directory_follows_the_same_rules() {
    let world = World::new().await;
    touch(&world, "a a.log sub/.git/config sub/b.log target/x .hidden");
    world.write("target/CACHEDIR.TAG", TAG);
    world.sh("echo '*.log' > .gitignore; mkfifo pipe; ln -s /etc link").await.ok();
    assert_eq!(planned(&world).await, ".gitignore .hidden a link");
    world.write(".modalboxignore", ".*\n!target/x\n!a.log\n");
    assert_eq!(planned(&world).await, "a link target/x");
}

#[tokio::test]
async fn submodules_travel_and_a_link_in_place_of_a_directory_is_not_followed() {
    let world = World::new().await;
    touch(&world, "module/a lib/key ../outside/key");
    let script = format!(
        "(cd module; git init -q; {COMMIT}); git init -q; {COMMIT}; rm -r lib; ln -s ../outside lib"
    );
    world.sh(&script).await.ok();
    assert_eq!(planned(&world).await, "lib module/a");
}

#[tokio::test]
async fn a_repository_inside_the_tree_decides_for_itself() {
    let world = World::new().await;
    touch(&world, "clone/dist/a node_modules/clone/b");
    for path in ["clone", "node_modules/clone"] {
        world.sh(&format!("cd {path}; git init -q; {COMMIT}")).await.ok();
    }
    touch(&world, "clone/.git/info/exclude clone/x clone/new clone/.venv/c");
    assert_eq!(planned(&world).await, "clone/dist/a clone/new");
    world.sh("git init -q").await.ok();
    assert_eq!(planned(&world).await, "clone/dist/a clone/new");
}

#[tokio::test]
async fn a_sparse_checkout_is_refused_unless_what_it_hides_is_excluded() {
    let world = World::new().await;
    touch(&world, "here/a hidden/b");
    world.sh(&format!("git init -q; {COMMIT}; git sparse-checkout set here")).await.ok();
    world.run(&["run", "--", "true"]).await.fails(125, "sparse checkout hides hidden/b");
    world.write_user_config("sync.exclude = ['hidden']");
    assert_eq!(planned(&world).await, "here/a");
}

#[tokio::test]
async fn a_repository_cannot_undo_the_users_excludes_or_send_the_claims() {
    let world = World::new().await;
    touch(&world, "src/a src/key.pem docs/b");
    world.write_user_config("[sync]\nexclude = ['*.pem']");
    world.write("modalbox.toml", "[sync]\ninclude = ['src', 'state']\nexclude = ['!*.pem']");
    world.write(".modalboxignore", "!*.pem\n!state");
    let script = "export MODALBOX_STATE_DIR=state; modalbox run -- find . -type f";
    assert_eq!(world.sh(script).await.ok(), "./src/a\n");
}

#[tokio::test]
async fn the_ignore_file_reads_the_same_however_it_is_saved() {
    let world = World::new().await;
    touch(&world, "a b c");
    for text in [".*\n# c\na\nb", "\u{feff}.*\r\n\r\n # c\r\n a \r\nb\r\n", ".*\ra\rb\r"] {
        world.write(".modalboxignore", text);
        assert_eq!(planned(&world).await, "c");
    }
    world.write(".modalboxignore", b"\xff\xfea\0\n\0");
    world.run(&["sync-plan"]).await.fails(125, "save it as UTF-8");
    world.write(".modalboxignore", "a[");
    world.run(&["sync-plan"]).await.fails(125, "`a[` is no pattern");
}

#[tokio::test]
async fn a_gitignore_that_git_misreads_is_refused_before_it_lets_a_file_through() {
    for start in ["true", "git init -q"] {
        let world = World::new().await;
        world.sh(start).await.ok();
        touch(&world, "app/.env app/a");
        world.write("node_modules/x/.gitignore", "a\rb\r");
        for text in ["\u{feff}.env\r\nlog\r\n", "Icon\r\r\nIcon[\r]\n.env\n"] {
            world.write(".gitignore", text);
            assert_eq!(planned(&world).await, ".gitignore app/a");
        }
        world.write(".gitignore", ".env\rlog\r");
        world.run(&["run", "--", "true"]).await.fails(125, "its lines end in CR");
        world.write(".gitignore", "");
        world.write("app/.gitignore", b"\xff\xfe.\0e\0n\0v\0");
        world
            .run(&["run", "--", "true"])
            .await
            .fails(125, "app/.gitignore, which looks like UTF-16");
        world.sh("echo .env > ../shared; ln -sf ../../shared app/.gitignore").await.ok();
        world.run(&["run", "--", "true"]).await.fails(125, "app/.gitignore, which is a link");
        assert_eq!(world.fake.sandboxes(), []);
    }
}

#[tokio::test]
async fn guardrails_fire_before_any_call_and_name_the_largest_directories() {
    let world = World::new().await;
    touch(&world, "many/a many/b few/c");
    world
        .sh("MODALBOX_SYNC_FAIL_FILES=3 modalbox run -- true")
        .await
        .fails(125, "\n  many: 2 files");
    world
        .sh("MODALBOX_SYNC_FAIL_BYTES=3 modalbox run -- true")
        .await
        .fails(125, "--force-sync-large");
    world.sh("cd ..; modalbox run -- true").await.fails(125, "holds your home directory");
    assert_eq!(world.fake.journal(), []);

    world.write_user_config("[sync]\nwarn_files = 3\nfail_files = 3");
    world
        .run(&["run", "--force-sync-large", "--", "true"])
        .await
        .fails(0, "warning: the tree has 3");
    let plan = world.run(&["sync-plan", "--json"]).await.json();
    assert_eq!(plan["largest_directories"][0], json!({"path": "many", "files": 2, "bytes": 2}));
}

#[tokio::test]
async fn without_a_repository_braces_in_a_gitignore_are_plain_characters() {
    let world = World::new().await;
    touch(&world, "a.py a.py{} name.env {{name}}.env");
    world.write(".gitignore", "*.py{}\n{{name}}.env\n");
    assert_eq!(planned(&world).await, ".gitignore a.py name.env");
    world.write(".gitconfig-ignore", "*.env\n.git*");
    world.sh("git config --global core.excludesFile '~/project/.gitconfig-ignore'").await.ok();
    assert_eq!(planned(&world).await, "a.py");
}

#[tokio::test]
async fn a_directory_is_left_out_only_if_it_is_plainly_generated_and_then_it_is_named() {
    for start in ["true", "git init -q"] {
        let world = World::new().await;
        world.sh(start).await.ok();
        touch(
            &world,
            "src/target/mod.rs dist/a.py coverage/b.py target/debug/x web/node_modules/y",
        );
        touch(&world, "ignored/node_modules/z dist/CACHEDIR.TAG");
        world.write("target/CACHEDIR.TAG", TAG);
        world.write(".gitignore", ".gitignore\nignored");
        let ran = world.run(&["run", "--shell", "find . -type f | sort"]).await;
        assert_eq!(
            ran.ok(),
            "./coverage/b.py\n./dist/CACHEDIR.TAG\n./dist/a.py\n./src/target/mod.rs\n"
        );
        ran.fails(0, "left out as generated: target, web/node_modules)");
        let plan = world.run(&["sync-plan", "--json"]).await.json();
        assert_eq!(plan["left_out"], json!(["target", "web/node_modules"]));
    }
}

#[tokio::test]
async fn a_run_from_a_directory_that_would_be_empty_is_refused_by_its_rule() {
    let world = World::new().await;
    touch(&world, "a scratch/app/src/b excluded/c node_modules/d/e objects/f.o");
    world.write(".gitignore", "*.o\n/scratch/\n");
    world.write(".modalboxignore", "excluded");
    world.sh("git init -q").await.ok();
    let run_in = async |directory| world.sh(&format!("cd {directory}; modalbox run -- ls")).await;
    run_in("scratch/app").await.fails(125, "Git ignores it by the rule .gitignore:2:/scratch/");
    run_in("excluded").await.fails(125, ".modalboxignore leaves it out");
    run_in("node_modules/d").await.fails(125, "node_modules is left out as generated");
    assert_eq!(world.fake.sandboxes(), []);
    assert_eq!(run_in("objects").await.ok(), "");

    for marker in
        ["mkdir scratch/app/.jj", "rmdir scratch/app/.jj; touch scratch/app/modalbox.toml"]
    {
        world.sh(marker).await.ok();
        assert_eq!(run_in("scratch/app/src").await.ok(), "b\n");
    }
}

#[tokio::test]
async fn a_rule_for_all_that_a_directory_holds_counts_as_ignoring_it() {
    let world = World::new().await;
    touch(&world, "one/a deep/a own/a excluded/a kept/a");
    world.write(".gitignore", "one/*\ndeep/**\nkept/*\n");
    world.write("own/.gitignore", "*\n");
    world.write(".modalboxignore", "excluded/*");
    world.sh("git init -q; touch kept/modalbox.toml; git add -f kept/a").await.ok();
    let run_in = async |directory| world.sh(&format!("cd {directory}; modalbox run -- ls")).await;
    run_in("one").await.fails(125, "by the rule .gitignore:1:one/*");
    run_in("deep").await.fails(125, "by the rule .gitignore:2:deep/**");
    run_in("own").await.fails(125, "by the rule own/.gitignore:1:*");
    run_in("excluded").await.fails(125, ".modalboxignore leaves it out");
    assert_eq!(run_in("kept").await.ok(), "a\n");
    world.write("one/modalbox.toml", "");
    assert_eq!(run_in("one").await.ok(), "a\nmodalbox.toml\n");
}

#[tokio::test]
async fn what_git_does_not_look_into_is_sent_or_named() {
    let world = World::new().await;
    touch(&world, "was-file copied/a absent/a");
    for module in ["copied", "absent"] {
        world.sh(&format!("cd {module}; git init -q; {COMMIT}")).await.ok();
    }
    let replace = "rm -rf was-file copied/.git absent; mkdir absent; git init -q was-file";
    world.sh(&format!("git init -q; {COMMIT}; {replace}; touch was-file/new")).await.ok();
    assert_eq!(planned(&world).await, "copied/a was-file/new");
    world
        .run(&["run", "--", "true"])
        .await
        .fails(0, "warning: the submodule absent is not checked out");
    world.write_user_config("sync.include = ['was-file/new']");
    assert_eq!(planned(&world).await, "was-file/new");
}

#[tokio::test]
async fn a_directory_that_cannot_be_read_is_an_error_unless_it_is_left_out() {
    for start in ["true", "git init -q"] {
        let world = World::new().await;
        touch(&world, "a data/b");
        world.sh(&format!("{start}; chmod 000 data")).await.ok();
        // Root can read anything, until it gives that right up.
        let plan =
            "[ $(id -u) != 0 ] || set -- setpriv --bounding-set=-dac_override,-dac_read_search
            \"$@\" modalbox sync-plan --files";
        world.sh(plan).await.fails(125, "/data: Permission denied");
        world.write(".modalboxignore", "data\n.*");
        assert_eq!(world.sh(plan).await.ok(), "a\n");
        world.sh("chmod 700 data").await.ok();
    }
}
