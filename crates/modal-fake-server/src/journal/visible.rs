//! The text fields of requests that the journal shows. It hides every other one.

use prost_reflect::FieldDescriptor;

/// Fields that are shown in every message, besides ids. None holds a secret or a variable's value.
#[rustfmt::skip]
const EVERYWHERE: &[&str] = &[
    // Names of objects.
    "app_name", "container_name", "deployment_name", "description", "environment_name", "name",
    "sandbox_name", "sidecar_name", "tag", "tag_name", "tag_value", "tags",
    // Commands.
    "args", "argv", "command_args", "entrypoint_args", "env_colorterm", "env_term",
    "env_term_program", "workdir",
    // Files.
    "content_md5", "content_sha256_base64", "dst_path", "file_descriptor", "filename", "mode",
    "mount_path", "path", "sha256_hex", "sha256_hex_hashes", "src_paths", "sub_path",
    // Buckets.
    "bucket_name", "key_prefix", "oidc_auth_role_arn",
    // Images. The lines of a Dockerfile that set variables are hidden.
    "builder_version", "docker_tag", "dockerfile_commands", "platform",
    // Placement.
    "cloud_provider_str", "experimental_options_v2", "gpu_type", "regions", "runtime",
    // Networks.
    "allowed_cidrs", "allowed_domains", "cidrs", "custom_domain", "domain", "domains",
    "ephemeral_secret_ref", "inbound_cidr_allowlist",
    // Functions.
    "cron_string", "function_name", "method_name", "module_name", "object_tag", "routing_region",
    "timezone",
    // Queries.
    "page_token", "required_keys", "search_text",
];

/// Fields whose bare name could mean a secret in another message.
const BY_FULL_NAME: &[&str] = &["modal.client.SecretUpdateRequest.Update.key"];

pub(super) fn is_visible(field: &FieldDescriptor) -> bool {
    let name = field.name();
    name.ends_with("_id")
        || name.ends_with("_ids")
        || EVERYWHERE.contains(&name)
        || BY_FULL_NAME.contains(&field.full_name())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::SCHEMA;

    #[test]
    fn each_listed_name_is_a_field() {
        let fields: Vec<_> =
            SCHEMA.all_messages().flat_map(|it| Vec::from_iter(it.fields())).collect();
        for name in EVERYWHERE.iter().chain(BY_FULL_NAME) {
            assert!(fields.iter().any(|it| [it.name(), it.full_name()].contains(name)), "{name}");
        }
    }
}
