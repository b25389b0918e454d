//! What this machine lends to host images: its Python, its uv and its package index.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use axum::{Router, http::HeaderMap};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{StatusCode, Uri};
use modal_proto::api;
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
};

use crate::{
    builds::inside,
    wire::{Wire, eventually, http, message, words},
};

const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const PRINT_SERIES: &str = "import sys; print(*sys.version_info[:2], sep='.')";
const WHEEL: &str = "answer-1.0-py3-none-any.whl";
/// What `uv_pip_install` sends.
const UV_PIP_INSTALL: &str = "COPY --from=ghcr.io/astral-sh/uv:latest /uv /.uv/uv
    RUN /.uv/uv pip install --python $(command -v python) --compile-bytecode answer";
/// Nobody, for a test that runs as root.
const USERS: [Option<u32>; 2] = [None, Some(65_534)];

/// A user's home, which is all that a server knows of the machine besides `/usr`.
struct Home {
    directory: TempDir,
    user: Option<u32>,
}

struct Server {
    _process: Child,
    wire: Wire,
    admin_url: String,
}

impl Home {
    fn new(user: Option<u32>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        Self { directory, user: user.filter(|_| rustix::process::geteuid().is_root()) }
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).to_str().unwrap().into()
    }

    /// Runs a script here, with the test's own settings.
    async fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("umask 022; {script}")]).current_dir(&self.directory);
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Puts a package named `answer` in `wheels`.
    async fn make_wheel(&self) {
        self.sh(&format!(
            "mkdir -p wheels/answer-1.0.dist-info && cd wheels && echo 'print(42)' > answer.py
            cd answer-1.0.dist-info && touch RECORD
            printf 'Metadata-Version: 2.1\\nName: answer\\nVersion: 1.0\\n' > METADATA
            printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > WHEEL
            cd .. && {SYSTEM_PYTHON} -m zipfile -c {WHEEL} answer.py answer-1.0.dist-info"
        ))
        .await;
    }

    async fn serve(&self, variables: &[(&str, &str)]) -> Server {
        // The user may have no way into the checkout.
        let program = env!("CARGO_BIN_EXE_modal-fake-server");
        self.sh(&format!("rm -f vars; test -e server || install '{program}' server")).await;
        let mut command = Command::new(self.path("server"));
        command.args(["serve", "--env-file", &self.path("vars")]).current_dir("/");
        for name in
            ["VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "XDG_CONFIG_HOME", "PIP_FIND_LINKS"]
        {
            command.env_remove(name);
        }
        command.env("HOME", self.path("")).env("PATH", "/usr/bin:/bin").envs(variables.to_vec());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command.stdout(Stdio::null()).stderr(File::create(self.path("log")).unwrap());
        let process = command.kill_on_drop(true).spawn().unwrap();
        eventually(async || Path::new(&self.path("vars")).exists()).await;
        let text = fs::read_to_string(self.path("vars")).unwrap();
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let vars = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let wire = Wire::connect(&vars).await;
        Server { _process: process, wire, admin_url: vars["MODAL_FAKE_ADMIN_URL"].clone() }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    async fn system_series(&self) -> String {
        self.sh(&format!("{SYSTEM_PYTHON} -c \"{PRINT_SERIES}\"")).await
    }
}

impl Server {
    async fn printed(&self, lines: &[&str], script: &str) -> String {
        inside(&self.wire, self.wire.build(lines).await.unwrap(), script).await
    }

    /// Builds one of Modal's own bases, and then these lines on it.
    async fn on_stock(&self, stock: &[&str], lines: &[&str]) -> String {
        let image = message!(api::Image { dockerfile_commands: words(stock) });
        let namespace = api::DeploymentNamespace::Global as i32;
        let app_id = &self.wire.app_id;
        let request = message!(api::ImageGetOrCreateRequest {
            image: image,
            app_id: app_id,
            namespace: namespace
        });
        let parent = self.wire.build_request(request).await.unwrap();
        let base = message!(api::BaseImage { image_id: parent, docker_tag: "base" });
        let image = message!(api::Image { dockerfile_commands: words(lines), base_images: [base] });
        self.wire.build_layer(image).await.unwrap()
    }

    async fn add_python(&self, base: &str, series: &str) -> String {
        let name = format!("python-build-standalone.20240107.{series}.1-gnu");
        let request = message!(api::MountGetOrCreateRequest { deployment_name: name });
        let mount: api::MountGetOrCreateResponse =
            self.wire.call("MountGetOrCreate", request).await.unwrap();
        let link = "RUN ln -s /usr/local/bin/python3 /usr/local/bin/python";
        let lines = words(&[base, "COPY /python/. /usr/local", link]);
        let image =
            message!(api::Image { dockerfile_commands: lines, context_mount_id: mount.mount_id });
        self.wire.build_layer(image).await.unwrap()
    }
}

/// Serves the wheel on loopback to those who have this login, and returns the address.
async fn private_index(home: &Home, login: &str) -> String {
    let wheel = fs::read(home.path(&format!("wheels/{WHEEL}"))).unwrap();
    let expected = format!("Basic {}", BASE64_STANDARD.encode(login));
    let answer = async move |uri: Uri, headers: HeaderMap| {
        let (status, body) = match uri.path() {
            _ if headers.get("authorization").is_none_or(|it| *it != *expected) => {
                (StatusCode::UNAUTHORIZED, Vec::new())
            }
            "/simple/answer/" => {
                (StatusCode::OK, format!("<a href=\"/{WHEEL}\">{WHEEL}</a>").into())
            }
            path if path.ends_with(WHEEL) => (StatusCode::OK, wheel),
            _ => (StatusCode::NOT_FOUND, Vec::new()),
        };
        (status, [("content-type", "text/html")], body)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    address
}

mod needs_pip {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Python with pip"]
    async fn an_image_has_its_series_without_the_callers_packages() {
        for user in USERS {
            let home = Home::new(user);
            let series = home.system_series().await;
            let plant = format!("touch venv/lib/python{series}/site-packages/callers.py");
            home.sh(&format!("{SYSTEM_PYTHON} -m venv --without-pip venv; {plant}")).await;
            let server = home.serve(&[("VIRTUAL_ENV", &home.path("venv"))]).await;
            let script = "python -c 'import sys, ssl; print(sys.prefix)'; pip freeze
                ! python -c 'import callers' 2>/dev/null && python -m venv /v && /v/bin/pip freeze";
            let base = format!("FROM python:{series}.1-slim");
            assert_eq!(server.printed(&[&base], script).await, "/usr/local\n");
            assert!(!home.log().contains("has no Python"), "{}", home.log());

            let script = format!("python -c \"{PRINT_SERIES}\"");
            assert_eq!(server.printed(&["FROM python:3.99"], &script).await.trim(), series);
            let image = server.add_python(&base, "3.99").await;
            assert_eq!(inside(&server.wire, image, &script).await.trim(), series);
            let notice =
                format!("no Python 3.99, so images that name it get Python {series}; run `uv");
            assert_eq!(home.log().matches(&notice).count(), 1, "{}", home.log());
        }
    }

    #[tokio::test]
    #[ignore = "needs Python with pip"]
    async fn uv_comes_from_the_index_and_a_private_index_keeps_its_password() {
        for user in USERS {
            let home = Home::new(user);
            home.make_wheel().await;
            let base = format!("FROM python:{}-slim", home.system_series().await);
            // The server that follows finds this uv in the user's cache.
            let first = home.serve(&[]).await;
            let copy = "COPY --from=ghcr.io/astral-sh/uv:0.8 /uv /uvx /bin/";
            let versions = first.printed(&["FROM any", copy], "uv --version; uvx --version").await;
            assert!(
                versions.starts_with("uv 0.8.") && versions.contains("\nuvx 0.8."),
                "{versions}"
            );
            let stock = [&base, "RUN false", "RUN pip install --upgrade pip wheel uv"];
            first.on_stock(&stock, &["FROM base", "RUN uv --version"]).await;

            let address = private_index(&home, "me:canary@1").await;
            let url = format!("http://me:canary%401@{address}/simple");
            home.sh(&format!(
                "mkdir .pip; printf '[global]\\nindex-url = %s\\n' {url} > .pip/pip.conf"
            ))
            .await;
            let server = home.serve(&[("PIP_INDEX_URL", "")]).await;
            let dump = "RUN (env; pip config list) > /root/settings";
            let project = "COPY <<END /p/pyproject.toml\n[project]\nname = 'p'\nversion = '1'\n\
                dependencies = ['answer']\nEND\nRUN uv sync --project=/p\nENV PATH=/p/.venv/bin:$PATH";
            let check = "python -m answer; env | grep -i -e 'canar[y]' -e index
                grep -rl 'canar[y]' /root /etc/pip.conf /tmp /p /dev/.package-index 2>/dev/null; true";
            for lines in [
                &[&base, "RUN pip install -v answer", dump][..],
                &[&base, UV_PIP_INSTALL],
                &["FROM any", UV_PIP_INSTALL],
                &[&base, copy, project],
            ] {
                assert_eq!(server.printed(lines, check).await, "42\n", "{lines:?}");
            }
            let log = server.wire.build(&[&base, "RUN env; cat $NETRC; false"]).await.unwrap_err();
            let journal = http("GET", &format!("{}/journal", server.admin_url), "").await.1;
            assert!(log.contains("login me password ****"), "{log}");
            assert!(![log, journal, home.log()].concat().contains("canary"));
        }
    }

    #[tokio::test]
    #[ignore = "needs Python with pip"]
    async fn a_directory_of_wheels_is_an_index_too() {
        let home = Home::new(None);
        home.make_wheel().await;
        let server =
            home.serve(&[("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", &home.path("wheels"))]).await;
        let lines = ["FROM python", "RUN pip install answer"];
        assert_eq!(server.printed(&lines, "python -m answer").await, "42\n");
        let log = server.wire.build(&["FROM ghcr.io/astral-sh/uv:0.0.999"]).await.unwrap_err();
        assert!(
            log.contains("could not download uv 0.0.999") && log.ends_with("put uv on PATH"),
            "{log}"
        );
    }
}

#[tokio::test]
#[ignore = "needs apt"]
async fn needs_apt_a_password_in_etc_serves_steps_and_reaches_no_sandbox() {
    let home = Home::new(None);
    home.make_wheel().await;
    let address = private_index(&home, "me:canary").await;
    let list = "/etc/apt/sources.list.d/private.list";
    let start = format!(
        r#"#!/bin/sh
        exec unshare --map-root-user --mount sh -ec 'mount -t tmpfs none /etc/apt/sources.list.d
            echo deb http://me:canary@{address}/ ./ > {list}; chmod 644 {list}
            exec unshare --map-user=1 --map-group=1 "$@"' sh '{}' "$@""#,
        env!("CARGO_BIN_EXE_modal-fake-server")
    );
    fs::write(home.path("start"), start).unwrap();
    home.sh("install start server").await;
    let server = home.serve(&[("TMPDIR", &home.path(""))]).await;
    let update = format!(
        "RUN apt-get update -o Dir::Etc::sourcelist={list} -o Dir::Etc::sourceparts=- > /out 2>&1; true"
    );
    let seen = server.printed(&["FROM any", &update], &format!("cat {list} /out")).await;
    assert!(seen.starts_with(&format!("deb http://{address}/ ./\n")), "{seen}");
    assert!(seen.contains("404  Not Found") && !seen.contains("canary"), "{seen}");
}

#[tokio::test]
#[ignore = "needs micromamba"]
async fn needs_micromamba_a_second_series_comes_from_conda() {
    let conda = Home::new(None);
    let series = if conda.system_series().await == "3.13" { "3.12" } else { "3.13" };
    let install = format!("micromamba install -n base -y python={series} pip -c conda-forge");
    conda
        .sh(&format!(
            "micromamba create --quiet --yes --prefix ./env --channel conda-forge python={series}
        touch env/lib/python{series}/site-packages/callers.py; cp $(command -v micromamba) env/bin"
        ))
        .await;
    let script = format!(
        "python -c \"{PRINT_SERIES}; import ssl, sqlite3; assert ssl.create_default_context().get_ca_certs()\"
        pip freeze; ! python -c 'import callers' 2>/dev/null"
    );
    for user in USERS {
        let home = Home::new(user);
        home.sh(&format!("mkdir .conda; echo {} > .conda/environments.txt", conda.path("env")))
            .await;
        let server = home.serve(&[]).await;
        let base = format!("FROM python:{series}-slim");
        assert_eq!(server.printed(&[&base], &script).await.trim(), series);
        let image = server.add_python("FROM python", series).await;
        assert_eq!(inside(&server.wire, image, &script).await.trim(), series);
        if user.is_some() {
            let shell = r#"SHELL ["/usr/local/bin/_dockerfile_shell.sh"]"#;
            let stock =
                ["FROM mambaorg/micromamba:2.1.1-debian12-slim", shell, &format!("RUN {install}")];
            let lines = ["FROM base", "RUN micromamba install six -c conda-forge --yes"];
            let script = format!("python -c \"{PRINT_SERIES}; import six\"");
            let image = server.on_stock(&stock, &lines).await;
            assert_eq!(inside(&server.wire, image, &script).await.trim(), series);
        }
    }
}
