//! The headers that an HTTPS route sets.

use std::{cmp::Reverse, collections::BTreeMap};

use http::{HeaderMap, HeaderName, HeaderValue};
use modal_proto::api::{
    ExperimentalOutboundPolicy, StringMap,
    outbound_policy::{HeaderReplacement, header_replacement::Secret},
};
use tonic::Status;

use crate::model::{Model, Variables, check::require};

/// Where a policy's secrets are found.
pub(crate) struct Secrets<'a> {
    pub model: &'a Model,
    /// The secrets that came with the request.
    pub ephemeral: &'a BTreeMap<String, StringMap>,
}

impl Secrets<'_> {
    pub(super) fn headers(&self, replacements: &[HeaderReplacement]) -> Result<HeaderMap, Status> {
        let mut headers = HeaderMap::new();
        for replacement in replacements {
            let values = self.values(replacement)?;
            for (name, template) in &replacement.headers {
                let invalid =
                    |problem| Status::invalid_argument(format!("Header {name}: {problem}"));
                let text = expand(template, &values).map_err(invalid)?;
                let mut value = HeaderValue::try_from(text)
                    .map_err(|_| invalid("its value holds a control character"))?;
                value.set_sensitive(true);
                let key = HeaderName::try_from(name).map_err(|_| invalid("invalid name"))?;
                let earlier = headers.try_insert(key, value).map_err(|_| invalid("too many"))?;
                require(earlier.is_none(), || format!("Header {name} is set more than once"))?;
            }
        }
        Ok(headers)
    }

    fn values(&self, replacement: &HeaderReplacement) -> Result<Variables, Status> {
        match &replacement.secret {
            None => Ok(Variables::new()),
            Some(Secret::SecretId(id)) => Ok(self.model.secrets.get(id)?.value.clone()),
            Some(Secret::EphemeralSecretRef(key)) => (self.ephemeral.get(key))
                .map(|secret| secret.contents.clone())
                .ok_or_else(|| Status::invalid_argument(format!("No ephemeral secret {key}"))),
        }
    }
}

/// Groups an experimental policy's replacements by domain. Each comes before any that covers it.
pub(super) fn by_domain(
    older: &ExperimentalOutboundPolicy,
) -> Vec<(String, Vec<HeaderReplacement>)> {
    let mut by_domain = BTreeMap::<String, Vec<_>>::new();
    for it in &older.header_replacements {
        let secret = (!it.secret_id.is_empty()).then(|| Secret::SecretId(it.secret_id.clone()));
        let replacement = HeaderReplacement { headers: it.headers.clone(), secret };
        by_domain.entry(it.domain.to_lowercase()).or_default().push(replacement);
    }
    let mut by_domain = Vec::from_iter(by_domain);
    by_domain.sort_by_key(|(domain, _)| (domain.starts_with('*'), Reverse(domain.len())));
    by_domain
}

/// Fills in a header's template: `$KEY` is that value and `$$` is `$`. Any other `$` stays.
fn expand(template: &str, values: &Variables) -> Result<String, &'static str> {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        if after.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_') {
            let end = after.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            let key;
            (key, rest) = after.split_at(end.unwrap_or(after.len()));
            text += values.get(key).ok_or("its value names a key that its secret lacks")?;
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(text + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_expanded_once() {
        let values = [("A_1".into(), "$B".into())].into();
        assert_eq!(expand("é$A_1-$$A_1 $5 $$$A_1$", &values).unwrap(), "é$B-$A_1 $5 $$B$");
        assert!(expand("$A_12", &values).is_err());
    }
}
