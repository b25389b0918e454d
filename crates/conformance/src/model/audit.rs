//! What the server's journal must show, whatever the callers were told.

use modal_client::CREATE_TAG;
use modal_fake_server::Call;

use super::{
    Property,
    plan::TENANTS,
    property::Violations,
    reference::{Fate, Reference},
};
use crate::rig::{Job, OWNER_TAG, argv, field, repeated_jobs, tag};

/// A label on every launch, which holds the tenant's number.
pub const LAUNCHER_TAG: &str = "launcher";

pub fn journal(calls: &[Call], reference: &Reference, violations: &mut Violations) {
    for call in calls.iter().filter(|call| !call.request.is_null()) {
        let mut check = |property, holds| violations.check(property, holds, call);
        match call.method.trim_end_matches("V2") {
            "SandboxCreate" => {
                let launcher = tag(call, LAUNCHER_TAG).and_then(|it| it.parse::<usize>().ok());
                if let Some(tenant) = launcher.and_then(|number| TENANTS.get(number)) {
                    let lifetime = &call.request["definition"]["timeout_secs"];
                    check(Property::ExplicitLifetime, *lifetime == tenant.lifetime_secs);
                    check(Property::OwnerTag, tag(call, OWNER_TAG) == Some(tenant.owner));
                }
            }
            "SandboxList" | "SandboxListPage" => {
                let filter = tag(call, OWNER_TAG).or(tag(call, CREATE_TAG));
                check(Property::OwnerFilter, filter.is_some());
            }
            "SandboxTerminate" => {
                let known = reference.by_id(field(call, "sandbox_id"));
                check(Property::ForeignUntouched, known.is_none_or(|it| it.fate != Fate::Kept));
            }
            "TaskExecStart" => {
                let job = Job::named_in(&argv(call));
                check(
                    Property::ShellWrapping,
                    job.is_none_or(|job| job.is_started_by(&argv(call))),
                );
            }
            _ => {}
        }
    }
    let repeated = repeated_jobs(calls);
    violations.check(Property::RunsOnce, repeated.is_empty(), repeated);
}
