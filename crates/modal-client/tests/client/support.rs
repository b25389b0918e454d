//! What the tests share.

use std::{fs, path::Path, time::Duration};

use modal_client::{
    App, Backend, Client, ClientBuilder, Container, Image, Lifetime, Owner, Runtime, Sandbox,
    SandboxOptions,
};
use modal_fake_server::{FakeModal, Fault};

/// Makes a test for each backend out of functions that take a [`Modal`].
macro_rules! on_both_backends {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use modal_client::Backend;
            use crate::support::Modal;

            #[tokio::test]
            async fn v1() {
                super::$name(&Modal::on(Backend::V1).await).await;
            }

            #[tokio::test]
            async fn v2() {
                super::$name(&Modal::on(Backend::V2).await).await;
            }
        }
    )*};
}

/// Asserts that a result is an error of this shape, and gives its text.
macro_rules! refused {
    ($result:expr, $shape:pat $(if $guard:expr)?) => {
        match $result.map(drop) {
            Err(ref error @ $shape) $(if $guard)? => error.to_string(),
            other => panic!("expected {}, got {other:?}", stringify!($shape)),
        }
    };
}

pub struct Modal {
    pub fake: FakeModal,
    pub client: Client,
    pub app: App,
    pub backend: Backend,
}

impl Modal {
    pub async fn start() -> Self {
        Self::on(Backend::V2).await
    }

    pub async fn on(backend: Backend) -> Self {
        Self::with(FakeModal::builder().environment("staging").start().await.unwrap(), backend)
    }

    pub fn with(fake: FakeModal, backend: Backend) -> Self {
        let client = Client::builder().vars(fake.vars()).backend(backend).build().unwrap();
        Self { app: client.app("app").create_if_missing(), fake, client, backend }
    }

    pub async fn try_create(&self, options: SandboxOptions) -> modal_client::Result<Sandbox> {
        self.app.create_sandbox(lifetime(), options).await
    }

    pub async fn create(&self, options: SandboxOptions) -> Sandbox {
        self.try_create(options).await.unwrap()
    }

    pub async fn sandbox(&self) -> Sandbox {
        self.create(SandboxOptions::new()).await
    }

    pub async fn boot(&self, image: Image) -> Sandbox {
        self.create(SandboxOptions::new().image(image)).await
    }

    pub fn runtime(&self) -> Runtime {
        let owner = Owner::new("tests").unwrap();
        let builder = Runtime::builder(self.client.clone(), "app", owner, lifetime());
        builder.create_app_if_missing().build().unwrap()
    }

    pub fn fault(&self, fault: impl Into<Fault>) {
        self.fake.add_fault(fault.into()).unwrap();
    }

    pub fn count(&self, methods: &str) -> usize {
        self.fake.calls(methods).len()
    }

    /// The last request to one of these methods, as the journal has it.
    pub fn request(&self, methods: &str) -> serde_json::Value {
        self.fake.calls(methods).pop().unwrap().request
    }
}

/// A fake that speaks TLS, with a certificate of its own.
pub struct Tls {
    pub fake: FakeModal,
    certificate: String,
}

impl Tls {
    pub async fn start() -> Self {
        let made =
            rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).unwrap();
        let certificate = made.cert.pem();
        let builder = FakeModal::builder().token("ak-tls", "as-tls");
        let fake = builder
            .tls(certificate.clone(), made.signing_key.serialize_pem())
            .start()
            .await
            .unwrap();
        Self { fake, certificate }
    }

    pub fn distrustful(&self) -> ClientBuilder {
        Client::builder().token("ak-tls", "as-tls").server_url(self.fake.url())
    }

    pub fn builder(&self) -> ClientBuilder {
        self.distrustful().root_certificates(self.certificate.clone())
    }
}

pub fn lifetime() -> Lifetime {
    Lifetime::from_mins(10).unwrap()
}

/// The output of a script that must succeed.
pub async fn sh(container: &impl AsRef<Container>, script: &str) -> String {
    let output = container.as_ref().command("sh").args(["-ec", script]).output().await.unwrap();
    assert!(output.success(), "{script}: {output:?}");
    output.stdout.to_string()
}

pub async fn succeeds(container: &Container, script: &str) -> bool {
    container.command("sh").args(["-ec", script]).status().await.unwrap().success()
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("the condition never held");
}

/// Runs `attempt` with ever longer timeouts, until the machine is fast enough for one.
pub async fn with_enough_time<T>(attempt: impl AsyncFn(Duration) -> Option<T>) -> T {
    for secs in [2, 8, 32] {
        if let Some(value) = attempt(Duration::from_secs(secs)).await {
            return value;
        }
    }
    panic!("it timed out however long it was given");
}

/// A directory with these files.
pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| put(&root.path().join(name), text));
    root
}

pub fn put(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Bytes in which a lost or repeated stretch shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
