//! How Functions come into an App, change, and leave it.
//!
//! When an App stops, its unfinished inputs are cancelled.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use modal_proto::api::{self, class_parameter_info::ParameterSerializationFormat as Format};
use prost::Message;
use tonic::Status;

use super::{Definition, Effect, Function, Functions, Stop, results};
use crate::ids;

/// What an App has published, by tag.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub function_ids: BTreeMap<String, String>,
    pub class_ids: BTreeMap<String, String>,
    /// How often it has been published.
    pub version: i32,
    /// All its Functions, published or not, and their variants.
    pub(super) members: Vec<String>,
    pub(super) unfinished_inputs: usize,
    /// Its client has left, so it ends with its last input.
    pub(super) is_abandoned: bool,
}

/// What makes a variant from its base.
#[derive(Debug, Clone)]
pub(super) struct Binding {
    pub base_id: String,
    parameters: Bytes,
    /// Later ones win.
    options: Vec<api::FunctionOptions>,
}

impl Layout {
    /// Whether its client has left, and no input is unfinished.
    pub fn is_done(&self) -> bool {
        self.is_abandoned && self.unfinished_inputs == 0
    }
}

impl Functions {
    pub fn layout(&self, app_id: &str) -> Option<&Layout> {
        self.layouts.get(app_id)
    }

    /// The id of a new Function, unless the App has `existing_id`.
    pub fn reserve(&mut self, app_id: &str, existing_id: &str) -> Result<String, Status> {
        if existing_id.is_empty() {
            return Ok(self.add(Function { app_id: app_id.into(), ..Function::default() }));
        }
        let function = self.function(existing_id)?;
        if function.app_id != app_id || function.binding.is_some() {
            return Err(Status::invalid_argument(format!("App {app_id} has no {existing_id}")));
        }
        Ok(existing_id.into())
    }

    /// It takes effect when it is published. That of `run_function` never is, and needs no wait.
    pub fn define(&mut self, id: &str, definition: Arc<Definition>) -> Result<(), Status> {
        let function = self.change(id)?;
        function.name = definition.name().into();
        if definition.spec.is_builder_function {
            function.live = Some(definition);
        } else {
            function.drafts.push(definition);
        }
        Ok(())
    }

    /// Makes the definitions live. Containers of older ones finish their inputs and end.
    pub fn publish(&mut self, request: &api::AppPublishRequest) -> Result<(), Status> {
        let mut definitions = BTreeMap::new();
        for id in request.function_ids.values() {
            self.reserve(&request.app_id, self.function(id).map(|_| id)?)?;
            let (function, wanted) = (self.function(id)?, request.definition_ids.get(id));
            let mut known = function.drafts.iter().rev().chain(&function.live);
            let definition = (known.find(|it| wanted.is_none_or(|wanted| it.id == *wanted)))
                .ok_or_else(|| {
                    Status::not_found(format!("Function '{id}' has no such definition"))
                })?;
            definitions.insert(id.as_str(), definition.clone());
        }
        let layout = self.layouts.entry(request.app_id.clone()).or_default();
        let before = std::mem::replace(&mut layout.function_ids, request.function_ids.clone());
        layout.class_ids = request.class_ids.clone();
        layout.version += 1;
        for id in layout.members.clone() {
            let base_id = self.base_id(&id);
            let was_published = before.values().any(|old| old == base_id);
            let Some(base) = definitions.get(base_id) else {
                if was_published {
                    self.retire(&id, "The Function was removed from its App");
                }
                continue;
            };
            let function = self.change(&id)?;
            // An id that is published twice, with one definition, keeps its containers.
            if function.live.as_ref().is_none_or(|live| live.id != base.id) {
                function.live = match &function.binding {
                    Some(binding) => binding.apply(base).ok(),
                    None => Some(base.clone()),
                };
            }
            function.drafts.retain(|draft| draft.id != base.id);
            function.scaling_override = api::AutoscalerSettings::default();
            function.pool.failed_starts = 0;
            self.reschedule(&id);
        }
        Ok(())
    }

