//! Errors as one line of text.

/// The error and its causes, each said once. The SDK's messages already end with their source.
pub(crate) fn with_causes(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.ends_with(&cause) {
            text += &format!(": {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_of_an_sdk_error_is_not_repeated() {
        let absent = tempfile::tempdir().unwrap().path().join(".env");
        let error = anyhow::Error::new(modal_client::Secret::from_dotenv(absent).unwrap_err());
        let text = with_causes(&error.context("bad secret"));
        assert!(text.starts_with("bad secret: cannot read "), "{text}");
        assert_eq!(text.matches("No such file").count(), 1, "{text}");
    }
}
