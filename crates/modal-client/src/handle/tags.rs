//! A sandbox's tags.

use std::collections::BTreeMap;

use modal_proto::api;

/// A sandbox's tags, by name.
pub type Tags = BTreeMap<String, String>;

pub(crate) fn tags_to_wire(tags: &Tags) -> Vec<api::SandboxTag> {
    let tag = |(name, value): (&String, &String)| api::SandboxTag {
        tag_name: name.clone(),
        tag_value: value.clone(),
    };
    tags.iter().map(tag).collect()
}

pub(crate) fn tags_from_wire(tags: Vec<api::SandboxTag>) -> Tags {
    tags.into_iter().map(|tag| (tag.tag_name, tag.tag_value)).collect()
}
