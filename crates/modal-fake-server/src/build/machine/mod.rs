//! What this machine lends to builds: its Python interpreters, its installers and its package index.

mod index;
mod index_settings;
pub(super) mod micromamba;
mod netrc;
mod programs;
mod python;
mod uv;

pub(super) use index::{PackageIndex, SETTINGS_DIRECTORY};
pub(super) use python::Interpreter;
pub(super) use uv::Uv;
