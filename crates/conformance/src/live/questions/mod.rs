//! What Modal's SDKs and documents leave open, and a sandbox can find out.
//!
//! Most questions test a rule that the fake has guessed, and know the answer that the fake gives.

mod commands;
mod images;
mod neighbours;
mod sandboxes;
mod volumes;

use std::fmt;

use anyhow::Result;
use futures_util::{StreamExt, future::BoxFuture, stream};
use modal_client::{Backend, Error};
use serde::Serialize;

use crate::target::Target;

/// The first two have the questions that wait for a lifetime to end.
const TOPICS: [&[Question]; 5] = [
    volumes::QUESTIONS,
    sandboxes::QUESTIONS,
    commands::QUESTIONS,
    images::QUESTIONS,
    neighbours::QUESTIONS,
];
const QUESTIONS_AT_ONCE: usize = 6;
const ACCEPTED: &str = "accepted";

type Probe = fn(&Target) -> BoxFuture<'_, Result<Finding>>;

struct Question {
    text: &'static str,
    probe: Probe,
    rule: Option<Rule>,
    needs_v2: bool,
}

/// One of the fake's rules, from `docs/fidelity.md` or from a module's comment.
#[derive(Debug, Clone, Copy, Serialize)]
struct Rule {
    statement: &'static str,
    /// The answer of an endpoint that follows it.
    fake_answer: &'static str,
}

/// What a probe has seen.
#[derive(Debug, Clone)]
struct Finding {
    /// The part that is the same in every run.
    answer: String,
    detail: String,
}

/// What one backend answered to one question.
#[derive(Debug, Clone, Serialize)]
pub struct Answer {
    backend: String,
    question: &'static str,
    /// What was seen, or why the probe failed.
    answer: Result<String, String>,
    /// Times and messages, which are not compared with the fake's.
    detail: String,
    rule: Option<Rule>,
}

/// Asks the questions whose text holds one of `filters`, or all if there is none.
pub async fn ask(target: &Target, filters: &[String]) -> Vec<Answer> {
    let is_chosen = |question: &&Question| {
        (filters.is_empty() || filters.iter().any(|filter| question.text.contains(filter)))
            && (!question.needs_v2 || target.backend() == Backend::V2)
    };
    let chosen = TOPICS.into_iter().flatten().filter(is_chosen).enumerate();
    let answers = stream::iter(chosen)
        .map(|(position, question)| async move { (position, question.ask(target).await) });
    let mut answers: Vec<_> = answers.buffer_unordered(QUESTIONS_AT_ONCE).collect().await;
    answers.sort_by_key(|(position, _)| *position);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// Prints each answer, and then the rules that were contradicted.
pub fn print(answers: &[Answer]) {
    answers.iter().for_each(|answer| println!("{answer}"));
    let tested = answers.iter().filter(|it| it.is_answered() && it.rule.is_some()).count();
    let contradictions = Vec::from_iter(answers.iter().filter(|it| it.contradicts_the_fake()));
    println!("\n{} of {tested} answers contradict a rule of the fake", contradictions.len());
    for answer in contradictions {
        let Some(Rule { statement, fake_answer }) = answer.rule else { continue };
        println!("CONTRADICTED: {statement}\n    {answer}\n    The fake answers: {fake_answer}");
    }
}

impl Question {
    const fn new(text: &'static str, probe: Probe) -> Self {
        Self { text, probe, rule: None, needs_v2: false }
    }

    const fn tests(self, statement: &'static str, fake_answer: &'static str) -> Self {
        Self { rule: Some(Rule { statement, fake_answer }), ..self }
    }

    const fn only_on_v2(self) -> Self {
        Self { needs_v2: true, ..self }
    }

    async fn ask(&self, target: &Target) -> Answer {
        let (answer, detail) = match (self.probe)(target).await {
            Ok(Finding { answer, detail }) => (Ok(answer), detail),
            Err(error) => (Err(format!("{error:#}")), String::new()),
        };
        let backend = format!("{:?}", target.backend());
        Answer { backend, question: self.text, answer, detail, rule: self.rule }
    }
}

impl Finding {
    fn new(answer: impl ToString) -> Self {
        Self { answer: answer.to_string(), detail: String::new() }
    }

    fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

/// Makes a finding of a refusal. An outage, a quota or the budget says nothing about a rule.
fn or_refusal(result: Result<Finding>) -> Result<Finding> {
    let error = match result {
        Err(error) => error,
        found => return found,
    };
    let answer = match error.downcast_ref::<Error>() {
        Some(Error::Rejected(rpc) | Error::NotFound(rpc) | Error::AlreadyExists(rpc)) => {
            format!("refused with {}", rpc.code())
        }
        Some(Error::ImageBuild { .. }) => "the build failed".into(),
        Some(Error::StartFailed { .. }) => "the start failed".into(),
        _ => return Err(error),
    };
    Ok(Finding::new(answer).with_detail(error))
}

/// Whether a request was accepted or refused.
fn acceptance<T>(result: Result<T, impl Into<anyhow::Error>>) -> Result<Finding> {
    or_refusal(result.map(|_| Finding::new(ACCEPTED)).map_err(Into::into))
}

/// What a script prints, which must succeed.
async fn printed(sandbox: &modal_client::Container, script: &str) -> Result<Finding> {
    Ok(Finding::new(sandbox.script(script).output().await?.check()?.stdout.text().trim()))
}

impl Answer {
    pub fn is_answered(&self) -> bool {
        self.answer.is_ok()
    }

    pub fn contradicts_the_fake(&self) -> bool {
        matches!((&self.answer, self.rule), (Ok(answer), Some(rule)) if answer != rule.fake_answer)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backend, question, detail, .. } = self;
        match &self.answer {
            Ok(answer) if detail.is_empty() => write!(f, "{backend} {question} {answer}"),
            Ok(answer) => write!(f, "{backend} {question} {answer} ({detail})"),
            Err(error) => write!(f, "{backend} {question} FAILED: {error}"),
        }
    }
}
