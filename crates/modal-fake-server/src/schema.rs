//! Our protos as data, for code that handles messages by their fields' names.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

pub(crate) static SCHEMA: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(modal_proto::FILE_DESCRIPTOR_SET).unwrap_or_default());
