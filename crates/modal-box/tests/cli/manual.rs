//! The manual's examples run, its tables are whole, and the help has what it leaves out.

use serde_json::Value;

use crate::{guide, support::World};

const CLI: &str = include_str!("../../../../docs/cli.md");
const SYNC: &str = include_str!("../../../../docs/sync.md");
const DEVBOXES: &str = include_str!("../../../../docs/devboxes.md");

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[tokio::test]
async fn the_guide_to_daily_work_can_be_followed() {
    let world = World::new().await;
    guide::follow(&guide::steps("modalbox.md", "1.", "On Modal"), &mut world.program("sh")).await;
    world.assert_clean();
}

#[tokio::test]
async fn the_examples_run() {
    let world = World::new().await;
    world.write("test.sh", "mkdir -p reports; echo passed | tee reports/unit.xml");
    world.write("requirements.txt", "");
    world.write("Dockerfile", "FROM python:3.13-slim\nCOPY requirements.txt /");
    world.write(".modalboxignore", blocks(SYNC, "gitignore").next().unwrap());
    world.sh("git init -q").await.ok();
    for settings in blocks(CLI, "toml") {
        world.write("modalbox.toml", settings);
        world.run(&["run", "--", "true"]).await.ok();
    }
    // With an image or a Dockerfile named, `--local` would ask a registry for it.
    world.write("modalbox.toml", "");
    for script in blocks(CLI, "sh").chain(blocks(SYNC, "sh")) {
        world.sh(script).await.ok();
    }
    assert_eq!(world.read("reports/unit.xml"), "passed\n");
    world.assert_clean();
}

#[tokio::test]
async fn every_setting_is_listed_with_its_default() {
    let shown = World::new().await.run(&["config", "show", "--json"]).await.json();
    for setting in shown.as_array().unwrap() {
        let default = match &setting["value"] {
            Value::String(text) if !text.is_empty() => format!(" `{text}` "),
            Value::Array(items) if !items.is_empty() => format!(" `{}` ", setting["value"]),
            _ => " ".into(),
        };
        let row = format!("| `{}` |{default}|", setting["key"].as_str().unwrap());
        assert!(CLI.contains(&row), "{row}");
    }
}

async fn commands(world: &World) -> Vec<String> {
    let help = world.run(&["--help"]).await.ok();
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = rows.map_while(|row| row.split_whitespace().next());
    let commands: Vec<_> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(["run", "mcp"].iter().all(|name| commands.iter().any(|it| it == name)), "{help}");
    commands
}

#[tokio::test]
async fn every_command_is_listed() {
    let table = CLI.split("\n\n").find(|part| part.starts_with("| For | Commands |")).unwrap();
    let listed: Vec<_> =
        table.split('`').skip(1).step_by(2).filter_map(|it| it.split(' ').next()).collect();
    for command in commands(&World::new().await).await {
        assert!(listed.contains(&command.as_str()), "{command}");
    }
}

#[tokio::test]
async fn every_flag_is_described_in_the_help() {
    let world = World::new().await;
    for command in commands(&world).await {
        // The short help has one row for a flag, and two spaces come before the description.
        let help = world.run(&[command.as_str(), "-h"]).await.ok();
        for row in help.lines().map(str::trim).filter(|row| row.starts_with('-')) {
            assert!(row.contains("  "), "{command}: {row}");
        }
    }
}

#[tokio::test]
async fn the_help_that_the_manual_points_to_says_more_than_the_short_help() {
    let (world, manual) = (World::new().await, [CLI, SYNC, DEVBOXES].concat());
    let named = manual.split("`modalbox help ").skip(1).filter_map(|it| it.split('`').next());
    let named: Vec<_> = named.filter(|name| *name != "COMMAND").collect();
    assert!(named.contains(&"mcp"), "{named:?}");
    for command in named {
        let long = world.run(&["help", command]).await.ok();
        let short = world.run(&[command, "-h"]).await.ok();
        let [long, short] = [long, short].map(|help| help.split_whitespace().count());
        assert!(long > short + 50, "{command}");
    }
}
