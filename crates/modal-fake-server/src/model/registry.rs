//! Objects of one kind, by id and by their name in an environment.
//!
//! The names of Apps, secrets, volumes and images belong to an environment (SDK).

use std::{collections::HashMap, time::Duration};

use modal_proto::api::{ListPagination, ObjectCreationType as Creation};
use tonic::Status;

use super::check;
use crate::{clock::Time, ids};

/// The least gap between two creation times. It keeps them distinct even as `double`s.
pub(super) const TICK: Duration = Duration::from_micros(10);

pub(crate) struct Registry<T> {
    kind: &'static str,
    id_prefix: &'static str,
    records: HashMap<String, Record<T>>,
    /// Ids, by environment and name.
    names: HashMap<(String, String), String>,
    newest: Time,
}

pub(crate) struct Record<T> {
    pub id: String,
    /// Its name, which is empty for an anonymous object.
    pub name: String,
    pub environment: String,
    pub created_at: Time,
    pub value: T,
}

impl<T> Record<T> {
    /// A number that is larger for a newer object of its kind.
    pub fn position(&self) -> u64 {
        self.created_at.as_micros() as u64
    }
}

impl<T> Registry<T> {
    pub(super) fn new(kind: &'static str, id_prefix: &'static str) -> Self {
        Self { kind, id_prefix, records: HashMap::new(), names: HashMap::new(), newest: Time::ZERO }
    }

    pub fn get(&self, id: &str) -> Result<&Record<T>, Status> {
        self.records.get(id).ok_or_else(|| missing(self.kind, id))
    }

    pub fn get_mut(&mut self, id: &str) -> Result<&mut Record<T>, Status> {
        self.records.get_mut(id).ok_or_else(|| missing(self.kind, id))
    }

    pub fn named(&self, environment: &str, name: &str) -> Result<&Record<T>, Status> {
        let id = self.names.get(&(environment.into(), name.into())).ok_or_else(|| {
            Status::not_found(format!(
                "{} '{name}' not found in environment '{environment}'",
                self.kind
            ))
        })?;
        self.get(id)
    }

    pub fn get_or_create(
        &mut self,
        (environment, name): (&str, &str),
        creation: Creation,
        now: Time,
        make: impl FnOnce() -> Result<T, Status>,
    ) -> Result<&Record<T>, Status> {
        if matches!(creation, Creation::AnonymousOwnedByApp | Creation::Ephemeral) {
            return Ok(self.insert(environment, now, make()?));
        }
        check::name(self.kind, name)?;
        match (self.named(environment, name).map(|found| found.id.clone()), creation) {
            (Err(not_found), Creation::Unspecified) => Err(not_found),
            (Ok(_), Creation::CreateFailIfExists) => Err(self.taken(environment, name)),
            (Ok(id), Creation::CreateOverwriteIfExists) => {
                self.get_mut(&id)?.value = make()?;
                self.get(&id)
            }
            (Ok(id), _) => self.get(&id),
            (Err(_), _) => {
                let id = self.insert(environment, now, make()?).id.clone();
                self.rename(&id, name)?;
                self.get(&id)
            }
        }
    }

    pub fn insert(&mut self, environment: &str, now: Time, value: T) -> &Record<T> {
        self.newest = now.max(self.newest + TICK);
        let (id, environment) = (ids::new(self.id_prefix), environment.into());
        let record = Record {
            id: id.clone(),
            name: String::new(),
            environment,
            created_at: self.newest,
            value,
        };
        self.records.entry(id).or_insert(record)
    }

    pub fn rename(&mut self, id: &str, name: &str) -> Result<(), Status> {
        check::name(self.kind, name)?;
        let key = (self.get(id)?.environment.clone(), name.to_owned());
        if self.names.get(&key).is_some_and(|holder| holder != id) {
            return Err(self.taken(&key.0, name));
        }
        self.release_name(id);
        self.names.insert(key, id.into());
        self.get_mut(id)?.name = name.into();
        Ok(())
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Status> {
        self.release_name(id);
        self.records.remove(id).map(drop).ok_or_else(|| missing(self.kind, id))
    }

    pub fn remove_environment(&mut self, environment: &str) {
        self.records.retain(|_, record| record.environment != environment);
        self.names.retain(|key, _| key.0 != environment);
    }

    /// The objects of every environment, newest first, with the anonymous ones.
    pub fn all(&self) -> Vec<&Record<T>> {
        let mut all: Vec<_> = self.records.values().collect();
        all.sort_by_key(|record| std::cmp::Reverse(record.created_at));
        all
    }

    /// Like [`Self::all`], for one environment.
    pub fn all_in(&self, environment: &str) -> Vec<&Record<T>> {
        self.all().into_iter().filter(|record| record.environment == environment).collect()
    }

    /// A page of the named ones, newest first.
    ///
    /// A client's first page ends at its own present, which `moment_of` translates to our clock.
    /// Each later page ends at the creation of an object.
    pub fn page(
        &self,
        environment: &str,
        page: Option<ListPagination>,
        moment_of: impl Fn(Time) -> Time,
    ) -> Vec<&Record<T>> {
        let ListPagination { max_objects, mut created_before } = page.unwrap_or_default();
        if !self.records.values().any(|it| it.created_at.as_secs_f64() == created_before)
            && let Ok(real) = Time::try_from_secs_f64(created_before)
        {
            created_before = moment_of(real).as_secs_f64();
        }
        let is_before = |time: Time| created_before == 0.0 || time.as_secs_f64() < created_before;
        let most = usize::try_from(max_objects).ok().filter(|&most| most > 0).unwrap_or(usize::MAX);
        let all = self.all_in(environment).into_iter();
        all.filter(|record| !record.name.is_empty() && is_before(record.created_at))
            .take(most)
            .collect()
    }

    pub(super) fn release_name(&mut self, id: &str) {
        let Some(record) = self.records.get(id) else { return };
        let key = (record.environment.clone(), record.name.clone());
        if self.names.get(&key).is_some_and(|holder| holder == id) {
            self.names.remove(&key);
        }
    }

    fn taken(&self, environment: &str, name: &str) -> Status {
        Status::already_exists(format!(
            "{} '{name}' already exists in environment '{environment}'",
            self.kind
        ))
    }
}

fn missing(kind: &str, id: &str) -> Status {
    Status::not_found(format!("{kind} '{id}' not found"))
}
