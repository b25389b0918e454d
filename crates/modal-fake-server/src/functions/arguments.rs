//! The file that tells Modal's entrypoint what to run, and what the ids in the user's code are.

use modal_proto::api::{self, object::HandleMetadataOneof as Metadata};
use prost::Message;
use tonic::Status;

use super::messages::{self, ContainerDefinition};
use crate::model::{Model, functions::Definition};

pub(super) fn encode(
    model: &Model,
    task_id: &str,
    function_id: &str,
    definition: &Definition,
) -> Result<Vec<u8>, Status> {
    let app = model.apps.get(model.functions.app_id(function_id)?)?;
    let mut layout = messages::layout(&model.functions, &app.id);
    let dependency = |dependency: &api::ObjectDependency| {
        let object_id = dependency.object_id.clone();
        let volume = model.volumes.get(&object_id).ok().map(|volume| api::VolumeMetadata {
            version: volume.value.into(),
            name: volume.name.clone(),
            ..Default::default()
        });
        // The entrypoint insists on a volume's metadata, even where `with_options` left it unused.
        let volume = volume.or_else(|| object_id.starts_with("vo-").then(Default::default));
        api::Object { object_id, handle_metadata_oneof: volume.map(Metadata::VolumeMetadata) }
    };
    layout.objects.extend(definition.spec.object_dependencies.iter().map(dependency));
    let arguments = api::ContainerArguments {
        task_id: task_id.into(),
        function_id: function_id.into(),
        app_id: app.id.clone(),
        function_def: None,
        serialized_params: definition.parameters.clone(),
        environment_name: app.environment.clone(),
        app_layout: Some(layout),
    };
    let whole = ContainerDefinition { function_def: definition.encoded.clone() };
    Ok([arguments.encode_to_vec(), whole.encode_to_vec()].concat())
}