    /// The id of the variant with these parameters and options, which is the same for every caller.
    pub fn bind(
        &mut self,
        id: &str,
        parameters: &[u8],
        options: api::FunctionOptions,
    ) -> Result<String, Status> {
        let mut binding = self.function(id)?.binding.clone().unwrap_or_else(|| Binding {
            base_id: id.into(),
            parameters: Bytes::new(),
            options: Vec::new(),
        });
        let (base, app_id) = self.live(&binding.base_id)?;
        if base.spec.is_class && !parameters.is_empty() {
            binding.parameters = in_order(base, parameters)?;
        }
        binding.options.extend(Some(options).filter(|options| options.encoded_len() > 0));
        if binding.parameters.is_empty() && binding.options.is_empty() {
            return Ok(binding.base_id);
        }
        let (base_id, key) = (binding.base_id.clone(), binding.key());
        if let Some(known) = self.function(&base_id)?.variants.get(&key) {
            return Ok(known.clone());
        }
        let (app_id, live) = (app_id.into(), Some(binding.apply(base)?));
        let id = self.add(Function { app_id, live, binding: Some(binding), ..Function::default() });
        self.change(&base_id)?.variants.insert(key, id.clone());
        Ok(id)
    }

    /// Reports [`Effect::AppDone`] once no input of the App is left.
    pub fn abandon_app(&mut self, app_id: &str) {
        let layout = self.layouts.entry(app_id.into()).or_default();
        layout.is_abandoned = true;
        if layout.is_done() {
            self.effects.push(Effect::AppDone { app_id: app_id.into() });
        }
    }

    /// Cancels its inputs and ends its containers. The results of spawned calls stay.
    pub fn stop_app(&mut self, app_id: &str) {
        for id in self.layouts.remove(app_id).unwrap_or_default().members {
            self.retire(&id, "The App was stopped");
        }
    }

    pub fn retire(&mut self, id: &str, reason: &str) {
        let Some(function) = self.functions.get_mut(id) else { return };
        (function.live, function.drafts) = (None, Vec::new());
        for container in &mut function.pool.containers {
            container.stop(Stop::Dismiss, &mut self.effects);
        }
        if function.unfinished_inputs > 0 {
            self.finish_all(id, |_| true, &results::cancelled(reason));
        }
        self.reschedule(id);
    }

    fn add(&mut self, function: Function) -> String {
        let id = ids::new("fu");
        self.layouts.entry(function.app_id.clone()).or_default().members.push(id.clone());
        let serial = self.functions.len() as u64;
        self.functions.insert(id.clone(), Function { serial, ..function });
        id
    }
}

impl Binding {
    fn apply(&self, base: &Definition) -> Result<Arc<Definition>, Status> {
        let bound = Definition { parameters: self.parameters.clone(), ..base.clone() };
        self.options.iter().try_fold(bound, |it, options| it.with_options(options)).map(Arc::new)
    }

    fn key(&self) -> Vec<u8> {
        let options = self.options.iter().flat_map(Message::encode_length_delimited_to_vec);
        self.parameters.encode_length_delimited_to_vec().into_iter().chain(options).collect()
    }
}

/// Sorts declared parameters by name, since Python sends them in any order. A pickle stays as it is.
fn in_order(class: &Definition, parameters: &[u8]) -> Result<Bytes, Status> {
    if class
        .spec
        .class_parameter_info
        .as_ref()
        .is_none_or(|info| info.format() != Format::ParamSerializationFormatProto)
    {
        return Ok(Bytes::copy_from_slice(parameters));
    }
    let mut set = api::ClassParameterSet::decode(parameters)
        .map_err(|error| Status::invalid_argument(format!("Invalid parameters: {error}")))?;
    set.parameters.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(set.encode_to_vec().into())
}
