//! Keeps `docs/fake.md` true.

use modal_fake_server::{Commands, FakeModal, Fault, Script};
use tokio::process::Command;

use crate::{
    assert_holds,
    program::{Run, server, text_of},
};

const MANUAL: &str = include_str!("../../../../docs/fake.md");

/// The code blocks in this language.
pub fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = MANUAL.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn it_lists_every_kind_of_fault() {
    let refusal = Fault::from_json(r#"{"kind": "?"}"#).unwrap_err().to_string();
    let kinds: Vec<_> = refusal.split('`').skip(3).step_by(2).collect();
    assert!(kinds.contains(&"lose_reply"), "{refusal}");
    kinds.into_iter().for_each(|kind| assert_holds(MANUAL, &format!("`{kind}`")));
}

#[tokio::test]
async fn the_options_that_it_names_exist() {
    let help = text_of(server().args(["run", "--help"])).await;
    // The last section names an option of Docker's.
    let words = MANUAL.split("\n### GitHub Actions").next().unwrap().split('`');
    let options: Vec<_> = words.filter(|code| code.starts_with("--")).collect();
    assert!(options.contains(&"--chaos SEED"), "{options:?}");
    options.into_iter().for_each(|option| assert_holds(&help, option.split(' ').next().unwrap()));
}

#[tokio::test]
async fn the_help_that_it_points_to_lists_every_variable() {
    let help = text_of(server().args(["help", "serve"])).await;
    let listed: Vec<_> = help.split([' ', ',', '\n']).collect();
    for name in Run::start(&mut server(), &[]).await.vars.keys() {
        assert!(listed.contains(&name.as_str()), "the help lacks {name}");
    }
}

#[test]
fn its_json_is_valid() {
    let [faults, script] = blocks("json")[..] else { panic!("expected two blocks of JSON") };
    faults.lines().for_each(|line| drop(Fault::from_json(line).unwrap()));
    drop(serde_json::from_str::<Script>(script).unwrap());
}

#[tokio::test]
#[ignore = "needs curl"]
async fn needs_curl_its_admin_calls_work() {
    let fake = FakeModal::builder().commands(Commands::ScriptedOnly).start().await.unwrap();
    let script = blocks("sh").into_iter().find(|block| block.starts_with("curl")).unwrap();
    let mut shell = Command::new("sh");
    assert_eq!(
        text_of(shell.args(["-ec", script]).envs(fake.vars()).env("no_proxy", "*")).await,
        "[]"
    );
    assert_eq!(fake.faults().len(), 1);
}
