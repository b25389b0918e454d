//! Feeds every parser seeded nonsense, made from the words of its own format. None may panic, and
//! each must both take and refuse some of it, or the inputs would be testing nothing.

use std::path::Path;

use crate::{Outcome, check, files, image, local::Patterns, secret};

const CASES: usize = 3000;
const ANYWHERE: &[&str] = &["\n", " ", "\t", "é", "\u{2003}", "\0", "\\", "\"", "'", "#", "a", "/"];

/// `takes` says whether the parser accepted the text.
fn fuzz(samples: &[&str], words: &[&str], takes: impl Fn(&str) -> bool) {
    fuzz_cases(CASES, samples, words, takes);
}

pub(crate) fn fuzz_cases(
    cases: usize,
    samples: &[&str],
    words: &[&str],
    takes: impl Fn(&str) -> bool,
) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut taken = 0;
    for _ in 0..cases {
        let mut text = samples[random.usize(..samples.len())].to_owned();
        for _ in 0..random.usize(1..6) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4).pow(2));
            let pool = if random.bool() { words } else { ANYWHERE };
            text.replace_range(start..end, pool[random.usize(..pool.len())]);
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| takes(&text)));
        taken += usize::from(result.unwrap_or_else(|_| panic!("on {text:?}")));
    }
    assert!((1..cases).contains(&taken), "{taken} of {cases} were taken");
}

#[test]
fn dotenv() {
    let sample = "export A=1 # c\nB='x\\''\nC=\"${A:-d}\\n\"\n";
    fuzz(&[sample], &["=", "${", "}", ":-", ":", "export "], |text| {
        secret::dotenv::parse(text, &|_| None).is_ok()
    });
}

#[test]
fn dockerfile() {
    let samples = [
        "FROM x\nCOPY --chmod=7 [\"a b\", \"/c\"]\nADD a \\\n /b\n",
        "# escape=`\nFROM x AS y\nADD [\"a\",\"b\"]\nCOPY <<E /f\nx\nE\nONBUILD COPY a b\n",
    ];
    let words = ["[", "]", ",", "\\\n", "ADD ", "COPY ", "--from=", "<<E", "..", "$"];
    fuzz(&samples, &words, |text| image::dockerfile::parse(text).is_ok());
}

#[test]
fn ignore_patterns() {
    fuzz(&["**/a/*.[ch]\n!./b/{c}"], &["*", "**", "[", "]", "!", "{", "-", "."], |text| {
        let path = Path::new("b/a/x.c");
        Patterns::new(text.lines()).is_ok_and(|patterns| {
            assert!(patterns.matches(path) || !patterns.covers(path));
            assert!(patterns.touches(path) || !patterns.matches(path));
            true
        })
    });
}

#[test]
fn paths_in_a_sandbox() {
    fuzz(&["/a/./b//c"], &["..", ".", "/../", "//"], |text| {
        check::below_root("path", text).is_ok_and(|path| {
            assert!(path.split('/').skip(1).all(|part| !["", ".", ".."].contains(&part)));
            true
        })
    });
}

const JSON_WORDS: &[&str] = &["1e308", "-1", "null", "99999999999999999999", "[", "{", "9", "e19"];

#[test]
fn the_file_helpers_entries() {
    let sample = r#"[{"name":"a","path":"/a","type":"file","size":1,"mode":420,"owner":"root",
        "group":"root","modified_time":1700000000.5,"symlink_target":null}]"#;
    fuzz(&[sample], JSON_WORDS, |text| files::entry::parse_list(text.as_bytes()).is_ok());
}

#[test]
fn the_file_helpers_events() {
    let sample = r#"{"event_type":"RenameTo","paths":["/a"]}"#;
    fuzz(&[sample], JSON_WORDS, |text| files::watch::parse(text.as_bytes()).is_ok());
}

#[test]
fn the_file_helpers_refusals() {
    let sample = r#"{"error_kind":"NotFound","message":"it is not there"}"#;
    fuzz(&[sample], JSON_WORDS, |text| {
        files::tool::describe_failure(&Outcome::Exited(1), text.as_bytes()).0
            != std::io::ErrorKind::Other
    });
}
