//! `COPY` and `ADD`.

use std::{io, path::Path, time::Duration};

use modal_proto::api::MountFile;
use sha2::{Digest, Sha256};
use tokio::{fs::File, io::AsyncWriteExt};
use url::Url;

use super::{
    add_python,
    dockerfile::{Copy, Download, Paths},
    stages::Builder,
    step::{CopySource, CopyStep},
};
use crate::{Commands, executor::Import, storage::Mount};

/// How long a download may stay silent.
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);
/// What Docker gives a downloaded file.
const DOWNLOAD_MODE: u32 = 0o600;

impl Builder<'_> {
    pub async fn copy(&mut self, copy: &Copy) -> Result<(), String> {
        let words = self.words();
        let import = Import {
            excludes: copy.excludes.iter().map(|it| words.one(it)).collect::<Result<_, _>>()?,
            keeps_parents: copy.keeps_parents,
            ..self.import(&copy.paths, &copy.mode)?
        };
        if import.sources.is_empty() && copy.documents.is_empty() {
            return Err("COPY needs a source and a destination".into());
        }
        let owner = words.optional(&copy.owner)?.unwrap_or_default();
        let has_several = import.sources.len() + copy.documents.len() > 1;
        let destination = format!("{}{}", import.destination, if has_several { "/" } else { "" });
        let step = |sources, source| CopyStep {
            import: Import { sources, destination: destination.clone(), ..import.clone() },
            owner: owner.clone(),
            source,
        };
        if !import.sources.is_empty() {
            let source = self.copy_source(&copy.from).await?;
            if let Some(series) = add_python::series(&import, &source) {
                self.lend_python(Some(series)).await?;
            }
            self.perform_copy("COPY", step(import.sources.clone(), source)).await?;
        }
        for document in &copy.documents {
            let text = &document.content;
            let content = if document.expands { words.document(text)? } else { text.clone() };
            let source = self.files([(&document.delimiter, content.as_bytes())], None).await?;
            self.perform_copy("COPY", step(vec![document.delimiter.clone()], source)).await?;
        }
        Ok(())
    }

    pub async fn add(&mut self, download: &Download) -> Result<(), String> {
        let (words, import) = (self.words(), self.import(&download.paths, &download.mode)?);
        let url = only_url(&import.sources)?;
        let name = url.path_segments().and_then(|mut parts| parts.rfind(|it| !it.is_empty()));
        let name = name.unwrap_or("download").to_owned();
        let checksum = words.optional(&download.checksum)?;
        self.build.turn_slow();
        if self.engine.commands == Commands::ScriptedOnly {
            return Ok(());
        }
        let directory = self.engine.store.directory().map_err(|error| error.to_string())?;
        let found = fetch(url.clone(), &directory.path.join(&name)).await;
        let found = found.map_err(|error| format!("ADD {url} failed: {error:#}"))?;
        if let Some(expected) = checksum.filter(|it| !it.eq_ignore_ascii_case(&found)) {
            return Err(format!("ADD {url} failed: its checksum is {found}, not {expected}"));
        }
        let mode = import.mode.or(Some(DOWNLOAD_MODE));
        let step = CopyStep {
            import: Import { sources: vec![name], mode, ..import },
            owner: words.optional(&download.owner)?.unwrap_or_default(),
            source: CopySource::Directory(directory),
        };
        self.perform_copy("ADD", step).await
    }

    /// The files of a stage or an image, or else those of the build's context.
    pub async fn copy_source(&self, from: &Option<String>) -> Result<CopySource, String> {
        if let Some(name) = from {
            return Ok(CopySource::Image(self.source_image(name).await?.tree));
        }
        match (&self.recipe.context, &self.recipe.image.context_files[..]) {
            (Some(mount), []) => self.laid_out(mount).await.map_err(|error| error.to_string()),
            (mount, inline) => {
                let inline = inline.iter().map(|file| (&file.filename, &file.data[..]));
                self.files(inline.collect::<Vec<_>>(), mount.as_deref()).await
            }
        }
    }

    async fn files<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a String, &'a [u8])>,
        base: Option<&Mount>,
    ) -> Result<CopySource, String> {
        let contents = &self.engine.contents;
        let stored = |(name, data): (&String, _)| {
            let (filename, sha256_hex) = (name.clone(), contents.put(data)?);
            Ok(MountFile { filename, sha256_hex, ..MountFile::default() })
        };
        let files = files.into_iter().map(stored).collect::<io::Result<Vec<_>>>();
        let source = async { self.laid_out(&Mount::new(contents, &files?, base)?).await };
        source.await.map_err(|error| error.to_string())
    }

    async fn laid_out(&self, mount: &Mount) -> io::Result<CopySource> {
        Ok(CopySource::Directory(mount.directory(&self.engine.store).await?.clone()))
    }

    fn import(&self, paths: &Paths, mode: &Option<String>) -> Result<Import, String> {
        let words = self.words();
        let mut sources = match paths {
            Paths::Json(paths) => paths.iter().map(|it| words.one(it)).collect::<Result<_, _>>()?,
            Paths::Plain(text) => words.split(text)?,
        };
        let destination = sources.pop().ok_or("a copy needs a destination")?;
        let octal = |mode: String| {
            let number = u32::from_str_radix(&mode, 8).ok().filter(|&it| it <= 0o7777);
            number
                .ok_or_else(|| format!("modal-fake-server takes only an octal --chmod, not {mode}"))
        };
        let mode = words.optional(mode)?.map(octal).transpose()?;
        Ok(Import { sources, destination, mode, ..Import::default() })
    }

    async fn perform_copy(&mut self, keyword: &str, step: CopyStep) -> Result<(), String> {
        let Import { sources, destination, .. } = &step.import;
        let title = format!("{keyword} {} {destination}", sources.join(" "));
        if self.is_stock_stand_in() || !self.begin(&title) {
            return Ok(());
        }
        let layer = step.run(self.engine, &self.image, |line| self.build.log(line)).await;
        self.finish(&title, layer)
    }
}

fn only_url(sources: &[String]) -> Result<Url, String> {
    let is_download = |url: &Url| url.scheme().starts_with("http") && !url.path().ends_with(".git");
    let url = if let [source] = sources { Url::parse(source).ok() } else { None };
    url.filter(is_download).ok_or_else(|| {
        format!(
            "Modal's ADD only downloads one file from a URL, so it cannot take {}; use COPY, \
             and unpack or clone in a RUN",
            sources.join(" ")
        )
    })
}

/// Returns the checksum of what it saved, as Docker writes it.
async fn fetch(url: Url, path: &Path) -> anyhow::Result<String> {
    let client = reqwest::Client::builder().read_timeout(DOWNLOAD_PATIENCE);
    let client =
        client.connect_timeout(DOWNLOAD_PATIENCE).user_agent("modal-fake-server").build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let (mut file, mut hash) = (File::create(path).await?, Sha256::new());
    while let Some(chunk) = response.chunk().await? {
        hash.update(&chunk);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(format!("sha256:{}", hex::encode(hash.finalize())))
}
