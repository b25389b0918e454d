//! The examples of `docs/calling-functions.md`, and a few more.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use modal_client::{Args, CallError, Client, Error, FunctionOptions};
use modal_fake_server::{FakeModal, FunctionInput, ScriptedFunction, Setup};

const MANUAL: &str = include_str!("../../../../../docs/calling-functions.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = MANUAL.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_example_is_in_this_file() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let source = words(include_str!("manual.rs"));
    assert!(blocks("rust").count() > 5);
    for paragraph in blocks("rust").flat_map(|block| block.split("\n\n")) {
        assert!(source.contains(&words(paragraph)), "not in this file:\n{paragraph}");
    }
}

#[tokio::test]
async fn the_examples_run() -> Result<(), Box<dyn std::error::Error>> {
    let fake = FakeModal::start().await?;
    fake.deploy("math", "square", async |(n,): (i64,)| Ok(n * n))?;
    let client = Client::from_vars(fake.vars())?; // Client::from_env() for Modal itself

    let square = client.function("math", "square");
    let answer: i64 = square.call((7,)).await?;
    assert_eq!(answer, 49);

    let complete = async |input: FunctionInput| {
        let (prompt,): (String,) = input.args()?;
        let words = input.keyword("max_words")?.unwrap_or(1);
        Ok(format!("{}: {prompt}{}", input.parameter::<String>("size")?, " la".repeat(words)))
    };
    let complete = ScriptedFunction::new("llm", "Model.complete", complete);
    fake.deploy_function(complete.parameter("size", "small"))?;

    let tokens = |_| stream::iter(["Once", " upon", " a time"]).map(Ok);
    fake.deploy_function(ScriptedFunction::generator("llm", "Model.tokens", tokens))?;

    let model = client.class("llm", "Model").parameter("size", "large");
    let args = Args::new().arg("Sing").keyword("max_words", 2);
    let text: String = model.method("complete").call(args).await?;
    assert_eq!(text, "large: Sing la la");

    let id = square.spawn((8,)).await?.id().to_owned();
    let call = client.function_call(&id)?; // in any process, for 7 days
    assert_eq!(call.wait::<i64>().await?, 64);

    let inputs = stream::iter(0..5).map(|n| (n,));
    let squares: Vec<i64> = square.map::<i64>(inputs).try_collect().await?;
    assert_eq!(squares, [0, 1, 4, 9, 16]);

    let options = FunctionOptions::new().gpu("H100").timeout(Duration::from_secs(600));
    let model = model.with_options(options);
    let mut tokens = model.method("tokens").generate::<String>(("A story",));
    let mut story = String::new();
    while let Some(token) = tokens.try_next().await? {
        story += &token;
    }
    assert_eq!(story, "Once upon a time");

    let report = match square.call::<i64>(("seven",)).await {
        Err(Error::Call(CallError::Raised { traceback, .. })) => traceback,
        other => other?.to_string(),
    };
    assert!(report.contains("TypeError"));

    let jobs = client.queue("jobs").create_if_missing();
    jobs.put_many(["first", "second"]).await?;
    let job: String = jobs.get().await?;

    let scores = client.dict("scores").create_if_missing();
    scores.put(&job, 0.5).await?;
    assert_eq!(scores.get("first").await?, Some(0.5));

    let limited = tokio::time::timeout(Duration::from_secs(30), square.call::<i64>((9,))).await;
    client.close().await?; // waits for the cancel, if the time ran out
    assert_eq!(limited??, 81);
    Ok(())
}

#[tokio::test]
async fn the_start_up_file_deploys_what_it_says() -> Result<(), Box<dyn std::error::Error>> {
    let example = blocks("toml").find(|block| block.contains("[[functions]]")).unwrap();
    let generator = r#"
        [[functions]]
        app = "llm"
        name = "Model.tokens"
        yields = ["Once", " upon"]
        raises = "RuntimeError('out of memory')"
    "#;
    let file = format!("{example}{generator}");
    let directory = crate::support::tree(&[("fake.toml", file.as_str())]);
    let setup = Setup::from_file(directory.path().join("fake.toml"))?;
    let fake = FakeModal::builder().setup(setup).start().await?;
    fake.reset().await?;
    let client = Client::from_vars(fake.vars())?;
    let verdict: serde_json::Value = client.function("llm", "classify").call(("text",)).await?;
    assert_eq!(verdict, serde_json::json!({"label": "spam", "score": 0.9}));

    let tokens = client.class("llm", "Model").method("tokens").generate::<String>(());
    let last = tokens.collect::<Vec<_>>().await.pop().unwrap();
    assert!(refused!(last, Error::Call(CallError::Raised { .. })).contains("out of memory"));

    let posted = r#"{"app": "llm", "name": "debug", "echo": true, "sleep_ms": 50}"#;
    fake.deploy_function(serde_json::from_str::<ScriptedFunction>(posted)?)?;
    let echoed: serde_json::Value = client.function("llm", "debug").call((1, "a")).await?;
    assert_eq!(echoed, serde_json::json!([[1, "a"], {}]));
    Ok(())
}
