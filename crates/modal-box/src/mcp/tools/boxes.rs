//! The tools that create, list and kill boxes.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    devbox::{DevBox, Engine, Registry, Repo},
    mcp::{Reply, Tool},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    /// The kind of box.
    repo: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kill {
    /// The id from create_sandbox.
    sandbox_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {}

pub fn create(registry: &Registry) -> Tool {
    let mut description = "Start a dev-box with its sources up to date. Returns its id, then its \
        working directory and the URLs of its ports. The first call may have to build an image: if \
        it times out the build goes on, so call again."
        .to_owned();
    for repo in registry.repos() {
        description.extend(repo.description().map(|text| format!("\n- {}: {text}", repo.name())));
    }
    let tool = Tool::new("create_sandbox", description, create_box);
    tool.choices("repo", registry.repos().map(Repo::name).collect()).additive()
}

pub fn kill() -> Tool {
    let description = "End a dev-box, after its terminate hooks. Its files are lost.";
    let kill = async |engine: Engine, Kill { sandbox_id }| {
        engine.terminate(&sandbox_id).await.map(|()| sandbox_id)
    };
    Tool::new("kill_sandbox", description, kill).idempotent()
}

pub fn list() -> Tool {
    let list = async |engine: Engine, List {}| {
        let boxes = engine.list().await?;
        let ids: Vec<_> = boxes.iter().map(DevBox::id).collect();
        let text = if ids.is_empty() { "No sandboxes are running".into() } else { ids.join("\n") };
        let details: Vec<_> = boxes.iter().map(details).collect();
        Ok(Reply::from(text).with_details(json!({ "sandboxes": details })))
    };
    let description = "List the running dev-boxes, newest first. Some may be other agents'.";
    Tool::new("list_sandboxes", description, list).read_only().closed_world()
}

async fn create_box(engine: Engine, Create { repo }: Create) -> Result<Reply> {
    let devbox = engine.create(&repo).await?;
    let mut details = details(&devbox);
    // The start has fetched these, so this cannot fail and lose the box.
    details["urls"] = json!(devbox.urls().await?);
    Ok(Reply::from(devbox.id().to_owned()).with_details(details))
}

fn details(devbox: &DevBox) -> Value {
    let repo = devbox.repo();
    let mut details = json!({ "sandbox_id": devbox.id(), "repo": repo.name() });
    if repo.is_declared() {
        details["workdir"] = repo.workdir().into();
    } else {
        details["declared"] = false.into();
    }
    details
}
