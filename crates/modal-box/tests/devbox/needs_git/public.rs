use serde_json::json;

use crate::support::{World, assert_has, git_server::GitServer};

fn declare(world: &World, url: &str, more: &str) {
    world.declare(&format!(
        "[[box.app.layer]]\ngit = \"{url}\"\nrun = [\"cp version built\"]\n{more}"
    ));
}

/// The version that was built, the version that is there, and the branch.
async fn state_of_new_box(world: &World) -> String {
    let (agent, _server) = world.agent().await;
    agent.in_new_box().await.bash("cat built version; git branch --show-current").await
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_box_starts_at_the_latest_commit_and_prebake_catches_up() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    declare(&world, &repository.url, "");
    let image =
        async || world.succeed(&["prebake"]).await.stdout.split('\t').nth(2).unwrap().to_owned();
    assert_eq!(image().await, image().await);
    repository.commit("version", "2");
    assert_eq!(state_of_new_box(&world).await, "12trunk\n");
    image().await;
    assert_eq!(state_of_new_box(&world).await, "22trunk\n");
    repository.git(&["reset", "--hard", "HEAD~"]);
    repository.commit("version", "3");
    assert_eq!(state_of_new_box(&world).await, "23trunk\n");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_ref_is_a_branch_a_tag_or_a_commit() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    let odd_branch = "a/$(x);'b'";
    repository.git(&["branch", odd_branch]);
    repository.commit("version", "2");
    repository.git(&["tag", "-am", "release", "v2"]);
    let commit = repository.commit("version", "3");
    repository.commit("version", "4");
    for (reference, state) in [
        (odd_branch, &*format!("11{odd_branch}\n")),
        ("v2", "22"),
        (&commit, "33"),
        (&commit[..8], "33"),
    ] {
        declare(
            &world,
            &repository.url,
            &format!("ref = \"{reference}\"\ndirectory = \"/a b/$x'\""),
        );
        assert_eq!(state_of_new_box(&world).await, state);
    }
    declare(&world, &repository.url, "ref = \"v2\"\ndirectory = \"/a b/$x'\"");
    repository.git(&["tag", "-f", "v2"]);
    assert_eq!(state_of_new_box(&world).await, "24");
    declare(&world, &repository.url, "ref = \"absent\"");
    assert_has(world.run(&["prebake"]).await.stderr, "no branch or tag `absent`");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_source_joins_what_an_earlier_layer_left_in_its_directory() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    let tools = "[[box.app.layer]]\nrun = [\"echo old > version; touch tool\"]";
    world.declare(&format!("{tools}\n[[box.app.layer]]\ngit = \"{}\"", repository.url));
    let (agent, _server) = world.agent().await;
    assert_eq!(
        agent.in_new_box().await.bash("git status --short; cat version").await,
        "?? tool\n1"
    );
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_failed_update_ends_the_box() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    declare(&world, &repository.url, "ref = \"trunk\"");
    world.succeed(&["prebake"]).await;
    repository.git(&["branch", "-m", "renamed"]);
    let (agent, _server) = world.agent().await;
    let error = agent.error("create_sandbox", json!({ "repo": "app" })).await;
    assert_has(&error, "cannot update /workspace/app");
    assert_has(&error, "refs/heads/trunk");
    assert!(world.fake.running().is_empty());
}

#[tokio::test]
#[ignore = "needs Git"]
async fn searches_skip_what_git_ignores_unless_asked() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    repository.commit(".gitignore", "deps/\n*.log\n");
    declare(&world, &repository.url, "");
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let files = "src/a src/a.log deps/lib/b inner/c inner/d";
    let setup = "mkdir -p src deps/lib; git init -q inner; echo d > inner/.gitignore; rm version";
    agent.bash(&format!("{setup}; for f in {files}; do echo needle > $f; done")).await;
    for (path, expected) in [
        (".", "inner/c src/a"),
        ("/workspace", "inner/c src/a"),
        ("src", "src/a"),
        ("deps", "deps/lib/b"),
        ("deps/lib", "deps/lib/b"),
    ] {
        let found = agent.ok("grep", json!({ "pattern": "needle", "path": path })).await;
        let found = found.replace("/workspace/app/", "").replace(":1:needle", "");
        let mut found: Vec<_> = found.lines().collect();
        found.sort();
        assert_eq!(found.join(" "), expected, "{path}");
    }
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_box_follows_the_repository_to_a_new_default_branch() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    declare(&world, &repository.url, "");
    world.succeed(&["prebake"]).await;
    repository.git(&["checkout", "-b", "main"]);
    assert_eq!(state_of_new_box(&world).await, "11main\n");
    repository.commit("version", "2");
    repository.git(&["branch", "-D", "trunk"]);
    let (agent, _server) = world.agent().await;
    let state = agent.in_new_box().await.bash("cat built version; git status -sb -uno").await;
    assert_eq!(state, "12## main...origin/main\n");
}

#[tokio::test]
#[ignore = "needs Git"]
async fn a_commit_has_an_author_and_the_images_own_wins() {
    let world = World::new().await;
    let repository = GitServer::start(&world).await.repository("acme/app");
    for (step, author) in [
        ("true", "modalbox modalbox@localhost\n"),
        ("git config --system user.name Team", "Team modalbox@localhost\n"),
    ] {
        declare(&world, &repository.url, &format!("[[box.app.layer]]\nrun = [\"{step}\"]"));
        let (agent, _server) = world.agent().await;
        let commit = "git commit -qm empty --allow-empty && git log -1 --format='%an %ae'";
        assert_eq!(agent.in_new_box().await.bash(commit).await, author);
    }
}
