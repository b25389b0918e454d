//! Where settings come from, and what is said of a bad one.

use modal_fake_server::FakeModal;
use serde_json::{Value, json};

use crate::support::World;

/// The value of `key` and its source, as `command` shows them.
async fn shown(world: &World, command: &str, key: &str) -> (Value, String) {
    let Value::Array(rows) = world.sh(&format!("{command} --json")).await.json() else { panic!() };
    let row = rows.into_iter().find(|row| row["key"] == key).unwrap();
    let source = row["source"].as_str().unwrap().replace(world.home.to_str().unwrap(), "~");
    (row["value"].clone(), source)
}

#[tokio::test]
async fn each_source_beats_the_one_before_field_by_field() {
    let world = World::new().await;
    let check = async |command, value: &str, source: &str| {
        assert_eq!(shown(&world, command, "image").await, (json!(value), source.into()));
    };
    check("modalbox config show", "python:3.13-slim", "default").await;
    world.write_user_config("cpu = 0.5\nimage = 'user'");
    check("modalbox config show", "user", "~/.config/modalbox/config.toml line 2").await;
    world.write("modalbox.toml", "image = 'repo'");
    check("MODALBOX_IMAGE= modalbox config show", "repo", "~/project/modalbox.toml line 1").await;
    check("MODALBOX_IMAGE=var modalbox config show", "var", "MODALBOX_IMAGE").await;
    check("MODALBOX_IMAGE=var modalbox config show --image flag", "flag", "--image").await;
    assert_eq!(shown(&world, "modalbox config show", "cpu").await.0, "0.5");

    world.write("../named.toml", "");
    check("MODALBOX_CONFIG=../named.toml modalbox config show", "python:3.13-slim", "default")
        .await;
    world.sh("MODALBOX_CONFIG=absent modalbox config show").await.fails(2, "does not exist");
}

#[tokio::test]
async fn each_source_replaces_the_list_of_secrets() {
    let world = World::new().await;
    world.write_user_config("secrets = ['file']");
    for (command, expected) in [
        ("modalbox config show", json!(["file"])),
        ("MODALBOX_SECRETS=' a, ,b' modalbox config show", json!(["a", "b"])),
        ("MODALBOX_SECRETS= modalbox config show", json!([])),
        ("MODALBOX_SECRETS=None modalbox config show", json!([])),
        ("modalbox config show --secret=", json!([])),
        ("modalbox config show --secret=b --secret=none --secret=b", json!(["b", "none", "b"])),
    ] {
        assert_eq!(shown(&world, command, "secrets").await.0, expected, "{command}");
    }
}

#[tokio::test]
async fn a_repositorys_file_cannot_reach_credentials_or_local_data() {
    let world = World::new().await;
    for text in
        ["environment = 'prod'", "secrets = []", "[env]\nallow = ['AWS_*']", "'env.allow' = []"]
    {
        world.write(".modalbox.toml", text);
        world.run(&["run", "--", "true"]).await.fails(2, "a repository's file cannot set");
    }
    world.write(".modalbox.toml", "server_url = 'http://127.0.0.1:9'");
    world.run(&["run", "--", "true"]).await.fails(2, "unknown key `server_url`");

    world.write("ci/box.toml", "secrets = ['a']");
    world.sh("ln -s project/ci/box.toml ../link.toml").await.ok();
    for path in ["ci/box.toml", "../link.toml"] {
        let named = world.sh(&format!("MODALBOX_CONFIG={path} modalbox run -- true")).await;
        named.fails(2, "a repository's file cannot set");
    }
    assert_eq!(world.fake.journal(), []);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line() {
    let world = World::new().await;
    let large = "#".repeat((1 << 20) + 1);
    for (text, message) in [
        ("\nimgae = 'a'", "line 2: unknown key `imgae`; the nearest is `image`"),
        ("exclude = []", "the nearest is `sync.exclude`"),
        (
            "[snyc]\ndelete = true",
            "line 2: unknown key `snyc.delete`; the nearest is `sync.delete`",
        ),
        ("[sync]\nexclude = 'a'", "line 2: `sync.exclude` must be a list"),
        ("\n\nttl = 90", "line 3: \"90\" will not do for `ttl`: write a number with a unit"),
        ("app = ' '", "it is blank"),
        ("app =\u{a0}'a'", "no-break space"),
        ("app = 'a'\napp = 'b'", "line 2 is not valid TOML"),
        (&large, "larger than the limit of 1 MiB"),
    ] {
        world.write("modalbox.toml", text);
        world.run(&["config", "show"]).await.fails(2, message);
    }
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_is_saved() {
    let world = World::new().await;
    let clean = "app = 'a'\n\n[sync]\nexclude = [\n'x',\n]\n";
    world.write("modalbox.toml", clean);
    let expected = world.run(&["config", "show"]).await.ok();
    world.write("modalbox.toml", format!("\u{feff}{}", clean.replace('\n', " \r\n\t")));
    assert_eq!(world.run(&["config", "show"]).await.ok(), expected);
}

#[tokio::test]
async fn no_broken_setting_keeps_a_sandbox_running() {
    let world = World::with(FakeModal::builder().environment("other")).await;
    world.write_user_config("environment = 'other'");
    for (mistake, warning) in [
        ("echo 'image = ' > modalbox.toml", "modalbox.toml line 1 is not valid TOML"),
        ("echo 'ttl = 90' > modalbox.toml; echo 'app = \"\"' >> modalbox.toml", ""),
        ("export MODALBOX_CPU=many", ""),
        ("mkdir gone; cd gone; rmdir ../gone", ""),
    ] {
        let script = format!(
            "rm -f modalbox.toml; modalbox warmup --slug box; {mistake}
            modalbox list | grep -q running; modalbox gc | grep -q kept; modalbox stop box"
        );
        world.sh(&script).await.fails(0, warning);
        world.assert_clean();
    }
}

#[tokio::test]
async fn a_file_with_bare_carriage_returns_is_refused_by_its_line() {
    let world = World::new().await;
    world.write("modalbox.toml", "cpu = 2\rttl = \"1h\"\r");
    world.run(&["config", "show"]).await.fails(2, "modalbox.toml line 1 is not valid TOML");
}
