//! Reads a client's message, so that a request which cannot be read is still answered under its id.

use std::io::{BufReader, Read};

use rmcp::{
    ErrorData,
    model::{ClientJsonRpcMessage, JsonRpcError, RequestId},
};
use serde::Deserialize;
use serde_json::Value;

pub const MAX_BYTES: usize = 16 << 20;

/// What can be told of a message without decoding its parameters.
#[derive(Debug, Default, Deserialize)]
pub struct Envelope {
    id: Option<Value>,
    pub method: Option<String>,
}

impl Envelope {
    /// The envelope of `message`, which is empty if that is no JSON object.
    pub fn of(message: &[u8]) -> Self {
        serde_json::from_slice(message).unwrap_or_default()
    }

    pub fn id(&self) -> Option<RequestId> {
        RequestId::deserialize(self.id.as_ref()?).ok()
    }
}

/// Decodes a message. The error is the reply that it gets, and `Ok(None)` needs no reply.
pub fn parse(message: &[u8]) -> Result<Option<ClientJsonRpcMessage>, Box<JsonRpcError>> {
    let problem = match serde_json::from_slice(message) {
        Ok(ClientJsonRpcMessage::Notification(_)) if Envelope::of(message).id.is_some() => {
            "its id must be a string or an integer".into()
        }
        Ok(message) => return Ok(Some(message)),
        Err(error) if is_about_a_surrogate(&error) => format!(
            "a string holds half of a surrogate pair, such as \\ud83d, which is no character; \
             send the whole character ({error})"
        ),
        Err(error) => error.to_string(),
    };
    let text = format!("cannot read the request: {problem}");
    let (id, error) = match serde_json::from_slice::<Envelope>(message) {
        // A notification is never answered.
        Ok(it) if it.id.is_none() && it.method.is_some() => return Ok(None),
        Ok(it) => (it.id(), ErrorData::invalid_request(text, None)),
        Err(error) if error.is_data() => (None, ErrorData::invalid_request(text, None)),
        Err(_) => (None, ErrorData::parse_error(text, None)),
    };
    Err(JsonRpcError::new(id, error).into())
}

/// The reply to a message of over [`MAX_BYTES`]. It is read to find the id, and is not kept.
pub fn refuse_too_large(message: impl Read) -> Box<JsonRpcError> {
    let envelope: Envelope = serde_json::from_reader(BufReader::new(message)).unwrap_or_default();
    let text = format!(
        "the message is over the limit of {} MiB; send a large file in parts, and join them in bash",
        MAX_BYTES >> 20
    );
    JsonRpcError::new(envelope.id(), ErrorData::invalid_request(text, None)).into()
}

fn is_about_a_surrogate(error: &serde_json::Error) -> bool {
    let text = error.to_string();
    error.is_syntax() && (text.contains("surrogate") || text.contains("hex escape"))
}

#[test]
fn fuzz_messages() {
    let request = r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"a"}}"#;
    crate::fuzz::check(&[request], &["{", "[", ",", "null", r"\ud83d", "1.5"], |text| {
        let message = crate::fuzz::bytes(text);
        let (result, id) = (parse(&message), Envelope::of(&message).id());
        match &result {
            Ok(None | Some(ClientJsonRpcMessage::Notification(_))) => assert_eq!(id, None),
            Ok(Some(_)) => {}
            Err(reply) => assert_eq!(reply.id, id),
        }
        result.is_ok()
    });
}
