//! The tools that create, list and kill boxes, and that save their changes.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    devbox::{DevBox, Engine, Exported, Registry, Repo},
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
struct OneBox {
    /// The id from create_sandbox.
    sandbox_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kill {
    /// The id from create_sandbox.
    sandbox_id: String,
    /// End it even if its changes cannot be saved, which loses them.
    #[serde(default)]
    force: bool,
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
    let description = "End a dev-box, after its terminate hooks. The changes to its sources are \
        first saved as by export_changes, and if that fails the box runs on. Its other files are lost.";
    let kill = async |engine: Engine, Kill { sandbox_id, force }| {
        let exported = engine.kill(&sandbox_id, force).await?;
        let has_news = !exported.patches.is_empty() || !exported.warnings.is_empty();
        let reply = Reply::from(sandbox_id);
        Ok(if has_news { reply.with_details(saved(&exported)) } else { reply })
    };
    Tool::new("kill_sandbox", description, kill).idempotent()
}

pub fn export() -> Tool {
    let description = "Save all changes to the box's sources, committed or not, as a patch on the \
        user's side, and return its path there. There is one for each source that has changed. \
        Large files, nested repositories and other branches go into a tar archive. \
        Files that Git ignores are left out. Nothing is applied: the user runs `git apply PATH`.";
    let export = async |engine: Engine, OneBox { sandbox_id }| {
        let exported = engine.export_changes(&sandbox_id).await?;
        let Exported { patches, archives, warnings } = &exported;
        let paths = Vec::from_iter(patches.iter().chain(archives).map(|it| it.1.to_string_lossy()));
        ensure!(!paths.is_empty() || warnings.is_empty(), "{}", warnings.join("\n"));
        let text = if paths.is_empty() { "No source has changed".into() } else { paths.join("\n") };
        Ok(Reply::from(text).with_details(saved(&exported)))
    };
    Tool::new("export_changes", description, export).additive().idempotent().closed_world()
}

fn saved(Exported { patches, archives, warnings }: &Exported) -> Value {
    let [patches, archives] = [patches, archives].map(|files| {
        let files = files.iter().map(|(source, path)| (source, path.to_string_lossy()));
        Vec::from_iter(files.map(|(source, path)| json!({ "source": source, "path": path })))
    });
    json!({ "patches": patches, "archives": archives, "warnings": warnings })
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
