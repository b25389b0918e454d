//! A client's calls about stored secrets.

use super::Client;
use crate::{Result, Secret, secret};

impl Client {
    /// Stores a secret in this client's environment. A taken name is
    /// [`Error::AlreadyExists`](crate::Error::AlreadyExists).
    pub async fn create_secret<K: Into<String>, V: Into<String>>(
        &self,
        name: &str,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Secret> {
        secret::create(&self.session, name, secret::collect(vars)).await?;
        Ok(Secret::from_name(name))
    }

    /// Sets these variables of a stored secret, and keeps its others.
    pub async fn update_secret<K: Into<String>, V: Into<String>>(
        &self,
        name: &str,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        secret::update(&self.session, name, secret::collect(vars)).await
    }

    /// Deletes a stored secret, and says whether there was one.
    pub async fn delete_secret(&self, name: &str) -> Result<bool> {
        secret::delete(&self.session, name).await
    }
}

impl Secret {
    /// The names of its variables. Modal never returns a value.
    pub async fn keys(&self, client: &Client) -> Result<Vec<String>> {
        self.look_up_keys(&client.session).await
    }
}
