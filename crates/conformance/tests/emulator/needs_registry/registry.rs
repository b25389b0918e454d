//! A real registry on loopback, and the images that tests put in it.

use std::{fs, path::PathBuf, process::Stdio};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use crate::{http, program::announced_port};

pub const REPOSITORY: &str = "team/image";
pub const USER: &str = "robot";
pub const PASSWORD: &str = "canary-password";
const PASSWORD_BCRYPT: &str = "$2b$04$ftNGUmrHmKQretIpyth53uGevyuPuoeHgZanHrPx/y.FBj2UBQaua";
const OCI: &str = "application/vnd.oci.image";

pub struct Registry {
    /// Where it takes everybody's pushes and pulls.
    pub host: String,
    directory: TempDir,
    servers: Vec<Child>,
}

impl Registry {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut registry = Self { host: String::new(), directory, servers: Vec::new() };
        registry.host = registry.serve(None).await;
        registry
    }

    /// Serves the same images at another address, for a password.
    pub async fn behind_a_password(&mut self) -> String {
        let path = self.directory.path().join("htpasswd");
        fs::write(&path, format!("{USER}:{PASSWORD_BCRYPT}\n")).unwrap();
        self.serve(Some(json!({ "htpasswd": { "realm": "tests", "path": path } }))).await
    }

    /// Serves the same images at another address, for a token that `issuer` gives for the password.
    pub async fn behind_tokens(&mut self, issuer: &MockServer) -> String {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let chain = [BASE64_STANDARD.encode(certificate.der())];
        let header = encode(json!({ "typ": "JWT", "alg": "ES256", "x5c": chain }));
        let access = json!([{ "type": "repository", "name": REPOSITORY, "actions": ["pull"] }]);
        let claims =
            json!({ "iss": "issuer", "aud": "registry", "exp": u32::MAX, "access": access });
        let signed = format!("{header}.{}", encode(claims));
        let key = key.serialize_der();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key).unwrap();
        let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        Mock::given(matchers::basic_auth(USER, PASSWORD))
            .and(matchers::query_param("scope", format!("repository:{REPOSITORY}:pull")))
            .respond_with(ResponseTemplate::new(200).set_body_json(json!({ "token": token })))
            .mount(issuer)
            .await;
        Mock::given(matchers::any()).respond_with(ResponseTemplate::new(401)).mount(issuer).await;

        let bundle = self.directory.path().join("issuer.pem");
        fs::write(&bundle, certificate.pem()).unwrap();
        let settings = json!({
            "realm": issuer.uri(), "service": "registry", "issuer": "issuer", "rootcertbundle": bundle,
        });
        self.serve(Some(json!({ "token": settings }))).await
    }

    pub async fn stop(&mut self) {
        for server in &mut self.servers {
            server.kill().await.unwrap();
        }
    }

    pub fn reference(&self, tag: &str) -> String {
        format!("{}/{REPOSITORY}:{tag}", self.host)
    }

    /// Returns the manifest's descriptor.
    pub async fn push(&self, tag: &str, layers: &[&[u8]], config: Value) -> Value {
        self.push_configured(tag, layers, json!({ "os": "linux", "config": config })).await
    }

    pub async fn push_configured(&self, tag: &str, layers: &[&[u8]], config: Value) -> Value {
        let mut descriptors = Vec::new();
        for layer in layers {
            let suffix = match layer {
                [0x1f, 0x8b, ..] => "+gzip",
                [0x28, 0xb5, ..] => "+zstd",
                _ => "",
            };
            descriptors.push(self.blob(&format!("{OCI}.layer.v1.tar{suffix}"), layer).await);
        }
        let config = config.to_string();
        let config = self.blob(&format!("{OCI}.config.v1+json"), config.as_bytes()).await;
        self.manifest(tag, "manifest", json!({ "config": config, "layers": descriptors })).await
    }

    /// Each image comes with its platform, such as `linux/amd64/v2`, or with an empty text for none.
    pub async fn push_index(&self, tag: &str, images: &[(&str, &Value)]) -> Value {
        let entry = |&(platform, descriptor): &(&str, &Value)| {
            let mut entry = descriptor.clone();
            let parts = platform.split_terminator('/');
            for (name, part) in ["os", "architecture", "variant"].into_iter().zip(parts) {
                entry["platform"][name] = json!(part);
            }
            entry
        };
        let manifests: Vec<_> = images.iter().map(entry).collect();
        self.manifest(tag, "index", json!({ "manifests": manifests })).await
    }

    /// Where the registry keeps this content.
    pub fn file_of(&self, content: &[u8]) -> PathBuf {
        let hash = hex::encode(Sha256::digest(content));
        let path = format!("docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]);
        self.directory.path().join(path)
    }

    async fn serve(&mut self, auth: Option<Value>) -> String {
        let mut settings = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": self.directory.path() } },
            "http": { "addr": "127.0.0.1:0" },
        });
        auth.into_iter().for_each(|auth| settings["auth"] = auth);
        let file = self.directory.path().join(format!("{}.yml", self.servers.len()));
        fs::write(&file, settings.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(file).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut server = command.kill_on_drop(true).spawn().unwrap();
        let port = announced_port(server.stderr.take().unwrap(), "listening on 127.0.0.1:").await;
        self.servers.push(server);
        format!("127.0.0.1:{port}")
    }

    async fn blob(&self, media_type: &str, content: &[u8]) -> Value {
        let (client, descriptor) = (http(), descriptor(media_type, content));
        let uploads = format!("http://{}/v2/{REPOSITORY}/blobs/uploads/", self.host);
        let upload = client.post(uploads).send().await.unwrap();
        let place = upload.headers()["location"].to_str().unwrap();
        let url = format!("{place}&digest={}", descriptor["digest"].as_str().unwrap());
        client.put(url).body(content.to_vec()).send().await.unwrap().error_for_status().unwrap();
        descriptor
    }

    async fn manifest(&self, tag: &str, kind: &str, mut manifest: Value) -> Value {
        let media_type = format!("{OCI}.{kind}.v1+json");
        (manifest["schemaVersion"], manifest["mediaType"]) = (2.into(), json!(media_type));
        let url = format!("http://{}/v2/{REPOSITORY}/manifests/{tag}", self.host);
        let request =
            http().put(url).header("content-type", &media_type).body(manifest.to_string());
        request.send().await.unwrap().error_for_status().unwrap();
        descriptor(&media_type, manifest.to_string().as_bytes())
    }
}

fn descriptor(media_type: &str, content: &[u8]) -> Value {
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(content)));
    json!({ "mediaType": media_type, "digest": digest, "size": content.len() })
}
