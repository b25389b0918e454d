//! What `read` does not show of a text file: a byte-order mark, and CRLF line ends.

use std::fmt;

use memchr::memmem;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The invisible part of how a file is saved. It displays as a phrase such as "CRLF line ends".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TextStyle {
    has_mark: bool,
    has_crlf: bool,
}

impl TextStyle {
    /// The style of `text`. Where its line ends are mixed, most of them decide.
    pub fn of(text: &[u8]) -> Self {
        let lines = memchr::memchr_iter(b'\n', text).count();
        let has_crlf = memmem::find_iter(text, b"\r\n").count() * 2 > lines;
        Self { has_mark: text.starts_with(BYTE_ORDER_MARK.as_bytes()), has_crlf }
    }

    pub fn is_plain(self) -> bool {
        self == Self::default()
    }

    /// Gives `text` this style, and returns what that added. A text that spells out a `\r` keeps
    /// its own line ends.
    pub fn apply(self, text: &mut String) -> Self {
        let has_mark = self.has_mark && !text.starts_with(BYTE_ORDER_MARK);
        let has_crlf = self.has_crlf && text.contains('\n') && !text.contains('\r');
        if has_crlf {
            *text = text.replace('\n', "\r\n");
        }
        if has_mark {
            text.insert_str(0, BYTE_ORDER_MARK);
        }
        Self { has_mark, has_crlf }
    }
}

impl fmt::Display for TextStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.has_mark, self.has_crlf) {
            (true, true) => "a byte-order mark and CRLF line ends",
            (true, false) => "a byte-order mark",
            (false, true) => "CRLF line ends",
            (false, false) => "LF line ends",
        })
    }
}
