//! Git's own smart HTTP server on loopback. Repositories under `private/` demand a token.

use std::{
    collections::VecDeque,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, Response, Uri},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpListener};

#[derive(Clone)]
pub struct GitServer {
    pub url: String,
    root: Arc<TempDir>,
    tokens: Arc<Mutex<Vec<String>>>,
    /// The answers to the next requests that would succeed. 200 lets one through.
    statuses: Arc<Mutex<VecDeque<u16>>>,
}

/// A repository of the server, which is its own working tree.
pub struct Repository {
    pub url: String,
    pub path: PathBuf,
}

impl GitServer {
    pub async fn start(world: &super::World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        world.fake.add_host_port(listener.local_addr().unwrap().port()).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (tokens, statuses) = Default::default();
        let server = Self { url, root: TempDir::new().unwrap().into(), tokens, statuses };
        let router = Router::new().fallback(backend).with_state(server.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        server
    }

    /// Replaces the tokens that are let in.
    pub fn accept(&self, tokens: &[&str]) {
        let login = |token| BASE64_STANDARD.encode(format!("x-access-token:{token}"));
        *self.tokens.lock().unwrap() =
            tokens.iter().map(|it| format!("Basic {}", login(it))).collect();
    }

    /// Answers the next requests with these statuses while `work` runs, which must use them all.
    pub async fn failing<T>(&self, statuses: &[u16], work: impl Future<Output = T>) -> T {
        self.statuses.lock().unwrap().extend(statuses);
        let result = work.await;
        assert!(self.statuses.lock().unwrap().is_empty());
        result
    }

    /// Makes `owner/name`, with the file `version` holding `1` on the branch `trunk`.
    pub fn repository(&self, name: &str) -> Repository {
        let path = self.root.path().join(format!("{name}.git"));
        std::fs::create_dir_all(&path).unwrap();
        let repository = Repository { url: format!("{}/{name}.git", self.url), path };
        repository.git(&["init", "--initial-branch=trunk"]);
        repository.commit("version", "1");
        repository
    }
}

impl Repository {
    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&self.path);
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(arguments);
        let output = git.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn commit(&self, file: &str, content: &str) -> String {
        super::write(&self.path.join(file), content);
        self.git(&["add", "."]);
        self.git(&["commit", "-m", file]);
        self.git(&["rev-parse", "HEAD"])
    }
}

async fn backend(
    State(server): State<GitServer>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response<Body> {
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let is_known = server.tokens.lock().unwrap().iter().any(|it| it == header("authorization"));
    let is_refused = uri.path().starts_with("/private/") && !is_known;
    let status = if is_refused { Some(401) } else { server.statuses.lock().unwrap().pop_front() };
    if let Some(status) = status.filter(|status| *status != 200) {
        let refusal =
            Response::builder().status(status).header("www-authenticate", "Basic realm=git");
        return refusal.body(Body::empty()).unwrap();
    }
    let mut git = tokio::process::Command::new("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", server.root.path()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "test"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut git =
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&body).await.unwrap();
    let output = git.wait_with_output().await.unwrap().stdout;
    let (head, body) = output.split_at(memchr::memmem::find(&output, b"\r\n\r\n").unwrap() + 4);
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(head).unwrap().lines().filter_map(|it| it.split_once(": "))
    {
        response = match name {
            "Status" => response.status(&value[..3]),
            _ => response.header(name, value),
        };
    }
    response.body(body.to_vec().into()).unwrap()
}
