//! The fake, through its wire protocol alone, so that no quirk of our client can hide one of its own.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a helper's panic fails its test")]

mod admin;
mod binary;
mod builds;
mod clock;
mod commands;
mod dockerfiles;
mod faults;
mod fidelity;
mod functions;
mod fuzz;
mod host_images;
mod isolation;
mod limits;
mod logs;
mod network;
mod ordinary_user;
mod ranges;
mod rules;
mod snapshots;
mod users;
mod volumes;
mod wire;
